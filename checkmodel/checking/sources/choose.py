"""The input sets of a check: given, stored or drawn."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from checkmodel.checking.plan.stored_reference import StoredReference, unread_data
from checkmodel.checking.sources import recipes
from checkmodel.graph.model import Model
from checkmodel.graph.read.traits import traits_of
from checkmodel.graph.read.usage import Usage
from checkmodel.inputs import given
from checkmodel.inputs.fallbacks import Guess
from checkmodel.inputs.generate import Recipe, generate
from checkmodel.inputs.samples import SampleSet, sample_set
from checkmodel.inputs.styles import Style, Styler
from checkmodel.system.files import suffix_of
from checkmodel.tensors import datasets, layout, saved
from checkmodel.tensors.datasets import Entry
from checkmodel.tensors.tensor import Values, describe, tensors_in
from checkmodel.values import options
from checkmodel.values.case import Case
from checkmodel.values.errors import UsageError
from checkmodel.values.ports import Shape, Signature
from checkmodel.values.results import InputSet, InputSummary, Notice

NO_SPECIAL_VALUES = Notice(
    "option-unused",
    "--special-values drew none: that takes a float input without bounds, and with --thorough enough --trials",
)


@dataclass(frozen=True)
class Feed:
    sets: list[Values]
    origins: dict[str, str]
    given: int = 0  # how many of the sets, from the first on, were not generated
    warnings: list[Notice] = field(default_factory=list)
    guess: Guess | None = None  # what generated sets start from
    described: list[InputSet] = field(default_factory=list)  # the sets, if they are those of a thorough check
    not_reached: list[str] = field(default_factory=list)
    samples: SampleSet | None = None  # a data set, of which `sets` are then only a few
    names: list[str] = field(default_factory=list)  # of those few

    @property
    def drawn(self) -> bool:
        return not self.given

    def summary(self) -> list[InputSummary]:
        return [
            InputSummary(name, describe(value), self.origins.get(name, "given")) for name, value in self.sets[0].items()
        ]


def shapes_of(values: Values) -> dict[str, Shape]:
    return {name: next((tensor.shape for tensor in tensors_in(value)), ()) for name, value in values.items()}


def choose_inputs(
    case: Case, model: Model, signature: Signature, stored: StoredReference | None, fixed_shapes: list[str]
) -> Feed:
    """Under --thorough, only the first set: the others are chosen with the reference's help."""
    unused = (*options.DRAWING, "trials")
    if not case.skip_ref and (samples := sample_set(case.inputs, signature, case.cast_io)):
        if stored:
            raise UsageError(f"{stored.source} holds stored outputs, which cannot be those of the data set in --inputs")
        warnings = [*unread_data(samples.unread), *_unused(case, (*unused, "shape_info"))]
        if case.thorough:
            warnings.append(Notice("option-unused", "--thorough adds no input sets to a data set"))
        origins = {port.name: f"as in {samples.names[0]}" for port in signature.inputs}
        return Feed([samples.read(0)], origins, 1, warnings, samples=samples, names=list(samples.names[:1]))
    supplied = None if case.skip_ref else _supplied(case, signature)
    if stored and supplied is None:
        sets = [given.match_inputs(entries, signature, stored.source, case.cast_io) for entries in stored.inputs]
        warnings = _unused(case, (*unused, *options.GIVING, "shape_info")) + _adds_no_sets(case, stored)
        return Feed(sets, {}, len(sets), warnings, described=stored.described)
    if supplied is None:
        return drawn_feed(
            case, model, Guess(recipes.first_sizing(model, signature, recipes.hints_of(case, signature, fixed_shapes)))
        )
    sets = [given.match_inputs(entries, signature, supplied.source, case.cast_io) for entries in supplied.sets]
    if stored and max(len(stored.outputs), len(sets)) > 1:
        raise UsageError(f"{stored.source} holds several trials, so it must use its own inputs")
    if stored or supplied.described or not (case.trials or case.thorough):
        warnings = [*supplied.warnings, *_unused(case, unused), *_adds_no_sets(case, stored)]
        return Feed(sets, {}, len(sets), warnings, described=supplied.described)
    if case.thorough:
        sizing = recipes.sizing_like(signature, recipes.hints_of(case, signature, fixed_shapes), shapes_of(sets[0]))
        return Feed(sets, {}, 1, supplied.warnings, Guess(sizing))
    recipe = recipes.recipe_for(case, model, signature.inputs, shapes_of(sets[0]))
    more = _draw(case, model, recipe, range(1, case.trials or 1))
    return Feed([*sets, *more.sets], {}, 1, [*supplied.warnings, *more.warnings])


def drawn_feed(case: Case, model: Model, guess: Guess) -> Feed:
    trials = range(1 if case.thorough else case.trials or 1)
    return replace(_draw(case, model, recipes.recipe_of(case, model, guess), trials), guess=guess)


def _draw(case: Case, model: Model, recipe: Recipe, trials: range) -> Feed:
    sets, origins = generate(recipe, case.seed, trials)
    if not case.special_values or case.thorough:
        return Feed(sets, origins)
    traits = {} if model.outline is None else traits_of(Usage(model, {}), recipe.ports)
    styler = Styler(recipe, traits, style := Style("special"), np.random.RandomState([case.seed, 0, 3]), False)
    special = [styler.redraw(values) for values in sets]
    changed = [name for name in origins if special[0][name] is not sets[0][name]]
    origins |= {name: f"{origins[name]}, {style}" for name in changed}
    return Feed(special, origins, warnings=[] if changed else [NO_SPECIAL_VALUES])


class _Supplied(NamedTuple):
    sets: list[list[Entry]]
    source: str
    warnings: list[Notice]
    described: list[InputSet]


def _supplied(case: Case, signature: Signature) -> _Supplied | None:
    place = case.inputs if case.load_ref is None else case.load_ref
    if case.load_ref_from_numpy:
        return _Supplied([given.run_script(case.load_ref_from_numpy)], str(case.load_ref_from_numpy), [], [])
    if not isinstance(place, Path):
        ports = signature.inputs + signature.defaulted
        return None if place is None else _Supplied([datasets.from_python(place, ports)], "inputs", [], [])
    data = saved.load(place, signature)
    if len(data.trials) > 1 and not (place / layout.MANIFEST).exists():
        raise UsageError(
            f"{place} holds several data sets; name the one to take the inputs from, or give them all to --inputs"
        )
    # Any of a thorough check's sets may be the one that failed.
    described = data.manifest.input_sets if data.manifest else []
    trials = data.trials if described else data.trials[:1]
    if suffix_of(place) in (".npy", ".pb") and len(signature.inputs) == 1:
        trials = [[entry._replace(name="", role="", position=0) for entry in trials[0]]]
    sets = [given.split_roles(entries, signature, unknown="input")[0] for entries in trials]
    return _Supplied(sets, str(place), unread_data(data.unread), described)


def _adds_no_sets(case: Case, stored: StoredReference | None) -> list[Notice]:
    if not case.thorough or stored is None or stored.described:
        return []
    return [Notice("option-unused", "--thorough adds no input sets here, because the reference's outputs are stored")]


def _unused(case: Case, fields: tuple[str, ...]) -> list[Notice]:
    names = [options.OPTIONS[name].long for name in fields if options.is_set(case, name)]
    return [Notice("option-unused", f"{name} does nothing here, because the inputs come from a file") for name in names]


def feed_for(feed: Feed, reference: Signature, test: Signature, label: str, cast: bool) -> list[Values]:
    """The same inputs for --test-model, which may name or order them otherwise. Only the first must fit its shapes."""
    if reference.inputs == test.inputs:
        return feed.sets
    any_shape = replace(test, inputs=tuple(replace(port, dims=None) for port in test.inputs))
    return [
        given.match_inputs(
            [Entry(name, value, position=at) for at, (name, value) in enumerate(values.items())],
            any_shape if trial or feed.samples else test,
            f"--test-model {label}: the reference",
            cast,
        )
        for trial, values in enumerate(feed.sets)
    ]
