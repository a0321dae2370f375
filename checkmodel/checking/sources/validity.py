"""Which input sets are valid for the reference model."""

from __future__ import annotations

import functools

from checkmodel.backends import choice
from checkmodel.backends.api import Backend
from checkmodel.checking.evaluators import evaluate, evaluators
from checkmodel.checking.plan.plan import Plan
from checkmodel.checking.sides.side import Side
from checkmodel.checking.sources.endless import ENDLESS, deciding_inputs, endless_sets
from checkmodel.execution.requests import Outcome
from checkmodel.tensors.tensor import Values


class Validity:
    """Compiled code seldom checks an index, and a build may have faults of its own. So the quick evaluator judges
    where it can, unless that is the backend under test and the reference has another.
    """

    def __init__(self, plan: Plan, reference: Side) -> None:
        self._plan, self._reference = plan, reference
        self._is_left_to_the_reference = False
        self.watches_loops, self.has_seen_endless_loops = bool(deciding_inputs(plan)), False

    @functools.cached_property
    def _quicker(self) -> Backend | None:
        plan, reference = self._plan, self._plan.backends.reference
        # A callable judges for itself: the model may reject what it takes, and that is a fault of the export.
        if reference is None or plan.model.outline is None:
            return None
        quick = next(evaluators(plan, only_quick=True), None)
        on_trial = quick and plan.backends.test.name == quick.name != reference.name
        is_other = quick and not on_trial and quick.settings() != reference.settings()
        is_needed = reference.has_builds or reference.name == choice.QUICK_EVALUATOR.backend
        return quick if is_other and is_needed else None

    @property
    def rests_on_the_reference(self) -> bool:
        return self._is_left_to_the_reference or self._quicker is None

    @property
    def is_blind(self) -> bool:
        """Whether the judge is compiled code, which runs on sizes that do not fit and gives whatever it finds."""
        reference = self._plan.backends.reference
        return self.rests_on_the_reference and reference is not None and reference.has_builds

    def leave_it_to_the_reference(self) -> None:
        self._is_left_to_the_reference = True

    def is_vouched_for(self, values: Values) -> bool:
        """Whether a backend other than the reference runs this set."""
        outcome = self._ask_quicker([values])
        return outcome is not None and not outcome.rejected

    def endless_among(self, sets: list[Values]) -> set[int]:
        endless = endless_sets(self._plan, sets) if self.watches_loops else set()
        self.has_seen_endless_loops |= bool(endless)
        return endless

    def try_sets(self, sets: list[Values]) -> Outcome:
        """Only a failure, and the sets that are rejected."""
        endless = self.endless_among(sets)
        others = [at for at in range(len(sets)) if at not in endless]
        ending = [sets[at] for at in others]
        outcome = (self._ask_quicker(ending) or self._reference.try_out(ending)) if ending else Outcome()
        rejected = {others[at]: message for at, message in outcome.rejected.items()} | dict.fromkeys(endless, ENDLESS)
        return Outcome(failure=outcome.failure, rejected=rejected)

    def _ask_quicker(self, sets: list[Values]) -> Outcome | None:
        if self._quicker and not self._is_left_to_the_reference:
            plan = self._plan
            outcome = evaluate(plan, self._quicker, plan.model, sets, reuse=plan.outlives_check)
            if not outcome.failure:
                return outcome
            self.leave_it_to_the_reference()  # the other cannot load this model
        return None
