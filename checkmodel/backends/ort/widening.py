"""Where a provider has no float16 kernel, ONNX Runtime computes in float32. Its optimised graph shows that."""

from __future__ import annotations

import os
from dataclasses import replace

from checkmodel.backends.api import Job
from checkmodel.backends.program import Program
from checkmodel.graph import walk
from checkmodel.graph.read.computed_types import computes
from checkmodel.tensors.protos import pb

_WIDENED_VALUE = "InsertedPrecisionFreeCast_"


def widens_float16(job: Job, program: Program) -> bool:
    """It takes a session of its own: one that saves its graph is not quite the one that users run."""
    graph, weights = job.folder / "optimised.onnx", job.folder / "optimised.weights"
    weights.symlink_to(os.devnull)  # only the nodes are wanted
    job.describe(replace(program, options={**program.options, "save": [str(graph), weights.name]}))
    nodes = filter(computes, walk.all_nodes(pb.ModelProto.FromString(graph.read_bytes())))
    return any(name.startswith(_WIDENED_VALUE) for node in nodes for name in node.output)
