"""The choices that checkmodel makes among its own backends: what `auto` means, and whom a diagnosis may ask.

This imports nothing heavy, so that a worker can be started before NumPy is loaded.
"""

from __future__ import annotations

import os
import shlex
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from checkmodel.backends.program import Program
from checkmodel.system import host, probes
from checkmodel.system.packages import package_folder
from checkmodel.values.case import Case, Flags
from checkmodel.values.errors import UsageError
from checkmodel.values.results import Doubt, Notice

if TYPE_CHECKING:
    from checkmodel.tensors.protos import pb

AUTO = "auto"
SIMULATOR = "ort"


class Choice(NamedTuple):
    backend: str
    flags: Flags = ()


# An evaluator that shares no code with any compiler, in the model's own types and in float64.
ORACLE, EXACT_ORACLE = Choice("reference"), Choice("reference", ("--float64",))
ORACLE_TITLE = "onnx.reference"
ORACLE_WORKER = Program("checkmodel.backends.reference.loader", computes_with_numpy=True)
LARGEST_FOR_THE_ORACLE = 2**19  # bytes of a model about which it is asked when the sides agree
# Where neither side can supply a model's intermediate values, the first of these that agrees does.
SECOND_OPINIONS = (Choice("ort", ("-O0",)), ORACLE)
# Runs a changed copy of a model at once, to try inputs on it or to measure its rounding.
QUICK_EVALUATOR = SECOND_OPINIONS[0]
# Where those leave open which side is wrong, the first of these that is installed and takes a side is heard too.
TIE_BREAKERS = (Choice("c", ("-O0",)), Choice("iree", ("-O0",)), Choice("onnx-mlir", ("-O0",)))


def oracle_misreads(model: pb.ModelProto) -> bool:
    return bool(misread_by_the_oracle(model))


def misread_by_the_oracle(model: pb.ModelProto) -> list[pb.NodeProto]:
    from checkmodel.backends.reference.misreadings import misread_nodes

    return misread_nodes(model)


def oracle_slowness(node: pb.NodeProto) -> int:
    from checkmodel.backends.reference.slowness import slowness_of

    return slowness_of(node)


def names_for(case: Case) -> tuple[str, str]:
    """The reference's backend and the test's, either of which may be `auto`."""
    common = case.backend or os.environ.get("CHECKMODEL_BACKEND") or AUTO
    return case.ref_backend or common, case.test_backend or common


def flag_reader(name: str, flags: Flags) -> str:
    """The backend whose dialect reads a side's flags before `auto` is settled. ort spells its other files alike."""
    if name != AUTO:
        return name
    from checkmodel.backends.ort import dialect

    return "ort" if any(flag.name in dialect.FILE_FLAGS for flag in dialect.OrtDialect().parse(flags)) else "onnx-mlir"


def likely_workers(case: Case, on_host: str | None = None) -> list[Program]:
    """The workers that the check will probably need at once, here or on that host, and are worth starting early."""
    ref_name, test_name = names_for(case)
    sides = [(test_name, case.test_compiler)] if case.test_host == on_host else []
    if case.builds_reference and case.ref_host == on_host:
        sides.append((ref_name, case.ref_compiler))
    on_ort = ("ort",) if "ONNX_MLIR_HOME" in os.environ else ("ort", AUTO)
    workers = [Program("checkmodel.backends.ort.loader") for name, own in sides if name in on_ort and not own]
    may_be_asked = case.golden is None and ORACLE.backend not in (ref_name, test_name) and _is_small_file(case.model)
    return workers + [ORACLE_WORKER] * (may_be_asked and not case.is_timed and on_host is None)


def _is_small_file(model: object) -> bool:
    return isinstance(model, Path) and os.path.isfile(model) and model.stat().st_size <= LARGEST_FOR_THE_ORACLE  # noqa: PTH113


class Auto(NamedTuple):
    backend: str
    notice: Notice | None = None
    may_simulate: bool = False  # if the model turns out to be unsupported


def choose_auto(sides: Sequence[tuple[str | None, Flags]] = (), is_onnx: bool = True) -> Auto:
    """One backend for all the sides that leave it open, given the compiler and the flags of each."""
    from checkmodel.backends.nnpa_device import wants_nnpa
    from checkmodel.backends.onnx_mlir.dialect import OnnxMlirDialect

    if not is_onnx or any(compiler and _is_onnx_mlir(compiler) for compiler, _ in sides):
        return Auto("onnx-mlir")
    on_z, accelerated = host.arch() == "s390x", any(wants_nnpa(OnnxMlirDialect().parse(flags)) for _, flags in sides)
    is_installed = _has_onnx_mlir()
    if accelerated and not on_z:
        if remedies := list(_needed_for_emulation(sides, is_installed)):
            advice = f"To run onnx-mlir's own code, {', and '.join(remedies)}"
            return Auto(SIMULATOR, _simulating(advice, Doubt if is_installed else Notice))
        return Auto("onnx-mlir", may_simulate=True)
    if is_installed:
        return Auto("onnx-mlir")
    if accelerated:
        raise UsageError("onnx-mlir was not found: set ONNX_MLIR_HOME. On an IBM Z, only --backend ort simulates NNPA")
    if not (package_folder("onnxruntime") or any(compiler for compiler, _ in sides)):
        raise UsageError("neither onnx-mlir nor ONNX Runtime was found: set ONNX_MLIR_HOME, or give --test-compiler")
    return Auto("ort", Notice("backend-assumed", "onnx-mlir was not found, so ONNX Runtime is used; --backend chooses"))


def _has_onnx_mlir() -> bool:
    return bool(os.environ.get("ONNX_MLIR_HOME") or shutil.which("onnx-mlir"))


def as_said_of(other_host: str, notice: Notice) -> Notice:
    """What `auto` says there. Whoever has onnx-mlir here takes the check for one of that compiler."""
    advice = "A command over ssh reads no login profile, so --test-compiler or --ref-compiler may have to name it"
    kind = Doubt if _has_onnx_mlir() else type(notice)
    return kind(notice.code, f"on {other_host}, {notice.message}. {advice}")


def simulating_unsupported(failure: str) -> Notice:
    from checkmodel.backends import mlir

    cause = mlir.first_error(failure) or failure.splitlines()[-1 if " exited with code " in failure else 0]
    return _simulating(f"With --backend onnx-mlir this model is unsupported: {cause[:200]}", Doubt)


def _simulating(explanation: str, kind: type[Notice]) -> Notice:
    """It is a doubt where a compiler is at hand, since the check is then taken for one of that compiler."""
    return kind("backend-assumed", f"NNPA is only simulated, on ONNX Runtime. {explanation}")


def doubt_of_flags(sides: Sequence[Flags]) -> Doubt | None:
    """Given all the flags of the sides for which `auto` has found no compiler."""
    from checkmodel.backends.ort import dialect

    if not (needing := dialect.only_for_a_compiler([dialect.OrtDialect().parse(flags) for flags in sides])):
        return None
    message = f"onnx-mlir was not found, and ONNX Runtime ignores {shlex.join(needing)}; set ONNX_MLIR_HOME"
    return Doubt("backend-assumed", message)


def _needed_for_emulation(sides: Sequence[tuple[str | None, Flags]], is_installed: bool) -> Iterator[str]:
    from checkmodel.backends import cross
    from checkmodel.backends.onnx_mlir import install
    from checkmodel.backends.ort import dialect

    # A broken install is an error, never a reason to fall back.
    if not is_installed or not install.has_nnpa(install.locate(None)):
        yield "set ONNX_MLIR_HOME to an onnx-mlir that was built with -DONNX_MLIR_ACCELERATORS=NNPA"
    if not cross.has_tools("s390x"):
        yield f"run {cross.install_command('s390x')}"
    own = [word for _, flags in sides for word in dialect.OrtDialect().parse(flags).words(dialect.is_own)]
    if own := list(dict.fromkeys([*own, *(compiler for compiler, _ in sides if compiler)])):
        yield f"leave out {shlex.join(own)}, which only ONNX Runtime understands"


def _is_onnx_mlir(compiler: str) -> bool:
    if "onnx-mlir" in Path(compiler).name or Path(compiler, "bin", "onnx-mlir").exists():
        return True
    program = shutil.which(compiler)
    return bool(program and "onnx-mlir version" in probes.answer(program, "--version"))
