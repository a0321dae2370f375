"""What onnx-mlir's wrappers do with a tensor that is beyond NNPA's limits.

The emulation takes their place, and cannot see their version. All current ones split most element-wise calls and
softmaxes alike. Whatever else some of them split is computed as a whole, and marked.
"""

from __future__ import annotations

import numpy as np

from checkmodel.nnpa import dlfloat16, limits
from checkmodel.nnpa.emulation.descriptors import STICK
from checkmodel.nnpa.emulation.ztensor import ZTensor
from checkmodel.tensors.dtypes import Array


def allow_if_split(role: str, tensor: ZTensor, *summed: int) -> None:
    """No wrapper splits the `summed` dimension."""
    call = tensor.call
    if call.wrapper == "none":
        tensor.require_fit()
    elif summed:
        tensor.require_fit(*summed)
    if not call.excess and (excess := tensor.excess()):
        call.excess = f"{role}'s {excess}"


def splits_softmax(source: ZTensor) -> bool:
    """Whether that is certain. Rows of several sticks would have to be copied apart, which only some wrappers do."""
    if source.excess(2) and source.dims[3] > STICK:
        allow_if_split("operand", source, 1)
        return False
    return _is_surely_split(source, 1)


def _is_surely_split(tensor: ZTensor, *summed: int) -> bool:
    """The wrappers count elements and not bytes, so the tiles of a huge tensor may still be too large."""
    if tensor.call.wrapper == "current" and tensor.excess(4, 3, 2, 1) and tensor.size <= limits.TENSOR_BYTES:
        if summed:
            tensor.require_fit(*summed)
        return True
    allow_if_split("operand", tensor, *summed)
    return False


def store_by_tiles(values: Array, result: ZTensor) -> None:
    """The wrapper stops after the first tile that has a value out of range."""
    reached = None
    if _is_surely_split(result) and (is_outside := np.isnan(dlfloat16.rounded(values))).any():
        result.require_dims("result", values.shape)
        tiles = _tile_numbers(result)
        reached = tiles <= tiles[is_outside].min()
        if not reached.all():
            result.call.left_undone = "onnx-mlir's wrapper skips the remaining tiles"
    result.store(values, reached=reached)


def _tile_numbers(tensor: ZTensor) -> Array:
    """Each element's tile, in the order in which they run. A tile is a piece of memory, so it needs no copying."""
    largest = limits.dimensions(tensor.call.level)
    sizes = list(map(min, tensor.dims, largest))
    _, deep, high, wide = (size > most for size, most in zip(tensor.dims, largest, strict=True))
    if deep or high or wide:
        sizes[0] = 1
    if deep or high:
        sizes[3] = min(sizes[3], STICK)
    if high:
        sizes[1] = 1
    places = [np.arange(whole) // size for whole, size in zip(tensor.dims, sizes, strict=True)]
    return np.asarray(np.ravel_multi_index(np.ix_(*places), [int(place[-1]) + 1 for place in places]))
