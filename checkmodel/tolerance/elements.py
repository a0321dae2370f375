"""Element-wise comparison in chunks, with the running totals of one output."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from checkmodel.tensors.dtypes import Array
from checkmodel.tensors.magnitudes import largest_size, may_hold_masks
from checkmodel.tensors.tensor import Tensor
from checkmodel.tolerance.as_a_whole import ErrorSums
from checkmodel.tolerance.limits import ChunkLimits, Limits, Tolerance
from checkmodel.values.results import Element
from checkmodel.values.terms import Vacuity

# The float64 temporaries of one chunk stay in the processor's cache.
CHUNK = 2**15
WORST_SHOWN = 5
_PIECE = 8192
_HUGE, _LARGEST = 2.0**500, float(np.finfo(np.float64).max)


class Gaps(NamedTuple):
    """One chunk's distances, each times `scale`. A NaN or infinity that is not matched is an infinite gap."""

    gap: Array
    magnitude: Array
    scale: Array | float = 1.0


def integer_gaps(reference: Array, test: Array) -> Array:
    """|test - reference| over all 64 bits: the unsigned difference wraps to the right value."""
    return np.asarray(np.maximum(reference, test).astype(np.uint64) - np.minimum(reference, test).astype(np.uint64))


def careful_gaps(reference: Array, test: Array) -> Gaps:
    """Distances between wide floats that may be NaN, infinite, or large enough to overflow."""
    finite = np.isfinite(reference) & np.isfinite(test)
    matched = (reference == test) | (np.isnan(reference) & np.isnan(test))
    scale = np.where(np.maximum(np.abs(reference), np.abs(test)) > _HUGE, 2.0**-500, 1.0)
    reference, test = np.where(finite, reference, 0) * scale, np.where(finite, test, 0) * scale
    return Gaps(np.where(finite | matched, np.abs(test - reference), np.inf), np.abs(reference), scale)


def widened(tensor: Tensor, chunk: Array) -> Array:
    return tensor.dtype.decode(chunk).astype(np.complex128 if tensor.dtype.kind == "complex" else np.float64)


@dataclass
class Tally:
    tolerance: Tolerance
    total: int = 0
    mismatched: int = 0
    excused: int = 0
    max_abs: float = 0.0
    max_rel: float = 0.0
    needed_atol: float = 0.0
    passing_share: float = 0.0  # the largest error as a share of its limit, among the elements that pass
    failing_share: float = 0.0  # and among those that fail
    nans: int = 0
    infinities: int = 0
    zeros_would_pass: bool = True
    passing_constants: tuple[float, float] | None = (-math.inf, math.inf)  # the range that every element accepts
    has_unmatched: bool = False  # a NaN or an infinity that the other side lacks, and that nothing excuses
    most_rounding: float = 0.0
    first_string: str | None = None
    inexact: bool = False
    has_nonzero: bool = False  # among the reference's finite floats
    # A cosine's sums, for as long as every element counts in it. They spare a large output a second pass.
    products: Array | None = field(default_factory=lambda: np.zeros(4))
    errors: ErrorSums = field(default_factory=ErrorSums)
    worst: list[tuple[float, Element]] = field(default_factory=list)

    @property
    def vacuity(self) -> Vacuity | None:
        """Why agreeing with this reference proves little, if it does."""
        if not self.total:
            return "empty"
        if self.infinities + self.nans == self.total:
            return "infinite"
        if self.zeros_would_pass:
            return "zeros"
        return "constant" if self.passing_constants and self.total > 1 else None

    @property
    def has_only_strays(self) -> bool:
        allowance = self.tolerance.allowance
        if allowance.loose is None or (self.inexact and self.tolerance.cap) or self.has_unmatched:
            return False
        return 0 < self.mismatched <= allowance.strays and self.max_abs <= allowance.loose.max()

    def excuse_strays(self) -> None:
        """Their limits are how many there may be, and how far one may move."""
        allowance = self.tolerance.allowance
        assert allowance.loose is not None
        shares = self.mismatched / allowance.strays, self.max_abs / float(allowance.loose.max())
        self.passing_share = max(self.passing_share, *filter(math.isfinite, shares))
        self.excuse_all()

    def excuse_all(self) -> None:
        self.failing_share = 0.0
        self.excused, self.mismatched, self.worst = self.excused + self.mismatched, 0, []

    def _narrow_constants(self, low: float, high: float) -> None:
        if self.passing_constants:
            low, high = max(low, self.passing_constants[0]), min(high, self.passing_constants[1])
            self.passing_constants = (low, high) if low <= high else None

    def add(self, reference: Tensor, test: Tensor, path: tuple[int | str, ...] = ()) -> None:
        """Compare two tensors of one type and shape. `path` leads to them inside a sequence or map."""
        limits = Limits(self.tolerance, reference, self.total)
        self.total += reference.size
        self.inexact |= reference.dtype.inexact
        if reference.dtype.inexact and self.tolerance.rule != "given" and self.tolerance.allowance.source != "default":
            self.most_rounding = max(self.most_rounding, limits.most_rounding(largest_size(reference)))
        room = np.empty((3, min(CHUNK, reference.size)), complex if reference.dtype.kind == "complex" else float)
        with np.errstate(all="ignore"):
            for number, (left, right) in enumerate(zip(reference.chunks(CHUNK), test.chunks(CHUNK), strict=True)):
                start = number * CHUNK
                if reference.dtype.inexact:
                    left, right = reference.dtype.decode(left), reference.dtype.decode(right)
                    severity = self._floats(left, right, room, limits, start)
                else:
                    self.products = None
                    compare = self._strings if left.dtype == object else self._integers
                    severity = compare(left, right, limits.loose(start, len(left)))
                if severity is not None:
                    self._note_worst(severity, left, right, start, reference.shape, path)

    # Each of the next three returns None, or a severity that is positive just where an element fails.

    def _floats(self, left: Array, right: Array, room: Array, limits: Limits, start: int) -> Array | None:
        """`room` has three rows to work in: fresh temporaries would cost more in page faults than the arithmetic."""
        rtol, is_real = self.tolerance.rtol, left.dtype.kind == "f"
        reference, test, spare = room[:, : len(left)]
        reference[:], test[:] = left, right
        squares = (dot(reference, reference), dot(test, test)) if is_real else (math.inf,)
        ordinary = rtol < _HUGE and sum(squares) < _HUGE
        if self.products is not None and ordinary and left.itemsize < 8 and not may_hold_masks(left):
            self.products += (len(left), dot(reference, test), *squares)
        else:
            self.products = None
        if ordinary:  # every value is finite and modest
            gap = np.abs(np.subtract(test, reference, out=test), out=test)
            magnitude, is_finite = np.abs(reference, out=reference), True
            needed = float(np.add(np.multiply(magnitude, -rtol, out=spare), gap, out=spare).max())
            is_unmatched = None
        else:
            scaled = careful_gaps(reference, test)
            gap, magnitude = scaled.gap / scaled.scale, np.minimum(scaled.magnitude / scaled.scale, _LARGEST)
            self.nans += int(np.count_nonzero(np.isnan(reference)))
            self.infinities += int(np.count_nonzero(np.isinf(reference) & ~np.isnan(reference)))
            is_finite, is_unmatched = bool(np.isfinite(reference).all()), np.isinf(scaled.gap)
            excess = np.where(is_unmatched, np.inf, (scaled.gap - rtol * scaled.magnitude) / scaled.scale)
            needed, spare = float(excess.max()), np.empty_like(gap)
        largest_gap = float(gap.max())
        self.has_nonzero = self.has_nonzero or bool(magnitude.any())
        self.max_abs, self.needed_atol = max(self.max_abs, largest_gap), max(self.needed_atol, needed)
        if largest_gap:
            self._note_relative(np.divide(gap, magnitude, out=spare), magnitude)
        is_within = not largest_gap or needed < self.tolerance.atol
        if not (largest_gap or self.zeros_would_pass or self.passing_constants or self.tolerance.allowance.whole):
            return None
        chunk, loose = limits.of(start, magnitude, spare), limits.loose(start, len(left), magnitude)
        limit = chunk.allowed if loose is None else np.maximum(chunk.allowed, loose)
        self._note_flatness(left, magnitude, limit, is_finite)
        if self.tolerance.allowance.whole:
            self._note_errors(np.copysign(gap, right - left) if is_real else gap, chunk, loose)
        if is_within:
            self._note_shares(np.divide(gap, limit, out=gap))
            return None
        failed = gap > chunk.allowed
        if is_unmatched is not None:  # a gap may also be too large for a float64, and then its limit may be as well
            failed = is_unmatched | np.where(np.isinf(gap), excess > self.tolerance.atol, failed)
            if (may_break := limits.may_break(start, len(left))) is not None:
                self._excuse(failed, may_break & is_unmatched)
            if broken := self.tolerance.excused_if:
                self._excuse(failed, np.isnan(left) if broken == "NaN" else ~np.isfinite(left))
            if loose is not None:
                self._excuse(failed, np.isinf(loose))
            self.has_unmatched |= bool((failed & is_unmatched).any())
        if loose is not None:
            self._excuse(failed, gap <= loose)
        if not failed.any():
            self._note_shares(np.divide(gap, limit, out=gap))
            return None
        self._note_shares(gap / limit, failed)
        is_scaled = bool(chunk.allowed.all()) and bool(self.tolerance.atol or self.tolerance.rule != "given")
        return self._failures(failed, np.fmax(np.divide(gap, chunk.allowed if is_scaled else 1), 5e-324))

    def _note_shares(self, shares: Array, failed: Array | None = None) -> None:
        """Each error over its limit. One that passes without a finite share was excused, or is 0 where 0 is allowed."""
        if failed is not None and failed.any():
            worst = float(shares[failed].max())
            self.failing_share = max(self.failing_share, math.inf if math.isnan(worst) else worst)
            shares = shares[~failed]
        if not math.isfinite(largest := float(shares.max(initial=0.0))):
            largest = float(shares[np.isfinite(shares)].max(initial=0.0))
        self.passing_share = max(self.passing_share, min(largest, 1.0))

    def _note_flatness(self, values: Array, magnitude: Array, allowed: Array, is_finite: bool) -> None:
        self.zeros_would_pass = self.zeros_would_pass and is_finite and bool((magnitude <= allowed).all())
        if self.passing_constants and is_finite and values.dtype.kind == "f":
            self._narrow_constants(float((values - allowed).max()), float((values + allowed).min()))
        else:
            self.passing_constants = None

    def _note_errors(self, errors: Array, chunk: ChunkLimits, loose: Array | None) -> None:
        if chunk.local is not None:
            beyond = np.copysign(np.maximum(np.abs(errors) - chunk.sure, 0), errors)
            self.errors.add(beyond, chunk.local, None if loose is None else loose > 0)

    def _integers(self, left: Array, right: Array, loose: Array | None) -> Array | None:
        steps = np.uint64(0 if left.dtype == bool else min(self.tolerance.int_atol, 2**64 - 1))
        is_open = loose is not None and bool(np.isinf(loose).all())
        if self.zeros_would_pass and not is_open:
            self.zeros_would_pass = bool(integer_gaps(left, np.zeros_like(left)).max() <= steps)
        if self.passing_constants and not is_open:
            self._narrow_constants(int(left.max()) - int(steps), int(left.min()) + int(steps))
        if np.array_equal(left, right):
            return None
        gap = integer_gaps(left, right)
        self.max_abs = max(self.max_abs, float(gap.max()))
        magnitude = np.abs(left.astype(np.float64))
        self._note_relative(gap / magnitude, magnitude)
        failed = gap > steps
        if loose is not None:
            self._excuse(failed, gap <= loose)
        self._note_shares(gap / np.maximum(float(steps), 0.0 if loose is None else loose), failed)
        return self._failures(failed, gap.astype(np.float64))

    def _strings(self, left: Array, right: Array, loose: Array | None) -> Array | None:
        self.zeros_would_pass = False
        self.first_string = left[0] if self.first_string is None else self.first_string
        if self.passing_constants and any(text != self.first_string for text in left):
            self.passing_constants = None
        failed = np.asarray(left != right, bool)
        if loose is not None:
            self._excuse(failed, loose > 0)
        self._note_shares(np.where(failed, np.inf, 0.0), failed)
        return self._failures(failed, np.ones(len(left)))

    def _excuse(self, failed: Array, tipped: Array) -> None:
        self.excused += int(np.count_nonzero(failed & tipped))
        failed &= ~tipped

    def _failures(self, failed: Array, severity: Array) -> Array | None:
        found = int(np.count_nonzero(failed))
        self.mismatched += found
        np.copyto(severity, 0.0, where=~failed)
        return severity if found else None

    def _note_relative(self, relative: Array, magnitude: Array) -> None:
        """An error relative to a reference of zero says nothing, so it is left out."""
        largest = float(relative.max())
        if not math.isfinite(largest):
            largest = float(relative[magnitude > 0].max(initial=0.0))
        self.max_rel = max(self.max_rel, largest)

    def _note_worst(
        self,
        severity: Array,
        left: Array,
        right: Array,
        start: int,
        shape: tuple[int, ...],
        path: tuple[int | str, ...],
    ) -> None:
        for _ in range(WORST_SHOWN):
            at = int(severity.argmax())
            if severity[at] <= (self.worst[-1][0] if len(self.worst) == WORST_SHOWN else 0):
                return
            index = [*path, *(int(part) for part in np.unravel_index(start + at, shape))]
            self.worst.append((float(severity[at]), Element(index, _shown(left[at]), _shown(right[at]))))
            self.worst = sorted(self.worst, key=lambda entry: -entry[0])[:WORST_SHOWN]
            severity[at] = 0


def dot(first: Array, second: Array) -> Any:
    """In pieces, because BLAS wakes its threads for a long vector, which costs more than it saves."""
    return sum(np.dot(first[at : at + _PIECE], second[at : at + _PIECE]) for at in range(0, len(first), _PIECE))


def _shown(element: object) -> str:
    return repr(element[:60]) if isinstance(element, str) else str(element)
