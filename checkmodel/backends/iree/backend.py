"""IREE, on the CPU."""

from __future__ import annotations

import re
import sys
from pathlib import Path

from checkmodel.backends import dialect as flag_reader
from checkmodel.backends.api import Backend, Job, Program, install_hint, package_folder, package_version
from checkmodel.graph import walk
from checkmodel.graph.model import Model
from checkmodel.graph.signature import signature_of
from checkmodel.graph.writing import write_copy
from checkmodel.system import host
from checkmodel.values.errors import StageFailure, UsageError

_FUNCTION = "main"
_OLDEST_OPSET = 17  # the importer lacks many older forms, and can convert them first
_TARGET = ("--iree-hal-target-device=local", "--iree-hal-local-target-device-backends=llvm-cpu")
# IREE computes float64 as float32 unless told not to.
_DEFAULTS = {"iree-llvmcpu-target-cpu": "host", "iree-input-demote-f64-to-f32": "false"}


class IreeBackend(Backend):
    name = "iree"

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
        self._program, self.version = package / "iree-compile", package_version("iree-base-compiler") or ""
        levels = [f"--iree-opt-level={flag[1:]}" for flag in self.flags if flag in self.levels]
        given = {flag.name for flag in flag_reader.parse(self.flags)}
        defaults = [f"--{name}={value}" for name, value in _DEFAULTS.items() if name not in given]
        self._arguments = [
            *_TARGET,
            *defaults,
            *levels[-1:],
            *(flag for flag in self.flags if flag not in self.levels),
        ]

    def settings(self) -> object:
        return [self.name, self._arguments]

    def fingerprint(self, job: Job) -> object:
        tools = [self.version, package_version("iree-base-runtime"), job.tool_digest(self._program)]
        return [tools, host.cpu(), flag_reader.surroundings(job, self.flags, ())]

    def compile(self, job: Job) -> Program:
        def build(folder: Path) -> list[str]:
            source, _ = job.cached(["iree import", self.version], lambda target: self._import(job, target))
            command = [
                str(self._program),
                str(source / "model.mlir"),
                *self._arguments,
                "-o",
                str(folder / "model.vmfb"),
            ]
            try:
                warnings = flag_reader.run_compiler(job, command, "iree-compile")
            except StageFailure as failure:
                failure.unsupported = bool(re.search("failed to legalize operation 'torch", failure.message))
                raise
            if not (folder / "model.vmfb").is_file():
                raise StageFailure("these flags made iree-compile write no module")
            return warnings

        folder, warnings = job.cached([self.settings(), self.fingerprint(job)], build)
        flag_reader.replay_warnings(job, warnings)
        outputs = [(port.name, port.element_type) for port in signature_of(job.model.proto.graph).outputs]
        options = {"module": str(folder / "model.vmfb"), "function": _FUNCTION, "outputs": outputs}
        return Program("checkmodel.backends.iree.loader", options)

    def _import(self, job: Job, folder: Path) -> None:
        proto = walk.copy_of(job.model.proto)
        proto.graph.name = _FUNCTION
        model = write_copy(proto, job.model, job.folder / "renamed" / "model.onnx", embed=True)
        upgrade = [f"--opset-version={_OLDEST_OPSET}"] * (0 < walk.opset(proto) < _OLDEST_OPSET)
        importer = [sys.executable, "-m", "iree.compiler.tools.import_onnx"]
        job.run([*importer, str(model.path), *upgrade, "-o", str(folder / "model.mlir")], "iree-import-onnx")
