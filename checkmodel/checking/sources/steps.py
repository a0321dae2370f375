"""Chains of steps, alone or after other input sets. Each step's inputs follow from the reference's last outputs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from checkmodel.checking.evaluators import first_line
from checkmodel.checking.plan.plan import Plan
from checkmodel.checking.sides.side import Side
from checkmodel.checking.sources.generated import OUR_INPUTS
from checkmodel.checking.sources.source import GivenSource, Source, describe_inputs
from checkmodel.checking.sources.validity import Validity
from checkmodel.checking.steps.chains import Chain, Step
from checkmodel.checking.steps.menu import Menu
from checkmodel.checking.steps.recording import Recorder
from checkmodel.checking.trials import Batch, Ran, Trial, shapes_of
from checkmodel.execution.requests import Outcome
from checkmodel.tensors.tensor import Values, describe
from checkmodel.values.case import names_matching
from checkmodel.values.errors import UsageError
from checkmodel.values.results import Failure, InputSet, InputSummary, Notice

_OUR_STEPS = "the reference rejects the inputs of a step. That points at those and not at a compiler"
_LATE_CAUSES = " (they may be past its positions, so lower --steps; or an output is not all of its next state)"
_ADVICE = "The steps' inputs were generated. --shape-info sets their sizes, and --state says what is fed back."


class StepSource(Source):
    def __init__(
        self, plan: Plan, chains: Sequence[Chain], sets: Source | None = None, menu: Menu | None = None
    ) -> None:
        """`sets` run first. Without the `menu` that they are from, the chains are known to be valid."""
        self._plan, self.chains, self.sets, self.menu = plan, list(chains), sets, menu
        self._state = chains[0].start
        super().__init__(sets.first if sets else self._trial(Step(chains[0], 0)))
        self.state, self.recorder = chains[0].layout.state, Recorder(None)
        self.is_thorough, self.tries_inputs = (sets.is_thorough, sets.tries_inputs) if sets else (False, False)
        self.left_out = list(menu.not_reached if menu else ())
        self._notices = list[Notice]()
        self._at = self._run = self._set_count = 0
        self._has_begun = self._is_over = False
        self._described: list[InputSet] = []
        self._reference: Side | None = None
        self._gather()

    def _gather(self) -> None:
        """Its own facts after those of the sets."""
        sets = self.sets or _NO_SETS
        self.first, self.origins = (sets.first, sets.origins) if self.sets else (self.first, {})
        self.warnings = [*sets.warnings, *(self.menu.warnings if self.menu else ()), *self._notices]
        self.reached, self.not_reached = sets.reached, sets.not_reached
        undescribed = [InputSet("", "drawn", sets.describe_inputs(), sets.first.name)] * self._set_count
        self.input_sets = [*(sets.input_sets or undescribed), *self._described]

    def describe_inputs(self) -> list[InputSummary]:
        return self.sets.describe_inputs() if self.sets else self._describe(self.first)

    def next_batch(self, reference: Side) -> Batch | None:
        self._reference = reference
        if self.sets and not self._has_begun and (batch := self.sets.next_batch(reference)):
            self._set_count = batch.start + len(batch.trials)
            self._gather()
            return batch._replace(is_followed=True)
        if self._is_over or self._at == len(self.chains):
            self._plan.runner.progress("steps", "")
            return None
        chain, self._has_begun = self.chains[self._at], True
        self._state, course = self._state if self._run else chain.start, chain.course
        trial = self._trial(step := Step(chain, self._run))
        if not self._run:
            self._described[self._at :] = [InputSet(course.sizes, course.values, self._describe(trial), course.name)]
            self._gather()
        self._plan.runner.progress("steps", f"{course.name}, step {step.number + 1:,} of {course.steps:,}")
        is_last = (self._at + 1, self._run + 1) == (len(self.chains), course.runs)
        has_texts_to_write = self.menu is not None and self.menu.tokenizer is not None
        return Batch([trial], self._set_count + self._at, is_followed=has_texts_to_write or not is_last)

    def _trial(self, step: Step) -> Trial:
        inputs, course = step.inputs(self._state, self._plan.signature), step.chain.course
        stored = step.chain.stored(step.run)
        return Trial(
            course.name, inputs, {"reference": stored} if stored else {}, course.is_drawn, course.is_added, step=step
        )

    def _describe(self, trial: Trial) -> list[InputSummary]:
        origins = {name: "state" if name in self.state.values() else "at step 0" for name in trial.inputs}
        return describe_inputs(trial.inputs, origins)

    def review(self, ran: Ran) -> Ran:
        if (step := ran.batch.step) is None:
            return self._review_sets(ran)
        if failure := ran.failure:
            return self._review_failure(ran, step, failure)
        ours, theirs = ran.reference.outputs[0], ran.test.outputs[0]
        if lacking := [name for name in self.state if name not in ours]:
            return self._give_up(ran, step, f"the reference gives no {lacking[0]} to feed back")
        self.recorder.add(step, ran.batch.inputs[0], ours)
        step.chain.follow(step.run, ours)
        self._state, self._run = step.chain.layout.next_state(self._state, ours), self._run + 1
        if self._run == step.chain.course.runs or not self._can_go_on(ours, theirs):
            self._at, self._run = self._at + 1, 0
        return ran

    def _review_sets(self, ran: Ran) -> Ran:
        assert self.sets
        ran = self.sets.review(ran)
        self._is_over, self.no_diagnosis = ran.failure is not None, self.sets.no_diagnosis
        if ran.failure and self.no_diagnosis == OUR_INPUTS:
            message = (
                f"the reference rejects all drawn sets, so only steps ran. It said: {first_line(ran.failure.message)}"
            )
            self._notices.append(Notice("inputs-rejected", message))
            self.sets, self._set_count, self._is_over, self.no_diagnosis, ran = None, 0, False, "", Ran()
            self.first = self._trial(Step(self.chains[0], 0))
        self._gather()
        return ran

    def _can_go_on(self, ours: Values, theirs: Values) -> bool:
        """A state of another form is a mismatch. Fed back, it would only turn that into a failure to run."""
        case = self._plan.case
        ignored = {name for pattern in case.ignore_output for name in names_matching(pattern, self.state)}
        judged = ({name: side.get(name) for name in self.state if name not in ignored} for side in (ours, theirs))
        forms = [shapes_of(own) if case.cast_io else list(map(describe, own.values())) for own in judged]
        return theirs.keys() >= self.state.keys() and forms[0] == forms[1]

    def _review_failure(self, ran: Ran, step: Step, failure: Failure) -> Ran:
        assert self._reference
        chain, complaint = step.chain, first_line(failure.message)
        if failure.unsupported and self._is_dispensable(chain):
            return self._give_up(ran, step, f"the {failure.side} side does not support them: {complaint}")
        validity = Validity(self._plan, self._reference)
        is_a_rejection = failure.side == "reference" and failure.step is not None and failure.symptom == "error"
        if not (self.menu and is_a_rejection) or validity.is_vouched_for(ran.batch.inputs[0]):
            self._is_over = True
            return ran
        if not step.run and (other := self.menu.replacement(chain, validity, failure.message)):
            self.chains[self._at] = other
            return Ran()
        if self._is_dispensable(chain) or (step.number > 1 and chain.layout.decoder):
            return self._give_up(ran, step, f"the reference rejects step {step.number}: {complaint}")
        self._is_over, self.no_diagnosis = True, _OUR_STEPS
        advised = replace(failure, trial=0, message=f"{failure.message}\n{_ADVICE}")
        return ran._replace(reference=replace(ran.reference, failure=advised))

    def _is_dispensable(self, chain: Chain) -> bool:
        return chain.course.is_added and bool(self.sets or self._at) and not (self._plan.case.state and not self._at)

    def _give_up(self, ran: Ran, step: Step, cause: str) -> Ran:
        """The steps before this one count."""
        chain, name = step.chain, step.chain.course.name
        if not self._is_dispensable(chain):
            hint = _LATE_CAUSES if step.number > 1 else ""
            raise UsageError(f"{self._plan.model.label} cannot run the steps of {name}{hint}: {cause}")
        self._notices.append(Notice("inputs-rejected", f"the steps of {name} were dropped, because {cause}"))
        self.left_out.append(f"{name}, from step {step.number} on")
        if step.run:
            self.chains[self._at] = chain.up_to(step.run - 1)
            self._at += 1
        else:
            del self.chains[self._at]
            self._described.pop()
        self._run = 0
        self._gather()
        return Ran()


_NO_SETS = GivenSource([Trial("", {})])


def run_alone(source: StepSource, side: Side) -> Iterator[Outcome]:
    """Its chains on one side, which leads them as a reference would."""
    while batch := source.next_batch(side):
        yield (outcome := side.run(batch))
        source.review(Ran(batch, outcome, outcome))
