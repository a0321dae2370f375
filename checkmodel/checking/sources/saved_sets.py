"""--skip-ref runs the saved input sets, so they have to be those that the command asks for."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from checkmodel.checking.evaluators import evaluate, evaluators
from checkmodel.checking.plan.plan import Plan
from checkmodel.checking.sides.stored import StoredSide
from checkmodel.checking.sources.added_sets import DescribedSet, choose_sets
from checkmodel.checking.sources.beside_the_model import FROM_TEST_DATA, fits_the_hints
from checkmodel.checking.sources.first_set import Start, drawn_start, first_guess, given_start
from checkmodel.checking.sources.stored import StoredTrials, given_inputs
from checkmodel.checking.sources.validity import Validity
from checkmodel.checking.trials import Trial, shapes_of
from checkmodel.execution.requests import Outcome
from checkmodel.inputs.fallbacks import guesses
from checkmodel.tensors.tensor import Values, values_digest
from checkmodel.values import options
from checkmodel.values.errors import UsageError
from checkmodel.values.results import Doubt, Notice, SideSummary
from checkmodel.values.text import count, listing

_OF_VALUES = ("seed", "input_value", "lower_bound", "upper_bound")


class _AbsentReference(StoredSide):
    """It takes what the quick evaluator takes, and without one everything."""

    def __init__(self, plan: Plan) -> None:
        super().__init__("reference", SideSummary("saved"), is_computed=True)
        self._plan = plan

    def _try(self, sets: list[Values]) -> Outcome:
        plan = self._plan
        quick = None if plan.model.outline is None else next(evaluators(plan, only_quick=True), None)
        outcome = evaluate(plan, quick, plan.model, sets) if quick else Outcome()
        return Outcome() if outcome.failure else outcome


class SavedSets:
    def __init__(self, stored: StoredTrials) -> None:
        self._stored, self._plan, self._case = stored, stored.plan, stored.plan.case
        self._trials = [stored.trial(at) for at in range(len(stored.data))]
        self._given = given_inputs(self._plan)

    def trials(self) -> list[Trial]:
        """Each is marked as it was in the check that saved it."""
        kinds = [about.values for about in self._stored.input_sets]
        if not kinds:  # a lone set is not described, but a drawn one can be drawn again
            is_drawn = self._stored.data.manifest is not None and not self._given and self._redrawn is not None
            return [replace(self._trials[0], is_drawn=is_drawn), *self._trials[1:]]
        drawn = [kind not in ("given", FROM_TEST_DATA) for kind in kinds]
        return [
            replace(trial, is_drawn=is_drawn, is_added=is_drawn and at > 0)
            for at, (trial, is_drawn) in enumerate(zip(self._trials, drawn, strict=False))
        ]

    def require_as_asked(self) -> list[Notice]:
        """Another program draws some inputs otherwise, so with its folder there is only a doubt."""
        place, warnings = self._stored.data.source, self._given.warnings if self._given else []
        if (lack := next(itertools.chain(self._lacking_first(), self._lacking_more()), None)) is None:
            return warnings
        if self._stored.data.manifest or self._given:
            raise UsageError(f"--skip-ref: {place} {lack}; run once without --skip-ref")
        return [Doubt("reference-differs", f"{place} {lack}")]

    def _lacking_first(self) -> Iterator[str]:
        case, given = self._case, self._given
        if given:
            if not all(values_digest([given.inputs(at)]) in self._digests for at in range(len(given.data))):
                yield f"was saved for other inputs than those of {given.data.source}"
        elif case.shape_info and not fits_the_hints(self._plan, self._trials[0]):
            yield f"was saved for other shapes than those of --shape-info {case.shape_info}"
        elif self._value_options and self._redrawn is None:
            yield f"holds other inputs than those that this command draws with {self._value_options}"

    def _lacking_more(self) -> Iterator[str]:
        case, kinds = self._case, [about.values for about in self._stored.input_sets]
        if self._given and (len(self._given.data) > 1 or self._given.input_sets or not (case.trials or case.thorough)):
            return  # such inputs get no further sets
        if case.thorough and not self._stored.is_thorough:
            yield "was saved without --thorough"
        saved = len(self._trials) - kinds.count(FROM_TEST_DATA)
        if saved < (case.trials or 0) and saved < len(self._wanted):
            yield f"holds {count(saved, 'drawn input set')}, and --trials asks for {case.trials}"
        is_scattered = not self._given and case.special_values and self._redrawn and self._redrawn.is_special
        special = self._wanted if case.special_values and not is_scattered else ()
        if any(own.is_special and own.about.values not in kinds for own in special):
            yield "was saved without --special-values"
        added = self._wanted[1:] if self._given and self._value_options else ()
        if added and self._digests.isdisjoint(values_digest([own.trial.inputs]) for own in added):
            yield f"holds other input sets than those that this command draws with {self._value_options}"
        if case.shape_info and saved > 1 and self._misses_a_range():
            yield f"does not reach the ends of the ranges in --shape-info {case.shape_info}"

    @property
    def _value_options(self) -> str:
        return listing(options.OPTIONS[name].long for name in _OF_VALUES if options.is_set(self._case, name))

    @functools.cached_property
    def _digests(self) -> set[str]:
        return {values_digest([trial.inputs]) for trial in self._trials}

    @functools.cached_property
    def _like_the_first(self) -> Start:
        return given_start(self._plan, self._trials[0])

    @functools.cached_property
    def _redrawn(self) -> Start | None:
        """The first set, if this command draws it. The reference may have rejected the usual sizes or integers."""
        saved = values_digest([self._trials[0].inputs])
        # With few sets, as in 0.2, special values were scattered over the first.
        plans = [replace(self._plan, case=replace(self._case, trials=trials)) for trials in (None, 1)]
        with contextlib.suppress(UsageError):  # such inputs cannot be drawn
            like = self._like_the_first.guess
            others = (guess for guess in guesses(like.sizing, (), ()) if guess.sizing is like.sizing)
            for guess in itertools.chain([like, first_guess(self._plan)], others if self._value_options else ()):
                for plan in plans if self._case.special_values else plans[:1]:
                    if values_digest([(start := drawn_start(plan, guess)).trial.inputs]) == saved:
                        return start
        return None

    @functools.cached_property
    def _wanted(self) -> Sequence[DescribedSet]:
        """The sets that this command would run without --skip-ref. Hints and rejections can make them few."""
        plan = self._plan
        start = (None if self._given else self._redrawn) or self._like_the_first
        chosen = choose_sets(plan, start, Validity(plan, _AbsentReference(plan)))
        return chosen.sets if chosen else []

    def _misses_a_range(self) -> bool:
        sizing = self._like_the_first.guess.sizing
        for key, ends in sizing.hints.ranges.items():
            for name, axis in sizing.places.get(key, [])[:1]:
                saved, wanted = (
                    {size for trial in trials for size in shapes_of(trial.inputs)[name][axis : axis + 1]}
                    for trials in (self._trials, [own.trial for own in self._wanted])
                )
                if wanted.intersection(ends) - saved:
                    return True
        return False
