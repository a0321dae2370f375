"""With two models: which of the suspect's nodes are not simply the trusted model's own."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from checkmodel.diagnose.experiments.candidates import Candidate
from checkmodel.graph import walk
from checkmodel.graph.model import Model
from checkmodel.tensors.protos import pb
from checkmodel.tensors.tensor import values_digest


def _fingerprints(model: Model, nodes: Sequence[pb.NodeProto]) -> list[str]:
    """What each node does, apart from the names of the values that it reads and makes."""
    constants = walk.constant_tensors(model.proto.graph)
    prints = []
    for node in nodes:
        operands = [
            values_digest([{"": model.read(constants[name])}]) if name in constants else bool(name)
            for name in node.input
        ]
        attributes = sorted(entry.SerializeToString() for entry in node.attribute)
        prints.append(repr((walk.operator(node), operands, attributes)))
    return prints


def changed_nodes(candidate: Candidate, nodes: Sequence[pb.NodeProto]) -> list[pb.NodeProto]:
    """Those of `nodes` without an equal in the trusted candidate."""
    trusted = candidate.trusted.model()
    originals = list(trusted.proto.graph.node)
    named = dict(zip((node.name for node in originals), _fingerprints(trusted, originals), strict=True))
    spare = Counter(named.values())
    own = dict(zip((node.name for node in nodes), _fingerprints(candidate.suspect.model(), nodes), strict=True))
    changed = []
    # An equal of the same name has the first claim.
    for name in sorted(own, key=lambda name: named.get(name) != own[name]):
        spare[own[name]] -= 1
        if spare[own[name]] < 0:
            changed.append(name)
    return [node for node in nodes if node.name in changed]
