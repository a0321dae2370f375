"""The values that reach one trait of a model. Inputs that do not have the trait are drawn as usual."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from checkmodel.inputs import patterns
from checkmodel.inputs.recipe import Recipe, element_type_of
from checkmodel.tensors.dtypes import Array, DType
from checkmodel.values.ports import Port, Shape, Traits, ValidValues

TraitKind = Literal["padded", "hidden", "wrapped", "idle", "offset", "overlaps", "least scores"]
_HIDING = -1e4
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
    """Also tokens that are held against a padding token, and lengths from which a mask is made."""
    valid = valid or _ANYTHING
    if valid.role == "index":
        return traits.is_mask and any(0 <= token <= (valid.high or 0) for token in traits.thresholds[:1])
    is_plain = not valid.role and bool(shape) and (dtype.kind == "bool" or (dtype.kind == "int" and len(shape) > 1))
    return valid.mask or (traits.is_mask and (is_plain or valid.role == "sequence length"))


def _masked(own: Drawing, kept: Array) -> Array:
    if own.valid.role == "index":
        return np.where(kept, own.usual, own.traits.thresholds[0])
    return np.where(kept, 0.0, _HIDING) if own.dtype.inexact and own.traits.is_added_to_scores else kept


def _padded(own: Drawing) -> Array | None:
    if own.valid.role == "sequence length" or not is_mask(*own[:4]):
        return None
    return _masked(own, patterns.left_padded(own.shape, own.random))


def _hidden(own: Drawing) -> Array | None:
    if not is_mask(*own[:4]):
        return None
    if own.valid.role == "sequence length":
        return np.append(own.usual[:-1], 0)
    return _masked(own, patterns.with_hidden_row(own.shape, bool(own.part), own.random))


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
    "offset": _offset,
    "overlaps": lambda own: _suppressed(own, by_scores=False),
    "least scores": lambda own: _suppressed(own, by_scores=True),
}


def trait_values(kind: str, own: Drawing) -> Array | None:
    """None if this kind of style has nothing of its own for the input."""
    parts = own.valid.parts or (own.valid,)
    if any(part and kind in part.by_style for part in parts):
        fixed = np.array([part.by_style.get(kind, np.nan) if part else np.nan for part in parts])
        is_possible = own.dtype.inexact or own.dtype.storage.kind == "i" or not (fixed < 0).any()
        return np.where(np.isnan(fixed), own.usual, fixed) if is_possible else None
    return _LAYOUTS[kind](own) if kind in _LAYOUTS else None
