"""What ONNX's specification forbids or leaves undefined, and its checker lets through."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from checkmodel.graph import arithmetic, operators, walk
from checkmodel.graph.index import Index
from checkmodel.tensors.dtypes import Array
from checkmodel.tensors.protos import pb
from checkmodel.tensors.tensor import Tensor
from checkmodel.values.ports import Shape

_ARITHMETIC: dict[str, Callable[..., Array]] = {
    **{"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide, "Mod": np.divide, "Pow": np.power},
    **{"Neg": np.negative, "Abs": np.abs, "MatMul": np.matmul, "Cast": np.positive},
}
_LARGEST_BIAS = 2**24  # a quantised operator adds it to its sums in 32 bits


class Invalid(Exception):
    """ONNX does not say what this model computes."""


def require_valid(model: pb.ModelProto, shapes: Mapping[str, Shape], values: Mapping[str, Tensor]) -> None:
    """By as many shapes and values as are known."""
    known = {**shapes, **{name: value.shape for name, value in values.items()}}
    for node in model.graph.node:
        is_unsorted = node.op_type == "TopK" and walk.attribute(node, "sorted", 1) == 0
        if is_unsorted and Index(model.graph).readers(*node.output):
            raise Invalid(f"TopK {node.name}: its order is open, and other nodes depend on it")
        facts = _Facts(node, known, values)
        for rule in (_ranks, _windows, _quantisation, _arithmetic):
            if complaint := next(rule(facts), None):
                raise Invalid(f"{node.op_type} {node.name}: {complaint}")


class _Facts:
    def __init__(self, node: pb.NodeProto, shapes: Mapping[str, Shape], values: Mapping[str, Tensor]) -> None:
        self.node, self.operator, self._shapes, self._values = node, node.op_type, shapes, values
        self.known = walk.facts(node)
        self.result_shape, self.result = shapes.get(node.output[0]), values.get(node.output[0])

    def shape(self, slot: int) -> Shape | None:
        return self._shapes.get(walk.operand(self.node, slot))

    def value(self, slot: int) -> Tensor | None:
        return self._values.get(walk.operand(self.node, slot))

    def shapes(self, form: str) -> list[Shape]:
        """Of the operands that must have that form."""
        names = (name for name, operand in walk.operands(self.node) if operand.form == form)
        return [self._shapes[name] for name in names if name in self._shapes]


def _ranks(facts: _Facts) -> Iterator[str]:
    result = facts.result_shape
    if any(facts.shapes("scalar")):
        yield "an operand must be a scalar"
    if any(len(shape) != 1 for shape in facts.shapes("list")):
        yield "an operand must have one dimension"
    if result is not None and any(shape != result[1:2] or not shape for shape in facts.shapes("per channel")):
        yield "an operand must have one value for each channel"
    for shape in facts.shapes("broadcast to the result") if result is not None else ():
        assert result is not None
        pairs = zip(reversed(shape), reversed(result), strict=False)
        if len(shape) > len(result) or any(size not in (1, wanted) for size, wanted in pairs):
            yield "an operand must broadcast to the result, and not widen it"
    needed = slice(None) if facts.known.needs_elements else arithmetic.axes_that_need_elements(facts.node)
    if needed and 0 in (facts.shape(0) or ())[needed]:
        yield "it needs at least one element"
    if facts.known.is_random:
        yield "it is random"
    keys = walk.attribute(facts.node, "keys_int64s", [])
    if len(set(keys)) < len(keys):
        yield "a key stands twice"
    if facts.operator == "Dropout" and (training := facts.value(2)) and training.stored().any():
        yield "it is random"


def _windows(facts: _Facts) -> Iterator[str]:
    is_conv = operators.float_twin(facts.operator) == "Conv"
    if not (is_conv or facts.known.span == "window") or (image := facts.shape(0)) is None:
        return
    node, weights = facts.node, facts.shape(3 if facts.operator == "QLinearConv" else 1)
    kernel = list((weights or ())[2:]) if is_conv else walk.attribute(node, "kernel_shape", [])
    pads, padding = walk.attribute(node, "pads"), walk.attribute(node, "auto_pad", "NOTSET")
    if pads and padding != "NOTSET":
        yield "pads and auto_pad exclude each other"
    if is_conv and weights is not None and (len(weights) < 3 or len(weights) != len(image)):
        yield "the weights must have the rank of the input, and a kernel"
    elif is_conv and weights and (0 in weights or image[1:2] != (weights[1] * walk.attribute(node, "group", 1),)):
        yield "the weights do not fit the channels"
    dilations = walk.attribute(node, "dilations", [1] * len(kernel))
    for axis, (size, width, dilation) in enumerate(zip(image[2:], kernel, dilations, strict=False)):
        reach, edges = (width - 1) * dilation + 1, (pads or [])[axis :: len(kernel)]
        if reach > size + sum(edges) and not padding.startswith("SAME"):
            yield "the kernel is larger than its input"
        if not is_conv and max(edges, default=0) >= width:
            yield "a window holds only padding"


def _quantisation(facts: _Facts) -> Iterator[str]:
    for slot in (slot for slot, operand in enumerate(facts.known.operands) if operand.role == "scale"):
        if (scale := facts.value(slot)) and not (scale.numbers() > 0).all():
            yield "a scale must be positive"
        shape, zero = facts.shape(slot), facts.shape(slot + 1)
        if shape is not None and zero is not None and shape != zero:
            yield "a scale and its zero point must have one shape"
    if facts.operator == "MatMulInteger" and any(len(facts.shape(slot) or ()) > 1 for slot in (2, 3)):
        yield "a zero point must have at most one dimension"
    if facts.operator not in ("QuantizeLinear", "DequantizeLinear"):
        return
    data, shape, axis = facts.shape(0), facts.shape(1), walk.attribute(facts.node, "axis", 1)
    is_along_axis = data is None or (-len(data) <= axis < len(data) and shape == (data[axis],))
    if shape and not is_along_axis and not walk.attribute(facts.node, "block_size"):
        yield "a scale must be a scalar, or have one value for each place on its axis"
    whole, zero_point = facts.value(0), facts.value(2)
    if facts.operator == "DequantizeLinear" and whole and whole.dtype.bits == 32:
        if np.abs(whole.numbers() * 1.0).max(initial=0) > _LARGEST_BIAS:
            yield "a bias this large overflows an accumulator"
        if zero_point and zero_point.numbers().any():
            yield "int32 has no zero point"


def _arithmetic(facts: _Facts) -> Iterator[str]:
    """Only once the model has run are the operands known."""
    result, operands = facts.result, [facts.value(slot) for slot in range(len(facts.node.input))]
    if result and result.dtype.kind == "float" and np.isnan(result.numbers()).any():
        yield "it gives NaN, which operators pass on as they like"
    if result and result.dtype.kind == "int" and facts.operator in _ARITHMETIC and all(operands):
        with np.errstate(all="ignore"):
            exact = _ARITHMETIC[facts.operator](*(item.numbers().astype(np.float64) for item in operands if item))
        low, high = result.dtype.integer_range()
        if not ((exact >= low) & (exact <= high)).all():
            yield "an integer overflows, or is divided by zero"
