"""A case's models, backends and caches, opened."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from checkmodel.backends.registry import install_of
from checkmodel.checking.plan.backends import Backends, choose_backends
from checkmodel.checking.plan.chance import pinned
from checkmodel.checking.plan.models import open_model
from checkmodel.execution import digests
from checkmodel.execution.cache import Cache, default_folder
from checkmodel.execution.requests import Caches, Request
from checkmodel.execution.runner import Runner
from checkmodel.graph.model import Model
from checkmodel.tensors.protos import pb
from checkmodel.values.case import Case
from checkmodel.values.terms import Role

if TYPE_CHECKING:
    from checkmodel.execution.remote.machine import FarMachine


@dataclass(frozen=True)
class Setup:
    case: Case
    runner: Runner
    model: Model
    test_model: Model
    backends: Backends
    cache: Cache
    temporary_cache: Cache
    outlives_check: bool  # whether `cache` does
    scratch: Path
    given_models: tuple[Model, Model]  # the model and the test model, before any seeds were added

    def request(self, role: Role) -> Request:
        case = self.case
        model, own = (
            (self.model, case.cache_ref_model) if role == "reference" else (self.test_model, case.cache_test_model)
        )
        backend = self.backends.by_role()[role]
        caches = Caches(self.cache, Cache(own) if own and not backend.far_machine else self.cache, self.temporary_cache)
        compiler_id = (case.compiler_id or os.environ.get("CHECKMODEL_COMPILER_ID", "")).strip()
        return Request(role, backend, model, case.timeout, caches, compiler_id)

    @property
    def is_same_compiler(self) -> bool:
        """Whether the sides differ in nothing but their flags."""
        reference, test = self.backends.reference, self.backends.test
        is_same = reference is not None and install_of(reference) == install_of(test)
        return is_same and self.test_model is self.model

    @property
    def model_digest(self) -> str:
        """By which a saved reference knows its model. Seeds count only if the user asked for them."""
        return digests.of_model(self.model if self.case.pin_random else self.given_models[0], self.cache)

    @property
    def outlines(self) -> list[pb.ModelProto]:
        models = dict.fromkeys((self.model, self.test_model))
        return [model.outline for model in models if model.outline is not None]


def _machines(case: Case, runner: Runner, cache: Cache) -> dict[str, FarMachine]:
    from checkmodel.execution.remote.machine import FarMachine

    return {name: FarMachine(case.address_of(name), runner.processes, cache, not case.no_cache) for name in case.hosts}


def set_up(case: Case, runner: Runner, scratch: Path) -> Setup:
    # Even without the cache, the two sides and an .mlir model's two compiles share their work.
    temporary = runner.shared_cache or Cache(scratch / "cache")
    cache = temporary if case.no_cache else Cache(case.cache_dir or default_folder())
    model = test_model = open_model(case.model, scratch / "reference")
    if case.test_model is not None:
        test_model = open_model(case.test_model, scratch / "test")
    lasting = not case.no_cache or runner.shared_cache is not None
    backends = choose_backends(case, model, test_model, _machines(case, runner, cache) if case.hosts else {})
    given = model, test_model
    return Setup(
        case, runner, *pinned(case, backends, given, scratch), backends, cache, temporary, lasting, scratch, given
    )
