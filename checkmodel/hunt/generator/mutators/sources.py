"""Changes of inputs and constants: their shapes, values, types and roles."""

from __future__ import annotations

import math
from collections.abc import Callable
from random import Random

import numpy as np

from checkmodel.graph import walk
from checkmodel.hunt.generator.mutators.edits import Aspect, Edit
from checkmodel.hunt.generator.sketch import USUAL_SIZE, Role, Sketch, Source, symbol_for
from checkmodel.tensors import dtypes
from checkmodel.tensors.dtypes import Array, DType
from checkmodel.values.ports import Shape
from checkmodel.values.text import shape_text

_SIZES = (0, 1, 1, 2, 3, 5, 8, 17)
_OTHER_TYPES = {
    "float32": ("float64", "float64", "float16", "float16", "int32", "int64"),
    "int4": ("uint4", "int8"),
    "uint4": ("int4", "uint8"),
    "float16": ("float32", "float64"),
    "int64": ("int32",),
    "int32": ("int64", "int8", "uint8"),
    "int8": ("uint8", "uint8", "int16"),
    "uint8": ("int8", "int8", "uint16"),
}


def _pick(sketch: Sketch, random: Random, wanted: Callable[[Source], object] = bool) -> tuple[str, Source] | None:
    fitting = [item for item in sketch.sources.items() if wanted(item[1])]
    return random.choice(fitting) if fitting else None


def _edit_of(aspect: Aspect, name: str, text: str, change: Callable[[Source], Source]) -> Edit:
    def apply(target: Sketch) -> None:
        target.sources[name] = change(target.sources[name])

    return Edit(aspect, f"{name} {text}", apply)


def _in_shape(source: Source, shape: Shape, varied: bool = False) -> Source:
    values = None if source.values is None else np.resize(source.values, shape)
    if values is not None and varied and source.dtype.inexact:
        values = values * (1 + np.arange(values.size) % 4 / 4).reshape(shape)
    return source._replace(
        shape=shape, values=values, symbols=source.symbols if len(shape) == len(source.shape) else {}
    )


def _shapes_near(shape: Shape, random: Random) -> list[Shape]:
    axis, size = random.randrange(len(shape) or 1), max((*shape, USUAL_SIZE))
    before, after = shape[:axis], shape[axis + 1 :]
    found = [
        (1,) * random.randint(1, 4) + shape,
        shape + (1,) * random.randint(1, 2),
        (size, *shape),
        (size, 1, *shape),
    ]
    if shape:
        found += [(), (1,), shape[1:], shape[::-1], (*before, 1, *after), (*before, 1, *after), (*before, size, *after)]
        found.append((math.prod(shape),))
    return [other for other in found if other != shape and len(other) <= 6]


def reshape(sketch: Sketch, random: Random) -> Edit | None:
    """A list of axes or sizes has only one valid rank."""
    if not (picked := _pick(sketch, random, lambda source: source.values is None or source.dtype.name != "int64")):
        picked = _pick(sketch, random)
    if not picked or not (shapes := _shapes_near(picked[1].shape, random)):
        return None
    (name, old), shape, varied = picked, random.choice(shapes), random.random() < 0.6
    # Operands such as a scale and its zero point are valid only if they change together.
    beside = [other for node in sketch.nodes if name in node.input for other in node.input if other in sketch.sources]
    alike = [other for other in beside if sketch.sources[other].shape == old.shape] if random.random() < 0.25 else []
    names = list(dict.fromkeys([name, *alike]))

    def apply(target: Sketch) -> None:
        for each in names:
            was, source = target.sources[each].shape, _in_shape(target.sources[each], shape, varied)
            # Sizes of one name are equal, so one that changes needs a name of its own.
            changed = {axis: symbol_for(each, axis, shape[axis]) for axis in source.symbols if shape[axis] != was[axis]}
            target.sources[each] = source._replace(symbols={**source.symbols, **changed})

    text = f"{' and '.join(names)} {'have' if names[1:] else 'has'} the shape {shape_text(shape)}"
    return Edit("shape", f"{text}, not {shape_text(old.shape)}", apply)


def resize(sketch: Sketch, random: Random) -> Edit | None:
    """Everywhere at once, so that operands still fit each other."""
    if not (sizes := sorted({size for source in sketch.sources.values() for size in source.shape})):
        return None
    old = random.choice(sizes)
    new = random.choice([size for size in _SIZES if size != old])

    def apply(target: Sketch) -> None:
        for name, source in target.sources.items():
            if source.values is not None and source.dtype.name == "int64":
                target.sources[name] = source._replace(values=np.where(source.values == old, new, source.values))
            else:
                target.sources[name] = _in_shape(source, tuple(new if size == old else size for size in source.shape))

    return Edit("shape", f"every size of {old} is {new}", apply)


def open_a_size(sketch: Sketch, random: Random) -> Edit | None:
    if not (picked := _pick(sketch, random, lambda source: source.role == "input" and source.shape)):
        return None
    name, rank = picked[0], len(picked[1].shape)
    axes = random.choice([[0], [random.randrange(rank)], list(range(rank))])
    is_named = random.random() < 0.7
    symbols = {axis: symbol_for(name, axis, picked[1].shape[axis]) if is_named else "" for axis in axes}
    text = f"has an open size{'' if is_named else ' with no name'} on axis {', '.join(map(str, axes))}"
    return _edit_of("form", name, text, lambda source: source._replace(symbols={**source.symbols, **symbols}))


def _number_near(number: float, dtype: DType, random: Random) -> float:
    if dtype.inexact:
        return random.choice([0, 1, -1, 0.5, 3, -number, 2 * number, number / 4, 1.25 * number, number + 0.5])
    if dtype.kind == "bool":
        return not number
    low, high = dtype.integer_range()
    near = [0, 1, -1, 2, number + 1, number - 1, -number, number - USUAL_SIZE, random.choice([low, high, 2**31 - 1])]
    return min(max(random.choice(near), low), high)


def change_value(sketch: Sketch, random: Random) -> Edit | None:
    def has_numbers(source: Source) -> bool:
        is_given = source.values is not None or (source.role != "input" and random.random() < 0.2)
        return is_given and source.dtype.kind in ("float", "int", "bool") and 0 not in source.shape

    if not (picked := _pick(sketch, random, has_numbers)):
        return None
    name, old = picked[0], picked[1].values
    place = None if old is None or old.size == 1 or random.random() < 0.2 else random.randrange(old.size)
    before = 1 if old is None else old.flat[place or 0].item()
    if (number := _number_near(before, picked[1].dtype, random)) == before and old is not None:
        return None

    def change(source: Source) -> Source:
        if place is None or source.values is None:
            return source._replace(values=np.full(source.shape, number))
        values: Array = source.values.copy()
        values.flat[place] = number
        return source._replace(values=values)

    where = "" if place is None else f" at place {place}"
    text = f"holds {number:.4g}{where}" + ("" if old is None else f", not {before:.4g}")
    return _edit_of("value", name, text, change)


def change_length(sketch: Sketch, random: Random) -> Edit | None:
    """Of a list of axes, sizes or indices."""

    def is_list(source: Source) -> bool:
        return source.values is not None and source.dtype.name == "int64" and len(source.shape) == 1

    if not (picked := _pick(sketch, random, is_list)) or picked[1].values is None:
        return None
    old, more = picked[1].values.tolist(), random.choice([0, 1, 1, -1, -2])
    new = np.array(random.choice([[more, *old], [more, *old], [*old, more], old[1:], old[::-1]]), np.int64)
    if new.tolist() == old:
        return None
    text = f"holds {new.tolist()}, not {old}"
    return _edit_of("value", picked[0], text, lambda source: source._replace(shape=new.shape, values=new))


def change_role(sketch: Sketch, random: Random) -> Edit | None:
    if not (picked := _pick(sketch, random)):
        return None
    name, old = picked[0], picked[1].role
    others: list[Role] = ["input", "input", "input", "input with a default", "Constant node"]
    role: Role = "initialiser" if old == "input" else random.choice(others)
    text = f"is {'a' if role == 'Constant node' else 'an'} {role}"
    return _edit_of("constness", name, text, lambda source: source._replace(role=role, symbols={}))


def change_one_type(sketch: Sketch, random: Random) -> Edit | None:
    """An exponent, an index or a zero point need not have the type of its neighbours."""
    if not (picked := _pick(sketch, random, lambda source: source.dtype.name in _OTHER_TYPES)):
        return None
    name, old = picked[0], picked[1].dtype
    new = dtypes.BY_NAME[random.choice(_OTHER_TYPES[old.name])]
    return _edit_of("type", name, f"has the type {new.name}, not {old.name}", lambda source: source._replace(dtype=new))


def change_type(sketch: Sketch, random: Random) -> Edit | None:
    """Of every value of one type, since most operators want theirs alike."""
    if not (picked := _pick(sketch, random, lambda source: source.dtype.name in _OTHER_TYPES)):
        return None
    old = picked[1].dtype
    new = dtypes.BY_NAME[random.choice(_OTHER_TYPES[old.name])]

    def apply(target: Sketch) -> None:
        for name, source in target.sources.items():
            is_list_of_sizes = old.name == "int64" and source.values is not None and source.shape
            if source.dtype == old and not is_list_of_sizes:
                target.sources[name] = source._replace(dtype=new)
        for node in target.nodes:
            if node.op_type == "Cast" and walk.attribute(node, "to") == old.code:
                next(entry for entry in node.attribute if entry.name == "to").i = new.code

    return Edit("type", f"it computes in {new.name}, not {old.name}", apply)
