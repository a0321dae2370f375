"""Where the suspect computes in a narrower number format, every node is a little off.

What is off by more than the format explains is a fault. If nothing is, the nodes are ranked instead of reduced.
"""

from __future__ import annotations

from checkmodel.backends.device import Device, NumberFormat
from checkmodel.checking.yardstick.formats import only_simulates
from checkmodel.diagnose.experiments.runs import Experiments
from checkmodel.diagnose.findings import Findings
from checkmodel.diagnose.kinds import out_of_range
from checkmodel.diagnose.kinds.classify import Judgement
from checkmodel.diagnose.narrow import keep_in_float, own_faults
from checkmodel.diagnose.narrow.keep_on_cpu import find_nodes_to_keep_off, immovable, lasting_flags
from checkmodel.diagnose.narrow.mixed_model import Mixer
from checkmodel.diagnose.problem import narrow_device_of
from checkmodel.diagnose.reduce import node_errors
from checkmodel.diagnose.reduce.recording import Recording, Unit
from checkmodel.diagnose.steps import flags, nodes
from checkmodel.graph import walk
from checkmodel.tensors.protos import pb
from checkmodel.values.text import count, listing


def rank_nodes(experiments: Experiments, findings: Findings) -> None:
    problem, overall, recording = findings.problem, findings.overall, findings.recording
    if recording is None or overall.observation.failure:
        return
    converted = node_errors.narrower_format(recording.trusted.model, recording.suspect.model)
    is_fault = overall.observation.explained and overall.observation.deviates
    if (problem.narrow_device or converted) and not is_fault:
        flags.search(experiments, findings)  # the device may have nothing to do with it
    is_new = narrow_device_of(overall.guilt.backend) and not narrow_device_of(recording.recorder)
    device = problem.narrow_device if is_new else None
    formats = filter(None, [device.number_format if device else None, converted])
    if (narrow := max(formats, key=lambda found: found.worst_share, default=None)) is None:
        return
    if only_simulates(problem.suspect):
        overall.judgement = Judgement("precision-loss", "the simulation changes nothing but the number format")
    elif overall.observation.explained:
        is_excused = any(result.excused for result in overall.observation.tight)
        if is_excused and (name := out_of_range.first_too_large(recording, narrow)):
            findings.notes.append(f"{name} has NaN, infinities or other values that {narrow.name} cannot hold")
        if overall.observation.deviates and _reduces_to_a_fault(experiments, findings):
            return
        overall.judgement = Judgement("precision-loss", f"{narrow.name} explains the outputs' error")
    if converted and own_faults.lacks_nodes(experiments, findings, recording):
        return
    units = node_errors.fused_units(recording)
    halves = [code for code, own in node_errors.HALVES.items() if own == converted]
    mixer = Mixer(recording, units, halves) if converted and not device else None
    own = _own_errors(experiments, findings, recording, units, mixer, only_placed=device is not None)
    harmless = (
        []
        if only_simulates(problem.suspect)
        else own_faults.find_faults(experiments, findings, recording, own, narrow, mixer)
    )
    if any(finding.judgement.kind != "overflow" for finding in findings.found):
        return
    flags.search(experiments, findings)
    findings.is_complete = True
    own = {unit: error for unit, error in own.items() if mixer is None or unit in mixer.narrow}
    if harmless:
        _leave_unranked(findings, [node_errors.main_node(recording, unit).name for unit in harmless], narrow)
    if telling := [error for unit, error in own.items() if unit not in harmless]:
        overall.judgement = _precision_loss(telling, narrow, any(own.excused for own in overall.observation.tight))
    if device and not problem.swapped:
        _keep_on_cpu(experiments, findings, recording, device, [node_errors.main_node(recording, unit) for unit in own])
    elif mixer and own and not problem.swapped:
        keep_in_float.advise(experiments, findings, recording, mixer, list(own))


def _leave_unranked(findings: Findings, names: list[str], narrow: NumberFormat) -> None:
    findings.node_errors = [entry for entry in findings.node_errors if entry.node not in names]
    findings.overall.nodes = [node for node in findings.overall.nodes if node.name not in names]
    findings.notes.append(
        f"values leave the range of {narrow.name} at {listing(names, 3)}, but that is not this check's error"
    )


def _precision_loss(own: list[float], narrow: NumberFormat, is_excused: bool) -> Judgement:
    largest = max(own)
    worst = f"the largest own error among {count(len(own), 'node')} is {largest:.2g} of its output"
    if largest > narrow.worst_share:
        return Judgement("precision-loss", f"{worst}; that comes from the range or the precision of {narrow.name}")
    if is_excused:
        return Judgement("precision-loss", f"values leave the range of {narrow.name}. Apart from those, {worst}")
    return Judgement("precision-loss", f"{worst}; that is within the reach of {narrow.name}")


def _reduces_to_a_fault(experiments: Experiments, findings: Findings) -> bool:
    """False if all that the reduction finds is that values leave the format's range."""
    nodes.reduce(experiments, findings)
    if not findings.found:
        flags.search(experiments, findings)
        findings.is_complete = findings.overall.judgement.kind != "precision-loss"
        return findings.is_complete
    findings.notes += [found.judgement.evidence for found in findings.found if not own_faults.is_fault(found)]
    findings.found[:] = filter(own_faults.is_fault, findings.found)
    return bool(findings.found)


def _own_errors(
    experiments: Experiments,
    findings: Findings,
    recording: Recording,
    units: list[Unit],
    mixer: Mixer | None,
    only_placed: bool,
) -> dict[Unit, float]:
    """The largest first. What has been measured goes into the findings even if the budget runs out."""
    suspect, placed = findings.problem.suspect, findings.problem.outcome.accelerator
    measured = units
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
        own = {unit: own[unit] for unit in sorted(own, key=own.__getitem__, reverse=True)}
        ranked = {unit: error for unit, error in own.items() if mixer is None or unit in mixer.narrow}
        findings.node_errors = node_errors.node_errors(recording, units, ranked, accumulated)
        erring = [unit for unit, error in ranked.items() if error]
        findings.overall.nodes = [node_errors.main_node(recording, unit) for unit in erring[: own_faults.MOST_NAMED]]
    return own


def _keep_on_cpu(
    experiments: Experiments, findings: Findings, recording: Recording, device: Device, ranked: list[pb.NodeProto]
) -> None:
    plan = findings.problem.plan
    if device.keep_off([], plan.test_model, experiments.save_file) is None:
        findings.notes.append(
            f"the {findings.problem.suspect.name} backend has no way to keep a node off {device.name}"
        )
        return
    if stuck := immovable(experiments, findings.problem, device, ranked):
        shown = listing([node.name for node in stuck], 3)
        findings.notes.append(f"the compiler leaves {shown} on {device.name} even when it is told not to")
        ranked = [node for node in ranked if node not in stuck]
    found = find_nodes_to_keep_off(experiments, findings.problem, device, recording.recorder, ranked)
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
    findings.workaround = lasting_flags(plan, device, found.nodes)
