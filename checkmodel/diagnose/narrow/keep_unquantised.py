"""Keeping products out of 8 bits, where a compiler has quantised them for its device."""

from __future__ import annotations

from dataclasses import replace

from checkmodel.backends.device import Device
from checkmodel.diagnose.experiments.runs import Experiments
from checkmodel.diagnose.findings import Findings
from checkmodel.diagnose.kinds.classify import Judgement
from checkmodel.diagnose.narrow import device_flags
from checkmodel.diagnose.narrow.device_flags import Nodes, unquantised
from checkmodel.diagnose.narrow.exempt_nodes import find_nodes_to_exempt
from checkmodel.diagnose.reduce.recording import Recording
from checkmodel.graph import walk
from checkmodel.graph.names import named_copy
from checkmodel.values.terms import NOT_QUANTISED


def blame_the_unasked(experiments: Experiments, findings: Findings, recording: Recording, device: Device) -> bool:
    """A rule misses a product that the compiler fuses first, so alone that product shows nothing."""
    products = device_flags.quantised_among(
        findings.problem, list(walk.all_nodes(named_copy(findings.problem.plan.test_model.proto)))
    )
    unasked = [node for node in products if not (device.eight_bits and device.eight_bits.is_asked(node))]
    if not (unasked and advise(experiments, findings, recording, device, unasked)):
        return False
    findings.overall.judgement = Judgement("precision-loss", "the compiler quantises what the flags do not ask it to")
    return True


def advise(experiments: Experiments, findings: Findings, recording: Recording, device: Device, ranked: Nodes) -> bool:
    """`ranked` are the placed nodes, the largest own error first. False if 8 bits are not all that is too coarse."""
    problem, case = findings.problem, findings.problem.plan.case
    if not (products := device_flags.quantised_among(problem, ranked)):
        return False
    lenient = replace(problem.plan, case=replace(case, allow=(*case.allow, NOT_QUANTISED)))
    real = device_flags.on_the_device(experiments, problem, lenient, unquantised)
    simulated = device_flags.in_a_simulation(experiments, problem, device, unquantised)
    found = find_nodes_to_exempt(
        experiments, problem, recording.recorder, products, products, real, simulated, may_be_all=True
    )
    if found is None:
        findings.notes.append("no set of products out of 8 bits was found that passes")
        return False
    findings.overall.nodes, findings.overall.minimal = found.nodes, True
    findings.keep_in_float = [node.name for node in found.nodes]
    findings.workaround = device_flags.lasting_flags(problem.plan, device, unquantised, found.nodes)
    findings.notes.append(f"with those {len(found.nodes)} of {len(products)} products out of 8 bits, {found.proof}")
    if (placed := problem.outcome.accelerator) and len(found.nodes) == len(placed.quantised):
        findings.notes.append(f"that quantises nothing, so leave out the flag for it, or add --allow {NOT_QUANTISED}")
    return True
