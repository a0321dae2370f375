"""DLFloat16: 1 sign, 6 exponent and 9 fraction bits; no subnormals; one code for NaN and infinity."""

from __future__ import annotations

import functools

import numpy as np

from checkmodel.tensors.dtypes import Array

LARGEST = 8573157376.0
# The largest float32 that becomes zero, and the smallest that overflows.
UNDERFLOW, OVERFLOW = np.array([0x30001FFF, 0x4FFFA000], np.uint32).view(np.float32).tolist()
NINF = 0x7FFF  # the one code for NaN and infinity
_BIAS_DIFFERENCE = (127 - 31) << 9


def encode(values: Array, saturate: bool) -> Array:
    """Round float32 values to the nearest code, with ties away from zero."""
    bits = np.asarray(np.clip(values, -LARGEST, LARGEST) if saturate else values, np.float32).view(np.uint32)
    sizes = np.asarray(bits & 0x7FFFFFFF, np.uint32)  # changed in place, since new arrays would take most of the time
    sizes += 0x2000
    sizes >>= 14
    np.clip(sizes, _BIAS_DIFFERENCE, _BIAS_DIFFERENCE + NINF, out=sizes)
    sizes -= _BIAS_DIFFERENCE
    return np.asarray(sizes.astype(np.uint16) | (bits >> 16).astype(np.uint16) & 0x8000, np.uint16)


def is_ninf(codes: Array) -> Array:
    return np.asarray(codes & NINF == NINF)


def decode(codes: Array) -> Array:
    return np.asarray(_every_value().take(codes))


@functools.cache
def _every_value() -> Array:
    codes = np.arange(2**16, dtype=np.uint16)
    magnitude = (codes & NINF).astype(np.uint32)
    bits = (magnitude + _BIAS_DIFFERENCE) << 14
    bits[magnitude == 0] = 0
    bits[magnitude == NINF] = 0x7FC00000
    return np.asarray(bits | (codes >> 15).astype(np.uint32) << 31).view(np.float32)


def rounded(values: Array) -> Array:
    """As NNPA stores a result: what does not fit becomes NaN."""
    return decode(encode(values, saturate=False))


def round_constant(values: Array) -> Array:
    """What the compiler stores for a constant: it always saturates."""
    flat, step = values.reshape(-1), 2**15
    stored = np.empty(flat.size, np.float32)
    for start in range(0, flat.size, step):
        stored[start : start + step] = decode(encode(flat[start : start + step].astype(np.float32), saturate=True))
    return stored.reshape(values.shape)
