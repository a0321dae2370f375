"""Which backend, compiler and flags each side gets."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

from checkmodel.backends import registry
from checkmodel.backends.api import Backend
from checkmodel.backends.dialect import wants_nnpa
from checkmodel.execution.runner import Outcome
from checkmodel.graph.model import Model
from checkmodel.values.case import Case
from checkmodel.values.results import Notice, Side


class Sides(NamedTuple):
    reference: Backend | None  # None where stored outputs stand in
    test: Backend
    warnings: list[Notice]


def _is_onnx_mlir(compiler: str | None) -> bool:
    return bool(compiler and ("onnx-mlir" in Path(compiler).name or Path(compiler, "bin", "onnx-mlir").exists()))


def configure_sides(case: Case, model: Model, test_model: Model) -> Sides:
    stored = case.golden is not None or case.skip_ref
    common = case.backend or os.environ.get("CHECKMODEL_BACKEND") or "auto"
    ref_name, test_name = case.ref_backend or common, case.test_backend or common
    warnings: list[Notice] = []
    automatic = [
        (compiler, flags)
        for name, compiler, flags in (
            (None if stored else ref_name, case.ref_compiler, case.ref or ()),
            (
                test_name,
                case.test_compiler,
                (*(case.ref or ()), *case.extra) if case.extra else case.test or (),
            ),
        )
        if name == "auto"
    ]
    if automatic:
        implied = test_model.outline is None or any(_is_onnx_mlir(compiler) for compiler, _ in automatic)
        choice, notice = registry.choose_auto(any(wants_nnpa(flags) for _, flags in automatic), implied)
        ref_name, test_name = (choice if name == "auto" else name for name in (ref_name, test_name))
        warnings += filter(None, [notice])
    reference = None
    if not stored:
        kind = registry.find(ref_name)
        reference = kind(kind.levels[:1] if case.ref is None else case.ref, case.ref_compiler, model)
    kind = registry.find(test_name)
    if case.extra:
        flags = (kind.levels[:1] if case.ref is None else case.ref) + case.extra
    else:
        flags = kind.levels[-1:] if case.test is None else case.test
    test = kind(flags, case.test_compiler, test_model)
    for side, folder, backend in (("ref", case.cache_ref_model, reference), ("test", case.cache_test_model, test)):
        if folder and not (backend and backend.has_builds):
            warnings.append(Notice("option-unused", f"--cache-{side}-model does nothing: that side builds no files"))
    return Sides(reference, test, warnings)


def summarise(backend: Backend, outcome: Outcome) -> Side:
    return Side(
        backend=backend.name,
        version=backend.version,
        flags=list(backend.flags),
        arch=backend.arch,
        simulated=backend.simulated,
        emulated=backend.emulated,
        cached=outcome.cached,
        hidden_flags=list(backend.hidden_flags),
        accelerator=outcome.accelerator,
        seconds=round(outcome.seconds, 3),
    )
