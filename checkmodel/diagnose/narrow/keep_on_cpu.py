"""Keeping nodes off a device, on the CPU."""

from __future__ import annotations

from checkmodel.backends.api import Backend
from checkmodel.backends.device import Device
from checkmodel.checking.yardstick.formats import only_simulates
from checkmodel.diagnose.experiments.questions import placement_of
from checkmodel.diagnose.experiments.runs import Experiments
from checkmodel.diagnose.findings import Findings
from checkmodel.diagnose.narrow import device_flags
from checkmodel.diagnose.narrow.device_flags import on_the_cpu
from checkmodel.diagnose.narrow.exempt_nodes import Exempt, find_nodes_to_exempt
from checkmodel.diagnose.problem import Problem
from checkmodel.diagnose.reduce.recording import Recording
from checkmodel.graph import walk
from checkmodel.tensors.protos import pb
from checkmodel.values.text import listing


def advise(
    experiments: Experiments, findings: Findings, recording: Recording, device: Device, ranked: list[pb.NodeProto]
) -> None:
    plan = findings.problem.plan
    if device.keep_off([], plan.test_model, experiments.files.save_file) is None:
        findings.notes.append(
            f"the {findings.problem.suspect.name} backend has no way to keep a node off {device.name}"
        )
        return
    if stuck := _immovable(experiments, findings.problem, device, ranked):
        shown = listing([node.name for node in stuck], 3)
        findings.notes.append(f"the compiler leaves {shown} on {device.name} even when it is told not to")
        ranked = [node for node in ranked if node not in stuck]
    found = _find_nodes_to_keep_off(experiments, findings.problem, device, recording.recorder, ranked)
    if found is None:
        note = f"no set of nodes on the CPU was found that passes and leaves {device.name} any work"
        names = {node.name for node in walk.all_nodes(plan.test_model.proto)}
        if not only_simulates(findings.problem.suspect) and any(node.name not in names for node in ranked):
            note += "; give the model's nodes names, since a compiler may choose them only by those"
        findings.notes.append(note)
        return
    findings.overall.nodes, findings.overall.minimal = found.nodes, True
    findings.keep_on_cpu = [node.name for node in found.nodes]
    findings.notes.append(f"with those nodes on the CPU, {found.proof}")
    findings.workaround = device_flags.lasting_flags(plan, device, on_the_cpu, found.nodes)


def _immovable(
    experiments: Experiments, problem: Problem, device: Device, nodes: list[pb.NodeProto]
) -> list[pb.NodeProto]:
    """Those that the compiler places whatever it is told. Its simulation would not know, and would propose them."""
    if not device.simulation():
        return []
    model = problem.plan.test_model
    backend = device_flags.treating(experiments, problem.suspect, on_the_cpu, nodes)
    placed = placement_of(experiments, backend, model) if backend else None
    return [node for node in nodes if placed and node.name in placed.nodes_on]


def _find_nodes_to_keep_off(
    experiments: Experiments, problem: Problem, device: Device, trusted: Backend, ranked: list[pb.NodeProto]
) -> Exempt | None:
    """`ranked` are the placed nodes, the largest own error first."""
    real = device_flags.on_the_device(experiments, problem, problem.plan, on_the_cpu)
    simulated = device_flags.in_a_simulation(experiments, problem, device, on_the_cpu)
    heavy = [node for node in ranked if walk.facts(node).span in ("products", "recurrence")]
    return find_nodes_to_exempt(experiments, problem, trusted, ranked, heavy or ranked, real, simulated)
