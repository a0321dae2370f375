"""The input sets of a check: given, stored or drawn."""

from __future__ import annotations

import functools
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from checkmodel.checking.stored import StoredReference, unread_data
from checkmodel.graph.model import Model
from checkmodel.graph.sizes import fitting_shapes
from checkmodel.graph.usage import Usage
from checkmodel.graph.valid_values import valid_values
from checkmodel.inputs import given, grammar
from checkmodel.inputs.generate import Recipe, generate
from checkmodel.inputs.shapes import choose_shapes
from checkmodel.system.files import suffix_of
from checkmodel.tensors import datasets, layout, saved
from checkmodel.tensors.datasets import Entry
from checkmodel.tensors.tensor import Values, describe, tensors_in
from checkmodel.values import options
from checkmodel.values.case import Case
from checkmodel.values.errors import UsageError
from checkmodel.values.ports import Shape, Signature, has_dynamic_size
from checkmodel.values.results import InputSummary, Notice


@dataclass(frozen=True)
class Feed:
    sets: list[Values]
    origins: dict[str, str]
    drawn: bool = False
    warnings: list[Notice] = field(default_factory=list)

    def summary(self) -> list[InputSummary]:
        return [
            InputSummary(name, describe(value), self.origins.get(name, "given")) for name, value in self.sets[0].items()
        ]


def recipe_for(case: Case, model: Model, signature: Signature, shapes: dict[str, Shape]) -> Recipe:
    return Recipe(
        ports=signature.inputs,
        shapes=shapes,
        valid_values={} if model.outline is None else valid_values(Usage(model, shapes), signature.inputs, shapes),
        fills=grammar.parse_fills(case.input_value, signature.inputs),
        lower=grammar.parse_bounds(case.lower_bound, "--lower-bound"),
        upper=grammar.parse_bounds(case.upper_bound, "--upper-bound"),
    )


def shapes_of(values: Values) -> dict[str, Shape]:
    return {name: next((tensor.shape for tensor in tensors_in(value)), ()) for name, value in values.items()}


def choose_inputs(
    case: Case, model: Model, signature: Signature, stored: StoredReference | None, fixed_shapes: list[str]
) -> Feed:
    """`fixed_shapes` are the shapes that the sides' flags fix, which the inputs must fit."""
    supplied = None if case.skip_ref else _supplied(case, signature)
    if stored and supplied is None:
        sets = [given.match_inputs(entries, signature, stored.source) for entries in stored.inputs]
        return Feed(sets, {}, warnings=_unused(case, (*options.DRAWING, *options.GIVING, "shape_info", "trials")))
    if supplied:
        first = given.match_inputs(supplied.entries, signature, supplied.source)
        if stored and len(stored.outputs) > 1:
            raise UsageError(f"{stored.source} holds several trials, so it must use its own inputs")
        if case.trials == 1:
            return Feed([first], {}, warnings=[*supplied.warnings, *_unused(case, options.DRAWING)])
        rest, _ = generate(recipe_for(case, model, signature, shapes_of(first)), case.seed, range(1, case.trials))
        return Feed([first, *rest], {}, warnings=supplied.warnings)
    hints = grammar.ShapeHints()
    for text, option in (
        *((text, "the shapes in the flags") for text in fixed_shapes),
        (case.shape_info, "--shape-info"),
    ):
        more = grammar.parse_shapes(text, signature.inputs, option)
        hints = grammar.ShapeHints(hints.by_input | more.by_input, hints.by_symbol | more.by_symbol)
    dynamic = any(has_dynamic_size(port.dims) for port in signature.inputs)
    choose = functools.partial(choose_shapes, signature.inputs, hints)
    shapes = fitting_shapes(model, signature.inputs, choose) if dynamic and model.outline is not None else choose({})
    recipe = recipe_for(case, model, signature, shapes)
    return Feed(*generate(recipe, case.seed, range(case.trials)), drawn=True)


class _Supplied(NamedTuple):
    entries: list[Entry]
    source: str
    warnings: list[Notice]


def _supplied(case: Case, signature: Signature) -> _Supplied | None:
    place = case.inputs if case.load_ref is None else case.load_ref
    if case.load_ref_from_numpy:
        return _Supplied(given.run_script(case.load_ref_from_numpy), str(case.load_ref_from_numpy), [])
    if isinstance(place, Path):
        data = saved.load(place, signature)
        entries, *others = data.trials
        if others and not (place / layout.MANIFEST).exists():
            raise UsageError(f"{place} holds several data sets; name the one to take the inputs from")
        if suffix_of(place) in (".npy", ".pb") and len(signature.inputs) == 1:
            entries = [entry._replace(name="", role="", position=0) for entry in entries]
        return _Supplied(given.split_roles(entries, signature, unknown="input")[0], str(place), unread_data(data))
    return None if place is None else _Supplied(datasets.from_python(place), "inputs", [])


def _unused(case: Case, fields: tuple[str, ...]) -> list[Notice]:
    names = [options.OPTIONS[name].long for name in fields if options.is_set(case, name)]
    return [Notice("option-unused", f"{name} does nothing here, because the inputs come from a file") for name in names]


def feed_for(feed: Feed, reference: Signature, test: Signature, label: str) -> list[Values]:
    """The same inputs for --test-model, which may name or order them otherwise."""
    if reference.inputs == test.inputs:
        return feed.sets
    return [
        given.match_inputs(
            [Entry(name, value, position=at) for at, (name, value) in enumerate(values.items())],
            test,
            f"--test-model {label}: the reference",
        )
        for values in feed.sets
    ]
