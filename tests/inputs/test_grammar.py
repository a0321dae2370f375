"""The grammars of hints: valid text gives what it says, and damaged text that or a clear error."""

import numpy as np
from helpers import damaged
from hypothesis import given, settings
from hypothesis import strategies as st

from checkmodel import UsageError
from checkmodel.inputs import grammar
from checkmodel.inputs.drawing import draw
from checkmodel.inputs.recipe import Recipe
from checkmodel.inputs.shapes import choose_shapes
from checkmodel.inputs.styles import Style
from checkmodel.values.ports import Port

PORTS = [Port("x", 1, ("n", 3)), Port("ids:0", 7, (None,))]


def spelt(*forms):
    return st.sampled_from(forms)


@st.composite
def shape_hints(draw):
    rows, length = draw(st.integers(0, 999)), draw(st.integers(0, 999))
    entries = [
        draw(spelt(f"x:{rows}x3", f"0:{rows}x-1", f"0-0:{rows}", f"n:{rows}", f" x : {rows} x 3")),
        draw(spelt(f"ids:0:{length}", f"1:{length}", f"1:7,1:{length}")),
    ]
    return ",".join(draw(st.permutations(entries))), {"x": (rows, 3), "ids:0": (length,)}


@st.composite
def value_hints(draw):
    """--input-value and --lower-bound, and the range that each input must then lie in."""
    low, width, first = draw(st.integers(-99, 99)) / 4, draw(st.integers(0, 40)) / 4, draw(st.integers(-50, 5))
    fill = draw(spelt(f"x:min{low}max{low + width}", f"0: max {low + width:e} min {low:+}", f"x:val9,x:val{low}"))
    return fill, f"int64:{first}", {"x": (low, low + width), "ids:0": (first, 10)}


def shapes_for(text):
    return choose_shapes(PORTS, grammar.parse_shapes(text, PORTS), {})


def trials_for(fills, bounds):
    lower = grammar.parse_bounds(bounds, "--lower-bound")
    recipe = Recipe(PORTS, {"x": (2, 3), "ids:0": (4,)}, {}, grammar.parse_fills(fills, PORTS), lower, {})
    sets = [draw(recipe, 0).values, draw(recipe, 0, Style("large"), 1).values]
    return [{name: value.numpy() for name, value in values.items()} for values in sets]


def spoilt(text):
    return damaged(text.encode()).map(lambda data: data.decode(errors="replace"))


@given(shape_hints())
def test_valid_shapes(hint):
    assert shapes_for(hint[0]) == hint[1]


@given(value_hints())
def test_valid_values_and_bounds(hint):
    for values in trials_for(*hint[:2]):
        assert all(low <= values[name].min() <= values[name].max() <= high for name, (low, high) in hint[2].items())


@settings(max_examples=300)
@given(shape_hints().flatmap(lambda hint: spoilt(hint[0])))
def test_damaged_shapes(text):
    try:
        shapes = shapes_for(text)
    except UsageError as error:
        assert "--shape-info" in str(error)
    else:
        assert shapes["x"][1:] == (3,) and len(shapes["ids:0"]) == 1 and min(*shapes["x"], *shapes["ids:0"]) >= 0


@settings(max_examples=300)
@given(value_hints().flatmap(lambda h: st.tuples(spoilt(h[0]), st.just(h[1])) | st.tuples(st.just(h[0]), spoilt(h[1]))))
def test_damaged_values_and_bounds(texts):
    try:
        values = trials_for(*texts)[0]
    except UsageError as error:
        assert any(word in str(error) for word in ("--input-value", "--lower-bound", "'x'", "'ids:0'"))
    else:
        assert np.isfinite(values["x"]).all() and values["ids:0"].shape == (4,)
