"""Whether a model is another one converted to a narrower float type. To add narrow nodes is no conversion."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from checkmodel.graph import arithmetic, walk
from checkmodel.graph.index import Index
from checkmodel.graph.read.value_types import Types
from checkmodel.graph.rewrite.new_nodes import copy_to_rewrite
from checkmodel.tensors import dtypes
from checkmodel.tensors.dtypes import DType
from checkmodel.tensors.protos import pb


class Conversion(NamedTuple):
    dtype: DType
    outputs: frozenset[str]  # those that are computed in it


class _Work(NamedTuple):
    """The nodes that an output needs, counted by their types."""

    nodes: Counter[DType]
    products: Counter[DType]


class _Graph:
    def __init__(self, model: pb.ModelProto) -> None:
        flat = copy_to_rewrite(model)
        self._types, self._index = Types(flat), Index(flat.graph)
        self.outputs = [info.name for info in flat.graph.output]
        self._inputs = {info.name for info in flat.graph.input} - self._index.tensors.keys()
        self._varying = self._index.downstream(self._inputs)

    def _float_type(self, name: str) -> DType | None:
        dtype = dtypes.BY_CODE.get(self._types.element_type(name))
        return dtype if dtype and dtype.kind == "float" else None

    def _typed_nodes(self, output: str) -> Iterator[tuple[pb.NodeProto, DType]]:
        made = {self._index.producer[name] for name in self._index.upstream([output]) if name in self._index.producer}
        for node in walk.nested_nodes(self._index.nodes[at] for at in made):
            if node.output and (
                dtype := next(filter(None, map(self._float_type, (node.output[0], *node.input))), None)
            ):
                yield node, dtype

    def work_for(self, output: str) -> _Work:
        nodes = [(node, dtype) for node, dtype in self._typed_nodes(output) if walk.facts(node).action != "casts"]
        computing = [(node, dtype) for node, dtype in nodes if arithmetic.rounds(node, None, None)] or nodes
        products = (dtype for node, dtype in computing if walk.facts(node).span in ("products", "recurrence"))
        return _Work(Counter(dtype for _, dtype in computing), Counter(products))

    def bypasses(self, output: str, narrow: DType) -> bool:
        """Whether floats reach the output from an input without ever being of that type."""
        stops = {name for name in self._varying if self._float_type(name) in (narrow, None)}
        return not self._inputs.isdisjoint(self._index.upstream([output], stops))


def conversion(model: pb.ModelProto, other: pb.ModelProto) -> Conversion | None:
    ours, theirs = _Graph(model), _Graph(other)
    found: dict[str, DType] = {}
    for name in (name for name in ours.outputs if name in theirs.outputs):
        before, after = ours.work_for(name), theirs.work_for(name)
        wide = max(before.nodes, key=lambda dtype: (before.nodes[dtype], dtype.bits), default=None)
        narrower = [dtype for dtype in after.nodes if wide and dtype.epsilon > wide.epsilon]
        if not (wide and narrower):
            continue
        narrow = max(narrower, key=lambda dtype: (after.products[dtype], after.nodes[dtype], dtype.bits))
        has_moved_products = _has_moved(before.products, after.products, wide, narrow)
        if has_moved_products or (
            _has_moved(before.nodes, after.nodes, wide, narrow) and not theirs.bypasses(name, narrow)
        ):
            found[name] = narrow
    if not found:
        return None
    return Conversion(min(found.values(), key=lambda dtype: dtype.epsilon), frozenset(found))


def _has_moved(before: Counter[DType], after: Counter[DType], wide: DType, narrow: DType) -> bool:
    """At least half of the work has left the wide type for the narrow one. One narrow node among many is a fault."""
    return 0 < before[wide] >= 2 * after[wide] and 0 < after[narrow] >= after[wide]
