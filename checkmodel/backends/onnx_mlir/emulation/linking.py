"""Linking a model's object file into a guest. What the user's libraries do not define comes from our own runtime."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from checkmodel.backends import cross, guards
from checkmodel.backends.api import Job
from checkmodel.backends.onnx_mlir.emulation import runtime
from checkmodel.nnpa.emulation import zdnn
from checkmodel.system import host
from checkmodel.values.errors import StageFailure
from checkmodel.values.text import listing

GUEST_SOURCE = Path(__file__).with_name("guest.c")
# Our runtime rounds as a native one does, and its hash of a text must be the one that the compiler computed here.
_RUNTIME_FLAGS = ("-ffp-contract=off", "-fsigned-char" if host.arch() == "amd64" else "-funsigned-char")
_OWN_LOADING = "-Wl" + "".join(f",--wrap={name}" for name in sorted(runtime.LOADING.functions))
# The host calls some that the model does not.
_ALL_OF_TENSORS = "-Wl" + "".join(f",--undefined={name}" for name in sorted(runtime.TENSORS.functions))
_MISSING = re.compile(r"undefined reference to [`']([^']+)'")
_SYMBOL = re.compile(r"^([0-9a-f]+| +) ([TWU]) (\S+)$", re.MULTILINE)
_FOR_THE_HOST = ("om", "run_", "guest_", "guard_", "zdnn")
_OF_ONNX_MLIR = re.compile("om[A-Z]|OM")
_HOW_TO_NAME = "name the target's libcruntime.a with -L and -l"


class Linked(NamedTuple):
    functions: dict[str, int]  # the addresses of those that the host needs
    notes: list[str]  # whose runtime does the model's work


class _Symbols(NamedTuple):
    defined: dict[str, int]
    undefined: frozenset[str]


class Linker:
    def __init__(self, job: Job, toolchain: cross.Toolchain, with_nnpa: bool) -> None:
        self._job, self._cc, self._with_nnpa = job, toolchain.compiler, with_nnpa
        self._key = cross.parts_digest(job, toolchain.compiler, None)

    def link(self, model: Path, libraries: Sequence[str], target: Path) -> Linked:
        called = self._symbols(model).undefined
        lacking = self._left_by(libraries, model) if libraries else called | runtime.TENSORS.functions
        parts = [part for part in (runtime.TENSORS, runtime.OPENMP, *runtime.COMPUTING) if part.functions & lacking]
        own = [self._guest(), *map(self._built, parts)]
        # The libraries come first, since the linker takes from them only what is still undefined.
        self._link([str(model), *_objects_in(own[:1]), *libraries, *_objects_in(own[1:])], target)
        functions = {name: at for name, at in self._symbols(target).defined.items() if name.startswith(_FOR_THE_HOST)}
        return Linked(functions, list(_notes(called, lacking)))

    def _left_by(self, libraries: Sequence[str], model: Path) -> frozenset[str]:
        """What is still undefined once the model has taken all that it can from them."""
        trial = self._job.folder / "with-libraries.o"
        self._run_linker(["-r", "-nostdlib", str(model), *libraries], trial)
        defined, lacking = self._symbols(trial)
        trial.unlink()
        for part in (runtime.TENSORS, runtime.OPENMP):  # the functions of each share data
            if (theirs := part.functions & defined.keys()) and (ours := part.functions & lacking):
                have, lack = listing(sorted(theirs), 3), listing(sorted(ours), 3)
                message = f"the libraries have {have} but no {lack}, and checkmodel's own cannot be mixed with theirs"
                raise StageFailure(message, unsupported=True)
        if self._with_nnpa and "__kmpc_fork_call" in defined:
            message = "the emulated NNPA cannot serve a library's OpenMP threads; leave it out to get checkmodel's own"
            raise StageFailure(message, unsupported=True)
        return lacking

    def _link(self, inputs: list[str], target: Path) -> None:
        try:
            self._run_linker([guards.LINK_FLAG, _OWN_LOADING, *inputs, "-lm"], target)
        except StageFailure as failure:
            if missing := sorted(set(_MISSING.findall(failure.output))):
                raise StageFailure(_complaint(missing), unsupported=True) from None
            raise

    def _run_linker(self, words: list[str], target: Path) -> None:
        command = [self._cc, "-static", _ALL_OF_TENSORS, *words, "-o", str(target)]
        self._job.run(["env", "LC_ALL=C", *command], Path(self._cc).name)

    def _symbols(self, file: Path) -> _Symbols:
        rows = _SYMBOL.findall(self._job.run([cross.helper_of(self._cc, "nm"), "--extern-only", str(file)]))
        defined = {name: int(address, 16) for address, kind, name in rows if kind != "U"}
        return _Symbols(defined, frozenset(name for _, kind, name in rows if kind == "U"))

    def _guest(self) -> Path:
        return self._job.cached(["guest", self._with_nnpa, self._key], self._compile_guest, for_any_model=True)[0]

    def _built(self, part: runtime.Part) -> Path:
        key = ["runtime", part.files, _RUNTIME_FLAGS, self._key]
        return self._job.cached(key, lambda folder: self._compile_part(part, folder), for_any_model=True)[0]

    def _compile_guest(self, folder: Path) -> None:
        flags = [f"-I{guards.SOURCE.parent}"]
        if self._with_nnpa:
            (folder / "calls.h").write_text("".join(f"ASK({name})\n" for name in zdnn.SYMBOLS))
            flags += [f"-I{folder}", "-DWITH_NNPA"]
            self._compile(Path(zdnn.__file__).with_name("instructions.c"), folder, "-msoft-float")
        self._compile(GUEST_SOURCE, folder, *flags)
        self._compile_part(runtime.LOADING, folder)

    def _compile_part(self, part: runtime.Part, folder: Path) -> None:
        for name in part.files:
            self._compile(runtime.FOLDER / name, folder, *_RUNTIME_FLAGS)

    def _compile(self, source: Path, folder: Path, *flags: str) -> None:
        self._job.run([self._cc, "-O2", "-c", *flags, str(source), "-o", str(folder / f"{source.stem}.o")])


def _objects_in(folders: list[Path]) -> list[str]:
    return [str(path) for folder in folders for path in sorted(folder.glob("*.o"))]


def _complaint(missing: list[str]) -> str:
    text = f"under emulation there is no {listing(missing, 6)}, which the compiled model calls"
    return f"{text}; {_HOW_TO_NAME}" if any(map(_OF_ONNX_MLIR.match, missing)) else text


def _notes(called: frozenset[str], lacking: frozenset[str]) -> Iterator[str]:
    computing = {name for part in runtime.COMPUTING for name in part.functions & called}
    if ours := ", ".join(sorted(computing & lacking)):
        yield f"checkmodel's own runtime stands in for {ours}, so onnx-mlir's is not tested; to test it, {_HOW_TO_NAME}"
    if theirs := ", ".join(sorted(computing - lacking)):
        yield f"the libraries that -l names supply {theirs}"
    if "__kmpc_fork_call" in lacking:
        yield "checkmodel's own OpenMP stands in for LLVM's. Its threads take turns, so not every race can show"
    elif "__kmpc_fork_call" in called:
        yield "the libraries that -l names supply OpenMP"
