"""Linking a model's object file into a guest."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from checkmodel.backends import cross, guards
from checkmodel.backends.api import Job
from checkmodel.nnpa.emulation import zdnn
from checkmodel.values.errors import StageFailure
from checkmodel.values.text import listing

GUEST_SOURCE = Path(__file__).with_name("guest.c")
_C_FLAGS = ("-O2", "-c")
_OWN_FILES = (GUEST_SOURCE.name, "runtime.c", "halves.c")
_REPLACED = ("OMTensor.c", "OMTensorList.c", "OMExternalConstant.c")  # by runtime.c
_MISSING = re.compile(r"undefined reference to [`']([^']+)'")
_FUNCTION = re.compile(r"^([0-9a-f]+) [TW] ((?:om|run_|guest_|guard_|zdnn)\S*)$", re.MULTILINE)


def _runtime_files(source_tree: Path | None) -> list[Path]:
    """What the rest of onnx-mlir's runtime is built from, headers included."""
    patterns = ("src/Runtime/*.[chi]*", "src/Support/SmallFPConversion.[ch]", "include/onnx-mlir/*/*.[hi]*")
    return sorted(path for pattern in patterns for path in source_tree.glob(pattern)) if source_tree else []


def sources_digest(job: Job, source_tree: Path | None) -> object:
    return [job.digest(path) for path in _runtime_files(source_tree)]


class Linker:
    def __init__(self, job: Job, toolchain: cross.Toolchain, source_tree: Path | None, with_nnpa: bool) -> None:
        self._job, self._cc, self._source_tree, self._with_nnpa = job, toolchain.compiler, source_tree, with_nnpa
        self._key = cross.parts_digest(job, toolchain.compiler, None)

    def link(self, model: Path, libraries: Sequence[str], target: Path) -> dict[str, int]:
        """Returns the addresses of the functions that the host needs."""
        own, _ = self._job.cached(["guest", self._with_nnpa, self._key], self._compile_own, for_any_model=True)
        parts = [str(model), *map(str, sorted(own.glob("*.o"))), *libraries]
        missing = self._link(parts, target)
        if missing and self._source_tree:  # few models need these, so they are built only now
            key = ["runtime", self._key, sources_digest(self._job, self._source_tree)]
            rest, _ = self._job.cached(key, self._compile_rest, for_any_model=True)
            missing = self._link([*parts, str(rest / "rest.a")], target)
        if missing:
            raise StageFailure(self._complaint(missing), unsupported=True)
        symbols = self._job.run([cross.helper_of(self._cc, "nm"), "--defined-only", "--extern-only", str(target)])
        return {name: int(address, 16) for address, name in _FUNCTION.findall(symbols)}

    def _link(self, parts: list[str], target: Path) -> list[str]:
        """Returns the symbols that nothing defines."""
        command = [self._cc, "-static", guards.LINK_FLAG, *parts, "-lm", "-o", str(target)]
        try:
            self._job.run(["env", "LC_ALL=C", *command], Path(self._cc).name)
        except StageFailure as failure:
            if missing := sorted(set(_MISSING.findall(failure.output))):
                return missing
            raise
        return []

    def _complaint(self, missing: list[str]) -> str:
        text = f"under emulation there is no {listing(missing, 6)}, which the compiled model calls"
        if any("quantized" in name for name in missing):
            return f"{text}: NNPA's quantised calls are not emulated"
        if self._source_tree or all(name.startswith(("zdnn", "__kmpc", "omp_")) for name in missing):
            return text
        return f"{text}; onnx-mlir's own runtime is used where ONNX_MLIR_HOME lies in a build that has its sources"

    def _compile(self, source: Path, folder: Path, *flags: str) -> Path:
        target = folder / f"{source.stem}.o"
        self._job.run([self._cc, *_C_FLAGS, *flags, str(source), "-o", str(target)])
        return target

    def _compile_own(self, folder: Path) -> None:
        flags = [f"-I{guards.SOURCE.parent}"]
        if self._with_nnpa:
            (folder / "calls.h").write_text("".join(f"ASK({name})\n" for name in zdnn.SYMBOLS))
            flags += [f"-I{folder}", "-DWITH_NNPA"]
        for name in _OWN_FILES:
            self._compile(Path(__file__).with_name(name), folder, *flags)
        if self._with_nnpa:
            self._compile(Path(zdnn.__file__).with_name("instructions.c"), folder, "-msoft-float")

    def _compile_rest(self, folder: Path) -> None:
        tree = self._source_tree
        sources = [path for path in _runtime_files(tree) if path.suffix == ".c" and path.name not in _REPLACED]
        objects = [self._compile(source, folder, "-w", f"-I{tree}", f"-I{tree}/include") for source in sources]
        self._job.run([cross.helper_of(self._cc, "ar"), "rcs", str(folder / "rest.a"), *map(str, objects)])
