"""From runs with noise in place of rounding to the tolerance of one output on one input set."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from checkmodel.tensors.dtypes import Array
from checkmodel.tensors.tensor import Tensor
from checkmodel.tolerance.elements import integer_gaps
from checkmodel.values.ports import Exposure
from checkmodel.values.text import round_up

# The noise of the two kinds of run, in multiples of honest rounding. The strong ones find what can be tipped.
GENTLE, STRONG = 2.0, 48.0
_MARGIN, _MARGIN_FOR_FEW = 1.8, 5.0
_LEAST_EPSILONS = 4
_JUMP_MARGIN = 2.0
_OUTLIER_BITS, _OUTLIER_GAP_BITS = 13, 9


class Allowance(NamedTuple):
    """`loose` marks, through all the output's tensors, the elements that may be off by `loose_atol` instead."""

    atol: float = 0.0
    loose: Array | None = None
    loose_atol: float = 0.0
    shape_tips: bool = False


class OutputRuns(NamedTuple):
    """One output's tensors in each run."""

    plain: list[Tensor]
    gentle: list[list[Tensor]]
    strong: list[list[Tensor]]


def _flat(tensors: Sequence[Tensor]) -> Array:
    parts = [tensor.numbers().reshape(-1) for tensor in tensors]
    flat = parts[0] if len(parts) == 1 else np.concatenate(parts or [np.zeros(0)])
    return flat.astype(np.float32) if flat.dtype == np.float16 else flat


def _gaps(plain: Array, other: Array) -> Array:
    """Infinite where only one is finite, or where two strings differ."""
    if plain.dtype == object:
        return np.where(plain != other, np.inf, 0.0)
    if plain.dtype.kind in "biu":
        return integer_gaps(plain, other).astype(np.float64)
    gaps = np.abs(other - plain)
    if not math.isfinite(gaps.max(initial=0)):
        gaps[np.isnan(gaps)] = np.inf
        gaps[(plain == other) | (np.isnan(plain) & np.isnan(other))] = 0
    return np.asarray(gaps)


def _without_overflow(plain: Array, run: Sequence[Tensor]) -> Array:
    """Noise pushes a mask's lowest float over the edge. That must not make it an element that could be anything."""
    other = _flat(run)
    if other.dtype.kind != "f" or np.isfinite(other).all():
        return other
    most = np.finfo(np.float16 if run[0].dtype.name == "float16" else other.dtype).max
    return np.where(np.isinf(other) & (np.abs(plain) > most / 2) & (np.sign(other) == np.sign(plain)), plain, other)


def _largest(gaps: Sequence[Array], where: Array | bool = True) -> float:
    return max((float(gap.max(where=where, initial=0)) for gap in gaps), default=0.0)


def _outliers(sizes: Array) -> Array | None:
    """Elements of either sign that are far larger than all others. Their rounding says nothing about the rest."""
    if sizes.max(initial=0) < 2.0**_OUTLIER_BITS:
        return None
    powers = np.unique(np.frexp(sizes[sizes > 0])[1])
    above = powers[1:][(np.diff(powers) >= _OUTLIER_GAP_BITS) & (powers[1:] > _OUTLIER_BITS)]
    return sizes >= 2.0 ** (int(above[0]) - 1) if above.size else None


def _smooth_atol(gaps: Sequence[Array], ordinary: Array) -> float:
    """The largest of a few draws is a poor guide to the next, so the margin is wider where few are near it."""
    largest = _largest(gaps, ordinary)
    near = sum(int(np.count_nonzero((gap > largest / 3) & ordinary)) for gap in gaps)
    return largest * (_MARGIN + _MARGIN_FOR_FEW / math.sqrt(near)) if largest else 0.0


def allowance_of(runs: OutputRuns, exposure: Exposure) -> Allowance | None:
    """None if no run gave the output the shape that it has without noise."""
    if exposure == Exposure():
        return Allowance()
    layout = repr(runs.plain)
    plain = _flat(runs.plain)
    with np.errstate(all="ignore"):
        gentle, strong = (
            [_gaps(plain, _without_overflow(plain, run)) for run in kind if repr(run) == layout]
            for kind in (runs.gentle, runs.strong)
        )
        shape_tips = len(gentle) + len(strong) < len(runs.gentle) + len(runs.strong)
        if not runs.plain or not plain.size:
            return Allowance(shape_tips=shape_tips)
        if not gentle:
            return None
        rule = _for_floats if runs.plain[0].dtype.inexact else _for_exact_types
        return rule(runs.plain[0], plain, gentle, strong, exposure)._replace(shape_tips=shape_tips)


def _for_exact_types(
    like: Tensor, plain: Array, gentle: list[Array], strong: list[Array], exposure: Exposure
) -> Allowance:
    moved = np.maximum.reduce([*gentle, *strong])
    if not moved.any():
        return Allowance()
    # A byte or two hold a quantity, which can be a few steps off. Wider integers are indices and labels.
    if like.dtype.kind != "int" or like.dtype.bits > 16:
        return Allowance(0.0, moved > 0, math.inf)
    if exposure.decisions > 1:
        return Allowance(0.0, np.ones(plain.size, bool), _JUMP_MARGIN * float(moved.max()))
    return Allowance(0.0, moved > 0, float(moved.max()))


def _for_floats(like: Tensor, plain: Array, gentle: list[Array], strong: list[Array], exposure: Exposure) -> Allowance:
    epsilon, sizes = like.dtype.epsilon, np.abs(plain)
    if not math.isfinite(sizes.max()):
        sizes[~np.isfinite(sizes)] = 0
    loose = _outliers(sizes)
    loose = np.zeros(plain.size, bool) if loose is None else loose
    unstable = [np.isinf(gap) for gap in gentle if math.isinf(gap.max())]  # finite in one run and not in another
    loose = np.logical_or.reduce([loose, *unstable])
    ordinary = ~loose
    size = _largest([sizes], ordinary)
    atol = _smooth_atol(gentle, ordinary)
    loose_atol = _smooth_atol(gentle, loose) if loose.any() and not unstable else math.inf
    if strong:
        moved = np.maximum.reduce([*gentle, *strong])
        usual = float(np.median([np.quantile(np.where(ordinary, gap, 0), 0.9) for gap in gentle]))
        smooth = 8 * STRONG / GENTLE * usual
        if _largest([moved], ordinary) < 4 * _largest(gentle, ordinary):  # even gentle noise makes most elements jump
            smooth = min(smooth, math.sqrt(epsilon) * size)
        jumps = ordinary & (moved > smooth)
        furthest = _JUMP_MARGIN * _largest([moved], jumps & np.isfinite(moved))
        if jumps.any() and exposure.decisions > 1:  # one tipped decision tips others, so any element may move
            atol = max(furthest, _largest([moved], ordinary & ~jumps))
        elif jumps.any():
            atol = _largest([moved], ordinary & ~jumps)
            loose, loose_atol = loose | jumps, max(furthest, loose_atol if loose.any() else 0)
    if exposure.rounded:
        # Below its least normal number a format has fixed steps, and some builds flush those values to zero.
        least = 2.0**-22 if like.dtype.name == "float16" else float(np.finfo(sizes.dtype).tiny)
        atol = max(atol, _LEAST_EPSILONS * epsilon * size, least)
    return Allowance(round_up(atol), loose if loose.any() else None, loose_atol)


def excuse(reference: Tensor, test: Tensor, loose: Array, allowance: Allowance) -> tuple[Tensor, int]:
    """The test tensor with the reference's value wherever a loose element is near enough; and how often."""
    with np.errstate(all="ignore"):
        gaps = _gaps(_flat([reference]), _flat([test]))
    excused = loose & (gaps > allowance.atol) & (gaps <= allowance.loose_atol)
    mended = np.where(excused, reference.stored().reshape(-1), test.stored().reshape(-1))
    return Tensor(test.dtype, test.shape, mended), int(np.count_nonzero(excused))
