"""A copy of a model that fails where the model itself would loop for ever."""

from __future__ import annotations

import numpy as np

from checkmodel.graph import walk
from checkmodel.graph.read import idioms
from checkmodel.graph.read.usage import Usage
from checkmodel.graph.rewrite.new_nodes import Builder, copy_to_rewrite
from checkmodel.tensors.protos import pb

MOST_ROUNDS = 2**15
MARK = "checkmodel/endless"  # in the name of the node that then fails


def with_bounded_loops(model: pb.ModelProto, usage: Usage) -> pb.ModelProto:
    proto, results = copy_to_rewrite(model), {tuple(node.output) for node in idioms.uncounted_loops(usage)}
    build = Builder(proto, MARK.partition("/")[2])
    for node in [node for node in walk.all_nodes(proto) if node.op_type == "Loop" and tuple(node.output) in results]:
        body, build.nodes = walk.attribute(node, "body"), []
        # From that round on, the index lies beyond the table.
        beyond = build.emit("Div", body.input[0].name, build.constant(MOST_ROUNDS, np.int64))
        is_early = build.emit("Gather", build.constant([True], np.bool_), beyond)
        body.output[0].name = build.emit("And", body.output[0].name, is_early)
        body.node.extend(build.nodes)
    return proto
