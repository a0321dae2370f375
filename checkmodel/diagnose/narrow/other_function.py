"""Where a quantised model computes another function than the float model does, or none.

Without weights or roundings of its own, all that quantisation does to a lone node is to round what goes in and what
comes out. That can be done to the float node too, so however much is clipped, the two must then agree.
"""

from __future__ import annotations

from collections import Counter

from checkmodel.diagnose.experiments.runs import Experiments
from checkmodel.diagnose.kinds.classify import distance
from checkmodel.diagnose.narrow.mixed_model import Mixer
from checkmodel.diagnose.reduce.missing_nodes import lacking
from checkmodel.diagnose.reduce.recording import Recording, Unit
from checkmodel.graph import walk
from checkmodel.graph.model import Model
from checkmodel.graph.operators import float_twin
from checkmodel.graph.rewrite.quantised import DEQUANTISE, QUANTISE
from checkmodel.tensors.magnitudes import largest_size
from checkmodel.tensors.protos import pb

_MOST_STEPS, _LEAST_SHARE = 3, 0.02  # an integer kernel may use a table, and round otherwise


def computes_otherwise(experiments: Experiments, recording: Recording, mixer: Mixer, unit: Unit) -> bool:
    """Both are run on the trusted side, so that no compiler has a part in it."""
    candidate = recording.candidate([unit])
    build = candidate.suspect
    if not _is_lone(recording, unit, build.model()):
        return False
    rounded = experiments.files.write(mixer.with_only_roundings(unit, build.model().proto), build.model())()
    ideal, actual = (experiments.run(recording.recorder, model, [build.inputs]) for model in (rounded, build.model()))
    if ideal.failure or actual.failure:
        return False
    return any(
        distance(ideal.outputs[0], actual.outputs[0], name)
        > max(_MOST_STEPS * _step(build.model(), name), _LEAST_SHARE * largest_size(value))
        for name, value in candidate.expected.items()
    )


def vanished_functions(recording: Recording, unit: Unit) -> list[pb.NodeProto]:
    """Those for which the suspect has no node at all. A quantiser drops a clamp, but cannot so drop a Sigmoid."""
    ours = {recording.trusted.nodes[at].op_type for at in unit.trusted} | {QUANTISE, DEQUANTISE, "Constant"}
    if not all(node.op_type in ours or float_twin(node.op_type) in ours for node in recording.nodes_of([unit])):
        return []
    # One that is merely aligned with another unit has not vanished.
    fewer = Counter(node.op_type for node in recording.trusted.nodes)
    fewer -= Counter(float_twin(node.op_type) for node in recording.suspect.nodes)
    computed = (node for node in lacking(recording, [unit]) if not recording.trusted.constants.issuperset(node.output))
    gone = (node for node in computed if node.op_type in fewer)
    return [node for node in gone if walk.facts(node).is_unary and walk.facts(node).action == "computes"]


def _is_lone(recording: Recording, unit: Unit, part: Model) -> bool:
    """Whether each model has one node there, which is no product, and only its inputs and outputs are rounded."""
    trusted, graph = recording.trusted, part.proto.graph
    ours = [trusted.nodes[at] for at in unit.trusted if trusted.nodes[at].op_type != "Constant"]
    theirs = [node for node in graph.node if node.op_type not in (QUANTISE, DEQUANTISE, "Constant")]
    if len(ours) != 1 or len(theirs) != 1 or not trusted.constants.isdisjoint(ours[0].input):
        return False
    if any(walk.facts(node).span == "products" or any(walk.bodies(node)) for node in (*ours, *theirs)):
        return False
    rounded = [node.input[0] for node in graph.node if node.op_type == QUANTISE]
    return len(rounded) == len(set(rounded)) and set(rounded) <= {*(own.name for own in graph.input), *theirs[0].output}


def _step(part: Model, name: str) -> float:
    """Between the values that an output can take, or 0 if it is not rounded."""
    graph = part.proto.graph
    scales = (node.input[1] for node in graph.node if node.op_type == DEQUANTISE and node.output[0] == name)
    constants = walk.constant_tensors(graph)
    return max((largest_size(part.read(constants[scale])) for scale in scales if scale in constants), default=0.0)
