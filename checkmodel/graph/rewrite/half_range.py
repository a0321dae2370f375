"""A float32 copy of a float16 model that keeps float16's range, and not its rounding."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from checkmodel.graph import walk
from checkmodel.graph.read.value_types import Types
from checkmodel.graph.rewrite.new_nodes import Builder, copy_to_rewrite
from checkmodel.graph.rewrite.widen import widen_halves
from checkmodel.graph.signature import tensor_type
from checkmodel.tensors import dtypes
from checkmodel.tensors.protos import pb
from checkmodel.tensors.tensor import Tensor, Values

PEAK_OF = "checkmodel/peak/"
_UP, _DOWN = "checkmodel/half-range/up", "checkmodel/half-range/down"
_HEADROOM = 2.0**112  # from the end of float16 to that of float32


def switch(overflows: bool) -> Values:
    """The copy's own inputs."""
    factor = _HEADROOM if overflows else 1.0
    return {name: Tensor.from_numpy(np.array(own, np.float32)) for name, own in ((_UP, factor), (_DOWN, 1 / factor))}


def overflowing(
    model: pb.ModelProto,
    read: Callable[[pb.TensorProto], Tensor],
    store: Callable[[str, Tensor], pb.TensorProto],
    with_peaks: bool,
) -> pb.ModelProto:
    """Each float16 result is scaled up and down again, which changes nothing but that a large one becomes infinite.

    An output of float16 always does. `with_peaks` adds one for the largest size of each value in the main graph.
    """
    proto = copy_to_rewrite(model)
    types, build = Types(proto), Builder(proto, "half-range")
    widen_halves(proto, read, store)
    outputs, single = {info.name for info in proto.graph.output}, dtypes.FLOAT32.code
    proto.graph.input.extend(pb.ValueInfoProto(name=name, type=tensor_type(single, [])) for name in (_UP, _DOWN))

    def hold(node: pb.NodeProto, slot: int, is_watched: bool) -> None:
        name, node.output[slot] = node.output[slot], build.fresh()
        if is_watched:
            build.emit("ReduceMax", build.emit("Abs", node.output[slot]), keepdims=0)
            build.nodes[-1].output[0] = PEAK_OF + name
            proto.graph.output.add(name=PEAK_OF + name, type=tensor_type(single, []))
        up, down = (build.constant(_HEADROOM), build.constant(1 / _HEADROOM)) if name in outputs else (_UP, _DOWN)
        build.emit("Mul", build.emit("Mul", node.output[slot], up), down)
        build.nodes[-1].output[0] = name

    def rewrite(graph: pb.GraphProto, is_watched: bool) -> None:
        outer, build.nodes = build.nodes, []
        for node in graph.node:
            for body in walk.bodies(node):
                rewrite(body, is_watched=False)
            build.nodes.append(node)
            may_grow = walk.facts(node).action in ("computes", "casts")
            for slot, name in enumerate(node.output):
                if may_grow and name and types.element_type(name) == dtypes.FLOAT16.code:
                    hold(node, slot, is_watched)
        walk.replace_items(graph.node, build.nodes)
        build.nodes = outer

    rewrite(proto.graph, with_peaks)
    return proto
