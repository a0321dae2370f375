"""Run both sides, compare, and decide."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from pathlib import Path

from checkmodel.checking import verdict
from checkmodel.checking.plan import NoSignature, Plan, make_plan
from checkmodel.checking.sides import summarise
from checkmodel.compare.outputs import compare_outputs
from checkmodel.execution import digests
from checkmodel.execution.runner import Background, Outcome, Runner
from checkmodel.tensors import saved
from checkmodel.tensors.tensor import Values, describe
from checkmodel.values.case import Case, label_of
from checkmodel.values.ports import has_dynamic_size
from checkmodel.values.results import Failure, Notice, OutputResult, Result, Side

_PICTURES = 3


@dataclass(frozen=True)
class Evidence:
    """A result, with what a diagnosis and --print-output need."""

    result: Result
    plan: Plan | None = None
    reference: Outcome = field(default_factory=Outcome)
    test: Outcome = field(default_factory=Outcome)


def run_check(case: Case, runner: Runner, scratch: Path, pictures: bool = False) -> Evidence:
    result = Result("error", label_of(case.model), None if case.test_model is None else label_of(case.test_model))
    try:
        plan = make_plan(case, runner, scratch)
    except NoSignature as error:
        sides = [
            summarise(backend, Outcome()) if backend else None for backend in (error.sides.reference, error.sides.test)
        ]
        result = replace(result, reference=sides[0], test=sides[1], failure=error.failure)
        return Evidence(verdict.decide(result, True, (), ()))

    reference, test, reference_side = _run_sides(plan, runner)
    failure = _with_advice(reference.failure, plan) if reference.failure else test.failure
    runner.progress("outputs", "compare")
    outputs = [] if failure else compare_trials(plan, reference.outputs, test.outputs, _PICTURES * pictures)
    runner.progress("outputs", "")
    test_side = summarise(plan.sides.test, test)
    saved_in, not_saved = _save(plan, reference, reference_side)
    warnings = [
        *plan.warnings,
        *reference.warnings,
        *test.warnings,
        *not_saved,
        *verdict.output_warnings(outputs),
    ]
    warnings += [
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
    )
    backends = {"reference": plan.sides.reference, "test": plan.sides.test}
    accelerated = [role for role, backend in backends.items() if backend and backend.wants_accelerator]
    return Evidence(verdict.decide(result, case.golden is None, accelerated, case.fail_on), plan, reference, test)


def _run_sides(plan: Plan, runner: Runner) -> tuple[Outcome, Outcome, Side]:
    test_request, backend = plan.test_request(), plan.sides.reference
    if plan.stored:
        return Outcome(plan.stored.outputs), runner.run(test_request), plan.stored.side
    assert backend
    running = Background(lambda: runner.run(plan.reference_request(backend)))
    test = runner.run(test_request)
    reference = running.result()
    return reference, test, summarise(backend, reference)


def paired_outputs(plan: Plan, expected: Values, actual: Values) -> Values:
    """An .mlir library's output names are not an ONNX model's, so there only positions can pair."""
    if plan.model.outline is not None and plan.test_model.outline is not None:
        return actual
    return dict(zip([*expected, *list(actual)[len(expected) :]], actual.values(), strict=False))


def compare_trials(plan: Plan, reference: list[Values], test: list[Values], pictures: int = 0) -> list[OutputResult]:
    results: list[OutputResult] = []
    for trial, (expected, actual) in enumerate(zip(reference, test, strict=True)):
        results += compare_outputs(expected, paired_outputs(plan, expected, actual), plan.rules, trial, pictures)
        pictures -= sum(output.picture is not None for output in results[-len(expected) :])
    return results


def _with_advice(failure: Failure, plan: Plan) -> Failure:
    """A reference that will not run has often just been given inputs that it cannot take."""
    if failure.stage != "run" or failure.symptom != "error" or not plan.feed.drawn or not plan.signature.inputs:
        return failure
    values = plan.feed.sets[0]
    dynamic = [port.name for port in plan.signature.inputs if has_dynamic_size(port.dims)]
    shapes = ",".join(f"{name}:{describe(values[name]).partition('[')[2][:-1]}" for name in dynamic)
    sizes = f"their sizes with --shape-info (now {shapes}), " if dynamic else ""
    advice = f"The inputs were generated. Set {sizes}their values with --input-value, or give them with --inputs."
    return replace(failure, message=f"{failure.message}\n{advice}")


def _save(plan: Plan, reference: Outcome, side: Side) -> tuple[str | None, list[Notice]]:
    case = plan.case
    if case.save_ref is None or plan.stored or reference.failure:
        return None, []
    for source in (case.inputs, case.load_ref):
        if isinstance(source, Path) and case.save_ref.resolve() in (
            source.resolve(),
            source.resolve().parent if source.is_file() else None,
        ):
            return None, [Notice("not-saved", f"the reference was not saved, because {case.save_ref} holds the inputs")]
    model = (plan.model.label, digests.of_model(plan.model, plan.cache))
    saved.save(case.save_ref, model, side, plan.signature, list(zip(plan.feed.sets, reference.outputs, strict=True)))
    return str(case.save_ref), []
