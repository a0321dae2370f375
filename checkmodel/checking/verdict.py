"""From what was measured to a status, and the warnings that a pass must not hide."""

from __future__ import annotations

import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from checkmodel.checking.precision import precision_warnings
from checkmodel.values.results import Notice, OutputResult, Result, SideSummary
from checkmodel.values.terms import Role, Vacuity

_VACUITIES: dict[Vacuity, str] = {
    "empty": "it is empty, so no value was compared",
    "infinite": "the reference has no finite value",
    "zeros": "an output of all zeros would have passed",
    "constant": "it is so flat that a constant would have passed",
    "unstable": "rounding alone can change all of it",
}


@dataclass(frozen=True)
class Demands:
    """What a pass needs besides outputs that agree."""

    is_computed: bool = True  # a reference that was run, and not supplied, must give something to compare
    devices: Mapping[Role, str] = field(default_factory=dict)  # each must get a node
    fail_on: Sequence[str] = ()
    unmeasured: str | None = None  # why a requirement has no value


def _by_name(outputs: Sequence[OutputResult]) -> dict[str, list[OutputResult]]:
    trials = defaultdict(list)
    for output in outputs:
        trials[output.name].append(output)
    return trials


def output_warnings(outputs: Sequence[OutputResult]) -> Iterator[Notice]:
    for name, trials in _by_name(outputs).items():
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
    yield from precision_warnings(role, side)
    if side.hidden_flags:
        yield Notice("hidden-flags", f"the {role} side also gets {shlex.join(side.hidden_flags)}")


def decide(result: Result, demands: Demands, too_new: str | None = None) -> Result:
    """`too_new` is the reference's complaint, if the model's opset or IR version is beyond it."""
    failure, idle = result.failure, list(_idle_devices(result, demands))
    if too_new is not None and result.reference:
        backend = f"{result.reference.backend} {result.reference.version}"
        message = f"model {result.model} has too new an opset or IR version for {backend}: {too_new}"
        return replace(result, status="error", message=message)
    if failure and failure.side == "reference":
        return replace(result, status="reference-failed")
    if failure and failure.unsupported and result.test and result.test.accelerator and idle:
        # A compiler that placed nothing has answered, even where its target cannot be linked or run.
        return replace(result, status="inconclusive", message=idle[-1])
    if failure:
        return replace(result, status="test-failed")
    if not all(part.passed for parts in (result.outputs, result.measures) for part in parts):
        return replace(result, status="mismatch")
    reason = next(iter([*idle, *_doubts(result, demands)]), None)
    return replace(result, status="inconclusive", message=reason) if reason else replace(result, status="pass")


def _idle_devices(result: Result, demands: Demands) -> Iterator[str]:
    for role, device in demands.devices.items():
        side = result.reference if role == "reference" else result.test
        if side is None or side.accelerator is None:
            yield f"the {role} side asks for {device}, and the compiler did not say what it placed there"
        elif not side.accelerator.nodes_on:
            yield f"the {role} side asks for {side.accelerator.name}, but no node was placed on it"


def _doubts(result: Result, demands: Demands) -> Iterator[str]:
    if not result.outputs:
        yield "nothing was compared: there are no outputs"
    elif demands.is_computed and not any(output.total for output in result.outputs):
        yield "nothing was compared: every output is empty"
    for name, trials in _by_name(result.outputs).items():
        if demands.is_computed and all(trial.nan_share == 1 for trial in trials):
            yield f"the reference's {name} is all NaN; choose valid inputs with --input-value or --inputs"
    if demands.unmeasured:
        yield demands.unmeasured
    for notice in result.warnings:
        if notice.code in demands.fail_on:
            yield f"--fail-on {notice.code}: {notice.message}"
