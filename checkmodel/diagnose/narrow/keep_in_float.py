"""The nodes that a quantiser or a float16 converter should leave alone."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from checkmodel.checking.plan.plan import Plan
from checkmodel.diagnose.experiments.runs import Experiments
from checkmodel.diagnose.findings import Findings
from checkmodel.diagnose.narrow.exempt_nodes import find_nodes_to_exempt
from checkmodel.diagnose.narrow.mixed_model import Mixer
from checkmodel.diagnose.reduce.node_errors import main_node
from checkmodel.diagnose.reduce.recording import Recording, Unit
from checkmodel.graph import operators, walk
from checkmodel.tensors.protos import pb
from checkmodel.values.text import listing

_SUFFIX = re.compile("_(quant|Q[248])$")  # of a node that a quantiser has replaced


def advise(
    experiments: Experiments, findings: Findings, recording: Recording, mixer: Mixer, ranked: list[Unit]
) -> None:
    """`ranked` are the narrow units, the largest own error first."""
    problem, plan = findings.problem, findings.problem.plan
    failing = (result for result in findings.overall.observation.loose if not (result.passed or result.exact))
    if not mixer.halves and any(result.rule == "rounding" and not result.by_measures for result in failing):
        note = "no quantised node can stay within rounding; for nodes to keep in float, give --require or --atol"
        findings.notes.append(note)
        return
    nodes = [main_node(recording, unit) for unit in ranked]
    units = {node.name: unit for node, unit in zip(nodes, ranked, strict=True)}

    # A backend that widens may hide their overflow, and the list must hold for one that does not.
    overflowing = [node for finding in findings.found for site in finding.sites for node in site if node.name in units]

    def exempting(chosen: Sequence[pb.NodeProto]) -> Plan:
        proto = mixer.with_floats({units[node.name] for node in (*chosen, *overflowing)})
        return plan.with_test_model(experiments.files.write(proto, plan.test_model)())

    found = find_nodes_to_exempt(experiments, problem, recording.recorder, nodes, nodes, exempting)
    if found is None:
        findings.notes.append("no set of nodes in float was found that passes and leaves any node as it is now")
        return
    kept = sorted({units[node.name] for node in (*found.nodes, *overflowing)}, key=lambda unit: unit.position)
    own = [node for unit in kept for node in _nodes_to_name(recording, unit)]
    renamed = [] if mixer.halves else [name for unit in kept for name in _new_names(recording, unit)]
    findings.overall.nodes, findings.overall.minimal = found.nodes, True
    findings.keep_in_float = list(dict.fromkeys([*(node.name for node in own), *renamed]))
    findings.notes.append(f"with those {len(kept)} of {len(ranked)} narrow nodes in float, {found.proof}")
    if renamed:
        findings.notes.append(
            f"some were renamed before they were quantised, so the list also has {listing(renamed, 2)}"
        )
    if mixer.halves and any(reader in kept for reader in recording.readers_of(kept)):
        findings.notes.append(
            "the converter must not cast between them; ONNX Runtime's OnnxModel.convert_float_to_float16 does not"
        )
    if not {node.name for node in own} <= {node.name for node in walk.all_nodes(plan.model.proto)}:
        findings.notes.append("some of them have no name of their own; name the model's nodes, since tools go by that")


def _nodes_to_name(recording: Recording, unit: Unit) -> list[pb.NodeProto]:
    """Not what a quantiser folds into the node before it."""
    cutter = recording.trusted
    nodes = [cutter.nodes[index] for index in unit.trusted]
    unfolded = (node for node in nodes if not walk.facts(node).is_clamp and node.op_type != "BatchNormalization")
    own = [node for node in unfolded if not cutter.constants.issuperset(node.output)]
    return own or [main_node(recording, unit)]


def _new_names(recording: Recording, unit: Unit) -> Iterator[str]:
    """A quantiser excludes a node by the name that it has by then: preprocessing fuses, and a Gemm becomes a MatMul."""
    own = {recording.trusted.nodes[index].name for index in unit.trusted}
    taken = {node.name for node in recording.trusted.nodes}  # to list one of those would keep another node in float
    for node in recording.nodes_of([unit]):
        name, twin = _SUFFIX.sub("", node.name), operators.named(operators.float_twin(node.op_type))
        if twin.span == "products" and name not in taken and name.startswith(tuple(own)):
            yield name
