"""Element-wise calls, and those that work along the last dimensions. Each computes in float32 and rounds once.

onnx-mlir's runtime splits a large operand of most of them into tiles, so only what it cannot split has a limit.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Callable

import numpy as np

from checkmodel.nnpa.emulation.refusal import one_of, require
from checkmodel.nnpa.emulation.ztensor import ZTensor, require_work_area
from checkmodel.tensors.dtypes import Array

_ADD_BIAS = 0
_MINIMUM, _MAXIMUM = 0, 2


def sigmoid(values: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-values)))


def gelu(values: Array) -> Array:
    return np.asarray(0.5 * values * (1 + np.tanh(math.sqrt(2 / math.pi) * (values + 0.044715 * values**3))))


def unary(formula: Callable[[Array], Array]) -> Callable[[ZTensor, ZTensor], None]:
    return lambda source, result: result.store(formula(source.values()))


def binary(formula: Callable[[Array, Array], Array]) -> Callable[[ZTensor, ZTensor, ZTensor], None]:
    def call(first: ZTensor, second: ZTensor, result: ZTensor) -> None:
        second.require_dims("second operand", first.dims)
        result.store(formula(first.values(), second.values()))

    return call


def store_clipped(values: Array, clip: int, result: ZTensor) -> None:
    """`clip` is null, or the address of a ceiling. A ceiling of 0 is none."""
    (ceiling,) = struct.unpack(">f", result.machine.memory.read(clip, 4)) if clip else (0.0,)
    require(ceiling >= 0, f"its clipping value is {ceiling:g}, and must not be negative")
    result.store(np.minimum(values, ceiling) if ceiling else values)


def relu(source: ZTensor, clip: int, result: ZTensor) -> None:
    store_clipped(np.maximum(source.values(), 0), clip, result)


def leaky_relu(source: ZTensor, clip: int, slope: float, result: ZTensor) -> None:
    require(0 <= slope <= 1, f"its slope is {slope:g}, and the limits are 0 and 1")
    source.require_fit()
    values = source.values()
    store_clipped(np.where(values < 0, slope * values, values), clip, result)


def invsqrt(source: ZTensor, epsilon: float, result: ZTensor) -> None:
    require(math.isfinite(epsilon), f"its epsilon is {epsilon:g}, and must be a number")
    result.store(1 / np.sqrt(source.values() + epsilon))


def softmax(source: ZTensor, work: int, take_log: int, result: ZTensor) -> None:
    require_work_area(work)
    one_of("activation", take_log, 0, 1)
    one_of("dimension 3", source.dims[1], 1)
    source.require_fit(1)
    values = source.values()
    shifted = values - values.max(axis=3, keepdims=True)
    powers = np.exp(shifted)
    total = powers.sum(axis=3, keepdims=True)
    result.store(shifted - np.log(total) if take_log else powers / total)


def reduce(source: ZTensor, work: int, operation: int, result: ZTensor) -> None:
    require_work_area(work)
    one_of("operation", operation, _MINIMUM, _MAXIMUM)
    source.require_fit()
    values = source.values()
    result.store(values.min(axis=3, keepdims=True) if operation == _MINIMUM else values.max(axis=3, keepdims=True))


def batchnorm(source: ZTensor, scale: ZTensor, shift: ZTensor, result: ZTensor) -> None:
    source.require_fit()
    scale.require_dims("scale", (1, 1, 1, source.dims[3]))
    shift.require_dims("shift", scale.dims)
    result.store(source.values() * scale.values() + shift.values())


def matmul_op(left: ZTensor, right: ZTensor, bias: ZTensor, operation: int, result: ZTensor) -> None:
    one_of("second operand's dimension 4", right.dims[0], left.dims[0])
    matmul_bcast_op(left, right, bias, operation, result)


def matmul_bcast_op(left: ZTensor, right: ZTensor, bias: ZTensor, operation: int, result: ZTensor) -> None:
    left.require_fit(1)
    right.require_fit(2)
    _multiply(left.values(), right.values(), bias, operation, result)


def matmul_transpose_op(
    left: ZTensor, right: ZTensor, bias: ZTensor, turn_left: int, turn_right: int, operation: int, result: ZTensor
) -> None:
    for tensor in (left, right, result):
        tensor.require_fit()
    first, second = (
        tensor.values().swapaxes(2, 3) if turn else tensor.values()
        for tensor, turn in ((left, turn_left), (right, turn_right))
    )
    _multiply(first, second, bias, operation, result)


def _multiply(left: Array, right: Array, bias: ZTensor, operation: int, result: ZTensor) -> None:
    if operation != _ADD_BIAS:
        raise NotImplementedError(f"with operation {operation}, which compares the product")
    (left_stack, left_depth, _, terms), (right_stack, right_depth, rows, columns) = left.shape, right.shape
    one_of("dimension 3", max(left_depth, right_depth), 1)
    require(terms == rows, f"its first operand has {terms} columns, and its second {rows} rows")
    if left_stack != 1:
        one_of("second operand's dimension 4", right_stack, 1, left_stack)
    require(left_stack >= right_stack or result.machine.level >= 17, "only z17 broadcasts the first operand")
    bias.require_dims("bias", (right_stack, 1, 1, columns))
    result.store(left @ right + bias.values())
