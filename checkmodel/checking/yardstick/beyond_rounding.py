"""What a check says about its tolerances: that one could not be measured, or that a pass hides a real error."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from checkmodel.checking.plan.plan import Plan
from checkmodel.checking.yardstick import rounding
from checkmodel.checking.yardstick.noisy_runs import byte_count
from checkmodel.checking.yardstick.rounding import Measurement, Subject
from checkmodel.tensors.tensor import Values, tensors_in, typical_size
from checkmodel.tolerance.comparison import compare_outputs
from checkmodel.values.case import AUTO_ATOL, PerOutput
from checkmodel.values.results import Notice, OutputResult
from checkmodel.values.text import listing

# Sound builds seldom differ by more than this many epsilons of an output's size, so only then is it worth measuring.
_USUAL_EPSILONS = 64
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


def beyond_rounding(
    plan: Plan,
    outputs: Sequence[OutputResult],
    pairs: Sequence[tuple[Values, Values]],
    measure: Callable[[Subject], Measurement],
) -> Iterator[Notice]:
    """For outputs that passed. `pairs` has each trial's expected and actual outputs."""
    erring = [output for output in outputs if output.max_abs and not output.exact and output.atol_source != "measured"]
    if not erring or rounding.is_beyond_judging(plan):
        return
    narrow = plan.narrow_format

    def scale_of(output: OutputResult) -> tuple[float, float]:
        value = pairs[output.trial][0][output.name]
        epsilons = [tensor.dtype.epsilon for tensor in tensors_in(value)]
        size = 1.0 if plan.rules.softmax_axis is not None else typical_size(value)
        return max(*epsilons, (narrow and narrow.epsilon) or 0), size

    scales = {(output.trial, output.name): scale_of(output) for output in erring}
    suspects = [o for o in erring if (o.max_abs or 0) > _USUAL_EPSILONS * math.prod(scales[o.trial, o.name])]
    trials = list(dict.fromkeys(output.trial for output in suspects))[:_MOST_TRIALS]
    if not trials:
        return
    expected = [pairs[trial][0] for trial in trials]
    subject = Subject(plan.model, [plan.feed.sets[trial] for trial in trials], expected, plan.rules)
    measurement = measure(subject) if sum(map(byte_count, expected)) <= _MOST_BYTES else Measurement()
    excesses: dict[str, str] = {}
    for at, trial in enumerate(trials):
        measured = measurement.allowances[at] if measurement.allowances else {}
        rules = replace(plan.rules, rtol=PerOutput(), atol=PerOutput(AUTO_ATOL), measured=measured, required=())
        strict = {output.name: output for output in compare_outputs(*pairs[trial], rules)} if measured else {}
        for output in (output for output in suspects if output.trial == trial):
            (epsilon, size_of_output), error = scales[trial, output.name], output.max_abs or 0
            if output.name in measured and not strict[output.name].passed:
                explained = f"rounding explains at most {measured[output.name].atol:.2g}"
                excesses.setdefault(output.name, f"{output.name} is off by {error:.2g}, and {explained}")
            elif output.name not in measured and error > math.sqrt(epsilon) * size_of_output:
                usual = f"rounding usually explains {_USUAL_EPSILONS * epsilon * size_of_output:.2g}"
                excesses.setdefault(output.name, f"{output.name} is off by {error:.2g}, and {usual}")
    if excesses:
        first, *others = excesses
        more = f" (also {listing(others, 3)})" if others else ""
        yield Notice("beyond-rounding", f"{excesses[first]}{more}; --atol auto judges by that")
