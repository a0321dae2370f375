"""From a case to a finding: its diagnosis, its reproducer, and a sound model beside it."""

from __future__ import annotations

import base64
import contextlib
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from random import Random

from checkmodel.api.execute import execute
from checkmodel.diagnose.experiments.budget import OutOfTime
from checkmodel.diagnose.run import STOPPED
from checkmodel.graph import native
from checkmodel.hunt.generator.building import Built
from checkmodel.hunt.generator.drafts import Draft, draft_of, next_edit
from checkmodel.hunt.generator.spelling import Idiom
from checkmodel.hunt.generator.validity import Invalid
from checkmodel.hunt.messages import Corpus, Examination
from checkmodel.hunt.worker import signatures, triage
from checkmodel.hunt.worker.screening import Screen, Screened
from checkmodel.hunt.worker.triage import Dismissed
from checkmodel.report import hunts
from checkmodel.system.cleanup import scratch_folder
from checkmodel.tensors.magnitudes import typical_size
from checkmodel.values.errors import UsageError
from checkmodel.values.terms import Kind
from checkmodel.values.text import printable

_REAL: tuple[Kind, ...] = (
    *("wrong-code", "build-failure", "memory"),
    *("reference-wrong", "nondeterministic", "precision-loss"),
)
_ENDINGS = {
    "agrees": "the sides agree",
    "unsupported": "a side does not support it",
    "rejected": "the reference does not run it",
}
_NEIGHBOURS, _FEW_NEIGHBOURS, _MOST_SHOWN = 10, 3, 3
_LOOKS, _RUNS_OF_THE_UNSTEADY = 6, 30
_TIMEOUTS_FOR_A_DIAGNOSIS = 5


def examine(screen: Screen, corpus: Corpus, index: int, lookalikes: Mapping[str, list[str]]) -> Examination:
    """`lookalikes` has the guilty operators of the wrong results that this may be one more case of, by signature."""
    about = Examination()
    try:
        draft = draft_of([Idiom(*entry) for entry in corpus.idioms], corpus.seed, index)
        about = Examination(idiom=draft.idiom, differences=[edit.text for edit in draft.edits])
        for signature, operators in lookalikes.items():
            if triage.repeats(screen, draft, operators):
                return replace(about, signature=signature)
        # A race, or memory that was never written, does not show every time.
        for _ in range(_LOOKS):
            if (seen := screen.one(draft)).ending != "agrees":
                break
        model = native.to_text(seen.built.proto)
        about = replace(
            about,
            model=model,
            was_compared=seen.was_compared,
            was_on_device=seen.is_on_device,
            was_quantised=seen.is_quantised,
        )
        if seen.ending != "alarm":
            raise Dismissed(_ENDINGS[seen.ending], seen.failure.message if seen.failure else "", is_open=True)
        screen.is_guarded &= bool(seen.memory)  # or a memory fault would spoil its sound neighbours
        alarm = triage.least_case(screen, seen)
        try:
            return _diagnosed(screen, alarm, about, None)
        except Dismissed as error:
            if not error.is_open:
                raise
        return _diagnosed(screen, alarm, about, _RUNS_OF_THE_UNSTEADY)
    except Invalid as error:
        return replace(about, dismissal=triage.INVALID, detail=str(error))
    except Dismissed as error:
        return replace(about, dismissal=error.cause, detail=error.detail, is_open=error.is_open)
    except OutOfTime:
        return replace(about, is_out_of_time=True)


def _diagnosed(screen: Screen, alarm: Screened, about: Examination, runs: int | None) -> Examination:
    left = screen.runner.deadline - time.monotonic()
    budget = min(left, _TIMEOUTS_FOR_A_DIAGNOSIS * screen.setup.case.timeout)
    with scratch_folder() as folder:
        case = replace(
            triage.check_of(screen, alarm), diagnose=True, reproducer=folder, budget=budget, n_iteration=runs
        )
        try:
            result = execute(case, screen.runner, pictures=True, inspect=triage.require_failure, is_public=True)
        finally:
            if time.monotonic() >= screen.runner.deadline:  # what timed out then is no hang, and no culprit
                raise OutOfTime
        assert result.diagnosis
        if stop := next((note for note in result.diagnosis.notes if note.startswith(STOPPED)), None):
            raise UsageError(stop.removeprefix(STOPPED))  # half a diagnosis would give the finding another signature
        culprits = [culprit for culprit in result.diagnosis.culprits if culprit.kind in _REAL]
        if not culprits:
            evidence = " ".join(culprit.evidence for culprit in result.diagnosis.culprits)
            is_rounding = all(culprit.kind == "rounding" for culprit in result.diagnosis.culprits)
            cause = triage.ROUNDING if is_rounding else "the diagnosis finds no side wrong"
            raise Dismissed(cause, " ".join([evidence, *result.diagnosis.notes]), is_open=not evidence.strip())
        if (culprit := next((culprit for culprit in culprits if culprit.reproducer), None)) is None:
            raise Dismissed(
                "its reproducer does not fail in the same way", " ".join(result.diagnosis.notes), is_open=True
            )
        files = _files(Path(culprit.reproducer or ""))
    if culprit.kind == "nondeterministic" and not screen.is_slow:  # such as reading memory that was never written
        culprit = replace(culprit, passes=triage.quick_blame(screen, alarm)[0])
    differences, sound = ([], None) if culprit.kind == "precision-loss" else _sound_neighbour(screen, alarm)
    files["found.onnxtext"] = native.to_text(alarm.built.proto).encode()
    files |= {"sound.onnxtext": native.to_text(sound.proto).encode()} if sound else {}
    files["README.md"] += _origin(alarm.draft, differences, sound is not None).encode()
    return replace(
        about,
        signature=signatures.after_diagnosis(alarm, screen, culprit),
        differences=differences,
        result=replace(result, diagnosis=replace(result.diagnosis, culprits=[culprit])),
        files={name: base64.b64encode(data).decode() for name, data in files.items()},
    )


def _files(folder: Path) -> dict[str, bytes]:
    return {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def _sound_neighbour(screen: Screen, alarm: Screened) -> tuple[list[str], Built | None]:
    """What sets the case apart from a model on which the sides agree, and that model."""
    draft = alarm.draft
    with contextlib.suppress(Invalid):
        if draft.edits and (plain := screen.one(replace(draft, edits=()))).ending == "agrees":
            return [edit.text for edit in draft.edits], plain.built
    neighbours: dict[str, tuple[Draft, Built]] = {}
    most = _FEW_NEIGHBOURS if alarm.failure or screen.is_slow else _NEIGHBOURS  # each costs a compile or a process
    for number in range(5 * _NEIGHBOURS):
        if len(neighbours) == most:
            break
        with contextlib.suppress(Invalid):
            edit = next_edit(draft.sketch(), Random(number))
            if edit and edit.aspect in ("shape", "attribute", "constness", "sharing"):
                other = replace(draft, edits=(*draft.edits, edit))
                neighbours[edit.text] = other, other.build()
    sound = [seen for seen in screen.several(list(neighbours.values())) if _says_something(seen, alarm)]
    told = [f"it is right if {seen.draft.edits[-1].text}" for seen in sound[:_MOST_SHOWN]]
    return [*(edit.text for edit in draft.edits), *told], sound[0].built if sound else None


def _says_something(seen: Screened, alarm: Screened) -> bool:
    """The sides agree on values that are not all zero, and the device still has work."""
    has_values = all(map(typical_size, seen.expected.values()))
    return seen.ending == "agrees" and has_values and seen.is_on_device >= alarm.is_on_device


def _origin(draft: Draft, differences: list[str], has_sound: bool) -> str:
    paragraphs = [
        "## What sets it off",
        f"`found.onnxtext` is the model before it was reduced. It is case {draft.index} of a hunt.",
        "\n".join(f"    {printable(line)}" for line in [hunts.origin(draft.idiom), *differences]),
        *(["The sides agree on `sound.onnxtext`, which differs from it only as is said here."] if has_sound else []),
    ]
    return "\n" + "\n\n".join(paragraphs) + "\n"
