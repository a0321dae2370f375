"""The backend for onnx.reference, which has nothing to compile."""

from __future__ import annotations

import json
import re

from checkmodel.backends import variables
from checkmodel.backends.api import Backend, Job, Reading
from checkmodel.backends.program import Program
from checkmodel.graph.model import Model
from checkmodel.system.packages import package_folder, package_version
from checkmodel.values.errors import StageFailure, UsageError


class ReferenceBackend(Backend):
    name = "reference"
    narrow_arithmetic = "wide-products"
    levels = ()
    needs_output_types = has_builds = False
    follows_seeds = True

    @classmethod
    def status(cls) -> tuple[bool, str]:
        package, version = package_folder("onnx"), package_version("onnx")
        if package and (package / "reference").is_dir():
            return True, f"onnx.reference {version}"
        return False, f"onnx.reference needs onnx 1.13 or later, and this Python has {version or 'none'}"

    def configure(self, model: Model) -> None:
        usable, explanation = self.status()
        if not usable:
            raise UsageError(explanation)
        model.require_onnx()
        for flag in self.flags:
            if flag not in ("--float64", "-float64"):
                raise UsageError(f"the reference backend does not understand {flag}; its only flag is --float64")
        self.version = package_version("onnx") or ""
        variables.declare(self, variables.matching(variables.NUMPY))

    def settings(self) -> object:
        return [self.name, bool(self.flags)]

    def fingerprint(self, job: Job) -> object:
        return [self.version, package_version("numpy"), variables.matching(variables.NUMPY)]

    def read_failure(self, failure: StageFailure) -> Reading:
        too_new = re.match(r"NotImplementedError: (opset \d+ is too new.*)", failure.output)
        return Reading("too-new", too_new[1]) if too_new else Reading()

    def compile(self, job: Job) -> Program:
        options = {"model": str(job.model.path), "float64": bool(self.flags)}
        loader, lasting = "checkmodel.backends.reference.loader", json.dumps(variables.matching(variables.NUMPY))
        return Program(loader, options, fresh_process=False, process_settings=lasting, computes_with_numpy=True)
