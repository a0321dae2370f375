"""Cutting a part out of a graph so that a compiler still sees what it saw in the whole."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence

from checkmodel.graph import walk
from checkmodel.graph.index import Index, needed_nodes
from checkmodel.graph.rewrite import inline
from checkmodel.graph.signature import tensor_type
from checkmodel.tensors.protos import pb


class Cutter(Index):
    """Indexes one model once, so that each cut costs only as much as the part is large."""

    def __init__(self, model: pb.ModelProto) -> None:
        self.model, graph = model, model.graph
        super().__init__(graph)
        self._inputs = {info.name for info in graph.input}
        self._annotated = {info.name for info in (*graph.value_info, *graph.output)}
        self._initialisers = {tensor.name: tensor for tensor in graph.initializer}
        self._sparse = {tensor.values.name: tensor for tensor in graph.sparse_initializer}
        self.literals = {name for node in self.nodes if walk.operator(node) == "Constant" for name in node.output}
        # From IR 4 on, an initialiser that is also an input is only a default.
        self.constants = self.literals | self._sparse.keys()
        self.constants |= {name for name in self._initialisers if model.ir_version < 4 or name not in self._inputs}
        for index, node in enumerate(self.nodes):
            is_folded = self.reads[index] and self.constants.issuperset(self.reads[index])
            if is_folded and not any(walk.draws(inner, model) for inner in walk.nested_nodes([node])):
                self.constants.update(node.output)

    def cone(self, outputs: Iterable[str], stops: Collection[str]) -> list[int]:
        """The nodes that compute `outputs` from `stops`, inputs and constants, in the graph's order."""
        return sorted(self.needed_for(outputs, lambda name: name in stops or name in self.literals))

    def cut(
        self,
        chosen: Collection[int],
        outputs: Sequence[str],
        type_of: Callable[[str], pb.TypeProto],
        constant_of: Callable[[str], pb.TensorProto | None],
    ) -> pb.ModelProto:
        """A model of the chosen nodes. A cut edge becomes an input, or an initialiser if it was constant."""
        needed = list(dict.fromkeys(name for index in sorted(chosen) for name in self.reads[index]))
        indices = sorted({*chosen, *(self.producer[name] for name in needed if name in self.literals)})
        made = [name for index in indices for name in self.nodes[index].output if name]
        source, inner = self.model, set(made)
        part = pb.ModelProto(ir_version=source.ir_version, opset_import=source.opset_import)
        graph = part.graph
        graph.name = source.graph.name or "main"
        graph.node.extend(self.nodes[index] for index in indices)
        for name in needed:
            if name in inner:
                continue
            if name in self._sparse:
                graph.sparse_initializer.append(self._sparse[name])
                continue
            constant = self._initialisers.get(name) or (constant_of(name) if name in self.constants else None)
            if constant is not None:
                graph.initializer.append(constant)
            if constant is None or name in self._inputs or source.ir_version < 4:
                graph.input.add(name=name, type=type_of(name))
            elif name in self._annotated and name in self.declared:
                graph.value_info.add(name=name, type=self.declared[name])
        for name in outputs:
            graph.output.add(name=name, type=type_of(name))
        exposed = set(outputs)
        for name in made:
            if name in self.declared and name not in exposed:
                graph.value_info.add(name=name, type=self.declared[name])
        if source.functions and any(node.domain for node in walk.nested_nodes(graph.node)):
            part.functions.extend(source.functions)
        return part


def prune(graph: pb.GraphProto) -> None:
    """Drop the nodes and weights that no output needs, from its bodies too."""
    for node in graph.node:
        for body in walk.bodies(node):
            prune(body)
    walk.replace_items(graph.node, needed_nodes(graph.node, (info.name for info in graph.output)))
    live = {info.name for info in (*graph.input, *graph.output)}
    live.update(name for node in graph.node for name in (*walk.reads(node), *node.output))
    walk.replace_items(graph.initializer, (tensor for tensor in graph.initializer if tensor.name in live))
    walk.replace_items(graph.value_info, (info for info in graph.value_info if info.name in live))


def enclose(
    part: pb.ModelProto, owned: Collection[str], condition: str, type_of: Callable[[str], pb.TypeProto]
) -> pb.ModelProto | None:
    """The part, with all that makes the `owned` values inside an If. None if that would hold nothing.

    Both branches are alike, and `condition` is a new input, so that no compiler can fold the If away.
    """
    graph = part.graph
    inner = [index for index, node in enumerate(graph.node) if any(name in owned for name in node.output)]
    if not inner:
        return None
    before, nodes, after = graph.node[: inner[0]], graph.node[inner[0] : inner[-1] + 1], graph.node[inner[-1] + 1 :]
    wanted = {name for node in after for name in walk.reads(node)} | {info.name for info in graph.output}
    made = [name for node in nodes for name in node.output if name]
    results = [name for name in made if name in wanted]
    private = {tensor.name for tensor in graph.initializer if tensor.name in owned and tensor.name not in wanted}
    private.update(set(made) - wanted)
    body = pb.GraphProto(
        name="body",
        node=nodes,
        initializer=[tensor for tensor in graph.initializer if tensor.name in private],
        value_info=[info for info in graph.value_info if info.name in private],
        output=[pb.ValueInfoProto(name=name, type=type_of(name)) for name in results],
    )
    inline.rename_graph(body, lambda name: f"{name}/inner" if name in results else name)
    branch = pb.NodeProto(op_type="If", name=f"{condition}/If", input=[condition], output=results)
    for name in ("then_branch", "else_branch"):
        branch.attribute.add(name=name, type=pb.AttributeProto.GRAPH, g=body)
    enclosed = walk.copy_of(part)
    walk.replace_items(enclosed.graph.node, [*before, branch, *after])
    walk.replace_items(enclosed.graph.initializer, (item for item in graph.initializer if item.name not in private))
    walk.replace_items(enclosed.graph.value_info, (item for item in graph.value_info if item.name not in private))
    enclosed.graph.input.add(name=condition, type=tensor_type(pb.TensorProto.BOOL, ()))
    return enclosed
