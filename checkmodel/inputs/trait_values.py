"""The values that reach one trait of a model. Inputs that do not have the trait are drawn as usual."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from checkmodel.inputs import patterns
from checkmodel.inputs.recipe import Recipe, element_type_of
from checkmodel.tensors.dtypes import Array, DType
from checkmodel.values.ports import Port, Shape, Traits, ValidValues

TraitKind = Literal["padded", "hidden", "wrapped", "close", "idle", "offset", "overlaps", "least scores"]
BY_INFINITY = 2  # the part of a style in which a mask that is added to scores hides with that
HIDING, _WIDE, _WIDEST = -1e4, 2**25, 2**56
_OFFSET, _OFFSET_IF_DOUBLE = 3000.0, 1e8  # their squares have no digit left for a variance of 1
_ANYTHING = ValidValues("")


class Drawing(NamedTuple):
    """One input, with the values that it would have had."""

    valid: ValidValues
    traits: Traits
    dtype: DType
    shape: Shape
    usual: Array
    part: int  # of the style
    random: np.random.RandomState


def drawing_of(recipe: Recipe, port: Port, usual: Array, part: int, random: np.random.RandomState) -> Drawing:
    valid, traits = recipe.valid(port) or _ANYTHING, recipe.traits.get(port.name, Traits())
    return Drawing(valid, traits, element_type_of(port), recipe.shapes[port.name], usual, part, random)


def is_mask(valid: ValidValues | None, traits: Traits, dtype: DType, shape: Shape) -> bool:
    """Also tokens or frames that are held against a padding value, and lengths from which a mask is made."""
    valid = valid or _ANYTHING
    if valid.role == "index":
        return traits.is_mask and traits.padding is not None and 0 <= traits.padding <= (valid.high or 0)
    if valid.role:
        return valid.mask or (traits.is_mask and valid.role == "sequence length")
    if dtype.inexact:
        return len(shape) > 1 and (traits.is_added_to_scores or (traits.is_mask and traits.padding is not None))
    return traits.is_mask and len(shape) > (dtype.kind != "bool")


def _masked(own: Drawing, pattern: Callable[[Shape], Array]) -> Array:
    if own.dtype.inexact and own.traits.is_added_to_scores:
        return np.where(pattern(own.shape), 0.0, -np.inf if own.part == BY_INFINITY else HIDING)
    if own.traits.padding is None or not (own.valid.role == "index" or (own.dtype.inexact and not own.valid.mask)):
        return pattern(own.shape)
    is_of_frames = own.dtype.inexact and len(own.shape) > 2
    kept = np.repeat(pattern(own.shape[:-1]), own.shape[-1]) if is_of_frames else pattern(own.shape)
    return np.where(kept, own.usual, own.traits.padding)


def _padded(own: Drawing) -> Array | None:
    if own.valid.role == "sequence length" or not is_mask(*own[:4]):
        return None
    return _masked(own, lambda shape: patterns.left_padded(shape, own.random))


def _hidden(own: Drawing) -> Array | None:
    if not is_mask(*own[:4]):
        return None
    if own.valid.role == "sequence length":
        return np.append(own.usual[:-1], 0)
    return _masked(own, lambda shape: patterns.with_hidden_row(shape, own.part == 1, own.random))


def _close(own: Drawing) -> Array | None:
    """As timestamps and identifiers are. A float32 cannot tell them apart, nor a float64 the widest."""
    largest = min(own.traits.largest_integer, own.dtype.integer_range()[1]) if own.dtype.kind == "int" else 0
    if own.valid.role or own.traits.sets_sizes or own.traits.is_mask or largest < _WIDE:
        return None
    return np.asarray(min(largest // 4 * 3, _WIDEST) + own.random.randint(-3, 4, own.usual.size, np.int64))


def _wrapped(own: Drawing) -> Array | None:
    if not own.valid.wraps:
        return None
    if own.valid.values:
        return np.asarray(own.usual - own.valid.sizes[0])
    return patterns.from_the_end(own.valid, own.shape, own.random)


def _offset(own: Drawing) -> Array | None:
    if own.valid.role or own.traits.sets_sizes or not (own.traits.is_centred and own.dtype.kind == "float"):
        return None
    level = _OFFSET_IF_DOUBLE if own.dtype.bits > 32 else _OFFSET
    return level + own.random.standard_normal(own.usual.size) if own.usual.size > 1 else None


def _suppressed(own: Drawing, by_scores: bool) -> Array | None:
    if own.valid.role == "scores":
        return None if by_scores and own.valid.edge is None else patterns.scores(own.valid, own.shape, by_scores)
    return patterns.boxes(own.valid, own.shape, not by_scores) if own.valid.role.endswith("boxes") else None


_LAYOUTS: dict[str, Callable[[Drawing], Array | None]] = {
    "padded": _padded,
    "hidden": _hidden,
    "wrapped": _wrapped,
    "close": _close,
    "offset": _offset,
    "overlaps": lambda own: _suppressed(own, by_scores=False),
    "least scores": lambda own: _suppressed(own, by_scores=True),
}


def reaches(kind: TraitKind, own: Drawing) -> bool:
    """Whether this input is reason enough for a set. The settings of a NonMaxSuppression only go along with one."""
    needed = {"overlaps": "boxes", "least scores": "scores"}.get(kind, "")
    return own.valid.role.endswith(needed) and trait_values(kind, own) is not None


def trait_values(kind: str, own: Drawing) -> Array | None:
    """None if this kind of style has nothing of its own for the input."""
    parts = own.valid.parts or (own.valid,)
    if any(part and kind in part.by_style for part in parts):
        fixed = np.array([part.by_style.get(kind, np.nan) if part else np.nan for part in parts])
        is_possible = own.dtype.inexact or own.dtype.storage.kind == "i" or not (fixed < 0).any()
        return np.where(np.isnan(fixed), own.usual, fixed) if is_possible else None
    return _LAYOUTS[kind](own) if kind in _LAYOUTS else None
