"""Saving the reference's inputs and outputs, for --skip-ref."""

from __future__ import annotations

from pathlib import Path

from checkmodel.checking import case_files
from checkmodel.checking.plan.plan import Plan
from checkmodel.checking.sources.source import Source
from checkmodel.checking.summary import Saved
from checkmodel.checking.trials import Ran
from checkmodel.tensors import saved
from checkmodel.values.case import DEFAULT_REFERENCE_FOLDER, Case
from checkmodel.values.errors import UsageError, describe_error
from checkmodel.values.results import Notice, SideSummary


def save_reference(plan: Plan, source: Source, ran: Ran, side: SideSummary) -> Saved:
    folder = plan.case.save_ref
    if folder is None or (source.data_set and folder == DEFAULT_REFERENCE_FOLDER):
        return Saved()
    if obstacle := _obstacle(plan.case, source, folder):
        return Saved(None, [Notice("not-saved", f"the reference was not saved, because {obstacle}")])
    model = (plan.model.label, plan.model_digest)
    trials = list(zip(ran.batch.inputs, ran.reference.outputs, strict=True))
    is_thorough = plan.case.thorough or source.is_thorough  # stored inputs know only how they were drawn
    try:
        privacy = case_files.privacy_of(plan.case)
        saved.save(folder, model, side, plan.signature, trials, source.input_sets, is_thorough, privacy)
    except (OSError, UsageError) as error:
        return Saved(None, [not_saved_warning(error)])
    return Saved(str(folder))


def _obstacle(case: Case, source: Source, folder: Path) -> str | None:
    if source.data_set:
        return "it is of a data set"
    if case.form != "static":
        return f"it is of the {case.form} form"
    return f"{folder} holds the inputs" if folder.resolve() in case_files.data_folders(case) else None


def not_saved_warning(error: OSError | UsageError) -> Notice:
    """The verdict stands without the saved reference."""
    return Notice("not-saved", f"the reference was not saved: {describe_error(error)}")
