"""--bisect-for: whether a check fails as an earlier one did."""

from __future__ import annotations

from checkmodel.values.endings import comparable_with, ending_of
from checkmodel.values.results import Result
from checkmodel.values.terms import BisectVerdict

_SPREAD = 10.0  # errors that are further apart than this are taken for two faults


def bisect_verdict(result: Result, sought: Result) -> BisectVerdict:
    if result.passed:
        return "good"
    before = ending_of(sought)
    now = comparable_with(before, result)
    errors = [max((extent.error or 0 for extent in side.outputs.values()), default=0) for side in (now, before)]
    is_as_large = max(errors) <= _SPREAD * min(errors)
    return "bad" if now.is_like(before) and (is_as_large or _same_few_differ(result, sought)) else "skip"


def _same_few_differ(result: Result, sought: Result) -> bool:
    """Elements that are never written hold other values in each run, but there are always as many."""
    now, before = (
        [(output.mismatched, output.total) for output in side.outputs if not output.passed] for side in (result, sought)
    )
    return now == before and all(2 * mismatched <= total for mismatched, total in now)
