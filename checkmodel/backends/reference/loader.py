"""Runs a model on onnx.reference, ONNX's own evaluator in NumPy."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from checkmodel.graph import walk
from checkmodel.graph.signature import port_of
from checkmodel.graph.widen import widen
from checkmodel.tensors import dtypes
from checkmodel.tensors.tensor import Values, to_python

_FIRST_OPSET_WITH_ALL_OPERATORS = 19


def _evaluator(model: onnx.ModelProto, wide: bool) -> ReferenceEvaluator:
    if walk.opset(model) > onnx.defs.onnx_opset_version():
        raise NotImplementedError(f"opset {walk.opset(model)} is too new for onnx {onnx.__version__}")
    # The evaluator lacks the older forms of these.
    quantised = any(node.op_type == "DequantizeLinear" for node in walk.all_nodes(model))
    if quantised and walk.opset(model) < _FIRST_OPSET_WITH_ALL_OPERATORS and not model.functions:
        model = onnx.version_converter.convert_version(model, _FIRST_OPSET_WITH_ALL_OPERATORS)
    if wide:
        widen(model)
    return ReferenceEvaluator(model)


def _convert(value: Any, source: type[np.generic], target: type[np.generic]) -> Any:
    if isinstance(value, list):
        return [_convert(item, source, target) for item in value]
    return value.astype(target) if getattr(value, "dtype", None) == source else value


def load(options: dict[str, Any]) -> Callable[[Values], dict[str, Any]]:
    model = onnx.load(options["model"])
    ports = [port_of(info) for info in model.graph.output]
    evaluator = _evaluator(model, options["float64"])

    def run(inputs: Values) -> dict[str, Any]:
        feeds = {name: to_python(value) for name, value in inputs.items()}
        if options["float64"]:
            feeds = {name: _convert(value, np.float32, np.float64) for name, value in feeds.items()}
        outputs = {}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)
            for port, value in zip(ports, evaluator.run(None, feeds), strict=True):
                if port.containers == ("optional",) and isinstance(value, list) and len(value) == 1:
                    value = value[0]
                narrow = options["float64"] and port.element_type == dtypes.FLOAT32.code
                outputs[port.name] = _convert(value, np.float64, np.float32) if narrow else value
        return outputs

    return run
