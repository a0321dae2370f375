"""From steps that fail to one that fails by itself, on the reference's state. That is then diagnosed as any set is."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from checkmodel.checking.loop import Evidence
from checkmodel.checking.plan.plan import Plan
from checkmodel.checking.sources.source import GivenSource
from checkmodel.checking.sources.steps import StepSource
from checkmodel.checking.steps.chains import Step
from checkmodel.checking.steps.view import StepView
from checkmodel.checking.trials import Ran, Trial
from checkmodel.checking.yardstick.yardstick import rules_of_a_step
from checkmodel.diagnose.experiments.budget import Budget
from checkmodel.diagnose.experiments.rechecks import check_again
from checkmodel.tolerance.rules import Rules
from checkmodel.values.results import Culprit, Diagnosis
from checkmodel.values.text import listing


class Narrowed(NamedTuple):
    """Without evidence there is nothing more to find."""

    evidence: Evidence | None
    so_far: Diagnosis


def is_of_a_step(evidence: Evidence) -> bool:
    """The other sets of a check come first, and are quicker to diagnose."""
    trial = evidence.result.failing_trial
    is_in_a_set = trial is not None and trial < len(evidence.ran.batch.trials)
    return evidence.step is not None and not is_in_a_set and not evidence.ran.failure


class StepSearch:
    def __init__(self, plan: Plan, whole: Evidence, budget: Budget) -> None:
        assert isinstance(whole.source, StepSource) and whole.step and whole.step.batch.step
        self._plan, self._whole, self._budget = replace(plan, runner=budget.runner), whole, budget
        self._chains, self._ran, self._step = whole.source.chains, whole.step, whole.step.batch.step
        self._rules = whole.yardstick.rules
        # An ignored state may have a form of the test side's own, for which the reference's is no substitute.
        self._is_exchangeable = self._step.chain.layout.state.keys().isdisjoint(self._rules.ignored)

    def run(self) -> Narrowed:
        step, failure = self._step, self._whole.result.failure
        if (self._is_exchangeable or not step.run) and (alone := self._alone(self._ran.batch.trials[0], self._rules)):
            if failure and failure.step is None:
                return Narrowed(alone, Diagnosis())
            note = f"{_named(step)} is wrong in itself, given the reference's state{_in_which_state(alone, step)}"
            return Narrowed(alone, Diagnosis(notes=[note], step=step.number, drifted=False))
        if not self._is_exchangeable:
            return self._with_its_history(self._ran, self._rules, "the state is ignored, so no step was tried alone")
        drifted = f"the state has drifted: {_named(step)} passes when it gets the reference's state"
        return self._with_its_history(self._ran, self._rules, drifted) if failure else self._origin_of_drift(drifted)

    def _origin_of_drift(self, drifted: str) -> Narrowed:
        """The user's tolerance may let through at each step what adds up, and rounding alone does not."""
        strict, ran = replace(self._rules.by_rounding_alone(), required=(), given=()), self._ran
        if self._rules.has_tolerance or self._rules.required:
            again = self._check(StepSource(self._plan, self._chains), strict)
            if again.result.status != "mismatch" or again.step is None:
                return self._mere_rounding(again, drifted)
            ran = again.step
        step = ran.batch.step
        assert step
        suspects = [ran.batch.trials[0], *[self._first_step(step)] * bool(step.run)]
        for trial in suspects:
            if (alone := self._alone(trial, strict)) and trial.step:
                origin = f"{_named(trial.step)} is beyond rounding in itself{_in_which_state(alone, trial.step)}"
                return Narrowed(alone, Diagnosis(notes=[drifted, origin], step=trial.step.number, drifted=True))
        return self._with_its_history(ran, strict, drifted)

    def _first_step(self, later: Step) -> Trial:
        """What it leaves in a padded slot is not judged, and can still spoil the steps after it."""
        step, stored = Step(later.chain, 0), later.chain.stored(0)
        inputs = step.inputs(step.chain.start, self._plan.signature)
        return Trial(step.chain.course.name, inputs, {"reference": stored} if stored else {}, step=step)

    def _mere_rounding(self, again: Evidence, drifted: str) -> Narrowed:
        found = Diagnosis(notes=[drifted], step=self._step.number, drifted=True)
        if not again.result.passed:
            return Narrowed(None, found)
        culprit = Culprit([], [], "rounding", True, evidence="Without a tolerance, all steps pass.")
        justified = max(self._whole.result.passing_atol.values(), default=None)
        return Narrowed(None, replace(found, culprits=[culprit], justified_atol=justified))

    def _alone(self, trial: Trial, rules: Rules) -> Evidence | None:
        """Its check, if that fails as the whole does."""
        own = rules_of_a_step(rules, trial)
        own = replace(own, ignored=(*own.ignored, *own.only_finite), only_finite=())
        found = self._check(GivenSource([replace(trial, step=None)]), own)
        return found if found.result.status == self._whole.result.status else None

    def _with_its_history(self, ran: Ran, rules: Rules, note: str) -> Narrowed:
        step = ran.batch.step
        assert step
        found = Diagnosis(notes=[note], step=step.number, drifted=self._is_exchangeable or None)
        again = self._check(StepSource(self._plan, [step.chain.up_to(step.run)]), rules)
        if again.result.status not in ("mismatch", "test-failed") or again.step is None:
            cause = f"the steps of {step.chain.course.name} do not fail in that way when they run alone"
            return Narrowed(None, replace(found, notes=[note, cause]))
        last = again.step if again.step.failure else StepView(again.step).of_both_sides()
        return Narrowed(replace(again, ran=last), found)

    def _check(self, source: GivenSource | StepSource, rules: Rules) -> Evidence:
        self._budget.announce("running a step on the reference's state")
        self._budget.count_run()
        evidence = check_again(self._plan, source, self._whole, rules)
        self._budget.require_time()
        return evidence


def _named(step: Step) -> str:
    return f"step {step.number} of {step.chain.course.name}"


def _in_which_state(alone: Evidence, step: Step) -> str:
    wrong = [own.name for own in alone.result.outputs if not own.passed and own.name in step.chain.layout.state]
    return f"; it makes a wrong {listing(wrong, 2)}" if wrong else ""
