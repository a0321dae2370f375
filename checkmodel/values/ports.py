"""A model's inputs and outputs as plain values: what `graph` hands to `inputs` and `compare`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

Dim = int | str | None
Shape = tuple[int, ...]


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


@dataclass(frozen=True)
class OpenOrder:
    """Outputs that may be permuted together along an axis."""

    names: tuple[str, ...]
    axis: int = -1
