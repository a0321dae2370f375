"""A failed check, as a diagnosis sees it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

from checkmodel.backends.api import Backend
from checkmodel.backends.device import Device
from checkmodel.checking.loop import Evidence
from checkmodel.checking.plan.plan import Plan
from checkmodel.checking.sides.other_model import inputs_for_test, paired_outputs
from checkmodel.checking.sources.samples import SampleSource
from checkmodel.checking.trials import Trial
from checkmodel.checking.yardstick.formats import own_arithmetic
from checkmodel.diagnose.experiments.candidates import Build, Candidate, tight_rules
from checkmodel.diagnose.experiments.observations import agree
from checkmodel.execution.requests import Outcome, as_of_run
from checkmodel.tensors.tensor import Values
from checkmodel.tolerance.usual import Usual

# Which parts are judged by their own measured rounding. The subtle ones are those that the usual share lets pass.
MeasuredParts = Literal["none", "subtle", "all"]


@dataclass(frozen=True)
class Problem:
    """One side is the suspect, and the other is trusted. The suspect is the test side unless it is `swapped`."""

    plan: Plan
    evidence: Evidence
    swapped: bool
    suspect: Backend
    other: Backend | None  # None for stored outputs
    other_ran: bool
    whole: Candidate  # on the first input set that failed
    trial: int
    outcome: Outcome  # what the suspect did with that
    other_outcome: Outcome
    data_set: Evidence | None  # of all samples, if `evidence` is of an excerpt
    steps: Evidence | None = None  # of the user's check, if that has any

    @property
    def samples(self) -> SampleSource | None:
        source = self.data_set and self.data_set.source
        return source if isinstance(source, SampleSource) else None

    @property
    def recorded_trials(self) -> list[Trial]:
        """The check's own, each with the reference's outputs."""
        ran = self.evidence.ran
        pairs = zip(ran.batch.trials, ran.reference.outputs, strict=True)
        return [replace(trial, stored={"reference": outputs}) for trial, outputs in pairs]

    @property
    def may_swap(self) -> bool:
        """Whether the reference can become the suspect of wrong values."""
        is_live = self.other is not None and not self.outcome.failure
        return is_live and not self.swapped and not self.whole.has_two_models

    @property
    def reference_maker(self) -> str | None:
        """The backend that made the reference's outputs. None for a golden from elsewhere, such as a framework."""
        side = self.evidence.result.reference
        return side.backend if side and side.backend != "golden" else None

    @property
    def narrow_device(self) -> Device | None:
        return narrow_device_of(self.suspect)

    @property
    def has_loose_functions(self) -> bool:
        """Whether a side's device may be further off than any usual share, or a processor's rounding, allows."""
        return bool(own_arithmetic(self.plan).functions) and not self.plan.narrow_format

    @property
    def measured_parts(self) -> MeasuredParts:
        """Measuring is slow. A usual share will do for an error that is gross by that, if the check's own is."""
        whole, case = self.whole, self.plan.case
        if self.has_loose_functions:
            return "all"
        if self.outcome.failure or self.plan.narrow_format or not self.evidence.yardstick.method:
            return "none"
        if case.thorough or case.atol.has_auto:
            return "all"
        if agree(whole.expected, whole.convert(self.outcome.outputs[0]), whole.tight):
            return "all"
        return "none" if whole.rules.has_tolerance else "subtle"

    @property
    def check_seconds(self) -> float:
        """How long the test side took for the whole check."""
        side = (self.data_set or self.evidence).result.test
        return side.seconds if side else 0.0


def narrow_device_of(backend: Backend | None) -> Device | None:
    """Its device, if that computes in a narrower number format than the model's."""
    device = backend.describe_device() if backend else None
    return device if device and device.number_format else None


def reference_is_suspect(evidence: Evidence) -> bool:
    """It is if it failed, or if it is the one whose later run gave other outputs."""
    result = evidence.result
    if result.failure or not result.failing_run:
        return evidence.ran.reference.failure is not None
    return (result.failing_trial, result.failing_run) not in [later[:2] for later in evidence.ran.test.later]


def problem_of(
    plan: Plan, evidence: Evidence, swapped: bool, data_set: Evidence | None = None, steps: Evidence | None = None
) -> Problem:
    trial, batch = evidence.result.failing_trial or 0, evidence.ran.batch
    reference = (plan.backends.reference, Build(lambda: plan.model, batch.inputs[trial]), evidence.ran.reference)
    test = (
        plan.backends.test,
        Build(lambda: plan.test_model, inputs_for_test(plan, batch)[trial], batch.step),
        evidence.ran.test,
    )
    (other, trusted, sound), (suspect, build, outcome) = (test, reference) if swapped else (reference, test)
    assert suspect
    outputs = {} if sound.failure else sound.outputs[trial]
    gauge = evidence.yardstick.gauge
    measured = (gauge and gauge.measured(batch.trials[trial])) or {}
    rules = replace(evidence.yardstick.rules, is_added=batch.trials[trial].is_added, rounding=measured)
    rules = evidence.yardstick.rules_for(batch.trials[trial], outputs) if batch.step else rules
    expected = rules.judged(outputs)
    tight = tight_rules({name: Usual.of(value) for name, value in expected.items()}, rules)

    def convert(actual: Values) -> Values:
        return rules.judged(paired_outputs(plan, outputs, evidence.ran.view(actual)))

    whole = Candidate(("whole", swapped), trusted, build, expected, rules, tight, convert, is_whole=True)
    outcome = as_of_run(outcome, evidence.result.failing_run)
    outcome, sound = (replace(side, outputs=side.outputs[trial:]) for side in (outcome, sound))
    return Problem(
        plan, evidence, swapped, suspect, other, sound.failure is None, whole, trial, outcome, sound, data_set, steps
    )
