"""onnx-mlir: compile to a shared library, which the worker runs through its C ABI."""

from __future__ import annotations

import os
import re
import shutil
from pathlib import Path

from checkmodel.backends import dialect as flag_reader
from checkmodel.backends.api import Backend, Job, Program, first_line_of
from checkmodel.backends.onnx_mlir import zhigh
from checkmodel.graph import walk
from checkmodel.graph.model import Model
from checkmodel.graph.names import named_copy
from checkmodel.graph.signature import signature_of
from checkmodel.graph.writing import write_copy
from checkmodel.nnpa.config import read_json
from checkmodel.system import host
from checkmodel.values.errors import StageFailure, UsageError
from checkmodel.values.results import Accelerator, Notice, from_plain, to_plain

_VARIABLES = ("ONNX_MLIR_FLAGS", "ONNX_MLIR_LIBRARY_PATH", "IMPORTER_FORCE_DYNAMIC")
_RUNTIME_LIBRARIES = ("lib*[rR]untime*", "libzdnn*", "libomp*")
_BACK_END = ("opt", "llc", "c++", "g++", "clang++", "ld")
_TARGETS = {
    "s390x": r"z\d+|arch\d+|s390x.*|systemz",
    "ppc64le": r"pwr\d+|power\d+|p(ower)?pc64.*",
    "amd64": r"x86[-_]64.*",
}
_LINK_FAILURE = re.compile(r"exited with code 12\b|\bld(\.\w+)?: |linker command failed|collect2")
_UNSUPPORTED = re.compile("failed to legalize|not supported|unsupported|not implemented|Not implemented", re.IGNORECASE)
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


def _version(binary: Path) -> str:
    line = first_line_of(str(binary), "--version")
    number, commit = re.search(r"version (\S+?),?(?:\s|$)", line), re.search(r"\b([0-9a-f]{9})[0-9a-f]*\)", line)
    # The number has stayed the same over several releases.
    return (number[1] if number else line or "unknown") + (f"+{commit[1]}" if commit else "")


class OnnxMlirBackend(Backend):
    name = "onnx-mlir"
    takes_compiler = True

    @classmethod
    def status(cls) -> tuple[bool, str]:
        try:
            binary = locate(None)
        except UsageError as error:
            return False, f"{error}; it is built from github.com/onnx/onnx-mlir"
        return True, f"onnx-mlir {_version(binary)} at {binary}"

    def configure(self, model: Model) -> None:
        self._binary = locate(self.compiler)
        self.version = _version(self._binary)
        variable = flag_reader.last_value(self.flags, "customEnvFlags") or _VARIABLES[0]
        self.variables = (*dict.fromkeys((variable, *_VARIABLES)),)
        from_variable = tuple(os.environ.get(variable, "").split())
        named = flag_reader.last_value(from_variable + self.flags, "config-file")
        beside = model.origin.with_name("omconfig.json")
        self._implicit_config = beside if not named and beside.is_file() else None
        config = Path(named) if named else self._implicit_config
        self._config = read_json(config) if config else {}
        from_file = tuple(word for option in self._config.get("compile_options", ()) for word in option.split())
        self.hidden_flags = from_variable + from_file
        flag_reader.assume_march(self)
        if self._implicit_config and not from_file:
            self.warnings.append(Notice("hidden-flags", f"onnx-mlir also reads {beside}"))
        self._effective = self.hidden_flags + self.flags
        self.wants_accelerator = flag_reader.wants_nnpa(self._effective)
        self.shape_information = flag_reader.last_value(self._effective, "shapeInformation")

    def settings(self) -> object:
        # The last level wins, and none means the lowest.
        levels = ["-O0", *("-" + flag.lstrip("-") for flag in self._effective if "-" + flag.lstrip("-") in self.levels)]
        others = [flag for flag in self._effective if "-" + flag.lstrip("-") not in self.levels]
        return [self.name, str(self._binary.resolve()), levels[-1], others, self._config]

    def fingerprint(self, job: Job) -> object:
        home = self._binary.resolve().parent.parent
        folders = [
            home / "lib",
            self._binary.parent.parent / "lib",
            *map(Path, filter(None, [os.environ.get(_VARIABLES[1])])),
        ]
        libraries = sorted(
            {path.resolve() for folder in folders for pattern in _RUNTIME_LIBRARIES for path in folder.glob(pattern)}
        )
        # It prefers the tools beside it, then those that it was built with, and the linker comes from PATH.
        tools = [
            self._binary,
            *(home / "bin" / name for name in _BACK_END),
            *map(Path, filter(None, [shutil.which("ld")])),
        ]
        return [
            [job.tool_digest(path) for path in tools if path.is_file()],
            [job.digest(path) for path in libraries if path.is_file()],
            flag_reader.surroundings(job, self._effective, self.variables),
        ]

    def compile(self, job: Job) -> Program:
        key = [self.settings(), self.fingerprint(job)]
        if self.wants_accelerator:
            _, placed = job.cached(["placement", key], lambda _: to_plain(self._placement(job)))
            job.accelerator = placed and from_plain(Accelerator, placed)
        folder, warnings = job.cached(["library", key], lambda target: self._build(job, target))
        flag_reader.replay_warnings(job, warnings)
        if job.accelerator and any("No NNPA code is generated" in line for line in warnings):
            job.accelerator = Accelerator("NNPA", [], job.accelerator.nodes_on + job.accelerator.nodes_off)
        outline = job.model.outline
        names = [] if outline is None else [port.name for port in signature_of(outline.graph).outputs]
        return Program("checkmodel.backends.onnx_mlir.loader", {"library": str(folder / "model.so"), "outputs": names})

    def _command(self, job: Job, model: Model, base: Path, *more: str) -> list[str]:
        linked = any(path.is_symlink() or path.stat().st_nlink > 1 for path in model.files)
        if model.outline is not None and (linked or model.path.suffix != ".onnx"):
            # Newer releases refuse links, and all go by the extension.
            model = write_copy(
                walk.copy_of(model.outline), model, job.folder / f"copy-{base.name}" / "model.onnx", embed=True
            )
        moved = self._implicit_config and model.path.parent != self._implicit_config.parent
        # The first word without a dash is taken for the model, so that goes first.
        return [
            str(self._binary),
            str(model.path),
            *[f"--config-file={self._implicit_config}"] * bool(moved),
            *self.flags,
            *more,
            "-o",
            str(base),
        ]

    def _build(self, job: Job, folder: Path) -> list[str]:
        try:
            warnings = flag_reader.run_compiler(job, self._command(job, job.model, folder / "model"), self.name)
        except StageFailure as failure:
            if _LINK_FAILURE.search(failure.message):
                self._require_runnable(self._target())
            failure.unsupported = failure.symptom == "error" and bool(_UNSUPPORTED.search(failure.message))
            raise
        if not (folder / "model.so").is_file():
            written = ", ".join(path.name for path in folder.iterdir()) or "nothing"
            raise StageFailure(f"onnx-mlir made no library with these flags; it wrote {written}")
        with (folder / "model.so").open("rb") as library:
            self._require_runnable(_ELF_MACHINES.get(library.read(20)[18:]))
        return warnings

    def _target(self) -> str | None:
        values = [flag_reader.last_value(self._effective, name) or "" for name in ("mtriple", "march", "mcpu")]
        return next(
            (arch for value in values for arch, pattern in _TARGETS.items() if re.fullmatch(pattern, value)), None
        )

    def _require_runnable(self, target: str | None) -> None:
        if target not in (None, host.arch()):
            advice = "; run this on an IBM Z, or simulate NNPA with --backend ort" * self.wants_accelerator
            raise StageFailure(
                f"these flags make code for {target}, which this {host.arch()} machine cannot run{advice}",
                unsupported=True,
            )

    def _placement(self, job: Job) -> Accelerator | None:
        """From the ZHigh IR, which is the last word: a saved config can overstate."""
        model, base = job.model, job.folder / "placement"
        if model.outline is not None and (named := named_copy(model.outline)) != model.outline:
            model = write_copy(named, model, job.folder / "named" / "model.onnx", embed=True)
        try:
            command = self._command(
                job, model, base, "--EmitZHighIR", "--preserveLocations", "--do-not-emit-full-mlir-code"
            )
            flag_reader.run_compiler(job, command, self.name)
        except (UsageError, StageFailure) as error:  # older releases lack the last two
            if isinstance(error, StageFailure) and error.symptom != "error":
                raise
            flag_reader.run_compiler(job, self._command(job, model, base, "--EmitZHighIR"), self.name)
        text = next(
            (path for path in (base.with_suffix(".tmp"), base.with_suffix(".onnx.mlir")) if path.is_file()), None
        )
        return zhigh.read_placement(text, model.outline) if text else None
