"""Element-wise comparison in chunks, with the running totals of one output."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from checkmodel.tensors.dtypes import Array
from checkmodel.tensors.magnitudes import may_hold_masks
from checkmodel.tensors.tensor import Tensor
from checkmodel.values.results import Element
from checkmodel.values.terms import Vacuity

# The float64 temporaries of one chunk stay in the processor's cache.
CHUNK = 2**15
WORST_SHOWN = 5
_PIECE = 8192
_HUGE = 2.0**500


class Tolerance(NamedTuple):
    rtol: float
    atol: float
    int_atol: int = 0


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
    max_abs: float = 0.0
    max_rel: float = 0.0
    needed_atol: float = 0.0
    nans: int = 0
    infinities: int = 0
    zeros_would_pass: bool = True
    passing_constants: tuple[float, float] | None = (-math.inf, math.inf)  # the range that every element accepts
    first_string: str | None = None
    inexact: bool = False
    has_nonzero: bool = False  # among the reference's finite floats
    # A cosine's sums, for as long as every element counts in it. They spare a large output a second pass.
    products: Array | None = field(default_factory=lambda: np.zeros(4))
    worst: list[tuple[float, Element]] = field(default_factory=list)

    @property
    def vacuity(self) -> Vacuity | None:
        """Why agreeing with this reference proves little, if it does."""
        if not self.total:
            return "empty"
        if self.infinities and self.infinities + self.nans == self.total:
            return "infinite"
        if self.zeros_would_pass:
            return "zeros"
        return "constant" if self.passing_constants and self.total > 1 else None

    def _narrow_constants(self, low: float, high: float) -> None:
        if self.passing_constants:
            low, high = max(low, self.passing_constants[0]), min(high, self.passing_constants[1])
            self.passing_constants = (low, high) if low <= high else None

    def add(self, reference: Tensor, test: Tensor, path: tuple[int | str, ...] = ()) -> None:
        """Compare two tensors of one type and shape. `path` leads to them inside a sequence or map."""
        self.total += reference.size
        self.inexact |= reference.dtype.inexact
        room = np.empty((3, min(CHUNK, reference.size)), complex if reference.dtype.kind == "complex" else float)
        with np.errstate(all="ignore"):
            for number, (left, right) in enumerate(zip(reference.chunks(CHUNK), test.chunks(CHUNK), strict=True)):
                if reference.dtype.inexact:
                    left, right = reference.dtype.decode(left), reference.dtype.decode(right)
                    severity = self._floats(left, right, room)
                else:
                    self.products = None
                    severity = self._strings(left, right) if left.dtype == object else self._integers(left, right)
                if severity is not None:
                    self._note_worst(severity, left, right, number * CHUNK, reference.shape, path)

    # Each of the next three returns None, or a severity that is positive just where an element fails.

    def _floats(self, left: Array, right: Array, room: Array) -> Array | None:
        """`room` has three rows to work in: fresh temporaries would cost more in page faults than the arithmetic."""
        rtol, atol = self.tolerance.rtol, self.tolerance.atol
        reference, test, spare = room[:, : len(left)]
        reference[:], test[:] = left, right
        squares = (dot(reference, reference), dot(test, test)) if left.dtype.kind == "f" else (math.inf,)
        ordinary = rtol < _HUGE and sum(squares) < _HUGE
        if self.products is not None and ordinary and left.itemsize < 8 and not may_hold_masks(left):
            self.products += (len(left), dot(reference, test), *squares)
        else:
            self.products = None
        if self.passing_constants and left.dtype.kind == "f" and (ordinary or np.isfinite(reference).all()):
            slack = np.add(np.multiply(np.abs(reference, out=spare), rtol, out=spare), atol, out=spare)
            self._narrow_constants(float((reference - slack).max()), float((reference + slack).min()))
        else:
            self.passing_constants = None
        if ordinary:  # every value is finite and modest
            gap, magnitude, scale = Gaps(
                np.abs(np.subtract(test, reference, out=test), out=test), np.abs(reference, out=reference)
            )
            largest_gap = float(gap.max())
            needed = float(np.add(np.multiply(magnitude, -rtol, out=spare), gap, out=spare).max())
        else:
            gap, magnitude, scale = careful_gaps(reference, test)
            self.nans += int(np.count_nonzero(np.isnan(reference)))
            self.infinities += int(np.count_nonzero(np.isinf(reference) & ~np.isnan(reference)))
            self.zeros_would_pass &= bool(np.isfinite(reference).all())
            largest_gap = float((gap / scale).max())
            needed = float(np.where(np.isinf(gap), np.inf, (gap - rtol * magnitude) / scale).max())
            spare = np.empty_like(gap)
        self.has_nonzero = self.has_nonzero or bool(magnitude.any())
        self.max_abs, self.needed_atol = max(self.max_abs, largest_gap), max(self.needed_atol, needed)
        if self.zeros_would_pass:
            self.zeros_would_pass = bool((magnitude <= atol * scale + rtol * magnitude).all())
        if largest_gap:
            self._note_relative(np.divide(gap, magnitude, out=spare), magnitude)
        if ordinary and (needed < atol or not largest_gap):
            return None
        allowed = np.add(np.multiply(magnitude, rtol, out=spare), atol * scale, out=spare)
        failed = gap > allowed if ordinary else (gap > allowed) | np.isinf(gap)
        return self._failures(failed, np.fmax(np.divide(gap, allowed if atol else scale, out=gap), 5e-324, out=gap))

    def _integers(self, left: Array, right: Array) -> Array | None:
        steps = np.uint64(0 if left.dtype == bool else min(self.tolerance.int_atol, 2**64 - 1))
        if self.zeros_would_pass:
            self.zeros_would_pass = bool(integer_gaps(left, np.zeros_like(left)).max() <= steps)
        if self.passing_constants:
            self._narrow_constants(int(left.max()) - int(steps), int(left.min()) + int(steps))
        if np.array_equal(left, right):
            return None
        gap = integer_gaps(left, right)
        self.max_abs = max(self.max_abs, float(gap.max()))
        magnitude = np.abs(left.astype(np.float64))
        self._note_relative(gap / magnitude, magnitude)
        return self._failures(gap > steps, gap.astype(np.float64))

    def _strings(self, left: Array, right: Array) -> Array | None:
        self.zeros_would_pass = False
        self.first_string = left[0] if self.first_string is None else self.first_string
        if self.passing_constants and any(text != self.first_string for text in left):
            self.passing_constants = None
        return self._failures(np.asarray(left != right, bool), np.ones(len(left)))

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
