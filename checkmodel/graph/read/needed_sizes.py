"""Sizes that the graph asks of dimensions which the signature leaves dynamic."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence

from checkmodel.graph import walk
from checkmodel.graph.model import Model
from checkmodel.graph.read.usage import Usage, Use
from checkmodel.graph.signature import dims_of
from checkmodel.values.ports import Port, Shape, has_dynamic_size, static_sizes

# By the number of spatial axes: enough to survive a usual network's strides.
_SPATIAL_SIZES = {1: 1024, 2: 224, 3: 32}

Sizes = dict[tuple[str, int], int]


def fitting_shapes(
    model: Model, ports: Sequence[Port], choose: Callable[[Sizes], dict[str, Shape]]
) -> dict[str, Shape]:
    """`choose` turns the graph's demands into shapes, with the user's hints above them.

    The size of an image or a signal is only a guess. Where a table of positions further on clashes with it,
    as in a vision transformer or Whisper, it is scaled to fit.
    """
    demanded = _demanded_sizes(Usage(model, {}), ports)
    shapes = choose(demanded)
    guessed = _guesses(demanded, shapes)
    if (
        not guessed
        or choose(demanded | dict.fromkeys(guessed, 1)) == shapes
        or not (clash := _clash(Usage(model, shapes)))
    ):
        return shapes
    (found, wanted), (name, axis) = clash, guessed[0]
    # Class tokens do not scale, and the right number of them gives a whole size.
    ratios = [(wanted - tokens) / (found - tokens) for tokens in (0, 1, 2) if tokens < min(clash)]
    sizes = [demanded[name, axis] * ratio ** (1 / (len(shapes[name]) - 2)) for ratio in ratios]
    for size in sorted(sizes, key=lambda size: abs(size - round(size))):
        scaled = choose(demanded | dict.fromkeys(guessed, round(size)))
        if not _clash(Usage(model, scaled)):
            return scaled
    return shapes


def settled_sizes(model: Model, ports: Sequence[Port], shapes: dict[str, Shape]) -> set[tuple[str, int]]:
    """The dynamic dimensions, by input and axis, that the model's weights leave no choice in."""
    demanded = _demanded_sizes(Usage(model, {}), ports)
    guessed = set(_guesses(demanded, shapes))
    doubled = {
        name: tuple(size * 2 if (name, axis) in guessed else size for axis, size in enumerate(shape))
        for name, shape in shapes.items()
    }
    return set(demanded) if guessed and _clash(Usage(model, doubled)) else set(demanded) - guessed


def unsized_nodes(model: Model, shapes: Mapping[str, Shape]) -> list[str]:
    """The results whose size does not follow from these inputs, or that a Reshape cannot give."""
    usage, found = Usage(model, shapes), []
    for node in (node for node in usage.graph.node if node.output and node.input):
        before, after = (static_sizes(usage.dims(name)) for name in (node.input[0], node.output[0]))
        is_torn = node.op_type == "Reshape" and before and after and math.prod(before) != math.prod(after)
        if after is None or is_torn:
            found.append(node.output[0])
    return found


def likely_rank(model: Model, port: Port) -> int:
    """For an input that declares no shape."""
    usage = Usage(model, {})
    for use in (use for use in usage.reached_by(port.name) if usage.source(use.node.input[use.slot]) == port.name):
        op, node = walk.operator(use.node), use.node
        kernel = walk.attribute(node, "kernel_shape") or (usage.constant_dims(walk.operand(node, 1)) or ())[2:]
        if ("Conv" in op or "Pool" in op) and kernel:
            return 1 if use.slot == 2 else len(kernel) + 2
        if order := walk.attribute(node, "perm"):
            return len(order)
        if walk.facts(node).span == "recurrence" and not use.slot:
            return 3
    return 2


def numbers_in(model: Model) -> list[int]:
    """Sizes that the graph mentions, in the order of its nodes. An input may need one of them."""
    usage, found = Usage(model, {}), list[float]()
    for node in walk.nested_nodes(usage.graph.node):
        for name in node.input:
            dims = usage.constant_dims(name) or ()
            values = usage.constant(name) if len(dims) <= 1 and math.prod(dims) <= 8 else None
            if values and all(isinstance(value, int) for value in values):  # a shape, the parts of a split, an index
                found += [*values, sum(values), math.prod(values), max(values) + 1]
            found += dims
        found += [entry.i for entry in node.attribute if entry.name not in ("to", "axis")]
        found += [size for name in node.output for size in usage.declared_dims(name) or () if isinstance(size, int)]
    found += [size for info in usage.graph.input for size in dims_of(info.type) or () if isinstance(size, int)]
    whole = (int(abs(number)) for number in found if isinstance(number, int) and 1 < abs(number) < 2**20)
    return list(dict.fromkeys(whole))


def _guesses(demanded: Sizes, shapes: dict[str, Shape]) -> list[tuple[str, int]]:
    return [
        key for key, size in demanded.items() if key[1] >= 2 and size == _SPATIAL_SIZES.get(len(shapes[key[0]]) - 2)
    ]


def _clash(usage: Usage) -> tuple[int, int] | None:
    """The first size that does not broadcast with a constant's, and that constant's."""
    for node in (node for node in usage.graph.node if walk.facts(node).is_basic):
        for computed, constant in (node.input, node.input[::-1]) if len(node.input) == 2 else ():
            sizes = usage.constant_dims(constant) or ()
            for found, wanted in zip(reversed(sizes and (usage.dims(computed) or ())), reversed(sizes), strict=False):
                if isinstance(found, int) and found != wanted and min(found, wanted) > 1:
                    return found, wanted
    return None


def _demanded_sizes(usage: Usage, ports: Sequence[Port]) -> Sizes:
    """Sizes by input and axis, from the weights that each input meets directly."""
    sizes: Sizes = {}
    for port in ports:
        if port.dims is None or port.containers or not has_dynamic_size(port.dims):
            continue
        for use in usage.reached_by(port.name):
            if usage.source(use.node.input[use.slot]) == port.name:
                for axis, size in _demands(usage, use, len(port.dims)).items():
                    sizes.setdefault((port.name, axis % len(port.dims)), size)
    return sizes


def _demands(usage: Usage, use: Use, rank: int) -> dict[int, int]:
    node, op = use.node, walk.operator(use.node)
    other = usage.constant_dims(walk.operand(node, 0 if use.slot else 1)) or ()
    if walk.facts(node).is_basic:
        return {-back: size for back, size in enumerate(reversed(other), 1) if size > 1 and back <= rank}
    if use.slot or not other:
        return {}
    if op == "Conv" and len(other) == rank > 2:
        spatial = dict.fromkeys(range(2, rank), _SPATIAL_SIZES.get(rank - 2, 8))
        return {1: other[1] * walk.attribute(node, "group", 1), **spatial}
    if op in ("ConvTranspose", "BatchNormalization", "InstanceNormalization"):
        return {1: other[0]}
    if op == "MatMul":
        return {-1: other[max(len(other) - 2, 0)]}
    if op == "Gemm" and len(other) == 2:
        return {1 - walk.attribute(node, "transA", 0): other[walk.attribute(node, "transB", 0)]}
    return {-1: other[-1]} if walk.facts(node).span == "recurrence" or op == "LayerNormalization" else {}
