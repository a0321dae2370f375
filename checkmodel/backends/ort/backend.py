"""ONNX Runtime, and on it the NNPA simulation."""

from __future__ import annotations

import re
import shlex
import shutil
from pathlib import Path
from typing import Any

from checkmodel.backends import dialect as flag_reader
from checkmodel.backends.api import Backend, Job, Program, package_folder, probe
from checkmodel.graph import walk
from checkmodel.graph.model import Model
from checkmodel.graph.signature import pin_inputs, signature_of
from checkmodel.graph.writing import write_copy
from checkmodel.inputs.grammar import parse_shapes
from checkmodel.inputs.shapes import with_hints
from checkmodel.nnpa import config as nnpa
from checkmodel.values.errors import UsageError
from checkmodel.values.ports import Dim
from checkmodel.values.results import Notice
from checkmodel.values.text import suggestion

_VALUED = (
    "disable",
    "provider",
    "threads",
    "config",
    "maccel",
    "march",
    "mcpu",
    "config-file",
    "shapeInformation",
)
_SWITCHES = ("O0", "O1", "O2", "O3", "nnpa-disable-saturation")
_FIND_PACKAGE = "import importlib.util as u; s = u.find_spec('onnxruntime'); print(s.origin if s else '')"
_MISSING = "ONNX Runtime is not installed: pip install onnxruntime (it has no wheels for s390x or ppc64le)"


def _version(package: Path) -> str:
    # Read, not imported: native code stays out of this process.
    found = re.search(r"__version__ = ['\"](.+?)['\"]", (package / "__init__.py").read_text(errors="replace"))
    return found[1] if found else "unknown"


def _other_python(compiler: str) -> tuple[str, Path]:
    python = shutil.which(str(Path(compiler, "bin", "python")) if Path(compiler).is_dir() else compiler)
    if not python:
        raise UsageError(f"{compiler} is not a Python interpreter, which the ort backend takes as its compiler")
    origin = Path(["", *probe(python, "-c", _FIND_PACKAGE)][-1])
    if not origin.is_file():
        raise UsageError(f"{compiler} is not a Python that has onnxruntime")
    return str(Path(python).absolute()), origin.parent


class OrtBackend(Backend):
    name = "ort"
    default_level = "-O3"
    disable_flag = "--disable="
    takes_compiler = True
    needs_output_types = has_builds = False
    _python: str | None

    @classmethod
    def status(cls) -> tuple[bool, str]:
        package = package_folder("onnxruntime")
        return (True, f"ONNX Runtime {_version(package)}; simulates --maccel=NNPA") if package else (False, _MISSING)

    def configure(self, model: Model) -> None:
        self._python, package = _other_python(self.compiler) if self.compiler else (None, package_folder("onnxruntime"))
        if package is None:
            raise UsageError(_MISSING)
        self._package, self.version = package, _version(package)
        model.require_onnx()
        config_file = flag_reader.last_value(self.flags, "config-file")
        config = nnpa.read_config(Path(config_file)) if config_file else nnpa.Config()
        self.hidden_flags = tuple(word for option in config.compile_options for word in option.split())
        flag_reader.assume_march(self)
        values = self._read_flags()
        self.shape_information = values.get("shapeInformation")
        self._nnpa = self._nnpa_settings(values, config)
        self.simulated = self.wants_accelerator = self._nnpa is not None

    def _read_flags(self) -> dict[str, str]:
        """Fill in the session's options, and return the last value of each flag."""
        options: dict[str, Any] = {"level": 3, "disable": [], "config": {}}
        values = {}
        for flag in flag_reader.parse(self.hidden_flags + self.flags, _VALUED):
            text, value = shlex.join(flag.words), flag.value or ""
            if flag.name in nnpa.QUANTISATION_FLAGS:
                raise UsageError(f"{text}: the NNPA simulation rounds to DLFloat16, and cannot simulate quantisation")
            if flag.name not in _VALUED + _SWITCHES:
                known = [("-" if name[0] == "O" else "--") + name for name in _VALUED + _SWITCHES]
                raise UsageError(
                    f"the ort backend does not understand {text}{suggestion(flag.words[0].split('=')[0], known)}"
                )
            if flag.name == "nnpa-disable-saturation":
                valid = value.lower() in ("", "true", "false", "1", "0")
            else:
                pattern = {
                    "threads": "[0-9]{1,4}",
                    "config": "[^=]+=.*",
                    "maccel": "NNPA|NONE",
                    "disable": "[^,]+(,[^,]+)*",
                }
                valid = (
                    bool(re.fullmatch(pattern.get(flag.name, ".+"), value))
                    if flag.name in _VALUED
                    else flag.value is None
                )
            if not valid:
                raise UsageError(f"the ort backend does not understand the value in {text}")
            values[flag.name] = value
            if flag.name.startswith("O"):
                options["level"] = int(flag.name[1])
            elif flag.name == "disable":
                options["disable"] = sorted({*options["disable"], *value.split(",")})
            elif flag.name == "config":
                options["config"].update([value.split("=", 1)])
        provider = values.get("provider", "CPU")
        provider = "CPU" if provider.lower() in ("cpu", "cpuexecutionprovider") else provider
        self._options = {**options, "provider": provider, "threads": int(values.get("threads", 0))}
        return values

    def _nnpa_settings(self, values: dict[str, str], config: nnpa.Config) -> nnpa.Settings | None:
        machines = {f"--{name}={values[name]}": values[name] for name in ("march", "mcpu") if name in values}
        if not flag_reader.wants_nnpa(self.hidden_flags + self.flags):
            self.warnings += [Notice("march-ignored", f"{flag} does nothing on ONNX Runtime") for flag in machines]
            for name in ("nnpa-disable-saturation", *["config-file"] * bool(config.rules)):
                if name in values:
                    self.warnings.append(Notice("option-unused", f"--{name} does nothing without --maccel=NNPA"))
            return None
        if any(rule.quantize for rule in config.rules):
            raise UsageError(
                f"{values['config-file']} sets quantize, and the NNPA simulation cannot simulate quantisation"
            )
        for flag, machine in machines.items():
            if machine not in nnpa.LEVELS:
                self.warnings.append(Notice("march-ignored", f"{flag} has no NNPA; z16 and z17 have"))
        level = next((nnpa.LEVELS[machine] for machine in machines.values() if machine in nnpa.LEVELS), 0)
        return nnpa.Settings(level, values.get("nnpa-disable-saturation", "0").lower() in ("0", "false"), config)

    def settings(self) -> object:
        # No pass runs at -O0, so disabling one changes nothing there.
        options = {**self._options, "disable": self._options["disable"] if self._options["level"] else []}
        return [self.name, str(self._package), options, self.shape_information, repr(self._nnpa)]

    def fingerprint(self, job: Job) -> object:
        libraries = [job.digest(path) for path in sorted(self._package.glob("capi/*pybind11_state*"))]
        return [self.version, libraries, self.flags, flag_reader.surroundings(job, self.flags, ())]

    def compile(self, job: Job) -> Program:
        model, shapes = job.model, self._fixed_shapes(job.model)
        if self._nnpa:
            from checkmodel.nnpa.simulation.simulate import simulate

            model, job.accelerator, idle_rules = simulate(model, self._nnpa, shapes, job.folder)
            for rule in idle_rules:
                pattern = f"{rule.node_type.pattern} {rule.node_name.pattern}"
                job.warnings.append(Notice("option-unused", f"the config file's rule for {pattern} matches no node"))
        elif shapes:
            proto = walk.copy_of(model.proto)
            pin_inputs(proto.graph, shapes)
            model = write_copy(proto, model, job.folder / "model.onnx")
        options = {**self._options, "model": str(model.path)}
        return Program("checkmodel.backends.ort.loader", options, self._python, fresh_process=False)

    def _fixed_shapes(self, model: Model) -> dict[str, tuple[Dim, ...]]:
        ports = signature_of(model.proto.graph).inputs if self.shape_information else ()
        hints = parse_shapes(self.shape_information, ports, "--shapeInformation")
        shapes = {port.name: with_hints(port, hints) for port in ports if port.dims or port.name in hints.by_input}
        return {name: tuple(hints.by_symbol.get(str(size), size) for size in dims) for name, dims in shapes.items()}
