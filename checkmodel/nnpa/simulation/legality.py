"""Which operators NNPA can take, under what conditions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from checkmodel.graph import walk
from checkmodel.nnpa import limits
from checkmodel.nnpa.simulation.steps import Context, Step
from checkmodel.tensors import dtypes
from checkmodel.tensors.protos import pb
from checkmodel.values.ports import Dim, static_sizes

_FLOATS = (dtypes.FLOAT32.code, dtypes.FLOAT16.code)
_DEFAULT_ACTIVATIONS = {"LSTM": [b"sigmoid", b"tanh", b"tanh"], "GRU": [b"sigmoid", b"tanh"]}

Dims = tuple[Dim, ...]


class Legality:
    def __init__(self, context: Context, level: int) -> None:
        self._context, self._level = context, level

    def allows(self, step: Step) -> bool:
        first_level, rule = _RULES.get(step.operator, (0, None))
        return bool(
            rule
            and step.outputs
            and self._level >= first_level
            and self._context.types.element_type(step.outputs[0]) in _FLOATS
            and rule(self, step.node)
        )

    def _dims(self, node: pb.NodeProto, slot: int) -> Dims:
        return self._context.types.dims(walk.operand(node, slot)) or ()

    def _fits(self, dims: Dims) -> bool:
        sizes = zip(reversed(dims), reversed(limits.dimensions(self._level)), strict=False)
        return 1 <= len(dims) <= 4 and all(not isinstance(size, int) or 0 < size <= most for size, most in sizes)

    def unary(self, node: pb.NodeProto) -> bool:
        return self._fits(self._context.types.dims(node.output[0]) or ())

    def same_shapes(self, node: pb.NodeProto) -> bool:
        return len(node.input) == 2 and self._dims(node, 0) == self._dims(node, 1) and self._fits(self._dims(node, 0))

    def arithmetic(self, node: pb.NodeProto) -> bool:
        """A constant that broadcasts is expanded, if the shapes are static. A scalar divisor is not."""
        result = self._context.types.dims(node.output[0]) or ()
        if node.op_type == "Div" and not self._dims(node, 1):
            return False
        return self.same_shapes(node) or any(
            self._context.is_constant(node.input[slot])
            and self._dims(node, 1 - slot) == result
            and static_sizes(result) is not None
            and self._fits(result)
            for slot in (0, 1)
        )

    def softmax(self, node: pb.NodeProto) -> bool:
        dims = self._dims(node, 0)
        axis = walk.softmax_axis(node, self._context.opset)
        return len(dims) >= 2 and axis in (-1, len(dims) - 1) and self._fits(_as_rank_three(dims))

    def matmul(self, node: pb.NodeProto) -> bool:
        left, right = self._dims(node, 0), self._dims(node, 1)
        if len(left) < 2 or len(right) < 2:
            return False
        batches_agree = len(right) == 2 or left[:-2] == right[:-2] or (len(left) == 2 and self._level >= 17)
        # Too many rows or columns are split, but the summed dimension never is.
        return batches_agree and self._fits((*_as_rank_three(left)[:-2], 1, left[-1])) and self._fits((right[-2], 1))

    def einsum(self, node: pb.NodeProto) -> bool:
        operands, _, result = walk.attribute(node, "equation", "").replace(" ", "").partition("->")
        left, _, right = operands.partition(",")
        return len(node.input) == 2 and bool(set(left) & set(right) - set(result) - {"."})

    def gemm(self, node: pb.NodeProto) -> bool:
        left, right, bias = (self._dims(node, slot) for slot in range(3))
        if len(left) != 2 or len(right) != 2 or self._context.types.element_type(node.input[0]) != _FLOATS[0]:
            return False
        columns, summed = right if walk.attribute(node, "transB", 0) else right[::-1]
        bias_fits = not walk.operand(node, 2) or len(bias) == 2 or (bias == (columns,) and isinstance(columns, int))
        plain = walk.attribute(node, "alpha", 1.0) == walk.attribute(node, "beta", 1.0) == 1.0
        return plain and bias_fits and self._fits((summed, 1))

    def _window(self, node: pb.NodeProto, kernel: Sequence[Dim]) -> tuple[list[int], list[int], list[int]] | None:
        """Image size, kernel and strides, if NNPA can slide that window at all."""
        dims = self._dims(node, 0)
        image, sizes = static_sizes(dims[2:]), static_sizes(kernel)
        if len(dims) != 4 or not image or not sizes or len(sizes) != 2 or not self._fits(dims):
            return None
        if max(sizes) > limits.KERNEL or set(walk.attribute(node, "dilations", [1])) != {1}:
            return None
        return image, sizes, walk.attribute(node, "strides", [1, 1])

    def conv(self, node: pb.NodeProto) -> bool:
        # Any padding will do: what is neither VALID nor SAME is added on the CPU first.
        window = self._window(node, self._dims(node, 1)[2:])
        if window is None or walk.attribute(node, "group", 1) != 1 or not self._fits(self._dims(node, 1)):
            return False
        return max(window[2]) <= limits.CONV_STRIDE and walk.attribute(node, "auto_pad") != "SAME_LOWER"

    def pool(self, node: pb.NodeProto) -> bool:
        window = self._window(node, walk.attribute(node, "kernel_shape", []))
        if window is None or max(window[0]) > limits.POOLED_IMAGE or any(node.output[1:]):
            return False
        if walk.attribute(node, "ceil_mode", 0) or walk.attribute(node, "count_include_pad", 0):
            return False
        totals = [
            max(0, (math.ceil(size / step) - 1) * step + kernel - size)
            for size, kernel, step in zip(*window, strict=False)
        ]
        same = [total // 2 for total in totals] + [total - total // 2 for total in totals]
        padding = walk.attribute(node, "auto_pad", "NOTSET")
        return padding in ("VALID", "SAME_UPPER") or (
            padding == "NOTSET" and walk.attribute(node, "pads", [0] * 4) in ([0] * 4, same)
        )

    def global_pool(self, node: pb.NodeProto) -> bool:
        dims = self._dims(node, 0)
        image = static_sizes(dims[2:])
        return len(dims) == 4 and image is not None and max(image) <= limits.POOLED_IMAGE and self._fits(dims)

    def mean(self, node: pb.NodeProto) -> bool:
        spatial = self._context.opset < 18 and walk.attribute(node, "axes") == [2, 3]
        return spatial and walk.attribute(node, "keepdims", 1) == 1 and self.global_pool(node)

    def extreme(self, node: pb.NodeProto) -> bool:
        axes = walk.attribute(node, "axes") or self._context.types.integers.get(walk.operand(node, 1))
        kept = walk.attribute(node, "keepdims", 1) and not walk.attribute(node, "noop_with_empty_axes", 0)
        return kept and axes in ([-1], [len(self._dims(node, 0)) - 1]) and self._fits(self._dims(node, 0))

    def recurrent(self, node: pb.NodeProto) -> bool:
        recurrence, is_lstm = static_sizes(self._dims(node, 2)), node.op_type == "LSTM"
        if not recurrence or static_sizes(self._dims(node, 3)) is None or recurrence[-1] > (8192 if is_lstm else 10880):
            return False
        usual = _DEFAULT_ACTIVATIONS[node.op_type] * recurrence[0]
        if [name.lower() for name in walk.attribute(node, "activations", usual)] != usual:
            return False
        if any(walk.attribute(node, name) for name in ("clip", "input_forget", "activation_alpha", "activation_beta")):
            return False
        if is_lstm:
            return not walk.operand(node, 4) and not walk.operand(node, 7)
        return walk.attribute(node, "linear_before_reset", 0) == 1 and not (
            walk.operand(node, 4) and recurrence[0] == 2
        )


def _as_rank_three(dims: Dims) -> Dims:
    if len(dims) <= 3:
        return dims
    batch = static_sizes(dims[:-2])
    return (math.prod(batch) if batch else None, *dims[-2:])


# Each operator's first level, and its conditions.
_RULES: dict[str, tuple[int, Callable[[Legality, pb.NodeProto], bool]]] = {
    **dict.fromkeys(("Add", "Sub", "Mul", "Div"), (16, Legality.arithmetic)),
    **dict.fromkeys(("Min", "Max"), (16, Legality.same_shapes)),
    **dict.fromkeys(("Relu", "Tanh", "Sigmoid", "Exp", "Log"), (16, Legality.unary)),
    **dict.fromkeys(("LeakyRelu", "Gelu", "Sqrt"), (17, Legality.unary)),
    **dict.fromkeys(("Softmax", "LogSoftmax"), (16, Legality.softmax)),
    **dict.fromkeys(("Conv", "ConvTranspose"), (16, Legality.conv)),
    **dict.fromkeys(("MaxPool", "AveragePool"), (16, Legality.pool)),
    **dict.fromkeys(("ReduceMax", "ReduceMin"), (17, Legality.extreme)),
    **dict.fromkeys(("LSTM", "GRU"), (16, Legality.recurrent)),
    "MatMul": (16, Legality.matmul),
    "Einsum": (16, Legality.einsum),
    "Gemm": (16, Legality.gemm),
    "GlobalAveragePool": (16, Legality.global_pool),
    "ReduceMean": (16, Legality.mean),
}
