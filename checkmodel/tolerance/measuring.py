"""From runs with noise in place of rounding to the allowance of one output on one input set."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from checkmodel.tensors.dtypes import Array
from checkmodel.tensors.magnitudes import largest_size, mask_limit
from checkmodel.tensors.tensor import Tensor, element_count
from checkmodel.tolerance.allowances import Allowance, Lengths, WholeLimits
from checkmodel.tolerance.as_a_whole import ErrorSums
from checkmodel.tolerance.elements import integer_gaps
from checkmodel.tolerance.unmeasured import usual_share
from checkmodel.values.ports import Exposure

GENTLE = 2.0  # the noise of most runs, in multiples of honest rounding
_TIMES_THE_MEAN, _DEVIATIONS, _LEAST_SPREAD = 2.0, 8.0, 0.2
_LEAST_OWN_MARGIN, _ODDS_OF_A_MISS = 8.0, 1e8
_JUMP_MARGIN = 2.0
_MOST_BROKEN_SHARE, _MOST_UNLIKE_SHARE = 0.75, 0.25
_STRAYS_PER_CHANCE = 20
_EPSILONS_IF_UNMOVED = 16
_SAMPLE = 4096
_NARROW_EPSILON = 1e-5


class Coarseness(NamedTuple):
    """Of the narrowest format on the way to an output."""

    epsilon: float
    smallest: float  # below this a value may become 0
    strong: float  # the noise of the strong runs

    @property
    def is_narrow(self) -> bool:
        return self.epsilon > _NARROW_EPSILON


def strong_noise(epsilon: float) -> float:
    """Of the runs that find what can be tipped. In a narrow format, more would tip everything."""
    return 12.0 if epsilon > _NARROW_EPSILON else 48.0


class OutputRuns(NamedTuple):
    """One output's tensors: the reference's, and those of each run."""

    expected: list[Tensor]
    plain: list[Tensor]
    gentle: list[list[Tensor]]
    strong: list[list[Tensor]]


def _flat(tensors: Sequence[Tensor]) -> Array:
    parts = [tensor.numbers().reshape(-1) for tensor in tensors]
    flat = parts[0] if len(parts) == 1 else np.concatenate(parts or [np.zeros(0)])
    return flat.astype(np.float32) if flat.dtype == np.float16 else flat


def allowance_of(runs: OutputRuns, exposure: Exposure, coarseness: Coarseness, sure: Allowance) -> Allowance | None:
    """`sure` needs no measuring, and is widened. None if the measurement broke, which then excuses nothing."""
    if exposure == Exposure():
        return sure
    layout = repr(runs.plain)
    gentle, strong = ([run for run in kind if repr(run) == layout] for kind in (runs.gentle, runs.strong))
    alike = runs._replace(gentle=gentle, strong=strong)
    if len(gentle) + len(strong) < len(runs.gentle) + len(runs.strong):
        sure = sure._replace(lengths=_lengths(runs, coarseness, len(gentle) < len(runs.gentle)))
    if not any(tensor.size for tensor in runs.plain):
        return sure
    if not alike.gentle:
        return sure if sure.lengths else None
    is_in_place = layout == repr(runs.expected)
    with np.errstate(all="ignore"):
        if runs.plain[0].dtype.inexact:
            found = _FloatRuns(alike, coarseness).allowance(exposure, sure, is_in_place)
        elif exposure.is_rough and runs.plain[0].dtype.kind == "int":
            return sure._replace(loose=_of_rough_sums(alike, exposure, coarseness) if is_in_place else None)
        else:
            found = sure._replace(loose=_steps(alike, exposure) if is_in_place else None)
    if found is None or found.loose is None:
        return found
    # A pair of strong runs misses an element by chance, if its noise there is far below the usual.
    missed = (
        np.count_nonzero(found.loose) * (GENTLE / coarseness.strong) ** (len(runs.strong) // 2) / _STRAYS_PER_CHANCE
    )
    return found._replace(strays=int(missed + 0.95))


def _lengths(runs: OutputRuns, coarseness: Coarseness, is_restless: bool) -> Lengths:
    size = element_count([*runs.plain])
    gentle, strong = ([abs(element_count([*run]) - size) for run in kind] for kind in (runs.gentle, runs.strong))
    slack = max(math.ceil(_bound(gentle or [0]) / math.sqrt(GENTLE)), 2 * max(strong, default=0), 1)
    return Lengths(slack, usual_share([*runs.plain], coarseness.epsilon) * largest_size([*runs.plain]), is_restless)


def _steps(runs: OutputRuns, exposure: Exposure) -> Array | None:
    """By how much each element of an exact type may differ."""
    plain, dtype = _flat(runs.plain), runs.plain[0].dtype
    moved = np.zeros(plain.size)
    for other in map(_flat, (*runs.gentle, *runs.strong)):
        moved = np.maximum(moved, plain != other if plain.dtype == object else integer_gaps(plain, other))
    if not moved.any():
        return None
    # A byte or two hold a quantity, which can be a few steps off. Wider integers are indices and labels.
    if dtype.kind != "int" or dtype.bits > 16:
        return np.where(moved > 0, np.inf, 0.0)
    if exposure.decisions > 1:
        return np.full(plain.size, _JUMP_MARGIN * moved.max())
    return np.where(moved > 0, moved.max(), 0.0)


def _of_rough_sums(runs: OutputRuns, exposure: Exposure, coarseness: Coarseness) -> Array | None:
    """Integers that a device holds in its float format get what such floats would."""

    def widened(tensors: list[Tensor]) -> list[Tensor]:
        return [Tensor.from_numpy(tensor.numbers().astype(np.float64)) for tensor in tensors]

    noisy = ([widened(run) for run in kind] for kind in (runs.gentle, runs.strong))
    floats = _FloatRuns(OutputRuns(widened(runs.expected), widened(runs.plain), *noisy), coarseness)
    if (found := floats.allowance(exposure, Allowance(), is_in_place=True)) is None:
        return None
    steps = np.full(element_count([*runs.plain]), found.atol) if found.local is None else found.local
    return np.asarray(np.maximum(steps, 0 if found.loose is None else found.loose))


def _bound(figures: Sequence[float]) -> float:
    """What one more run will not exceed. Where errors have few causes, runs differ, and the bound lies further out."""
    top = max(figures)
    shares = np.array(figures) / (top or 1.0)  # their squares cannot overflow
    mean, spread = float(shares.mean()), float(shares.std(ddof=1)) if len(figures) > 1 else 1.0
    return top * (_TIMES_THE_MEAN * mean + _DEVIATIONS * max(spread, _LEAST_SPREAD * mean))


class _FloatRuns:
    """Runs are read again for each pass over them, since all together may not fit in memory."""

    def __init__(self, runs: OutputRuns, coarseness: Coarseness) -> None:
        self._runs, self._coarseness, self._plain = runs, coarseness, _flat(runs.plain)
        self._finite = np.isfinite(self._plain)
        self._sizes = np.where(self._finite, np.abs(self._plain), 0)
        masks = [np.real(_flat([tensor])) <= mask_limit(tensor) for tensor in runs.plain]
        self._ordinary = self._finite & ~np.concatenate(masks)
        self._breaks = np.zeros(self._plain.size, bool)
        self._gentle, self._strong = map(self._furthest, (runs.gentle, runs.strong))

    def _errors(self, runs: list[list[Tensor]]) -> Iterator[Array]:
        """NaN where either value is not finite. A run that has nothing else is left out."""
        for other in map(_flat, runs):
            self._breaks |= np.isfinite(other) != self._finite
            errors = other - self._plain
            errors = np.abs(errors) if errors.dtype.kind == "c" else errors
            errors[np.isinf(errors)] = np.nan
            if not np.isnan(errors).all():
                yield errors

    def _furthest(self, runs: list[list[Tensor]]) -> Array:
        furthest = np.zeros_like(self._sizes)
        for errors in self._errors(runs):
            np.fmax(furthest, np.abs(errors), out=furthest)
        return furthest

    def allowance(self, exposure: Exposure, sure: Allowance, is_in_place: bool) -> Allowance | None:
        jumps = self._jumps() if exposure.decisions else np.zeros(self._plain.size, bool)
        smooth = self._ordinary & ~jumps
        largest = [
            float(np.fmax.reduce(np.abs(errors[smooth]), initial=0)) / GENTLE
            for errors in self._errors(self._runs.gentle)
        ]
        if not largest:
            return None
        moved = np.maximum(self._gentle, self._strong)
        furthest = _JUMP_MARGIN * float(moved.max(where=jumps, initial=0))
        found = sure._replace(atol=max(_bound(largest), sure.atol, 4 * self._coarseness.smallest * exposure.rounded))
        if is_in_place and 0 < self._breaks.mean() <= _MOST_BROKEN_SHARE:
            found = found._replace(may_break=self._breaks)
        if jumps.any() and exposure.decisions > 1:  # one tipped decision tips others, so any element may move
            return found._replace(atol=max(found.atol, furthest))
        if not (is_in_place and self._is_like_the_reference(found.atol)):
            return found
        loose = None
        if exposure.decisions:
            is_sudden = moved > 4 * self._coarseness.strong / GENTLE * self._gentle  # a jump, though a small one
            loose = np.where(jumps, furthest, np.where(is_sudden, _JUMP_MARGIN * moved, 0))
        if self._coarseness.is_narrow and found.atol > self._coarseness.epsilon / 8 * self._largest_size:
            # The last rounding can be the same for all elements.
            found = found._replace(relative=max(found.relative, self._coarseness.epsilon / 2))
        local = self._local(found.atol)
        loose = loose if loose is not None and loose.any() else None
        return found._replace(local=local, loose=loose, whole=self._whole(local, loose, exposure))

    @property
    def _largest_size(self) -> float:
        return float(self._sizes.max(where=self._ordinary, initial=0))

    def _is_like_the_reference(self, atol: float) -> bool:
        """An evaluator with another random generator has its large and small elements in other places."""
        return bool(np.mean(np.abs(_flat(self._runs.expected) - self._plain) > atol) <= _MOST_UNLIKE_SHARE)

    def _jumps(self) -> Array:
        """Marks the elements that a tipped decision moves."""
        moved, ordinary = np.maximum(self._gentle, self._strong), self._ordinary
        if not ordinary.any():
            return ordinary
        smooth = 8 * self._coarseness.strong / GENTLE * float(np.quantile(self._gentle[ordinary], 0.9))
        if moved[ordinary].max() < 4 * self._gentle[ordinary].max():  # even gentle noise makes most elements jump
            smooth = min(smooth, math.sqrt(self._coarseness.epsilon) * self._largest_size)
        return np.asarray(self._finite & (moved > smooth) & (ordinary | (moved > self._sizes / 2)))

    def _local(self, atol: float) -> Array:
        """Each element's own movement with a wide margin, since it rests on few draws; and at most `atol`."""
        draws = len(self._runs.gentle) + len(self._runs.strong) // 2
        margin = max(_LEAST_OWN_MARGIN, _ODDS_OF_A_MISS ** (1 / draws))
        own = np.maximum(self._gentle / GENTLE, self._strong / self._coarseness.strong)
        # Beside a Relu's bend, an element may not have moved although it could. Those near 0 speak for each other.
        near_zero = self._sizes <= 4 * own
        own[near_zero] = own.max(where=near_zero, initial=0)
        share = min(atol / (self._largest_size or 1), _EPSILONS_IF_UNMOVED * self._coarseness.epsilon)
        # A value whose square is too small for the format can be lost.
        least = np.maximum(share * self._sizes, 2 * math.sqrt(self._coarseness.smallest))
        local = np.minimum(np.maximum(margin * own, least), atol)
        return np.where(self._ordinary, local, margin * own)

    def _whole(self, local: Array, loose: Array | None, exposure: Exposure) -> WholeLimits | None:
        left_out = ~self._ordinary if loose is None else ~self._ordinary | (loose > 0)
        runs = []
        for errors in self._errors(self._runs.gentle):
            runs.append(sums := ErrorSums())
            sums.add(errors / GENTLE, local, left_out)
        if not (rms := float(np.mean([run.rms for run in runs]))):
            return None
        # Equal values round alike, which independent noise does not show. Nor does it show a row's shared divisor.
        counted = self._plain[~left_out]
        alike = 6 / math.sqrt(len(np.unique(counted[:: max(1, counted.size // _SAMPLE)])))
        margin, shared = (1.4, 1.0) if self._coarseness.is_narrow else (3.0, 4.0)
        if exposure.quantised == 1:  # its noise is the real error and no estimate, and no other product magnifies it
            margin = 0.8
        elif exposure.quantised:  # twice so large a noise can saturate a later node, and then moves it less than twice
            margin, shared = 2.0, 3.0
        # Noise does not show either that values below the format's range all become 0.
        (lost := ErrorSums()).add(np.where(self._sizes < self._coarseness.smallest, self._sizes, 0), local, left_out)
        return WholeLimits(
            margin * _bound([run.rms for run in runs]) + alike * rms + lost.rms,
            _bound([run.bias for run in runs]) + (shared + alike) * rms + lost.bias,
        )
