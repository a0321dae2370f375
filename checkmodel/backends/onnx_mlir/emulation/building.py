"""From flags for another architecture to a guest that is ready to run."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import astuple
from pathlib import Path
from typing import Any

from checkmodel.backends import cross
from checkmodel.backends.api import Job
from checkmodel.backends.dialect import ParsedFlags
from checkmodel.backends.nnpa_device import level_of, wants_nnpa
from checkmodel.backends.onnx_mlir import dialect, install, messages
from checkmodel.backends.onnx_mlir.emulation import constants, linking
from checkmodel.backends.program import Program
from checkmodel.values.case import Flags
from checkmodel.values.errors import StageFailure, UsageError
from checkmodel.values.results import Notice

_BYTE_ORDERS = {"s390x": "big", "ppc64le": "little"}
_GUEST = "guest"
LOADER = "checkmodel.backends.onnx_mlir.emulation.loader"

Compile = Callable[[Flags, Path], str]  # with flags added to the side's own, to a base name


class CrossBuild:
    def __init__(self, toolchain: cross.Toolchain, flags: ParsedFlags) -> None:
        self.toolchain, self._flags = toolchain, flags
        self._libraries = dialect.link_flags(flags)

    @property
    def target_flags(self) -> Flags:
        """--march alone gives the target's instructions, but optimises them for this machine's byte order."""
        return () if self._flags.value_of("mtriple") else (f"--mtriple={self.toolchain.triple}",)

    def fingerprint(self, job: Job) -> object:
        names = [word[2:] for word in self._libraries if word.startswith("-l")]
        return cross.parts_digest(job, self.toolchain.compiler, self.toolchain.emulator, names)

    def build(self, job: Job, compile_to: Compile, folder: Path) -> tuple[str, dict[str, Any]]:
        """Returns what the compiler printed, and the JSON that `program` needs."""
        arch, base = self.toolchain.arch, folder / "model"
        must_swap = _BYTE_ORDERS[arch] != sys.byteorder
        given = {flag.name for flag in self._flags}
        added = [flag for flag in constants.FLAGS if must_swap and flag[2:].partition("=")[0] not in given]
        output, model = compile_to((*added, "--EmitObj"), base), base.with_suffix(".o")
        if unknown := messages.unknown_processor(output):
            raise UsageError(f"onnx-mlir's LLVM does not know the processor {unknown} for {arch}, and would ignore it")
        if not model.is_file() or install.machine_of_file(model) != arch:
            raise StageFailure(f"with these flags onnx-mlir made no object file for Linux on {arch}")

        def emit_declarations() -> Path:
            compile_to(("--EmitMLIR", "--do-not-emit-full-mlir-code"), job.folder / "declarations")
            return job.folder / "declarations.tmp"

        if must_swap:
            constants.swap(base, emit_declarations)
        linked = linking.Linker(job, self.toolchain, self._has_nnpa).link(model, self._libraries, folder / _GUEST)
        for leftover in (model, base.with_suffix(".ll")):
            leftover.unlink(missing_ok=True)
        return output, linked._asdict()

    @property
    def _has_nnpa(self) -> bool:
        return wants_nnpa(self._flags) and self.toolchain.arch == "s390x"

    def program(self, job: Job, folder: Path, guest: dict[str, Any], outputs: list[str]) -> Program:
        linked = linking.Linked(**guest)
        job.warnings += [Notice("emulated", note) for note in linked.notes]
        image: dict[str, Any] = {
            "command": self.toolchain.command(folder / _GUEST),
            "byte_order": ">" if _BYTE_ORDERS[self.toolchain.arch] == "big" else "<",
            "functions": linked.functions,
            "nnpa_level": level_of(self._flags),
            "disassembler": cross.helper_of(self.toolchain.compiler, "objdump"),
        }
        options = {"image": image, "outputs": outputs, "placement": job.accelerator and astuple(job.accelerator)}
        return Program(LOADER, options, fresh_process=False)
