"""ONNX to C with emx-onnx-cgen, then a C compiler with the side's flags."""

from __future__ import annotations

import json
import math
import os
import re
import shutil
import sys
from pathlib import Path
from typing import Any, NamedTuple

from checkmodel.backends import dialect as flag_reader
from checkmodel.backends.api import Backend, Job, Program, first_line_of, install_hint, package_version
from checkmodel.graph import walk
from checkmodel.graph.model import Model
from checkmodel.graph.signature import pin_inputs, signature_of
from checkmodel.graph.writing import write_copy
from checkmodel.system import host
from checkmodel.tensors import dtypes
from checkmodel.values.errors import StageFailure, UsageError
from checkmodel.values.ports import Port
from checkmodel.values.results import Notice

_GENERATOR = "emx-onnx-cgen"
_GENERATE = "import sys; from emx_onnx_cgen.cli import main; sys.exit(main())"
_HARNESS = Path(__file__).with_name("harness.c")
_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "LIBRARY_PATH", "GCC_EXEC_PREFIX", "COMPILER_PATH")


class _Target(NamedTuple):
    triple: str
    emulator: str
    packages: str


_TARGETS = {
    "amd64": _Target("x86_64-linux-gnu", "qemu-x86_64", "gcc-x86-64-linux-gnu libc6-dev-amd64-cross"),
    "s390x": _Target("s390x-linux-gnu", "qemu-s390x", "gcc-s390x-linux-gnu libc6-dev-s390x-cross"),
    "ppc64le": _Target("powerpc64le-linux-gnu", "qemu-ppc64le", "gcc-powerpc64le-linux-gnu libc6-dev-ppc64el-cross"),
}


def _tools(arch: str, compiler: str | None) -> tuple[str, str | None]:
    """The C compiler for an architecture, and its emulator if this machine is another."""
    if arch == host.arch():
        name = compiler or os.environ.get("CC") or "cc"
        if not (found := shutil.which(name)):
            raise UsageError(f"the C compiler {name} was not found: apt-get install gcc libc6-dev")
        return str(Path(found).absolute()), None
    target = _TARGETS[arch]
    name = compiler or f"{target.triple}-gcc"
    found, emulator = (
        shutil.which(name),
        shutil.which(target.emulator) or shutil.which(f"{target.emulator}-static"),
    )
    if not found or not emulator:
        missing = target.emulator if found else name
        raise UsageError(f"--target={arch} needs {missing}: apt-get install {target.packages} qemu-user")
    return str(Path(found).absolute()), emulator


class CBackend(Backend):
    name = "c"
    takes_compiler = True

    @classmethod
    def status(cls) -> tuple[bool, str]:
        if not (version := package_version(_GENERATOR)):
            return False, install_hint("c")
        usable, notes = [], []
        for arch in dict.fromkeys([host.arch(), *_TARGETS]):
            try:
                usable.append(arch + (" (emulated)" if _tools(arch, None)[1] else ""))
            except UsageError as error:
                notes.append(str(error))
        return bool(usable), "\n".join([f"{_GENERATOR} {version}; targets: {', '.join(usable) or 'none'}", *notes])

    def configure(self, model: Model) -> None:
        if not (generator := package_version(_GENERATOR)):
            raise UsageError(f"the c backend needs {_GENERATOR}: {install_hint('c')}")
        model.require_onnx()
        flags = list(flag_reader.parse(self.flags, ["target"]))
        self._c_flags = [word for flag in flags if flag.name != "target" for word in flag.words]
        for flag in (flag for flag in flags if flag.name == "target"):
            self.arch = host.canonical_arch(flag.value or "")
            if self.arch not in (*_TARGETS, host.arch()):
                raise UsageError(f"the c backend does not know {' '.join(flag.words)}; it has {', '.join(_TARGETS)}")
        self._cc, self._emulator = _tools(self.arch, self.compiler)
        machine = first_line_of(self._cc, "-dumpmachine")
        if machine and host.canonical_arch(machine.split("-")[0]) != self.arch:
            raise UsageError(f"{self._cc} compiles for {machine}, not for {self.arch}; see --target")
        self._generator, self.variables = generator, _VARIABLES
        self.version = f"{_GENERATOR} {generator}, {Path(self._cc).name} {first_line_of(self._cc, '-dumpversion')}"
        self.emulated = self._emulator is not None
        if self._emulator:
            self.warnings.append(Notice("emulated", f"{self.arch} is emulated by {Path(self._emulator).name}"))

    def settings(self) -> object:
        return [self.name, str(Path(self._cc).resolve()), self.arch, self._c_flags]

    def fingerprint(self, job: Job) -> object:
        parts = [first_line_of(self._cc, f"-print-prog-name={name}") for name in ("cc1", "as", "ld")]
        programs = [self._cc, self._emulator, *map(shutil.which, parts)]
        libraries = [
            Path(first_line_of(self._cc, f"-print-file-name={name}")) for name in ("libm.a", "libc.a", "libm.so.6")
        ]
        return [
            self._generator,
            [job.tool_digest(Path(program)) for program in programs if program],
            [job.digest(path) for path in (*libraries, _HARNESS) if path.is_file()],
            flag_reader.surroundings(job, self._c_flags, _VARIABLES),
        ]

    def compile(self, job: Job) -> Program:
        signature = signature_of(job.model.proto.graph)
        for port in signature.inputs + signature.outputs:
            dtype = dtypes.BY_CODE.get(port.element_type)
            if port.containers or not dtype or dtype.ml_name or dtype.kind in ("string", "complex"):
                raise StageFailure(f"the c backend cannot pass the type of {port.name!r}", unsupported=True)
        if given := [port.name for port in signature.defaulted if port.name in job.shapes]:
            raise StageFailure(f"the c backend compiles in the initialiser {given[0]!r}", unsupported=True)
        source_key = [self._generator, job.shapes]

        def build(folder: Path) -> dict[str, Any]:
            # The C source does not depend on the flags, so both sides share it.
            source, outputs = job.cached(["c source", source_key], lambda target: self._generate(job, target))
            inputs = [(port.name, port.element_type, job.shapes[port.name]) for port in signature.inputs]
            (source / "main.c").write_text(_declarations(inputs, outputs) + _HARNESS.read_text())
            if (source / "model.bin").exists():
                shutil.move(source / "model.bin", folder / "model.bin")
            files = [str(source / "model.c"), str(source / "main.c"), "-o", str(folder / "model")]
            command = [self._cc, *self._c_flags, *files, *["-static"] * self.emulated, "-lm"]
            warnings = flag_reader.run_compiler(job, command, Path(self._cc).name)
            if not os.access(folder / "model", os.X_OK):
                raise StageFailure("these flags made the C compiler write no program")
            return {"outputs": outputs, "warnings": warnings}

        folder, built = job.cached([self.settings(), self.fingerprint(job), source_key], build)
        flag_reader.replay_warnings(job, built["warnings"])
        options = {
            "folder": str(folder),
            "command": [*filter(None, [self._emulator]), str(folder / "model")],
            "inputs": [(port.name, job.shapes[port.name]) for port in signature.inputs],
            "outputs": built["outputs"],
        }
        return Program("checkmodel.backends.c.loader", options, fresh_process=False)

    def _generate(self, job: Job, folder: Path) -> list[tuple[str, int, list[int]]]:
        proto = walk.copy_of(job.model.proto)
        signature = signature_of(proto.graph)
        pin_inputs(proto.graph, job.shapes)
        _bind_output_symbols(proto, signature.inputs, job)
        model = write_copy(proto, job.model, job.folder / "pinned" / "model.onnx", embed=True)
        source, report = folder / "model.c", job.folder / "shapes.json"
        command = [
            sys.executable,
            "-c",
            _GENERATE,
            "compile",
            str(model.path),
            str(source),
            "--model-name=model",
        ]
        try:
            job.run([*command, f"--shape-inference-json={report}", "--color=never"], _GENERATOR)
        except StageFailure as failure:
            failure.unsupported = failure.symptom == "error" and "Traceback" not in failure.message
            raise
        code = source.read_text(errors="surrogateescape")
        parameters = re.search(r"^void model\((.*?)\) \{", code, re.MULTILINE | re.DOTALL)
        tensors = json.loads(report.read_bytes())["tensors"]
        shapes: list[Any] = [
            (tensors.get(port.name, {}).get("inferred") or {}).get("dims") for port in signature.outputs
        ]
        fixed = all(shape is not None and all(isinstance(size, int) for size in shape) for shape in shapes)
        if not fixed or not parameters or parameters[1].count(",") + 1 != len(signature.inputs + signature.outputs):
            raise StageFailure(
                "the c backend needs outputs whose shapes follow from the inputs' shapes", unsupported=True
            )
        # The generated loader reads each little-endian weight as it is, which is wrong on s390x.
        code, reads = re.subn(r"\bfread\(&", "read_little_endian(&", code)
        if (folder / "model.bin").exists() and not reads:
            raise StageFailure(
                f"{_GENERATOR} {self._generator} reads its weights in a way that checkmodel does not know"
            )
        prototype = "#include <stdio.h>\nsize_t read_little_endian(void *, size_t, size_t, FILE *);\n"
        source.write_text(prototype + code, errors="surrogateescape")
        return [(port.name, port.element_type, shape) for port, shape in zip(signature.outputs, shapes, strict=True)]


def _bind_output_symbols(proto: Any, inputs: tuple[Port, ...], job: Job) -> None:
    sizes = {
        symbol: size for port in inputs for symbol, size in zip(port.dims or (), job.shapes[port.name], strict=False)
    }
    for info in (*proto.graph.output, *proto.graph.value_info):
        for dim in info.type.tensor_type.shape.dim:
            if dim.dim_param in sizes:
                dim.dim_value = sizes[dim.dim_param]


def _declarations(inputs: list[Any], outputs: list[Any]) -> str:
    """The macros that the harness needs. They hold numbers only, never a name from the model."""
    ports = inputs + outputs
    layout = ", ".join(f"{{{dtypes.of_code(code).storage.itemsize}, {math.prod(shape)}u}}" for _, code, shape in ports)
    return (
        f"#define INPUTS {len(inputs)}\n#define PORTS {len(ports)}\n#define LAYOUT {layout}\n"
        f"#define PARAMETERS {', '.join(['void *'] * len(ports))}\n"
        f"#define ARGUMENTS(data) {', '.join(f'data[{index}]' for index in range(len(ports)))}\n"
    )
