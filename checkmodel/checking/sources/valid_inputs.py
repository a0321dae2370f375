"""Generated inputs that the reference rejects are checkmodel's fault. This finds others that it takes."""

from __future__ import annotations

import itertools
import re
import time
from collections.abc import Iterator
from dataclasses import replace

from checkmodel.backends import choice
from checkmodel.backends.api import Backend
from checkmodel.checking.evaluators import evaluators, first_line, request_for
from checkmodel.checking.plan.plan import Plan
from checkmodel.checking.sources import recipes
from checkmodel.execution.runner import Outcome, Runner
from checkmodel.graph.read.needed_sizes import numbers_in
from checkmodel.inputs.fallbacks import Guess, guesses
from checkmodel.inputs.generate import generate
from checkmodel.tensors.tensor import Values
from checkmodel.values.errors import UsageError
from checkmodel.values.results import Notice

_SEARCH_SECONDS = 60
_FIRST_BATCH, _LARGEST_BATCH = 4, 64


class Judge:
    """Says which input sets are valid for the reference model.

    Compiled code seldom checks an index, and a build may have faults of its own. So the quick evaluator judges
    where it can, unless that is the backend under test and the reference has another.
    """

    def __init__(self, plan: Plan, runner: Runner) -> None:
        self._plan, self._runner = plan, runner
        self._last: tuple[list[Values], Outcome] | None = None
        # A callable judges for itself: the model may reject what it takes, and that is a fault of the export.
        self._other = self._quicker_than(plan.sides.reference) if plan.sides.reference else None

    def _quicker_than(self, reference: Backend) -> Backend | None:
        plan = self._plan
        quick = next(evaluators(plan, only_quick=True), None) if plan.model.outline is not None else None
        on_trial = quick and plan.sides.test.name == quick.name != reference.name
        is_other = quick and not on_trial and quick.settings() != reference.settings()
        is_needed = reference.has_builds or reference.name == choice.QUICK_EVALUATOR.backend
        return quick if is_other and is_needed else None

    @property
    def is_reference(self) -> bool:
        return self._other is None

    def leave_it_to_the_reference(self) -> None:
        self._other = None

    def vouches_for(self, values: Values) -> bool:
        """Whether a backend other than the reference runs this set."""
        outcome = self._ask_other([values])
        return outcome is not None and not outcome.rejected

    def try_sets(self, sets: list[Values]) -> Outcome:
        return self._ask_other(sets) or self.reference_outcome(sets)

    def _ask_other(self, sets: list[Values]) -> Outcome | None:
        if self._other:
            outcome = self._runner.run(request_for(self._plan, self._other, self._plan.model, sets))
            if not outcome.failure:
                return outcome
            self.leave_it_to_the_reference()  # the other cannot load this model
        return None

    def reference_outcome(self, sets: list[Values]) -> Outcome:
        if self._last is None or list(map(id, self._last[0])) != list(map(id, sets)):
            self._last = sets, self.run_reference(sets, keep_going=True)
        return self._last[1]

    def run_reference(self, sets: list[Values], keep_going: bool = False) -> Outcome:
        if self._plan.framework:
            return self._plan.framework.run(sets, keep_going)
        request = self._plan.request("reference", sets, reuse_outputs=keep_going and self._plan.may_reuse_outputs)
        return self._runner.run(replace(request, keep_going=keep_going), identify=True)


def search(plan: Plan, judge: Judge, complaint: str, trial: int = 0) -> Guess | None:
    """The first guess that runs. `complaint` is what was said of the inputs that did not."""
    assert plan.feed.guess
    first = plan.feed.guess.sizing
    mentioned = [int(number) for number in re.findall(r"(?<![\w.:/])[0-9]{1,5}(?![\w.:/])", complaint)[::-1]]
    in_graph = [] if plan.model.outline is None else numbers_in(plan.model)
    new = [number for number in mentioned if number > 1 and number not in first.sizes.values()]
    unranked = [port.name for port in recipes.unranked(plan.signature, first.hints)]
    candidates = _drawn(plan, guesses(first, [*new[:4], *in_graph], unranked), trial)
    deadline, size = time.monotonic() + min(_SEARCH_SECONDS, plan.case.timeout), _FIRST_BATCH
    while time.monotonic() < deadline and (batch := list(itertools.islice(candidates, size))):
        outcome = judge.try_sets([values for _, values in batch])
        if outcome.failure:
            return None
        if taken := [guess for at, (guess, _) in enumerate(batch) if at not in outcome.rejected]:
            return taken[0]
        size = min(2 * size, _LARGEST_BATCH, max(_FIRST_BATCH, 2**24 // max(1, first.elements)))
    return None


def _drawn(plan: Plan, candidates: Iterator[Guess], trial: int) -> Iterator[tuple[Guess, Values]]:
    for guess in candidates:
        try:
            yield guess, generate(recipes.recipe_of(plan.case, plan.model, guess), plan.case.seed, [trial])[0][0]
        except UsageError:  # it does not fit a hint, or the limit
            continue


def replacement_notice(rejected: Guess, taken: Guess, complaint: str) -> Notice:
    message = (
        f"the reference rejects the usual inputs ({rejected}), so these have {taken}. It said: {first_line(complaint)}"
    )
    return Notice("inputs-rejected", message)
