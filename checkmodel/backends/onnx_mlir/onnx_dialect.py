"""IR that is still in the ONNX dialect, as an ONNX model. Another backend can then say what it computes."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from checkmodel.graph import walk
from checkmodel.graph.signature import tensor_type
from checkmodel.tensors import dtypes, pb_files
from checkmodel.tensors.dtypes import Array
from checkmodel.tensors.protos import pb
from checkmodel.tensors.tensor import Tensor

_OPSET, _IR_VERSION = 21, 10
_RENAMED = {"BatchNormalizationInferenceMode": "BatchNormalization", "MaxPoolSingleOut": "MaxPool"}
_OPERANDS_SINCE_OPSET_18 = ("axes", "split")
_NOT_ATTRIBUTES = ("onnx_node_name", "device")
_FUNCTION = re.compile(r"\s*func\.func @\S+?\(")
OPERATION = re.compile(r'\s*(?:(%[^=]*) = )?"?([\w.]+)"?\s*(.*)')
VALUE = re.compile(r"%[\w.#-]+")
_TOKEN = re.compile(r'"(?:[^"\\]+|\\.)*"|->|[][<>(){},]')


def read_model(path: Path) -> pb.ModelProto | None:
    """Its inputs and outputs are in the function's order. None if it has a body, or anything but ONNX operators.

    Its `value_info` has the shapes that the compiler has inferred, which may be the fault.
    """
    model = pb.ModelProto(ir_version=_IR_VERSION, opset_import=[pb.OperatorSetIdProto(version=_OPSET)])
    model.graph.name = "ir"
    try:
        with path.open(errors="replace") as lines:
            _read_function(model.graph, lines)
    except (ValueError, TypeError, OverflowError, StopIteration):
        return None
    return model


def _read_function(graph: pb.GraphProto, lines: Iterator[str]) -> None:
    header = next(filter(_FUNCTION.match, lines))
    for name, kind in re.findall(r"(%arg\d+): (\w+<[^>]*>)", header):
        dims, numbers = _tensor_type(kind)
        graph.input.add(name=name, type=tensor_type(_code(numbers), dims))
    absent: set[str] = set()
    while operation := OPERATION.match(next(lines)):
        results, operator, rest = result_names(operation[1] or ""), operation[2], operation[3]
        if operator in ("return", "func.return", "onnx.Return"):
            for position, name in enumerate(VALUE.findall(rest)):
                graph.node.add(op_type="Identity", input=[name], output=[graph.output.add(name=f"y{position}").name])
                for kind in [info.type for info in graph.value_info if info.name == name]:
                    graph.value_info.add(name=f"y{position}", type=kind)
            return
        if operator == "onnx.NoValue":
            absent.update(results)
        elif operator == "onnx.Constant":
            graph.initializer.append(_constant(rest, results[0]))
        elif operator.startswith("onnx."):
            _add_node(graph, operator.removeprefix("onnx."), results, rest, absent)
        else:
            break
    raise ValueError("another dialect")


def result_names(text: str) -> list[str]:
    """`%2:2` is two values, which are read as `%2#0` and `%2#1`."""
    names = []
    for name, number in re.findall(r"(%[\w.-]+)(?::(\d+))?", text):
        names += [f"{name}#{position}" for position in range(int(number))] if number else [name]
    return names


def _add_node(graph: pb.GraphProto, operator: str, results: list[str], text: str, absent: set[str]) -> None:
    call, types = text.rsplit(" : (", 1)
    operands, _, settings = call.partition(")")
    kinds = split_list(types.rsplit(" -> ", 1)[1].strip("() "))
    current = re.sub(r"V\d+$", "", operator)
    node = graph.node.add(op_type=_RENAMED.get(current, current))
    node.input.extend("" if name in absent else name for name in VALUE.findall(operands))
    node.output.extend("" if kind == "none" else name for name, kind in zip(results, kinds, strict=True))
    for name, kind in zip(results, kinds, strict=True):
        with contextlib.suppress(ValueError):  # it is no tensor of plain numbers
            dims, numbers = _tensor_type(kind)
            graph.value_info.add(name=name, type=tensor_type(_code(numbers), dims))
    # Attributes stand in <{...}>, in {...}, or in both.
    for entry in split_list(re.sub(r"\}> \{", ", ", settings).strip("<{}> ")):
        name, value = entry.split(" = ", 1)
        if name in _OPERANDS_SINCE_OPSET_18 and current != operator:
            node.input.append(f"{results[0]}/{name}")
            graph.initializer.append(
                _proto(np.array(list(map(_scalar, split_list(value[1:-1]))), np.int64), node.input[-1])
            )
        elif name not in _NOT_ATTRIBUTES and "." not in name:
            _set(node.attribute.add(name=name), value)
    for names in (node.input, node.output):
        while names and not names[-1]:
            del names[-1]
    if operator == "RMSLayerNormalization":
        _spell_out_rms_norm(graph, *_tensor_type(split_list(types)[0]))


def _spell_out_rms_norm(graph: pb.GraphProto, dims: list[int | None] | None, numbers: np.dtype[Any]) -> None:
    """Replace the last node, which is an operator of onnx-mlir's own."""
    fused = graph.node.pop()
    (x, scale, *bias), (y,) = fused.input, fused.output
    axis = walk.attribute(fused, "axis", -1)
    axes = np.arange(axis, 0 if axis < 0 else len(dims or ()), dtype=np.int64)
    epsilon = np.array(walk.attribute(fused, "epsilon", 1e-5), numbers)
    graph.initializer.extend([_proto(axes, f"{y}/axes"), _proto(epsilon, f"{y}/epsilon")])
    steps: list[tuple[str, ...]] = [
        ("Mul", x, x),
        ("ReduceMean", "", f"{y}/axes"),
        ("Add", "", f"{y}/epsilon"),
        ("Sqrt", ""),
        ("Div", x, ""),
    ]
    steps += [("Mul", "", scale), *(("Add", "", name) for name in bias)]
    for position, (operator, *operands) in enumerate(steps, 1):
        inputs = [name or f"{y}/{position - 1}" for name in operands]  # an empty one is the step before
        graph.node.add(op_type=operator, input=inputs, output=[y if position == len(steps) else f"{y}/{position}"])


def split_list(text: str) -> list[str]:
    """At the commas that are in no bracket and no string."""
    parts, depth, start = [], 0, 0
    for token in _TOKEN.finditer(text):
        depth += (token[0] in "[<({") - (token[0] in "]>)}")
        if token[0] == "," and not depth:
            parts.append(text[start : token.start()].strip())
            start = token.end()
    return list(filter(None, [*parts, text[start:].strip()]))


def _set(attribute: pb.AttributeProto, text: str) -> None:
    kinds = pb.AttributeProto
    if text.startswith("dense<"):
        attribute.MergeFrom(kinds(type=kinds.TENSOR, t=_constant(text, attribute.name)))
    elif text.startswith("["):
        items = list(map(_scalar, split_list(text[1:-1])))
        field = {float: "floats", bytes: "strings"}.get(type(items[0]) if items else int, "ints")
        attribute.type = getattr(kinds, field.upper())
        getattr(attribute, field).extend(items)
    else:
        value = _scalar(text)
        field, kind = {float: ("f", kinds.FLOAT), bytes: ("s", kinds.STRING)}.get(type(value), ("i", kinds.INT))
        attribute.MergeFrom(kinds(type=kind, **{field: value}))


def _scalar(text: str) -> Any:
    if text.startswith('"'):
        return text[1:-1].encode()
    if text[0].isalpha():  # a type, as in Cast's `to`
        return _code(numpy_type(text))
    number, _, kind = text.partition(" : ")
    return read_number(number, numpy_type(kind or ("f64" if "." in number else "i64")))


def read_number(text: str, numbers: np.dtype[Any]) -> Any:
    if numbers.kind != "f":
        return text == "true" if text.isalpha() else int(text)
    # NaN and infinity are printed as their bits.
    return float(np.array(int(text, 16), f"u{numbers.itemsize}").view(numbers) if "0x" in text else text)


def _constant(text: str, name: str) -> pb.TensorProto:
    return _proto(dense(text), name)


def dense(text: str) -> Array:
    """The first constant in the text."""
    literal, kind = text[text.index("dense<") + len("dense<") :].split("> : ", 1)
    dims, numbers = _tensor_type(kind[: kind.index(">") + 1])
    shape = [size or 0 for size in dims or ()]
    if literal.startswith('"0x'):
        values = np.frombuffer(bytes.fromhex(literal[3:-1]), numbers.newbyteorder("<")).astype(numbers)
    else:
        values = np.array([read_number(item, numbers) for item in re.findall(r"[^\s,\[\]]+", literal)], numbers)
    return np.full(shape, values[0]) if values.size == 1 else values.reshape(shape)


def _proto(values: Any, name: str) -> pb.TensorProto:
    return pb_files.to_proto(Tensor.from_numpy(values), name)


def _tensor_type(text: str) -> tuple[list[int | None] | None, np.dtype[Any]]:
    *dims, element = text.removeprefix("tensor<").removesuffix(">").split("x")
    return None if "*" in dims else [None if size == "?" else int(size) for size in dims], numpy_type(element)


def numpy_type(element: str) -> np.dtype[Any]:
    if not (parts := re.fullmatch(r"(f|i|si|ui)(1|8|16|32|64)", element)):
        raise ValueError(f"NumPy has no {element}")
    letter = {"f": "f", "ui": "u"}.get(parts[1], "i")
    return np.dtype(bool if parts[2] == "1" else f"{letter}{int(parts[2]) // 8}")


def _code(numbers: np.dtype[Any]) -> int:
    return dtypes.BY_NAME[numbers.name].code
