"""The only place that chooses the status of a check."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from checkmodel.values.results import Doubt, Result
from checkmodel.values.terms import Reason, Role
from checkmodel.values.text import listing


@dataclass(frozen=True)
class Demands:
    """What a pass needs besides outputs that agree."""

    devices: Mapping[Role, str] = field(default_factory=dict)  # each must get a node
    fail_on: Sequence[str] = ()
    allow: Sequence[str] = ()
    by_chance: Mapping[str, Sequence[Reason]] = field(default_factory=dict)  # how sound outputs may differ
    unmeasured: str | None = None  # why a requirement has no value
    interruption: str | None = None  # what to say of it
    too_new: str | None = None  # the reference's complaint, if the model's opset or IR version is beyond it


def verdict(result: Result, demands: Demands) -> Result:
    failure, idle = result.failure, list(_idle_devices(result, demands))
    if demands.interruption:
        wrong = len({output.trial for output in result.outputs if not output.passed})
        wrong = sum(not step.passed for step in result.steps) or wrong
        message = f"{demands.interruption}, of which {wrong or 'none'} failed"
        return replace(result, status="mismatch" if wrong else "error", message=message)
    if demands.too_new is not None and result.reference:
        backend = f"{result.reference.backend} {result.reference.version}"
        message = f"model {result.model} has too new an opset or IR version for {backend}: {demands.too_new}"
        return replace(result, status="error", message=message)
    if failure and failure.side == "reference":
        return replace(result, status="reference-failed")
    if failure and failure.unsupported and result.test and result.test.accelerator and idle:
        # A compiler that placed nothing has answered, even where its target cannot be linked or run.
        return replace(result, status="inconclusive", message=idle[-1])
    if failure:
        return replace(result, status="test-failed")
    differences = [(output.name, output.reason) for output in result.outputs if not output.passed]
    differences += [(measure.output, "values") for measure in result.measures if not measure.passed]
    if any(reason not in demands.by_chance.get(name, ()) for name, reason in differences):
        return replace(result, status="mismatch")
    if differences:
        result = _with_doubt_of_chance(result, [name for name, _ in differences])
    reason = next(iter([*idle, *_doubts(result, demands)]), None)
    return replace(result, status="inconclusive", message=reason) if reason else replace(result, status="pass")


def _with_doubt_of_chance(result: Result, names: Sequence[str]) -> Result:
    """Its words are the last line even of a pass, since the outputs do not agree."""
    message = f"the difference in {listing(dict.fromkeys(names), 3)} may be chance: the sides draw other random numbers"
    others = [notice for notice in result.warnings if notice.code != "random-operators"]
    warnings = [*others, Doubt("random-operators", message)]
    return replace(result, message=message, warnings=warnings, margins=[], tolerance_used=None)  # none decides


def _idle_devices(result: Result, demands: Demands) -> Iterator[str]:
    for role, device in demands.devices.items():
        side = result.reference if role == "reference" else result.test
        if side is None or side.accelerator is None:
            yield f"the {role} side asks for {device}, and the compiler did not say what it placed there"
        elif not side.accelerator.nodes_on:
            yield f"the {role} side asks for {side.accelerator.name}, but no node was placed on it"


def _doubts(result: Result, demands: Demands) -> Iterator[str]:
    if not result.outputs:
        cause = "--ignore-output matches every output" if result.ignored_outputs else "there are no outputs"
        yield f"nothing was compared: {cause}"
    if demands.unmeasured:
        yield demands.unmeasured
    for notice in result.warnings:
        if notice.code in demands.fail_on:
            overruled = ", which overrules --allow" if notice.code in demands.allow else ""
            yield f"--fail-on {notice.code}{overruled}: {notice.message}"
        elif isinstance(notice, Doubt) and notice.code not in demands.allow:
            yield f"{notice.message} (--allow {notice.code} accepts that)"
