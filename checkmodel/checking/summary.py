"""From all that the loop has seen to a result that only lacks its verdict."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from checkmodel.checking.sides.side import Side
from checkmodel.checking.sources.source import Source
from checkmodel.checking.trials import Ran
from checkmodel.checking.verdict import Demands
from checkmodel.checking.warnings import side_warnings
from checkmodel.checking.yardstick.yardstick import Yardstick
from checkmodel.execution.runner import no_news
from checkmodel.execution.timing import speedup_of
from checkmodel.tolerance.totals import Totals
from checkmodel.values.results import Notice, OutputResult, Result, SideSummary
from checkmodel.values.terms import Reason
from checkmodel.values.text import listing


class Saved(NamedTuple):
    folder: str | None = None
    warnings: Sequence[Notice] = ()


def save_nothing(ran: Ran, reference: Side, summary: SideSummary) -> Saved:
    return Saved()


@dataclass(frozen=True)
class Context:
    """What only the caller of the loop knows."""

    heading: Result = field(default_factory=lambda: Result("error"))  # with the model's name, and earlier warnings
    fail_on: Sequence[str] = ()
    allow: Sequence[str] = ()
    by_chance: Mapping[str, Sequence[Reason]] = field(default_factory=dict)
    is_excerpt: bool = False  # a part of a data set fails wherever a sample does
    save: Callable[[Ran, Side, SideSummary], Saved] = save_nothing  # the reference
    announce: Callable[[str], None] = no_news  # a failure that is certain while other sets still run
    see: Callable[[Ran], None] = lambda ran: None  # each batch, once it has run


NO_CONTEXT = Context()


def _earlier_mismatches(outputs: Sequence[OutputResult], ran: Ran, source: Source) -> Iterator[Notice]:
    end = ran.batch.start + 1 if ran.batch.step else (ran.failure and ran.failure.trial) or 0
    sets = source.input_sets if ran.batch.step else ran.batch.trials
    if wrong := [output for output in outputs if not output.passed and output.trial < end]:
        names = listing(dict.fromkeys(output.name for output in wrong), 3)
        trials = dict.fromkeys(f"{output.trial} ({sets[output.trial].name})" for output in wrong)
        largest = max((output.max_abs or 0 for output in wrong), default=0)
        by = f", by up to {largest:.3g}" if largest else ""
        yield Notice("earlier-mismatch", f"before that failure, {names} differed in trial {listing(trials, 4)}{by}")


def sum_up(
    source: Source,
    reference: Side,
    test: Side,
    yardstick: Yardstick,
    totals: Totals,
    ran: Ran,
    sets: Ran,
    context: Context,
) -> tuple[Result, Demands]:
    """`ran` is the last batch, and `sets` the last that is no step."""
    figures, found_before = totals.figures(each_alone=context.is_excerpt), []
    if ran.failure:  # the figures of the sets before it would pass for the whole
        found_before = [] if ran.batch.samples else list(_earlier_mismatches(figures.outputs, ran, source))
        totals = Totals(yardstick.rules)
        figures = totals.figures()
    ours, theirs = reference.summary(), test.summary()
    saved = Saved() if ran.reference.failure else context.save(sets, reference, ours)
    steps = yardstick.steps.results(all(own.passed for own in figures.measures), ran.failure)
    warnings = [
        *context.heading.warnings,
        *source.warnings,
        *reference.notices(),
        *test.notices(),
        *saved.warnings,
        *found_before,
        *(yardstick.warnings(reference) if figures.outputs else ()),
        *totals.warnings(),
        *side_warnings("reference", ours),
        *side_warnings("test", theirs),
    ]
    result = replace(
        context.heading,
        reference=ours,
        test=theirs,
        inputs=source.describe_inputs(),
        input_sets=source.input_sets,
        reached=source.reached,
        not_reached=[*source.not_reached, *source.left_out],
        outputs=figures.outputs,
        measures=figures.measures,
        samples=figures.samples,
        margins=figures.margins,
        tolerance_used=max((margin.used for margin in figures.margins), default=None),
        failure=ran.failure,
        warnings=list(dict.fromkeys(warnings)),
        saved_reference=saved.folder,
        tolerance=yardstick.method,
        passing_atol=yardstick.passing_atol,
        ignored_outputs=list(yardstick.ignored),
        speedup=speedup_of(ours.timing, theirs.timing) if context.heading.timed else None,
        steps=steps,
        first_failing_step=next((step.index for step in steps if not step.passed), None),
        state=dict(source.state),
        first_other_token=yardstick.steps.first_other_token,
    )
    reading = ran.reference.reading
    demands = Demands(
        devices={side.role: side.device for side in (reference, test) if side.device},
        fail_on=context.fail_on,
        allow=context.allow,
        by_chance=context.by_chance,
        unmeasured=totals.unmeasured(),
        too_new=reading.words if reading.meaning == "too-new" else None,
    )
    return result, demands
