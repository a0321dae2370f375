"""A graph as the calls that an NNPA compiler would make, and the values around them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from checkmodel.graph import walk
from checkmodel.graph.index import Links
from checkmodel.graph.read.value_types import Types
from checkmodel.tensors.dtypes import Array
from checkmodel.tensors.protos import pb
from checkmodel.values.ports import Dim


@dataclass(eq=False)
class Step:
    """One call. Values that pass between its nodes are not rounded."""

    nodes: list[pb.NodeProto]
    names: list[str]  # the model's own nodes that it stands for
    operator: str
    placed: bool = False

    @property
    def node(self) -> pb.NodeProto:
        return self.nodes[0]

    @property
    def inputs(self) -> list[str]:
        made = {name for node in self.nodes for name in node.output}
        return list(dict.fromkeys(name for node in self.nodes for name in walk.reads(node) if name not in made))

    @property
    def outputs(self) -> list[str]:
        return [name for name in self.nodes[-1].output if name]


@dataclass
class Context:
    """What all graphs of one model share."""

    opset: int
    types: Types
    # Weights are read, folded and rounded one at a time, when they are written.
    weights: dict[str, Callable[[], Array]] = field(default_factory=dict)
    derived: set[str] = field(default_factory=set)  # weights that the model itself does not hold
    computed_constants: set[str] = field(default_factory=set)
    _numbers: Iterable[int] = field(default_factory=itertools.count)

    def fresh(self, stem: str) -> str:
        return f"{stem}__nnpa{next(iter(self._numbers))}"

    def is_constant(self, name: str) -> bool:
        return name in self.weights or name in self.computed_constants

    def add_weight(self, like: str, dims: Sequence[Dim] | None, compute: Callable[[], Array]) -> str:
        name = self.fresh(like)
        self.weights[name] = compute
        self.derived.add(name)
        self.types.declare(name, self.types.element_type(like), dims)
        return name

    def add_value(self, like: str) -> str:
        name = self.fresh(like)
        self.types.declare(name, self.types.element_type(like), self.types.dims(like))
        return name

    def scalar(self, name: str) -> float | None:
        dims = self.types.dims(name)
        if name not in self.weights or dims is None or any(size != 1 for size in dims):
            return None
        return float(np.ravel(self.weights[name]())[0])


class Flow(Links[Step]):
    """Who makes and who reads each value of one graph."""

    def __init__(self, steps: Sequence[Step], graph: pb.GraphProto) -> None:
        self.outputs = {info.name for info in graph.output}
        super().__init__(steps, lambda step: step.inputs, lambda step: step.outputs)

    def only_reader(self, step: Step) -> Step | None:
        if len(step.outputs) != 1 or step.outputs[0] in self.outputs:
            return None
        readers = self.readers(step.outputs[0])
        return readers[0] if len(readers) == 1 else None


def other_operand(step: Step, known: str) -> str:
    """The second operand of a binary node."""
    operands = list(step.node.input)
    return operands[1 - operands.index(known)] if len(operands) == 2 and known in operands else ""
