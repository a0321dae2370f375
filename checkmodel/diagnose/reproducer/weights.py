"""The constants of a model that training may have set, as against those that only say what the model does."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from checkmodel.diagnose.reproducer.lookalikes import ordinary_elements, says_something
from checkmodel.graph import walk
from checkmodel.graph.model import Model
from checkmodel.graph.writing import WeightFile
from checkmodel.tensors.protos import pb
from checkmodel.tensors.tensor import Tensor, text_bytes

_GLANCE = 256
_WORD_LISTS = ("_strings", "string_vocabulary", "stopwords")


class Weight(NamedTuple):
    name: str
    value: Tensor
    overwrite: Callable[[Tensor, WeightFile], None]  # in the proto that it was found in


def weights_of(proto: pb.ModelProto, source: Model, private: Collection[str] = ()) -> Iterator[Weight]:
    """`proto` is the outline of `source`, or a copy of it. Constants named in `private` count whatever their type."""
    steering = {name for node in walk.all_nodes(proto) for name, operand in walk.operands(node) if operand.steers}
    for weight in _constants(proto, source):
        kind = weight.value.dtype
        if kind.kind == "string" or weight.name in private:
            if says_something(weight.value):
                yield weight
        elif kind.name not in ("int64", "bool") and weight.name not in steering and _varies(weight.value):
            yield weight


def _varies(tensor: Tensor) -> bool:
    """Its first elements nearly always show that, which spares reading a model's every weight."""
    first = next(tensor.chunks(_GLANCE), np.empty(0, tensor.dtype.storage))
    looks = map(ordinary_elements, (Tensor(tensor.dtype, first.shape, first), tensor))
    return any((numbers != numbers[:1]).any() for numbers in looks)


def _constants(proto: pb.ModelProto, source: Model) -> Iterator[Weight]:
    def in_tensor(name: str, tensor: pb.TensorProto) -> Weight:
        return Weight(name, source.read(tensor), partial(_overwrite_tensor, tensor))

    for graph in walk.all_graphs(proto):
        for tensor in (*graph.initializer, *(sparse.values for sparse in graph.sparse_initializer)):
            yield in_tensor(tensor.name, tensor)
    for node in walk.all_nodes(proto):
        name = next(iter(node.output), node.op_type)
        # A standard operator's lists of floats are settings, such as an activation's slopes.
        may_list_weights = node.op_type == "Constant" or walk.operator(node) != node.op_type
        for entry in node.attribute:
            own = [entry.t] if entry.HasField("t") else list(entry.tensors)
            own += [entry.sparse_tensor.values] if entry.HasField("sparse_tensor") else []
            yield from (in_tensor(name, tensor) for tensor in own)
            if entry.floats and may_list_weights:
                numbers = Tensor.from_numpy(np.array(entry.floats, np.float32))
                yield Weight(name, numbers, partial(_overwrite_list, entry))
            elif entry.strings and entry.name.endswith(_WORD_LISTS):
                words = Tensor.from_numpy(np.array(list(entry.strings), object))
                yield Weight(name, words, partial(_overwrite_list, entry))


def _overwrite_tensor(tensor: pb.TensorProto, value: Tensor, file: WeightFile) -> None:
    tensor.CopyFrom(file.add(tensor.name, value))


def _overwrite_list(entry: pb.AttributeProto, value: Tensor, _: WeightFile) -> None:
    if entry.floats:
        walk.replace_items(entry.floats, value.stored().tolist())
    else:
        walk.replace_items(entry.strings, map(text_bytes, value.stored().tolist()))
