"""Saving the reference's inputs, outputs and measured rounding, for --skip-ref."""

from __future__ import annotations

import functools
import math
import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from checkmodel.checking import case_files
from checkmodel.checking.evaluators import first_line
from checkmodel.checking.plan.plan import Plan
from checkmodel.checking.sides.side import Side
from checkmodel.checking.sources.source import Source
from checkmodel.checking.sources.steps import StepSource, run_alone
from checkmodel.checking.sources.stored import StoredReference
from checkmodel.checking.steps.chains import Step
from checkmodel.checking.steps.recording import RecordedChain, Recorder
from checkmodel.checking.summary import Saved
from checkmodel.checking.trials import Ran
from checkmodel.checking.yardstick.gauge import Gauge
from checkmodel.checking.yardstick.yardstick import Yardstick
from checkmodel.system.background import Background
from checkmodel.tensors import saved
from checkmodel.tensors.tensor import OpenFile, Values
from checkmodel.tolerance import saved_allowances
from checkmodel.tolerance.saved_allowances import Measured, SavedAllowances
from checkmodel.values import options
from checkmodel.values.case import DEFAULT_REFERENCE_FOLDER, Case
from checkmodel.values.courses import SavedSteps
from checkmodel.values.errors import UsageError, describe_error
from checkmodel.values.results import Notice, SideSummary

_MOST_UNASKED_BYTES = 2**28


def start_recording(plan: Plan, source: StepSource) -> None:
    """Steps cannot wait in memory to be saved. Many of them are saved only where a folder is named for that."""
    if folder := plan.case.save_ref:
        is_limited = folder is DEFAULT_REFERENCE_FOLDER and plan.case.asks_for_steps
        source.recorder = Recorder(plan.scratch / saved.STEPS, _MOST_UNASKED_BYTES if is_limited else math.inf)
        Background(lambda: plan.model_digest)  # which the save will need


def save_reference(
    plan: Plan, source: Source, yardstick: Yardstick, ran: Ran, reference: Side, side: SideSummary
) -> Saved:
    """`ran` has the sets that are no steps."""
    folder = plan.case.save_ref
    is_asked_for = folder is not DEFAULT_REFERENCE_FOLDER  # even by the default's name
    if folder is None or (source.data_set and not is_asked_for):
        return Saved()
    if obstacle := _obstacle(plan.case, source, folder):
        return Saved(None, [Notice("not-saved", f"the reference was not saved, because {obstacle}")])
    model = (plan.model.label, plan.model_digest)
    trials = list(zip(ran.batch.inputs, ran.reference.outputs, strict=True))
    described = source.input_sets[: len(trials)]
    is_thorough = plan.case.thorough or source.is_thorough  # stored inputs know only how they were drawn
    try:
        privacy, steps, writers = case_files.privacy_of(plan.case), None, dict[str, Callable[[Path], object]]()
        if isinstance(source, StepSource) and source.chains:
            if (recorded := recorded_steps(plan, source, reference)) is None:
                return Saved()
            steps, trials, writers[saved.STEPS] = recorded.facts, trials or [recorded.first], recorded.write
        if measured := _measured(plan, yardstick, ran, is_asked_for):
            writers[saved.TOLERANCES] = functools.partial(saved_allowances.write, saved=measured)
        saved.save(folder, model, side, plan.signature, trials, described, is_thorough, privacy, writers, steps)
    except (OSError, UsageError) as error:
        return Saved(None, [not_saved_warning(error)])
    return Saved(str(folder))


class RecordedSteps(NamedTuple):
    facts: SavedSteps
    first: tuple[Values, Values]  # the inputs and outputs of the first step
    write: Callable[[Path], object]


def recorded_steps(plan: Plan, source: StepSource, reference: Side) -> RecordedSteps | None:
    """None if they are too large. What a failing test side has cut short, the reference now runs alone."""
    recorder, chains = source.recorder, source.chains
    if recorder.path and (lacking := recorder.lacking(chains)):
        rest = StepSource(plan, lacking)
        rest.recorder = recorder
        if failures := [outcome.failure for outcome in run_alone(rest, reference) if outcome.failure]:
            raise UsageError(f"it fails on a later step: {first_line(failures[0].message)}")
    if recorder.path is None:
        return None
    courses = [chain.course for chain in chains]
    offsets = [recorder.offsets[course.name] for course in courses]
    first = RecordedChain(chains[0].layout, courses[0], OpenFile(recorder.path), offsets[0])
    inputs = Step(first, 0).inputs(first.start, plan.signature)
    hidden = decoder.mask.hidden if (decoder := first.layout.decoder) and decoder.mask else 0.0
    facts = SavedSteps(dict(source.state), courses, offsets, source.sets is not None, source.left_out, hidden)
    return RecordedSteps(facts, (inputs, first.stored(0)), functools.partial(shutil.copyfile, recorder.path))


def _measured(plan: Plan, yardstick: Yardstick, ran: Ran, measures_all: bool) -> SavedAllowances:
    """A reference that is to travel gets the rounding of every set, with the test side's narrow format and without."""
    gauges = [yardstick.gauge] if yardstick.gauge else []
    if measures_all and plan.narrow_format and (reference := plan.backends.reference):
        alone = replace(plan.with_test_backend(reference), test_model=plan.model)
        gauges += [] if alone.narrow_format else [Gauge(alone, yardstick.rules)]
    found = {}
    for gauge in gauges:
        gauge.measure(ran, range(len(ran.batch.trials)) if measures_all else (), only_quick=True)
        if by_trial := {at: own for at, trial in enumerate(ran.batch.trials) if (own := gauge.measured(trial))}:
            found[gauge.key_for(ran)] = Measured(gauge.method, by_trial)
    return found


def saved_with(plan: Plan, stored: StoredReference | None) -> SavedAllowances | None:
    """The allowances of a saved reference, if they are of this model and of these very input sets."""
    case, data = plan.case, stored and stored.trials.data
    has_own_inputs = not case.skip_ref and any(options.is_set(case, field) for field in options.GIVING)
    if not (data and data.manifest) or data.edited or has_own_inputs or data.manifest.model_sha256 != plan.model_digest:
        return None
    file = saved.open_file(Path(data.source), data.manifest, saved.TOLERANCES)
    return None if file is None else saved_allowances.read(file.read(0, file.size), Path(data.source))


def _obstacle(case: Case, source: Source, folder: Path) -> str | None:
    if source.data_set:
        return "it is of a data set"
    if case.form != "static":
        return f"it is of the {case.form} form"
    return f"{folder} holds the inputs" if folder.resolve() in case_files.data_folders(case) else None


def not_saved_warning(error: OSError | UsageError) -> Notice:
    """The verdict stands without the saved reference."""
    return Notice("not-saved", f"the reference was not saved: {describe_error(error)}")
