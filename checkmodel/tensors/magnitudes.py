"""How large a value is, and which of its elements are only a mask's way to say "very low"."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from checkmodel.tensors import dtypes
from checkmodel.tensors.dtypes import Array
from checkmodel.tensors.tensor import Tensor, Value, tensors_in

LEAST_MASK = 1e3  # the usual -1e4, once attention has scaled it
SURE_MASK = 1e8  # between this and the end of float16 lies no usual mask, but many a value that overflows there
NEAR_A_MASK = 0.01  # the share by which scores that are added to float16's mask may move it
_MASKS_ADDED, _GAP, _GAP_IF_ALIKE, _ALIKE = 4, 16, 4, 0.9
_BEYOND_ANY_SIZE, _MOST_MEDIANS = 1e30, 1000
_OCTAVES, _MOST_LUCK = 4, 64
_MOST_COUNTED, _PRIME_STEP = 2**20, 13
_EXPONENTS = 1080  # of either sign, that a float64 can have


def _finite_chunks(tensor: Tensor) -> Iterator[Array]:
    for chunk in map(tensor.dtype.decode, tensor.chunks()):
        yield chunk if np.isfinite(chunk).all() else chunk[np.isfinite(chunk)]


def is_finite(value: Value) -> bool:
    floats = (tensor for tensor in tensors_in(value) if tensor.dtype.inexact)
    return all(np.isfinite(tensor.dtype.decode(chunk)).all() for tensor in floats for chunk in tensor.chunks())


def may_hold_masks(chunk: Array) -> bool:
    """If not, none of these elements is at or below its tensor's `mask_limit`."""
    return chunk.dtype.kind == "f" and bool((chunk <= -LEAST_MASK / _MASKS_ADDED).any())


def mask_limit(tensor: Tensor) -> float:
    """The elements at or below it are a mask's sentinels: very low, much alike, and far from all the others."""
    if tensor.dtype.kind != "float":
        return -math.inf
    depth = -min((float(chunk.min(initial=0)) for chunk in _finite_chunks(tensor)), default=0)
    if depth < LEAST_MASK or (1 + NEAR_A_MASK) * dtypes.LARGEST_FLOAT16 < depth < SURE_MASK:
        return -math.inf
    limit = -depth / _MASKS_ADDED
    others = (np.abs(chunk[chunk > limit]) for chunk in _finite_chunks(tensor))
    largest = max((float(sizes.max()) for sizes in others if sizes.size), default=None)
    if largest is None:
        return limit if depth >= SURE_MASK else -math.inf
    if _GAP * largest <= -limit:
        return limit
    if _GAP_IF_ALIKE * largest > -limit:
        return -math.inf
    are_alike = not any(((chunk <= limit) & (chunk > -_ALIKE * depth)).any() for chunk in _finite_chunks(tensor))
    return limit if are_alike else -math.inf


def largest_size(value: Value, with_masks: bool = False) -> float:
    """Of its finite floats."""
    largest = 0.0
    for tensor in (tensor for tensor in tensors_in(value) if tensor.dtype.kind == "float"):
        limit = -math.inf if with_masks else mask_limit(tensor)
        for chunk in _finite_chunks(tensor):
            largest = max(largest, float(np.abs(chunk[chunk > limit]).max(initial=0)))
    return largest


def typical_size(value: Value) -> float:
    """The largest magnitude, unless that is an outlier's. A mask counts only where there is nothing else."""
    return _typical_size(value, with_masks=False) or _typical_size(value, with_masks=True)


def _typical_size(value: Value, with_masks: bool) -> float:
    largest, middle = 0.0, 0.0
    for tensor in (tensor for tensor in tensors_in(value) if tensor.dtype.kind != "string"):
        limit = -math.inf if with_masks else mask_limit(tensor)
        for chunk in map(tensor.dtype.decode, tensor.chunks()):
            sizes = np.abs((chunk if math.isinf(limit) else chunk[chunk > limit]) * 1.0)
            sizes = sizes[(sizes > 0) & (sizes < _BEYOND_ANY_SIZE if sizes.itemsize > 2 else np.isfinite(sizes))]
            if sizes.size:
                largest = max(largest, float(sizes.max()))
                sample = np.sort(sizes[:: max(1, sizes.size // 1000)])  # np.median would import numpy.ma, which is slow
                middle = max(middle, (float(sample[(len(sample) - 1) // 2]) + float(sample[len(sample) // 2])) / 2)
    return min(largest, _MOST_MEDIANS * middle)


class NearbySizes:
    """For each element, the size that is usual among its like, whatever their places.

    Where values spread around 0, a share of them is small by chance, and rounds as the large ones do. Where more are
    small than that, as scores are beside boxes, they have a scale of their own. Their size over their share gives both.
    """

    def __init__(self, tensor: Tensor) -> None:
        counts = np.zeros(2 * _EXPONENTS)
        step = _PRIME_STEP if tensor.size > _MOST_COUNTED else 1
        for chunk in (np.abs(chunk[::step]) for chunk in _finite_chunks(tensor)):
            counts += np.bincount(np.frexp(chunk[chunk > 0])[1].astype(np.intp) + _EXPONENTS, minlength=len(counts))
        found = np.flatnonzero(counts)
        self._first = int(found[0]) - _EXPONENTS if found.size else 0
        counts = counts[found[0] : found[-1] + 1] if found.size else np.ones(1)
        sizes = np.ldexp(0.75 if found.size else 0.0, np.arange(len(counts)) + self._first)
        total = counts.sum()
        self.usual = float(sizes[np.searchsorted(np.cumsum(counts), 0.75 * total)])
        alike = np.convolve(counts, np.ones(_OCTAVES))[: len(counts)]
        with np.errstate(all="ignore"):
            luck = min(total / _MOST_LUCK, _MOST_LUCK) / alike**2  # among very many, one or two may be far smaller
            by_share = np.fmin(sizes * total / alike * (2 + luck), self.usual)
        self._table = np.minimum.accumulate(by_share[::-1])[::-1]

    def of(self, magnitudes: Array) -> Array:
        """A zero is like the smallest."""
        places = np.where(magnitudes > 0, np.frexp(magnitudes)[1] - self._first, 0)
        return self._table.take(places, mode="clip")
