"""The sets beyond the first: drawn, tried on the reference before they are used, and added to until all is reached."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from checkmodel.checking.evaluators import first_line
from checkmodel.checking.plan.plan import Plan
from checkmodel.checking.sources import recipes
from checkmodel.checking.sources.coverage import Watcher, watching
from checkmodel.checking.sources.endless import ENDLESS
from checkmodel.checking.sources.first_set import Start, search_for_start
from checkmodel.checking.sources.menu import Menu
from checkmodel.checking.sources.source import describe_inputs
from checkmodel.checking.sources.validity import Validity
from checkmodel.checking.trials import Trial, shapes_of
from checkmodel.execution.requests import Outcome
from checkmodel.graph.read.needed_sizes import unsized_nodes
from checkmodel.graph.read.traits import inner_thresholds
from checkmodel.graph.rewrite.branch_probe import Goal
from checkmodel.inputs.drawing import PLAIN, draw
from checkmodel.inputs.named_sets import NamedSet
from checkmodel.inputs.sizing import Sizing, dimension_name
from checkmodel.inputs.styles import Style
from checkmodel.system import limits
from checkmodel.tensors.tensor import Values, values_digest
from checkmodel.values.results import InputSet, Notice
from checkmodel.values.text import count, listing

_MOST_LEVELS, _MOST_ADDED = 40, 8
_LEVELS_FOR_A_BRANCH = 5  # however large the model


class DescribedSet(NamedTuple):
    trial: Trial
    about: InputSet
    is_special: bool = False
    trait: str = ""

    def __str__(self) -> str:
        return f"{self.about.values}{f' with {self.about.sizes}' if self.about.sizes else ''}"


class Chosen(NamedTuple):
    start: Start
    sets: list[DescribedSet]
    warnings: list[Notice]
    reached: list[str]
    not_reached: list[str]


class _Unbuilt(Exception):
    """The reference does not build, or it hangs. No other inputs will mend that."""

    def __init__(self, sets: list[DescribedSet]) -> None:
        self.sets = sets


def choose_sets(plan: Plan, start: Start, validity: Validity) -> Chosen | None:
    """None if the reference takes none of them."""
    try:
        chosen = _choose(plan, start, validity)
        if chosen is None and validity.has_seen_endless_loops:  # they may just be long
            plan.runner.announce(f"{ENDLESS} on any inputs that were tried; --input-value or --inputs gives others")
            validity.watches_loops = False
            chosen = _choose(plan, start, validity)
        if chosen is None and not validity.rests_on_the_reference:  # it may run what the quick evaluator does not
            validity.leave_it_to_the_reference()
            chosen = _choose(plan, start, validity)
    except _Unbuilt as error:
        return Chosen(start, error.sets, [], [], [])
    return chosen


def _choose(plan: Plan, start: Start, validity: Validity) -> Chosen | None:
    notices: list[Notice] = []
    chooser = _Chooser(plan, start, validity)
    complaint = chooser.try_first_choices()
    if complaint and not start.is_drawn:
        return None
    if complaint and (found := search_for_start(plan, start, validity, complaint)):
        start, notice = found
        notices.append(notice)
        chooser = _Chooser(plan, start, validity)
        chooser.try_first_choices()
    if not (sets := chooser.settle()):
        return None
    sets, missed = chooser.reach_further(sets) if plan.case.thorough or not plan.case.trials else (sets, [])
    if validity.rests_on_the_reference:  # otherwise the sets are valid, and rejecting one is a failure like any other
        sets = chooser.without_rejected(sets)
    if chooser.rejections:
        rejected, message = chooser.rejections[0]
        dropped = f"the reference rejects {count(len(chooser.rejections), 'input set')}, which were replaced or dropped"
        notices.append(Notice("inputs-rejected", f"{dropped}. Of {rejected} it said: {first_line(message)}"))
    if branches := [goal.text for goal in missed if goal.is_branch]:
        notices.append(Notice("branch-not-reached", f"no input set reaches {listing(branches, 4)}"))
    notices += _untried_ends(start.guess.sizing, sets)
    reached, not_reached = chooser.traits_of(sets)
    return Chosen(start, sets, notices, reached, [*(goal.text for goal in missed), *not_reached])


def _untried_ends(sizing: Sizing, sets: list[DescribedSet]) -> Iterator[Notice]:
    """Too few --trials, or the reference's rejections, can keep the sets from the ends of the user's ranges."""
    untried = []
    for key, ends in sizing.hints.ranges.items():
        for name, axis in sizing.places.get(key, [])[:1]:
            tried = {shape[axis] for item in sets if axis < len(shape := shapes_of(item.trial.inputs)[name])}
            span = f"{min(tried, default=0)} to {max(tried, default=0)}"
            untried += [f"{dimension_name(key)}={end} (only {span})" for end in dict.fromkeys(ends) if end not in tried]
    if untried:
        yield Notice("option-unused", f"--shape-info: no input set has {listing(untried)}")


def _refused(rejected: dict[str, str]) -> set[str]:
    """The names of the sets that were rejected for another reason than a loop that does not end."""
    return {name for name, message in rejected.items() if message != ENDLESS}


def _inputs(sets: Iterable[DescribedSet]) -> list[Values]:
    return [item.trial.inputs for item in sets]


class _Chooser:
    def __init__(self, plan: Plan, start: Start, validity: Validity) -> None:
        self._plan, self._start, self._validity = plan, start, validity
        self._menu = menu = Menu(plan, start.guess)
        self._wanted = [*menu.usual, *menu.costly]
        limits.INPUT_BYTES.enforce(sum(own.sizing.nbytes for own in self._wanted), "the inputs to generate")
        self._taken: dict[str, DescribedSet] = {}
        self._stand_ins: dict[str, str] = {}  # for each set, the first that has the same inputs
        self._waiting: list[NamedSet] = []
        self.rejections: list[tuple[DescribedSet, str]] = []

    def _first_set(self) -> DescribedSet:
        start, sizing, title = self._start, self._start.guess.sizing, str(PLAIN)
        if not start.is_drawn:
            unbounded = replace(sizing.hints, by_input={}, by_symbol={}, ranges={})
            sizing, title = recipes.sizing_like(self._plan.signature, unbounded, shapes_of(start.trial.inputs)), "given"
        inputs = describe_inputs(start.trial.inputs, start.origins)
        return DescribedSet(start.trial, InputSet(str(sizing), title, inputs, start.trial.name))

    def _draw(self, wanted: NamedSet, attempt: int = 0) -> DescribedSet:
        sizing, style = wanted.fallbacks()[attempt - 1] if attempt else wanted.sizing, wanted.style
        values, origins, is_styled = draw(self._menu.recipe(sizing), self._plan.case.seed, style, wanted.stream)
        for name in wanted.held:
            values[name], origins[name] = self._start.trial.inputs[name], "as in the first set"
        title = str(style) if is_styled else "another uniform draw" if all(sizing.sizes.values()) else "empty"
        about = InputSet(str(sizing), title, describe_inputs(values, origins), wanted.name, wanted.runs)
        trial = Trial(
            wanted.name, values, is_drawn=True, is_added=True, is_borderline=wanted.is_doubtful, runs=wanted.runs
        )
        return DescribedSet(trial, about, style.is_special and is_styled, wanted.trait)

    def _try(self, sets: list[DescribedSet]) -> dict[str, str]:
        """What was said of each that is rejected, by its name."""
        rejected = dict(self._misfits(sets))
        fitting = [item for item in sets if item.trial.name not in rejected]
        outcome = self._validity.try_sets(_inputs(fitting)) if fitting else Outcome()
        if outcome.failure:
            raise _Unbuilt(fitting)
        rejected |= {fitting[at].trial.name: message for at, message in outcome.rejected.items()}
        self._taken.update((item.trial.name, item) for item in sets if item.trial.name not in rejected)
        refused = _refused(rejected)
        self._waiting = [own for own in self._wanted if own.name in refused]
        return rejected

    def _misfits(self, sets: list[DescribedSet]) -> Iterator[tuple[str, str]]:
        """Where no runtime can judge, the sets for which shape inference fails where it did not for the first."""
        model, first = self._plan.model, shapes_of(self._start.trial.inputs)
        resized = [item for item in sets if shapes_of(item.trial.inputs) != first]
        if resized and model.outline is not None and self._validity.is_blind:
            known = set(unsized_nodes(model, first))
            for item in resized:
                if new := [name for name in unsized_nodes(model, shapes_of(item.trial.inputs)) if name not in known]:
                    yield item.trial.name, f"the sizes do not fit the node that makes {new[0]}"

    def try_first_choices(self) -> str | None:
        """What the reference said of the first set, if it rejects it."""
        distinct: dict[str, DescribedSet] = {}  # hints may leave nothing to vary
        for item in (self._first_set(), *map(self._draw, self._wanted)):
            kept = distinct.setdefault(f"{values_digest([item.trial.inputs])} {item.trial.runs}", item)
            self._stand_ins[item.trial.name] = kept.trial.name
        rejected = self._try(sets := list(distinct.values()))
        refused = _refused(rejected)
        unforeseen = (item for item in sets if item.trial.name in refused and not item.trial.is_borderline)
        self.rejections = [(item, rejected[item.trial.name]) for item in unforeseen]
        return rejected.get(self._start.trial.name)

    def settle(self) -> list[DescribedSet]:
        """Each rejected set is tried with its next sizes, until one is taken or none are left."""
        attempt = 1
        while sets := [self._draw(own, attempt) for own in self._waiting if attempt <= len(own.fallbacks())]:
            self._try(sets)
            attempt += 1
        names = [self._start.trial.name, *(own.name for own in self._wanted)]
        return [self._taken[name] for name in names if name in self._taken]

    def without_rejected(self, sets: list[DescribedSet]) -> list[DescribedSet]:
        """The last try, of all sets together. Unless it rejects one, that is also the reference's run of the check."""
        rejected = self._validity.try_sets(_inputs(sets)).rejected
        if len(rejected) == len(sets):
            return sets
        self.rejections += [(sets[at], message) for at, message in rejected.items() if not sets[at].trial.is_borderline]
        return [item for at, item in enumerate(sets) if at not in rejected]

    def traits_of(self, sets: list[DescribedSet]) -> tuple[list[str], list[str]]:
        """Those that they reach, and the others with their causes."""
        names = {item.trial.name for item in sets}
        had = {own.trait: None for own in self._wanted if own.trait and self._stand_ins[own.name] in names}
        causes = self._menu.left_out | {own.trait: "the reference rejects it" for own in self._wanted if own.trait}
        return list(had), [f"{trait} ({cause})" for trait, cause in causes.items() if trait not in had]

    def reach_further(self, sets: list[DescribedSet]) -> tuple[list[DescribedSet], list[Goal]]:
        """The sets, with more that reach what they do not; and what is still not reached."""
        menu, case = self._menu, self._plan.case
        left_out = list(self._thresholds_left_out())
        has_branches = menu.usage is not None and any(node.op_type == "If" for node in menu.usage.nodes)
        levels = max(min(menu.runs_afforded(), _MOST_LEVELS), _LEVELS_FOR_A_BRANCH * has_branches)
        levels = 0 if case.trials or levels < _LEVELS_FOR_A_BRANCH else levels
        if not (levels or case.thorough):
            return sets, left_out
        with watching(self._plan) as watcher:
            if watcher is None:
                return sets, left_out
            # A thorough check first adds what the default one does, so that it has all of that one's sets.
            names = {own.name for own in menu.costly}
            costly = [item for item in sets if item.trial.name in names]
            sets = self._with_spares(watcher, [item for item in sets if item.trial.name not in names], levels)
            if case.thorough:
                sets = self._with_spares(watcher, [*sets, *costly], 0 if case.trials else _MOST_LEVELS)
            if (missing := watcher.missed_by([item.trial for item in sets])) is None:
                branches = (goal for goal in watcher.goals if goal.is_branch)
                return sets, [*(Goal(f"{goal.text} (or it could not be seen)", True) for goal in branches), *left_out]
        return sets, [*(watcher.goals[at] for at in sorted(missing)), *left_out]

    def _with_spares(self, watcher: Watcher, sets: list[DescribedSet], levels: int) -> list[DescribedSet]:
        """Zeros take many a branch, but then most code gives the same zeros, so other values are preferred."""
        telling = [item.trial for item in sets if not item.trial.name.startswith("zeros")]
        missing = (watcher.missed_by(telling) if levels else None) or set()
        if not missing:
            return sets
        spares = self._spares(levels)
        endless = self._validity.endless_among(_inputs(spares))
        spares = [item for at, item in enumerate(spares) if at not in endless]
        spares.sort(key=lambda item: item.trial.name == "around 0")
        gains = watcher.reached([item.trial for item in spares])
        for _ in range(_MOST_ADDED):
            best = max(range(len(gains)), key=lambda at: len(gains[at] & missing), default=None)
            if best is None or not gains[best] & missing:
                break
            sets, missing = [*sets, spares[best]], missing - gains[best]
        return sets

    def _thresholds_left_out(self) -> Iterator[Goal]:
        if numbers := self._menu.thresholds_left_out:
            needed, tried = numbers
            yield Goal(
                f"some thresholds, leaves or words, for which it takes {count(needed, 'set')} and not {tried}", True
            )

    def _spares(self, most: int) -> list[DescribedSet]:
        """Values around each threshold that lies deeper in the model, and far beyond on either side."""
        assert self._menu.usage
        inner = sorted(inner_thresholds(self._menu.usage), key=abs, reverse=True)[:4]
        sizes = [1.0, 10.0, 0.01, 100.0, *(abs(value) * factor for value in inner for factor in (1, 4, 0.25)), 1e4]
        levels = [0.0, *(sign * size for size in sizes for sign in (1, -1) if not self._menu.is_narrow or size <= 100)]
        named = list({f"around {level:g}": level for level in levels}.items())[:most]
        like = NamedSet("", PLAIN, self._start.guess.sizing, held=self._menu.held)
        return [self._draw(like._replace(name=name, style=Style("level", level=level))) for name, level in named]
