"""Models that do next to nothing. If one fails too, the fault is not in the nodes of the real model."""

from __future__ import annotations

import numpy as np

from checkmodel.backends.api import Backend
from checkmodel.diagnose.experiments.candidates import Candidate
from checkmodel.diagnose.experiments.observations import Condition
from checkmodel.diagnose.experiments.runs import Experiments
from checkmodel.diagnose.reduce.recording import Recording
from checkmodel.graph.signature import type_of
from checkmodel.tensors.protos import pb
from checkmodel.tensors.tensor import Tensor

_INPUT, _OUTPUT = "trivial/x", "trivial/y"


def _trivial(like: Recording, operator: str) -> Recording | None:
    """One node, under the IR version and the opsets of `like`."""
    value, protos = Tensor.from_numpy(np.ones(2, np.float32)), []
    for cutter in dict.fromkeys((like.trusted, like.suspect)):
        proto = pb.ModelProto(ir_version=cutter.model.ir_version, opset_import=cutter.model.opset_import)
        proto.graph.name = "trivial"
        proto.graph.node.add(op_type=operator, name="trivial/node", input=[_INPUT], output=[_OUTPUT])
        proto.graph.input.add(name=_INPUT, type=type_of(value))
        proto.graph.output.add(name=_OUTPUT, type=type_of(value))
        protos.append(proto)
    return like.of_models(protos[0], protos[-1], {_INPUT: value})


def trivial_body(like: Recording) -> Candidate | None:
    recording = _trivial(like, "Identity")
    return recording.enclosing({_OUTPUT}).candidate(recording.units) if recording else None


def failing_trivial_model(
    experiments: Experiments, like: Recording, backend: Backend, fails: Condition
) -> Candidate | None:
    """Two operators must fail, since either alone could be the guilty one."""
    for operator in ("Identity", "Neg"):
        recording = _trivial(like, operator)
        if recording is None or not fails(
            experiments.observe(candidate := recording.candidate(recording.units), backend)
        ):
            return None
    return candidate
