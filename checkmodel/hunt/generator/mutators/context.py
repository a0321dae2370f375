"""Changes around the computation: who else reads its values, where it stands, and what the model declares."""

from __future__ import annotations

from random import Random
from typing import Any

import numpy as np
import onnx

from checkmodel.graph import walk
from checkmodel.graph.rewrite import inline
from checkmodel.hunt.generator.mutators.edits import Edit
from checkmodel.hunt.generator.sketch import Sketch, Source, schema_of
from checkmodel.tensors import dtypes
from checkmodel.tensors.protos import pb

_OPSETS = [opset for opset in (7, *range(9, 15), *range(16, 25)) if opset <= onnx.defs.onnx_opset_version()]


def expose(sketch: Sketch, random: Random) -> Edit | None:
    if not (names := sketch.constants if random.random() < 0.2 else sketch.intermediates):
        return None
    name = random.choice(names)
    return Edit("sharing", f"{name} is also an output", lambda target: target.outputs.append(name))


def add_reader(sketch: Sketch, random: Random) -> Edit | None:
    """Of an intermediate value, a constant or an output. One in an If reads it from outside its own graph."""
    name = random.choice([*sketch.intermediates * 3, *sketch.constants, *sketch.outputs])
    operator, is_inside = random.choice(["Abs", "Abs", "Identity", "Shape"]), random.random() < 0.3
    result = sketch.fresh_name(f"{operator.lower()}_{name}")

    def apply(target: Sketch) -> None:
        target.nodes.append(pb.NodeProto(op_type=operator, input=[name], output=[result]))
        target.outputs.append(result)
        target.enclosed = (result,) if is_inside else target.enclosed

    text = f"{name} is also read by {operator}{' inside an If' if is_inside else ''}"
    return Edit("sharing", text, apply)


def add_twin(sketch: Sketch, random: Random) -> Edit | None:
    """A second node like one that is there. With a source of its own, no compiler can merge the two."""
    node = random.choice(sketch.nodes)
    if any(walk.bodies(node)):
        return None
    site, own = node.output[0], random.choice([name for name in node.input if name in sketch.sources] or [""])
    names = {name: sketch.fresh_name(f"twin_{name}") for name in (*node.output, own) if name}

    def apply(target: Sketch) -> None:
        (twin,) = pb.GraphProto(node=[target.maker_of(site)]).node
        inline.rename_values([twin], lambda name: names.get(name, name))
        target.sources |= {names[own]: target.sources[own]} if own else {}
        target.nodes.append(twin)
        target.outputs += filter(None, twin.output)

    return Edit("sharing", f"{node.op_type} {site} has a twin{f' with its own {own}' if own else ''}", apply)


def surround(sketch: Sketch, random: Random) -> Edit | None:
    """In a real model, other nodes make a pattern's inputs and read its results."""
    is_before = random.random() < 0.5

    def copying(name: str, result: str) -> pb.NodeProto:  # it takes every type, and is seldom optimised away
        return onnx.helper.make_node("Concat", [name], [result], axis=0)

    def before(target: Sketch) -> None:
        inputs = (name for name, source in target.sources.items() if source.role == "input" and source.shape)
        names = {name: target.fresh_name(f"made_{name}") for name in inputs}
        inline.rename_values(target.nodes, lambda name: names.get(name, name))
        target.nodes[:0] = [copying(*pair) for pair in names.items()]

    def after(target: Sketch) -> None:
        names = {name: target.fresh_name(f"read_{name}") for name in target.outputs}
        target.nodes += [copying(*pair) for pair in names.items()]
        target.outputs = list(names.values())

    if is_before:
        return Edit("form", "other nodes make its inputs", before)
    return Edit("form", "other nodes read its outputs", after)


def move_into_if(sketch: Sketch, random: Random) -> Edit | None:
    count = len(sketch.nodes)
    first, last = random.choice([(0, count - 1), sorted(random.choices(range(count), k=2))])
    names = tuple(node.output[0] for node in sketch.nodes[first : last + 1])
    has_constants = random.random() < 0.3

    def apply(target: Sketch) -> None:
        outside = {name for node in target.nodes if node.output[0] not in names for name in walk.reads(node)}
        target.enclosed = (*names, *(name for name in target.constants if has_constants and name not in outside))

    what = f"{names[0]} is" if first == last else f"the nodes from {names[0]} to {names[-1]} are"
    return Edit("scope", f"{what} computed inside an If{', which holds the constants' * has_constants}", apply)


def change_opset(sketch: Sketch, random: Random) -> Edit | None:
    if (opset := random.choice(_OPSETS)) == sketch.opsets.get("", opset):
        return None

    def apply(target: Sketch) -> None:
        before, target.opsets = target.opsets[""], {**target.opsets, "": opset}
        for node in target.nodes:
            if (old := schema_of(node.op_type, before, "")) and (new := schema_of(node.op_type, opset, "")):
                _respell(node, old, new, target)

    return Edit("opset", f"its opset is {opset}, not {sketch.opsets['']}", apply)


def _respell(node: pb.NodeProto, old: Any, new: Any, sketch: Sketch) -> None:
    """Later opsets made some attributes inputs. ONNX's own converter takes as long as five whole cases."""
    while len(old.inputs) >= len(node.input) > len(new.inputs):
        name = old.inputs[len(node.input) - 1].name
        if not (operand := node.input.pop()):
            continue
        if name not in new.attributes or (values := sketch.sources[operand].values) is None or not values.size:
            raise LookupError(f"{name} cannot be an attribute")
        is_list = new.attributes[name].type == onnx.defs.OpSchema.AttrType.INTS
        node.attribute.append(
            onnx.helper.make_attribute(name, values.reshape(-1).tolist() if is_list else values.item())
        )
    for name in [port.name for port in new.inputs[len(node.input) :]]:
        if name not in new.attributes and isinstance(given := walk.attribute(node, name), list):
            walk.replace_items(node.attribute, (entry for entry in node.attribute if entry.name != name))
            node.input.append(own := sketch.fresh_name(f"{node.output[0]}_{name}"))
            sketch.sources[own] = Source(dtypes.BY_NAME["int64"], (len(given),), "initialiser", np.array(given))


def annotate(sketch: Sketch, random: Random) -> Edit | None:
    def apply(target: Sketch) -> None:
        target.is_annotated = True

    return None if sketch.is_annotated else Edit("form", "it declares the types of its intermediate values", apply)
