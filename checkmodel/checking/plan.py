"""Everything that is settled before a check runs."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from pathlib import Path

from checkmodel.backends.api import Backend
from checkmodel.checking import feeding
from checkmodel.checking.feeding import Feed
from checkmodel.checking.models import open_model
from checkmodel.checking.sides import Sides, configure_sides
from checkmodel.checking.stored import StoredReference, load_stored
from checkmodel.compare.outputs import Rules
from checkmodel.execution import digests
from checkmodel.execution.cache import Cache, default_folder
from checkmodel.execution.runner import Request, Runner
from checkmodel.graph import walk
from checkmodel.graph.model import Model
from checkmodel.graph.signature import open_orders, signature_of
from checkmodel.graph.writing import with_pinned_random
from checkmodel.tensors.tensor import Values
from checkmodel.values.case import Case
from checkmodel.values.ports import Port, Signature
from checkmodel.values.results import Failure, Notice
from checkmodel.values.text import listing


class NoSignature(Exception):
    """An .mlir model did not compile, so not even its inputs are known."""

    def __init__(self, failure: Failure, sides: Sides) -> None:
        self.failure, self.sides = failure, sides


@dataclass(frozen=True)
class Plan:
    case: Case
    model: Model
    test_model: Model
    signature: Signature
    test_signature: Signature
    sides: Sides
    stored: StoredReference | None
    feed: Feed
    rules: Rules
    cache: Cache
    outlives_check: bool  # whether the cache does
    warnings: list[Notice]

    @functools.cached_property
    def test_inputs(self) -> list[Values]:
        return feeding.feed_for(self.feed, self.signature, self.test_signature, self.test_model.label)

    @property
    def is_random(self) -> bool:
        return any(notice.code == "random-operators" for notice in self.warnings)

    def reference_request(self, backend: Backend) -> Request:
        reuse = self.outlives_check and not self.is_random
        return _request(self.case, "reference", backend, self.model, self.feed.sets, self.cache, reuse)

    def test_request(self) -> Request:
        return _request(self.case, "test", self.sides.test, self.test_model, self.test_inputs, self.cache)


def _request(
    case: Case,
    side: str,
    backend: Backend,
    model: Model,
    inputs: list[Values],
    cache: Cache,
    reuse: bool = False,
) -> Request:
    own = case.cache_ref_model if side == "reference" else case.cache_test_model
    return Request(side, backend, model, inputs, case.timeout, cache, Cache(own) if own else None, reuse)


def make_plan(case: Case, runner: Runner, scratch: Path) -> Plan:
    # Even without the cache, the two sides and an .mlir model's two compiles share their work.
    temporary = runner.shared_cache or Cache(scratch / "cache")
    cache = temporary if case.no_cache else Cache(case.cache_dir or default_folder())
    model = test_model = _open(case, case.model, scratch / "reference")
    if case.test_model is not None:
        test_model = _open(case, case.test_model, scratch / "test")
    sides = configure_sides(case, model, test_model)

    def read_signature(side: str, backend: Backend, source: Model) -> Signature:
        if source.outline is not None:
            return signature_of(source.outline.graph)
        outcome = runner.describe(_request(case, side, backend, source, [], cache))
        if outcome.failure:
            raise NoSignature(outcome.failure, sides)
        return Signature(*(tuple(map(_library_port, outcome.description[role])) for role in ("inputs", "outputs")))

    signature = read_signature("reference" if sides.reference else "test", sides.reference or sides.test, model)
    test_signature = signature if test_model is model else read_signature("test", sides.test, test_model)
    stored = load_stored(case, signature, lambda: digests.of_model(model, cache))
    backends = [backend for backend in (sides.reference, sides.test) if backend]
    fixed_shapes = [backend.shape_information for backend in backends if backend.shape_information]
    feed = feeding.choose_inputs(case, model, signature, stored, fixed_shapes)
    rules = Rules.of(case)
    rules.require_names([port.name for port in signature.outputs])
    if model.outline is not None:
        rules = rules.with_orders(open_orders(model.outline.graph))

    warnings = [
        *sides.warnings,
        *(notice for backend in backends for notice in backend.warnings),
        *feed.warnings,
    ]
    warnings += stored.warnings if stored else []
    warnings += _random_warning(model) or ([] if test_model is model else _random_warning(test_model))
    if sides.reference and sides.reference.settings() == sides.test.settings():
        same = test_model is model or digests.of_model(model, cache) == digests.of_model(test_model, cache)
        warnings += [Notice("same-build", "both sides are the same build, so they can hardly differ")] * same
    lasting = not case.no_cache or runner.shared_cache is not None
    return Plan(
        case, model, test_model, signature, test_signature, sides, stored, feed, rules, cache, lasting, warnings
    )


def _open(case: Case, source: object, folder: Path) -> Model:
    model = open_model(source, folder)
    if case.pin_random and walk.unseeded_random_nodes(model.proto):
        return with_pinned_random(model, case.seed, folder / "pinned" / "model.onnx")
    return model


def _library_port(entry: dict[str, object]) -> Port:
    name, element_type, dims = entry["name"], entry["type"], entry["dims"]
    assert isinstance(name, str) and isinstance(element_type, int) and isinstance(dims, list)
    return Port(name, element_type, tuple(None if size < 0 else size for size in dims))


def _random_warning(model: Model) -> list[Notice]:
    nodes = [] if model.outline is None else walk.unseeded_random_nodes(model.outline)
    names = listing((node.name or node.op_type for node in nodes), most=3)
    message = f"runs differ by chance, because of random operators without a seed ({names}); add --pin-random"
    return [Notice("random-operators", message)] if nodes else []
