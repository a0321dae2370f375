"""Comparing two sets of named outputs."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from checkmodel.tensors.dtypes import Array
from checkmodel.tensors.tensor import Tensor, Value, Values, describe, tensors_in
from checkmodel.tolerance import error_picture, preparation, requirements
from checkmodel.tolerance.allowances import Allowance, excuse
from checkmodel.tolerance.elements import Tally, Tolerance, cosine_of
from checkmodel.tolerance.measures import MEASURES, Pair
from checkmodel.values.case import AUTO_ATOL, DEFAULT_ATOL, DEFAULT_RTOL, Case, PerOutput, Requirement
from checkmodel.values.errors import UsageError
from checkmodel.values.ports import OpenOrder
from checkmodel.values.results import OutputResult
from checkmodel.values.terms import Reason, ToleranceSource
from checkmodel.values.text import listing, round_up, suggestion

Path = tuple[int | str, ...]


@dataclass(frozen=True)
class Rules:
    rtol: PerOutput = field(default_factory=PerOutput)
    atol: PerOutput = field(default_factory=PerOutput)
    int_atol: int = 0
    orders: tuple[OpenOrder, ...] = ()
    softmax_axis: int | None = None
    measured: Mapping[str, Allowance] = field(default_factory=dict)  # for one input set, where `atol` is auto
    required: tuple[Requirement, ...] = ()
    given: tuple[PerOutput, ...] = ()  # the user's own tolerances, which a requirement does not replace

    @staticmethod
    def of(case: Case) -> Rules:
        orders = tuple(OpenOrder(names) for names in case.unordered)
        requirements.require_possible(case.require)
        if case.verify_with_softmax is not None and any(wanted.measure == "kl" for wanted in case.require):
            raise UsageError("--require kl takes a softmax itself, so it excludes --verify-with-softmax")
        rules = Rules(case.rtol, case.atol, case.int_atol, orders, case.verify_with_softmax)
        return replace(rules, required=case.require, given=(case.rtol, case.atol))

    @staticmethod
    def without_model(case: Case) -> Rules:
        if case.atol.has_auto:
            raise UsageError("--atol auto measures a model's rounding, and here there is no model; give a number")
        return Rules.of(case)

    def with_orders(self, orders: list[OpenOrder]) -> Rules:
        """Add the orders that the model leaves open, for outputs that the user has not spoken for."""
        taken = {name for order in self.orders for name in order.names}
        return replace(self, orders=(*self.orders, *(order for order in orders if taken.isdisjoint(order.names))))

    def source(self, name: str) -> ToleranceSource:
        atol = self.atol.by_name.get(name, self.atol.default)
        if atol == AUTO_ATOL:
            return "measured" if name in self.measured else "unmeasured"
        return "default" if atol is None else "given"

    def allowance(self, name: str) -> Allowance | None:
        return self.measured[name] if self.source(name) == "measured" else None

    def tolerance(self, name: str) -> Tolerance:
        if allowance := self.allowance(name):
            return Tolerance(self.rtol.of(name, 0.0), allowance.atol, self.int_atol)
        atol = self.atol.of(name, DEFAULT_ATOL)
        return Tolerance(self.rtol.of(name, DEFAULT_RTOL), DEFAULT_ATOL if atol == AUTO_ATOL else atol, self.int_atol)

    def gives_way(self, name: str, wanted: Sequence[Requirement], is_exact: bool) -> bool:
        """Whether these requirements replace the rule for elements. To count mismatches is to allow some."""
        named = any(given.default is not None or name in given.by_name for given in self.given)
        has_tolerance = bool(self.int_atol) if is_exact else named
        return any(MEASURES[own.measure].counts_elements or not has_tolerance for own in wanted)

    def require_names(self, outputs: Collection[str]) -> None:
        """A setting for an output that does not exist would be ignored in silence."""
        unordered = [name for order in self.orders for name in order.names]
        for option, names in (
            ("--rtol", self.rtol.by_name),
            ("--atol", self.atol.by_name),
            ("--unordered", unordered),
            ("--require", [wanted.output for wanted in self.required if wanted.output]),
        ):
            for name in names:
                if name not in outputs:
                    hint = suggestion(name, outputs) or f"; the outputs are {listing(outputs)}"
                    raise UsageError(f"{option}: there is no output {name!r}{hint}")


class Compared(NamedTuple):
    """One output of one input set, with what it adds to the measures over all sets."""

    result: OutputResult  # as if there were no other set
    is_sound: bool  # whether it passes, apart from its requirements
    wanted: Sequence[Requirement] = ()
    sums: Mapping[str, Array] = {}
    products: Sequence[float] = (0.0, 0.0, 0.0)

    def renamed(self, **changes: Any) -> Compared:
        return self._replace(result=replace(self.result, **changes))

    @property
    def badness(self) -> tuple[bool, float, float]:
        result = self.result
        strain = max(map(requirements.strain, result.measures), default=0.0)
        error = result.max_abs if result.by_measures or result.exact else result.tightest_atol
        if error and result.atol and result.atol_source == "measured":  # each set has a scale of its own
            error /= result.atol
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


def compare_outputs(
    reference: Values, test: Values, rules: Rules, trial: int = 0, pictures: int = 0
) -> list[OutputResult]:
    """A result for each name on either side. The first `pictures` failures also get a picture."""
    return [compared.result for compared in compare_set(reference, test, rules, trial, pictures)]


def compare_set(reference: Values, test: Values, rules: Rules, trial: int = 0, pictures: int = 0) -> list[Compared]:
    test = aligned(reference, test, rules)
    axis = rules.softmax_axis
    if axis is not None and not any(
        preparation.has_axis(t, axis) for value in reference.values() for t in tensors_in(value)
    ):
        raise UsageError(f"--verify-with-softmax: no floating-point output has an axis {axis}")
    results = []
    for name in {**reference, **test}:
        wanted = requirements.applicable(rules.required, name, reference)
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
        results.append(compared.renamed(trial=trial) if trial else compared)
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
    tolerance, allowance = rules.tolerance(name), rules.allowance(name) or Allowance()
    result = OutputResult(
        name, type=describe(reference), rtol=tolerance.rtol, atol=tolerance.atol, atol_source=rules.source(name)
    )
    try:
        pairs = list(_pairs(reference, test, ()))
    except _Unlike as unlike:
        total = sum(tensor.size for tensor in tensors_in(reference))
        if unlike.reason == "shape" and allowance.shape_tips:
            result = replace(result, max_abs=0.0, max_rel=0.0, excused=total, vacuous=True, vacuity="unstable")
        else:
            result = replace(result, passed=False, reason=unlike.reason, detail=unlike.detail, total=total)
        return Compared(result, result.passed, wanted)
    tally, drawn, softmax_skipped, excused, tensors = Tally(tolerance), None, False, 0, []
    for whole, other, path in pairs:
        left, right = as_compared(whole, rules), as_compared(other, rules)
        softmax_skipped |= (
            left is whole and rules.softmax_axis is not None and preparation.has_axis(left, rules.softmax_axis)
        )
        tensors.append((left, right))
        if allowance.loose is not None:
            right, more = excuse(left, right, allowance.loose[tally.total : tally.total + left.size], allowance)
            excused += more
        tally.add(left, right, path)
        if with_picture and tally.mismatched and drawn is None:
            drawn = error_picture.draw(left, right, tolerance)
    # The margin covers the rounding of atol + rtol * |reference|.
    tightest = round_up(tally.needed_atol * (1 + 1e-12))
    is_unbounded = allowance.loose is not None and math.isinf(allowance.loose_atol) and allowance.loose.all()
    is_drowned = allowance.atol > 0 and tally.zeros_would_pass and tally.products[1] > 0
    vacuity = "unstable" if is_unbounded or is_drowned else tally.vacuity
    result = replace(
        result,
        passed=not tally.mismatched,
        reason="values" if tally.mismatched else None,
        mismatched=tally.mismatched,
        total=tally.total,
        max_abs=tally.max_abs,
        max_rel=tally.max_rel,
        exact=not tally.inexact,
        tightest_atol=tightest if tally.inexact and math.isfinite(tightest) else None,
        cosine=cosine_of(tally.products),
        nan_share=tally.nans / max(tally.total, 1),
        vacuous=vacuity is not None,
        vacuity=vacuity,
        excused=excused,
        softmax_skipped=softmax_skipped,
        worst=[element for _, element in tally.worst],
        picture=drawn,
    )
    return _measured(result, Pair(tensors, tally.mismatched), rules, wanted, tally.products)


def _measured(
    result: OutputResult, pair: Pair, rules: Rules, wanted: Sequence[Requirement], products: Sequence[float]
) -> Compared:
    """The result by elements, with what its requirements make of it."""
    names = {own.measure for own in wanted}
    if requirements.looks_like_scores(result.name, [reference for reference, _ in pair.tensors]):
        names.add("top1")
    sums = {name: found for name in names if (found := MEASURES[name].sums(pair)) is not None}
    if "top1" in sums:
        result = replace(result, top1_agreement=MEASURES["top1"].of(sums["top1"]))
    measured = [own for own in wanted if own.measure in sums]
    is_sound = result.passed
    if rules.gives_way(result.name, measured, result.exact):
        is_sound = result.max_abs != math.inf  # a NaN or an infinity that the other side lacks
        result = replace(result, by_measures=True)
        if is_sound and not any(MEASURES[own.measure].counts_elements for own in measured):
            # These are about a tolerance that plays no part.
            vacuity = result.vacuity if not (products[1] or result.exact) else None
            result = replace(result, worst=[], picture=None, vacuous=vacuity is not None, vacuity=vacuity)
    if measured:
        measures = requirements.judged(result.name, measured, sums)
        passed = is_sound and all(own.passed for own in measures)
        result = replace(result, passed=passed, reason=None if passed else "values", measures=measures)
    return Compared(result, is_sound, wanted, sums, products)
