"""The input sets of --thorough: chosen from the reference model alone, and tried on it before they are used."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from checkmodel.checking.evaluators import first_line
from checkmodel.checking.plan.plan import Plan
from checkmodel.checking.sources import choose, recipes, valid_inputs
from checkmodel.checking.sources.coverage import watching
from checkmodel.checking.sources.valid_inputs import Judge
from checkmodel.checking.yardstick.formats import mentions_halves
from checkmodel.execution.runner import Outcome, Runner
from checkmodel.graph import walk
from checkmodel.graph.read.needed_sizes import settled_sizes
from checkmodel.graph.read.size_limits import extents_of
from checkmodel.graph.read.traits import inner_thresholds, traits_of
from checkmodel.graph.read.usage import Usage
from checkmodel.graph.rewrite.branch_probe import Goal
from checkmodel.inputs.fallbacks import Guess
from checkmodel.inputs.generate import Recipe, generate
from checkmodel.inputs.named_sets import Draft, Variety
from checkmodel.inputs.sizing import Sizing, dimension_name
from checkmodel.inputs.styles import Style, Styler
from checkmodel.system import limits
from checkmodel.tensors.tensor import Values, describe, values_digest
from checkmodel.values.results import InputSet, InputSummary, Notice
from checkmodel.values.text import count, listing

_MOST_LEVELS, _MOST_ADDED, _MOST_DOUBTFUL = 32, 8, 4


class _Set(NamedTuple):
    values: Values
    about: InputSet
    is_special: bool = False

    def __str__(self) -> str:
        return f"{self.about.values}{f' with {self.about.sizes}' if self.about.sizes else ''}"


class _Unbuilt(Exception):
    """The reference does not build, or it hangs. No other inputs will mend that."""

    def __init__(self, sets: list[_Set], outcome: Outcome) -> None:
        self.sets, self.outcome = sets, outcome


def choose_sets(plan: Plan, runner: Runner) -> tuple[Plan, Outcome] | None:
    """The plan with its sets, and the reference's outcome on them. None if the reference takes none of them."""
    judge = Judge(plan, runner)
    try:
        chosen = _choose(plan, runner, judge)
        if chosen is None and not judge.is_reference:  # it may run what the quick evaluator does not
            judge.leave_it_to_the_reference()
            chosen = _choose(plan, runner, judge)
    except _Unbuilt as error:
        return _with_sets(plan, error.sets, [], []), error.outcome
    return chosen


def _choose(plan: Plan, runner: Runner, judge: Judge) -> tuple[Plan, Outcome] | None:
    notices: list[Notice] = []
    chooser = _Chooser(plan, runner, judge)
    complaint = chooser.try_first_choices()
    if complaint and not plan.feed.drawn:
        return None
    if complaint and (guess := valid_inputs.search(plan, judge, complaint)):
        notices.append(valid_inputs.replacement_notice(chooser.guess, guess, complaint))
        plan = replace(plan, feed=choose.drawn_feed(plan.case, plan.model, guess))
        chooser = _Chooser(plan, runner, judge)
        chooser.try_first_choices()
    if not (sets := chooser.settle()):
        return None
    sets, missed = chooser.reach_further(sets)
    outcome = judge.reference_outcome([item.values for item in sets])
    if outcome.rejected and judge.is_reference and len(outcome.rejected) < len(sets):
        chooser.rejections += [(sets[at], message) for at, message in outcome.rejected.items()]
        sets = [item for at, item in enumerate(sets) if at not in outcome.rejected]
        outcome = judge.reference_outcome([item.values for item in sets])
    if outcome.rejected:  # the sets are valid, so this is the reference's own fault, and a failure like any other
        outcome = judge.run_reference([item.values for item in sets])
    if chooser.rejections:
        rejected, message = chooser.rejections[0]
        dropped = f"the reference rejects {count(len(chooser.rejections), 'input set')}, which were replaced or dropped"
        notices.append(Notice("inputs-rejected", f"{dropped}. Of {rejected} it said: {first_line(message)}"))
    missed += chooser.thresholds_left_out()
    if branches := [goal.text for goal in missed if goal.is_branch]:
        notices.append(Notice("branch-not-reached", f"no input set reaches {listing(branches, 4)}"))
    return _with_sets(plan, sets, missed, [*notices, *_unmet_options(plan, sets)]), outcome


def _with_sets(plan: Plan, sets: list[_Set], missed: list[Goal], notices: list[Notice]) -> Plan:
    feed = replace(
        plan.feed,
        sets=[item.values for item in sets],
        origins={item.name: item.origin for item in sets[0].about.inputs},
        described=[item.about for item in sets],
        not_reached=[goal.text for goal in missed],
    )
    return replace(plan, feed=feed, warnings=[*plan.warnings, *notices])


def _unmet_options(plan: Plan, sets: list[_Set]) -> Iterator[Notice]:
    """Too few --trials, or the reference's rejections, can keep the sets from what the user asked for."""
    assert plan.feed.guess
    sizing, untried = plan.feed.guess.sizing, []
    for key, ends in sizing.hints.ranges.items():
        for name, axis in sizing.places.get(key, [])[:1]:
            tried = {shape[axis] for item in sets if axis < len(shape := choose.shapes_of(item.values)[name])}
            span = f"{min(tried, default=0)} to {max(tried, default=0)}"
            untried += [f"{dimension_name(key)}={end} (only {span})" for end in dict.fromkeys(ends) if end not in tried]
    if untried:
        yield Notice("option-unused", f"--shape-info: no input set has {listing(untried)}")
    if plan.case.special_values and not any(item.is_special for item in sets):
        yield choose.NO_SPECIAL_VALUES


class _Chooser:
    def __init__(self, plan: Plan, runner: Runner, judge: Judge) -> None:
        assert plan.feed.guess
        self._plan, self._runner, self._judge, self.guess = plan, runner, judge, plan.feed.guess
        self._is_narrow = mentions_halves(plan.model) or plan.narrow_format is not None
        self._recipe = functools.cache(self._make_recipe)
        first, model, case = self.guess.sizing, plan.model, plan.case
        self._usage = None if model.outline is None else Usage(model, {})
        self._traits = traits_of(self._usage, first.ports) if self._usage else {}
        is_open = self._usage is not None and bool(first.free)
        self._variety = variety = Variety(
            first,
            settled_sizes(model, first.ports, first.shapes) if is_open else (),
            extents_of(model, first.dims, lambda _: True) if is_open else (),
        )
        self._drafts = variety.drafts(self._traits, case.special_values, case.trials, case.seed) if first.ports else []
        self._doubtful = self._beyond_the_graph() if plan.framework and is_open else []
        self._drafts = [*self._drafts[:1], *self._doubtful, *self._drafts[1:]][: case.trials and case.trials - 1]
        if plan.framework and model.outline and any(node.op_type == "TopK" for node in walk.all_nodes(model.outline)):
            # ONNX says which of equal elements comes first, and frameworks do not.
            self._drafts = [draft for draft in self._drafts if draft.style.kind not in ("ties", "zeros")]
        limits.INPUT_BYTES.enforce(sum(draft.sizings[0].nbytes for draft in self._drafts), "the inputs to generate")
        about = InputSet(str(first), str(Style("plain")) if plan.feed.drawn else "given", plan.feed.summary())
        self._first = _Set(plan.feed.sets[0], about if plan.feed.drawn else replace(about, sizes=self._given_sizes()))
        self._taken: dict[int, _Set] = {}  # by place: 0 is the first set, and the drafts follow
        self._waiting: list[int] = []
        self.rejections: list[tuple[_Set, str]] = []

    def _beyond_the_graph(self) -> list[Draft]:
        """An export may have baked in the very size that its graph seems to need. Only the callable knows."""
        case = self._plan.case
        unbounded = Variety(self.guess.sizing, (), ()).drafts(self._traits, case.special_values, case.trials, case.seed)
        pairs = zip(unbounded, self._drafts, strict=False)
        return [draft for draft, bounded in pairs if draft.sizings[0].shapes != bounded.sizings[0].shapes][
            :_MOST_DOUBTFUL
        ]

    def _given_sizes(self) -> str:
        sizing = self.guess.sizing
        unbounded = replace(sizing.hints, by_input={}, by_symbol={}, ranges={})
        return str(recipes.sizing_like(self._plan.signature, unbounded, choose.shapes_of(self._plan.feed.sets[0])))

    def _make_recipe(self, sizing: Sizing) -> Recipe:
        return recipes.recipe_of(self._plan.case, self._plan.model, Guess(sizing, self.guess.integers))

    def _draw(self, style: Style, sizing: Sizing, place: int) -> _Set:
        random = np.random.RandomState([self._plan.case.seed, place, 2])
        recipe = self._recipe(sizing)
        [plain], origins = generate(recipe, int(random.randint(2**31)), [0])
        styler = Styler(recipe, self._traits, style, random, self._is_narrow)
        values = styler.redraw(plain)
        is_styled = {
            port.name: values[port.name] is not plain[port.name] and styler.shapes_values_of(port)
            for port in recipe.ports
        }
        inputs = [
            InputSummary(name, describe(value), str(style) if is_styled[name] else origins[name])
            for name, value in values.items()
        ]
        title = str(style) if any(is_styled.values()) else "drawn afresh"
        return _Set(values, InputSet(str(sizing), title, inputs), style.is_special and any(is_styled.values()))

    def _try(self, sets: dict[int, _Set]) -> dict[int, str]:
        outcome = self._judge.try_sets([item.values for item in sets.values()])
        if outcome.failure:
            raise _Unbuilt(list(sets.values()), outcome)
        places = list(sets)
        rejected = {places[at]: message for at, message in outcome.rejected.items()}
        self._taken.update((place, item) for place, item in sets.items() if place not in rejected)
        return rejected

    def try_first_choices(self) -> str | None:
        """What the reference said of the first set, if it rejects it."""
        sets, seen = {0: self._first}, {values_digest([self._first.values])}
        for place, draft in enumerate(self._drafts, 1):
            item = self._draw(draft.style, draft.sizings[0], place)
            if (digest := values_digest([item.values])) not in seen:  # hints may leave nothing to vary
                seen.add(digest)
                sets[place] = item
        rejected = self._try(sets)
        expected = range(2, 2 + len(self._doubtful))
        self.rejections = [(sets[place], message) for place, message in rejected.items() if place not in expected]
        self._waiting = [place for place in rejected if place]
        return rejected.get(0)

    def settle(self) -> list[_Set]:
        """Each rejected set is tried with its next sizes, until one is taken or none are left."""
        for attempt in range(1, max((len(draft.sizings) for draft in self._drafts), default=0)):
            drafts: dict[int, Draft] = {place: self._drafts[place - 1] for place in self._waiting}
            sets = {
                place: self._draw(draft.style, draft.sizings[attempt], place)
                for place, draft in drafts.items()
                if attempt < len(draft.sizings)
            }
            self._waiting = list(self._try(sets)) if sets else []
        return [self._taken[place] for place in sorted(self._taken)]

    def reach_further(self, sets: list[_Set]) -> tuple[list[_Set], list[Goal]]:
        """The sets, with more that reach what they do not; and what is still not reached."""
        with watching(self._plan, self._runner) as watcher:
            if watcher is None:
                return sets, []
            if (by_set := watcher.reached([item.values for item in sets])) is None:
                return sets, [
                    Goal(f"{goal.text} (or it could not be seen)", True) for goal in watcher.goals if goal.is_branch
                ]
            missing = set(range(len(watcher.goals))).difference(*by_set)
            spares = self._spares() if missing and self._plan.case.trials is None else []
            gains = watcher.reached([item.values for item in spares]) or []
        for _ in range(_MOST_ADDED):
            best = max(range(len(gains)), key=lambda at: len(gains[at] & missing), default=None)
            if best is None or not gains[best] & missing:
                break
            sets, missing = [*sets, spares[best]], missing - gains[best]
        return sets, [watcher.goals[at] for at in sorted(missing)]

    def thresholds_left_out(self) -> list[Goal]:
        tried = sum(draft.style.kind == "thresholds" for draft in self._drafts)
        if tried >= (needed := self._variety.sets_for_thresholds):
            return []
        return [
            Goal(f"some thresholds, leaves or words, for which it takes {count(needed, 'set')} and not {tried}", True)
        ]

    def _spares(self) -> list[_Set]:
        """Values around each threshold that lies deeper in the model, and far beyond on either side."""
        assert self._usage
        inner = sorted(inner_thresholds(self._usage), key=abs, reverse=True)[:4]
        sizes = [1.0, 10.0, 0.01, 100.0, *(abs(value) * factor for value in inner for factor in (1, 4)), 1e4]
        levels = [0.0, *(sign * size for size in sizes for sign in (1, -1) if not self._is_narrow or size <= 100)]
        styles = [Style("level", level=level) for level in list(dict.fromkeys(levels))[:_MOST_LEVELS]]
        return [self._draw(style, self.guess.sizing, 1000 + at) for at, style in enumerate(styles)]
