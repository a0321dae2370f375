"""Drawing inputs.

Trial 0 follows CheckONNXModel.py's NumPy scheme: one RandomState, one uniform draw for each input, cast
to its type. An input for which that draw is not valid is drawn again from a stream of its own, so the
other inputs keep the values that CheckONNXModel.py would give them.
"""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from checkmodel.inputs.grammar import Fill
from checkmodel.system import limits
from checkmodel.tensors import dtypes
from checkmodel.tensors.dtypes import Array, DType
from checkmodel.tensors.tensor import CHUNK, Tensor, Value, Values
from checkmodel.values.errors import UsageError
from checkmodel.values.ports import Port, Shape, ValidValues
from checkmodel.values.text import shape_text

_CONTAINER_LENGTH = 3
_MASK_NAME = re.compile(r"mask(?!ed_?lm)", re.IGNORECASE)
_LENGTH_NAME = re.compile(r"(^|[^a-z])(seq)?(len|lens|length|lengths)($|[^a-z])", re.IGNORECASE)
# Later trials take these in turn: each finds faults that small, even values hide.
_DISTRIBUTIONS: tuple[Callable[[np.random.RandomState, int], Array], ...] = (
    lambda random, size: random.standard_normal(size),
    lambda random, size: random.uniform(0, 1, size),
    lambda random, size: np.round(random.standard_normal(size) * 2) / 2,
    lambda random, size: random.standard_normal(size) * 10 ** random.uniform(-3, 1, size),
)


@dataclass(frozen=True)
class Recipe:
    """All that decides the generated inputs, apart from the seed."""

    ports: Sequence[Port]
    shapes: Mapping[str, Shape]
    valid_values: Mapping[str, ValidValues]
    fills: Mapping[str, Fill]
    lower: Mapping[str, float]
    upper: Mapping[str, float]

    def size(self) -> int:
        return sum(
            math.prod(self.shapes[port.name])
            * _element_type(port).storage.itemsize
            * _CONTAINER_LENGTH ** len(port.containers)
            for port in self.ports
        )

    def bounds(self, port: Port) -> tuple[float | None, float | None]:
        """The user's, where there are any."""
        fill, type_name = self.fills.get(port.name, Fill()), _element_type(port).name
        return (
            self.lower.get(type_name) if fill.low is None else fill.low,
            self.upper.get(type_name) if fill.high is None else fill.high,
        )

    def valid(self, port: Port) -> ValidValues | None:
        """What the graph demands, or else what the input's name suggests."""
        valid, dtype = self.valid_values.get(port.name), _element_type(port)
        bounds_chosen = self.bounds(port) != (None, None)
        if port.name in self.fills or dtype.kind == "string" or (bounds_chosen and valid is None):
            return None
        if valid:
            return None if bounds_chosen and valid.mask else valid
        if _MASK_NAME.search(port.name):
            return ValidValues("mask", mask=True)
        longest = min((shape[1] for shape in self.shapes.values() if len(shape) > 1), default=0)
        if _LENGTH_NAME.search(port.name) and dtype.kind == "int" and longest and len(port.dims or ()) <= 1:
            return ValidValues("sequence length", (longest + 1) // 2, longest)
        return None


def _element_type(port: Port) -> DType:
    if not port.element_type:
        raise UsageError(f"input {port.name!r} declares no tensor type; give its value with --inputs")
    return dtypes.of_code(port.element_type)


def generate(recipe: Recipe, seed: int, trials: Sequence[int]) -> tuple[list[Values], dict[str, str]]:
    """The input sets, and how each input of the first was chosen."""
    if recipe.ports:
        largest = max(recipe.ports, key=lambda port: math.prod(recipe.shapes[port.name]))
        what = f"the inputs to generate ({largest.name!r} is {shape_text(recipe.shapes[largest.name])})"
        limits.INPUT_BYTES.enforce(recipe.size() * len(trials), what)
    draws = [_Draw(recipe, seed, trial) for trial in trials]
    sets: list[Values] = [{port.name: draw.value(port, port.containers) for port in recipe.ports} for draw in draws]
    return sets, draws[0].origins if draws else {}


class _Draw:
    def __init__(self, recipe: Recipe, seed: int, trial: int) -> None:
        self._recipe, self._trial = recipe, trial
        self._random = np.random.RandomState([seed, trial] if trial else seed)
        self._spare_seed = [seed, trial, 1]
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
        items = [self.value(port, containers[1:]) for _ in range(_CONTAINER_LENGTH)]
        if containers[0] == "sequence":
            return items
        return {str(key) if port.key_type == dtypes.STRING.code else key: item for key, item in enumerate(items)}

    def _tensor(self, port: Port) -> Tensor:
        dtype, shape, recipe = _element_type(port), self._recipe.shapes[port.name], self._recipe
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
        if self._trial and dtype.inexact and low is None and high is None:
            distribution = _DISTRIBUTIONS[(self._trial - 1) % len(_DISTRIBUTIONS)]
            return _in_chunks(size, working, lambda part: distribution(self._random, part)), "varied"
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


def range_of(dtype: DType) -> tuple[float, float]:
    """The values that can be drawn for a type."""
    if dtype.kind == "int":
        return dtype.integer_range()
    if not dtype.inexact:
        return -(2**31), 2**31 - 1
    most = 65504.0 if dtype.name == "float16" else 3.4e38 if dtype.bits <= 32 else 8e307
    return -most, most


def full_bounds(port: Port, dtype: DType, low: float | None, high: float | None) -> tuple[float, float]:
    least, most = range_of(dtype)
    if dtype.kind == "int":
        defaults: tuple[float, float] = (max(-10, least), min(10, most))
    elif dtype.inexact:
        defaults = (0.1, 10.0) if dtype.name == "float8e8m0" else (-0.1, 0.1)
    else:
        defaults = (-10, 9) if dtype.kind == "bool" else (0, 64)
    first, last = defaults[0] if low is None else low, defaults[1] if high is None else high
    options = "--input-value, --lower-bound and --upper-bound"
    if first > last:
        raise UsageError(f"input {port.name!r}: the lower bound {first:g} is above the upper, {last:g}; see {options}")
    if first < least or last > most:
        raise UsageError(f"input {port.name!r}: [{first:g}, {last:g}] does not fit {dtype.name}; see {options}")
    return first, last
