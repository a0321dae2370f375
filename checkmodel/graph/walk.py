"""Walking graphs and reading nodes."""

from __future__ import annotations

import contextlib
import graphlib
from collections.abc import Iterable, Iterator
from typing import Any

from checkmodel.graph import operators
from checkmodel.tensors.protos import pb

_ATTRIBUTE_FIELDS = {1: "f", 2: "i", 3: "s", 4: "t", 5: "g", 6: "floats", 7: "ints", 8: "strings"}


def operator(node: pb.NodeProto) -> str:
    """The operator's name, qualified unless it is a standard one."""
    return node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"


def facts(node: pb.NodeProto) -> operators.Operator:
    return operators.named(operator(node))


def operands(node: pb.NodeProto) -> list[tuple[str, operators.Operand]]:
    """Each operand that the node is given, with what is known about it."""
    known = facts(node)
    return [(name, known.operand(slot)) for slot, name in enumerate(node.input) if name]


def attribute(node: pb.NodeProto, name: str, default: Any = None) -> Any:
    for entry in node.attribute:
        if entry.name == name and entry.type in _ATTRIBUTE_FIELDS:
            field = _ATTRIBUTE_FIELDS[entry.type]
            value = getattr(entry, field)
            if field == "s":
                return value.decode(errors="replace")
            return list(value) if field in ("floats", "ints", "strings") else value
    return default


def softmax_axis(node: pb.NodeProto, opset: int) -> int:
    return int(attribute(node, "axis", -1 if opset >= 13 else 1))


def operand(node: pb.NodeProto, index: int) -> str:
    return node.input[index] if index < len(node.input) else ""


def opset(model: pb.ModelProto) -> int:
    return next((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), 0)


def bodies(node: pb.NodeProto) -> Iterator[pb.GraphProto]:
    for entry in node.attribute:
        if entry.HasField("g"):
            yield entry.g
        yield from entry.graphs


def graphs(graph: pb.GraphProto) -> Iterator[pb.GraphProto]:
    yield graph
    for node in graph.node:
        for body in bodies(node) if node.attribute else ():
            yield from graphs(body)


def nested_nodes(nodes: Iterable[pb.NodeProto]) -> Iterator[pb.NodeProto]:
    for node in nodes:
        yield node
        for body in bodies(node) if node.attribute else ():
            yield from nested_nodes(body.node)


def all_nodes(model: pb.ModelProto) -> Iterator[pb.NodeProto]:
    yield from nested_nodes(model.graph.node)
    for function in model.functions:
        yield from nested_nodes(function.node)


def all_graphs(model: pb.ModelProto) -> Iterator[pb.GraphProto]:
    """With the bodies inside its functions."""
    yield model.graph
    for node in all_nodes(model):
        yield from bodies(node)


def all_tensors(model: pb.ModelProto) -> Iterator[pb.TensorProto]:
    yield from _initialisers(model.graph)
    for node in all_nodes(model):
        for entry in node.attribute:
            if entry.HasField("t"):
                yield entry.t
            elif entry.HasField("g"):
                yield from _initialisers(entry.g)
            elif entry.HasField("sparse_tensor"):
                yield from (entry.sparse_tensor.values, entry.sparse_tensor.indices)
            else:
                yield from entry.tensors


def _initialisers(graph: pb.GraphProto) -> Iterator[pb.TensorProto]:
    yield from graph.initializer
    for sparse in graph.sparse_initializer:
        yield from (sparse.values, sparse.indices)


def defined_names(graph: pb.GraphProto) -> set[str]:
    names = {entry.name for entry in graph.input} | {tensor.name for tensor in graph.initializer}
    names.update(sparse.values.name for sparse in graph.sparse_initializer)
    return names | {name for node in graph.node for name in node.output if name}


def reads(node: pb.NodeProto) -> list[str]:
    """The node's inputs, and the values that its bodies capture."""
    names = [name for name in node.input if name]
    for body in bodies(node):
        own = defined_names(body)
        used = [name for inner in body.node for name in reads(inner)] + [entry.name for entry in body.output]
        names += [name for name in used if name not in own]
    return list(dict.fromkeys(names))


def sort_nodes(graph: pb.GraphProto) -> None:
    """Put each node after those that it reads. ONNX asks for that, and runtimes forgive models without it."""
    producers = {name: at for at, node in enumerate(graph.node) for name in node.output}
    needs = {at: [producers[name] for name in reads(node) if name in producers] for at, node in enumerate(graph.node)}
    if any(earlier > at for at in needs for earlier in needs[at]):
        with contextlib.suppress(graphlib.CycleError):  # the backends report it
            replace_items(graph.node, [graph.node[at] for at in graphlib.TopologicalSorter(needs).static_order()])


def constant_tensors(graph: pb.GraphProto) -> dict[str, pb.TensorProto]:
    """One graph's initialisers and the values of its Constant nodes."""
    found = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if operator(node) != "Constant" or len(node.attribute) != 1 or not node.output:
            continue
        kind = node.attribute[0].name
        value = attribute(node, kind)
        if node.attribute[0].ref_attr_name:
            continue
        if kind == "value":
            found[node.output[0]] = value
        elif kind in ("value_int", "value_ints", "value_float", "value_floats"):
            tensor = pb.TensorProto(dims=[len(value)] if isinstance(value, list) else [])
            tensor.data_type = pb.TensorProto.INT64 if "int" in kind else pb.TensorProto.FLOAT
            items: Any = value if isinstance(value, list) else [value]
            (tensor.int64_data if "int" in kind else tensor.float_data).extend(items)
            found[node.output[0]] = tensor
    return found


def unseeded_random_nodes(model: pb.ModelProto, surely: bool = True) -> list[pb.NodeProto]:
    """Unless `surely`, they include each Dropout that an input may put into training mode."""
    return [node for node in all_nodes(model) if draws(node, model, surely) and attribute(node, "seed") is None]


def draws(node: pb.NodeProto, model: pb.ModelProto, surely: bool = True) -> bool:
    """Whether it draws random numbers, as a Dropout does in training mode."""
    if operator(node) != "Dropout" or not (mode := operand(node, 2)):
        return facts(node).is_random
    flags = [flag for graph in graphs(model.graph) if (flag := constant_tensors(graph).get(mode)) is not None]
    return any(any(flag.raw_data) or any(flag.int32_data) for flag in flags) if flags else not surely


def has_seeded_nodes(model: pb.ModelProto) -> bool:
    drawing = (node for node in all_nodes(model) if facts(node).is_random or operator(node) == "Dropout")
    return any(attribute(node, "seed") is not None for node in drawing)


def copy_of(model: pb.ModelProto) -> pb.ModelProto:
    copy = pb.ModelProto()
    copy.CopyFrom(model)
    return copy


def replace_items(field: Any, items: Iterable[Any]) -> None:
    """Set a repeated field, even to some of its own items."""
    kept = list(items)
    del field[:]
    field.extend(kept)
