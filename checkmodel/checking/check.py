"""Run both sides, compare, and decide."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from checkmodel.backends import choice
from checkmodel.checking import excess, rounding, verdict
from checkmodel.checking.plan import Plan, make_plan
from checkmodel.checking.running import placements, run_sides
from checkmodel.checking.setup import set_up
from checkmodel.checking.sides import SideFailed, summarise
from checkmodel.compare.outputs import compare_outputs
from checkmodel.execution import digests
from checkmodel.execution.runner import Outcome, Runner
from checkmodel.execution.timing import speedup_of
from checkmodel.tensors import saved
from checkmodel.tensors.tensor import Values
from checkmodel.values.case import Case, label_of
from checkmodel.values.errors import UsageError, describe_os_error
from checkmodel.values.results import Notice, OutputResult, Result, Side
from checkmodel.values.terms import Role

_PICTURES = 3


@dataclass(frozen=True)
class Evidence:
    """A result, with what a diagnosis and --print-output need."""

    result: Result
    plan: Plan | None = None
    reference: Outcome = field(default_factory=Outcome)
    test: Outcome = field(default_factory=Outcome)
    no_diagnosis: str = ""  # why the failure is no compiler's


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
    result = Result("error", label_of(case.model), None if case.test_model is None else label_of(case.test_model))
    result = replace(result, form=None if case.form == "static" else case.form, timed=case.is_timed)
    try:
        plan = make_plan(set_up(case, runner, scratch), runner)
    except SideFailed as error:
        reference_side, test_side = (error.side, None) if error.failure.side == "reference" else (None, error.side)
        result = replace(result, reference=reference_side, test=test_side, failure=error.failure)
        return Evidence(verdict.decide(result, verdict.Demands()))

    plan, reference, test, measurement, no_diagnosis = run_sides(plan, runner)
    failure = reference.failure or test.failure
    runner.progress("outputs", "compare")
    outputs = [] if failure else compare_runs(plan, reference, test, _PICTURES if pictures else 0)
    tolerance_warnings = list(excess.unmeasured_warnings(outputs, measurement))
    if all(output.passed for output in outputs) and not failure:
        pairs = [
            (ours, paired_outputs(plan, ours, theirs))
            for ours, theirs in zip(reference.outputs, test.outputs, strict=True)
        ]
        measure = functools.partial(rounding.measure, plan, runner, placed=placements(reference, test), only_quick=True)
        tolerance_warnings += excess.beyond_rounding(plan, outputs, pairs, measure)
    runner.progress("outputs", "")
    reference_side = (
        plan.stored.side if plan.stored else summarise(plan.sides.by_role()["reference"], reference, plan.cache)
    )
    test_side = summarise(plan.sides.test, test, plan.cache)
    saved_in, not_saved = _save(plan, reference, reference_side)
    warnings = [
        *notices,
        *plan.warnings,
        *reference.warnings,
        *test.warnings,
        *not_saved,
        *tolerance_warnings,
        *verdict.output_warnings(outputs),
        *verdict.side_warnings("reference", reference_side),
        *verdict.side_warnings("test", test_side),
    ]
    result = replace(
        result,
        reference=reference_side,
        test=test_side,
        inputs=plan.feed.summary(),
        outputs=outputs,
        failure=failure,
        warnings=list(dict.fromkeys(warnings)),
        saved_reference=saved_in,
        input_sets=plan.feed.described,
        not_reached=plan.feed.not_reached,
        tolerance=measurement.method or None,
        speedup=speedup_of(reference.timing, test.timing) if case.is_timed else None,
    )
    devices = {role: backend.describe_device() for role, backend in plan.sides.by_role().items()}
    demands = verdict.Demands(
        is_computed=case.golden is None,
        devices={role: device.name for role, device in devices.items() if device},
        fail_on=case.fail_on,
    )
    too_new = reference.reading.words if reference.reading.meaning == "too-new" else None
    return Evidence(verdict.decide(result, demands, too_new), plan, reference, test, no_diagnosis)


def identities(case: Case, runner: Runner, scratch: Path) -> dict[Role, str | None]:
    """The identity that a check would now report for each side that it runs."""
    setup = set_up(case, runner, scratch)
    return {role: runner.identify(setup.request(role, [])) for role in setup.sides.by_role()}


def paired_outputs(plan: Plan, expected: Values, actual: Values) -> Values:
    """An .mlir library's output names are not an ONNX model's, so there only positions can pair."""
    if plan.model.outline is not None and plan.test_model.outline is not None:
        return actual
    return dict(zip([*expected, *list(actual)[len(expected) :]], actual.values(), strict=False))


def compare_trials(plan: Plan, reference: list[Values], test: list[Values], pictures: int = 0) -> list[OutputResult]:
    results: list[OutputResult] = []
    for trial, (expected, actual) in enumerate(zip(reference, test, strict=True)):
        results += compare_outputs(
            expected, paired_outputs(plan, expected, actual), plan.rules_for(trial), trial, pictures
        )
        pictures -= sum(1 for output in results[-len(expected) :] if output.picture)
    return results


def compare_runs(plan: Plan, reference: Outcome, test: Outcome, pictures: int = 0) -> list[OutputResult]:
    """Each later run of one side is compared with the first of the other. An output shows the first run that fails."""
    first = compare_trials(plan, reference.outputs, test.outputs, pictures)
    results = {(result.trial, result.name): result for result in first}
    pairs = [(run, reference.outputs[run.trial], run.outputs) for run in test.later]
    pairs += [(run, run.outputs, test.outputs[run.trial]) for run in reference.later]
    for (trial, run, _), expected, actual in sorted(pairs, key=lambda pair: pair[0].run):
        actual = paired_outputs(plan, expected, actual)
        for result in compare_outputs(expected, actual, plan.rules_for(trial), trial, pictures):
            if not result.passed and results.get((trial, result.name), OutputResult("")).passed:
                results[trial, result.name] = replace(result, run=run)
    return list(results.values())


def _save(plan: Plan, reference: Outcome, side: Side) -> tuple[str | None, list[Notice]]:
    case = plan.case
    if case.save_ref is None or plan.stored or reference.failure:
        return None, []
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
