"""Element-wise calls, and those that work along the last dimensions. Each computes in float32 and rounds once."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable

import numpy as np

from checkmodel.nnpa import dlfloat16
from checkmodel.nnpa.emulation.descriptors import INDICES
from checkmodel.nnpa.emulation.refusal import one_of, require
from checkmodel.nnpa.emulation.splitting import allow_if_split, splits_softmax, store_by_tiles
from checkmodel.nnpa.emulation.ztensor import ZTensor, use_work_area
from checkmodel.tensors.dtypes import Array

_MINIMUM, _INDEX_OF_MINIMUM, _MAXIMUM, _INDEX_OF_MAXIMUM = range(4)
_WORK_AREA = 8192  # bytes


def as_nnpa_gets(number: float | np.float32) -> np.float32:
    """A call's setting travels as DLFloat16."""
    return np.float32(dlfloat16.rounded(np.array([number]))[0])


def sigmoid(values: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-values)))


def gelu(values: Array) -> Array:
    return np.asarray(0.5 * values * (1 + np.tanh(math.sqrt(2 / math.pi) * (values + 0.044715 * values**3))))


def unary(formula: Callable[[Array], Array]) -> Callable[[ZTensor, ZTensor], None]:
    return lambda source, result: store_by_tiles(formula(source.values()), result)


def unary_of_some_wrappers(formula: Callable[[Array], Array]) -> Callable[[ZTensor, ZTensor], None]:
    """Of Gelu and Sqrt. After each of their tiles, some wrappers go on or stop by a status that was never set."""

    def call(source: ZTensor, result: ZTensor) -> None:
        allow_if_split("operand", source)
        result.store(formula(source.values()))

    return call


def binary(formula: Callable[[Array, Array], Array]) -> Callable[[ZTensor, ZTensor, ZTensor], None]:
    def call(first: ZTensor, second: ZTensor, result: ZTensor) -> None:
        second.require_dims("second operand", first.dims)
        store_by_tiles(formula(first.values(), second.values()), result)

    return call


def clipped(values: Array, clip: int, result: ZTensor) -> Array:
    """`clip` is null, or the address of a ceiling. A ceiling of 0 is none."""
    if not clip:
        return values
    (given,) = struct.unpack(">f", result.call.memory.read(clip, 4))
    require(given >= 0, f"its clipping value is {given:g}, and must not be negative")
    ceiling = as_nnpa_gets(given)
    require(not np.isnan(ceiling), f"its clipping value is {given:g}, and must be a number of DLFloat16")
    return np.minimum(values, ceiling) if ceiling else values


def relu(source: ZTensor, clip: int, result: ZTensor) -> None:
    store_by_tiles(clipped(np.maximum(source.values(), 0), clip, result), result)


def leaky_relu(source: ZTensor, clip: int, slope: float, result: ZTensor) -> None:
    factor = as_nnpa_gets(slope)
    require(slope >= 0 and factor <= 1, f"its slope is {slope:g}, and the limits are 0 and 1")
    source.require_fit()
    values = source.values()
    result.store(clipped(np.where(values < 0, factor * values, values), clip, result))


def invsqrt(source: ZTensor, epsilon: float, result: ZTensor) -> None:
    added = as_nnpa_gets(epsilon)
    require(not np.isnan(added), f"its epsilon is {epsilon:g}, and must be a number")
    store_by_tiles(1 / np.sqrt(source.values() + added), result)


def softmax(source: ZTensor, work: int, take_log: int, result: ZTensor) -> None:
    use_work_area(source.call, work, _WORK_AREA)
    one_of("activation", take_log, 0, 1)
    one_of("dimension 3", source.dims[1], 1)
    is_split = splits_softmax(source)
    values = source.values()
    shifted = values - values.max(axis=3, keepdims=True)
    powers = np.exp(shifted)
    total = powers.sum(axis=3, keepdims=True)
    result.store(shifted - np.log(total) if take_log else powers / total)
    result.call.aborts = is_split and result.call.out_of_range is not None


def reduce(source: ZTensor, work: int, operation: int, result: ZTensor) -> None:
    use_work_area(source.call, work, _WORK_AREA)
    if operation in (_INDEX_OF_MINIMUM, _INDEX_OF_MAXIMUM) and result.descriptor.type == INDICES:
        raise NotImplementedError(f"with operation {operation}, which gives indices")
    one_of("operation", operation, _MINIMUM, _MAXIMUM)
    source.require_fit()
    values = source.values()
    result.store(values.min(axis=3, keepdims=True) if operation == _MINIMUM else values.max(axis=3, keepdims=True))


def batchnorm(source: ZTensor, scale: ZTensor, shift: ZTensor, result: ZTensor) -> None:
    source.require_fit()
    scale.require_dims("scale", (1, 1, 1, source.dims[3]))
    shift.require_dims("shift", scale.dims)
    result.store(source.values() * scale.values() + shift.values())
