"""Input sets that checkmodel draws. If the reference rejects them, that is checkmodel's fault, and it draws others."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from checkmodel.checking.evaluators import first_line
from checkmodel.checking.plan.plan import Plan
from checkmodel.checking.sides.side import Side
from checkmodel.checking.sources.added_sets import DescribedSet, choose_sets
from checkmodel.checking.sources.endless import ENDLESS
from checkmodel.checking.sources.first_set import (
    NO_SPECIAL_VALUES,
    drawn_start,
    first_guess,
    given_start,
    search_for_start,
)
from checkmodel.checking.sources.source import Source
from checkmodel.checking.sources.validity import Validity
from checkmodel.checking.trials import Batch, Ran, Trial, shapes_of
from checkmodel.execution.requests import Outcome
from checkmodel.values.ports import static_sizes
from checkmodel.values.results import Failure, Notice
from checkmodel.values.text import shape_text

OUR_INPUTS = (
    "the reference rejects the generated inputs, and all others that were tried. "
    "That points at the inputs and not at a compiler, so nothing was diagnosed"
)
_UNSTEADY = Failure("reference", "run", "error", "it failed on the first input set, and then did not", trial=0)


class GeneratedSource(Source):
    """The first set is CheckONNXModel.py's, or the user's own. The named ones follow it, unless --trials is 1."""

    def __init__(self, plan: Plan, given: Trial | None = None, warnings: Sequence[Notice] = ()) -> None:
        self._plan, self._adds_sets = (
            plan,
            plan.case.thorough or (plan.case.trials != 1 and bool(plan.signature.inputs)),
        )
        self.start = given_start(plan, given) if given else drawn_start(plan, first_guess(plan))
        super().__init__(self.start.trial, warnings)
        self.origins, self.is_thorough = self.start.origins, plan.case.thorough
        self.tries_inputs = self._adds_sets
        self._validity: Validity | None = None
        self._sets: list[DescribedSet] = []
        self._next: Batch | None = None
        self._is_vetted = self._is_replaced = False

    def next_batch(self, reference: Side) -> Batch | None:
        if self._validity is None:
            self._validity = Validity(self._plan, reference)
            self._next = self._first_batch(self._validity)
        batch, self._next = self._next, None
        return batch

    def _first_batch(self, validity: Validity) -> Batch:
        chosen = choose_sets(self._plan, self.start, validity) if self._adds_sets else None
        has_special = self.start.is_special or (chosen is not None and any(own.is_special for own in chosen.sets))
        if self._plan.case.special_values and not has_special:
            self.warnings.append(NO_SPECIAL_VALUES)
        if chosen is None:
            if not self._adds_sets and self.start.is_drawn and validity.endless_among([self.first.inputs]):
                self._replace_first_set(validity, ENDLESS)
            return Batch([self.first])
        self._is_vetted, self.start, self.first = True, chosen.start, chosen.sets[0].trial
        self._sets, self.input_sets = chosen.sets, [own.about for own in chosen.sets]
        self.reached, self.not_reached = chosen.reached, chosen.not_reached
        self.origins = {own.name: own.origin for own in self.input_sets[0].inputs}
        self.warnings += chosen.warnings
        return Batch([own.trial for own in chosen.sets])

    def review(self, ran: Ran) -> Ran:
        failure, validity = ran.reference.failure, self._validity
        assert validity
        if self._is_vetted:
            (self._drop_if_declined if ran.failure else self._drop_if_in_doubt)(ran)
            return ran
        if failure is None:  # if sets were to be added, it has just rejected this one
            return ran._replace(reference=replace(ran.reference, failure=_UNSTEADY)) if self._adds_sets else ran
        if not (self._is_replaced or self._may_be_our_inputs(failure, ran.test)):
            return ran
        if validity.is_vouched_for(self.first.inputs):
            return ran
        if not (self._adds_sets or self._is_replaced) and self._replace_first_set(validity, failure.message):
            return ran
        if failure.symptom != "error" and validity.rests_on_the_reference:  # nothing says that they are invalid
            return ran
        self.no_diagnosis = OUR_INPUTS
        return ran._replace(reference=replace(ran.reference, failure=self._with_advice(failure)))

    def _drop_if_declined(self, ran: Ran) -> None:
        """A backend may say that it does not support some size. Nobody has asked for a default set, or a trait's."""
        failure, case, trials = ran.failure, self._plan.case, ran.batch.trials
        if not (failure and failure.unsupported and failure.trial):
            return
        is_asked_for = (case.thorough or case.trials) and not self._sets[failure.trial].trial.is_borderline
        if trials[failure.trial].is_added and not is_asked_for:
            name = self.input_sets[failure.trial].name
            message = f"the {failure.side} side does not support the input set {name}, which was dropped"
            self.warnings.append(Notice("inputs-rejected", f"{message}. It said: {first_line(failure.message)}"))
            if trait := self._drop(failure.trial):
                self.not_reached.append(f"{trait} (the {failure.side} side does not support it)")

    def _drop_if_in_doubt(self, ran: Ran) -> None:
        """An added set that can prove nothing must not make the whole check inconclusive."""
        remarks = (*ran.reference.remarks, *ran.test.remarks)
        causes = {own.trial: own.message for own in remarks if own.is_doubt and own.code not in self._plan.case.allow}
        if causes and all(at < len(self._sets) and self._sets[at].trial.is_added for at in causes):
            names = ", ".join(self.input_sets[at].name for at in sorted(causes))
            traits = [trait for at in sorted(causes, reverse=True) if (trait := self._drop(at))]
            cause = causes[min(causes)].partition(". ")[0]
            self.not_reached += [f"{trait} (its set was left out)" for trait in traits]
            self.not_reached.append(f"the input set{'s' * (len(causes) > 1)} {names} ({cause})")

    def _drop(self, place: int) -> str:
        """The others then run again. Returns the set's trait, if no other reaches that."""
        trait = self._sets.pop(place).trait
        del self.input_sets[place]
        self._next = Batch([own.trial for own in self._sets])
        if trait not in self.reached or any(own.trait == trait for own in self._sets):
            return ""
        self.reached.remove(trait)
        return trait

    def _may_be_our_inputs(self, failure: Failure, test: Outcome) -> bool:
        plan = self._plan
        if failure.trial is None or not self.start.is_drawn or not plan.signature.inputs:
            return False
        # A runtime's optimiser may fuse away the very node that checks a size, so its other side proves nothing.
        ran_otherwise = plan.is_same_compiler and plan.backends.test.has_builds and not test.failure
        return failure.symptom != "timeout" and not failure.unsupported and not ran_otherwise

    def _replace_first_set(self, validity: Validity, complaint: str) -> bool:
        if (found := search_for_start(self._plan, self.start, validity, complaint)) is None:
            return False
        self.start, notice = found
        self.first, self.origins = self.start.trial, self.start.origins
        self.warnings.append(notice)
        self._next, self._is_replaced = Batch([self.first]), True
        return True

    def _with_advice(self, failure: Failure) -> Failure:
        shapes = shapes_of(self.first.inputs)
        dynamic = [port.name for port in self._plan.signature.inputs if static_sizes(port.dims) is None]
        now = ",".join(f"{name}:{shape_text(shapes[name])}" for name in dynamic)
        sizes = f"their sizes with --shape-info (now {now}), " if dynamic else ""
        advice = f"The inputs were generated. Set {sizes}their values with --input-value, or give them with --inputs."
        return replace(failure, message=f"{failure.message}\n{advice}")
