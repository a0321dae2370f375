"""A failed check, as a diagnosis sees it."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace

from checkmodel.backends.api import Backend
from checkmodel.backends.device import Device
from checkmodel.checking.checker import Evidence
from checkmodel.checking.comparing import paired_outputs
from checkmodel.checking.plan.plan import Plan
from checkmodel.diagnose.experiments.candidates import Build, Candidate
from checkmodel.diagnose.experiments.observations import tight_rules
from checkmodel.execution.runner import Outcome
from checkmodel.tensors.tensor import Values, typical_size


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
    def check_seconds(self) -> float:
        """How long the test side took for the whole check."""
        side = (self.evidence.result if self.evidence.whole is None else self.evidence.whole).test
        return side.seconds if side else 0.0

    @property
    def reference_outputs(self) -> list[Values]:
        return self.evidence.reference.outputs


def narrow_device_of(backend: Backend | None) -> Device | None:
    """Its device, if that computes in a narrower number format than the model's."""
    device = backend.describe_device() if backend else None
    return device if device and device.number_format else None


def leaves_idle(backend: Backend, outcome: Outcome) -> bool:
    """Whether its device got no node, so that the check would be inconclusive."""
    device, placed = backend.describe_device(), outcome.accelerator
    return bool(device and device.needs_work and not (placed and placed.nodes_on))


def as_of_run(outcome: Outcome, run: int) -> Outcome:
    """With each input set's latest outputs up to that run of it."""
    latest = {later.trial: later.outputs for later in outcome.later if later.run <= run}
    return replace(outcome, outputs=[latest.get(trial, first) for trial, first in enumerate(outcome.outputs)])


def reference_is_suspect(evidence: Evidence) -> bool:
    """It is if it failed, or if it is the one whose later run gave other outputs."""
    result = evidence.result
    if result.failure or not result.failing_run:
        return evidence.reference.failure is not None
    return (result.failing_trial, result.failing_run) not in [later[:2] for later in evidence.test.later]


def problem_of(plan: Plan, evidence: Evidence, swapped: bool) -> Problem:
    trial = evidence.result.failing_trial or 0
    reference = (plan.sides.reference, Build(lambda: plan.model, plan.feed.sets[trial]), evidence.reference)
    test = (plan.sides.test, Build(lambda: plan.test_model, plan.test_inputs[trial]), evidence.test)
    (other, trusted, sound), (suspect, build, outcome) = (test, reference) if swapped else (reference, test)
    assert suspect
    expected = {} if sound.failure else sound.outputs[trial]
    tight = tight_rules(expected, lambda name: typical_size(expected[name]), plan.rules.orders)
    convert = functools.partial(paired_outputs, plan, expected)
    whole = Candidate(("whole", swapped), trusted, build, expected, plan.rules_for(trial), tight, convert)
    outcome = as_of_run(outcome, evidence.result.failing_run)
    outcome, sound = (replace(side, outputs=side.outputs[trial:]) for side in (outcome, sound))
    return Problem(plan, evidence, swapped, suspect, other, sound.failure is None, whole, trial, outcome, sound)
