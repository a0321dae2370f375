"""What makes two alarms one bug: the pass that commits it, and what that pass fails to look at."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from checkmodel.backends.api import Backend
from checkmodel.diagnose.observations import signature_of
from checkmodel.graph import walk
from checkmodel.hunt.generator.mutators.edits import leading_edit
from checkmodel.hunt.screening import Screened
from checkmodel.system.files import value_digest
from checkmodel.values.results import Culprit

LOSS = "precision-loss"


def operators_of(alarm: Screened) -> str:
    return _operators(node.op_type for node in walk.all_nodes(alarm.built.flat))


def _operators(names: Iterable[str]) -> str:
    return "+".join(sorted(set(names) - {"Constant"}))


def _symptom(alarm: Screened) -> str:
    """An error's words are too many for a name, so a digest stands for them."""
    if (failure := alarm.failure) is None:
        return "wrong result"
    names = {name for node in walk.all_nodes(alarm.built.proto) for name in (node.op_type, *node.input, *node.output)}
    stage, symptom, *words = signature_of(failure, names)
    return " ".join([stage, symptom, *([value_digest(words)[:4]] if words else [])])


def before_diagnosis(alarm: Screened, passes: Sequence[str] = (), is_loss: bool = False) -> str:
    """It may tell apart two alarms that a diagnosis then finds to be one bug."""
    edit = leading_edit(alarm.draft.edits)
    if is_loss:
        return _joined(passes, LOSS)
    if passes and edit:
        return _joined(passes, edit.topic)
    is_telling = alarm.failure is not None and alarm.failure.symptom == "error"
    return _joined(passes, _symptom(alarm) if is_telling else f"{operators_of(alarm)}, {_symptom(alarm)}")


def after_diagnosis(alarm: Screened, culprit: Culprit, backend: Backend) -> str:
    # Where it takes several passes to cure it, each has the fault, and the last of the list is the first to run.
    names = culprit.passes if backend.has_builds else culprit.passes[::-1]
    passes, edit = [backend.family_of(name) for name in names], leading_edit(alarm.draft.edits)
    if culprit.kind == "precision-loss":
        return _joined(passes, LOSS)
    if culprit.kind == "reference-wrong":
        return _joined(["the reference"], _operators(culprit.operators) or operators_of(alarm))
    if culprit.cures and edit and not backend.has_builds:
        return _joined(passes, edit.topic)
    return _joined(passes, f"{_operators(culprit.operators) or 'any model'}, {_symptom(alarm)}")


def _joined(passes: Sequence[str], detail: str) -> str:
    return f"{passes[0]}: {detail}" if passes else detail


def folder_name(signature: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]+", "-", signature).strip("-")[:100]
