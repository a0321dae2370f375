"""Finding an onnx-mlir, and telling which one it is. Its version number has stayed the same over several releases."""

from __future__ import annotations

import os
import re
import shutil
from pathlib import Path

from checkmodel.backends.api import Job
from checkmodel.nnpa import config
from checkmodel.system import probes
from checkmodel.values.errors import UsageError

LIBRARY_VARIABLE = "ONNX_MLIR_LIBRARY_PATH"
_MARK = b"modular optimizer driver"  # from its --help, in every release
_RUNTIME_LIBRARIES = ("lib*[rR]untime*", "libzdnn*", "libomp*")
_BACK_END = ("opt", "llc", "c++", "g++", "clang++", "ld")
_ELF_MACHINES = {b"\x3e\x00": "amd64", b"\x00\x16": "s390x", b"\x15\x00": "ppc64le"}


def locate(compiler: str | None) -> Path:
    """The binary: a side's own, or ONNX_MLIR_HOME's, or the one on PATH."""
    home = os.environ.get("ONNX_MLIR_HOME")
    if compiler:
        place = str(Path(compiler, "bin", "onnx-mlir")) if Path(compiler).is_dir() else compiler
        problem = f"{compiler} is neither an onnx-mlir binary nor a home with bin/onnx-mlir"
    elif home:
        place, problem = str(Path(home, "bin", "onnx-mlir")), f"ONNX_MLIR_HOME={home} has no executable bin/onnx-mlir"
    else:
        place, problem = "onnx-mlir", "onnx-mlir was not found: set ONNX_MLIR_HOME, or put it on PATH"
    if not (found := shutil.which(place)):
        raise UsageError(problem)
    return Path(found).absolute()


def version_of(binary: Path) -> str:
    """The number and the commit. A vendor's build prints a line of its own before onnx-mlir's."""
    lines = probes.answer(str(binary), "--version").splitlines() or ["unknown"]
    line = next((line for line in lines if "onnx-mlir version" in line), lines[0])
    number, commit = re.search(r"version (\S+?),?(?:\s|$)", line), re.search(r"\b([0-9a-f]{9})[0-9a-f]*\)", line)
    version = (number[1] if number else line) + (f"+{commit[1]}" if commit else "")
    return version if line == lines[0] else f"{version} in {lines[0].strip()}"


def config_flag_of(binary: Path) -> str:
    """The flag by which this release reads a config file."""
    offered = re.findall(r"^\s*--?([\w-]+)", probes.answer(str(binary), "--help"), re.MULTILINE)
    return next((flag for flag in (config.FLAG, *config.OLDER_FLAGS) if flag in offered), config.FLAG)


def has_nnpa(binary: Path) -> bool:
    """Its --help lists the values of --maccel."""
    return bool(re.search(r"=NNPA\b", probes.answer(str(binary), "--help")))


def machine_of_file(path: Path) -> str | None:
    """Of an object file or a library."""
    with path.open("rb") as stream:
        return _ELF_MACHINES.get(stream.read(20)[18:])


def fingerprint_of(binary: Path, job: Job) -> object:
    home = binary.resolve().parent.parent
    folders = [home / "lib", binary.parent.parent / "lib", *map(Path, filter(None, [os.environ.get(LIBRARY_VARIABLE)]))]
    libraries = {path.resolve() for folder in folders for name in _RUNTIME_LIBRARIES for path in folder.glob(name)}
    # It prefers the tools beside it, then those that it was built with, and the linker comes from PATH.
    tools = [*(home / "bin" / name for name in _BACK_END), *map(Path, filter(None, [shutil.which("ld")]))]
    return [
        probes.answer(str(binary), "--version"),
        job.tool_digest(binary, _MARK),
        [job.tool_digest(path) for path in tools if path.is_file()],
        [job.digest(path) for path in sorted(libraries) if path.is_file()],
    ]
