"""Errors that no one node causes: each node's own, and how they add up along the graph."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Iterator, Sequence

from checkmodel.backends.api import Backend
from checkmodel.diagnose.experiments.candidates import Candidate
from checkmodel.diagnose.experiments.runs import Experiments
from checkmodel.diagnose.reduce.recording import Recording, Unit
from checkmodel.graph import walk
from checkmodel.tensors.magnitudes import largest_size, typical_size
from checkmodel.tensors.protos import pb
from checkmodel.tensors.tensor import Value, tensors_in
from checkmodel.tolerance.comparison import compare_outputs
from checkmodel.values.results import UNBOUNDED_SHARE, NodeError, OutputResult

_MOST_ENTRIES = 1000


def fused_units(recording: Recording) -> list[Unit]:
    """Units in which a Conv keeps its BatchNormalization, since compilers fold the two before they round."""
    nodes, producer = recording.suspect.nodes, recording.suspect.producer
    folded = [node.input[0] for node in nodes if node.op_type == "BatchNormalization" and node.input[0] in producer]
    return recording.units_without([name for name in folded if nodes[producer[name]].op_type == "Conv"])


def main_node(recording: Recording, unit: Unit) -> pb.NodeProto:
    """The node that a unit is known by. For a converted model that is the original's, which a converter goes by."""
    return (
        _main([recording.trusted.nodes[at] for at in unit.trusted])
        if recording.is_converted
        else own_node(recording, unit)
    )


def own_node(recording: Recording, unit: Unit) -> pb.NodeProto:
    """The same, but always one of the suspect's model."""
    nodes = recording.nodes_of([unit])
    return _main([node for node in nodes if not (recording.is_converted and walk.facts(node).is_conversion)] or nodes)


def _main(nodes: Sequence[pb.NodeProto]) -> pb.NodeProto:
    """A Conv rather than what is folded into it."""
    last = next((node for node in reversed(nodes) if not walk.facts(node).is_clamp), nodes[-1])
    return next((node for node in nodes if walk.facts(node).span == "products"), last)


def _size(value: Value) -> float:
    """A peak that is far above the rest, as in a softmax or among squares, counts. A mask does not."""
    return largest_size(value) or typical_size(value) or 1.0


def shares(candidate: Candidate, results: Sequence[OutputResult], units: Iterable[Unit]) -> dict[Unit, float]:
    """Each unit's worst error as a share of its output's size, where the candidate exposes one."""
    errors = {result.name: math.inf if result.max_abs is None else result.max_abs for result in results}
    found = {}
    for unit in units:
        if own := [errors[name] / _size(candidate.expected[name]) for name in unit.outputs if name in errors]:
            found[unit] = min(max(own), UNBOUNDED_SHARE)
    return found


def _is_inexact(recording: Recording, unit: Unit) -> bool:
    """A device may round a product of integers too."""
    return any(node.op_type == "MatMulInteger" for node in recording.nodes_of([unit])) or any(
        tensor.dtype.inexact for name in unit.outputs for tensor in tensors_in(recording.values[name])
    )


def own_errors(
    experiments: Experiments, recording: Recording, units: Sequence[Unit], backend: Backend
) -> Iterator[tuple[Unit, float]]:
    """Run each unit alone on the trusted side's values."""
    for done, unit in enumerate(units):
        experiments.budget.announce(f"measuring each node's own error: {done} of {len(units)}")
        candidate = recording.candidate([unit]) if _is_inexact(recording, unit) else None
        if candidate and candidate.expected:
            yield from shares(candidate, experiments.observe(candidate, backend).loose, [unit]).items()


def accumulated_errors(
    experiments: Experiments,
    recording: Recording,
    units: Sequence[Unit],
    backend: Backend,
    hidden: Collection[str] = (),
) -> dict[Unit, float]:
    """Run the whole graph with every value exposed, apart from those inside a fusion that is at fault."""
    experiments.budget.announce("following the error along the graph")
    sampled = units[:: math.ceil(len(units) / _MOST_ENTRIES)]
    candidate = recording.candidate(units, {name for unit in sampled for name in unit.outputs} - set(hidden))
    # The errors are wanted, and no verdict: that would measure the rounding of every value.
    outcome = experiments.run(backend, candidate.suspect.model(), [candidate.suspect.inputs])
    if outcome.failure:
        return {}
    results = compare_outputs(candidate.expected, candidate.convert(outcome.outputs[0]), candidate.tight)
    return shares(candidate, results, (unit for unit in sampled if _is_inexact(recording, unit)))


def node_errors(
    recording: Recording, units: Sequence[Unit], own: dict[Unit, float], accumulated: dict[Unit, float]
) -> list[NodeError]:
    """In the graph's order. A long graph is thinned to the worst node of each stretch."""
    entries = [
        NodeError((node := main_node(recording, unit)).name, node.op_type, own.get(unit), accumulated.get(unit))
        for unit in units
        if unit in own or unit in accumulated
    ]
    stretch = math.ceil(len(entries) / _MOST_ENTRIES) or 1
    return [
        max(entries[start : start + stretch], key=lambda entry: (entry.own or 0, entry.accumulated or 0))
        for start in range(0, len(entries), stretch)
    ]
