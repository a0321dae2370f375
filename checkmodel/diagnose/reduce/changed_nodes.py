"""With two models: which of the suspect's nodes are not simply the trusted model's own."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from checkmodel.diagnose.experiments.candidates import Build, Candidate
from checkmodel.diagnose.experiments.runs import Experiments
from checkmodel.diagnose.kinds.classify import Judgement
from checkmodel.diagnose.reduce.recording import Recording, Unit
from checkmodel.graph import operators, walk
from checkmodel.graph.align.likeness import fingerprint
from checkmodel.graph.model import Model
from checkmodel.graph.rewrite.cut import Cutter
from checkmodel.tensors.protos import pb
from checkmodel.values.text import count

_FEW = 2  # nodes in the place of one, which may be blamed together
_MOST_TRIED = 12
_PREFIX = "checkmodel/trusted/"
Part = tuple[Model, Sequence[pb.NodeProto]]


def _without_equals(part: Part, other: Part) -> list[pb.NodeProto]:
    prints, other_prints = (
        [fingerprint(node, constants, model.read) for node in nodes]
        for model, nodes in (part, other)
        for constants in [walk.constant_tensors(model.proto.graph)]
    )
    spare, nodes, changed = Counter(other_prints), part[1], set()

    def shared_values(at: int) -> int:
        equals = (node for node, own in zip(other[1], other_prints, strict=True) if own == prints[at])
        made, read = {*nodes[at].output}, {*nodes[at].input}
        return max((2 * len(made & {*own.output}) + len(read & {*own.input}) for own in equals), default=0)

    # Of several equals, the one that makes and reads the same values has the first claim.
    for at in sorted(range(len(nodes)), key=shared_values, reverse=True):
        spare[prints[at]] -= 1
        if spare[prints[at]] < 0:
            changed.add(at)
    return [nodes[at] for at in sorted(changed)]


def _parts(recording: Recording, candidate: Candidate, units: Sequence[Unit]) -> tuple[Part, Part]:
    ours = [recording.trusted.nodes[index] for index in sorted({index for unit in units for index in unit.trusted})]
    return (candidate.trusted.model(), ours), (candidate.suspect.model(), recording.nodes_of(units))


def changed_nodes(recording: Recording, candidate: Candidate, units: Sequence[Unit]) -> list[pb.NodeProto]:
    """The suspect's nodes without an equal in the trusted model, less those that were seen to change nothing."""
    ours, theirs = _parts(recording, candidate, units)
    changed = _without_equals(theirs, ours)
    agreeing = recording.alignment.agreeing
    right = [own for own in recording.units if own not in units and agreeing.issuperset(own.outputs)]
    # A right value clears its own node, and a mask's cast before it. It may merely hide the error of any other.
    cleared = {name for own in right for name in own.outputs} | recording.alignment.detours
    cleared |= {name for node in recording.nodes_of(right) if node.op_type == "Cast" for name in node.output}
    return [node for node in changed if cleared.isdisjoint(node.output)] or changed


def differing_nodes(recording: Recording, candidate: Candidate, units: Sequence[Unit]) -> tuple[Part, Part]:
    """The trusted model's nodes without an equal in the suspect's, and the suspect's changed ones."""
    ours, theirs = _parts(recording, candidate, units)
    return (ours[0], _without_equals(ours, theirs)), (theirs[0], changed_nodes(recording, candidate, units))


def mending_node(
    experiments: Experiments, recording: Recording, candidate: Candidate, units: Sequence[Unit]
) -> pb.NodeProto | None:
    """Of several nodes that stand for one, the only one in whose place that one mends the candidate."""
    (trusted, ours), (suspect, theirs) = differing_nodes(recording, candidate, units)
    if recording.is_converted or len(ours) != 1 or not 1 < len(theirs) <= _MOST_TRIED:
        return None

    def mends(node: pb.NodeProto) -> bool:
        proto = _with_ours(suspect.proto, node, ours[0], walk.constant_tensors(trusted.proto.graph))
        if proto is None:
            return False
        build = Build(experiments.files.write(proto, suspect), candidate.suspect.inputs)
        mended = replace(candidate, key=(candidate.key, *node.output), suspect=build)
        seen = experiments.observe(mended, recording.recorder)
        return not (seen.failure or seen.deviates or seen.mismatches)

    found = list(filter(mends, theirs))
    return found[0] if len(found) == 1 else None


def _with_ours(
    suspect: pb.ModelProto, node: pb.NodeProto, ours: pb.NodeProto, weights: Mapping[str, pb.TensorProto]
) -> pb.ModelProto | None:
    """With our node and its weights in the place of that one, unless they take or give more or fewer values."""
    constants = Cutter(suspect).constants
    operands = [name for name in node.input if name and name not in constants]
    if len(operands) != sum(name not in weights for name in ours.input if name) or len(node.output) != len(ours.output):
        return None
    proto, following = walk.copy_of(suspect), iter(operands)
    new = proto.graph.node[list(suspect.graph.node).index(node)]
    new.CopyFrom(ours)
    new.name, new.output[:] = node.name, node.output
    new.input[:] = [name and (_PREFIX + name if name in weights else next(following)) for name in ours.input]
    for name in weights.keys() & ours.input:
        proto.graph.initializer.append(weights[name])
        proto.graph.initializer[-1].name = _PREFIX + name
    proto.ir_version = max(proto.ir_version, 4)
    return proto


def has_fewer_nodes(recording: Recording, candidate: Candidate, units: Sequence[Unit]) -> bool:
    """If not, each of the trusted model's nodes has one in its place, and none can be said to be missing."""
    ours, theirs = (
        [node for node in part[1] if not cutter.constants.issuperset(node.output)]
        for part, cutter in zip(
            _parts(recording, candidate, units), (recording.trusted, recording.suspect), strict=True
        )
    )
    return len(theirs) < len(ours)


def unaligned(recording: Recording, candidate: Candidate, units: Sequence[Unit]) -> Judgement | None:
    """If the suspect's model does the work of these units in several other nodes, nothing says which one is wrong."""
    ours, theirs = _parts(recording, candidate, units)
    if recording.is_converted:  # every node has changed, but a product is still one
        sides = [[node for node in part[1] if _multiplies(node)] for part in (ours, theirs)]
    else:
        sides = [_without_equals(ours, theirs), changed_nodes(recording, candidate, units)]
    cutters = (recording.trusted, recording.suspect)
    first, second = (
        sum(node.op_type != "Identity" and not cutter.constants.issuperset(node.output) for node in nodes)
        for cutter, nodes in zip(cutters, sides, strict=True)
    )
    if min(first, second) < 2 and not (first and second > _FEW):
        return None
    where = f"{second} nodes stand where the reference's model has {count(first, 'other')}"
    return Judgement(
        "undetermined",
        f"The models could not be aligned here: {where}, and no values between them correspond. "
        "Together they give another result, but any of them may be innocent.",
    )


def _multiplies(node: pb.NodeProto) -> bool:
    return operators.named(operators.float_twin(node.op_type)).span == "products"
