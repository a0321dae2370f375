"""Comparing two sets of named outputs."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace

from checkmodel.compare import picture, prepare
from checkmodel.compare.tally import Tally, Tolerance
from checkmodel.tensors.tensor import Tensor, Value, Values, describe, tensors_in
from checkmodel.values.case import DEFAULT_ATOL, DEFAULT_RTOL, Case, PerOutput
from checkmodel.values.errors import UsageError
from checkmodel.values.ports import OpenOrder
from checkmodel.values.results import OutputResult
from checkmodel.values.terms import Reason
from checkmodel.values.text import listing, round_up, suggestion

Path = tuple[int | str, ...]


@dataclass(frozen=True)
class Rules:
    rtol: PerOutput = field(default_factory=PerOutput)
    atol: PerOutput = field(default_factory=PerOutput)
    int_atol: int = 0
    orders: tuple[OpenOrder, ...] = ()
    softmax_axis: int | None = None

    @staticmethod
    def of(case: Case) -> Rules:
        orders = tuple(OpenOrder(names) for names in case.unordered)
        return Rules(case.rtol, case.atol, case.int_atol, orders, case.verify_with_softmax)

    def with_orders(self, orders: list[OpenOrder]) -> Rules:
        """Add the orders that the model leaves open, for outputs that the user has not spoken for."""
        taken = {name for order in self.orders for name in order.names}
        return replace(self, orders=(*self.orders, *(order for order in orders if taken.isdisjoint(order.names))))

    def tolerance(self, name: str) -> Tolerance:
        return Tolerance(self.rtol.of(name, DEFAULT_RTOL), self.atol.of(name, DEFAULT_ATOL), self.int_atol)

    def require_names(self, outputs: Collection[str]) -> None:
        """A setting for an output that does not exist would be ignored in silence."""
        unordered = [name for order in self.orders for name in order.names]
        for option, names in (
            ("--rtol", self.rtol.by_name),
            ("--atol", self.atol.by_name),
            ("--unordered", unordered),
        ):
            for name in names:
                if name not in outputs:
                    hint = suggestion(name, outputs) or f"; the outputs are {listing(outputs)}"
                    raise UsageError(f"{option}: there is no output {name!r}{hint}")


class _Unlike(Exception):
    def __init__(self, reason: Reason, path: Path, reference: str, test: str) -> None:
        self.reason = reason
        self.detail = f"{f'at {list(path)}, ' if path else ''}the reference has {reference} and the test has {test}"


def compare_outputs(
    reference: Values, test: Values, rules: Rules, trial: int = 0, pictures: int = 0
) -> list[OutputResult]:
    """A result for each name on either side. The first `pictures` failures also get a picture."""
    test = dict(test)
    for order in rules.orders:
        test.update(prepare.align(reference, test, order))
    axis = rules.softmax_axis
    if axis is not None and not any(
        prepare.has_axis(t, axis) for value in reference.values() for t in tensors_in(value)
    ):
        raise UsageError(f"--verify-with-softmax: no floating-point output has an axis {axis}")
    results = []
    for name in {**reference, **test}:
        if name in reference and name in test:
            result = _compare(name, reference[name], test[name], rules, pictures > 0)
            if result.picture:
                pictures -= 1
        else:
            reason: Reason = "missing" if name in reference else "extra"
            lacking = "test" if name in reference else "reference"
            found = describe(reference.get(name, test.get(name)))
            result = OutputResult(
                name, passed=False, reason=reason, type=found, detail=f"the {lacking} has no such output"
            )
        results.append(replace(result, trial=trial))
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


def _compare(name: str, reference: Value, test: Value, rules: Rules, with_picture: bool) -> OutputResult:
    tolerance = rules.tolerance(name)
    result = OutputResult(name, type=describe(reference), rtol=tolerance.rtol, atol=tolerance.atol)
    try:
        pairs = list(_pairs(reference, test, ()))
    except _Unlike as unlike:
        total = sum(tensor.size for tensor in tensors_in(reference))
        return replace(result, passed=False, reason=unlike.reason, detail=unlike.detail, total=total)
    tally, drawn, softmax_skipped = Tally(tolerance), None, False
    for left, right, path in pairs:
        if rules.softmax_axis is not None and prepare.has_axis(left, rules.softmax_axis):
            if left.shape[rules.softmax_axis] == 1:  # a softmax would turn any value into 1
                softmax_skipped = True
            else:
                left, right = prepare.softmax(left, rules.softmax_axis), prepare.softmax(right, rules.softmax_axis)
        tally.add(left, right, path)
        if with_picture and tally.mismatched and drawn is None:
            drawn = picture.draw(left, right, tolerance)
    # The margin covers the rounding of atol + rtol * |reference|.
    tightest = round_up(tally.needed_atol * (1 + 1e-12))
    return replace(
        result,
        passed=not tally.mismatched,
        reason="values" if tally.mismatched else None,
        mismatched=tally.mismatched,
        total=tally.total,
        max_abs=tally.max_abs,
        max_rel=tally.max_rel,
        exact=not tally.inexact,
        tightest_atol=tightest if tally.inexact and math.isfinite(tightest) else None,
        cosine=tally.cosine,
        top1_agreement=tally.rows_agreeing / tally.rows if tally.rows else None,
        nan_share=tally.nans / max(tally.total, 1),
        vacuous=tally.vacuity is not None,
        vacuity=tally.vacuity,
        softmax_skipped=softmax_skipped,
        worst=[element for _, element in tally.worst],
        picture=drawn,
    )
