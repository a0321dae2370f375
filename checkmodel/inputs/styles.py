"""The values of the input sets beyond the first. Each style reaches faults that the others hide."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Literal, NamedTuple, get_args

import numpy as np

from checkmodel.inputs import edges, patterns
from checkmodel.inputs.grammar import Fill
from checkmodel.inputs.patterns import Random
from checkmodel.inputs.recipe import Recipe, full_bounds, range_of
from checkmodel.inputs.trait_values import TraitKind, drawing_of, trait_values
from checkmodel.tensors import dtypes
from checkmodel.tensors.dtypes import Array, DType
from checkmodel.tensors.tensor import Tensor, Value, Values
from checkmodel.values.ports import Port, Traits, ValidValues

Kind = TraitKind | Literal[
    "plain", "realistic", "positive", "negative", "ties", "large", "mixed", "zeros", "sunken",
    "thresholds", "level", "missing", "nan", "infinite", "tiny", "special",
]  # fmt: skip

_LARGE, _LARGE_IF_NARROW = 30.0, 4.0
_MOST_IF_NARROW = 9.0  # its exponential fits any format
_FLOATS: dict[Kind, Callable[[Random, int], Array]] = {
    "positive": lambda random, size: random.uniform(0, 1, size),
    "negative": lambda random, size: -random.uniform(0.1, 4, size),
    "ties": lambda random, size: np.round(random.standard_normal(size) * 2) / 2 + 0.0,
    "zeros": lambda random, size: np.zeros(size),
    "mixed": lambda random, size: random.standard_normal(size) * 10 ** random.uniform(-4, 1, size),
}
_WITH_TIES = ("ties", "zeros", "thresholds")
_INTEGERS: dict[Kind, tuple[int, int]] = {
    "positive": (0, 10),
    "negative": (-10, -1),
    "ties": (-1, 2),
    "large": (-99, 99),
}
_TITLES: dict[Kind, str] = {
    "plain": "uniform",
    "realistic": "standard normal",
    "positive": "positive",
    "negative": "negative",
    "ties": "many ties",
    "large": "large",
    "mixed": "mixed magnitudes",
    "zeros": "all zeros",
    "sunken": "large and negative",
    "thresholds": "at the model's thresholds",
    "missing": "with NaN, which the model handles",
    "nan": "with NaN",
    "infinite": "with infinities",
    "tiny": "with negative zeros and subnormals",
    "special": "with special values",
    "padded": "with a mask that is padded on the left and has holes",
    "hidden": "with a wholly masked row",
    "wrapped": "with indices from the end",
    "close": "with large integers that are close together",
    "idle": "with counts of 0",
    "offset": "far from zero, and hardly varying",
    "overlaps": "with boxes that overlap by the threshold",
    "least scores": "with scores at the threshold",
}


class Style(NamedTuple):
    kind: Kind
    part: int = 0  # where one set cannot hold all the thresholds
    level: float = 0.0  # what the values lie around
    settings: tuple[tuple[str, float], ...] = ()  # inputs that get this very value

    @property
    def is_special(self) -> bool:
        return self.kind in ("nan", "infinite", "tiny", "special")

    def __str__(self) -> str:
        return _TITLES.get(self.kind) or f"around {self.level:g}"


class Styler:
    """Redraws a plain input set, as far as the user's hints and the graph's demands allow."""

    def __init__(self, recipe: Recipe, style: Style, random: Random) -> None:
        self._recipe, self._traits, self._style, self._random = recipe, recipe.traits, style, random
        self._large = _LARGE_IF_NARROW if recipe.is_narrow else _LARGE
        self.with_trait: set[str] = set()  # the inputs that got values for the style's trait, or a setting

    def redraw(self, plain: Values) -> Values:
        return {port.name: self._value(port, plain[port.name]) for port in self._recipe.ports}

    def shapes_values_of(self, port: Port) -> bool:
        """Whether the style's title says anything about this input, if it was redrawn."""
        valid, kind = self._recipe.valid(port), self._style.kind
        if kind in get_args(TraitKind):
            return port.name in self.with_trait
        if valid and (valid.mask or valid.low is not None):
            return not valid.mask and kind == "thresholds" and bool(self._traits.get(port.name, Traits()).thresholds)
        is_float = dtypes.of_code(port.element_type).inexact
        if self._style.is_special or kind == "missing":
            return is_float and self._recipe.bounds(port) == (None, None)
        return is_float or kind not in ("zeros", "sunken")

    def _value(self, port: Port, value: Value) -> Value:
        if isinstance(value, list):
            return [self._value(port, item) for item in value]
        if isinstance(value, dict):
            return {key: self._value(port, item) for key, item in value.items()}
        if value is None or not value.size:
            return value
        with np.errstate(all="ignore"):
            numbers = self._numbers(port, value, self._traits.get(port.name, Traits()))
            if (special := self._for_a_trait(port, value, numbers)) is not None:
                numbers = special
                self.with_trait.add(port.name)
            if numbers is None:
                return value
            if value.dtype.kind == "string":
                return Tensor.from_numpy(numbers.reshape(value.shape))
            return Tensor(value.dtype, value.shape, value.dtype.encode(numbers))

    def _for_a_trait(self, port: Port, plain: Tensor, numbers: Array | None) -> Array | None:
        """The user's hints hold in every set."""
        if self._recipe.is_hinted(port) or port.containers or plain.dtype.kind not in ("bool", "int", "float"):
            return None
        if (setting := dict(self._style.settings).get(port.name)) is not None:
            return np.full(plain.size, setting)
        if self._style.kind not in get_args(TraitKind) or plain.shape != self._recipe.shapes[port.name]:
            return None
        usual = plain.numbers().reshape(-1) if numbers is None else numbers
        return trait_values(self._style.kind, drawing_of(self._recipe, port, usual, self._style.part, self._random))

    def _numbers(self, port: Port, plain: Tensor, traits: Traits) -> Array | None:
        """None keeps the plain draw."""
        dtype, valid, bounds = plain.dtype, self._recipe.valid(port), self._recipe.bounds(port)
        is_bounded = bounds != (None, None)
        is_pinned = is_bounded and bounds[0] == bounds[1]
        if is_pinned or self._recipe.fills.get(port.name, Fill()).ones is not None or dtype.kind == "complex":
            return None
        if self._style.kind == "special":
            is_free = dtype.kind == "float" and not (valid or is_bounded or traits.sets_sizes)
            return self._with_special(plain.numbers().reshape(-1).astype(np.float64), plain) if is_free else None
        if valid and (valid.mask or valid.parts or valid.values is not None or valid.low is not None):
            return self._valid(valid, plain, traits, is_bounded)
        if dtype.kind == "string":
            return self._words(traits, plain) if traits.words else None
        if dtype.kind == "bool":
            return None if is_bounded else self._truths(plain.size)
        if traits.sets_sizes or (dtype.kind == "float" and dtype.bits < 16):
            return None
        numbers = self._floats(traits, plain) if dtype.inexact else self._integers(traits, plain)
        low, high = full_bounds(port, dtype, *bounds) if is_bounded else range_of(dtype)
        if is_bounded:
            numbers = self._within(numbers, low, high, dtype)
        elif numbers.dtype.kind == "f":
            numbers = numbers.clip(low, high)
        if traits.shuns_ties and dtype.inexact and not is_bounded and self._style.kind in _WITH_TIES:
            numbers = patterns.untied(numbers, self._random)
        if valid and valid.nonzero:
            numbers[dtype.encode(numbers) == 0] = 1 if low <= 1 <= high else high or low
        takes_special = not is_bounded and (self._style.kind != "missing" or traits.takes_nan)
        return self._with_special(numbers, plain) if dtype.inexact and takes_special else numbers

    def _within(self, numbers: Array, low: float, high: float, dtype: DType) -> Array:
        """The user's bounds leave room for a style's pattern, but not for its scale."""
        fresh = self._random.uniform(low, high, numbers.size) if dtype.inexact else self._whole(low, high, numbers.size)
        if self._style.kind in ("ties", "thresholds", "mixed", "level"):
            keeps = (numbers >= low) & (numbers <= high)
            fresh[keeps] = numbers[keeps]
        return self._with_ends(fresh, low, high) if self._style.kind == "large" else fresh

    def _whole(self, low: float, high: float, size: int) -> Array:
        return np.asarray(self._random.randint(int(low), int(high) + 1, size, np.uint64 if high >= 2**63 else np.int64))

    def _with_ends(self, numbers: Array, low: float, high: float) -> Array:
        places = self._random.choice(numbers.size, min(2, numbers.size), replace=False)
        ends = [low, high] if numbers.size > 1 or self._random.randint(2) else [high]
        numbers[places] = ends[: len(places)]
        return numbers

    def _valid(self, valid: ValidValues, plain: Tensor, traits: Traits, is_bounded: bool) -> Array | None:
        if valid.mask:
            return patterns.right_padded(plain.shape, self._style.kind in ("mixed", "ties"), self._random)
        if valid.role != "index" or is_bounded or valid.low is None or valid.high is None:
            return None
        if valid.distinct_along is not None:  # the plain draw is already laid out
            return None
        exact_up_to = 1 / plain.dtype.epsilon if plain.dtype.inexact else plain.dtype.integer_range()[1]
        numbers = self._whole(valid.low, high := min(valid.high, exact_up_to), plain.size)
        if self._style.kind == "ties":
            return np.asarray(self._random.choice(numbers[:3], plain.size))
        if self._style.kind == "thresholds" and traits.thresholds:
            at = edges.at_thresholds(traits, dtypes.INT64, plain.shape, self._style.part, self._random)
            return np.where((at >= valid.low) & (at <= high), at, numbers)
        return self._with_ends(numbers, valid.low, high)

    def _truths(self, size: int) -> Array | None:
        kind = self._style.kind
        if kind in ("positive", "negative", "level"):
            return np.full(size, kind == "positive" or self._style.level > 0)
        return None

    def _words(self, traits: Traits, plain: Tensor) -> Array:
        """Runs of the vocabulary in its own order, which is how it lists pairs of words too."""
        start = self._style.part * plain.size if self._style.kind == "thresholds" else self._random.randint(2**30)
        words = np.array(traits.words, object)[(start + np.arange(plain.size)) % len(traits.words)]
        if self._style.kind in ("mixed", "negative"):
            others = np.array(["", "unknown", *(word.swapcase() for word in traits.words[:2])], object)
            words = np.where(self._random.rand(plain.size) < 0.4, self._random.choice(others, plain.size), words)
        return np.asarray(words)

    def _floats(self, traits: Traits, plain: Tensor) -> Array:
        style, random, size = self._style, self._random, plain.size
        if style.kind == "level":
            return style.level * random.uniform(0.5, 1.5, size)
        if style.kind in ("thresholds", "missing") and (traits.thresholds or traits.leaves):
            return edges.at_thresholds(traits, plain.dtype, plain.shape, style.part, self._random)
        if style.kind == "sunken":
            return (-1.5 if self._recipe.is_narrow else -_LARGE) * random.uniform(4, 6, size)
        if style.kind in _FLOATS:
            values = _FLOATS[style.kind](random, size)
        else:
            values = random.standard_normal(size) * (self._large if style.kind == "large" else 1)
        return values.clip(-_MOST_IF_NARROW, _MOST_IF_NARROW) if self._recipe.is_narrow else values

    def _integers(self, traits: Traits, plain: Tensor) -> Array:
        style, (least, most) = self._style, plain.dtype.integer_range()
        if style.kind == "thresholds" and (traits.thresholds or traits.leaves):
            return edges.at_thresholds(traits, plain.dtype, plain.shape, style.part, self._random)
        is_wide = style.kind in ("large", "mixed") or (plain.dtype.bits <= 8 and style.kind == "realistic")
        if traits.largest_integer and is_wide:
            least, most = max(least, -traits.largest_integer), min(most, traits.largest_integer)
            numbers = self._whole(least, most, plain.size)
            if style.kind == "mixed":
                numbers >>= self._random.randint(0, plain.dtype.bits, plain.size).astype(numbers.dtype)
            return self._with_ends(numbers, least, most)
        if plain.size <= 8 and not traits.largest_integer and style.kind in ("large", "negative"):
            return plain.numbers().reshape(-1).copy()  # a few integers are more often settings than data
        if style.kind == "level":
            return np.full(plain.size, np.round(style.level))
        low, high = _INTEGERS.get(style.kind, (-10, 10))
        low, high = (low, high) if plain.dtype.bits > 8 else (max(low, -10), min(high, 10))  # lest products overflow
        return self._whole(max(low, least), min(max(high, least + 1), most), plain.size)

    def _with_special(self, numbers: Array, plain: Tensor) -> Array:
        nan, infinite, tiny = [math.nan], [math.inf, -math.inf], edges.tiny_values(plain.dtype)
        kinds: dict[Kind, tuple[list[float], float]] = {
            "missing": (nan, 0.3),
            "nan": (nan, 0.05),
            "infinite": (infinite, 0.05),
            "tiny": (tiny, 0.3),
            "special": (nan + infinite + tiny, 0.05),
        }
        if self._style.kind in kinds:
            edges.scatter(numbers, plain.shape, *kinds[self._style.kind], self._random)
        return numbers
