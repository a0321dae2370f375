"""The measures that --require can name. Each is a function of sums, so samples can be added up one at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from checkmodel.tensors.dtypes import Array
from checkmodel.tensors.magnitudes import mask_limit
from checkmodel.tensors.tensor import Tensor
from checkmodel.tolerance.elements import CHUNK, dot

_MOST_CLASSES = 2**20
_LEAST_PROBABILITY = 1e-12  # a quantised softmax gives exact zeros, whose divergence would be infinite
_MOST_PROBABILITY = 1.1


class Pair(NamedTuple):
    """One output of one sample, as tensors that are alike in type and shape."""

    tensors: Sequence[tuple[Tensor, Tensor]]  # the reference's and the test's
    mismatched: int
    products: Array | None = None  # if the comparison of elements has added them up already

    def at_last_positions(self, positions: Sequence[int] | None) -> Pair:
        """A decoder chooses its next tokens there, and nowhere else in a prompt."""
        rows = [last_rows(own, positions) for own in self.tensors[0]] if positions and self.tensors else [None]
        return self._replace(tensors=[(rows[0], rows[-1])]) if rows[0] and rows[-1] else self

    def finite_elements(self) -> Iterator[tuple[Array, Array]]:
        """Without a mask that both sides share, beside which no other element would count."""
        for reference, test in self.tensors:
            limit = mask_limit(reference)
            # The squares of float64's extremes need a wider type still.
            wide = np.longdouble if reference.dtype.inexact and reference.dtype.epsilon < 1e-10 else np.float64
            for left, right in _chunks(reference, test, CHUNK):
                counts = np.isfinite(left) & np.isfinite(right)
                if math.isfinite(limit):
                    # A mask may be added to the scores, so both sides share it even where they differ a little.
                    counts &= (left > limit) | (np.abs(left.astype(np.float64) - right) > -limit / 4)
                if not counts.all():
                    left, right = left[counts], right[counts]
                yield _real(left).astype(wide), _real(right).astype(wide)

    def rows(self) -> Iterator[tuple[Array, Array]]:
        """Of scores. A NaN on both sides is the least score, and a row needs a finite largest one."""
        for reference, test in self.tensors:
            width = classes_of(reference)
            for left, right in _chunks(reference, test, CHUNK // width * width or width):
                if (shared := np.isnan(left) & np.isnan(right)).any():
                    left, right = np.where(shared, -np.inf, left), np.where(shared, -np.inf, right)
                left, right = left.reshape(-1, width), right.reshape(-1, width)
                usable = np.isfinite(left.max(1))
                yield (left, right) if usable.all() else (left[usable], right[usable])


def _chunks(reference: Tensor, test: Tensor, step: int) -> Iterator[tuple[Array, Array]]:
    for left, right in zip(reference.chunks(step), test.chunks(step), strict=True):
        yield reference.dtype.decode(left), test.dtype.decode(right)


def _real(values: Array) -> Array:
    return values.view(values.real.dtype) if values.dtype.kind == "c" else values


def classes_of(tensor: Tensor) -> int:
    """The length of the rows, if the tensor can be rows of scores; else 0."""
    shape = tensor.shape[:2] if all(size == 1 for size in tensor.shape[2:]) else tensor.shape
    is_scores = tensor.dtype.kind in ("float", "int") and 1 <= len(shape) <= 3 and 2 <= shape[-1] <= _MOST_CLASSES
    return shape[-1] if is_scores else 0


def last_rows(scores: Tensor, positions: Sequence[int]) -> Tensor | None:
    """A decoder's scores for the next token of each row, whose last position is counted from the end."""
    if len(scores.shape) not in (2, 3) or scores.shape[0] != len(positions) or not scores.size or scores.shape[-1] < 2:
        return None
    table = scores.view().reshape(len(positions), -1, scores.shape[-1])
    rows = table[np.arange(len(positions)), np.maximum(positions, -table.shape[1])]  # some give only the last
    return Tensor(scores.dtype, rows.shape, rows)


def _is_numeric(tensor: Tensor) -> bool:
    return tensor.dtype.inexact or tensor.dtype.kind == "int"


def _products(pair: Pair) -> Iterator[Sequence[Any]]:
    if pair.products is not None:
        yield pair.products.tolist()
        return
    for reference, test in pair.finite_elements():
        yield len(test), dot(reference, test), dot(reference, reference), dot(test, test)


def _cosine(sums: Array) -> float:
    _, mixed, reference, test = sums
    if not (reference and test):
        return float(reference == test)
    return max(-1.0, min(1.0, float(mixed / np.sqrt(reference * test))))


def _powers(pair: Pair) -> Iterator[Sequence[Any]]:
    for reference, test in pair.finite_elements():
        yield len(test), np.square(reference).sum(), np.square(test - reference).sum()


def _decibels(sums: Array) -> float:
    _, signal, noise = sums
    return float(10 * np.log10(signal / noise)) if noise else math.inf


def _same_winners(pair: Pair) -> Iterator[Sequence[Any]]:
    for reference, test in pair.rows():
        yield len(test), np.count_nonzero(reference.argmax(1) == test.argmax(1))


def _winners_among_five(pair: Pair) -> Iterator[Sequence[Any]]:
    for reference, test in pair.rows():
        winner = reference.argmax(1)[:, None]
        score = np.take_along_axis(test, winner, 1)
        # As with argmax, the earlier of equal scores leads. Otherwise a constant would pass.
        ahead = (test > score) | ((test == score) & (np.arange(test.shape[1]) < winner))
        yield len(test), np.count_nonzero(ahead.sum(1) < 5)


def _divergences(pair: Pair) -> Iterator[Sequence[Any]]:
    for reference, test in pair.rows():
        yield len(test), sum(divergences(reference, test))


def divergences(reference: Array, test: Array) -> list[float]:
    """The KL of each row of scores."""
    with np.errstate(all="ignore"):
        # Rounded ones add up to less than 1, or to a little more.
        are_probabilities = bool((reference >= 0).all() and (reference.sum(1, np.float64) <= _MOST_PROBABILITY).all())
        left, right = (_log_probabilities(side.astype(np.float64), are_probabilities) for side in (reference, test))
        return list(np.maximum(np.where(left > -np.inf, np.exp(left) * (left - right), 0).sum(1), 0).tolist())


def _log_probabilities(rows: Array, are_probabilities: bool) -> Array:
    logits = np.log(np.maximum(rows, _LEAST_PROBABILITY)) if are_probabilities else rows
    shifted = logits - logits.max(1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(1, keepdims=True)))


def _mismatches(pair: Pair) -> Iterator[Sequence[Any]]:
    yield sum(reference.size for reference, _ in pair.tensors), pair.mismatched


def _mean(sums: Array) -> float:
    return float(sums[1] / sums[0])


class Measure(NamedTuple):
    needs: str  # what `applies` asks of an output, in words
    applies: Callable[[Tensor], bool]
    terms: Callable[[Pair], Iterator[Sequence[Any]]]  # to add up. The first counts what was measured
    value: Callable[[Array], float]
    best: float
    worst: float
    loss: Callable[[float], float]  # 0 for the best value, and roughly in proportion to the error's power
    ranks_classes: bool = False
    counts_elements: bool = False  # by their tolerance, and of any type

    @property
    def weighs_by_size(self) -> bool:
        return not (self.ranks_classes or self.counts_elements)

    def sums(self, pair: Pair) -> Array | None:
        """None if there is nothing to measure."""
        with np.errstate(all="ignore"):
            sums = np.array(list(self.terms(pair)) or [[0]], np.longdouble).sum(0)
        return np.asarray(sums) if sums[0] else None

    def of(self, sums: Array) -> float:
        with np.errstate(all="ignore"):
            return self.value(sums)


def _shortfall(value: float) -> float:
    return 1 - value


def _noise_share(decibels: float) -> float:
    return float(10 ** min(-decibels / 10, 300))


_ROWS = "rows of scores along the last of at most three axes"

# fmt: off
MEASURES = {
    "cosine": Measure("numbers", _is_numeric, _products, _cosine, 1, -1, _shortfall),
    "snr": Measure("numbers", _is_numeric, _powers, _decibels, math.inf, -math.inf, _noise_share),
    "top1": Measure(_ROWS, lambda tensor: classes_of(tensor) > 1, _same_winners, _mean, 1, 0, _shortfall, True),
    "top5": Measure(f"{_ROWS}, and over 5 in a row", lambda tensor: classes_of(tensor) > 5, _winners_among_five,
                    _mean, 1, 0, _shortfall, True),
    "kl": Measure(f"{_ROWS}, as floats", lambda tensor: classes_of(tensor) > 1 and tensor.dtype.inexact, _divergences,
                  _mean, 0, math.inf, float, True),
    "mismatched": Measure("elements", lambda tensor: True, _mismatches, _mean, 0, 1, float, counts_elements=True),
}
# fmt: on


def shown_cosine(sums: Mapping[str, Array]) -> float | None:
    """What reports show unasked. Beside a side that is all zeros, an angle says nothing."""
    has_angle = "cosine" in sums and sums["cosine"][2:].all()
    return MEASURES["cosine"].of(sums["cosine"]) if has_angle else None


def shown_top1(sums: Mapping[str, Array]) -> float | None:
    return MEASURES["top1"].of(sums["top1"]) if "top1" in sums else None
