"""Experiments that are whole checks: of a data set's worst samples, or with a changed test side."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace

from checkmodel.checking.checker import reference_of
from checkmodel.checking.loop import Evidence, run_check
from checkmodel.checking.plan.plan import Plan
from checkmodel.checking.sides.compiled import CompiledSide, device_review, device_to_use
from checkmodel.checking.sides.other_model import inputs_for_test, paired_outputs
from checkmodel.checking.sides.side import Side
from checkmodel.checking.sides.stored import StoredSide
from checkmodel.checking.sources.samples import SampleSource
from checkmodel.checking.sources.source import GivenSource, Source
from checkmodel.checking.sources.steps import StepSource
from checkmodel.checking.summary import NO_CONTEXT, Context
from checkmodel.checking.trials import Batch, Trial
from checkmodel.checking.yardstick.yardstick import Yardstick
from checkmodel.diagnose.experiments.runs import Experiments
from checkmodel.diagnose.problem import Problem
from checkmodel.execution.requests import Outcome
from checkmodel.tensors.tensor import Values
from checkmodel.tolerance.rules import Rules
from checkmodel.values.results import Notice, SideSummary
from checkmodel.values.terms import Role

_MOST_EXCERPTED = 4


class _ChangedSide(Side):
    """The test side of a changed plan, as an experiment runs it."""

    def __init__(self, experiments: Experiments, plan: Plan) -> None:
        super().__init__("test")
        self._experiments, self._plan, self._outcome = experiments, plan, Outcome()
        self.device = device_to_use(plan.backends.test)

    def paired(self, expected: Values, outputs: Values) -> Values:
        return paired_outputs(self._plan, expected, outputs)

    def notices(self) -> list[Notice]:
        return [*super().notices(), *device_review(self._plan.backends.test, self._plan.test_model, self._outcome)]

    def summary(self) -> SideSummary:
        return SideSummary(self._plan.backends.test.name, accelerator=self._outcome.accelerator)

    def _run(self, batch: Batch, tried: Outcome | None) -> Outcome:
        plan = self._plan
        self._outcome = self._experiments.run(plan.backends.test, plan.test_model, inputs_for_test(plan, batch))
        return self._outcome


def recheck(
    experiments: Experiments, problem: Problem, plan: Plan, trials: Sequence[Trial], is_proof: bool = True
) -> Evidence:
    """The plan's test side on trials that hold the reference's outputs.

    With fewer narrow nodes, rounding explains less. So a proof measures it anew, as the user's next check will.
    A search may go by what the first check has measured.
    """
    source = GivenSource(trials, samples=problem.samples is not None)
    reference = StoredSide("reference", SideSummary("recorded"), is_computed=False)
    yardstick = problem.evidence.yardstick
    if is_proof:
        yardstick = Yardstick(yardstick.rules, replace(plan, runner=experiments.plan.runner))
    evidence = run_check(
        source, reference, _ChangedSide(experiments, plan), yardstick.settled(), Context(allow=plan.case.allow)
    )
    experiments.budget.require_time()  # a measurement that was cut short proves nothing
    return evidence


def passes_on_all_samples(experiments: Experiments, problem: Problem, plan: Plan) -> bool:
    assert problem.samples
    return _passes(experiments, plan, SampleSource(problem.samples.samples), problem.evidence)


def passes_all_steps(experiments: Experiments, problem: Problem, plan: Plan) -> bool:
    """Those of the user's check, if it has any. Where one of them is being diagnosed, its other sets run too."""
    if not (problem.steps and isinstance(source := problem.steps.source, StepSource) and source.chains):
        return True
    ran = problem.steps.ran
    sets = GivenSource(ran.batch.trials) if ran.batch.trials and ran is not problem.evidence.ran else None
    return _passes(experiments, plan, StepSource(plan, source.chains, sets), problem.steps)


def _passes(experiments: Experiments, plan: Plan, source: Source, like: Evidence) -> bool:
    experiments.budget.count_run()
    context = Context(allow=plan.case.allow)
    result = check_again(replace(plan, runner=experiments.plan.runner), source, like, context=context).result
    experiments.budget.require_own_timeout(result.failure)
    return result.passed


def excerpt_of(plan: Plan, samples: SampleSource, whole: Evidence) -> Evidence:
    """A check of a data set's worst samples alone, the worst first. Some are left for verifying what is found."""
    result = whole.result
    worst = result.samples.worst if result.samples and not result.failure else [result.failing_trial or 0]
    few = samples.trials_at(worst[: max(1, min(_MOST_EXCERPTED, len(samples.names) // 2))])
    return check_again(plan, GivenSource(few, samples=True), whole, context=Context(is_excerpt=True))


def check_again(
    plan: Plan, source: Source, like: Evidence, rules: Rules | None = None, context: Context = NO_CONTEXT
) -> Evidence:
    """With the reference of an earlier check, and unless others are given, its rules."""
    with opened(plan, "reference", like) as reference, opened(plan, "test", like) as test:
        return run_check(source, reference, test, Yardstick(rules or like.yardstick.rules, plan), context)


@contextlib.contextmanager
def opened(plan: Plan, role: Role, like: Evidence) -> Iterator[Side]:
    if role == "reference" and (side := reference_of(plan, like.result.reference)):
        yield side
    else:
        with plan.runner.open(plan.request(role)) as session:
            yield CompiledSide(plan, session)
