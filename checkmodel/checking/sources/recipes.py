"""From a case's hints and the reference model to the sizes and recipes of generated inputs."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace

from checkmodel.graph.model import Model
from checkmodel.graph.read.needed_sizes import fitting_shapes, likely_rank, settled_sizes
from checkmodel.graph.read.size_limits import extents_of
from checkmodel.graph.read.usage import Usage
from checkmodel.graph.read.valid_values import valid_values
from checkmodel.inputs import grammar
from checkmodel.inputs.fallbacks import Guess
from checkmodel.inputs.recipe import Recipe
from checkmodel.inputs.shapes import choose_shapes, with_ranks
from checkmodel.inputs.sizing import Sizing
from checkmodel.system import limits
from checkmodel.tensors import dtypes
from checkmodel.values.case import Case
from checkmodel.values.ports import Extent, Port, Shape, Signature, has_dynamic_size

_ELEMENTS_IF_TOO_LARGE = 2**20


def recipe_of(case: Case, model: Model, guess: Guess) -> Recipe:
    ports, shapes = guess.sizing.ports, guess.sizing.shapes
    ranges = {name: grammar.Fill(*bounds) for name, bounds in guess.ranges.items()}
    recipe = Recipe(
        ports=ports,
        shapes=shapes,
        valid_values={} if model.outline is None else valid_values(Usage(model, shapes), ports, shapes),
        fills=ranges | grammar.parse_fills(case.input_value, ports),
        lower=grammar.parse_bounds(case.lower_bound, "--lower-bound"),
        upper=grammar.parse_bounds(case.upper_bound, "--upper-bound"),
    )
    if guess.integers is None:
        return recipe
    unspoken = [
        port.name
        for port in recipe.ports
        if dtypes.of_code(port.element_type).kind == "int"
        and recipe.bounds(port) == (None, None)
        and not ((valid := recipe.valid(port)) and (valid.values or valid.mask))
    ]
    return replace(recipe, fills={**dict.fromkeys(unspoken, grammar.Fill(*guess.integers)), **recipe.fills})


def hints_of(case: Case, signature: Signature, fixed_shapes: Sequence[str]) -> grammar.ShapeHints:
    """`fixed_shapes` are the shapes that the sides' flags fix, which the inputs must fit."""
    hints = grammar.ShapeHints()
    for text in fixed_shapes:
        hints = grammar.parse_shapes(text, signature.inputs, "the shapes in the flags").over(hints)
    return grammar.parse_shapes(case.shape_info, signature.inputs).over(hints)


def unranked(signature: Signature, hints: grammar.ShapeHints) -> list[Port]:
    return [
        port
        for port in signature.inputs
        if port.dims is None and not port.containers and port.name not in hints.by_input
    ]


def sizing_like(signature: Signature, hints: grammar.ShapeHints, shapes: Mapping[str, Shape]) -> Sizing:
    """That of inputs which the user gave."""
    ranks = {port.name: len(shapes[port.name]) for port in unranked(signature, hints)}
    return Sizing.of(with_ranks(signature.inputs, ranks), hints, shapes)


def first_sizing(model: Model, signature: Signature, hints: grammar.ShapeHints) -> Sizing:
    """The defaults, unless the graph shows that they cannot work."""
    open_ports = unranked(signature, hints) if model.outline is not None else []
    ports = with_ranks(signature.inputs, {port.name: likely_rank(model, port) for port in open_ports})
    choose = functools.partial(choose_shapes, ports, hints)
    if model.outline is None or not any(has_dynamic_size(port.dims) for port in ports):
        return Sizing.of(ports, hints, choose({}))
    sizing = Sizing.of(ports, hints, fitting_shapes(model, ports, choose))
    lengths = [sizing.sizes[key] for key in sizing.free] or [0]

    def may_clash(extent: Extent) -> bool:
        return extent.is_certain and (extent.least > min(lengths) or (extent.most or 2**63) < sum(lengths))

    sizing = sizing.within([extent for extent in extents_of(model, sizing.dims, may_clash) if extent.is_certain])
    if sizing.nbytes > limits.INPUT_BYTES.value:
        settled = settled_sizes(model, ports, sizing.shapes)
        floors = {key: 1 for key in sizing.free if settled.isdisjoint(sizing.places[key])}
        smaller = sizing.at_most(min(_ELEMENTS_IF_TOO_LARGE, limits.INPUT_BYTES.value // 8), floors)
        sizing = smaller if smaller.nbytes <= limits.INPUT_BYTES.value else sizing
    return sizing
