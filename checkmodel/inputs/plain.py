"""The plain draw, from which every input set starts.

It follows CheckONNXModel.py's NumPy scheme: one RandomState, one uniform draw for each input, cast
to its type. An input for which that draw is not valid is drawn again from a stream of its own, so the
other inputs keep the values that CheckONNXModel.py would give them.
"""

from __future__ import annotations

import functools
import math
import threading
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from checkmodel.inputs import patterns
from checkmodel.inputs.grammar import Fill
from checkmodel.inputs.recipe import CONTAINER_LENGTH, Recipe, element_type_of, full_bounds
from checkmodel.tensors import dtypes
from checkmodel.tensors.dtypes import Array, DType
from checkmodel.tensors.tensor import CHUNK, Tensor, Value, Values
from checkmodel.values.ports import Port, Shape, ValidValues


class _Generators(threading.local):
    """Seeding a generator again is far quicker than making one, which takes longer than drawing a small input."""

    def __init__(self) -> None:
        self.plain, self.styled = np.random.RandomState(0), np.random.RandomState(0)


GENERATORS = _Generators()


def draw_plain(recipe: Recipe, seed: int) -> tuple[Values, dict[str, str]]:
    """The inputs, and how each was chosen."""
    draw = _Draw(recipe, seed)
    return {port.name: draw.value(port, port.containers) for port in recipe.ports}, draw.origins


class _Draw:
    def __init__(self, recipe: Recipe, seed: int) -> None:
        self._recipe = recipe
        self._random = GENERATORS.plain
        self._random.seed(seed)
        self._spare_seed = [seed, 0, 1]
        self.origins: dict[str, str] = {}

    @functools.cached_property
    def _spare(self) -> np.random.RandomState:
        """Most models never need it, and seeding takes longer than drawing a small input."""
        return np.random.RandomState(self._spare_seed)

    def value(self, port: Port, containers: tuple[str, ...]) -> Value:
        if not containers:
            return self._tensor(port)
        if containers[0] == "optional":
            return self.value(port, containers[1:])
        items = [self.value(port, containers[1:]) for _ in range(CONTAINER_LENGTH)]
        if containers[0] == "sequence":
            return items
        return {str(key) if port.key_type == dtypes.STRING.code else key: item for key, item in enumerate(items)}

    def _tensor(self, port: Port) -> Tensor:
        dtype, shape, recipe = element_type_of(port), self._recipe.shapes[port.name], self._recipe
        fill, (low, high) = recipe.fills.get(port.name, Fill()), recipe.bounds(port)
        numbers, origin = self._plain(port, dtype, math.prod(shape), low, high, inclusive=fill != Fill())
        valid = recipe.valid(port)
        if fill.ones is not None:
            numbers, origin = self._rows_of_ones(shape, fill.ones), "ones, then zeros"
        elif valid and valid.mask:
            numbers, origin = self._rows_of_ones(shape, None), "mask"
        elif valid and valid.values is not None:
            if port.dims and len(port.dims) == 1 and not isinstance(port.dims[0], int):
                shape = (len(valid.values),)
            numbers, origin = (
                np.resize(np.array(valid.values), math.prod(shape)),
                f"{valid.role} {list(valid.values)}",
            )
        elif valid and valid.parts:
            for at, part in enumerate(valid.parts):
                numbers[at] = self._within(part, dtype, numbers[at : at + 1], origin)[0][0] if part else numbers[at]
            origin = ", ".join(part.role if part else "random" for part in valid.parts)
        elif valid and valid.distinct_along is not None and numbers.size:
            numbers, origin = patterns.places(valid, shape, self._spare), "indices that differ"
        elif valid:
            numbers, origin = self._within(valid, dtype, numbers, origin)
        self.origins[port.name] = origin
        if dtype.kind == "string":
            return Tensor.from_numpy(numbers.astype(str).reshape(shape))
        return Tensor(
            dtype,
            shape,
            numbers if numbers.dtype == dtype.storage and not dtype.ml_name else dtype.encode(numbers),
        )

    def _plain(
        self, port: Port, dtype: DType, size: int, low: float | None, high: float | None, inclusive: bool
    ) -> tuple[Array, str]:
        """The draw that ignores what the graph does with the input."""
        working = np.dtype(np.int32) if dtype.kind == "string" else dtype.decode(np.zeros(0, dtype.storage)).dtype
        first, last = full_bounds(port, dtype, low, high)
        origin = f"all {first:g}" if first == last else f"random in [{first:g}, {last:g}]"

        def uniform(part: int) -> Array:
            drawn = self._random.uniform(first, last, part)
            if dtype.kind == "bool" and low is None and high is None:
                return drawn.astype(np.int32) >= 0
            if dtype.kind == "bool":
                return self._spare.randint(int(first > 0.5), int(last > 0.5) + 1, part)
            if dtype.kind == "complex":
                return np.asarray(drawn + 1j * self._spare.uniform(first, last, part))
            if dtype.kind != "float" and (inclusive or first == last or last >= 2**53):
                return self._spare.randint(int(first), int(last) + 1, part, dtype=np.uint64 if first >= 0 else np.int64)
            return drawn

        return _in_chunks(size, working, uniform), "random" if dtype.kind == "bool" else origin

    def _within(self, valid: ValidValues, dtype: DType, numbers: Array, origin: str) -> tuple[Array, str]:
        if dtype.kind == "int" and valid.high is not None:
            valid = replace(valid, high=min(valid.high, dtype.integer_range()[1]))
        low, high = valid.low, valid.high
        if low is not None and high is not None and numbers.size and (numbers.min() < low or numbers.max() > high):
            whole = not dtype.inexact or valid.role == "index"
            size = numbers.size
            numbers = (
                self._spare.randint(int(low), int(high) + 1, size) if whole else self._spare.uniform(low, high, size)
            )
            if valid.role == "sequence length":
                numbers[0] = high  # so that every step runs at least once
            origin = f"{valid.role} in [{low:g}, {high:g}]"
        if valid.nonzero and not numbers.all():
            numbers[numbers == 0] = 1
            origin += ", not 0"
        return numbers, origin

    def _rows_of_ones(self, shape: Shape, ones: int | None) -> Array:
        """`ones` None keeps most of each row, so that a mask hides something but leaves work to do."""
        length, rows = (shape[-1] if shape else 1), math.prod(shape[:-1])
        most = max(1, length - 1)
        if ones is None or ones < 0:
            counts = self._spare.randint(1 if ones else min(most, (3 * length + 3) // 4), most + 1, rows)
        else:
            counts = np.full(rows, min(ones, length))
        return np.asarray(np.arange(length) < counts[:, None]).reshape(-1).astype(np.uint8)


def _in_chunks(size: int, dtype: np.dtype[np.generic], draw: Callable[[int], Array]) -> Array:
    """The same values as one draw, without a float64 copy of them all."""
    numbers = np.empty(size, dtype)
    for start in range(0, size, CHUNK):
        numbers[start : start + CHUNK] = draw(min(CHUNK, size - start))
    return numbers
