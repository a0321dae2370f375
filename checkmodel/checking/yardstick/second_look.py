"""A look at a verdict under the user's own tolerance, by rounding alone.

It tells a failure that is only rounding, and a pass that hides a real error.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence

from checkmodel.checking.trials import Ran, byte_count
from checkmodel.checking.yardstick.gauge import Gauge
from checkmodel.tolerance.comparison import Compared
from checkmodel.tolerance.rules import Rules
from checkmodel.tolerance.usual import Usual
from checkmodel.values.results import Notice, OutputResult
from checkmodel.values.text import listing

_MOST_FAILED_SETS, _MOST_PASSED_SETS, _MOST_BYTES = 16, 3, 2**28
_HOPELESS = 0.5  # of an output's size

ByRounding = Callable[[int], list[Compared]]  # a set's outputs under rounding alone, by its place in the batch


class SecondLook:
    def __init__(self, gauge: Gauge, rules: Rules) -> None:
        self._gauge, self._rules = gauge, rules
        self._failed_sets = self._passed_sets = 0
        self._has_a_fault = False
        self._failed: dict[str, None] = {}
        self._needed: dict[str, float] = {}
        self._excesses: dict[str, str] = {}

    @property
    def passing_atol(self) -> dict[str, float]:
        """For each output that failed, if rounding explains all that was looked at."""
        return {} if self._has_a_fault else {name: self._needed[name] for name in self._failed}

    def warnings(self) -> Iterator[Notice]:
        if self._excesses and not (self._failed or self._has_a_fault):
            first, *others = self._excesses
            more = f" (also {listing(others, 3)})" if others else ""
            yield Notice("beyond-rounding", f"{self._excesses[first]}{more}; without --atol and --rtol it would fail")

    def add(self, ran: Ran, compared: Sequence[list[Compared]], by_rounding: ByRounding) -> None:
        results = [[own.result for own in outputs if not own.result.by_measures] for outputs in compared]
        self._has_a_fault |= any(own.result.by_measures and not own.result.passed for one in compared for own in one)
        for trial, outputs in zip(ran.batch.trials, results, strict=True):
            for own in outputs:
                # Beside an rtol, a new atol would make a whole rule, which rounding no longer adds to.
                loses_rounding = own.atol_source != "given" and (self._rules.holds_in_every_set or not trial.is_added)
                if not own.passed or loses_rounding:
                    self._needed[own.name] = max(self._needed.get(own.name, 0.0), own.tightest_atol or 0.0)
        failures = {at: failed for at, one in enumerate(results) if (failed := [own for own in one if not own.passed])}
        if failures:
            self._explain(ran, failures, by_rounding)
        elif not (self._failed or self._has_a_fault):
            self._find_excesses(ran, results, by_rounding)

    def _usual(self, ran: Ran, at: int, name: str) -> Usual:
        size = None if self._rules.softmax_axis is None else 1.0
        return Usual.of(ran.reference.outputs[at][name], self._rules.narrow_epsilon or 0.0, size)

    def _explain(self, ran: Ran, failures: dict[int, list[OutputResult]], by_rounding: ByRounding) -> None:
        def may_be_rounding(at: int, own: OutputResult) -> bool:
            if own.rule == "rounding" or own.reason != "values" or own.tightest_atol is None:
                return False
            return at != min(failures) or (own.max_abs or 0) <= _HOPELESS * self._usual(ran, at, own.name).size

        self._failed |= dict.fromkeys(own.name for failed in failures.values() for own in failed)
        self._has_a_fault |= not all(may_be_rounding(at, own) for at, failed in failures.items() for own in failed)
        if self._has_a_fault:
            return
        places = list(failures)[: _MOST_FAILED_SETS - self._failed_sets]
        self._failed_sets += len(places)
        for group in (places[:1], places[1:]):  # a fault usually shows in the first
            if self._has_a_fault:
                break
            for at, found in self._judged(ran, group, by_rounding).items():
                explained = {
                    own.name
                    for own in found
                    if own.passed and own.atol_source == "measured" and (at != places[0] or own.vacuity != "unstable")
                }
                self._has_a_fault |= any(own.name not in explained for own in failures[at])

    def _find_excesses(self, ran: Ran, results: list[list[OutputResult]], by_rounding: ByRounding) -> None:
        def stands_out(at: int, own: OutputResult) -> bool:
            """In a narrow format, every deep network is beyond what is surely rounding, and would pay for measuring."""
            if own.rule == "rounding" or own.exact or not own.max_abs or math.isinf(own.max_abs):
                return False
            usual = self._usual(ran, at, own.name)
            return own.max_abs > (usual.seldom_rounding if self._rules.narrow_epsilon else usual.surely_rounding)

        room = _MOST_PASSED_SETS - self._passed_sets
        suspects = {at: [own.name for own in one if stands_out(at, own)] for at, one in enumerate(results) if room}
        places = [at for at in suspects if suspects[at] and byte_count(ran.reference.outputs[at]) <= _MOST_BYTES][:room]
        self._passed_sets += len(places)
        for at, found in self._judged(ran, places, by_rounding).items():
            is_measured = self._gauge.measured(ran.batch.trials[at]) is not None
            for own in (own for own in found if own.name in suspects[at] and not own.passed):
                error = own.max_abs or 0
                if is_measured and own.atol_source == "measured":
                    explained = "explains less" if error <= (own.atol or 0) else f"explains at most {own.atol:.2g}"
                elif error > (usual := self._usual(ran, at, own.name)).surely_a_fault:
                    explained = f"usually explains {usual.seldom_rounding:.2g}"
                else:
                    continue
                self._excesses.setdefault(own.name, f"{own.name} is off by {error:.2g}, and rounding {explained}")

    def _judged(self, ran: Ran, places: list[int], by_rounding: ByRounding) -> dict[int, list[OutputResult]]:
        found = {at: [own.result for own in by_rounding(at)] for at in places}
        doubtful = [at for at in places if not all(own.passed for own in found[at])]
        self._gauge.measure(ran, doubtful, only_quick=True)
        return found | {at: [own.result for own in by_rounding(at)] for at in doubtful}
