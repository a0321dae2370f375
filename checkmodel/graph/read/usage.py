"""Where a model's inputs end up, and what shapes the values around them have."""

from __future__ import annotations

import functools
import math
import weakref
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from checkmodel.graph import walk
from checkmodel.graph.index import Index
from checkmodel.graph.model import Model
from checkmodel.graph.read import shape_values
from checkmodel.graph.read.value_types import Types
from checkmodel.graph.rewrite.inline import flattened, is_flat
from checkmodel.graph.signature import dims_of, pin_inputs
from checkmodel.tensors.protos import pb
from checkmodel.values.ports import Dim, Shape

# A check asks about many shapes, and none changes a model's index.
_indexes: weakref.WeakKeyDictionary[Model, dict[str, Any]] = weakref.WeakKeyDictionary()


class Use(NamedTuple):
    node: pb.NodeProto
    slot: int
    whole: bool  # the operand is the input itself, not a part of it or something that it is part of
    places: tuple[int, ...] | None = None  # of a short input, the elements that it holds, if that is known


class Usage(Index):
    """The index of a whole model, for inputs of these shapes."""

    def __init__(self, model: Model, shapes: Mapping[str, tuple[Dim, ...]]) -> None:
        if model not in _indexes:
            self._proto = model.proto if is_flat(model.proto) else flattened(model.proto)
            super().__init__(self._proto.graph, nested=True)
            self._uses: dict[str, list[tuple[pb.NodeProto, int]]] = {}
            for node in self.nodes:
                for slot, name in enumerate(node.input):
                    self._uses.setdefault(name, []).append((node, slot))
            _indexes[model] = dict(vars(self))
        vars(self).update(_indexes[model])
        self._model, self._shapes = model, shapes

    @property
    def opset(self) -> int:
        return walk.opset(self._proto)

    def uses(self, name: str) -> list[tuple[pb.NodeProto, int]]:
        """From a table, since every input asks, and one node may read thousands."""
        return self._uses.get(name, []) if name else []

    def reached_by(self, name: str, places: tuple[int, ...] | None = None) -> Iterator[Use]:
        """The operands that the input's values reach unchanged. The `places` of a vector are followed."""
        pending, seen = [(name, True, places)], {name}
        while pending:
            current, whole, places = pending.pop()
            for node, slot in self.uses(current):
                yield Use(node, slot, whole, places)
                for carrier in self.carriers(node, slot):
                    if carrier not in seen:
                        seen.add(carrier)
                        is_whole = whole and walk.facts(node).keeps == "order"
                        pending.append((carrier, is_whole, places and self._places_in(node, carrier, places)))

    def _places_in(self, node: pb.NodeProto, result: str, places: tuple[int, ...]) -> tuple[int, ...] | None:
        if node.op_type == "Split":
            even = [-(-len(places) // len(node.output))] * len(node.output)
            sizes = self.constant(walk.operand(node, 1)) or walk.attribute(node, "split", even)
            start = int(sum(sizes[: (part := list(node.output).index(result))]))
            return places[start : start + int(sizes[part])]
        others = [self.integers(name) for name in node.input[1:]]
        found = shape_values.evaluate(node, None, [list(places), *others])
        return None if node.op_type == "Concat" or not found else tuple(at for at in found if isinstance(at, int))

    def carriers(self, node: pb.NodeProto, slot: int) -> list[str]:
        """The values in which that operand's elements go on unchanged."""
        facts = walk.facts(node)
        if facts.action == "encloses" and not facts.operand(slot).role:
            inputs = (info.name for body in walk.bodies(node) for info in body.input)
            return [name for name in inputs if self.handed_in.get(name) == node.input[slot]]
        return list(node.output) if facts.action in ("moves", "casts") and facts.operand(slot).is_passed else []

    def source(self, name: str) -> str:
        """The value that `name` is a plain conversion of."""
        for _ in range(8):
            if (node := self.maker(name)) and walk.facts(node).is_conversion:
                name = node.input[0]
        return name

    def constant_dims(self, name: str) -> Shape | None:
        tensor = self.tensors.get(self.source(name))
        return None if tensor is None else tuple(tensor.dims)

    def constant(self, name: str) -> list[float] | None:
        """The values of a small constant."""
        tensor = self.tensors.get(name)
        return self.elements(tensor) if tensor is not None and math.prod(tensor.dims) <= 64 else None

    def number(self, name: str) -> float | None:
        """The value of a constant that has only one, even if it is converted first."""
        values = self.constant(self.source(name)) or []
        return values[0] if len(values) == 1 and isinstance(values[0], (int, float)) else None

    def elements(self, tensor: pb.TensorProto) -> list[Any]:
        return list(self._model.read(tensor).numbers().reshape(-1).tolist())

    def integers(self, name: str) -> list[Dim] | None:
        """The values of a short vector that follows from constants and shapes. They may be expressions."""
        return self._types.integers.get(name)

    def declared_dims(self, name: str) -> tuple[Dim, ...] | None:
        return dims_of(self.declared[name]) if name in self.declared else None

    def dims(self, name: str) -> tuple[Dim, ...] | None:
        source = self.source(name)
        known = self._shapes[source] if source in self._shapes else self.constant_dims(name)
        return self._types.dims(name) if known is None else known

    def dim(self, name: str, axis: int) -> Dim:
        dims = self.dims(name) or ()
        return dims[axis] if -len(dims) <= axis < len(dims) else None

    def size(self, name: str, axis: int) -> int | None:
        size = self.dim(name, axis)
        return size if isinstance(size, int) else None

    def with_inputs(self, shapes: Mapping[str, tuple[Dim, ...]]) -> pb.ModelProto:
        """A copy of the model that declares these shapes."""
        pinned = walk.copy_of(self._proto)
        pin_inputs(pinned.graph, shapes)
        return pinned

    @functools.cached_property
    def _types(self) -> Types:
        return Types(self.with_inputs(self._shapes))
