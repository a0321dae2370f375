"""ONNX Runtime, and on it the NNPA simulation."""

from __future__ import annotations

import functools
import json
import os
import re
import shutil
from pathlib import Path
from typing import Any

from checkmodel.backends import tools, variables
from checkmodel.backends.api import Backend, Job, Reading
from checkmodel.backends.device import Device
from checkmodel.backends.dialect import ParsedFlags
from checkmodel.backends.nnpa_device import (
    Nnpa,
    has_8_bits,
    level_of,
    missing_level,
    quantisation_of,
    saturates,
    wants_nnpa,
)
from checkmodel.backends.ort import dialect, environment, gpus, library, messages, widening
from checkmodel.backends.program import Program
from checkmodel.graph import walk
from checkmodel.graph.model import Model
from checkmodel.graph.names import named_copy
from checkmodel.graph.read.computed_types import nodes_computing_in
from checkmodel.graph.read.effects import node_effects
from checkmodel.graph.signature import pin_inputs, signature_of
from checkmodel.graph.writing import write_copy
from checkmodel.inputs.grammar import parse_shapes
from checkmodel.inputs.shapes import with_hints
from checkmodel.nnpa import config as nnpa
from checkmodel.nnpa.quantisation import unsimulated_products
from checkmodel.system import probes
from checkmodel.system.packages import package_folder
from checkmodel.values.case import Flags
from checkmodel.values.errors import StageFailure, UsageError
from checkmodel.values.ports import Dim
from checkmodel.values.results import Notice

_FIND_PACKAGE = "import importlib.util as u; s = u.find_spec('onnxruntime'); print(s.origin if s else '')"
_MISSING = "ONNX Runtime is not installed: pip install onnxruntime (it has no wheels for s390x or ppc64le)"
_NO_8_BITS = "ONNX Runtime does not simulate NNPA's 8-bit products, which take the onnx-mlir backend"
_PLUGIN_FILE = re.compile(r"onnxruntime_providers_(\w+?)(_plugin)?\.")
# Disabling one of these often cures a fault only because it prepares the ground for the guilty pass.
_PREPARING_PASS = re.compile(
    "ConstantFolding|ConstantSharing|CommonSubexpression|EliminateIdentity|EnsureUnique|FreeDimension|FuseFp16Init"
    "|MatMulAddFusion"
)


def _version(package: Path) -> str:
    # Read, not imported: native code stays out of this process.
    found = re.search(r"__version__ = ['\"](.+?)['\"]", (package / "__init__.py").read_text(errors="replace"))
    return found[1] if found else "unknown"


def _other_python(compiler: str) -> tuple[str, Path]:
    python = shutil.which(str(Path(compiler, "bin", "python")) if Path(compiler).is_dir() else compiler)
    if not python:
        raise UsageError(f"{compiler} is not a Python interpreter, which the ort backend takes as its compiler")
    origin = Path(["", *probes.ask(python, "-c", _FIND_PACKAGE)][-1])
    if not origin.is_file():
        raise UsageError(f"{compiler} is not a Python that has onnxruntime")
    return str(Path(python).absolute()), origin.parent


def _library(path: str) -> str:
    if not os.path.isfile(path):  # noqa: PTH113 - never raises
        raise UsageError(f"--{dialect.LIBRARY_FLAG}={path}: there is no such file")
    return str(Path(path).absolute())  # a bare name would be looked for among the system's libraries


def _provider(flags: ParsedFlags) -> str:
    """A plug-in's usual file name says which provider it has. The loader holds it to that."""
    provider, plugin = flags.value_of("provider"), flags.value_of(dialect.PLUGIN_FLAG)
    if plugin and not provider:
        if not (named := _PLUGIN_FILE.search(Path(plugin).name)):
            raise UsageError(f"--{dialect.PLUGIN_FLAG}={plugin} needs --provider=NAME, for the provider in it")
        provider = named[1].replace("_", "")
    return "CPU" if library.short_name(provider or "CPU") == "cpu" else str(provider)


@functools.cache
def _libraries(package: Path) -> list[Path]:
    return sorted(package.glob("capi/*pybind11_state*"))


class OrtBackend(Backend):
    name = "ort"
    narrow_arithmetic = "fused"
    default_level = "-O3"
    disable_flag = "--disable="
    exact_integer_flags = ("-O3", "--config=session.x64quantprecision=1")  # on x86 without VNNI
    flag_dialect = dialect.OrtDialect()
    takes_compiler = follows_seeds = True
    needs_output_types = has_builds = False
    _python: str | None

    @classmethod
    def status(cls) -> tuple[bool, str]:
        package = package_folder("onnxruntime")
        if package is None:
            return False, _MISSING
        webgpu = "has WebGPU" if package_folder("onnxruntime_ep_webgpu") else "the `webgpu` extra adds WebGPU"
        return True, f"ONNX Runtime {_version(package)}; simulates --maccel=NNPA; {webgpu}"

    def configure(self, model: Model) -> None:
        self._python, package = _other_python(self.compiler) if self.compiler else (None, package_folder("onnxruntime"))
        if package is None:
            raise UsageError(_MISSING)
        self._package, self.version = package, _version(package)
        self.compiler_file = max(_libraries(self._package), default=None) if self.compiler else None
        model.require_onnx()
        config = self._read_config()
        if missing := missing_level(self.flags_in_dialect(self.hidden_flags + self.flags)):
            self.flags += (missing[0],)
            self.warnings.append(missing[1])
        self._effective = flags = self.flags_in_dialect(self.hidden_flags + self.flags)
        for flag in flags:
            dialect.require_known(flag)
        self._options = self._session_options(flags)
        self._provider = library.short_name(self._options["provider"])
        self._gpu = gpus.gpu_of(self._provider, self._options["provider_options"])
        self._found: dict[str, Any] | None = None
        self.variables += tuple(self._device_variables())
        self.shape_information = flags.value_of("shapeInformation")
        self._nnpa = self._nnpa_settings(flags, config)
        self.simulated = self._nnpa is not None
        self.warnings += quantisation_of(flags, self._config).doubts(_NO_8_BITS)
        if self._nnpa and has_8_bits(flags):
            self.warnings += unsimulated_products(model.proto, config, _NO_8_BITS)
        variables.declare(self, environment.surely_read(package))
        if os.environ.get(environment.OVERRULING) == "1":
            message = f"{environment.OVERRULING}=1 is not passed on, since it would overrule the flags"
            self.warnings.append(Notice("option-unused", message))

    def _read_config(self) -> nnpa.Config:
        named = self.flags_in_dialect(self.flags).value_of(nnpa.FLAG)
        self._config = nnpa.read_json(Path(named)) if named else {}
        config = nnpa.parse_config(self._config, Path(named or ""))
        self.hidden_flags = tuple(word for option in config.compile_options for word in option.split())
        for option in config.compile_options:
            if len(option.split()) > 1:
                message = f"{named}: onnx-mlir would reject {option!r}, since each of compile_options is one word"
                self.warnings.append(Notice("compiler-warning", message))
        return config

    def _session_options(self, flags: ParsedFlags) -> dict[str, Any]:
        plugin = flags.value_of(dialect.PLUGIN_FLAG)
        libraries = dict.fromkeys(_library(flag.value or "") for flag in flags if flag.name == dialect.LIBRARY_FLAG)
        return {
            "level": self.levels.index(flags.level or self.default_level),
            "disable": flags.names_in("disable"),
            "config": flags.entries("config"),
            "provider": _provider(flags),
            "plugin": plugin and str(Path(plugin).absolute()),
            "provider_options": flags.entries("provider-option"),
            "libraries": list(libraries),
            "threads": int(flags.value_of("threads") or 0),
        }

    def _nnpa_settings(self, flags: ParsedFlags, config: nnpa.Config) -> nnpa.Settings | None:
        given = {flag.name: flag.value for flag in flags}
        machines = {f"--{name}={given[name]}": given[name] for name in ("march", "mcpu") if name in given}
        if not wants_nnpa(flags):
            self.warnings += [Notice("march-ignored", f"{flag} does nothing on ONNX Runtime") for flag in machines]
            for name in (nnpa.NO_SATURATION, nnpa.FLAG):
                if name in given and (name != nnpa.FLAG or config.rules):
                    self.warnings.append(Notice("option-unused", f"--{name} does nothing without --maccel=NNPA"))
            return None
        if any(rule.describes_tensors for rule in config.rules):
            message = f"{given[nnpa.FLAG]}: the simulation goes by nodes' names, and not by `inputs` or `outputs`"
            self.warnings.append(Notice("option-unused", message))
        for flag, machine in machines.items():
            if machine not in nnpa.LEVELS:
                self.warnings.append(Notice("march-ignored", f"{flag} has no NNPA; z16 and z17 have"))
        return nnpa.Settings(level_of(flags), saturates(flags), config)

    def describe_device(self) -> Device | None:
        if self._nnpa:
            return Nnpa(self._config, self._effective)
        if self._provider == "cpu":
            return None
        device = self._gpu or Device(f"the provider {self._options['provider']}")
        device.hardware = self._found["hardware"] if self._found else None
        return device

    def _device_variables(self) -> dict[str, str]:
        return variables.matching(gpus.VARIABLES) if self._gpu else {}

    def _survey(self, job: Job) -> dict[str, Any]:
        """The provider's library and device, as the process that runs the model finds them."""
        if self._provider == "cpu" and not self._options["plugin"]:
            return {}
        if self._found is None:
            self._found = job.describe(self._program(job, job.model, survey=True))
            self.emulated = self._found["is_software"] and not self.simulated
        return self._found

    def settings(self) -> object:
        # No pass runs at -O0, so disabling one changes nothing there.
        options = {**self._options, "disable": self._options["disable"] if self._options["level"] else []}
        options["provider"] = self._provider
        return [self.name, str(self._package.resolve()), options, self.shape_information, repr(self._nnpa)]

    def fingerprint(self, job: Job) -> object:
        found = self._survey(job)
        if self._gpu and not found["driver"]:  # the vendor's libraries compute, and cannot be identified
            return None
        libraries = [job.digest(path) for path in _libraries(self._package)]
        surroundings = [tools.surroundings(job, self.flags, ()), environment.possibly_read()]
        return [self.version, libraries, self._custom_ops(job), self.flags, surroundings, found]

    def _custom_ops(self, job: Job) -> list[tuple[str, str]]:
        return [(path, job.tool_digest(Path(path))) for path in self._options["libraries"]]

    def precision(self, job: Job) -> dict[str, str]:
        def find_out() -> dict[str, str]:
            return {"float16": "float32"} if widening.widens_float16(job, self.compile(job)) else {}

        # It has no such fallback for bfloat16, where a missing kernel is an error.
        has_halves = nodes_computing_in(job.model.proto, ["float16"])
        return dict(tools.remembered(self, job, "precision", find_out)) if has_halves else {}

    def read_failure(self, failure: StageFailure) -> Reading:
        # The loader has recognised a device's refusal, which is no fault even where the CPU runs the model.
        return Reading() if failure.unsupported else messages.read(failure)

    def list_passes(self, job: Job) -> list[str]:
        # A "RuleBased" pass only applies rewrite rules, which are listed by their own names.
        passes = [name for name in job.describe(self._program(job, job.model))["passes"] if "RuleBased" not in name]
        return sorted(passes, key=lambda name: bool(_PREPARING_PASS.match(name)))

    def applied_passes(self, job: Job) -> list[str] | None:
        if self.describe_device():  # whose kernels differ, whatever the passes do
            return None
        return list(job.describe(self._program(job, job.model, only_applied=True))["passes"])

    def family_of(self, name: str) -> str:
        return re.sub(r"(L[12]|_\w+ExecutionProvider)$", "", name)

    def standalone(self, job: Job, folder: Path) -> list[Flags]:
        if self.simulated:  # a simulation is checkmodel's own work
            return []
        shutil.copyfile(Path(__file__).with_name("standalone.py"), folder / "session.py")
        settings = {key: value for key, value in self._options.items() if key != "libraries"}
        settings |= {"plugin": bool(settings["plugin"]), "shares": self._gpu is not None}
        # As they were spelt, since those are the words that a reproducer points at its own copies.
        plugins, libraries = (
            [flag.words[-1] for flag in self.flags_in_dialect(self.flags) if flag.name == name]
            for name in (dialect.PLUGIN_FLAG, dialect.LIBRARY_FLAG)
        )
        command = (self._python or "python3", "session.py", job.model.path.name, json.dumps(settings))
        return [(*command, *plugins[-1:], *libraries)]

    def compile(self, job: Job) -> Program:
        model, shapes = job.model, self._fixed_shapes(job.model)
        self._survey(job)  # before the model is loaded, so that one worker does both
        if self._nnpa:
            from checkmodel.nnpa.simulation.simulate import simulate

            model, job.accelerator, idle_rules = simulate(model, self._nnpa, shapes, job.folder)
            for rule in idle_rules:
                pattern = f"{rule.node_type.pattern} {rule.node_name.pattern}"
                job.warnings.append(Notice("option-unused", f"the config file's rule for {pattern} matches no node"))
        elif shapes or tools.has_data_elsewhere(model) or self._lacks_names(model):
            proto = walk.copy_of(model.proto) if self._provider == "cpu" else named_copy(model.proto)
            pin_inputs(proto.graph, shapes)
            model = write_copy(proto, model, job.folder / "model.onnx")
        if self._provider == "cpu":
            return self._program(job, model)
        nodes = [
            [node.name, walk.reads(node), list(node.output), is_live, varies]
            for node, is_live, varies in node_effects(named_copy(model.proto))
            if node.op_type != "Constant"
        ]
        return self._program(job, model, nodes=nodes)

    def _lacks_names(self, model: Model) -> bool:
        """ONNX Runtime says by their names which nodes a provider took."""
        return self._provider != "cpu" and not all(node.name for node in walk.all_nodes(model.proto))

    def _program(self, job: Job, model: Model, **more: object) -> Program:
        options: dict[str, Any] = {
            **self._options,
            "model": str(model.path),
            "simulated": self.simulated,
            "gpu": self._gpu and self._gpu.name,
            "save": None,  # these three choose what `describe` does
            "only_applied": False,
            "survey": False,
            **more,
        }
        # Some settings act once in a process, such as session.set_denormal_as_zero. Which ones is not documented.
        lasting = [sorted(options["config"].items()), options["provider_options"], self._custom_ops(job)]
        lasting += [options["plugin"], environment.possibly_read(), self._device_variables()]
        settings = json.dumps([self._provider, *lasting]) if self._provider != "cpu" or any(lasting) else ""
        loader = "checkmodel.backends.ort.loader"
        return Program(loader, options, self._python, fresh_process=False, process_settings=settings)

    def _fixed_shapes(self, model: Model) -> dict[str, tuple[Dim, ...]]:
        ports = signature_of(model.proto.graph).inputs if self.shape_information else ()
        hints = parse_shapes(self.shape_information, ports, "--shapeInformation")
        shapes = {port.name: with_hints(port, hints) for port in ports if port.dims or port.name in hints.by_input}
        return {name: tuple(hints.by_symbol.get(str(size), size) for size in dims) for name, dims in shapes.items()}
