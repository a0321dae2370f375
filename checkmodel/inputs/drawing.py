"""The one way in which inputs are drawn: plainly, and then in a style."""

from __future__ import annotations

from typing import NamedTuple

from checkmodel.inputs.plain import GENERATORS, draw_plain
from checkmodel.inputs.recipe import Recipe
from checkmodel.inputs.styles import Style, Styler
from checkmodel.tensors.tensor import Values

PLAIN, SPECIAL = Style("plain"), Style("special")


class Drawn(NamedTuple):
    values: Values
    origins: dict[str, str]  # how each input was chosen
    is_styled: bool  # whether the style had a say in any of them


def draw(recipe: Recipe, seed: int, style: Style = PLAIN, stream: int = 0) -> Drawn:
    """Stream 0 starts from what CheckONNXModel.py draws for the seed. Every other has numbers of its own."""
    recipe.require_affordable()
    if style == PLAIN and not stream:
        return Drawn(*draw_plain(recipe, seed), is_styled=False)
    random = GENERATORS.styled
    random.seed([seed, stream, 2 if stream else 3])
    plain, origins = draw_plain(recipe, int(random.randint(2**31)) if stream else seed)
    styler = Styler(recipe, style, random)
    values = styler.redraw(plain)
    changed = (port for port in recipe.ports if values[port.name] is not plain[port.name])
    styled = {
        port.name: f"{origins[port.name]}, {style}" if style == SPECIAL else str(style)
        for port in changed
        if styler.shapes_values_of(port)
    }
    settings = {name: f"all {value:g}" for name, value in style.settings if name in styler.with_trait}
    return Drawn(values, origins | styled | settings, bool(styled))
