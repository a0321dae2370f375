"""A few elements of each value, which are enough to tell whether two values are the same."""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from checkmodel.graph.align.flow import Flow
from checkmodel.tensors.dtypes import Array
from checkmodel.tensors.tensor import Tensor, Values

_ELEMENTS = 512
_LARGEST, _LARGEST_CONVERTED = 1e30, 1e4  # a converter may clamp a mask's sentinel to that
_MANY_WHOLES = 8


class Sketch(NamedTuple):
    form: tuple[tuple[int, ...], bool]  # its shape, and whether it holds floats
    numbers: Array
    floor: float  # a difference between smaller elements counts by this size
    is_telling: bool  # whether no other value is likely to equal it by chance, as sizes, masks and zeros do

    def distance(self, other: Sketch) -> float:
        """From 0 to 1, and about 0.5 for unrelated values. All elements count alike, so a sentinel hides none."""
        if self.form != other.form:
            return 1.0
        sizes = np.abs(self.numbers) + np.abs(other.numbers) + min(self.floor, other.floor)
        return float((np.abs(self.numbers - other.numbers) / sizes).sum()) / max(self.numbers.size, 1)


@functools.lru_cache(maxsize=256)
def _places(size: int) -> Array:
    return np.arange(size) if size <= _ELEMENTS else np.random.RandomState(0).randint(0, size, _ELEMENTS, np.int64)


def sketches_of(flow: Flow, values: Values) -> dict[str, Sketch]:
    """Of those that are tensors of real numbers. A quantised one is sketched as the floats that it stands for."""
    found, most = {}, _LARGEST_CONVERTED if flow.is_converted else _LARGEST
    for name in flow.values:
        value = values.get(flow.rounded(name) or name)
        if not isinstance(value, Tensor) or value.dtype.kind in ("string", "complex"):
            continue
        with np.errstate(invalid="ignore"):  # a signalling NaN
            numbers = value.dtype.decode(value.stored().reshape(-1)[_places(value.size)]).astype(np.float64)
        is_float = value.dtype.kind == "float"
        if not is_float and (steps := flow.steps_of(name)):
            scale, zero = (float(own.numbers().reshape(-1)[0]) for own in steps)
            numbers, is_float = (numbers - zero) * scale, True
        numbers = np.nan_to_num(numbers, nan=most).clip(-most, most)
        sizes, distinct = np.sort(np.abs(numbers[numbers != 0])), np.unique(numbers)
        is_telling = len(distinct) >= _MANY_WHOLES or bool((distinct % 1).any())
        floor = float(sizes[len(sizes) // 4]) if len(sizes) else 1.0
        found[name] = Sketch((value.shape, is_float), numbers, floor, is_telling)
    return found
