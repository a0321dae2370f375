"""Everything that is settled before a check has any inputs."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace

from checkmodel.backends.api import Backend
from checkmodel.checking.plan.backends import SideFailed, summarise
from checkmodel.checking.plan.chance import unseeded_nodes
from checkmodel.checking.plan.interface import element_types, interface_warnings
from checkmodel.checking.plan.setup import Setup
from checkmodel.checking.steps.layout import Decoder, Layout, layout_of
from checkmodel.checking.yardstick.formats import NarrowFormat, narrow_format
from checkmodel.execution import digests
from checkmodel.graph import walk
from checkmodel.graph.model import Model
from checkmodel.graph.signature import signature_of
from checkmodel.tensors.protos import pb
from checkmodel.values import options
from checkmodel.values.ports import Port, Signature
from checkmodel.values.results import Doubt, Notice
from checkmodel.values.terms import Role
from checkmodel.values.text import listing


@dataclass(frozen=True)
class Plan(Setup):
    signature: Signature
    test_signature: Signature
    random_nodes: list[pb.NodeProto]  # without a seed
    built_in: frozenset[str] = frozenset()  # the inputs that the constant form has made constants

    @functools.cached_property
    def narrow_format(self) -> NarrowFormat | None:
        return narrow_format(self)

    @functools.cached_property
    def draws_seeded_numbers(self) -> bool:
        """A generator goes on from run to run, and only a new load puts it back to where the other side's is."""
        return any(map(walk.has_seeded_nodes, self.outlines))

    @functools.cached_property
    def layout(self) -> Layout | None:
        """Of the model's state, if it has any."""
        return layout_of(self.model, self.signature, self.case.state)

    @functools.cached_property
    def test_decoder(self) -> Decoder | None:
        """Another export of a decoder may take other masks and positions."""
        if self.test_model is self.model or not (self.layout and self.layout.decoder):
            return None
        layout = layout_of(self.test_model, self.test_signature, ())
        return layout.decoder if layout else None

    def with_test_backend(self, backend: Backend) -> Plan:
        return replace(self, backends=self.backends._replace(test=backend))

    def with_test_model(self, model: Model) -> Plan:
        return replace(self, test_model=model, test_signature=signature_of(model.proto.graph))

    def warnings(self) -> Iterator[Notice]:
        case, (reference, test) = self.case, self.backends[:2]
        yield from self.backends.warnings
        yield from (notice for backend in self.backends.by_role().values() for notice in backend.warnings)
        if not case.pin_random and (nodes := next(filter(None, map(unseeded_nodes, self.given_models)), None)):
            names = listing((node.name or node.op_type for node in nodes), most=3)
            fate = "runs differ by chance" if self.random_nodes else "they were pinned"
            yield Notice("random-operators", f"there are random operators without a seed ({names}), so {fate}")
        if reference and reference.settings() == test.settings():
            yield from self.of_one_compiler()
        yield from interface_warnings(self.signature, self.test_signature)
        if options.names_data(case):
            return
        if case.cast_io and element_types(self.signature) == element_types(self.test_signature):
            yield Notice("option-unused", "--cast-io does nothing: both sides take and give the same types")

    def of_one_compiler(self) -> Iterator[Notice]:
        """What to say if the sides have one compiler and the same flags. Several runs ask if it repeats itself."""
        if self._has_one_model:
            kind = Notice if self.case.warmup + (self.case.n_iteration or 1) > 1 else Doubt
            yield kind("same-build", "both sides are the same build, so they can hardly differ")

    @property
    def _has_one_model(self) -> bool:
        if self.test_model is self.model:
            return True
        return digests.of_model(self.model, self.cache) == digests.of_model(self.test_model, self.cache)


def make_plan(setup: Setup) -> Plan:
    signature = _signature(setup, "reference" if setup.backends.reference else "test", setup.model)
    test_signature = signature if setup.test_model is setup.model else _signature(setup, "test", setup.test_model)
    random_nodes = unseeded_nodes(setup.model) or unseeded_nodes(setup.test_model)
    return Plan(**vars(setup), signature=signature, test_signature=test_signature, random_nodes=random_nodes)


def _signature(setup: Setup, role: Role, model: Model) -> Signature:
    if model.outline is not None:
        return signature_of(model.outline.graph)
    request = replace(setup.request(role), model=model)
    outcome = setup.runner.describe(request)
    if outcome.failure:
        raise SideFailed(outcome.failure, summarise(request.backend, outcome, setup.cache))
    return Signature(*(tuple(map(_library_port, outcome.answer[ports])) for ports in ("inputs", "outputs")))


def _library_port(entry: dict[str, object]) -> Port:
    name, element_type, dims = entry["name"], entry["type"], entry["dims"]
    assert isinstance(name, str) and isinstance(element_type, int) and isinstance(dims, list)
    return Port(name, element_type, tuple(None if size < 0 else size for size in dims))
