"""Experiments that are whole checks: of a data set's worst samples, or with a changed test side."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import replace

from checkmodel.checking.checker import reference_of
from checkmodel.checking.loop import Evidence, run_check
from checkmodel.checking.plan.plan import Plan
from checkmodel.checking.sides.compiled import CompiledSide, device_to_use
from checkmodel.checking.sides.other_model import inputs_for_test, paired_outputs
from checkmodel.checking.sides.side import Side
from checkmodel.checking.sides.stored import StoredSide
from checkmodel.checking.sources.samples import SampleSource
from checkmodel.checking.sources.source import GivenSource, Source
from checkmodel.checking.summary import NO_CONTEXT, Context
from checkmodel.checking.trials import Batch, Trial
from checkmodel.checking.yardstick.yardstick import Yardstick
from checkmodel.diagnose.experiments.runs import Experiments
from checkmodel.diagnose.problem import Problem
from checkmodel.execution.requests import Outcome
from checkmodel.tensors.tensor import Values
from checkmodel.values.results import SideSummary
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
    evidence = run_check(source, reference, _ChangedSide(experiments, plan), yardstick.settled())
    experiments.budget.require_time()  # a measurement that was cut short proves nothing
    return evidence


def passes_on_all_samples(experiments: Experiments, problem: Problem, plan: Plan) -> bool:
    assert problem.samples
    experiments.budget.count_run()
    plan = replace(plan, runner=experiments.plan.runner)
    result = _check(plan, SampleSource(problem.samples.samples), problem.evidence, NO_CONTEXT).result
    experiments.budget.require_own_timeout(result.failure)
    return result.passed


def excerpt_of(plan: Plan, samples: SampleSource, whole: Evidence) -> Evidence:
    """A check of a data set's worst samples alone, the worst first. Some are left for verifying what is found."""
    result = whole.result
    worst = result.samples.worst if result.samples and not result.failure else [result.failing_trial or 0]
    few = samples.trials_at(worst[: max(1, min(_MOST_EXCERPTED, len(samples.names) // 2))])
    return _check(plan, GivenSource(few, samples=True), whole, Context(is_excerpt=True))


def _check(plan: Plan, source: Source, like: Evidence, context: Context) -> Evidence:
    with contextlib.ExitStack() as stack:

        def compiled(role: Role) -> Side:
            return CompiledSide(plan, stack.enter_context(plan.runner.open(plan.request(role))))

        reference = reference_of(plan, like.result.reference) or compiled("reference")
        return run_check(source, reference, compiled("test"), Yardstick(like.yardstick.rules, plan), context)
