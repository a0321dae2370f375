"""Importing a model into IREE, and compiling it for the host's CPU."""

from __future__ import annotations

import re
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from checkmodel.backends import mlir, tools, variables
from checkmodel.backends.api import Backend, Job, Reading
from checkmodel.backends.dialect import Flag, LlvmDialect
from checkmodel.backends.iree import passes as iree_passes
from checkmodel.backends.program import Program
from checkmodel.backends.traces import Snapshot, Trace
from checkmodel.graph import walk
from checkmodel.graph.model import Model
from checkmodel.graph.read.computed_types import nodes_computing_in
from checkmodel.graph.signature import signature_of
from checkmodel.graph.writing import write_copy
from checkmodel.system import host
from checkmodel.system.packages import install_hint, package_folder, package_version
from checkmodel.values.case import Flags
from checkmodel.values.errors import StageFailure, UsageError

_FUNCTION = "main"
_OLDEST_OPSET = 17  # the importer lacks many older forms, and can convert them first
_TARGET = ("--iree-hal-target-device=local", "--iree-hal-local-target-device-backends=llvm-cpu")
_WIDENING_PASS = "iree-convert-bf16-arith-to-f32"  # float16 is left as it is
# IREE computes float64 as float32 unless told not to.
_DEFAULTS = {"iree-llvmcpu-target-cpu": "host", "iree-input-demote-f64-to-f32": "false"}
_BUILD_VARIABLES = r"IREE_LOAD_PLUGINS|IREE_LLVM_\w+_LINKER_PATH"
_RUN_VARIABLES = "IREE_PY_RUNTIME|IREE_PY_RUNTIME_FLAGS"


class IreeDialect(LlvmDialect):
    settings_flags = ()
    shapes_flag = target_flag = None

    def level_of(self, flag: Flag, levels: Flags) -> str | None:
        if flag.name == "iree-opt-level" and f"-{flag.value}" in levels:
            return f"-{flag.value}"
        return super().level_of(flag, levels)

    def paths_in(self, flag: Flag) -> tuple[str, ...]:
        return super().paths_in(flag) if re.search("file|path|library|spec", flag.name) else ()


class IreeBackend(Backend):
    name = "iree"
    narrow_arithmetic = "wide-products"
    flag_dialect = IreeDialect()

    @classmethod
    def status(cls) -> tuple[bool, str]:
        version = package_version("iree-base-compiler")
        return (
            (True, f"IREE {version}")
            if version and package_version("iree-base-runtime")
            else (False, install_hint("iree"))
        )

    def configure(self, model: Model) -> None:
        package = package_folder("iree.compiler._mlir_libs") if self.status()[0] else None
        if package is None:
            raise UsageError(f"the iree backend needs IREE: {install_hint('iree')}")
        model.require_onnx()
        self._program = self.compiler_file = package / "iree-compile"
        self.version = package_version("iree-base-compiler") or ""
        flags = self.flags_in_dialect(self.flags)
        given = {flag.name for flag in flags}
        defaults = [f"--{name}={value}" for name, value in _DEFAULTS.items() if name not in given]
        level = [f"--iree-opt-level={flags.level[1:]}"] if flags.level else []
        self._arguments = [*_TARGET, *defaults, *level, *flags.words(lambda flag: not flag.level)]
        variables.declare(self, variables.matching(f"{_BUILD_VARIABLES}|{_RUN_VARIABLES}"))

    def settings(self) -> object:
        flags = self.flags_in_dialect(self._arguments)
        return [self.name, flags.level or self.default_level, self.flag_dialect.normal_form(flags)]

    def fingerprint(self, job: Job) -> object:
        programs = [self.version, package_version("iree-base-runtime"), job.tool_digest(self._program)]
        surroundings = tools.surroundings(job, self.flags, list(variables.matching(_BUILD_VARIABLES)))
        return variables.Fingerprint([programs, host.cpu(), surroundings], variables.matching(_RUN_VARIABLES))

    def read_failure(self, failure: StageFailure) -> Reading:
        if failure.tool != self._program.name:
            return Reading()
        unsupported = mlir.first_error(failure.output).startswith("failed to legalize operation 'torch")
        return tools.rejected_flag(failure, mlir.REJECTED_FLAG) or Reading("unsupported" if unsupported else "fault")

    def compile(self, job: Job) -> Program:
        key = [self.name, self._arguments, variables.build_fingerprint(job)]
        folder, warnings = job.cached(key, lambda target: self._build(job, self._imported(job), target))
        tools.replay_warnings(job, warnings)
        return self._loaded_from(job, folder)

    def precision(self, job: Job) -> dict[str, str]:
        def find_out() -> dict[str, str]:
            if_changed = (f"--mlir-print-ir-after={_WIDENING_PASS}", "--mlir-print-ir-after-change")
            source, unwanted = str(self._imported(job)), str(job.folder / "unwanted.vmfb")
            printed = job.run([str(self._program), source, *self._arguments, *if_changed, "-o", unwanted])
            return {"bfloat16": "float32"} if re.search(r"\bf32\b|xf32>", printed) else {}

        has_halves = nodes_computing_in(job.model.proto, ["bfloat16"])
        return dict(tools.remembered(self, job, "precision", find_out)) if has_halves else {}

    def list_passes(self, job: Job) -> list[str]:
        return iree_passes.switches(self._program)

    def flags_to_disable(self, passes: Sequence[str]) -> Flags:
        return tuple(f"--{name}=false" for name in passes)

    def trace(self, job: Job, folder: Path) -> Trace:
        source = shutil.copyfile(self._imported(job), folder / "model.mlir")
        try:
            self._build(job, source, job.folder, f"--dump-compilation-phases-to={folder}")
        except StageFailure:
            return iree_passes.read_trace(source, folder, failed=True)
        return iree_passes.read_trace(source, folder, failed=False)

    def compile_from(self, job: Job, snapshot: Snapshot) -> Program:
        self._build(job, snapshot.path, job.folder, f"--compile-from={snapshot.after or 'start'}")
        return self._loaded_from(job, job.folder)

    def standalone(self, job: Job, folder: Path) -> list[Flags]:
        shutil.copyfile(self._imported(job), folder / "imported.mlir")
        return [(str(self._program), "imported.mlir", *self._arguments, "-o", "compiled.vmfb")]

    def _imported(self, job: Job) -> Path:
        return job.cached(["iree import", self.version], lambda target: self._import(job, target))[0] / "model.mlir"

    def _build(self, job: Job, source: Path, folder: Path, *added: str) -> list[str]:
        """Returns the compiler's warnings."""
        module = folder / "model.vmfb"
        output = job.run([str(self._program), str(source), *self._arguments, *added, "-o", str(module)])
        if not module.is_file():
            raise StageFailure("these flags made iree-compile write no module")
        return tools.warnings_in(output)

    def _loaded_from(self, job: Job, folder: Path) -> Program:
        outputs = [(port.name, port.element_type) for port in signature_of(job.model.proto.graph).outputs]
        options = {"module": str(folder / "model.vmfb"), "function": _FUNCTION, "outputs": outputs}
        return Program("checkmodel.backends.iree.loader", options)

    def _import(self, job: Job, folder: Path) -> None:
        proto = walk.copy_of(job.model.proto)
        proto.graph.name = _FUNCTION
        model = write_copy(proto, job.model, job.folder / "renamed" / "model.onnx", embed=True)
        upgrade = [f"--opset-version={_OLDEST_OPSET}"] if 0 < walk.opset(proto) < _OLDEST_OPSET else []
        importer = [sys.executable, "-m", "iree.compiler.tools.import_onnx"]
        job.run([*importer, str(model.path), *upgrade, "-o", str(folder / "model.mlir")], "iree-import-onnx")
