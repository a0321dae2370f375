"""The choices that checkmodel makes among its own backends: what `auto` means, and whom a diagnosis may ask.

This imports nothing heavy, so that a worker can be started before NumPy is loaded.
"""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from checkmodel.backends.program import Program
from checkmodel.system import host
from checkmodel.values.case import Case, Flags
from checkmodel.values.errors import UsageError
from checkmodel.values.results import Notice

AUTO = "auto"


class Choice(NamedTuple):
    backend: str
    flags: Flags = ()


# An evaluator that shares no code with any compiler, in the model's own types and in float64.
ORACLE, EXACT_ORACLE = Choice("reference"), Choice("reference", ("--float64",))
ORACLE_TITLE = "onnx.reference"
ORACLE_WORKER = Program("checkmodel.backends.reference.loader", computes_with_numpy=True)
# Where neither side can supply a model's intermediate values, the first of these that agrees does.
SECOND_OPINIONS = (Choice("ort", ("-O0",)), ORACLE)
# Runs a changed copy of a model at once, to try inputs on it or to measure its rounding.
QUICK_EVALUATOR = SECOND_OPINIONS[0]


def names_for(case: Case) -> tuple[str, str]:
    """The reference's backend and the test's, either of which may be `auto`."""
    common = case.backend or os.environ.get("CHECKMODEL_BACKEND") or AUTO
    return case.ref_backend or common, case.test_backend or common


def flag_reader(name: str) -> str:
    """The backend whose dialect reads a side's flags before `auto` is settled. ort spells its files alike."""
    return "onnx-mlir" if name == AUTO else name


def likely_worker(case: Case) -> Program | None:
    """A worker that the check will probably need, and that is worth starting early."""
    name = names_for(case)[1]
    on_ort = name == "ort" or (name == AUTO and "ONNX_MLIR_HOME" not in os.environ)
    return Program("checkmodel.backends.ort.loader") if on_ort and not case.test_compiler else None


def choose_auto(sides: Sequence[tuple[str | None, Flags]] = (), is_onnx: bool = True) -> tuple[str, Notice | None]:
    """One backend for all the sides that leave it open, given the compiler and the flags of each."""
    from checkmodel.backends.nnpa_device import wants_nnpa
    from checkmodel.backends.onnx_mlir.dialect import OnnxMlirDialect

    if not is_onnx or any(compiler and _is_onnx_mlir(compiler) for compiler, _ in sides):
        return "onnx-mlir", None
    on_z, accelerated = host.arch() == "s390x", any(wants_nnpa(OnnxMlirDialect().parse(flags)) for _, flags in sides)
    if os.environ.get("ONNX_MLIR_HOME") or shutil.which("onnx-mlir"):
        if on_z or not accelerated:
            return "onnx-mlir", None
        from checkmodel.backends.onnx_mlir.install import locate

        locate(None)  # a broken install is an error, never a reason to fall back
        return "ort", Notice("backend-assumed", "only an IBM Z runs NNPA code, so ONNX Runtime is used, not onnx-mlir")
    if on_z and accelerated:
        raise UsageError("onnx-mlir was not found: set ONNX_MLIR_HOME. On an IBM Z, only --backend ort simulates NNPA")
    return "ort", Notice("backend-assumed", "onnx-mlir was not found, so ONNX Runtime is used; --backend chooses")


def _is_onnx_mlir(compiler: str) -> bool:
    return "onnx-mlir" in Path(compiler).name or Path(compiler, "bin", "onnx-mlir").exists()
