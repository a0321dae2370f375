"""Models that do next to nothing. If one fails too, the fault is not in the nodes of the real model."""

from __future__ import annotations

import numpy as np

from checkmodel.backends.api import Backend
from checkmodel.diagnose.experiments import Lab, Piece
from checkmodel.diagnose.reduce.recording import Specimen, Unrecordable
from checkmodel.diagnose.symptoms import Symptom
from checkmodel.graph.signature import type_of
from checkmodel.tensors.protos import pb
from checkmodel.tensors.tensor import Tensor

_INPUT, _OUTPUT = "idle/x", "idle/y"


def _idle(lab: Lab, like: Specimen, operator: str) -> Specimen | None:
    """One node, under the IR version and the opsets of `like`."""
    value, protos = Tensor.from_numpy(np.ones(2, np.float32)), []
    for cutter in dict.fromkeys((like.trusted, like.suspect)):
        proto = pb.ModelProto(ir_version=cutter.model.ir_version, opset_import=cutter.model.opset_import)
        proto.graph.name = "idle"
        proto.graph.node.add(op_type=operator, name="idle/node", input=[_INPUT], output=[_OUTPUT])
        proto.graph.input.add(name=_INPUT, type=type_of(value))
        proto.graph.output.add(name=_OUTPUT, type=type_of(value))
        protos.append(proto)
    try:
        return Specimen(lab, like.recorder, protos[0], protos[-1], {_INPUT: value})
    except Unrecordable:
        return None


def idle_body(lab: Lab, like: Specimen) -> Piece | None:
    specimen = _idle(lab, like, "Identity")
    return specimen.enclosing({_OUTPUT}).piece(specimen.units) if specimen else None


def failing_idle_model(lab: Lab, like: Specimen, backend: Backend, symptom: Symptom) -> Piece | None:
    """Two operators must fail, since either alone could be the guilty one."""
    for operator in ("Identity", "Neg"):
        specimen = _idle(lab, like, operator)
        if specimen is None or not symptom(lab.observe(piece := specimen.piece(specimen.units), backend)):
            return None
    return piece
