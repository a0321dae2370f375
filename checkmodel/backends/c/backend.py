"""Building a model's C source with the side's flags, for this machine or another."""

from __future__ import annotations

import json
import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from checkmodel.backends import cross, guards, tools, variables
from checkmodel.backends.api import Backend, Job, Reading
from checkmodel.backends.c import optimisations
from checkmodel.backends.c.dialect import CDialect
from checkmodel.backends.c.source import GENERATOR, HEADERS, generate, harness_for
from checkmodel.backends.program import Program
from checkmodel.graph.model import Model
from checkmodel.graph.signature import signature_of
from checkmodel.system import host, probes
from checkmodel.system.files import unique_name
from checkmodel.system.packages import install_hint, package_version
from checkmodel.values.case import Flags
from checkmodel.values.errors import StageFailure, UsageError
from checkmodel.values.memory import Guards

_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "LIBRARY_PATH", "GCC_EXEC_PREFIX", "COMPILER_PATH", "CCC_OVERRIDE_OPTIONS")
_RUN_VARIABLES = rf"(A|L|M|T|UB)SAN_OPTIONS|{variables.OPENMP}"
_MARK = b"gcc version %s|libclang-cpp|clang LLVM compiler"  # which a launcher such as ccache lacks
_REJECTED_FLAG = re.compile(
    r"[^\s:]+(?: \(.*?\))?: ((fatal )?error: )?(unrecognized (command[- ]line )?(option|argument)|unsupported option"
    r"|unknown (command line )?(argument|option)|bad value .* for .-m|argument to .-O. should be"
    r"|for the -+\S+ option:)",
    re.IGNORECASE,
)
# The generator writes integers of fewer than eight bits as C23 does, which gcc reads only from version 14 on.
_LACKS_BIT_INT = re.compile(r"error: expected .* before numeric constant\n.*\b_BitInt\(")


def _find_tools(arch: str, compiler: str | None) -> tuple[str, cross.Toolchain | None]:
    """The C compiler for an architecture, and how to run its code if this machine is another."""
    if arch != host.arch():
        toolchain = cross.find_tools(arch, compiler)
        return toolchain.compiler, toolchain
    name = compiler or os.environ.get("CC") or "cc"
    if not (found := shutil.which(name)):
        raise UsageError(f"the C compiler {name} was not found: apt-get install gcc libc6-dev")
    return str(Path(found).absolute()), None


class CBackend(Backend):
    name = "c"
    flag_dialect = CDialect()
    takes_compiler = builds_for_fixed_shapes = follows_seeds = True

    @classmethod
    def status(cls) -> tuple[bool, str]:
        if not (version := package_version(GENERATOR)):
            return False, install_hint("c")
        usable, notes = cross.survey([host.arch(), *cross.ARCHITECTURES], lambda arch: _find_tools(arch, None))
        return bool(usable), "\n".join([f"{GENERATOR} {version}; targets: {', '.join(usable) or 'none'}", *notes])

    def configure(self, model: Model) -> None:
        if not (generator := package_version(GENERATOR)):
            raise UsageError(f"the c backend needs {GENERATOR}: {install_hint('c')}")
        model.require_onnx()
        flags = self.flags_in_dialect(self.flags)
        for flag in flags:
            if flag.name == "target" and flag.target not in (*cross.ARCHITECTURES, host.arch()):
                known = ", ".join(cross.ARCHITECTURES)
                raise UsageError(f"the c backend does not know {' '.join(flag.words)}; it has {known}")
        self._c_flags, self.arch = flags.words(lambda flag: not flag.target), flags.target or host.arch()
        self._cc, self._cross = _find_tools(self.arch, self.compiler)
        if (machine := cross.machine_of(self._cc)) and machine != self.arch:
            raise UsageError(f"{self._cc} compiles for {machine}, not for {self.arch}; see --target")
        self._generator, self.variables, self.compiler_file = generator, _VARIABLES, Path(self._cc)
        self.version = f"{GENERATOR} {generator}, {Path(self._cc).name} {probes.answer(self._cc, '-dumpversion')}"
        variables.declare(self, variables.matching(_RUN_VARIABLES))
        if self._cross:
            self.emulated = True
            self.warnings.append(self._cross.notice)

    def settings(self) -> object:
        flags = self.flags_in_dialect(self.flags)
        # -Os and -Ofast are no levels of ours, and yet they replace one.
        levels = [flag.level or flag.words[0] for flag in flags if flag.words[0].startswith("-O")]
        # Behind links to one ccache stand different compilers.
        compiler = [str(Path(self._cc).resolve()), probes.answer(self._cc, "-dumpversion")]
        return [
            self.name,
            compiler,
            self.arch,
            levels[-1:] or [self.default_level],
            self.flag_dialect.normal_form(flags),
        ]

    def fingerprint(self, job: Job) -> object:
        flags = self.flags_in_dialect(self.flags)
        linked = [name for flag in flags for name in re.findall(r"^-l *(.+)", " ".join(flag.words))]
        wrapper = shutil.which((flags.value_of("wrapper") or "").partition(",")[0])
        build = [
            self._generator,
            [job.tool_digest(Path(program), _MARK) for program in (self._cc, wrapper) if program],
            cross.parts_digest(job, self._cc, self._cross.emulator if self._cross else None, linked),
            self._headers(job),
            tools.surroundings(job, self._c_flags, _VARIABLES),
        ]
        return variables.Fingerprint(build, variables.matching(_RUN_VARIABLES))

    def _headers(self, job: Job) -> object:
        """Only the compiler knows which headers its flags reach. If it does not say, this matches no other key."""
        includes = [word for name in HEADERS for word in ("-include", name)]
        rules = "\n".join(probes.ask(self._cc, *self._c_flags, *includes, "-M", "-xc", os.devnull))
        paths = [Path(re.sub(r"\\([ #])", r"\1", word)) for word in re.findall(r"(?:\\ |\S)+", rules)]
        return [job.digest(path) for path in paths if path.is_file()] or unique_name("")

    def read_failure(self, failure: StageFailure) -> Reading:
        if failure.tool == GENERATOR:  # it reports what it lacks, and has a traceback only for a bug of its own
            declined = failure.symptom == "error" and not re.search("^Traceback ", failure.output, re.MULTILINE)
            return Reading("unsupported" if declined else "fault")
        if _LACKS_BIT_INT.search(failure.output):
            return Reading("unsupported")
        return tools.rejected_flag(failure, _REJECTED_FLAG) or Reading()

    def compile(self, job: Job) -> Program:
        signature = tools.plain_signature(
            self, job, lambda dtype: not dtype.ml_name and dtype.kind not in ("string", "complex")
        )

        def build(folder: Path) -> dict[str, Any]:
            source, outputs = self._source(job)
            if (source / "model.bin").exists():
                shutil.move(source / "model.bin", folder / "model.bin")
            output = job.run(self._command(source, folder / "model"))
            if not os.access(folder / "model", os.X_OK):
                raise StageFailure("these flags made the C compiler write no program")
            return {"outputs": outputs, "warnings": tools.warnings_in(output)}

        key = [self.settings(), self._c_flags, variables.build_fingerprint(job), self._generator, job.shapes]
        folder, built = job.cached(key, build)
        tools.replay_warnings(job, built["warnings"])
        options = {
            "folder": str(folder),
            "command": self._cross.command(folder / "model") if self._cross else [str(folder / "model")],
            "inputs": [port.name for port in signature.inputs],
            "outputs": built["outputs"],
        }
        lasting = json.dumps(variables.matching(_RUN_VARIABLES))  # the program inherits them from the worker
        return Program("checkmodel.backends.c.loader", options, fresh_process=False, process_settings=lasting)

    def obstacle_to_guards(self) -> str | None:
        return None

    def guarded(self, job: Job, program: Program, guards: Guards) -> Program:
        return replace(program, options={**program.options, "guards": guards})

    def list_passes(self, job: Job) -> list[str]:
        return optimisations.turned_on(self._cc, self._c_flags)

    def flags_to_disable(self, passes: Sequence[str]) -> Flags:
        return tuple(map(optimisations.opposite, passes))

    def standalone(self, job: Job, folder: Path) -> list[Flags]:
        for path in self._source(job)[0].iterdir():
            shutil.copyfile(path, folder / path.name)
        return [self._command(Path(), Path("compiled"))]

    def _source(self, job: Job) -> tuple[Path, list[Any]]:
        """A folder with the C files, and the outputs. Neither depends on the flags, so both sides share them."""
        source, outputs = job.cached(["c source", self._generator, job.shapes], lambda target: generate(job, target))
        ports = signature_of(job.model.proto.graph).inputs
        inputs = [(port.name, port.element_type, job.shapes[port.name]) for port in ports]
        (source / "main.c").write_text(harness_for(inputs, outputs))
        shutil.copyfile(guards.SOURCE, source / guards.SOURCE.name)
        return source, outputs

    def _command(self, source: Path, program: Path) -> Flags:
        own = (*["-static"] * self.emulated, guards.COMPILE_FLAG, guards.LINK_FLAG, "-lm")
        return (self._cc, *self._c_flags, str(source / "model.c"), str(source / "main.c"), "-o", str(program), *own)
