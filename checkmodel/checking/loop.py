"""The one loop. Every way to check is a choice of its source, its sides and its yardstick."""

from __future__ import annotations

from dataclasses import dataclass

from checkmodel.checking.sides.side import Side
from checkmodel.checking.sides.stored import ReplayedSide
from checkmodel.checking.sources.source import GivenSource, Source
from checkmodel.checking.summary import NO_CONTEXT, Context, sum_up
from checkmodel.checking.trials import Batch, Ran, Trial
from checkmodel.checking.verdict import verdict
from checkmodel.checking.yardstick.yardstick import Yardstick
from checkmodel.execution.requests import Outcome
from checkmodel.system.background import Background
from checkmodel.tolerance.comparison import Compared
from checkmodel.tolerance.rules import Rules
from checkmodel.tolerance.totals import Totals
from checkmodel.values.results import Result


@dataclass(frozen=True)
class Evidence:
    """A result, with what a diagnosis and --print-output need. Of a data set, only the last batch is kept."""

    result: Result
    source: Source
    yardstick: Yardstick
    ran: Ran
    compared: list[list[Compared]]  # by trial


def run_check(
    source: Source, reference: Side, test: Side, yardstick: Yardstick, context: Context = NO_CONTEXT
) -> Evidence:
    totals, ran, compared = Totals(yardstick.rules, source.data_set), Ran(), []
    while batch := source.next_batch(reference):
        ran = source.review(_run_both(batch, reference, test, yardstick))
        compared = [] if ran.failure else yardstick.judge(ran, test, totals)
    result, demands = sum_up(source, reference, test, yardstick, totals, ran, context)
    return Evidence(verdict(result, demands), source, yardstick, ran, compared)


def _run_both(batch: Batch, reference: Side, test: Side, yardstick: Yardstick) -> Ran:
    """The test side runs on this thread, while another runs the reference and then measures its rounding."""
    early = None if reference.runs_beside_another else reference.run(batch)

    def expect() -> Outcome:
        expected = early or reference.run(batch)
        yardstick.look_ahead(batch, expected)
        return expected

    if early and not yardstick.looks_ahead:
        return Ran(batch, early, test.run(batch))
    expecting = Background(expect)
    actual = test.run(batch)
    return Ran(batch, expecting.result(), actual)


def replay(reference: Outcome, test: Outcome, rules: Rules) -> Result:
    """The check of one input set on which both sides have already run."""
    sides = ReplayedSide("reference", reference), ReplayedSide("test", test)
    return run_check(GivenSource([Trial("replayed", {})]), *sides, Yardstick(rules)).result
