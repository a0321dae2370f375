"""Changes of what a model is run on: the input sets that a check would give it for its traits."""

from __future__ import annotations

import math
from random import Random

from checkmodel.graph.read.telling_sizes import telling_numbers
from checkmodel.hunt.generator.drawing import Drawing
from checkmodel.hunt.generator.mutators.edits import Edit
from checkmodel.hunt.generator.sketch import Sketch, symbol_for
from checkmodel.inputs.styles import Style
from checkmodel.inputs.trait_sets import LONG_LENGTHS, TRAITS, trait_styles

# In a long input. onnx.reference has to vouch for an alarm, and it is slow on images.
_MOST_ELEMENTS, _MOST_OF_AN_IMAGE = 2**18, 2**15
_SHARE_OF_LARGE_VALUES = 0.25  # they suit every model, and would crowd out the rest


def choose_values(sketch: Sketch, random: Random) -> Edit | None:
    if not (recipe := Drawing(sketch).recipe_of_inputs()).ports:
        return None
    settings = [(name, value) for name, traits in recipe.traits.items() for value in traits.settings]
    styles = [*trait_styles(recipe), *(Style("realistic", settings=(setting,)) for setting in settings)]
    styles += [Style("thresholds")] if any(traits.thresholds for traits in recipe.traits.values()) else []
    styles += [Style("large")] if random.random() < _SHARE_OF_LARGE_VALUES else []
    if not styles:
        return None
    style = random.choice(styles)

    def apply(target: Sketch) -> None:
        target.input_style = style

    if style.settings:
        return Edit("inputs", "{} is given {:g}".format(*style.settings[0]), apply)
    trait = next((text for kind, text in TRAITS.items() if kind == style.kind), "")
    return Edit("inputs", f"it is run on {trait or f'values that are {style}'}", apply, trait)


def choose_length(sketch: Sketch, random: Random) -> Edit | None:
    """One open size is 0, fits the model's own arithmetic, or is long. A model with none gets one."""
    inputs = {name: source for name, source in sketch.sources.items() if source.role == "input"}
    places = [(name, axis) for name, source in inputs.items() for axis in source.symbols if source.symbols[axis]]
    if not (places := places or [(name, axis) for name, own in inputs.items() for axis in range(len(own.shape))]):
        return None
    name, axis = random.choice(places)
    shape, dim = inputs[name].shape, inputs[name].dims[axis]
    room = (_MOST_OF_AN_IMAGE if shape[3:] else _MOST_ELEMENTS) * shape[axis] // max(math.prod(shape), 1)
    drawing = Drawing(sketch)
    exact = telling_numbers(drawing.usage, drawing.declared_inputs)
    long = random.choice(LONG_LENGTHS) + 1
    size = random.choice([size for size in (0, 0, 1, *exact, long) if size <= room])
    if size == shape[axis]:
        return None
    symbol = dim if isinstance(dim, str) and dim else symbol_for(name, axis, size)

    def apply(target: Sketch) -> None:
        for other, source in target.sources.items():
            if source.role == "input" and source.values is None:
                axes = [at for at, own in enumerate(source.dims) if own == dim and (own == symbol or at == axis)]
                sizes = tuple(size if at in axes else own for at, own in enumerate(source.shape))
                target.sources[other] = source._replace(
                    shape=sizes, symbols={**source.symbols, **dict.fromkeys(axes, symbol)}
                )

    return Edit("shape", f"axis {axis} of {name} is open, and is run with a size of {size:,}", apply)
