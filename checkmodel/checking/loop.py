"""The one loop. Every way to check is a choice of its source, its sides and its yardstick."""

from __future__ import annotations

import functools
import signal
from collections.abc import Iterator
from dataclasses import dataclass, replace

from checkmodel.checking.sides.side import Side
from checkmodel.checking.sides.stored import ReplayedSide
from checkmodel.checking.sources.source import GivenSource, Source
from checkmodel.checking.summary import NO_CONTEXT, Context, save_nothing, sum_up
from checkmodel.checking.trials import Batch, Ran, Trial
from checkmodel.checking.verdict import verdict
from checkmodel.checking.yardstick.yardstick import Yardstick
from checkmodel.execution.requests import Outcome
from checkmodel.system.background import Background
from checkmodel.tolerance.comparison import Compared
from checkmodel.tolerance.rules import Rules
from checkmodel.tolerance.totals import Totals
from checkmodel.values.errors import Interrupted
from checkmodel.values.results import Result
from checkmodel.values.text import count, listing

_PATIENCE_SECONDS = 2.0  # judging may load a model, so quick sides are judged only once

_Run = Outcome | Background[Outcome]


@dataclass(frozen=True)
class Evidence:
    """A result, with what a diagnosis and --print-output need. Of a data set, only the last batch is kept."""

    result: Result
    source: Source
    yardstick: Yardstick
    ran: Ran
    compared: list[list[Compared]]  # by trial
    step: Ran | None = None  # the one at which a side failed, or else the first that is wrong, or else the worst


def run_check(
    source: Source, reference: Side, test: Side, yardstick: Yardstick, context: Context = NO_CONTEXT
) -> Evidence:
    totals, ran, compared = Totals(yardstick.rules, source.data_set), Ran(), list[list[Compared]]()
    sets, of_sets = ran, compared  # the last batch that is no step
    if source.tries_inputs:
        test.start_loading(after=reference.start_loading())
    try:
        running = _start(source, reference, test)
        while running:
            batch, runs = running
            totals, compared = Totals(yardstick.rules, source.data_set) if batch.is_first else totals, []
            for so_far, is_over in _follow(batch, runs):
                ran = source.review(so_far) if is_over else so_far
                if is_over and batch.step:  # the sides need not wait while a step is judged
                    running = _start(source, reference, test)
                if (part := _unjudged(ran, reference, test, len(compared))) is not None:
                    compared += (latest := yardstick.judge(part, test, totals))
                    if not is_over:
                        _announce(context, part.batch, latest, len(batch.trials))
            context.see(ran)
            if not batch.step:
                sets, of_sets, running = ran, compared, _start(source, reference, test)
    except KeyboardInterrupt as interrupt:
        if not (compared or yardstick.steps.most_telling) or ran.batch.samples:
            raise
        unsaved = replace(context, save=save_nothing)
        result, demands = sum_up(source, reference, test, yardstick, totals, Ran(), Ran(), unsaved)
        done = count(len(result.steps), "step") if ran.batch.step else f"{len(compared)} of {_sets_in(ran.batch)}"
        result = verdict(result, replace(demands, interruption=f"interrupted after {done}"))
        raise Interrupted(getattr(interrupt, "signal", signal.SIGINT), result) from interrupt
    finally:
        yardstick.close()
    result, demands = sum_up(source, reference, test, yardstick, totals, ran, sets, context)
    step = ran if ran.failure and ran.batch.step else yardstick.steps.most_telling
    return Evidence(verdict(result, demands), source, yardstick, sets, [] if ran.failure else of_sets, step)


def _sets_in(batch: Batch) -> str:
    return count(len(batch.trials), "input set")


def _start(source: Source, reference: Side, test: Side) -> tuple[Batch, list[_Run]] | None:
    """The next batch, on both sides."""
    if (batch := source.next_batch(reference)) is None:
        return None
    # A side that may not have a thread of its own, such as a callable or a timed one, has this one to itself.
    return batch, [
        Background(functools.partial(side.run, batch)) if side.runs_beside_another else side.run(batch)
        for side in (reference, test)
    ]


def _follow(batch: Batch, runs: list[_Run]) -> Iterator[tuple[Ran, bool]]:
    """What the sides have so far, now and then while they are slow; and at last all of it, with True."""
    for run in runs:
        while isinstance(run, Background) and not run.is_done_within(_PATIENCE_SECONDS):
            yield Ran(batch, _outcome_so_far(runs[0]), _outcome_so_far(runs[1])), False
    yield Ran(batch, _outcome_so_far(runs[0]), _outcome_so_far(runs[1])), True


def _outcome_so_far(run: _Run) -> Outcome:
    if isinstance(run, Outcome):
        return run
    return Outcome() if run.is_alive() else run.result()


def _unjudged(ran: Ran, reference: Side, test: Side, judged: int) -> Ran | None:
    """The next trials that both sides have finished. Those before a failure count too."""
    ours, theirs = (
        outcome if outcome.outputs else side.finished()
        for side, outcome in ((reference, ran.reference), (test, ran.test))
    )
    finished = min(len(ours.outputs), len(theirs.outputs), len(ran.batch.trials))
    if failure := ran.failure:
        finished = 0 if ran.batch.samples else min(finished, failure.trial or 0)
    return Ran(ran.batch, ours, theirs).part(judged, finished) if finished > judged else None


def _announce(context: Context, part: Batch, compared: list[list[Compared]], total: int) -> None:
    for number, (trial, outputs) in enumerate(zip(part.trials, compared, strict=True), part.start + 1):
        if wrong := [own.result.name for own in outputs if not own.is_sound]:
            context.announce(f"set {number} of {total} ({trial.name}) has failed in {listing(wrong, 3)}")


def replay(reference: Outcome, test: Outcome, rules: Rules) -> Result:
    """The check of one input set on which both sides have already run."""
    sides = ReplayedSide("reference", reference), ReplayedSide("test", test)
    return run_check(GivenSource([Trial("replayed", {})]), *sides, Yardstick(rules)).result
