"""From what was measured to a status, and the warnings that a pass must not hide."""

from __future__ import annotations

import re
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from checkmodel.values.results import Notice, OutputResult, Result, Side

_TOO_NEW = re.compile(r"Opset \d+ is under development|Unsupported model IR version[^\n]*|opset \d+ is too new[^\n]*")


def _by_name(outputs: Sequence[OutputResult]) -> dict[str, list[OutputResult]]:
    trials = defaultdict(list)
    for output in outputs:
        trials[output.name].append(output)
    return trials


def output_warnings(outputs: Sequence[OutputResult]) -> Iterator[Notice]:
    for name, trials in _by_name(outputs).items():
        if all(trial.vacuous for trial in trials):
            advice = "other inputs" if trials[0].exact else "a smaller --atol, or a larger --input-value"
            yield Notice("vacuous", f"{name}: an output of all zeros would have passed; try {advice}")
        if share := max(trial.nan_share for trial in trials):
            yield Notice("nan", f"{name}: {100 * share:.3g}% of the reference is NaN")


def side_warnings(role: str, side: Side) -> Iterator[Notice]:
    if side.simulated:
        placed = side.accelerator
        share = f": it took {placed.share}" if placed else ""
        yield Notice("simulated", f"the {role} side is a simulation of NNPA's number format, not hardware{share}")
    if side.hidden_flags:
        yield Notice("hidden-flags", f"the {role} side also gets {shlex.join(side.hidden_flags)}")


def decide(result: Result, computed: bool, accelerated: Sequence[str], fail_on: Sequence[str]) -> Result:
    """`computed`: the reference was run, not supplied. `accelerated`: the sides that ask for an accelerator."""
    failure = result.failure
    idle = [reason for role in accelerated if (reason := _idle(role, getattr(result, role)))]
    if failure and failure.side == "reference":
        if too_new := _TOO_NEW.search(failure.message):
            backend = result.reference
            message = f"model {result.model} has too new an opset or IR version"
            message += f" for {backend.backend} {backend.version}" if backend else ""
            return replace(result, status="error", message=f"{message}: {too_new.group()}")
        return replace(result, status="reference-failed")
    if failure:
        # A compiler that placed nothing has answered, even where its target cannot be linked or run.
        answered = failure.unsupported and result.test and result.test.accelerator and idle
        return (
            replace(result, status="inconclusive", message=idle[-1])
            if answered
            else replace(result, status="test-failed")
        )
    if not all(output.passed for output in result.outputs):
        return replace(result, status="mismatch")
    reasons = idle
    if not result.outputs or (computed and not any(output.total for output in result.outputs)):
        reasons.append(
            "nothing was compared: " + ("every output is empty" if result.outputs else "there are no outputs")
        )
    for name, trials in _by_name(result.outputs).items():
        if computed and all(trial.nan_share == 1 for trial in trials):
            reasons.append(f"the reference's {name} is all NaN; choose valid inputs with --input-value or --inputs")
    reasons += [f"--fail-on {notice.code}: {notice.message}" for notice in result.warnings if notice.code in fail_on]
    return replace(result, status="inconclusive", message=reasons[0]) if reasons else replace(result, status="pass")


def _idle(role: str, side: Side | None) -> str | None:
    if side is None or side.accelerator is None:
        return f"the {role} side asks for NNPA, and the compiler did not say what it placed there"
    return None if side.accelerator.nodes_on else f"the {role} side asks for NNPA, but no node was placed on it"
