"""The calls that describe a tensor, and that move data between a model's own layout and NNPA's."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from checkmodel.nnpa import dlfloat16
from checkmodel.nnpa.emulation import descriptors, sticks
from checkmodel.nnpa.emulation.calls import CONVERT_FAILURE, Call
from checkmodel.nnpa.emulation.descriptors import AFTER_TWO_DIRECTIONS, GATES, Descriptor, Layout, padded
from checkmodel.nnpa.emulation.refusal import one_of, require
from checkmodel.nnpa.emulation.ztensor import ZTensor
from checkmodel.tensors import dtypes
from checkmodel.tensors.dtypes import Array

_MOST_FOR_THE_CPU = 2048  # elements in a slice of dimension 4. At z17, zDNN has NNPA convert more
_NARROW = 2  # columns, up to which zDNN has a routine of its own for the CPU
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


def transform_ztensor(tensor: ZTensor, *sources: int) -> None:
    """A recurrent layer's weights have one source for each gate."""
    stick(tensor, sources, saturate=False)
    if tensor.call.out_of_range:
        layout, dims = tensor.descriptor.layout, descriptors.dims_of(tensor.given)
        is_narrow = layout == Layout.NHWC and dims[3] <= _NARROW
        if is_narrow or layout in AFTER_TWO_DIRECTIONS or not _is_left_to_nnpa(tensor, math.prod(dims[1:])):
            fail_to_stick(tensor)


def transform_ztensor_with_saturation(tensor: ZTensor, source: int) -> None:
    require(tensor.descriptor.layout not in GATES, "a recurrent layer's weights cannot be saturated")
    stick(tensor, [source], saturate=True)
    if tensor.call.out_of_range and tensor.given.type == descriptors.FLOAT16:
        fail_to_stick(tensor)


def stick(tensor: ZTensor, sources: Sequence[int], saturate: bool) -> None:
    require_empty(tensor)
    given, (layout, form, _, _) = tensor.given, tensor.descriptor
    one_of("element type", given.type, *descriptors.FLOATS)
    plain = descriptors.transformed(given)
    one_of("format", form, plain.format)
    if layout in GATES:
        one_of("layout", given.layout, Layout.D2S, Layout.D3S)
    else:
        one_of("transformed layout", layout, plain.layout)
    parts = [read_source(tensor.call, source, given) for source in sources[: GATES.get(layout, 1)]]
    values = side_by_side(parts) if layout in GATES else parts[0]
    if layout in AFTER_TWO_DIRECTIONS:
        rows = values.shape[2]
        require(rows % 2 == 0, f"weights after a bidirectional layer need an even number of rows, not {rows}")
        values = side_by_side(np.split(values.swapaxes(2, 3), 2, axis=3)).swapaxes(2, 3)
    if saturate:  # zDNN's converter leaves an infinity alone
        values = np.where(np.isinf(values), values, values.clip(-dlfloat16.LARGEST, dlfloat16.LARGEST))
    tensor.store(values, form)


def fail_to_stick(tensor: ZTensor) -> None:
    """The values are there all the same, and compiled code goes on with them under a new description."""
    tensor.call.status_if_out_of_range = CONVERT_FAILURE
    tensor.mark_transformed(False)


def transform_origtensor(tensor: ZTensor, target: int) -> None:
    require(tensor.is_transformed, "its tensor has not been transformed")
    require(tensor.descriptor.layout == Layout.NHWC, "only a tensor of features can be transformed back")
    tensor.require_fit()
    call, given = tensor.call, tensor.given
    if (given.type, tensor.descriptor.type) == (descriptors.INT32, descriptors.INDICES):
        raise NotImplementedError("for indices")
    one_of("element type", given.type, *descriptors.FLOATS)
    require(given.layout != Layout.HWCK, "only a tensor of features can be transformed back")
    values = tensor.values()
    tensor.require_dims("tensor", descriptors.dims_of(given))
    in_a_slice = values[0].size
    if given.layout == Layout.NCHW:
        values = values.transpose(0, 3, 1, 2)
    elif given.layout == Layout.D4S:
        steps, directions, batch, size = given.shape
        one_of("number of directions", directions, 1, 2)
        values, in_a_slice = values.reshape(steps, batch, directions, -1)[..., :size].swapaxes(1, 2), batch * size
    stored = _as_stored(values, given.type)
    if given.type == descriptors.FLOAT16 and np.isinf(stored).any():
        call.leaves_the_range("result")
    if call.out_of_range and (tensor.dims[3] <= _NARROW or not _is_left_to_nnpa(tensor, in_a_slice)):
        call.status_if_out_of_range = CONVERT_FAILURE
    call.memory.write(target, stored.reshape(-1).view(np.uint8).data)


def _is_left_to_nnpa(tensor: ZTensor, in_a_slice: int) -> bool:
    """A value out of range is then only a warning, whereas it fails a conversion by the CPU."""
    given = tensor.given
    is_suitable = given.type == descriptors.FLOAT32 and given.layout not in (Layout.NCHW, Layout.HWCK)
    return tensor.call.level >= 17 and is_suitable and in_a_slice > _MOST_FOR_THE_CPU


def _as_stored(values: Array, kind: int) -> Array:
    if kind == descriptors.BFLOAT16:  # zDNN cuts it off, and does not round
        return np.ascontiguousarray(values.view(np.uint32) >> 16, ">u2")
    dtype = _TYPES[kind]
    return np.ascontiguousarray(dtype.encode(values), dtype.storage.newbyteorder(">"))


def side_by_side(parts: list[Array]) -> Array:
    """Joined along the last axis, each filled up with zeros to whole sticks."""
    size = parts[0].shape[-1]
    return np.concatenate([np.pad(part, [(0, 0)] * 3 + [(0, padded(size) - size)]) for part in parts], axis=3)


def read_source(call: Call, address: int, given: Descriptor) -> Array:
    """In NNPA's four dimensions. zDNN reads by those, so it does not join two directions as it parts them."""
    one_of("element type", given.type, *_TYPES)
    dtype, dims = _TYPES[given.type], descriptors.dims_of(given)
    data = call.memory.read(address, math.prod(dims) * dtype.storage.itemsize)
    values = dtype.decode(np.frombuffer(data, dtype.storage.newbyteorder(">"))).astype(np.float32)
    return values.reshape(given.shape).transpose(0, 2, 3, 1) if given.layout == Layout.NCHW else values.reshape(dims)
