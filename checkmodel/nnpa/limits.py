"""The limits that zDNN documents."""

from __future__ import annotations

KERNEL, CONV_STRIDE, POOL_STRIDE, POOLED_IMAGE = 64, 13, 30, 1024
WHOLE_IMAGE_KERNEL = 448  # of a convolution with strides of 0
TENSOR_BYTES = 2**32
_DIMENSION = 32768


def dimensions(level: int) -> tuple[int, int, int, int]:
    """The largest size of each of a tensor's four dimensions, the outermost first."""
    return (_DIMENSION, _DIMENSION, 2**20, 2**21) if level >= 17 else (_DIMENSION,) * 4
