"""Runs a model on onnx.reference, ONNX's own evaluator in NumPy."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from checkmodel.backends.whole_model import read_whole
from checkmodel.graph import walk
from checkmodel.graph.rewrite.inline import without_functions
from checkmodel.graph.rewrite.widen import widen
from checkmodel.graph.signature import port_of
from checkmodel.tensors import dtypes
from checkmodel.tensors.tensor import Values, to_python

_FIRST_OPSET_WITH_ALL_OPERATORS = 19


def _dense(sparse: onnx.SparseTensorProto) -> onnx.TensorProto:
    values, indices = (onnx.numpy_helper.to_array(part) for part in (sparse.values, sparse.indices))
    dense = np.full(tuple(sparse.dims), "" if values.dtype == object else 0, values.dtype)
    # Either a position in the flattened tensor for each value, or a row of coordinates.
    dense.flat[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dense.shape)] = values
    return onnx.numpy_helper.from_array(dense, sparse.values.name)


def _evaluator(model: onnx.ModelProto, wide: bool) -> ReferenceEvaluator:
    if walk.opset(model) > onnx.defs.onnx_opset_version():
        raise NotImplementedError(f"opset {walk.opset(model)} is too new for onnx {onnx.__version__}")
    if any(getattr(function, "overload", "") for function in model.functions):
        model = without_functions(model)  # the evaluator would call one overload for all
    for graph in walk.graphs(model.graph):
        graph.initializer.extend(map(_dense, graph.sparse_initializer))
        del graph.sparse_initializer[:]
        walk.sort_nodes(graph)  # a float16 converter puts its casts last
    for node in walk.all_nodes(model):
        for entry in node.attribute:
            if node.op_type == "Constant" and entry.HasField("sparse_tensor"):
                entry.CopyFrom(onnx.helper.make_attribute("value", _dense(entry.sparse_tensor)))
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
    model = read_whole(Path(options["model"]))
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
