"""The warnings that a pass must not hide."""

from __future__ import annotations

import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence

from checkmodel.backends import choice
from checkmodel.tensors import dtypes
from checkmodel.values.results import Notice, OutputResult, SideSummary
from checkmodel.values.terms import Role, Vacuity

_VACUITIES: dict[Vacuity, str] = {
    "empty": "it is empty, so no value was compared",
    "infinite": "the reference has no finite value",
    "zeros": "an output of all zeros would have passed",
    "constant": "it is so flat that a constant would have passed",
    "unstable": "rounding alone can change all of it",
}


def by_name(outputs: Sequence[OutputResult]) -> dict[str, list[OutputResult]]:
    trials = defaultdict(list)
    for output in outputs:
        trials[output.name].append(output)
    return trials


def output_warnings(outputs: Sequence[OutputResult]) -> Iterator[Notice]:
    for name, trials in by_name(outputs).items():
        if all(trial.vacuous for trial in trials) and (vacuity := trials[0].vacuity):
            within_tolerance = vacuity in ("zeros", "constant") and not trials[0].exact
            is_chosen = within_tolerance and trials[0].atol_source != "measured"
            advice = "a smaller tolerance, or a larger --input-value" if is_chosen else "other inputs"
            yield Notice("vacuous", f"{name}: {_VACUITIES[vacuity]}; try {advice}")
        elif 2 * (unstable := sum(trial.vacuity == "unstable" for trial in trials)) >= len(trials):
            yield Notice("vacuous", f"{name}: in {unstable} of {len(trials)} trials, {_VACUITIES['unstable']}")
        if share := max(trial.nan_share for trial in trials):
            yield Notice("nan", f"{name}: {100 * share:.3g}% of the reference is NaN")
        if any(trial.softmax_skipped for trial in trials):
            message = f"{name} is compared without --verify-with-softmax, because that axis has one element"
            yield Notice("option-unused", message)


def side_warnings(role: Role, side: SideSummary) -> Iterator[Notice]:
    if side.simulated and side.emulated:
        name, took = (placed.name, f": it took {placed.share}") if (placed := side.accelerator) else ("accelerator", "")
        what = f"runs the compiler's code on an emulated {name}, whose arithmetic is a model"
        yield Notice("simulated", f"the {role} side {what}, not hardware{took}")
    elif side.simulated and (placed := side.accelerator):
        what = f"a simulation of {placed.name}'s number format"
        yield Notice("simulated", f"the {role} side is {what}, not hardware: it took {placed.share}")
    elif side.simulated:
        yield Notice("simulated", f"the {role} side is a simulation, not hardware")
    yield from _precision_warnings(role, side)
    if side.hidden_flags:
        yield Notice("hidden-flags", f"the {role} side also gets {shlex.join(side.hidden_flags)}")


def _precision_warnings(role: Role, side: SideSummary) -> Iterator[Notice]:
    for declared, used in side.precision.items():
        asked, got = dtypes.BY_NAME.get(declared), dtypes.BY_NAME.get(used)
        if not (asked and got and asked.inexact):
            continue
        what = f"the {role} side computes some or all {declared} nodes in {used}"
        # bfloat16 has the range of float32, so beside float16 it is both wider and narrower.
        if got.bits > asked.bits or (declared, used) == ("float16", "bfloat16"):
            hidden = "overflow and rounding do" if declared == "float16" else "rounding does"
            option = "--ref-backend" if role == "reference" else "--test-backend"
            advice = f"{option} {choice.ORACLE.backend} computes in {declared}"
            yield Notice("precision-widened", f"{what}, so {declared}'s {hidden} not show there; {advice}")
        if got.epsilon > asked.epsilon:
            yield Notice("precision-narrowed", what)
