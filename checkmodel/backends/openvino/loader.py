"""Compiles a model with OpenVINO, and runs it."""

from __future__ import annotations

import contextlib
import functools
import json
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from checkmodel.backends.openvino import formats, messages
from checkmodel.backends.openvino.standalone import import_openvino
from checkmodel.backends.program import Loaded
from checkmodel.tensors import dtypes
from checkmodel.tensors.tensor import Tensor, Value, Values
from checkmodel.values.errors import StageFailure, UsageError
from checkmodel.values.text import listing, suggestion

_NO_WORK = ("Input", "Output", "Const", "Convert", "Reorder")
_WITH_BODIES = ("TensorIterator", "Loop", "If")


class _Layer(NamedTuple):
    formats: set[str]
    origins: list[str]  # the names of the nodes that it was made of, or of their outputs


@functools.cache
def _core() -> Any:
    return import_openvino().Core()


@contextlib.contextmanager
def _own_messages() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise StageFailure(messages.cause_of(error)) from None


def print_survey(wishes: str) -> None:
    try:
        answer = _survey(*json.loads(wishes))
    except UsageError as error:
        answer = {"refusal": str(error)}
    except Exception as error:
        answer = {"refusal": f"OpenVINO does not start: {' '.join(messages.cause_of(error).split())[:300]}"}
    print("\n" + json.dumps(answer))


def _survey(device: str, properties: dict[str, str], given: dict[str, str]) -> dict[str, Any]:
    # AUTO and HETERO are not among these. They would fall back to the CPU in silence.
    if device != "CPU" and not any(device in (name, name.split(".")[0]) for name in _core().available_devices):
        raise UsageError(f"--device={device}: OpenVINO finds only {listing(_core().available_devices)} here")
    known = [key for key, access in _core().get_property(device, "SUPPORTED_PROPERTIES").items() if access != "RO"]
    for key, value in given.items():
        if key not in known:
            raise UsageError(f"--config={key}: OpenVINO's {device} has no such property to set{suggestion(key, known)}")
        try:
            _compile_tiny(device, {key: value})
        except RuntimeError as error:
            cause = " ".join(messages.cause_of(error).split())[:300]
            raise UsageError(f"OpenVINO refuses --config={key}={value}: {cause}") from None
    return {
        "hardware": _core().get_property(device, "FULL_DEVICE_NAME").strip(),
        "precision": _precision(_compile_tiny(device, properties)),
        "capabilities": _core().get_property(device, "OPTIMIZATION_CAPABILITIES"),
    }


def _compile_tiny(device: str, properties: dict[str, str]) -> Any:
    openvino = import_openvino()
    square = openvino.opset13.parameter([4, 4], np.float32)
    product = openvino.opset13.matmul(square, square, False, False)
    return _core().compile_model(openvino.Model([product], [square]), device, properties)


def _precision(compiled: Any) -> str:
    return str(compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name())


def _compile(options: dict[str, Any]) -> Any:
    with _own_messages():
        compiled = _core().compile_model(_core().read_model(options["model"]), options["device"], options["properties"])
    if (used := _precision(compiled)) != (expected := options["precision"]):
        raise UsageError(f"OpenVINO compiled this model in {used}, not in {expected}; choose with --precision")
    return compiled


def _layers(compiled: Any) -> Iterator[_Layer]:
    for layer in compiled.get_runtime_model().get_ordered_ops():
        facts = {key: value.astype(str) for key, value in layer.get_rt_info().items()}
        if facts.get("layerType") not in _NO_WORK:
            used = f"{facts.get('runtimePrecision', '')},{facts.get('outputPrecisions', '')}"
            if facts.get("layerType") in _WITH_BODIES:  # their inner layers are not listed
                used += f",{_precision(compiled)}"
            origins = facts.get("originalLayersNames", "").split(",")
            # A node whose result is converted gives its name to the conversion, and gets a suffix.
            yield _Layer(set(used.lower().split(",")), [*origins, *(name.removesuffix(".0") for name in origins)])


def describe(options: dict[str, Any]) -> list[str]:
    """The formats of the compiled model's layers."""
    return sorted({name for layer in _layers(_compile(options)) for name in layer.formats})


def _placement(compiled: Any, nodes: dict[str, list[str]], narrow: str | None) -> tuple[list[str], list[str]]:
    """OpenVINO loses many names as it fuses, so a node counts as narrow unless it is seen to have stayed out."""
    if narrow is None:
        return list(nodes), []
    layers = list(_layers(compiled))
    if not any(narrow in layer.formats for layer in layers):
        return [], list(nodes)
    inside = {name for layer in layers if narrow in layer.formats for name in layer.origins}
    outside = {name for layer in layers for name in layer.origins} - inside
    stayed_out = dict.fromkeys(name for name, outputs in nodes.items() if outside.intersection([name, *outputs]))
    return [name for name in nodes if name not in stayed_out], list(stayed_out)


def load(options: dict[str, Any]) -> Callable[[Values], dict[str, Any]] | Loaded:
    compiled = _compile(options)
    request = compiled.create_infer_request()

    def run(inputs: Values) -> dict[str, Any]:
        with _own_messages():
            for position, port in enumerate(compiled.inputs):
                # A port may take the name of a value that is the same, such as a Dropout's output.
                name = next((name for name in port.names if name in inputs), options["inputs"][position])
                request.set_input_tensor(position, _to_openvino(inputs[name], port.element_type))
            request.infer(share_outputs=True)
            return dict(zip(options["outputs"], map(_from_openvino, request.output_tensors), strict=True))

    if not (placed := options["placement"]):
        return run
    return Loaded(run, placed["device"], *_placement(compiled, placed["nodes"], placed["format"]))


# Through NumPy, OpenVINO gives bfloat16 as float16 and leaves small integers packed. These use raw memory.


def _to_openvino(value: Value, element_type: Any) -> Any:
    assert isinstance(value, Tensor)
    if (taken := formats.TYPES.get(element_type.get_type_name())) != value.dtype.name:
        raise StageFailure(f"OpenVINO made an input of {value.dtype.name} into one of {taken}")
    tensor = import_openvino().Tensor(element_type, list(value.shape))
    if value.size:
        tensor.data.reshape(-1).view(np.uint8)[:] = np.frombuffer(dtypes.pack(value.dtype, value.stored()), np.uint8)
    return tensor


def _from_openvino(tensor: Any) -> Tensor:
    dtype = dtypes.BY_NAME[formats.TYPES[tensor.element_type.get_type_name()]]
    raw = tensor.data.tobytes() if tensor.size else b""
    return Tensor(dtype, tuple(tensor.shape), dtypes.unpack(dtype, raw, tensor.size))
