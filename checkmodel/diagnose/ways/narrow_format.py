"""Where the suspect computes in a narrower number format, every node is a little off.

What is off by more than the format explains is a fault. If nothing is, the nodes are ranked instead of reduced.
"""

from __future__ import annotations

from dataclasses import replace

from checkmodel.backends.device import Device, NumberFormat
from checkmodel.checking.yardstick.formats import only_simulates
from checkmodel.diagnose.experiments.runs import Experiments
from checkmodel.diagnose.findings import Findings, Way, find_flags_of_the_whole
from checkmodel.diagnose.guilty_flags import GuiltyFlags
from checkmodel.diagnose.kinds import out_of_range
from checkmodel.diagnose.kinds.classify import Judgement
from checkmodel.diagnose.model_formats import HALVES, QUANTISED, narrower_format
from checkmodel.diagnose.narrow import keep_in_float, keep_on_cpu, keep_unquantised, own_faults, subtle_faults
from checkmodel.diagnose.narrow.device_flags import quantised_among
from checkmodel.diagnose.narrow.half_model import blame_an_overflow
from checkmodel.diagnose.narrow.mixed_model import Mixer
from checkmodel.diagnose.problem import narrow_device_of
from checkmodel.diagnose.reduce import node_errors
from checkmodel.diagnose.reduce.guilty_nodes import find_guilty_nodes
from checkmodel.diagnose.reduce.recording import Recording, Unit
from checkmodel.graph import walk
from checkmodel.values.text import count, listing


def follow(experiments: Experiments, findings: Findings) -> Way | None:
    problem, overall, recording = findings.problem, findings.overall, findings.recording
    if recording is None:
        return "wrong-code"
    if blame_an_overflow(experiments, findings, recording):
        return None
    converted, seen = narrower_format(recording.trusted.model, recording.suspect.model), overall.observation
    if (problem.narrow_device or converted) and not (seen.explained and seen.deviates):
        find_flags_of_the_whole(experiments, findings)  # the device may have nothing to do with it
    is_new = narrow_device_of(overall.guilt.backend) and not narrow_device_of(recording.recorder)
    device = problem.narrow_device if is_new else None
    formats = filter(None, [device.number_format if device else None, converted])
    if (narrow := max(formats, key=lambda found: found.worst_share, default=None)) is None:
        if seen.explained and not seen.deviates:  # without the device, its format excuses nothing
            plain = experiments.observe(problem.whole, overall.guilt.backend)
            overall.observation = plain if plain.deviates else seen
        return "wrong-code"
    if only_simulates(problem.suspect):
        overall.judgement = Judgement("precision-loss", "the simulation changes nothing but the number format")
    elif seen.explained:
        if any(result.excused for result in seen.tight) and (name := out_of_range.first_too_large(recording, narrow)):
            findings.notes.append(f"{name} has NaN, infinities or other values that {narrow.name} cannot hold")
        if seen.deviates:
            find_guilty_nodes(experiments, findings)
            if findings.blame_the_reference:
                return "wrong-reference"
            if not findings.found:
                find_flags_of_the_whole(experiments, findings)
                if overall.judgement.kind != "precision-loss":
                    return None
            elif _keep_only_faults(findings):
                return "wrong-code"
        overall.judgement = Judgement("precision-loss", f"{narrow.title} explains the outputs' error")
    if converted and own_faults.lacks_nodes(experiments, findings, recording):
        return "wrong-code"
    return _rank_nodes(experiments, findings, recording, narrow, device, converted)


def _keep_only_faults(findings: Findings) -> bool:
    """False if all that the reduction has found is that values leave the format's range."""
    findings.notes += [found.judgement.evidence for found in findings.found if not own_faults.is_fault(found)]
    findings.found[:] = filter(own_faults.is_fault, findings.found)
    return bool(findings.found)


def _rank_nodes(
    experiments: Experiments,
    findings: Findings,
    recording: Recording,
    narrow: NumberFormat,
    device: Device | None,
    converted: NumberFormat | None,
) -> Way | None:
    problem, overall = findings.problem, findings.overall
    units = node_errors.fused_units(recording)
    mixer = _mixer(recording, units, converted) if converted and not device else None
    own = _own_errors(experiments, findings, recording, units, mixer, only_placed=device is not None)
    harmless = []
    is_explained = True
    if not only_simulates(problem.suspect):
        harmless = own_faults.find_faults(experiments, findings, recording, own, narrow, mixer)
        suspects = {unit: error for unit, error in own.items() if unit not in harmless}
        if not findings.found and subtle_faults.exceeds_the_format(experiments, findings, narrow):
            is_explained = subtle_faults.find_faults(experiments, findings, recording, suspects, narrow)
        elif not findings.found and narrow.quantises:  # all products' errors together can hide one that is wrong
            products = {
                unit: suspects[unit] for unit in suspects if quantised_among(problem, recording.nodes_of([unit]))
            }
            subtle_faults.find_faults(experiments, findings, recording, products, narrow)
    elif converted:
        _find_the_models_faults(experiments, findings, recording, units, converted)
    if harmless:
        _leave_unranked(findings, [node_errors.main_node(recording, unit).name for unit in harmless], narrow)
    if any(finding.judgement.kind != "overflow" for finding in findings.found):
        return "wrong-code"
    find_flags_of_the_whole(experiments, findings)
    erring = [error for unit, error in own.items() if error and unit not in harmless]  # also by rounded inputs
    own = {unit: error for unit, error in own.items() if mixer is None or unit in mixer.narrow}
    if telling := [error for unit, error in own.items() if unit not in harmless] or erring:
        is_excused = any(own.excused for own in overall.observation.tight)
        leaves_the_range = is_excused and out_of_range.first_too_large(recording, narrow) is not None
        overall.judgement = _precision_loss(telling, narrow, leaves_the_range)
    if not is_explained:
        evidence = f"the error is beyond what the rounding of {narrow.title} explains, but no node's own error is"
        overall.judgement, overall.nodes = Judgement("undetermined", evidence), []
    if device and not problem.swapped:
        if not is_explained and keep_unquantised.blame_the_unasked(experiments, findings, recording, device):
            return None
        ranked = [node_errors.own_node(recording, unit) for unit in own]
        if not keep_unquantised.advise(experiments, findings, recording, device, ranked):
            keep_on_cpu.advise(experiments, findings, recording, device, ranked)
    elif mixer and own and is_explained and not problem.swapped:
        keep_in_float.advise(experiments, findings, recording, mixer, list(own))
    return None


def _mixer(recording: Recording, units: list[Unit], converted: NumberFormat) -> Mixer:
    return Mixer(recording, units, [code for code, own in HALVES.items() if own == converted])


def _find_the_models_faults(
    experiments: Experiments, findings: Findings, recording: Recording, units: list[Unit], converted: NumberFormat
) -> None:
    """A simulation has no faults, but the converted model that it runs may have. They are sought without it."""
    problem, overall = findings.problem, findings.overall
    if (plain := experiments.unsimulated(problem.suspect)) is None:
        return
    guilt = overall.guilt
    if only_simulates(guilt.backend):
        plain = experiments.variant(plain, plain.levels[:1]) or plain
        guilt = GuiltyFlags(plain, None, [])
    # It shares the lists of what is found and noted.
    bare = replace(findings, problem=replace(problem, suspect=plain), overall=replace(overall, guilt=guilt))
    own = dict(sorted(node_errors.own_errors(experiments, recording, units, plain), key=lambda item: -item[1]))
    harmless = own_faults.find_faults(experiments, bare, recording, own, converted, _mixer(recording, units, converted))
    if not findings.found and converted != QUANTISED:
        # The simulation's error can hide a node's in the outputs, so each that stands out is measured.
        least = converted.worst_share / 10
        suspects = {unit: error for unit, error in own.items() if error > least and unit not in harmless}
        subtle_faults.find_faults(experiments, bare, recording, suspects, converted)


def _leave_unranked(findings: Findings, names: list[str], narrow: NumberFormat) -> None:
    findings.node_errors = [entry for entry in findings.node_errors if entry.node not in names]
    findings.overall.nodes = [node for node in findings.overall.nodes if node.name not in names]
    findings.notes.append(
        f"values leave the range of {narrow.name} at {listing(names, 3)}, but that is not this check's error"
    )


def _precision_loss(own: list[float], narrow: NumberFormat, leaves_the_range: bool) -> Judgement:
    largest = max(own)
    worst = f"the largest own error among {count(len(own), 'node')} is {largest:.2g} of its output"
    if largest > narrow.worst_share:
        return Judgement("precision-loss", f"{worst}; that comes from the range or the precision of {narrow.title}")
    if leaves_the_range:
        return Judgement("precision-loss", f"values leave the range of {narrow.name}. Apart from those, {worst}")
    return Judgement("precision-loss", f"{worst}; that is within the reach of {narrow.title}")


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
