"""A graph as an alignment sees it: the values that it computes, and what each is computed from."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Hashable, Iterable

from checkmodel.graph import walk
from checkmodel.graph.align.likeness import Read, commutes, fingerprint
from checkmodel.graph.operators import float_twin
from checkmodel.graph.read.value_types import Types
from checkmodel.graph.rewrite.cut import Cutter
from checkmodel.graph.rewrite.quantised import DEQUANTISE, QUANTISE
from checkmodel.tensors import dtypes
from checkmodel.tensors.protos import pb
from checkmodel.tensors.tensor import Tensor


class Flow:
    """Where two models differ in their number format, a value and its conversions count as one, called their root."""

    def __init__(self, model: pb.ModelProto, read: Read, is_converted: bool) -> None:
        self.graph, self.read, self.is_converted = Cutter(model), read, is_converted
        self._types = functools.cache(lambda: Types(model))
        self._roots: dict[str, str] = {}
        self.values: list[str] = []  # the roots that nodes compute, each after those that it is computed from
        self.readers: dict[str, list[str]] = defaultdict(list)
        self._operands: dict[str, list[str]] = {}
        for node in self.graph.nodes:
            if is_converted and self._converts(node):
                self._roots[node.output[0]] = self.root(node.input[0])
                continue
            read_names = [*filter(None, node.input), *(name for name in walk.reads(node) if name not in node.input)]
            operands = [self.root(name) for name in read_names if name not in self.graph.constants]
            for name in (name for name in node.output if name and name not in self.graph.literals):
                self.values.append(name)
                self._operands[name] = operands
                for operand in dict.fromkeys(operands):
                    self.readers[operand].append(name)
        self.position = {name: at for at, name in enumerate(self.values)}
        self._fingerprints: dict[int, str] = {}

    def _converts(self, node: pb.NodeProto) -> bool:
        if walk.operator(node) != "Cast":
            return node.op_type in (QUANTISE, DEQUANTISE)
        codes = (walk.attribute(node, "to"), self._types().element_type(node.input[0]))
        return all(code not in dtypes.BY_CODE or dtypes.BY_CODE[code].kind == "float" for code in codes)

    def root(self, name: str) -> str:
        return self._roots.get(name, name)

    def maker(self, name: str) -> pb.NodeProto:
        return self.graph.nodes[self.graph.producer[name]]

    def operands(self, name: str) -> list[str]:
        """Without the constant ones."""
        return self._operands.get(name, [])

    def role(self, name: str) -> tuple[str, int]:
        """Its operator, and which of that one's results it is."""
        node = self.maker(name)
        return float_twin(node.op_type) if self.is_converted else walk.operator(node), list(node.output).index(name)

    def recipe(self, name: str, operands: Iterable[str]) -> Hashable:
        return self.role(name), tuple(sorted(operands) if commutes(self.maker(name)) else operands)

    def fingerprint(self, name: str) -> str:
        if (at := self.graph.producer[name]) not in self._fingerprints:
            self._fingerprints[at] = fingerprint(self.graph.nodes[at], self.graph.tensors, self.read)
        return self._fingerprints[at]

    @functools.cached_property
    def first_copies(self) -> dict[str, str]:
        """For a value that the graph computes more than once, the first of them. An optimiser keeps only one."""
        firsts: dict[str, str] = {}
        by_recipe: dict[Hashable, list[str]] = defaultdict(list)
        for name in (name for name in self.values if self.operands(name)):
            alike = by_recipe[self.recipe(name, (firsts.get(own, own) for own in self.operands(name)))]
            is_known = all(own in self.graph.tensors for own in self.maker(name).input if own in self.graph.constants)
            first = next((own for own in alike if is_known and self.fingerprint(own) == self.fingerprint(name)), None)
            if first:
                firsts[name] = first
            else:
                alike.append(name)
        return firsts

    @functools.cached_property
    def ancestors(self) -> dict[str, int]:
        """Of each value, with itself, as bits at their positions."""
        found: dict[str, int] = {}
        for at, name in enumerate(self.values):
            found[name] = functools.reduce(int.__or__, (found.get(own, 0) for own in self.operands(name)), 1 << at)
        return found

    def leads_to(self, earlier: str, later: str) -> bool:
        return bool(self.ancestors[later] >> self.position[earlier] & 1)

    def rounded(self, name: str) -> str | None:
        """What becomes of a value that is only ever read in the steps of an integer type."""
        readers = self.graph.reading_nodes(name)
        if not (self.is_converted and readers and all(node.op_type == QUANTISE for node in readers)):
            return None
        undoing = (node for node in self.graph.reading_nodes(readers[0].output[0]) if node.op_type == DEQUANTISE)
        return next((node.output[0] for node in undoing), None)

    def steps_of(self, name: str) -> list[Tensor] | None:
        """The scale and the zero point, if the value is integers that stand for floats."""
        if not self.is_converted or name not in self.position:
            return None
        for node, slot in self.graph.uses(name):
            steps = [self.graph.tensors.get(own) for own in node.input[slot + 1 : slot + 3]]
            takes_integers = walk.facts(node).is_quantised and node.op_type != QUANTISE
            if takes_integers and len(steps) == 2 and all(own is not None for own in steps):
                tensors = [self.read(own) for own in steps if own is not None]
                if all(own.size == 1 for own in tensors) and tensors[0].dtype.kind == "float":
                    return tensors
        return None
