"""What a check says about its tolerances: that one could not be measured, or that a pass hides a real error."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from checkmodel.checking.plan.plan import Plan
from checkmodel.checking.sides.side import Side
from checkmodel.checking.trials import Ran, byte_count
from checkmodel.checking.yardstick import rounding
from checkmodel.checking.yardstick.rounding import Measurement, Subject
from checkmodel.tolerance.comparison import compare_outputs
from checkmodel.tolerance.rules import Rules
from checkmodel.tolerance.usual import Usual
from checkmodel.values.case import AUTO_ATOL, PerOutput
from checkmodel.values.results import Notice, OutputResult
from checkmodel.values.text import listing

_MOST_TRIALS, _MOST_BYTES = 3, 2**28


def unmeasured_warnings(outputs: Sequence[OutputResult], measurement: Measurement) -> Iterator[Notice]:
    lacking = [output for output in outputs if output.atol_source == "unmeasured"]
    if not lacking:
        return
    names, trials = (list(dict.fromkeys(key)) for key in zip(*((o.name, str(o.trial)) for o in lacking), strict=True))
    some = len(trials) < len({output.trial for output in outputs})
    where = f"{listing(names, 3)}{f' in trial {listing(trials, 4)}' if some else ''}"
    used = f"the ordinary tolerance (rtol {lacking[0].rtol:g}, atol {lacking[0].atol:g})"
    yield Notice("tolerance-not-measured", f"{used} is used for {where}, because {measurement.obstacle}")


def warnings(plan: Plan, rules: Rules, ran: Ran, test: Side, outputs: Sequence[OutputResult]) -> Iterator[Notice]:
    """For outputs that passed under a tolerance that was not measured."""
    erring = [output for output in outputs if output.max_abs and not output.exact and output.atol_source != "measured"]
    if not erring or rounding.is_beyond_judging(plan):
        return
    expected, narrow = ran.reference.outputs, plan.narrow_format

    def usual_for(output: OutputResult) -> Usual:
        size = 1.0 if rules.softmax_axis is not None else None
        return Usual.of(expected[output.trial][output.name], narrow.epsilon if narrow else 0.0, size)

    def unremarkable(usual: Usual) -> float:
        """In a narrow format, every deep network is beyond what is surely rounding, and would pay for measuring."""
        return usual.seldom_rounding if narrow else usual.surely_rounding

    suspects = [(own, usual) for own in erring if (own.max_abs or 0) > unremarkable(usual := usual_for(own))]
    trials = list(dict.fromkeys(output.trial for output, _ in suspects))[:_MOST_TRIALS]
    subject = Subject(
        plan.model, [ran.batch.trials[at].inputs for at in trials], [expected[at] for at in trials], rules
    )
    measurement = Measurement()
    if trials and sum(map(byte_count, subject.expected)) <= _MOST_BYTES:
        measurement = rounding.measure(plan, subject, ran.placements, only_quick=True)
    excesses: dict[str, str] = {}
    for at, trial in enumerate(trials):
        measured = measurement.allowances[at] if measurement.allowances else {}
        by_rounding = replace(rules, rtol=PerOutput(), atol=PerOutput(AUTO_ATOL), measured=measured, required=())
        actual = test.paired(expected[trial], ran.test.outputs[trial])
        strict = {own.name: own for own in compare_outputs(expected[trial], actual, by_rounding)} if measured else {}
        for output, usual in (suspect for suspect in suspects if suspect[0].trial == trial):
            name, error = output.name, output.max_abs or 0
            if name in measured and not strict[name].passed:
                explained = f"rounding explains at most {measured[name].atol:.2g}"
                excesses.setdefault(name, f"{name} is off by {error:.2g}, and {explained}")
            elif name not in measured and error > usual.surely_a_fault:
                explained = f"rounding usually explains {unremarkable(usual):.2g}"
                excesses.setdefault(name, f"{name} is off by {error:.2g}, and {explained}")
    if excesses:
        first, *others = excesses
        more = f" (also {listing(others, 3)})" if others else ""
        yield Notice("beyond-rounding", f"{excesses[first]}{more}; --atol auto judges by that")
