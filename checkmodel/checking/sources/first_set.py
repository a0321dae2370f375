"""The input set that all generated ones start from, and the search for another where the reference rejects it."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from checkmodel.checking.evaluators import first_line
from checkmodel.checking.plan.plan import Plan
from checkmodel.checking.sources import recipes
from checkmodel.checking.sources.endless import ENDLESS, deciding_inputs
from checkmodel.checking.sources.validity import Validity
from checkmodel.checking.steps.layout import head_sizes
from checkmodel.checking.trials import Trial, shapes_of
from checkmodel.graph.read.needed_sizes import numbers_in
from checkmodel.graph.read.traits import traits_of
from checkmodel.graph.read.usage import Usage
from checkmodel.inputs.drawing import PLAIN, SPECIAL, draw
from checkmodel.inputs.fallbacks import Guess, ending_guesses, guesses
from checkmodel.inputs.grammar import ShapeHints
from checkmodel.values.errors import UsageError
from checkmodel.values.results import Notice

NO_SPECIAL_VALUES = Notice(
    "option-unused",
    "--special-values drew none: that takes a float input without bounds",
)
_FIRST_BATCH, _LARGEST_BATCH, _ELEMENTS_IN_A_BATCH = 4, 64, 2**24
_ELEMENTS_IN_A_SEARCH = 2**28


class Start(NamedTuple):
    trial: Trial
    guess: Guess  # its sizes, from which those of other sets follow
    origins: Mapping[str, str]
    is_drawn: bool
    is_special: bool = False


def hints_for(plan: Plan) -> ShapeHints:
    fixed_shapes = (backend.shape_information for backend in plan.backends.by_role().values())
    hints = recipes.hints_of(plan.case, plan.signature, list(filter(None, fixed_shapes)))
    return hints.over(ShapeHints(by_symbol=head_sizes(plan.model, plan.signature)))


def first_guess(plan: Plan) -> Guess:
    return Guess(recipes.first_sizing(plan.model, plan.signature, hints_for(plan)))


def given_start(plan: Plan, trial: Trial) -> Start:
    sizing = recipes.sizing_like(plan.signature, hints_for(plan), shapes_of(trial.inputs))
    return Start(trial, Guess(sizing), {}, is_drawn=False)


def drawn_start(plan: Plan, guess: Guess) -> Start:
    """Special values get sets of their own, unless --trials may leave no room for those."""
    case, model = plan.case, plan.model
    recipe, style = recipes.recipe_of(case, model, guess), PLAIN
    if case.special_values and case.trials:
        traits = {} if model.outline is None else traits_of(Usage(model, {}), recipe.ports)
        recipe, style = replace(recipe, traits=traits), SPECIAL
    drawn = draw(recipe, case.seed, style, guess.stream)
    trial = Trial("first", drawn.values, is_drawn=True)
    return Start(trial, guess, drawn.origins, is_drawn=True, is_special=drawn.is_styled)


def search_for_start(plan: Plan, rejected: Start, validity: Validity, complaint: str) -> tuple[Start, Notice] | None:
    """The first other guess that runs. `complaint` is what was said of the inputs that did not."""
    first = rejected.guess.sizing
    mentioned = [int(number) for number in re.findall(r"(?<![\w.:/])[0-9]{1,5}(?![\w.:/])", complaint)[::-1]]
    in_graph = [] if plan.model.outline is None else numbers_in(plan.model)
    new = [number for number in mentioned if number > 1 and number not in first.sizes.values()]
    unranked = [port.name for port in recipes.unranked(plan.signature, first.hints)]
    others = guesses(first, [*new[:4], *in_graph], unranked)
    starts = _drawn(plan, ending_guesses(rejected.guess, deciding_inputs(plan)) if complaint == ENDLESS else others)
    elements_left, size = _ELEMENTS_IN_A_SEARCH, _FIRST_BATCH
    while elements_left > 0 and (batch := list(itertools.islice(starts, size))):
        outcome = validity.try_sets([start.trial.inputs for start in batch])
        if outcome.failure:
            return None
        if taken := next((start for at, start in enumerate(batch) if at not in outcome.rejected), None):
            change = f"the reference rejects the usual inputs ({rejected.guess}), so these have {taken.guess}"
            return taken, Notice("inputs-rejected", f"{change}. It said: {first_line(complaint)}")
        elements_left -= sum(start.guess.sizing.elements for start in batch)
        size = min(2 * size, _LARGEST_BATCH, max(_FIRST_BATCH, _ELEMENTS_IN_A_BATCH // max(1, first.elements)))
    return None


def _drawn(plan: Plan, candidates: Iterator[Guess]) -> Iterator[Start]:
    for guess in candidates:
        with contextlib.suppress(UsageError):  # it does not fit a hint, or the limit
            yield drawn_start(plan, guess)
