"""Saving the reference's inputs, outputs and measured rounding, for --skip-ref."""

from __future__ import annotations

import functools
from dataclasses import replace
from pathlib import Path

from checkmodel.checking import case_files
from checkmodel.checking.plan.plan import Plan
from checkmodel.checking.sources.source import Source
from checkmodel.checking.sources.stored import StoredReference
from checkmodel.checking.summary import Saved
from checkmodel.checking.trials import Ran
from checkmodel.checking.yardstick.gauge import Gauge
from checkmodel.checking.yardstick.yardstick import Yardstick
from checkmodel.tensors import saved
from checkmodel.tolerance import saved_allowances
from checkmodel.tolerance.saved_allowances import Measured, SavedAllowances
from checkmodel.values import options
from checkmodel.values.case import DEFAULT_REFERENCE_FOLDER, Case
from checkmodel.values.errors import UsageError, describe_error
from checkmodel.values.results import Notice, SideSummary


def save_reference(plan: Plan, source: Source, yardstick: Yardstick, ran: Ran, side: SideSummary) -> Saved:
    folder = plan.case.save_ref
    is_asked_for = folder is not DEFAULT_REFERENCE_FOLDER  # even by the default's name
    if folder is None or (source.data_set and not is_asked_for):
        return Saved()
    if obstacle := _obstacle(plan.case, source, folder):
        return Saved(None, [Notice("not-saved", f"the reference was not saved, because {obstacle}")])
    model = (plan.model.label, plan.model_digest)
    trials = list(zip(ran.batch.inputs, ran.reference.outputs, strict=True))
    is_thorough = plan.case.thorough or source.is_thorough  # stored inputs know only how they were drawn
    try:
        privacy = case_files.privacy_of(plan.case)
        measured = _measured(plan, yardstick, ran, is_asked_for)
        write = functools.partial(saved_allowances.write, saved=measured) if measured else None
        saved.save(folder, model, side, plan.signature, trials, source.input_sets, is_thorough, privacy, write)
    except (OSError, UsageError) as error:
        return Saved(None, [not_saved_warning(error)])
    return Saved(str(folder))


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
            found[gauge.key] = Measured(gauge.method, by_trial)
    return found


def saved_with(plan: Plan, stored: StoredReference | None) -> SavedAllowances | None:
    """The allowances of a saved reference, if they are of this model and of these very input sets."""
    case, data = plan.case, stored and stored.trials.data
    has_own_inputs = not case.skip_ref and any(options.is_set(case, field) for field in options.GIVING)
    if not (data and data.manifest) or data.edited or has_own_inputs or data.manifest.model_sha256 != plan.model_digest:
        return None
    contents = saved.read_tolerances(Path(data.source), data.manifest)
    return None if contents is None else saved_allowances.read(contents, Path(data.source))


def _obstacle(case: Case, source: Source, folder: Path) -> str | None:
    if source.data_set:
        return "it is of a data set"
    if case.form != "static":
        return f"it is of the {case.form} form"
    return f"{folder} holds the inputs" if folder.resolve() in case_files.data_folders(case) else None


def not_saved_warning(error: OSError | UsageError) -> Notice:
    """The verdict stands without the saved reference."""
    return Notice("not-saved", f"the reference was not saved: {describe_error(error)}")
