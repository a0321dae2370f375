"""A model's inputs and outputs as plain values: what `graph` hands to `inputs` and `compare`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

Dim = int | str | None
Shape = tuple[int, ...]
DimKey = str | tuple[str, int]  # a dynamic dimension: its name, or else its input and axis


def static_sizes(dims: Sequence[Dim] | None) -> list[int] | None:
    """The sizes, if the rank and every one of them is known."""
    sizes = [size for size in dims or () if isinstance(size, int)]
    return sizes if dims is not None and len(sizes) == len(dims) else None


def has_dynamic_size(dims: Sequence[Dim] | None) -> bool:
    return dims is not None and static_sizes(dims) is None


@dataclass(frozen=True)
class Port:
    """One input or output. For a container, `element_type` and `dims` describe its tensors."""

    name: str
    element_type: int
    dims: tuple[Dim, ...] | None  # None: even the rank is unknown
    containers: tuple[str, ...] = ()  # "optional", "sequence" and "map", outermost first
    key_type: int = 0


@dataclass(frozen=True)
class Signature:
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    defaulted: tuple[Port, ...] = field(default=())  # inputs that an initialiser already fills


@dataclass(frozen=True)
class ValidValues:
    """The values that are valid for an input, given what the graph does with it."""

    role: str
    low: float | None = None
    high: float | None = None  # inclusive
    values: tuple[float, ...] | None = None
    nonzero: bool = False
    mask: bool = False
    wraps: bool = False  # an index or an axis that may also count back from the end
    sizes: tuple[int, ...] = ()  # of what it counts in. Coordinates have one for each column
    are_coordinates: bool = False
    is_text: bool = False  # the tokens of sentences
    distinct_along: int | None = None  # no place may be named twice along this axis; for coordinates, in any two rows
    by_style: Mapping[str, float] = field(default_factory=dict)  # the one value that a style of drawing gives it
    edge: float | None = None  # of boxes and of scores: the threshold that they are held against
    parts: tuple[ValidValues | None, ...] = ()  # by element, where one input holds several settings


class Extent(NamedTuple):
    """A bound that the graph puts on the sum of some dynamic dimensions."""

    dims: tuple[DimKey, ...]  # none: it is not known which, so it may be any length
    least: int = 0
    most: int | None = None
    is_certain: bool = True


class ExactSizes(NamedTuple):
    """Sizes that fill a whole number of the model's blocks, or else lie at a threshold that it has for them."""

    sizes: Mapping[DimKey, int]
    is_threshold: bool = False


Leaf = Mapping[int, tuple[float, float]]  # by column, the least and the greatest value that lead to a tree's leaf


@dataclass(frozen=True)
class Traits:
    """What is worth drawing for an input, and what is safe to."""

    thresholds: tuple[float, ...] = ()
    words: tuple[str, ...] = ()
    leaves: tuple[Leaf, ...] = ()
    largest_integer: int = 0  # every value of its type up to this size is valid; 0 if that is not known
    takes_nan: bool = False
    sets_sizes: bool = False  # a large value would make a large tensor, or a large count of rounds
    settings: tuple[float, ...] = ()  # of a scalar: the exact values that choose what the model does
    is_mask: bool = False  # it decides what is hidden, whatever its name
    is_added_to_scores: bool = False  # so that, as a mask, it hides with a very low value
    padding: float | None = None  # a value that it is tested for, which in a mask's source stands for padding
    unknown_masking: str = ""  # an operator that reads it, and may only take masks that are padded on the right
    is_centred: bool = False  # a variance is taken of it, after its mean has been subtracted
    meets_ties: bool = False  # in an operator that says which of equal elements comes first
    shuns_ties: bool = False  # it reaches one that does not say


@dataclass(frozen=True)
class OpenOrder:
    """Outputs that may be permuted together along an axis."""

    names: tuple[str, ...]
    axis: int = -1


class Exposure(NamedTuple):
    """What rounding can do to a value."""

    rounded: bool = False  # its last digits depend on the implementation
    decisions: int = 0  # the longest chain of decisions before it that rounding can tip
    epsilon: float = 0.0  # of the narrowest format that it was rounded to
    is_rough: bool = False  # it is of integers that a device has rounded as if they were floats
    quantised: int = 0  # the longest chain of float products before it that a device has quantised
