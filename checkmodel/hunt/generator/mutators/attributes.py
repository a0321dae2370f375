"""Changes of a node's attributes, by what ONNX's schema says that it may have."""

from __future__ import annotations

import functools
from random import Random
from typing import Any

import onnx

from checkmodel.graph import walk
from checkmodel.hunt.generator.mutators.edits import Edit
from checkmodel.hunt.generator.sketch import Sketch, schema_of
from checkmodel.tensors.protos import pb

# These ask for randomness or for less precision, or only repeat a size.
_LEFT_ALONE = ("hidden_size", "num_outputs", "precision", "seed", "stash_type", "training_mode", "momentum", "saturate")
_AXES = ("axis", "start", "end")
_USUAL_LISTS = {"pads": [0] * 4, "strides": [1, 1], "dilations": [1, 1], "output_padding": [0, 0], "perm": [0, 1]}
_FLOAT_TYPES = (pb.TensorProto.FLOAT, pb.TensorProto.DOUBLE, pb.TensorProto.FLOAT16)
_TYPES = (*_FLOAT_TYPES, pb.TensorProto.INT32, pb.TensorProto.INT64, pb.TensorProto.INT8, pb.TensorProto.BOOL)
_WORDS = {
    "auto_pad": ("VALID", "SAME_UPPER", "SAME_LOWER"),
    "approximate": ("none", "tanh"),
    "coordinate_transformation_mode": ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"),
    "direction": ("forward", "reverse"),
    "keep_aspect_ratio_policy": ("not_larger", "not_smaller"),
    "nearest_mode": ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
    "DepthToSpace.mode": ("DCR", "CRD"),
    "Pad.mode": ("constant", "reflect", "edge"),
    "Resize.mode": ("nearest", "linear", "cubic"),
}


@functools.cache
def _defaults(operator: str, opset: int, domain: str) -> dict[str, Any]:
    """Each attribute that is worth changing, with its default, or None."""
    schema = schema_of(operator, opset, domain)
    known = sorted(schema.attributes.items()) if schema else []
    holder = pb.NodeProto(attribute=[entry.default_value for _, entry in known if entry.default_value.name])
    return {name: walk.attribute(holder, name, _USUAL_LISTS.get(name)) for name, _ in known if name not in _LEFT_ALONE}


def _other_value(operator: str, name: str, old: Any, random: Random) -> Any:
    """None if there is none to suggest."""
    if words := _WORDS.get(name) or _WORDS.get(f"{operator}.{name}"):
        return random.choice(words)
    if name == "to":
        return random.choice(_TYPES)
    if name in _AXES:
        return random.choice([0, 1, 2, 3, -1, -2])
    if name == "axes":
        return random.choice([[0], [1], [2], [-1], [-2], [0, 1], [1, 2], [-2, -1], [-1, -2], [0, -1], [2, 3]])
    if isinstance(old, float):
        return random.choice([0.01, 0.3]) if name == "epsilon" else random.choice([0.0, 0.5, 2.0, -1.0])
    if isinstance(old, int):
        return 1 - old if old in (0, 1) and name != "group" else random.choice([old + 1, old - 1, 2 * old])
    if not (isinstance(old, list) and old and isinstance(old[0], int)):
        return None
    if name == "perm":
        return random.sample(old, len(old))
    place, step = random.choice([None, random.randrange(len(old))]), random.choice([1, 1, -1])
    return [item + step if place in (None, at) else item for at, item in enumerate(old)]


def change_attribute(sketch: Sketch, random: Random) -> Edit | None:
    choices = [
        (node, name, default)
        for node in sketch.nodes
        for name, default in _defaults(node.op_type, sketch.opsets.get(node.domain, 1), node.domain).items()
    ]
    if not choices:
        return None
    node, name, default = random.choice(choices)
    given, site = walk.attribute(node, name), node.output[0]
    old = default if given is None else given
    new = None if given is not None and random.random() < 0.15 else _other_value(node.op_type, name, old, random)
    if new == old or (new is None and given in (None, default)):
        return None

    def apply(target: Sketch) -> None:
        own = target.maker_of(site).attribute
        added = [] if new is None else [onnx.helper.make_attribute(name, new)]
        walk.replace_items(own, [*(entry for entry in own if entry.name != name), *added])

    text = f"has no {name}" if new is None else f"has {name} = {new}"
    if name == "to":
        return Edit("type", f"{node.op_type} {site} {text}", apply)
    return Edit(
        "form" if new is None else "attribute", f"{node.op_type} {site} {text}", apply, f"{node.op_type}.{name}"
    )
