"""The calls that describe a tensor, and that move data between a model's own layout and NNPA's."""

from __future__ import annotations

import math

import numpy as np

from checkmodel.nnpa import dlfloat16
from checkmodel.nnpa.emulation import descriptors, sticks
from checkmodel.nnpa.emulation.calls import Call
from checkmodel.nnpa.emulation.descriptors import AFTER_TWO_DIRECTIONS, GATES, Descriptor, Layout, padded
from checkmodel.nnpa.emulation.refusal import one_of, require
from checkmodel.nnpa.emulation.ztensor import ZTensor
from checkmodel.tensors import dtypes
from checkmodel.tensors.dtypes import Array

_TYPES = {
    descriptors.INT8: dtypes.BY_NAME["int8"],
    descriptors.FLOAT32: dtypes.FLOAT32,
    descriptors.FLOAT16: dtypes.FLOAT16,
    descriptors.BFLOAT16: dtypes.BY_NAME["bfloat16"],
}


def init_pre_transformed_desc(call: Call, layout: int, kind: int, target: int, *sizes: int) -> None:
    call.memory.write(target, descriptors.given(layout, kind, sizes).to_bytes())


def generate_transformed_desc(call: Call, source: int, target: int) -> None:
    call.memory.write(target, descriptors.transformed(call.descriptor_at(source)).to_bytes())


def generate_transformed_desc_concatenated(call: Call, source: int, info: int, target: int) -> None:
    call.memory.write(target, descriptors.concatenated(call.descriptor_at(source), info).to_bytes())


def getsize_ztensor(call: Call, descriptor: int) -> int:
    return sticks.byte_count(call.descriptor_at(descriptor))


def require_empty(tensor: ZTensor) -> None:
    require(not tensor.is_transformed, "its tensor is already transformed")
    tensor.require_fit()


def transform_ztensor(tensor: ZTensor, *sources: int, saturate: bool = False) -> None:
    """A recurrent layer's weights have one source for each gate."""
    require_empty(tensor)
    given, layout = tensor.given, tensor.descriptor.layout
    dims = descriptors.transformed(given).dims
    parts = [
        _arranged(read_source(tensor.call, source, given), given, dims) for source in sources[: GATES.get(layout, 1)]
    ]
    values = side_by_side(parts) if layout in GATES else parts[0]
    if layout in AFTER_TWO_DIRECTIONS:
        values = side_by_side(np.array_split(values.swapaxes(2, 3), 2, axis=3)).swapaxes(2, 3)
    if saturate:  # zDNN's converter leaves an infinity alone
        values = np.where(np.isinf(values), values, values.clip(-dlfloat16.LARGEST, dlfloat16.LARGEST))
    tensor.store(values, tensor.descriptor.format)


def transform_ztensor_with_saturation(tensor: ZTensor, source: int) -> None:
    require(tensor.descriptor.layout not in GATES, "a recurrent layer's weights cannot be saturated")
    transform_ztensor(tensor, source, saturate=True)


def transform_origtensor(tensor: ZTensor, target: int) -> None:
    require(tensor.is_transformed, "its tensor has not been transformed")
    require(tensor.descriptor.layout == Layout.NHWC, "only a tensor of features can be transformed back")
    tensor.require_fit()
    given, values = tensor.given, tensor.values()
    tensor.require_dims("tensor", descriptors.transformed(given).dims)
    if given.layout == Layout.NCHW:
        values = values.transpose(0, 3, 1, 2)
    elif given.layout == Layout.D4S:
        steps, directions, batch, size = given.shape
        values = values.reshape(steps, batch, directions, -1)[..., :size].swapaxes(1, 2)
    dtype = _TYPES[given.type]
    stored = np.ascontiguousarray(dtype.encode(values), dtype.storage.newbyteorder(">"))
    tensor.call.memory.write(target, stored.reshape(-1).view(np.uint8).data)


def side_by_side(parts: list[Array]) -> Array:
    """Joined along the last axis, each filled up with zeros to whole sticks."""
    size = parts[0].shape[-1]
    return np.concatenate([np.pad(part, [(0, 0)] * 3 + [(0, padded(size) - size)]) for part in parts], axis=3)


def read_source(call: Call, address: int, given: Descriptor) -> Array:
    one_of("element type", given.type, *_TYPES)
    dtype = _TYPES[given.type]
    data = call.memory.read(address, math.prod(given.shape) * dtype.storage.itemsize)
    return dtype.decode(np.frombuffer(data, dtype.storage.newbyteorder(">"))).astype(np.float32).reshape(given.shape)


def _arranged(values: Array, given: Descriptor, dims: tuple[int, ...]) -> Array:
    if given.layout == Layout.NCHW:
        return values.transpose(0, 2, 3, 1)
    if given.layout == Layout.D4S and values.shape[1] > 1:
        return side_by_side(np.split(values, values.shape[1], axis=1))
    return values.reshape(dims)
