"""Changes around the computation: who else reads its values, where it stands, and what the model declares."""

from __future__ import annotations

from random import Random

import onnx

from checkmodel.hunt.generator.mutators.edits import Edit
from checkmodel.hunt.generator.sketch import Sketch
from checkmodel.tensors.protos import pb

_OPSETS = [opset for opset in (11, 12, 13, 14, 16, 18, 19, 20, 21) if opset <= onnx.defs.onnx_opset_version()]


def _maker(sketch: Sketch, name: str) -> str:
    return next((node.op_type for node in sketch.nodes if name in node.output), "")


def expose(sketch: Sketch, random: Random) -> Edit | None:
    if not (names := sketch.intermediates):
        return None
    name = random.choice(names)
    return Edit(
        "sharing", f"{name} is also an output", lambda target: target.outputs.append(name), _maker(sketch, name)
    )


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
    return Edit("sharing", text, apply, _maker(sketch, name))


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
        target.converted_to = opset

    return Edit("opset", f"its opset is {opset}, not {sketch.opsets['']}", apply)


def annotate(sketch: Sketch, random: Random) -> Edit | None:
    def apply(target: Sketch) -> None:
        target.is_annotated = True

    return None if sketch.is_annotated else Edit("opset", "it declares the types of its intermediate values", apply)
