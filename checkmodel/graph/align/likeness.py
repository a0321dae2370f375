"""What a node does, apart from every name in it."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Mapping

from checkmodel.graph import walk
from checkmodel.tensors.protos import pb
from checkmodel.tensors.tensor import Tensor, values_digest

Read = Callable[[pb.TensorProto], Tensor]
_COMMUTING = frozenset(("Add", "Mul", "Sum", "Mean", "Max", "Min", "And", "Or", "Xor", "Equal"))


def commutes(node: pb.NodeProto) -> bool:
    return walk.operator(node) in _COMMUTING


def fingerprint(node: pb.NodeProto, constants: Mapping[str, pb.TensorProto], read: Read) -> str:
    """Equal for two nodes with the same operator, attributes, bodies and constant operands."""
    numbers: dict[str, int] = {}

    def digest(tensor: pb.TensorProto) -> str:
        return values_digest([{"": read(tensor)}])

    def value(name: str) -> object:
        return name and (digest(constants[name]) if name in constants else numbers.setdefault(name, len(numbers)))

    def setting(entry: pb.AttributeProto) -> object:
        if entry.HasField("g"):
            body = entry.g
            ports = [value(info.name) for info in body.input]
            stored = {tensor.name: digest(tensor) for tensor in body.initializer}
            nodes = [
                (*work(inner), [stored.get(name) or value(name) for name in (*inner.input, *inner.output)])
                for inner in body.node
            ]
            return entry.name, ports, nodes, [stored.get(info.name) or value(info.name) for info in body.output]
        return (entry.name, digest(entry.t)) if entry.HasField("t") else entry.SerializeToString()

    def work(own: pb.NodeProto) -> tuple[str, list[object]]:
        return walk.operator(own), [setting(entry) for entry in sorted(own.attribute, key=lambda entry: entry.name)]

    operands = [digest(constants[name]) if name in constants else str(bool(name)) for name in node.input]
    return hashlib.sha256(repr((work(node), sorted(operands) if commutes(node) else operands)).encode()).hexdigest()
