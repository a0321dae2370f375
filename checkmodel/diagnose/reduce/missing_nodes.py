"""With two models: a node that the suspect one lacks, where that is what makes the difference."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence

from checkmodel.diagnose.experiments.candidates import Candidate
from checkmodel.diagnose.experiments.observations import Observation
from checkmodel.diagnose.experiments.runs import Experiments
from checkmodel.diagnose.kinds.classify import distance
from checkmodel.diagnose.reduce.changed_nodes import changed_nodes
from checkmodel.diagnose.reduce.recording import Recording, Unit
from checkmodel.graph import walk
from checkmodel.graph.operators import float_twin
from checkmodel.tensors.protos import pb
from checkmodel.tensors.tensor import Values

_MOST_TRIED = 12
_LEFT_OVER = 1 / 3  # of the error. In a quantised model some always is
_LEFT_OVER_EXACT = 1e-4  # where all other nodes are the same. On small values, a second missing Tanh leaves little


def lacking(recording: Recording, units: Sequence[Unit]) -> list[pb.NodeProto]:
    """The trusted model's nodes of operators of which the suspect has fewer there. It may have fused them."""
    ours = [recording.trusted.nodes[index] for index in sorted({index for unit in units for index in unit.trusted})]
    theirs, constants = recording.nodes_of(units), recording.trusted.constants
    fewer = Counter(node.op_type for node in ours) - Counter(float_twin(node.op_type) for node in theirs)
    # The models are aligned. A node that took over a lost one's output is known by what it reads.
    by_operands = {(node.op_type, *node.input): node for node in ours if constants.isdisjoint(node.input)}
    same = (by_operands.get((node.op_type, *node.input), node) for node in theirs)
    kept = {(name, node.op_type) for node in same for name in node.output}
    return [node for node in ours if node.op_type in fewer and (node.output[0], node.op_type) not in kept]


def missing_node(
    experiments: Experiments, recording: Recording, units: Sequence[Unit], candidate: Candidate, seen: Observation
) -> pb.NodeProto | None:
    """The one without which the trusted model computes what the suspect does. The candidate holds the units."""

    def off_by(outputs: Values) -> float:
        return max(distance(outputs, seen.outputs, name, candidate.rules) for name in seen.failing_names)

    if seen.failure or not seen.outputs:
        return None
    build, error = candidate.trusted, off_by(candidate.expected)
    is_exact = not (recording.is_converted or seen.explained or changed_nodes(recording, candidate, units))
    most = error * (_LEFT_OVER_EXACT if is_exact else _LEFT_OVER)
    for node, proto in itertools.islice(_bypasses(recording, units, build.model().proto), _MOST_TRIED):
        outcome = experiments.run(recording.recorder, experiments.files.write(proto, build.model())(), [build.inputs])
        if not outcome.failure and off_by(outcome.outputs[0]) < most:
            return node
    return None


def _bypasses(
    recording: Recording, units: Sequence[Unit], proto: pb.ModelProto
) -> Iterator[tuple[pb.NodeProto, pb.ModelProto]]:
    """The model with a node that hands on one of its operands in place of its result."""
    for node in lacking(recording, units):
        for operand in (name for name in node.input if name and name not in recording.trusted.constants):
            bypassed = walk.copy_of(proto)
            for own in (own for own in bypassed.graph.node if own.output == node.output):
                own.CopyFrom(pb.NodeProto(op_type="Identity", name=node.name, input=[operand], output=node.output[:1]))
            del bypassed.graph.value_info[:]
            yield node, bypassed
