"""Convolution and pooling, on images whose dimensions are batch, height, width and channels."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from checkmodel.nnpa import limits
from checkmodel.nnpa.emulation import descriptors
from checkmodel.nnpa.emulation.arithmetic import clipped
from checkmodel.nnpa.emulation.refusal import at_most, one_of, require
from checkmodel.nnpa.emulation.ztensor import ZTensor
from checkmodel.tensors.dtypes import Array

_VALID, _SAME = 0, 1
Pair = tuple[int, int]  # down, and across


class _Window(NamedTuple):
    kernel: Pair
    strides: Pair
    padding: int

    def require_legal(self, image: ZTensor, largest_stride: int, largest_whole_image: int) -> None:
        """Strides of 0 ask for one window over the whole image."""
        image.require_fit()
        one_of("padding", self.padding, _VALID, _SAME)
        require(all(self.kernel), "its kernel is empty")
        require(all(self.strides) or not any(self.strides), "only one of its strides is 0")
        at_most("stride", max(self.strides), largest_stride)
        at_most("kernel's size", max(self.kernel), limits.KERNEL if all(self.strides) else largest_whole_image)
        if not any(self.strides):
            is_whole = self.padding == _VALID and self.kernel == image.dims[1:3]
            require(is_whole, "with strides of 0, its kernel must be the whole image, without padding")
        fits = all(kernel <= size for kernel, size in zip(self.kernel, image.dims[1:3], strict=True))
        require(fits or self.padding == _SAME, "its kernel is larger than the image, which is not padded")

    def views(self, images: Array, fill: float) -> Iterator[Array]:
        """For each cell of the kernel in turn, what it covers at every position."""
        pads, cells = [], []
        for size, kernel, stride in zip(images.shape[1:3], self.kernel, self.strides, strict=True):
            step = stride or 1
            positions = -(-(size if self.padding == _SAME else size - kernel + 1) // step)
            reach = (positions - 1) * step + 1
            extra = max(reach + kernel - 1 - size, 0)
            pads.append((extra // 2, extra - extra // 2))
            cells.append([slice(start, start + reach, step) for start in range(kernel)])
        framed = np.pad(images, [(0, 0), *pads, (0, 0)], constant_values=fill)
        return (framed[:, down, across] for down, across in itertools.product(*cells))


def conv2d(
    image: ZTensor,
    kernel: ZTensor,
    bias: ZTensor,
    padding: int,
    stride_down: int,
    stride_across: int,
    relu: int,
    clip: int,
    result: ZTensor,
) -> None:
    height, width, channels, features = kernel.dims
    window = _Window((height, width), (stride_down, stride_across), padding)
    window.require_legal(image, limits.CONV_STRIDE, limits.WHOLE_IMAGE_KERNEL)
    result.require_fit()
    one_of("activation", relu, 0, 1)
    one_of("kernel's number of channels", channels, image.dims[3])
    bias.require_dims("bias", (1, 1, 1, features))
    total, cells = bias.values(), kernel.values(descriptors.KERNEL).reshape(-1, channels, features)
    for view, weights in zip(window.views(image.values(), 0), cells, strict=True):
        total = total + np.tensordot(view, weights, 1)
    result.store(clipped(np.maximum(total, 0), clip, result) if relu else total)


def _pool_window(image: ZTensor, padding: int, kernel: Pair, strides: Pair) -> _Window:
    window = _Window(kernel, strides, padding)
    window.require_legal(image, limits.POOL_STRIDE, limits.POOLED_IMAGE)
    at_most("image's size", max(image.dims[1:3]), limits.POOLED_IMAGE)
    return window


def maxpool2d(image: ZTensor, padding: int, height: int, width: int, down: int, across: int, result: ZTensor) -> None:
    window = _pool_window(image, padding, (height, width), (down, across))
    result.store(functools.reduce(np.maximum, window.views(image.values(), -np.inf)))


def avgpool2d(image: ZTensor, padding: int, height: int, width: int, down: int, across: int, result: ZTensor) -> None:
    window = _pool_window(image, padding, (height, width), (down, across))
    inside = np.ones((1, *image.dims[1:3], 1), np.float32)
    total, cells = (functools.reduce(np.add, window.views(values, 0)) for values in (image.values(), inside))
    result.store(total / cells)


def meanreduce2d(image: ZTensor, result: ZTensor) -> None:
    _pool_window(image, _VALID, image.dims[1:3], (0, 0))
    result.store(image.values().mean(axis=(1, 2), keepdims=True, dtype=np.float64))
