"""Running the two sides, on inputs that the reference takes, and measuring the tolerance beside them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from checkmodel.checking.plan.plan import Plan
from checkmodel.checking.plan.setup import Setup
from checkmodel.checking.sources import added_sets, choose, valid_inputs
from checkmodel.checking.yardstick import rounding
from checkmodel.checking.yardstick.rounding import Measurement, Subject
from checkmodel.execution.runner import Background, Outcome, Runner
from checkmodel.inputs import given
from checkmodel.values.errors import UsageError
from checkmodel.values.ports import static_sizes
from checkmodel.values.results import Accelerator, Failure, Notice
from checkmodel.values.text import shape_text

_OUR_INPUTS = (
    "the reference rejects the generated inputs, and all others that were tried. "
    "That points at the inputs and not at a compiler, so nothing was diagnosed"
)
_OTHER_INTERFACE = "the test model does not declare the shapes that the model takes, so no compiler is at fault"


class Ran(NamedTuple):
    plan: Plan
    reference: Outcome
    test: Outcome
    measurement: Measurement = Measurement()
    no_diagnosis: str = ""
    warnings: Sequence[Notice] = ()  # about the tolerance


def placements(*outcomes: Outcome) -> list[Accelerator]:
    return [outcome.accelerator for outcome in outcomes if outcome.accelerator]


def run_sides(plan: Plan, runner: Runner) -> Ran:
    if plan.stored:
        return _finish(plan, runner, Outcome(plan.stored.outputs))
    is_thorough = plan.case.thorough and plan.feed.guess is not None
    if is_thorough and (chosen := added_sets.choose_sets(plan, runner)):
        plan, reference = chosen
        if plan.case.is_timed and not reference.failure and not plan.framework:
            reference = runner.run(plan.request_of_side("reference"), identify=True)
        return _finish(plan, runner, reference)
    reference, test = _run_both(plan, runner)
    if is_thorough and not reference.failure:
        unsteady = Failure("reference", "run", "error", "it failed on the first input set, and then did not", trial=0)
        return Ran(plan, replace(reference, failure=unsteady), test)
    if reference.failure and _may_be_our_inputs(plan, reference.failure, test):
        return _with_other_inputs(Ran(plan, reference, test), runner, may_search=not is_thorough)
    return _finish(plan, runner, reference, test)


def _with_other_inputs(failed: Ran, runner: Runner, may_search: bool) -> Ran:
    plan, reference, test = failed[:3]
    failure = reference.failure
    assert failure
    judge, trial, first = valid_inputs.Judge(plan, runner), failure.trial or 0, plan.feed.guess
    if judge.vouches_for(plan.feed.sets[trial]):
        return _finish(plan, runner, reference, test)
    if first and may_search and (guess := valid_inputs.search(plan, judge, failure.message, trial)):
        notice = valid_inputs.replacement_notice(first, guess, failure.message)
        plan = replace(plan, feed=choose.drawn_feed(plan.case, plan.model, guess), warnings=[*plan.warnings, notice])
        reference, test = _run_both(plan, runner)
        if not (failure := reference.failure) or judge.vouches_for(plan.feed.sets[failure.trial or 0]):
            return _finish(plan, runner, reference, test)
    if failure.symptom != "error" and judge.is_reference:  # nothing says that the inputs are invalid
        return _finish(plan, runner, reference, test)
    return Ran(plan, replace(reference, failure=_with_advice(failure, plan)), test, no_diagnosis=_OUR_INPUTS)


def _run_both(plan: Plan, runner: Runner) -> tuple[Outcome, Outcome]:
    test_request = plan.request_of_side("test")
    if plan.framework:
        return plan.framework.run(plan.feed.sets), runner.run(test_request, identify=True)
    request = plan.request_of_side("reference")
    if plan.case.is_timed:  # each has the machine to itself
        return runner.run(request, identify=True), runner.run(test_request, identify=True)
    running = Background(lambda: runner.run(request, identify=True))
    test = runner.run(test_request, identify=True)
    return running.result(), test


def _finish(plan: Plan, runner: Runner, reference: Outcome, test: Outcome | None = None) -> Ran:
    """Run the test side, unless it has run, and measure."""

    def measure(*outcomes: Outcome) -> Measurement:
        runner.progress("tolerance", "measure")
        subject = Subject(plan.model, plan.feed.sets, reference.outputs, plan.rules)
        try:
            return rounding.measure(plan, runner, subject, placements(*outcomes))
        finally:
            runner.progress("tolerance", "")

    wanted, measuring = plan.rules.atol.has_auto and not reference.failure, None
    if misfit := _misfit(plan):
        return Ran(plan, reference, Outcome(failure=misfit), no_diagnosis=_OTHER_INTERFACE)
    if test is None:
        # On a narrow device, only the nodes that it took count, and the test side's run says which.
        measuring = Background(measure) if wanted and not plan.narrow_format and not plan.case.is_timed else None
        test = runner.run(plan.request_of_side("test"), identify=True)
    if measuring:
        measurement = measuring.result()
    else:
        measurement = measure(reference, test) if wanted and not test.failure else Measurement()
    test = replace(test, failure=failure_of_test(plan, test))
    return Ran(replace(plan, allowances=measurement.allowances), reference, test, measurement)


def _misfit(plan: Plan) -> Failure | None:
    """A build for fixed shapes would not notice that its model declares others."""
    for trial, values in enumerate(plan.test_inputs if plan.test_signature.inputs != plan.signature.inputs else ()):
        for port in plan.test_signature.inputs:
            try:
                given.check_value(port, values[port.name], "this input set")
            except UsageError as error:
                return Failure("test", "run", "error", f"--test-model cannot take {error}", trial=trial)
    return None


def _is_same_compiler(plan: Setup) -> bool:
    reference, test = plan.sides.reference, plan.sides.test
    is_same = reference is not None and (reference.name, reference.compiler) == (test.name, test.compiler)
    return is_same and plan.test_model is plan.model


def _may_be_our_inputs(plan: Plan, failure: Failure, test: Outcome) -> bool:
    if failure.trial is None or failure.trial < plan.feed.given or not plan.signature.inputs:
        return False
    # A runtime's optimiser may fuse away the very node that checks a size, so its other side proves nothing.
    ran_otherwise = _is_same_compiler(plan) and plan.sides.test.has_builds and not test.failure
    return failure.symptom != "timeout" and not failure.unsupported and not ran_otherwise


def failure_of_test(plan: Setup, test: Outcome) -> Failure | None:
    """A compiler that has just run this model supports it, whatever it says under other flags."""
    if test.failure and test.reading.meaning == "unsupported" and _is_same_compiler(plan):
        return replace(test.failure, unsupported=False)
    return test.failure


def _with_advice(failure: Failure, plan: Plan) -> Failure:
    shapes = choose.shapes_of(plan.feed.sets[failure.trial or 0])
    dynamic = [port.name for port in plan.signature.inputs if static_sizes(port.dims) is None]
    now = ",".join(f"{name}:{shape_text(shapes[name])}" for name in dynamic)
    sizes = f"their sizes with --shape-info (now {now}), " if dynamic else ""
    advice = f"The inputs were generated. Set {sizes}their values with --input-value, or give them with --inputs."
    return replace(failure, message=f"{failure.message}\n{advice}")
