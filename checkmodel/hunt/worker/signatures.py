"""What makes two alarms one bug: the pass that commits it, and what that pass fails to look at."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from checkmodel.backends.api import Backend
from checkmodel.diagnose.experiments.observations import failure_signature
from checkmodel.graph import walk
from checkmodel.hunt.generator.mutators.edits import leading_edit
from checkmodel.hunt.worker.screening import Screen, Screened, sort_of
from checkmodel.system.files import value_digest
from checkmodel.values.endings import ending_of
from checkmodel.values.results import Culprit, Result

LOSS = "precision-loss"
_QUOTED_OPERATION = re.compile(r"'([a-z]+\.[\w.]+)'")  # of a compiler's IR, and no name of the model's


def operators_of(alarm: Screened) -> str:
    return _operators(node.op_type for node in walk.all_nodes(alarm.built.flat))


def _operators(names: Iterable[str]) -> str:
    return "+".join(sorted(set(names) - {"Constant"}))


def _words(alarm: Screened) -> tuple[str, ...]:
    """Of its failure, without the model's names and numbers."""
    assert alarm.failure
    # A compiler quotes names, and there one such as `shape` must not take a word out of its sentence.
    nodes = () if alarm.failure.stage == "compile" else walk.all_nodes(alarm.built.proto)
    names = {name for node in nodes for name in (node.op_type, *node.input, *node.output)}
    cause = ending_of(Result("test-failed", failure=alarm.failure)).how.partition(": ")[2]
    message = _QUOTED_OPERATION.sub(r"\1", cause)
    return failure_signature(replace(alarm.failure, symptom="error", message=message), names)[2:]


def _kernels_of(backend: Backend) -> str | None:
    """The name of its device, if that has kernels of its own."""
    device = backend.describe_device()
    return device.name if device and device.has_own_kernels else None


def is_telling(alarm: Screened, backend: Backend) -> bool:
    """Whether a compiler or a device has said what is wrong, as in an assertion, or a guard has.

    Any operator may lead to that.
    """
    if alarm.memory:
        return True
    if (failure := alarm.failure) is None:
        return False
    return bool((failure.stage == "compile" or (_kernels_of(backend) and failure.symptom == "error")) and _words(alarm))


def _of_a_device(alarm: Screened, backend: Backend) -> str | None:
    """For a fault that no pass commits, where its operators do not matter: a device's kernels share much code."""
    if not (device := _kernels_of(backend)):
        return None
    if alarm.draft.sketch().enclosed:  # no kernel knows which graph it is in, so the fault is in how values get there
        return f"{device}: inside an If"
    return f"{device}: {symptom_of(alarm)}" if is_telling(alarm, backend) else None


def symptom_of(alarm: Screened) -> str:
    """A failure's words are too many for a name, so a digest stands for them."""
    if (failure := alarm.failure) is None:
        return "wrong result"
    if failure.memory:
        return sort_of(failure.memory)
    digest = value_digest(words)[:4] if (words := _words(alarm)) else ""
    return f"{failure.stage} {failure.symptom} {digest}".strip()


def before_diagnosis(alarm: Screened, backend: Backend, cure: Sequence[str] = (), is_loss: bool = False) -> str:
    """It may tell apart two alarms that a diagnosis then finds to be one bug."""
    edit, symptom = leading_edit(alarm.draft.edits), symptom_of(alarm)
    if is_loss:
        return _in_pass(backend, cure, LOSS)
    if cure and edit:
        return _in_pass(backend, cure, edit.topic)
    if not cure and (shared := _of_a_device(alarm, backend)):
        return shared
    return _in_pass(backend, cure, f"{operators_of(alarm)}, {symptom}")


def _is_a_kernels_error(alarm: Screened, screen: Screen, culprit: Culprit) -> bool:
    """A pass may only have led to a device's kernel that fails. What it made then runs without that device."""
    others = set(culprit.flags) - set(culprit.passes)
    if not (others and alarm.failure and _kernels_of(screen.test)):
        return False
    without = screen.variant(tuple(word for word in screen.test.given_flags if word not in others))
    return without is not None and not screen.run(without, alarm.built.proto, alarm.built.inputs).failure


def after_diagnosis(alarm: Screened, screen: Screen, culprit: Culprit) -> str:
    """A compiler that builds files has a few large passes, so there the operators tell its bugs apart."""
    backend = screen.test
    edit, operators = leading_edit(alarm.draft.edits), _operators(culprit.operators)
    operators = operators or ("any model" if culprit.minimal and alarm.failure else operators_of(alarm))
    if culprit.kind == "precision-loss":
        return _in_pass(backend, culprit.passes, LOSS)
    if culprit.kind == "reference-wrong":
        return f"the reference: {operators}"
    if (not culprit.passes or _is_a_kernels_error(alarm, screen, culprit)) and (shared := _of_a_device(alarm, backend)):
        return shared
    if culprit.passes and edit and not backend.has_builds:
        return _in_pass(backend, culprit.passes, edit.topic)
    symptom = symptom_of(alarm)
    return _in_pass(backend, culprit.passes, symptom if is_telling(alarm, backend) else f"{operators}, {symptom}")


def _in_pass(backend: Backend, passes: Sequence[str], detail: str) -> str:
    """The last is the narrowest of a pass and its pattern, and the first to run of several that have one fault."""
    return f"{backend.family_of(passes[-1])}: {detail}" if passes else detail


def folder_name(signature: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]+", "-", signature).strip("-")[:100]
