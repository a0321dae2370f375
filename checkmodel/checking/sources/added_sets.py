"""The sets of --thorough and --trials: chosen from the reference model alone, and tried on it before they are used."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from checkmodel.checking.evaluators import first_line
from checkmodel.checking.plan.plan import Plan
from checkmodel.checking.sources import recipes
from checkmodel.checking.sources.coverage import watching
from checkmodel.checking.sources.first_set import Start, search_for_start
from checkmodel.checking.sources.source import describe_inputs
from checkmodel.checking.sources.validity import Validity
from checkmodel.checking.trials import Trial, shapes_of
from checkmodel.checking.yardstick.formats import mentions_halves
from checkmodel.graph import walk
from checkmodel.graph.read.needed_sizes import settled_sizes
from checkmodel.graph.read.size_limits import extents_of
from checkmodel.graph.read.traits import inner_thresholds, traits_of
from checkmodel.graph.read.usage import Usage
from checkmodel.graph.rewrite.branch_probe import Goal
from checkmodel.inputs.drawing import PLAIN, draw
from checkmodel.inputs.fallbacks import Guess
from checkmodel.inputs.named_sets import NamedSet, SetPlanner
from checkmodel.inputs.recipe import Recipe
from checkmodel.inputs.sizing import Sizing, dimension_name
from checkmodel.inputs.styles import Style
from checkmodel.system import limits
from checkmodel.tensors.tensor import Values, values_digest
from checkmodel.values.results import InputSet, Notice
from checkmodel.values.text import count, listing

_MOST_LEVELS, _MOST_ADDED, _MOST_DOUBTFUL = 32, 8, 4


class DescribedSet(NamedTuple):
    trial: Trial
    about: InputSet
    is_special: bool = False

    def __str__(self) -> str:
        return f"{self.about.values}{f' with {self.about.sizes}' if self.about.sizes else ''}"


class Chosen(NamedTuple):
    start: Start
    sets: list[DescribedSet]
    warnings: list[Notice]
    not_reached: list[str]


class _Unbuilt(Exception):
    """The reference does not build, or it hangs. No other inputs will mend that."""

    def __init__(self, sets: list[DescribedSet]) -> None:
        self.sets = sets


def choose_sets(plan: Plan, start: Start, validity: Validity) -> Chosen | None:
    """None if the reference takes none of them."""
    try:
        chosen = _choose(plan, start, validity)
        if chosen is None and not validity.rests_on_the_reference:  # it may run what the quick evaluator does not
            validity.leave_it_to_the_reference()
            chosen = _choose(plan, start, validity)
    except _Unbuilt as error:
        return Chosen(start, error.sets, [], [])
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
    sets, missed = chooser.reach_further(sets) if plan.case.thorough else (sets, [])
    if validity.rests_on_the_reference:  # otherwise the sets are valid, and rejecting one is a failure like any other
        sets = chooser.without_rejected(sets)
    if chooser.rejections:
        rejected, message = chooser.rejections[0]
        dropped = f"the reference rejects {count(len(chooser.rejections), 'input set')}, which were replaced or dropped"
        notices.append(Notice("inputs-rejected", f"{dropped}. Of {rejected} it said: {first_line(message)}"))
    if branches := [goal.text for goal in missed if goal.is_branch]:
        notices.append(Notice("branch-not-reached", f"no input set reaches {listing(branches, 4)}"))
    return Chosen(start, sets, [*notices, *_untried_ends(start.guess.sizing, sets)], [goal.text for goal in missed])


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


def _inputs(sets: Iterable[DescribedSet]) -> list[Values]:
    return [item.trial.inputs for item in sets]


class _Chooser:
    def __init__(self, plan: Plan, start: Start, validity: Validity) -> None:
        self._plan, self._start, self._validity = plan, start, validity
        self._is_narrow = mentions_halves(plan.model) or plan.narrow_format is not None
        self._recipe = functools.cache(self._make_recipe)
        first, model = start.guess.sizing, plan.model
        self._usage = None if model.outline is None else Usage(model, {})
        self._traits = traits_of(self._usage, first.ports) if self._usage else {}
        is_open = self._usage is not None and bool(first.free)
        self._planner = SetPlanner(
            first,
            settled_sizes(model, first.ports, first.shapes) if is_open else (),
            extents_of(model, first.dims, lambda _: True) if is_open else (),
        )
        self._wanted = self._sets_of(self._planner) if first.ports else []
        self._doubtful: list[NamedSet] = []
        if callable(plan.case.golden):
            self._suit_a_callable(is_open)
        limits.INPUT_BYTES.enforce(sum(own.sizings[0].nbytes for own in self._wanted), "the inputs to generate")
        self._taken: dict[str, DescribedSet] = {}
        self._waiting: list[NamedSet] = []
        self.rejections: list[tuple[DescribedSet, str]] = []

    def _sets_of(self, planner: SetPlanner) -> list[NamedSet]:
        case = self._plan.case
        return planner.named_sets(self._traits, case.special_values, case.trials, case.seed)

    def _suit_a_callable(self, is_open: bool) -> None:
        """An export may have baked in the very size that its graph seems to need. Only the callable knows."""
        trials, outline = self._plan.case.trials, self._plan.model.outline
        unbounded = self._sets_of(SetPlanner(self._start.guess.sizing, (), ())) if is_open else []
        pairs = zip(unbounded, self._wanted, strict=False)
        beyond = [own for own, bounded in pairs if own.sizings[0].shapes != bounded.sizings[0].shapes]
        self._doubtful = [own._replace(name=f"{own.name}-unbounded") for own in beyond[:_MOST_DOUBTFUL]]
        self._wanted = [*self._wanted[:1], *self._doubtful, *self._wanted[1:]][: trials and trials - 1]
        if outline and any(node.op_type == "TopK" for node in walk.all_nodes(outline)):
            # ONNX says which of equal elements comes first, and frameworks do not.
            self._wanted = [own for own in self._wanted if own.style.kind not in ("ties", "zeros")]

    def _first_set(self) -> DescribedSet:
        start, sizing, title = self._start, self._start.guess.sizing, str(PLAIN)
        if not start.is_drawn:
            unbounded = replace(sizing.hints, by_input={}, by_symbol={}, ranges={})
            sizing, title = recipes.sizing_like(self._plan.signature, unbounded, shapes_of(start.trial.inputs)), "given"
        inputs = describe_inputs(start.trial.inputs, start.origins)
        return DescribedSet(start.trial, InputSet(str(sizing), title, inputs, start.trial.name))

    def _make_recipe(self, sizing: Sizing) -> Recipe:
        recipe = recipes.recipe_of(self._plan.case, self._plan.model, Guess(sizing, self._start.guess.integers))
        return replace(recipe, traits=self._traits, is_narrow=self._is_narrow)

    def _draw(self, wanted: NamedSet, attempt: int = 0) -> DescribedSet:
        sizing, style = wanted.sizings[attempt], wanted.style
        values, origins, is_styled = draw(self._recipe(sizing), self._plan.case.seed, style, wanted.stream)
        title = str(style) if is_styled else "drawn afresh"
        about = InputSet(str(sizing), title, describe_inputs(values, origins), wanted.name)
        trial = Trial(wanted.name, values, is_drawn=True, is_added=True)
        return DescribedSet(trial, about, style.is_special and is_styled)

    def _try(self, sets: list[DescribedSet]) -> dict[str, str]:
        """What was said of each that is rejected, by its name."""
        outcome = self._validity.try_sets(_inputs(sets))
        if outcome.failure:
            raise _Unbuilt(sets)
        rejected = {sets[at].trial.name: message for at, message in outcome.rejected.items()}
        self._taken.update((item.trial.name, item) for item in sets if item.trial.name not in rejected)
        self._waiting = [own for own in self._wanted if own.name in rejected]
        return rejected

    def try_first_choices(self) -> str | None:
        """What the reference said of the first set, if it rejects it."""
        distinct: dict[str, DescribedSet] = {}  # hints may leave nothing to vary
        for item in (self._first_set(), *map(self._draw, self._wanted)):
            distinct.setdefault(values_digest([item.trial.inputs]), item)
        rejected = self._try(sets := list(distinct.values()))
        unforeseen = rejected.keys() - {own.name for own in self._doubtful}
        self.rejections = [(item, rejected[item.trial.name]) for item in sets if item.trial.name in unforeseen]
        return rejected.get(self._start.trial.name)

    def settle(self) -> list[DescribedSet]:
        """Each rejected set is tried with its next sizes, until one is taken or none are left."""
        attempt = 1
        while sets := [self._draw(own, attempt) for own in self._waiting if attempt < len(own.sizings)]:
            self._try(sets)
            attempt += 1
        names = [self._start.trial.name, *(own.name for own in self._wanted)]
        return [self._taken[name] for name in names if name in self._taken]

    def without_rejected(self, sets: list[DescribedSet]) -> list[DescribedSet]:
        """The last try, of all sets together. Unless it rejects one, that is also the reference's run of the check."""
        rejected = self._validity.try_sets(_inputs(sets)).rejected
        if len(rejected) == len(sets):
            return sets
        self.rejections += [(sets[at], message) for at, message in rejected.items()]
        return [item for at, item in enumerate(sets) if at not in rejected]

    def reach_further(self, sets: list[DescribedSet]) -> tuple[list[DescribedSet], list[Goal]]:
        """The sets, with more that reach what they do not; and what is still not reached."""
        left_out = self._thresholds_left_out()
        with watching(self._plan) as watcher:
            if watcher is None:
                return sets, left_out
            if (by_set := watcher.reached(_inputs(sets))) is None:
                branches = (goal for goal in watcher.goals if goal.is_branch)
                return sets, [*(Goal(f"{goal.text} (or it could not be seen)", True) for goal in branches), *left_out]
            missing = set(range(len(watcher.goals))).difference(*by_set)
            spares = self._spares() if missing and self._plan.case.trials is None else []
            gains = watcher.reached(_inputs(spares)) or []
        for _ in range(_MOST_ADDED):
            best = max(range(len(gains)), key=lambda at: len(gains[at] & missing), default=None)
            if best is None or not gains[best] & missing:
                break
            sets, missing = [*sets, spares[best]], missing - gains[best]
        return sets, [*(watcher.goals[at] for at in sorted(missing)), *left_out]

    def _thresholds_left_out(self) -> list[Goal]:
        tried = sum(own.style.kind == "thresholds" for own in self._wanted)
        if tried >= (needed := self._planner.sets_for_thresholds):
            return []
        return [
            Goal(f"some thresholds, leaves or words, for which it takes {count(needed, 'set')} and not {tried}", True)
        ]

    def _spares(self) -> list[DescribedSet]:
        """Values around each threshold that lies deeper in the model, and far beyond on either side."""
        assert self._usage
        inner = sorted(inner_thresholds(self._usage), key=abs, reverse=True)[:4]
        sizes = [1.0, 10.0, 0.01, 100.0, *(abs(value) * factor for value in inner for factor in (1, 4)), 1e4]
        levels = [0.0, *(sign * size for size in sizes for sign in (1, -1) if not self._is_narrow or size <= 100)]
        named = list({f"around {level:g}": level for level in levels}.items())[:_MOST_LEVELS]
        sizings = [self._start.guess.sizing]
        return [self._draw(NamedSet(name, Style("level", level=level), sizings)) for name, level in named]
