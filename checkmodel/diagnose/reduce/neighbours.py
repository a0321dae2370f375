"""Nodes that a fault needs only because something has to stand there.

A compiler may rewrite a node only if it is not the graph's first or last, so reduction keeps a sound one beside it.
That one can be told from a guilty one: with a Neg in its place, the fault stays.
"""

from __future__ import annotations

from collections.abc import Sequence

from checkmodel.diagnose.experiments.runs import Experiments
from checkmodel.diagnose.findings import Finding
from checkmodel.diagnose.reduce.recording import Recording, Unit
from checkmodel.graph import walk
from checkmodel.graph.signature import type_of
from checkmodel.tensors.protos import pb
from checkmodel.tensors.tensor import Tensor, Values

_MOST_UNITS = 16


def without_bystanders(
    experiments: Experiments, recording: Recording, finding: Finding, units: Sequence[Unit]
) -> list[Unit]:
    guilty, build = list(units), finding.candidate.suspect
    if recording.in_body or not finding.fails or len(units) > _MOST_UNITS:
        return guilty
    if finding.judgement.kind == "memory":  # a Neg may read too far as well, and that does not clear the node that did
        return guilty
    proto, inputs = build.model().proto, build.inputs
    for unit in reversed(units):
        node, *more = recording.nodes_of([unit])
        if len(guilty) == 1 or more or node.op_type == "Neg":
            continue
        changed, given = walk.copy_of(proto), dict(inputs)
        if not _replace_by_neg(changed.graph, node, recording, given):
            continue
        experiments.budget.announce("clearing the culprit's neighbours")
        other = recording.of_models(changed, changed, given)
        if other and finding.fails(experiments.observe(other.candidate(other.units), finding.guilt.backend)):
            guilty.remove(unit)
            proto, inputs = changed, given
    return guilty


def _replace_by_neg(graph: pb.GraphProto, node: pb.NodeProto, recording: Recording, inputs: Values) -> bool:
    """False unless the node is at one end of the graph, and is joined to the rest by floats."""
    others = [other for other in graph.node if other.output != node.output]
    made = {name for other in others if other.op_type != "Constant" for name in other.output}
    read = {name for other in others for name in walk.reads(other)}
    taken, given = [name for name in walk.reads(node) if name in made], [name for name in node.output if name in read]
    joints = {name: recording.values.get(name) for name in taken + given}
    floats = {
        name: value for name, value in joints.items() if isinstance(value, Tensor) and value.dtype.kind == "float"
    }
    if bool(taken) == bool(given) or len(floats) < len(joints) or recording.suspect.constants & floats.keys():
        return False
    walk.replace_items(graph.output, (info for info in graph.output if info.name not in set(node.output) - set(given)))
    negations = []
    for name, value in floats.items():
        negated = f"{name}/negated"
        if taken:
            graph.output.add(name=negated, type=type_of(value))
        else:
            graph.input.add(name=negated, type=type_of(value))
            inputs[negated] = Tensor(value.dtype, value.shape, value.dtype.encode(-value.numbers()))
        source, result = (name, negated) if taken else (negated, name)
        negations.append(pb.NodeProto(op_type="Neg", name=negated, input=[source], output=[result]))
    walk.replace_items(graph.node, others + negations if taken else negations + others)
    return True
