"""Replacing a call of a local function, or a body, by its nodes. The nodes keep their own names."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping

from checkmodel.graph import walk
from checkmodel.tensors.protos import pb
from checkmodel.values.errors import UsageError

_DEEPEST_CALL = 64


def function_of(node: pb.NodeProto, model: pb.ModelProto) -> pb.FunctionProto | None:
    wanted = (node.domain, node.op_type, getattr(node, "overload", ""))
    return next((f for f in model.functions if (f.domain, f.name, getattr(f, "overload", "")) == wanted), None)


def rename_values(nodes: Iterable[pb.NodeProto], rename: Callable[[str], str]) -> None:
    for node in nodes:
        node.input[:] = [name and rename(name) for name in node.input]
        node.output[:] = [name and rename(name) for name in node.output]
        for body in walk.bodies(node):
            rename_graph(body, rename)


def rename_graph(graph: pb.GraphProto, rename: Callable[[str], str]) -> None:
    rename_values(graph.node, rename)
    for info in (*graph.input, *graph.output, *graph.value_info):
        info.name = rename(info.name)
    for tensor in (*graph.initializer, *(sparse.values for sparse in graph.sparse_initializer)):
        tensor.name = rename(tensor.name)


def expand_call(call: pb.NodeProto, function: pb.FunctionProto) -> list[pb.NodeProto]:
    body = pb.GraphProto(node=function.node)
    actual = {formal: walk.operand(call, index) for index, formal in enumerate(function.input)}
    copies = []
    for formal, name in zip(function.output, call.output, strict=False):
        if name and formal in actual:
            copies.append(pb.NodeProto(op_type="Identity", input=[actual[formal]], output=[name], name=call.name))
        elif name:
            actual[formal] = name
    scope = next(filter(None, call.output), call.name)
    rename_values(body.node, lambda name: actual.get(name, f"{scope}/{name}"))
    given = {entry.name: entry for entry in (*getattr(function, "attribute_proto", ()), *call.attribute)}
    for node in walk.nested_nodes(body.node):
        _bind_attributes(node, given)
    return [*body.node, *copies]


def _bind_attributes(node: pb.NodeProto, given: Mapping[str, pb.AttributeProto]) -> None:
    for index, entry in reversed(list(enumerate(node.attribute))):
        if entry.ref_attr_name in given:
            name = entry.name
            entry.CopyFrom(given[entry.ref_attr_name])
            entry.name = name
        elif entry.ref_attr_name:
            del node.attribute[index]


def import_function_opsets(model: pb.ModelProto) -> None:
    """Let the main graph use every domain that the functions use."""
    for entry in [entry for function in model.functions for entry in function.opset_import]:
        if all(entry.domain != known.domain for known in model.opset_import):
            model.opset_import.append(entry)


def without_functions(model: pb.ModelProto) -> pb.ModelProto:
    """A copy with every call inlined."""
    flat = walk.copy_of(model)
    if not model.functions:
        return flat

    def expand(nodes: Iterable[pb.NodeProto], depth: int) -> list[pb.NodeProto]:
        if depth > _DEEPEST_CALL:
            raise UsageError("the model's local functions call each other without end")
        expanded = []
        for node in nodes:
            function = function_of(node, model)
            for body in walk.bodies(node):
                walk.replace_items(body.node, expand(body.node, depth + 1))
            expanded += expand(expand_call(node, function), depth + 1) if function else [node]
        return expanded

    walk.replace_items(flat.graph.node, expand(flat.graph.node, 0))
    import_function_opsets(flat)
    del flat.functions[:]
    return flat


def is_flat(model: pb.ModelProto) -> bool:
    """Whether it calls no functions, and each name stands for one value throughout."""
    return not model.functions and not _repeated_names(model.graph)


def flattened(model: pb.ModelProto) -> pb.ModelProto:
    """A copy that `is_flat`. Two bodies, such as the branches of an If, are free to use the same names."""
    flat = without_functions(model)
    repeated = _repeated_names(flat.graph)
    # Inner ones come first, so that a name which hides an outer one is gone when that one is renamed.
    for number, body in enumerate(reversed(list(walk.graphs(flat.graph))[1:])):
        _add_suffix(body, repeated & walk.defined_names(body), f"/body{number}")
    return flat


def _add_suffix(graph: pb.GraphProto, names: set[str], suffix: str) -> None:
    if names:
        rename_graph(graph, lambda name: name + suffix if name in names else name)


def _repeated_names(graph: pb.GraphProto) -> set[str]:
    graphs = list(walk.graphs(graph))
    counts = Counter(name for scope in graphs for name in walk.defined_names(scope)) if graphs[1:] else {}
    return {name for name, count in counts.items() if count > 1}
