"""Changes of what the nodes are, and of what each reads."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from random import Random

import numpy as np
import onnx

from checkmodel.graph.rewrite import inline
from checkmodel.hunt.generator.mutators.edits import Aspect, Edit
from checkmodel.hunt.generator.sketch import USUAL_SIZE, Sketch, Source, drawn, schema_of
from checkmodel.tensors import dtypes
from checkmodel.tensors.protos import pb

_FAMILIES = (
    ("Add", "Sub", "Mul", "Div", "Max", "Min"),
    ("Add", "Sum"),
    ("Relu", "Sigmoid", "Tanh", "Abs", "Neg", "Erf"),
    ("ReduceMean", "ReduceMax", "ReduceMin", "ReduceL2"),
    ("Softmax", "LogSoftmax"),
    ("MaxPool", "AveragePool"),
    ("GlobalMaxPool", "GlobalAveragePool"),
    ("MatMul", "Gemm"),
    ("Conv", "ConvTranspose"),
    ("Less", "Greater", "LessOrEqual"),
)


def _edit_of(aspect: Aspect, node: pb.NodeProto, text: str, change: Callable[[pb.NodeProto, Sketch], None]) -> Edit:
    site, detail = node.output[0], f"operands of {node.op_type}" if aspect == "operands" else ""
    return Edit(aspect, f"{node.op_type} {site} {text}", lambda target: change(target.maker_of(site), target), detail)


def _optional(sketch: Sketch, node: pb.NodeProto, role: str) -> list[tuple[int, str]]:
    """The places and names of the inputs or outputs that it may leave out."""
    schema = schema_of(node.op_type, sketch.opsets.get(node.domain, 1), node.domain)
    optional = onnx.defs.OpSchema.FormalParameterOption.Optional
    return [(at, port.name) for at, port in enumerate(getattr(schema, role, ())) if port.option == optional]


def swap_operands(sketch: Sketch, random: Random) -> Edit | None:
    if not (
        nodes := [node for node in sketch.nodes if len(node.input) > 1 and node.input[1] not in ("", node.input[0])]
    ):
        return None

    def swap(node: pb.NodeProto, _: Sketch) -> None:
        node.input[0], node.input[1] = node.input[1], node.input[0]

    return _edit_of("operands", random.choice(nodes), "has its first two operands swapped", swap)


def rewire(sketch: Sketch, random: Random) -> Edit | None:
    position = random.randrange(len(sketch.nodes))
    node, inputs = sketch.nodes[position], [name for name, source in sketch.sources.items() if source.role == "input"]
    earlier = [*inputs, *(other.output[0] for other in sketch.nodes[:position]), *filter(None, node.input)]
    if not node.input:
        return None
    slot, name = random.randrange(len(node.input)), random.choice(earlier)
    if node.input[slot] in ("", name):
        return None

    def read(own: pb.NodeProto, _: Sketch) -> None:
        own.input[slot] = name

    return _edit_of("form", node, f"reads {name}, not {node.input[slot]}", read)


def own_input(sketch: Sketch, random: Random) -> Edit | None:
    """One of the readers of a source gets another like it."""
    readers = [(node, at) for node in sketch.nodes for at, name in enumerate(node.input) if name in sketch.sources]
    shared = [
        (node, at) for node, at in readers if sum(other.input[slot] == node.input[at] for other, slot in readers) > 1
    ]
    if not shared:
        return None
    node, slot = random.choice(shared)
    old = node.input[slot]
    name = sketch.fresh_name(f"other_{old}")

    def read(own: pb.NodeProto, target: Sketch) -> None:
        target.sources[name], own.input[slot] = target.sources[old], name

    return _edit_of("operands", node, f"reads its own {old}", read)


def add_operand(sketch: Sketch, random: Random) -> Edit | None:
    if not (nodes := [node for node in sketch.nodes if node.op_type in ("Sum", "Max", "Min", "Mean", "Concat")]):
        return None
    node = random.choice(nodes)
    name = random.choice(node.input)
    return _edit_of("operands", node, f"reads {name} once more", lambda own, _: own.input.append(name))


def square(sketch: Sketch, random: Random) -> Edit | None:
    """One value for both operands, which a pass may count as one reader or as two."""
    if not (nodes := [node for node in sketch.nodes if len(set(node.input[:2]) - {""}) == 2]):
        return None
    node, kept = random.choice(nodes), random.randrange(2)

    def read(own: pb.NodeProto, _: Sketch) -> None:
        own.input[1 - kept] = own.input[kept]

    return _edit_of("operands", node, f"reads {node.input[kept]} twice", read)


def change_optional_input(sketch: Sketch, random: Random) -> Edit | None:
    if not (choices := [(node, *port) for node in sketch.nodes for port in _optional(sketch, node, "inputs")]):
        return None
    node, slot, title = random.choice(choices)
    is_given = slot < len(node.input) and bool(node.input[slot])
    name, keeps_its_place = "" if is_given else sketch.fresh_name(title), random.random() < 0.3
    is_list = title in ("axes", "steps")
    added = Source(dtypes.FLOAT32, random.choice([(), (USUAL_SIZE,)]), "initialiser")
    added = Source(dtypes.BY_NAME["int64"], (1,), "initialiser", np.array([1])) if is_list else added

    def change(own: pb.NodeProto, target: Sketch) -> None:
        own.input.extend([""] * (slot + 1 - len(own.input)))
        own.input[slot] = name
        while own.input and not own.input[-1] and not keeps_its_place:
            del own.input[-1]
        target.sources |= {name: added} if name else {}

    return _edit_of("optional input", node, f"{'lacks' if is_given else 'is given'} its optional {title}", change)


def use_optional_output(sketch: Sketch, random: Random) -> Edit | None:
    ports = [(node, *port) for node in sketch.nodes for port in _optional(sketch, node, "outputs")]
    if not (choices := [port for port in ports if port[1] == len(port[0].output) and "running" not in port[2]]):
        return None
    node, _, title = random.choice(choices)
    name = sketch.fresh_name(title)

    def use(own: pb.NodeProto, target: Sketch) -> None:
        own.output.append(name)
        target.outputs.append(name)

    return _edit_of("sharing", node, f"also gives its optional {title}", use)._replace(detail="optional output")


def change_operator(sketch: Sketch, random: Random) -> Edit | None:
    choices = [(node, family) for node in sketch.nodes for family in _FAMILIES if node.op_type in family]
    if not choices:
        return None
    node, family = random.choice(choices)
    operator = random.choice([other for other in family if other != node.op_type])

    def change(own: pb.NodeProto, _: Sketch) -> None:
        own.op_type = operator

    return _edit_of("form", node, f"is {operator} instead", change)


def skip_node(sketch: Sketch, random: Random) -> Edit | None:
    if len(sketch.nodes) < 2 or not (node := random.choice(sketch.nodes)).input:
        return None

    def skip(own: pb.NodeProto, target: Sketch) -> None:
        gone, instead = own.output[0], own.input[0]
        target.nodes.remove(own)
        inline.rename_values(target.nodes, lambda name: instead if name == gone else name)
        target.outputs = list(dict.fromkeys(instead if name == gone else name for name in target.outputs))

    return _edit_of("form", node, "is left out", skip)


def insert_node(sketch: Sketch, random: Random) -> Edit | None:
    node, operator = random.choice(sketch.nodes), random.choice(["Identity", "Neg", "Relu", "Transpose", "Transpose"])
    if not node.input or not node.input[slot := random.randrange(min(2, len(node.input)))]:
        return None
    name = sketch.fresh_name(f"{operator.lower()}_{node.input[slot]}")

    def insert(own: pb.NodeProto, target: Sketch) -> None:
        added = pb.NodeProto(op_type=operator, input=[own.input[slot]], output=[name])
        own.input[slot] = name
        target.nodes.insert(target.nodes.index(own), added)

    return _edit_of("form", node, f"reads {node.input[slot]} through {operator}", insert)


def keep_only(operators: Collection[str], types: Mapping[str, pb.TypeProto]) -> Edit:
    """No mutator draws this one. What the other nodes computed becomes an input."""

    def apply(target: Sketch) -> None:
        gone = [name for node in target.nodes if node.op_type not in operators for name in node.output if name]
        target.nodes = [node for node in target.nodes if node.op_type in operators]
        target.sources |= {name: drawn(pb.ValueInfoProto(name=name, type=types[name]), "input") for name in gone}
        inner = {name for node in target.nodes for name in node.input} - set(target.outputs)
        target.outputs = [name for node in target.nodes for name in node.output if name and name not in inner]
        target.enclosed = ()

    return Edit("form", f"only {' and '.join(operators)} are left", apply)
