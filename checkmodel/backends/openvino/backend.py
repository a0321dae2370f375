"""OpenVINO, on any device that it finds. It compiles as it loads, so there is no build to keep."""

from __future__ import annotations

import json
import shutil
from pathlib import Path
from typing import Any

from checkmodel.backends import tools, variables
from checkmodel.backends.api import Backend, Job, Reading
from checkmodel.backends.device import Device
from checkmodel.backends.openvino import dialect, formats, messages
from checkmodel.backends.openvino.survey import survey
from checkmodel.backends.program import Program
from checkmodel.graph import walk
from checkmodel.graph.model import Model
from checkmodel.graph.names import named_copy
from checkmodel.graph.read.computed_types import mentioned_types, nodes_computing_in
from checkmodel.graph.writing import write_copy
from checkmodel.system.packages import install_hint, package_folder, package_version
from checkmodel.tensors import dtypes
from checkmodel.values.case import Flags
from checkmodel.values.errors import StageFailure, UsageError

_VARIABLES = rf"(ONEDNN|DNNL|OV_CPU|OV_TURBOQ)_\w+|{variables.OPENMP}"


class OpenVinoBackend(Backend):
    name = "openvino"
    narrow_arithmetic = "fused"
    levels = dialect.MODES
    default_level = dialect.PERFORMANCE
    disable_flag = "--disable="
    flag_dialect = dialect.OpenVinoDialect()
    needs_output_types = has_builds = False
    follows_seeds = True

    @classmethod
    def status(cls) -> tuple[bool, str]:
        version = package_version("openvino")
        return (True, f"OpenVINO {version}") if version else (False, install_hint("openvino"))

    def configure(self, model: Model) -> None:
        version, package = package_version("openvino"), package_folder("openvino")
        if not (version and package):
            raise UsageError(f"the openvino backend needs OpenVINO: {install_hint('openvino')}")
        self.version, self._package = version, package
        variables.declare(self, variables.matching(_VARIABLES))
        has_doubles = dtypes.FLOAT64.code in mentioned_types(model.require_onnx())
        self._wishes = dialect.read(self.flags_in_dialect(self.flags))
        self._found = survey(self._wishes, variables.matching(_VARIABLES))
        # No device of OpenVINO's computes in float64.
        is_half = self._found.precision in ("f16", "bf16")
        self._narrow = self._found.precision if is_half else "f32" if has_doubles else None

    def describe_device(self) -> Device | None:
        name = self._wishes.device
        if self._narrow is None:
            return None if name == dialect.CPU else Device(name)
        narrow = formats.NARROW[self._narrow]
        device = Device(f"{name} in {narrow.name}", narrow)
        device.needs_work = self._narrow != "f32" and dialect.PRECISION in self._wishes.properties
        return device

    def settings(self) -> object:
        properties = {**self._wishes.properties, dialect.PRECISION: self._found.precision}
        return [self.name, self._wishes.device, sorted(properties.items())]

    def fingerprint(self, job: Job) -> object | None:
        if self._wishes.device != dialect.CPU:  # its driver compiles too, and cannot be identified
            return None
        parts = ("libopenvino.*", "*onnx_frontend*", "*cpu_plugin*")
        libraries = [job.digest(path) for part in parts for path in sorted(self._package.glob(f"libs/{part}"))]
        return [self.version, libraries, self._narrow, variables.matching(_VARIABLES)]

    def read_failure(self, failure: StageFailure) -> Reading:
        return Reading("unsupported" if messages.is_unsupported(failure.output) else "fault")

    def precision(self, job: Job) -> dict[str, str]:
        if not (declared := nodes_computing_in(job.model.proto, formats.REPLACEABLE)):
            return {}
        found, in_layers = self._found, tools.remembered(self, job, "formats", lambda: job.describe(self.compile(job)))
        return {name: formats.used_for(name, found.precision, in_layers, found.capabilities) for name in declared}

    def list_passes(self, job: Job) -> list[str]:
        return list(dialect.PASSES) if self._wishes.device == dialect.CPU else []

    def standalone(self, job: Job, folder: Path) -> list[Flags]:
        shutil.copyfile(Path(__file__).with_name("standalone.py"), folder / "run_openvino.py")
        properties = json.dumps(self._wishes.properties)
        return [
            ("python3", "run_openvino.py", job.model.path.name, self._wishes.device, properties, self._found.precision)
        ]

    def compile(self, job: Job) -> Program:
        signature = tools.plain_signature(self, job, lambda dtype: dtype.name in formats.TYPES.values())
        model = job.model
        # OpenVINO chooses its reader by the extension.
        if tools.has_data_elsewhere(model) or model.path.suffix != ".onnx":
            model = write_copy(walk.copy_of(model.proto), model, job.folder / "model.onnx")
        options = {
            "model": str(model.path),
            "device": self._wishes.device,
            "properties": self._wishes.properties,
            "precision": self._found.precision,
            "inputs": [port.name for port in signature.inputs],
            "outputs": [port.name for port in signature.outputs],
            "placement": self._placement_question(model),
        }
        # Some properties outlast the model, as CPU_DENORMALS_OPTIMIZATION does in the threads that ran it.
        lasting = json.dumps([self._wishes.device, self._wishes.given, variables.matching(_VARIABLES)], sort_keys=True)
        return Program("checkmodel.backends.openvino.loader", options, fresh_process=False, process_settings=lasting)

    def _placement_question(self, model: Model) -> dict[str, Any] | None:
        if not (device := self.describe_device()):
            return None
        nodes = (node for node in walk.all_nodes(named_copy(model.proto)) if node.op_type != "Constant")
        return {
            "device": device.name,
            "format": self._narrow,
            "nodes": {node.name: list(node.output) for node in nodes},
        }
