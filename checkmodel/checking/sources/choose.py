"""Which source a case asks for."""

from __future__ import annotations

from checkmodel.checking.plan.plan import Plan
from checkmodel.checking.sources.beside_the_model import drawn_source
from checkmodel.checking.sources.generated import GeneratedSource
from checkmodel.checking.sources.samples import SampleSource
from checkmodel.checking.sources.saved_sets import SavedSets
from checkmodel.checking.sources.source import GivenSource, Source
from checkmodel.checking.sources.stored import StoredReference, StoredTrials, given_inputs
from checkmodel.checking.sources.with_steps import with_steps
from checkmodel.checking.trials import Trial
from checkmodel.values import options
from checkmodel.values.case import Case
from checkmodel.values.errors import UsageError
from checkmodel.values.results import Notice

_OF_DRAWING = (*options.DRAWING, "trials")


def choose_source(plan: Plan, stored: StoredReference | None) -> Source:
    return with_steps(plan, stored, lambda: _source_of_sets(plan, stored))


def _source_of_sets(plan: Plan, stored: StoredReference | None) -> Source:
    case = plan.case
    if stored and case.skip_ref:
        return _saved_source(case, stored.trials)
    supplied = given_inputs(plan)
    if supplied is None or (stored and _is_one_saved_reference(supplied, stored.trials)):
        if stored is None:
            return drawn_source(plan)
        return _stored_source(case, stored.trials, _unused(case, _OF_DRAWING))
    if _is_data_set(supplied):
        if stored:
            place = f"{stored.trials.option}: {stored.trials.data.source}"
            raise UsageError(f"{place} holds stored outputs, which cannot be those of the data set in --inputs")
        return _stored_source(case, supplied, [*supplied.warnings, *_unused(case, (*_OF_DRAWING, "shape_info"))])
    warnings = [*supplied.warnings, *_unused(case, _OF_DRAWING)]
    if stored:
        if len(stored.trials.data) > 1:
            place = f"{stored.trials.option}: {stored.trials.data.source}"
            raise UsageError(f"{place} holds several trials, so it must use its own inputs")
        if len(supplied.data) > 1:
            message = f"only the first set of {supplied.data.source} ran, because one set of outputs is stored"
            warnings.append(Notice("unread-files", message))
        trial = Trial("given", supplied.inputs(0), {"reference": stored.trials.outputs(0)})
        return GivenSource([trial], [*warnings, *_adds_no_sets(case, "the reference's outputs are stored")])
    if supplied.input_sets:  # any of them may be the one that failed
        return _stored_source(case, supplied, warnings)
    if case.trials or case.thorough:
        return GeneratedSource(plan, supplied.trial(0), supplied.warnings)
    return GivenSource([supplied.trial(0)], warnings)


def _is_one_saved_reference(inputs: StoredTrials, outputs: StoredTrials) -> bool:
    return inputs.data.manifest is not None and inputs.data.manifest == outputs.data.manifest


def _is_data_set(trials: StoredTrials) -> bool:
    """Numbered sets with their outputs are a few trials, each of which is reported."""
    data = trials.data
    if data.is_numbered:
        return trials.content == "input" and len(data) > 1 and not data.manifest
    return bool(data.names)


def _stored_source(case: Case, trials: StoredTrials, warnings: list[Notice]) -> Source:
    if _is_data_set(trials):
        return SampleSource(trials, [*warnings, *_adds_no_sets(case, "the inputs are a data set")])
    if not trials.input_sets:
        warnings = [*warnings, *_adds_no_sets(case, "the reference's outputs are stored")]
    source = GivenSource([trials.trial(at) for at in range(len(trials.data))], warnings)
    source.input_sets, source.is_thorough = trials.input_sets, trials.is_thorough
    return source


def _saved_source(case: Case, trials: StoredTrials) -> Source:
    if _is_data_set(trials):
        if asked := _given_among(case, (*_OF_DRAWING, *options.GIVING, "shape_info", "thorough")):
            raise UsageError(f"--skip-ref: {trials.data.source} is a data set with its own inputs, so drop {asked[0]}")
        return SampleSource(trials)
    saved = SavedSets(trials)
    warnings = saved.require_as_asked()
    source = GivenSource(saved.trials(), warnings)
    source.input_sets, source.is_thorough = trials.input_sets, trials.is_thorough
    return source


def _given_among(case: Case, fields: tuple[str, ...]) -> list[str]:
    return [options.OPTIONS[name].long for name in fields if options.is_set(case, name)]


def _adds_no_sets(case: Case, cause: str) -> list[Notice]:
    return [Notice("option-unused", f"--thorough adds no input sets here, because {cause}")] if case.thorough else []


def _unused(case: Case, fields: tuple[str, ...]) -> list[Notice]:
    names = _given_among(case, fields)
    return [Notice("option-unused", f"{name} does nothing here, because the inputs come from a file") for name in names]
