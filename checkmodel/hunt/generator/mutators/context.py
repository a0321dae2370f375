"""Changes around the computation: who else reads its values, where it stands, and what the model declares."""

from __future__ import annotations

from random import Random
from typing import Any

import numpy as np
import onnx

from checkmodel.graph import walk
from checkmodel.hunt.generator.mutators.edits import Edit
from checkmodel.hunt.generator.sketch import Sketch, Source, schema_of
from checkmodel.tensors import dtypes
from checkmodel.tensors.protos import pb

_OPSETS = [opset for opset in (11, 12, 13, 14, 16, 18, 19, 20, 21) if opset <= onnx.defs.onnx_opset_version()]


def expose(sketch: Sketch, random: Random) -> Edit | None:
    if not (names := sketch.intermediates):
        return None
    name = random.choice(names)
    return Edit("sharing", f"{name} is also an output", lambda target: target.outputs.append(name))


def add_reader(sketch: Sketch, random: Random) -> Edit | None:
    """Of an intermediate value, a constant or an output. One in an If reads it from outside its own graph."""
    constants = [name for name, source in sketch.sources.items() if source.role != "input"]
    name = random.choice([*sketch.intermediates * 3, *constants, *sketch.outputs])
    operator, is_inside = random.choice(["Abs", "Abs", "Identity", "Shape"]), random.random() < 0.3
    result = sketch.fresh_name(f"{operator.lower()}_{name}")

    def apply(target: Sketch) -> None:
        target.nodes.append(pb.NodeProto(op_type=operator, input=[name], output=[result]))
        target.outputs.append(result)
        target.enclosed = (result,) if is_inside else target.enclosed

    text = f"{name} is also read by {operator}{' inside an If' if is_inside else ''}"
    return Edit("sharing", text, apply)


def move_into_if(sketch: Sketch, random: Random) -> Edit | None:
    count = len(sketch.nodes)
    first, last = random.choice([(0, count - 1), sorted(random.choices(range(count), k=2))])
    names = tuple(node.output[0] for node in sketch.nodes[first : last + 1])

    def apply(target: Sketch) -> None:
        target.enclosed = names

    what = f"{names[0]} is" if first == last else f"the nodes from {names[0]} to {names[-1]} are"
    return Edit("scope", f"{what} computed inside an If", apply)


def change_opset(sketch: Sketch, random: Random) -> Edit | None:
    if (opset := random.choice(_OPSETS)) == sketch.opsets.get("", opset):
        return None

    def apply(target: Sketch) -> None:
        target.opsets = {**target.opsets, "": opset}
        for node in target.nodes:
            if (schema := schema_of(node.op_type, opset, "")) and node.op_type not in ("Slice", "Pad", "Resize"):
                _respell_list(node, "split" if node.op_type == "Split" else "axes", schema, target)

    return Edit("opset", f"its opset is {opset}, not {sketch.opsets['']}", apply)


def _respell_list(node: pb.NodeProto, name: str, schema: Any, sketch: Sketch) -> None:
    """Later opsets made some attributes inputs. ONNX's own converter takes as long as five whole cases."""
    if name in schema.attributes and len(node.input) == 2:
        if (values := sketch.sources[node.input.pop()].values) is None or not values.size:
            raise LookupError(f"{name} is not a constant")
        node.attribute.append(onnx.helper.make_attribute(name, values.reshape(-1).tolist()))
    elif name not in schema.attributes and (given := walk.attribute(node, name)):
        walk.replace_items(node.attribute, (entry for entry in node.attribute if entry.name != name))
        node.input.append(own := sketch.fresh_name(f"{node.output[0]}_{name}"))
        sketch.sources[own] = Source(dtypes.BY_NAME["int64"], (len(given),), "initialiser", np.array(given))


def annotate(sketch: Sketch, random: Random) -> Edit | None:
    def apply(target: Sketch) -> None:
        target.is_annotated = True

    return None if sketch.is_annotated else Edit("form", "it declares the types of its intermediate values", apply)
