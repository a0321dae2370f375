"""Runs a model on ONNX Runtime."""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
from collections.abc import Callable, Iterator
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.pop("ORT_LOAD_CONFIG_FROM_MODEL", None)  # it would overrule the level and all other options

import numpy as np
import onnxruntime

from checkmodel.backends.ort import names as known_names
from checkmodel.backends.ort import placement, providers, refusals
from checkmodel.backends.program import Loaded
from checkmodel.system.files import is_utf8
from checkmodel.tensors import dtypes
from checkmodel.tensors.tensor import Tensor, Value, Values, to_python
from checkmodel.values.errors import StageFailure, UsageError
from checkmodel.values.text import suggestion

_CPU = providers.CPU
_LEVELS = ("ORT_DISABLE_ALL", "ORT_ENABLE_BASIC", "ORT_ENABLE_EXTENDED", "ORT_ENABLE_ALL")
_NO_FALLBACK = "session.disable_cpu_ep_fallback"
_RECORD_PLACEMENT = "session.record_ep_graph_assignment_info"
_TELLS_PLACEMENT = hasattr(onnxruntime.InferenceSession, "get_provider_graph_assignment_info")
_NARROW = re.compile(r"tensor\((bfloat16|float[468]\w*|u?int[24])\)")


@contextlib.contextmanager
def _own_messages(options: dict[str, Any]) -> Iterator[None]:
    try:
        yield
    except (UsageError, StageFailure, MemoryError):
        raise
    except Exception as error:
        message = str(error).strip()
        if re.search("bad_alloc|Failed to allocate memory", message):
            message = f"out of memory: {message}"
        raise StageFailure(message, unsupported=bool(options["gpu"]) and refusals.is_refusal(message)) from None


def describe(options: dict[str, Any]) -> dict[str, Any]:
    if options["survey"]:
        with _own_messages(options):
            return providers.survey(_provider(options), options["provider_options"])
    if options["save"]:
        with _own_messages(options):
            _session(options, _provider(options))
        return {}
    if options["only_applied"]:
        with _own_messages(options):
            logged = known_names.logged_passes(options["model"], _settings(options, _CPU), options["disable"])
        return {"passes": list(dict.fromkeys(name for name, has_changed in logged if has_changed))}
    return {"passes": known_names.passes(tuple(options["config"].items()))}


def _provider(options: dict[str, Any]) -> providers.Provider:
    return providers.find(options["provider"], options["plugin"])


def _shares(options: dict[str, Any]) -> bool:
    """Whether the CPU may have some nodes. Beside a GPU, ONNX Runtime keeps those that compute sizes there."""
    return bool(options["config"].get(_NO_FALLBACK, "0" if options["gpu"] and _TELLS_PLACEMENT else "1") != "1")


def _settings(options: dict[str, Any], provider: str) -> Any:
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, _LEVELS[options["level"]])
    settings.intra_op_num_threads = options["threads"]
    settings.log_severity_level = 3 if options["gpu"] else 2  # beside a GPU, it warns of every node on the CPU
    # Both sides share the cores, and a spinning thread would take them from the other.
    defaults = {
        "session.intra_op.allow_spinning": "0",
        **({} if provider == _CPU else {_NO_FALLBACK: "0" if _shares(options) else "1", _RECORD_PLACEMENT: "1"}),
    }
    for key, value in {**defaults, **options["config"]}.items():
        settings.add_session_config_entry(key, value)
    for path in options["libraries"]:
        _register(settings, path)
    if options["save"]:
        settings.optimized_model_filepath, weights = options["save"]
        settings.add_session_config_entry("session.optimized_model_external_initializers_file_name", weights)
    return settings


def _register(settings: Any, path: str) -> None:
    try:
        settings.register_custom_ops_library(path)
    except Exception as error:
        cause = " ".join(str(error).split()).rpartition("with error: ")[2].removeprefix(f"{path}: ")
        raise UsageError(f"--custom-op-library={path} does not load: {cause[:300]}") from None


def _session(options: dict[str, Any], found: providers.Provider) -> Any:
    provider = found.name
    if not is_utf8(options["model"]):
        raise UsageError(f"ONNX Runtime cannot open {options['model']}, which is not UTF-8; set another TMPDIR")
    providers.require_read_entries(options["config"], found, _shares(options))
    providers.require_read_options(given := options["provider_options"], found)
    for name in options["disable"]:
        if name not in (known := known_names.passes(tuple(options["config"].items()))):
            version = onnxruntime.__version__
            raise UsageError(f"--disable={name}: ONNX Runtime {version} has no such pass{suggestion(name, known)}")
    settings = _settings(options, provider)
    # The seed is otherwise fixed when the process starts, and a reused worker would hide that a model is random.
    onnxruntime.set_seed(int.from_bytes(os.urandom(3), "little"))
    try:
        session = found.session(options["model"], settings, given, options["disable"])
    except Exception as error:
        if provider != _CPU and re.search("fallback to CPU EP|disabled CPU EP fallback|disable fallback", str(error)):
            message = (
                f"--provider={provider} cannot take the whole model, which would fall back to the CPU; "
                f"--config={_NO_FALLBACK}=0 lets the two share it"
            )
            raise (StageFailure(message, unsupported=True) if options["gpu"] else UsageError(message)) from None
        raise
    session.disable_fallback()
    if session.get_providers()[0] != provider:
        raise UsageError(f"--provider={provider} did not start, and the model would fall back to the CPU")
    return session


def _placement(session: Any, provider: str, options: dict[str, Any]) -> tuple[list[str], list[str]]:
    """The model's nodes that the provider took, and the rest. `get_providers` does not say."""
    nodes = [placement.Node(*node) for node in options["nodes"]]
    if _TELLS_PLACEMENT:
        assigned = [
            placement.Assigned(node.name, node.op_type, part.ep_name == provider)
            for part in session.get_provider_graph_assignment_info()
            for node in part.get_nodes()
        ]
        return placement.of_own_nodes(nodes, assigned)
    if not _shares(options):
        varying = [placement.Assigned(node.name, "", is_on_device=True) for node in nodes if node.varies]
        return placement.of_own_nodes(nodes, varying)
    raise UsageError(f"ONNX Runtime {onnxruntime.__version__} cannot say which nodes {provider} took from the CPU")


def load(options: dict[str, Any]) -> Callable[[Values], dict[str, Any]] | Loaded:
    with _own_messages(options):
        provider = _provider(options)
        session = _session(options, provider)
    names = [port.name for port in session.get_outputs()]
    narrow = any(_NARROW.search(port.type) for port in (*session.get_inputs(), *session.get_outputs()))

    def run(inputs: Values) -> dict[str, Any]:
        if not names:
            return {}
        with _own_messages(options):
            if narrow:
                results = session.run_with_ort_values(names, {name: _to_ort(value) for name, value in inputs.items()})
                return dict(zip(names, map(_from_ort, results), strict=True))
            feeds = {name: _plain(value) for name, value in inputs.items()}
            return dict(zip(names, map(_single_precision, session.run(names, feeds)), strict=True))

    if provider.name == _CPU:
        return run
    taken, left = _placement(session, provider.name, options)
    # A simulation has its own placement to report, unless the provider under it is idle.
    return run if taken and options["simulated"] else Loaded(run, options["gpu"] or provider.name, taken, left)


def _plain(value: Value) -> Any:
    if isinstance(value, dict):
        return {key: item.numpy().reshape(-1).tolist()[0] for key, item in value.items() if isinstance(item, Tensor)}
    return to_python(value)


def _single_precision(result: Any) -> Any:
    """A map's float32 values arrive as Python floats."""
    if isinstance(result, dict):
        return {key: np.float32(item) if isinstance(item, float) else item for key, item in result.items()}
    return [_single_precision(item) for item in result] if isinstance(result, list) else result


# Through NumPy, ONNX Runtime returns wrong values for the types that NumPy lacks. These use raw memory.


def _to_ort(value: Value) -> Any:
    if not isinstance(value, Tensor) or value.dtype.kind == "string":
        raise NotImplementedError("ONNX Runtime's Python API cannot mix narrow types with strings or containers")
    if not value.dtype.ml_name:
        return onnxruntime.OrtValue.ortvalue_from_numpy(value.numpy())
    result = onnxruntime.OrtValue.ortvalue_from_shape_and_type(list(value.shape), value.dtype.code)
    if raw := dtypes.pack(value.dtype, value.stored()):
        ctypes.memmove(result.data_ptr(), raw, len(raw))
    return result


def _from_ort(result: Any) -> Any:
    if not result.is_tensor():
        raise NotImplementedError("ONNX Runtime's Python API cannot mix narrow types with containers")
    dtype = dtypes.of_code(result.element_type())
    if not dtype.ml_name:
        return result.numpy().copy()
    shape = tuple(result.shape())
    size = int(np.prod(shape))
    raw = ctypes.string_at(result.data_ptr(), dtypes.packed_size(dtype, size)) if size else b""
    return Tensor(dtype, shape, dtypes.unpack(dtype, raw, size))
