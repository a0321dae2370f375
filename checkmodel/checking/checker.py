"""Run both sides, compare, and decide."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from checkmodel.backends import choice
from checkmodel.checking import verdict
from checkmodel.checking.comparing import run_and_compare
from checkmodel.checking.loop import Ran
from checkmodel.checking.plan.backends import SideFailed, summarise
from checkmodel.checking.plan.plan import Plan, make_plan
from checkmodel.checking.plan.setup import set_up
from checkmodel.checking.sources import samples as streaming
from checkmodel.execution import digests
from checkmodel.execution.runner import Outcome, Runner
from checkmodel.execution.timing import speedup_of
from checkmodel.tensors import saved
from checkmodel.tolerance.totals import Totals
from checkmodel.values.case import DEFAULT_REFERENCE_FOLDER, Case, label_of
from checkmodel.values.errors import UsageError, describe_os_error
from checkmodel.values.results import Notice, Result, SideSummary
from checkmodel.values.terms import Role

_MOST_EXCERPTED = 4


@dataclass(frozen=True)
class Evidence:
    """A result, with what a diagnosis and --print-output need. A data set's outputs are not kept."""

    result: Result
    plan: Plan | None = None
    reference: Outcome = field(default_factory=Outcome)
    test: Outcome = field(default_factory=Outcome)
    no_diagnosis: str = ""  # why the failure is no compiler's
    whole: Result | None = None  # of the data set, if this is an excerpt


def run_check(case: Case, runner: Runner, scratch: Path, pictures: bool = False) -> Evidence:
    evidence = _run(case, runner, scratch, pictures)
    failure, simulation = evidence.result.failure, evidence.plan and evidence.plan.sides.simulation
    if not (failure and failure.unsupported and simulation):
        return evidence
    notice = choice.simulating_unsupported(failure.message)
    try:
        simulated = _run(simulation, runner, scratch / "simulation", pictures, [notice])
    except UsageError:
        return evidence
    return evidence if simulated.result.failure else simulated


def _run(case: Case, runner: Runner, scratch: Path, pictures: bool, notices: Sequence[Notice] = ()) -> Evidence:
    try:
        plan = make_plan(set_up(case, runner, scratch), runner)
    except SideFailed as error:
        reference_side, test_side = (error.side, None) if error.failure.side == "reference" else (None, error.side)
        result = replace(_blank_result(case), reference=reference_side, test=test_side, failure=error.failure)
        return Evidence(verdict.decide(result, verdict.Demands()))
    return evaluate(replace(plan, warnings=[*notices, *plan.warnings]), runner, pictures)


def _blank_result(case: Case) -> Result:
    test_model = None if case.test_model is None else label_of(case.test_model)
    form = None if case.form == "static" else case.form
    return Result("error", label_of(case.model), test_model, form=form, timed=case.is_timed)


def evaluate(plan: Plan, runner: Runner, pictures: bool = False) -> Evidence:
    if samples := plan.feed.samples:
        totals = Totals(plan.rules, samples.source)
        return _conclude(streaming.stream(plan, samples, runner, totals, pictures), totals)
    totals = Totals(plan.rules)
    return _conclude(run_and_compare(plan, runner, totals, pictures), totals)


def excerpt_of(evidence: Evidence, runner: Runner, folder: Path) -> Evidence:
    """A check of a data set's worst samples alone, the worst first. Some are left for verifying what is found."""
    plan, result = evidence.plan, evidence.result
    assert plan and plan.feed.samples
    worst = result.samples.worst if result.samples and not result.failure else [result.failing_trial or 0]
    few = worst[: max(1, min(_MOST_EXCERPTED, len(plan.feed.samples) // 2))]
    totals = Totals(plan.rules)
    ran = run_and_compare(streaming.with_samples(plan, few, folder), runner, totals, pictures=False)
    return replace(_conclude(ran, totals, is_whole=False), whole=result)


def _conclude(ran: Ran, totals: Totals, is_whole: bool = True) -> Evidence:
    """A part of a data set fails wherever a sample does."""
    plan, reference, test = ran[:3]
    case, failure = plan.case, reference.failure or test.failure
    if failure:
        totals = Totals(plan.rules)
    totals.require_applied()
    figures = totals.figures(each_alone=not is_whole)
    if known := plan.stored or plan.framework:
        reference_side = known.side
    else:
        reference_side = summarise(plan.sides.by_role()["reference"], reference, plan.cache)
    test_side = summarise(plan.sides.test, test, plan.cache)
    saved_in, not_saved = _save(plan, reference, reference_side)
    warnings = [
        *plan.warnings,
        *reference.warnings,
        *test.warnings,
        *not_saved,
        *ran.warnings,
        *totals.warnings(),
        *verdict.output_warnings(figures.outputs),
        *verdict.side_warnings("reference", reference_side),
        *verdict.side_warnings("test", test_side),
    ]
    result = replace(
        _blank_result(case),
        reference=reference_side,
        test=test_side,
        inputs=plan.feed.summary(),
        outputs=figures.outputs,
        measures=figures.measures,
        samples=figures.samples,
        failure=failure,
        warnings=list(dict.fromkeys(warnings)),
        saved_reference=saved_in,
        input_sets=plan.feed.described,
        not_reached=plan.feed.not_reached,
        tolerance=ran.measurement.method or None,
        speedup=speedup_of(reference.timing, test.timing) if case.is_timed else None,
    )
    devices = {role: backend.describe_device() for role, backend in plan.sides.by_role().items()}
    demands = verdict.Demands(
        is_computed=case.golden is None or plan.framework is not None,
        devices={role: device.name for role, device in devices.items() if device and device.needs_work},
        fail_on=case.fail_on,
        unmeasured=totals.unmeasured(),
    )
    too_new = reference.reading.words if reference.reading.meaning == "too-new" else None
    return Evidence(verdict.decide(result, demands, too_new), plan, reference, test, ran.no_diagnosis)


def identities(case: Case, runner: Runner, scratch: Path) -> dict[Role, str | None]:
    """The identity that a check would now report for each side that it runs."""
    setup = set_up(case, runner, scratch)
    return {role: runner.identify(setup.request(role, [])) for role in setup.sides.by_role()}


def _save(plan: Plan, reference: Outcome, side: SideSummary) -> tuple[str | None, list[Notice]]:
    case = plan.case
    if case.save_ref is None or plan.stored or reference.failure:
        return None, []
    if plan.feed.samples:
        unsaved = Notice("not-saved", "the reference was not saved, because it is of a data set")
        return None, [] if case.save_ref == DEFAULT_REFERENCE_FOLDER else [unsaved]
    if case.form != "static":
        return None, [Notice("not-saved", f"the reference was not saved, because it is of the {case.form} form")]
    for source in (case.inputs, case.load_ref):
        if isinstance(source, Path) and case.save_ref.resolve() in (
            source.resolve(),
            source.resolve().parent if source.is_file() else None,
        ):
            return None, [Notice("not-saved", f"the reference was not saved, because {case.save_ref} holds the inputs")]
    model = (plan.model.label, digests.of_model(plan.model, plan.cache))
    try:
        trials = list(zip(plan.feed.sets, reference.outputs, strict=True))
        saved.save(case.save_ref, model, side, plan.signature, trials, plan.feed.described)
    except OSError as error:
        return None, [not_saved_warning(error)]
    return str(case.save_ref), []


def not_saved_warning(error: OSError) -> Notice:
    """The verdict stands without the saved reference."""
    return Notice("not-saved", f"the reference was not saved: {describe_os_error(error)}")
