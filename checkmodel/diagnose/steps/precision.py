"""Where the suspect computes in a narrower number format, every node is a little off: rank them instead of reducing."""

from __future__ import annotations

import shlex
from pathlib import Path

from checkmodel.backends.device import Device, NumberFormat
from checkmodel.diagnose import node_errors
from checkmodel.diagnose.experiments import Experiments
from checkmodel.diagnose.findings import Finding, Findings
from checkmodel.diagnose.keep_off import find_nodes_to_keep_off
from checkmodel.diagnose.kinds import Judgement
from checkmodel.diagnose.problem import narrow_device_of
from checkmodel.diagnose.reduce.recording import Recording, Unit
from checkmodel.diagnose.reproducer import free_paths
from checkmodel.graph import walk
from checkmodel.system.files import write_text
from checkmodel.tensors.protos import pb
from checkmodel.values.text import count

_MOST_NAMED = 5


def rank_nodes(experiments: Experiments, findings: Findings) -> None:
    problem, overall, recording = findings.problem, findings.overall, findings.recording
    if recording is None or overall.observation.failure:
        return
    is_new = narrow_device_of(overall.guilt.backend) and not narrow_device_of(recording.recorder)
    device = problem.narrow_device if is_new else None
    narrow = device.number_format if device else node_errors.narrower_format(recording)
    if narrow is None:
        return
    if problem.suspect.simulated:
        overall.judgement = Judgement("precision-loss", "the simulation changes nothing but the number format")
    own = _own_errors(experiments, findings, recording, only_placed=device is not None)
    unexplained = [unit for unit in own if own[unit] > narrow.worst_share]
    if unexplained and not problem.suspect.simulated:
        for unit in unexplained[:_MOST_NAMED]:
            findings.found.append(_wrong_code(experiments, findings, recording, unit, own[unit], narrow))
        return
    findings.is_complete = True
    if own:
        cause = "values leave the range of" if unexplained else "that is within the reach of"
        worst = f"the largest own error among {count(len(own), 'node')} is {max(own.values()):.2g} of its output"
        overall.judgement = Judgement("precision-loss", f"{worst}; {cause} {narrow.name}")
    if device and not problem.swapped:
        _keep_on_cpu(experiments, findings, recording, device, [node_errors.main_node(recording, unit) for unit in own])


def _own_errors(
    experiments: Experiments, findings: Findings, recording: Recording, only_placed: bool
) -> dict[Unit, float]:
    """The largest first. What has been measured goes into the findings even if the budget runs out."""
    suspect, placed = findings.problem.suspect, findings.problem.outcome.accelerator
    units = measured = node_errors.fused_units(recording)
    if placed and only_placed:
        on = set(placed.nodes_on)
        # A call or a loop counts through the nodes inside it.
        measured = [
            unit
            for unit in units
            if any(node.name in on or node.domain for node in walk.nested_nodes(recording.nodes_of([unit])))
        ]
    accumulated = node_errors.accumulated_errors(experiments, recording, units, suspect)
    own: dict[Unit, float] = {}
    try:
        for unit, error in node_errors.own_errors(experiments, recording, measured, suspect):
            own[unit] = error
    finally:
        ranked = sorted(own, key=own.__getitem__, reverse=True)
        findings.node_errors = node_errors.node_errors(recording, units, own, accumulated)
        findings.overall.nodes = [node_errors.main_node(recording, unit) for unit in ranked[:_MOST_NAMED] if own[unit]]
    return {unit: own[unit] for unit in ranked}


def _wrong_code(
    experiments: Experiments, findings: Findings, recording: Recording, unit: Unit, error: float, narrow: NumberFormat
) -> Finding:
    candidate = recording.candidate([unit])
    evidence = f"its own error is {error:.2g} of its output's size, more than {narrow.name} explains"
    return Finding(
        candidate,
        experiments.observe(candidate, findings.problem.suspect),
        findings.overall.guilt,
        Judgement("wrong-code", evidence),
        [node_errors.main_node(recording, unit)],
        fails=lambda seen: node_errors.shares(candidate, seen, [unit]).get(unit, 0) > narrow.worst_share,
        minimal=True,
    )


def _keep_on_cpu(
    experiments: Experiments, findings: Findings, recording: Recording, device: Device, ranked: list[pb.NodeProto]
) -> None:
    plan = findings.problem.plan
    if device.keep_off([], plan.test_model, experiments.save_file) is None:
        findings.notes.append(
            f"the {findings.problem.suspect.name} backend has no way to keep a node off {device.name}"
        )
        return
    found = find_nodes_to_keep_off(experiments, findings.problem, device, recording.recorder, ranked)
    if found is None:
        findings.notes.append(f"no set of nodes on the CPU was found that passes and leaves {device.name} any work")
        return
    findings.overall.nodes, findings.overall.minimal = found.nodes, True
    findings.keep_on_cpu = [node.name for node in found.nodes]
    findings.notes.append(f"with those nodes on the CPU, the check also passes on {found.fresh_sets} fresh input sets")

    def save(name: str, text: str) -> Path:
        folder = plan.case.reproducer or plan.cache.keepsakes("device-configs")
        paths = free_paths(folder, Path(name).stem, Path(name).suffix)
        write_text(
            path := next(path for path in paths if not path.exists() or path.read_bytes() == text.encode()), text
        )
        return path

    if plan.case.reproducer or not plan.case.no_cache:  # otherwise nothing may be written
        findings.workaround = shlex.join(device.keep_off(found.nodes, plan.test_model, save) or ())
