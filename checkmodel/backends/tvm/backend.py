"""Apache TVM on this machine's CPU. It compiles as it loads, so it needs no linker and has no build to keep."""

from __future__ import annotations

import json
import shutil
from pathlib import Path

from checkmodel.backends import tools, variables
from checkmodel.backends.api import Backend, Job, Reading
from checkmodel.backends.program import Program
from checkmodel.backends.tvm import dialect, messages
from checkmodel.graph.model import Model
from checkmodel.graph.read.computed_types import nodes_computing_in
from checkmodel.system.packages import install_hint, package_folder, package_version
from checkmodel.values.case import Flags
from checkmodel.values.errors import StageFailure, UsageError
from checkmodel.values.results import Notice

_DISTRIBUTION = "apache-tvm"
_VARIABLES = rf"TVM_(LIBRARY_PATH|NUM_THREADS|COMPILE_FORCE_FALLBACK)|{variables.OPENMP}"


class TvmBackend(Backend):
    name = "tvm"
    default_level = dialect.DEFAULT_LEVEL
    disable_flag = "--disable="
    flag_dialect = dialect.TvmDialect()
    needs_output_types = has_builds = False
    builds_for_fixed_shapes = True

    @classmethod
    def status(cls) -> tuple[bool, str]:
        version = package_version(_DISTRIBUTION)
        return (True, f"TVM {version}") if version else (False, install_hint("tvm"))

    def configure(self, model: Model) -> None:
        version, package = package_version(_DISTRIBUTION), package_folder("tvm")
        if not (version and package):
            raise UsageError(f"the tvm backend needs TVM: {install_hint('tvm')}")
        model.require_onnx()
        self.version, self._package = version, package
        variables.declare(self, variables.matching(_VARIABLES))
        flags = self.flags_in_dialect(self.flags)
        self._settings, self._level = dialect.read(flags), flags.level or self.default_level
        for name in flags.names_in("disable"):
            if name not in self._settings["disable"]:
                self.warnings.append(Notice("option-unused", f"--disable={name}: it does not run at {self._level}"))

    def settings(self) -> object:
        return [self.name, self._settings]

    def fingerprint(self, job: Job) -> object | None:
        libraries = [job.digest(path) for path in sorted(self._package.glob("lib/libtvm*"))]
        if not libraries:  # a developer's own build, whose Python changes too
            return None
        importer = [job.digest(path) for path in sorted(self._package.glob("relax/frontend/onnx/*.py"))]
        versions = [self.version, package_version("apache-tvm-ffi")]
        return [versions, libraries, importer, tools.surroundings(job, (), list(variables.matching(_VARIABLES)))]

    def read_failure(self, failure: StageFailure) -> Reading:
        return Reading("unsupported" if messages.is_unsupported(failure.output) else "fault")

    def precision(self, job: Job) -> dict[str, str]:
        def find_out() -> dict[str, str]:
            return {"bfloat16": "float32"} if job.describe(self.compile(job)) else {}

        # LLVM rounds float16 after every operation.
        has_halves = nodes_computing_in(job.model.proto, ["bfloat16"])
        return dict(tools.remembered(self, job, "precision", find_out)) if has_halves else {}

    def list_passes(self, job: Job) -> list[str]:
        return list(dialect.PASSES[self._level])

    def standalone(self, job: Job, folder: Path) -> list[Flags]:
        shutil.copyfile(Path(__file__).with_name("standalone.py"), folder / "run_tvm.py")
        return [("python3", "run_tvm.py", job.model.path.name, json.dumps(self._settings))]

    def compile(self, job: Job) -> Program:
        signature = tools.plain_signature(self, job, lambda dtype: dtype.kind != "string" and dtype.bits >= 8)
        options = {
            "model": str(job.model.path),
            "settings": self._settings,
            "shapes": job.shapes,
            "inputs": [port.name for port in signature.inputs],
            "outputs": [(port.name, port.element_type) for port in signature.outputs],
        }
        lasting = json.dumps(variables.matching(_VARIABLES))
        return Program("checkmodel.backends.tvm.loader", options, fresh_process=False, process_settings=lasting)
