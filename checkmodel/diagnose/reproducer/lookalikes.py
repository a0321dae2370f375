"""Drawn tensors that resemble private ones in range and spread, and hold none of their elements."""

from __future__ import annotations

import math
from typing import Literal

import numpy as np

from checkmodel.tensors.dtypes import LARGEST_FLOAT16, Array
from checkmodel.tensors.magnitudes import mask_limit
from checkmodel.tensors.tensor import Tensor

Spread = Literal["alike", "even"]  # as the real elements are spread, or over all of their range
SPREADS: tuple[Spread, ...] = ("alike", "even")
_SEED = 0x10CA11CE  # not one that a user's own values may have been drawn with
_SAMPLED = 2**12
_LARGEST_COUNT = 2**23  # above it, every float32 is a whole number
_CAST_RTOL, _CAST_ATOL = 2.0**-7, 2.0**-22  # what bfloat16 does to any number, and float16 to a tiny one


def _is_ordinary(tensor: Tensor, numbers: Array) -> Array:
    return np.asarray(np.isfinite(numbers) & (numbers.real > np.float64(mask_limit(tensor))))


def ordinary_elements(tensor: Tensor) -> Array:
    """Without NaNs, infinities and a mask's sentinels."""
    numbers = tensor.numbers().reshape(-1)
    return np.asarray(numbers[_is_ordinary(tensor, numbers)])


def says_something(tensor: Tensor) -> bool:
    """One that is all 0 or all 1, as a mask often is, does not."""
    if tensor.dtype.kind == "string":
        return tensor.size > 0
    numbers = ordinary_elements(tensor)
    return not any((numbers == plain).all() for plain in (0, 1))


def _sample(numbers: Array) -> Array:
    return numbers.reshape(-1)[:: max(1, numbers.size // _SAMPLED)].copy()


def _is_a_cast(first: Array, second: Array) -> bool:
    first, second = (np.clip(own.astype(np.float64), -LARGEST_FLOAT16, LARGEST_FLOAT16) for own in (first, second))
    return bool(np.allclose(first, second, _CAST_RTOL, _CAST_ATOL, equal_nan=True))


class Lookalikes:
    """Tensors that are the same but for a cast have one number, and are drawn the same."""

    def __init__(self) -> None:
        self._originals: list[tuple[Tensor, Array]] = []
        self._words: dict[str, str] = {}

    def number_of(self, tensor: Tensor) -> int:
        sample = _sample(tensor.numbers())
        for number, (original, known) in enumerate(self._originals):
            if (original.shape, original.dtype.kind) != (tensor.shape, tensor.dtype.kind):
                continue
            if original.dtype != tensor.dtype and tensor.dtype.kind == "float":
                is_same = _is_a_cast(sample, known)
            else:
                is_same = np.array_equal(sample, known, equal_nan=tensor.dtype.inexact)
            if is_same:
                return number
        self._originals.append((tensor, sample))
        return len(self._originals) - 1

    def draw(self, tensor: Tensor, spread: Spread) -> Tensor:
        if tensor.dtype.kind == "string":
            words = [self._word(text) for text in tensor.stored().flat]
            return Tensor(tensor.dtype, tensor.shape, np.array(words, object))
        number = self.number_of(tensor)
        original, generator = self._originals[number][0], np.random.default_rng([_SEED, number])
        numbers = original.numbers().reshape(-1).copy()
        places = _is_ordinary(original, numbers)
        for part in (numbers.real, numbers.imag) if original.dtype.kind == "complex" else (numbers,):
            if places.any():
                part[places] = _draw(part[places], generator, spread)
        with np.errstate(over="ignore"):
            drawn = tensor.dtype.encode(numbers).reshape(tensor.shape)
        return Tensor(tensor.dtype, tensor.shape, np.where(places.reshape(tensor.shape), drawn, tensor.stored()))

    def _word(self, text: str) -> str:
        return text and self._words.setdefault(text, f"word{len(self._words)}")


def _draw(real: Array, generator: np.random.Generator, spread: Spread) -> Array:
    """It has about as many zeros and ties as `real`, in other places."""
    if real.dtype.kind != "f" or ((real == np.round(real)).all() and float(np.abs(real).max()) < _LARGEST_COUNT):
        # From the bottom up, so that an index stays in range and a divisor is never 0.
        low, high = int(real.min()), int(real.max())
        kind = np.uint64 if real.dtype == np.uint64 else np.int64
        return generator.integers(min(low, 1), high, real.size, kind, endpoint=True)
    others = real[real != 0].astype(np.float64)
    sample = _sample(others)
    distinct = len(set(sample.tolist()))
    has_ties = 2 * distinct <= sample.size
    drawn = _floats(others, distinct if has_ties else real.size, generator, spread)
    drawn = generator.choice(drawn, real.size) if has_ties else drawn
    drawn[generator.permutation(real.size)[others.size :]] = 0
    return drawn


def _floats(real: Array, size: int, generator: np.random.Generator, spread: Spread) -> Array:
    low, high = float(real.min()), float(real.max())
    if low == high:
        low, high = sorted((low / 2, high))
    # Bounds and moments are taken to a few percent of the range, so that they give no element away.
    step = 10.0 ** math.floor(math.log10(max(high / 2 - low / 2, 1e-300)) - 1)
    least, most = math.ceil(low / step), math.floor(high / step)
    steps = real / step
    if spread == "even" or not steps.std():
        return step * generator.uniform(least, most, size)
    drawn = generator.normal(round(steps.mean()), float(f"{steps.std():.2g}"), size)
    outside = (drawn < least) | (drawn > most)
    drawn[outside] = generator.uniform(least, most, int(outside.sum()))
    return step * drawn
