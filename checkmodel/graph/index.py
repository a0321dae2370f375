"""Who makes and who reads each value of a graph."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from typing import Generic, TypeVar

from checkmodel.graph import walk
from checkmodel.tensors.protos import pb

Part = TypeVar("Part", bound=Hashable)


class Links(Generic[Part]):
    """Between parts that read and make named values: nodes, or groups of them. It is as they were when it was made."""

    def __init__(
        self, parts: Iterable[Part], reads: Callable[[Part], Sequence[str]], makes: Callable[[Part], Iterable[str]]
    ) -> None:
        self.reads = {part: reads(part) for part in parts}
        self.producer = {name: part for part in self.reads for name in makes(part) if name}
        self._readers: dict[str, list[Part]] = defaultdict(list)
        for part, names in self.reads.items():
            for name in names:
                self._readers[name].append(part)

    def readers(self, *names: str) -> list[Part]:
        """Each stands once, however many of the values it reads."""
        return list(dict.fromkeys(part for name in names for part in self._readers.get(name, ())))

    def needed_for(self, names: Iterable[str], is_given: Callable[[str], bool] = lambda _: False) -> set[Part]:
        """The parts that make these values, and all that those need, back to the values that are given."""
        found = {self.producer[name] for name in names if name in self.producer}
        pending = list(found)
        while pending:
            for name in self.reads[pending.pop()]:
                if name in self.producer and self.producer[name] not in found and not is_given(name):
                    found.add(self.producer[name])
                    pending.append(self.producer[name])
        return found


class Index(Links[int]):
    """Its parts are positions in `nodes`. A node also reads what its bodies capture.

    With `nested`, the nodes and values inside bodies are in it too. Two bodies may use one name for different
    values, which `inline.flattened` mends.
    """

    def __init__(self, graph: pb.GraphProto, nested: bool = False) -> None:
        self.graph = graph
        self._graphs = list(walk.graphs(graph)) if nested else [graph]
        self.nodes = nodes = [node for scope in self._graphs for node in scope.node]
        self.outputs = {info.name for info in graph.output}
        super().__init__(range(len(nodes)), lambda at: walk.reads(nodes[at]), lambda at: nodes[at].output)

    @functools.cached_property
    def tensors(self) -> dict[str, pb.TensorProto]:
        """The values that the model stores, as initialisers or in Constant nodes."""
        return {name: tensor for scope in self._graphs for name, tensor in walk.constant_tensors(scope).items()}

    @functools.cached_property
    def declared(self) -> dict[str, pb.TypeProto]:
        infos = (info for scope in self._graphs for info in (*scope.value_info, *scope.output, *scope.input))
        return {info.name: info.type for info in infos if info.HasField("type")}

    @functools.cached_property
    def handed_in(self) -> dict[str, str]:
        """For each input of a body, the operand that it starts as, or is a slice of."""
        found: dict[str, str] = {}
        for node in self.nodes:
            for body in walk.bodies(node):
                skipped = max(len(node.input) - len(body.input), 0)  # opset 8's Scan takes lengths first
                found.update(zip((info.name for info in body.input), node.input[skipped:], strict=False))
        return found

    @functools.cached_property
    def _handed_out(self) -> dict[str, list[int]]:
        """For each output of a body, the nodes that hold such a body."""
        found = defaultdict(list)
        for at, node in enumerate(self.nodes):
            for info in (info for body in walk.bodies(node) for info in body.output):
                found[info.name].append(at)
        return found

    def leaves_a_body(self, name: str) -> bool:
        return name in self._handed_out

    def maker(self, name: str) -> pb.NodeProto | None:
        return self.nodes[self.producer[name]] if name in self.producer else None

    def reading_nodes(self, *names: str) -> list[pb.NodeProto]:
        return [self.nodes[at] for at in self.readers(*names)]

    def uses(self, name: str) -> list[tuple[pb.NodeProto, int]]:
        """Each node that has the value as an operand, with the slot."""
        return [(node, slot) for node in self.reading_nodes(name) for slot, own in enumerate(node.input) if own == name]

    def downstream(self, names: Iterable[str], through_shapes: bool = False) -> set[str]:
        """These values, and all whose elements are computed from theirs, or if asked from their shapes."""
        pending, reached, passed = list(names), set(), set()
        while pending:
            if (name := pending.pop()) and name not in reached:
                reached.add(name)
                readers = (at for at in self.readers(name) if at not in passed)
                affected = [at for at in readers if through_shapes or name in self._elements_read(at)]
                for at in (*affected, *self._handed_out.get(name, ())):
                    passed.add(at)
                    pending += self.nodes[at].output
                    pending += (info.name for body in walk.bodies(self.nodes[at]) for info in body.input)
        return reached

    def upstream(self, names: Iterable[str], stops: Collection[str] = ()) -> set[str]:
        """These values, and all whose elements they are computed from, short of the `stops`."""
        pending, reached = list(names), set()
        while pending:
            if (name := pending.pop()) and name not in reached and name not in stops:
                reached.add(name)
                if name in self.producer:
                    pending += self._elements_read(self.producer[name])
                elif name in self.handed_in:
                    pending.append(self.handed_in[name])
        return reached

    def _elements_read(self, at: int) -> Sequence[str]:
        """Without the values of which the node needs only the shape or the type."""
        node = self.nodes[at]
        if any(walk.bodies(node)):
            return self.reads[at]
        return [name for name, operand in walk.operands(node) if not operand.is_outline]


def needed_nodes(nodes: Sequence[pb.NodeProto], outputs: Iterable[str]) -> list[pb.NodeProto]:
    """Without those that no output needs."""
    links = Links(range(len(nodes)), lambda at: walk.reads(nodes[at]), lambda at: nodes[at].output)
    return [nodes[at] for at in sorted(links.needed_for(outputs))]
