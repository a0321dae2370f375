"""Comparing two sets of named outputs."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from checkmodel.tensors.dtypes import Array
from checkmodel.tensors.tensor import Tensor, Value, Values, describe, element_count, tensors_in
from checkmodel.tolerance import error_picture, preparation, requirements
from checkmodel.tolerance.elements import Tally
from checkmodel.tolerance.limits import Limits, Tolerance
from checkmodel.tolerance.measures import MEASURES, Pair, shown_cosine, shown_top1
from checkmodel.tolerance.rules import Rules
from checkmodel.tolerance.shifted import may_be_shifted
from checkmodel.values.case import Requirement
from checkmodel.values.errors import UsageError
from checkmodel.values.results import UNBOUNDED_SHARE, OutputResult
from checkmodel.values.terms import Reason
from checkmodel.values.text import listing, round_up

Path = tuple[int | str, ...]


class Compared(NamedTuple):
    """One output of one input set, with what it adds to the measures over all sets."""

    result: OutputResult  # as if there were no other set
    is_sound: bool  # whether it passes, apart from its requirements
    wanted: Sequence[Requirement] = ()
    sums: Mapping[str, Array] = {}
    constants: tuple[float, float] | None = None  # the range of those that would have passed, if any would
    is_by_type: bool = False  # its rounding should have been measured, and could not be

    def renamed(self, **changes: Any) -> Compared:
        return self._replace(result=replace(self.result, **changes))

    @property
    def badness(self) -> tuple[bool, float, float]:
        result = self.result
        strain = max(map(requirements.strain, result.measures), default=0.0)
        error = result.max_abs if result.by_measures or result.exact else result.tightest_atol
        if error and result.rounding:  # each set has a scale of its own
            error /= result.rounding
        return not self.is_sound, strain, math.inf if error is None else error or 1e-30 * (result.max_abs or 0)


class _Unlike(Exception):
    def __init__(self, reason: Reason, path: Path, reference: str, test: str) -> None:
        self.reason = reason
        self.detail = f"{f'at {list(path)}, ' if path else ''}the reference has {reference} and the test has {test}"


def aligned(reference: Values, test: Values, rules: Rules) -> Values:
    """The test's outputs, with those whose order is open in the reference's."""
    test = dict(test)
    for order in rules.orders:
        test.update(preparation.align(reference, test, order))
    return test


def as_compared(tensor: Tensor, rules: Rules) -> Tensor:
    axis = rules.softmax_axis
    if axis is None or not preparation.has_axis(tensor, axis) or tensor.shape[axis] == 1:
        return tensor  # a softmax over one element would turn any value into 1
    return preparation.softmax(tensor, axis)


def compare_outputs(reference: Values, test: Values, rules: Rules) -> list[OutputResult]:
    return [compared.result for compared in compare_set(reference, test, rules)]


def compare_set(reference: Values, test: Values, rules: Rules, pictures: int = 0) -> list[Compared]:
    """A result for each name on either side. The first `pictures` failures also get a picture."""
    rules = rules.for_outputs({**reference, **test})
    reference, test = rules.judged(reference), rules.judged(aligned(reference, test, rules))
    axis = rules.softmax_axis
    if axis is not None and not any(
        preparation.has_axis(t, axis) for value in reference.values() for t in tensors_in(value)
    ):
        raise UsageError(f"--verify-with-softmax: no floating-point output has an axis {axis}")
    results = []
    for name in {**reference, **test}:
        required = [own for own in rules.required if own.output or name not in rules.only_finite]
        wanted = requirements.applicable(required, name, reference)
        if name in reference and name in test:
            compared = _compare(name, reference[name], test[name], rules, wanted, pictures > 0)
            pictures -= compared.result.picture is not None
        else:
            reason: Reason = "missing" if name in reference else "extra"
            detail = f"the {'test' if name in reference else 'reference'} has no such output"
            found = describe(reference.get(name, test.get(name)))
            compared = Compared(
                OutputResult(name, passed=False, reason=reason, type=found, detail=detail), False, wanted
            )
        results.append(compared)
    return results


def _pairs(reference: Value, test: Value, path: Path) -> Iterator[tuple[Tensor, Tensor, Path]]:
    if isinstance(reference, Tensor) and isinstance(test, Tensor):
        if reference.shape != test.shape or reference.dtype != test.dtype:
            raise _Unlike("shape" if reference.dtype == test.dtype else "dtype", path, repr(reference), repr(test))
        yield reference, test, path
    elif isinstance(reference, list) and isinstance(test, list):
        if len(reference) != len(test):
            raise _Unlike("shape", path, describe(reference), describe(test))
        for index, pair in enumerate(zip(reference, test, strict=True)):
            yield from _pairs(*pair, (*path, index))
    elif isinstance(reference, dict) and isinstance(test, dict):
        if reference.keys() != test.keys():
            raise _Unlike("shape", path, *(f"the keys {listing(map(repr, side))}" for side in (reference, test)))
        for key, item in reference.items():
            yield from _pairs(item, test[key], (*path, key))
    elif reference is not None or test is not None:
        reason: Reason = "missing" if test is None else "extra" if reference is None else "dtype"
        raise _Unlike(reason, path, describe(reference), describe(test))


def _compare(
    name: str, reference: Value, test: Value, rules: Rules, wanted: Sequence[Requirement], with_picture: bool
) -> Compared:
    tolerance = rules.tolerance(name, reference)
    result = _stating(tolerance, rules.halves(name)[1] is not None, OutputResult(name, type=describe(reference)))
    lengths = None if tolerance.cap else tolerance.allowance.lengths
    try:
        pairs = list(_pairs(reference, test, ()))
    except _Unlike as unlike:
        total = element_count(reference)
        result = replace(result, detail=unlike.detail, total=total)
        if unlike.reason == "shape" and lengths and may_be_shifted(reference, test, lengths):
            result = replace(result, excused=total, vacuous=True, vacuity="unstable")
            return Compared(result, True, wanted, constants=(-math.inf, math.inf))
        return Compared(replace(result, passed=False, reason=unlike.reason), False, wanted)
    tally, drawn, softmax_skipped, tensors = Tally(tolerance), None, False, []
    for whole, other, path in pairs:
        left, right = as_compared(whole, rules), as_compared(other, rules)
        softmax_skipped |= (
            left is whole and rules.softmax_axis is not None and preparation.has_axis(left, rules.softmax_axis)
        )
        tensors.append((left, right))
        tally.add(left, right, path)
        if with_picture and tally.mismatched and drawn is None:
            drawn = error_picture.draw(left, right, Limits(tolerance, left, tally.total - left.size))
    is_shifted = bool(tally.mismatched and lengths and lengths.is_restless and may_be_shifted(reference, test, lengths))
    if is_shifted:
        tally.excuse_all()
    elif tally.has_only_strays:
        tally.excuse_strays()
    limits = None if tally.mismatched or is_shifted else tolerance.allowance.whole
    complaint = tally.errors.complaint(limits) if limits else None
    # The margin covers the rounding of atol + rtol * |reference|.
    tightest = round_up(tally.needed_atol * (1 + 1e-12))
    is_drowned = is_shifted or (tally.zeros_would_pass and (tally.has_nonzero or tally.excused > 0))
    vacuity = (
        "unstable"
        if is_drowned and tolerance.rule == "rounding" and tolerance.allowance.source == "measured"
        else tally.vacuity
    )
    result = replace(
        _with_rounding(result, tally),
        passed=not (tally.mismatched or complaint),
        reason="values" if tally.mismatched or complaint else None,
        detail=complaint,
        mismatched=tally.mismatched,
        total=tally.total,
        max_abs=tally.max_abs,
        max_rel=tally.max_rel,
        exact=not tally.inexact,
        tightest_atol=tightest if tally.inexact and math.isfinite(tightest) else None,
        nan_share=tally.nans / max(tally.total, 1),
        vacuous=vacuity is not None,
        vacuity=vacuity,
        excused=tally.excused,
        softmax_skipped=softmax_skipped,
        worst=[element for _, element in tally.worst],
        picture=drawn if tally.mismatched else None,
        tolerance_used=None if is_shifted else _share_used(tally, not (tally.mismatched or complaint)),
    )
    compared = _measured(result, Pair(tensors, tally.mismatched, tally.products), rules, wanted, tally)
    constants = (-math.inf, math.inf) if is_shifted or vacuity in ("empty", "infinite") else tally.passing_constants
    is_by_type = tally.inexact and tolerance.allowance.source == "unmeasured"
    return compared._replace(constants=constants, is_by_type=is_by_type)


def _share_used(tally: Tally, passed: bool) -> float:
    whole = tally.tolerance.allowance.whole
    share = max(tally.passing_share, tally.failing_share, tally.errors.share_of(whole) if whole else 0.0)
    return min(requirements.agreeing_with(passed, share), UNBOUNDED_SHARE)


def _stating(tolerance: Tolerance, has_atol: bool, result: OutputResult) -> OutputResult:
    rtol, atol, allowance = tolerance.rtol, tolerance.atol, tolerance.allowance
    result = replace(result, rtol=rtol, atol=atol, atol_source="given" if has_atol else allowance.source)
    if allowance.source == "default":  # a type's own pair of tolerances
        return replace(result, rtol=rtol + allowance.relative, atol=atol + allowance.atol)
    return replace(result, rule=tolerance.rule)


def _with_rounding(result: OutputResult, tally: Tally) -> OutputResult:
    if result.rule == "given" or not tally.inexact:
        return result
    most = round_up(tally.most_rounding)
    return replace(result, rounding=most, atol=result.atol if result.atol_source == "given" else most)


def _measured(result: OutputResult, pair: Pair, rules: Rules, wanted: Sequence[Requirement], tally: Tally) -> Compared:
    """The result by elements, with what its requirements make of it."""
    names = {own.measure for own in wanted}
    if not result.exact and all(MEASURES["cosine"].applies(reference) for reference, _ in pair.tensors):
        names.add("cosine")
    if requirements.looks_like_scores(result.name, [reference for reference, _ in pair.tensors]):
        names.add("top1")
    ranked = pair.at_last_positions(rules.last_positions.get(result.name))
    pairs = {name: ranked if MEASURES[name].ranks_classes else pair for name in names}
    sums = {name: found for name in names if (found := MEASURES[name].sums(pairs[name])) is not None}
    result = replace(result, cosine=shown_cosine(sums), top1_agreement=shown_top1(sums))
    measured = [own for own in wanted if own.measure in sums]
    is_sound = result.passed
    if rules.gives_way(result.name, measured, result.exact):
        is_sound = not tally.has_unmatched
        result = replace(result, by_measures=True, detail=None, tolerance_used=None)
        if is_sound and not any(MEASURES[own.measure].counts_elements for own in measured):
            # These are about a tolerance that plays no part.
            vacuity = result.vacuity if not (tally.has_nonzero or result.exact) else None
            result = replace(result, worst=[], picture=None, vacuous=vacuity is not None, vacuity=vacuity)
    if measured:
        measures = requirements.judged(result.name, measured, sums)
        passed = is_sound and all(own.passed for own in measures)
        result = replace(result, passed=passed, reason=None if passed else "values", measures=measures)
    return Compared(result, is_sound, wanted, sums)
