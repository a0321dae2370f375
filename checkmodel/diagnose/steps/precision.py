"""Diagnosing a side that computes in a narrower number format: rank its nodes instead of reducing."""

from __future__ import annotations

import shlex

from checkmodel.diagnose import node_errors
from checkmodel.diagnose.findings import Finding
from checkmodel.diagnose.keep_off import find_cpu_set
from checkmodel.diagnose.kinds import Kind
from checkmodel.diagnose.problem import Inquiry
from checkmodel.diagnose.reduce.recording import Specimen, Unit
from checkmodel.diagnose.reproducer import free_paths
from checkmodel.graph import walk
from checkmodel.system.files import write_text
from checkmodel.tensors.protos import pb
from checkmodel.values.text import count

_MOST_NAMED = 5


def narrower_format(inquiry: Inquiry, specimen: Specimen) -> node_errors.Format | None:
    if inquiry.overall.observation.failure:
        return None
    if inquiry.overall.guilt.backend.wants_accelerator and not specimen.recorder.wants_accelerator:
        return node_errors.DLFLOAT16
    return node_errors.narrower_format(specimen.trusted.model, specimen.suspect.model) if specimen.paired else None


def rank(inquiry: Inquiry, specimen: Specimen, narrow: node_errors.Format) -> None:
    lab, overall, placed = inquiry.lab, inquiry.overall, inquiry.evidence.test.accelerator
    units = measured = node_errors.fused_units(specimen)
    if placed and narrow is node_errors.DLFLOAT16:
        on = set(placed.nodes_on)
        # A call or a loop counts through the nodes inside it.
        measured = [
            unit
            for unit in units
            if any(node.name in on or node.domain for node in walk.nested_nodes(specimen.nodes_of([unit])))
        ]
    if inquiry.suspect.simulated:
        overall.kind = Kind("precision-loss", "the simulation changes nothing but the number format")
    accumulated = node_errors.accumulated_errors(lab, specimen, units, inquiry.suspect)
    own: dict[Unit, float] = {}
    try:
        node_errors.own_errors(lab, specimen, measured, inquiry.suspect, own)
    finally:
        ranked = sorted(own, key=own.__getitem__, reverse=True)
        inquiry.findings.node_errors = node_errors.node_errors(specimen, units, own, accumulated)
        overall.nodes = [node_errors.main_node(specimen, unit) for unit in ranked[:_MOST_NAMED] if own[unit]]
    unexplained = [unit for unit in ranked if own[unit] > narrow.worst_share]
    if unexplained and not inquiry.suspect.simulated:
        for unit in unexplained[:_MOST_NAMED]:
            piece = specimen.piece([unit])
            kind = Kind(
                "wrong-code",
                f"its own error is {own[unit]:.2g} of its output's size, more than {narrow.name} explains",
            )
            nodes = [node_errors.main_node(specimen, unit)]
            inquiry.findings.found.append(
                Finding(piece, lab.observe(piece, inquiry.suspect), overall.guilt, kind, nodes, minimal=True)
            )
        return
    if ranked:
        cause = "values leave the range of" if unexplained else "that is within the reach of"
        worst = f"the largest own error among {count(len(own), 'node')} is {own[ranked[0]]:.2g} of its output"
        overall.kind = Kind("precision-loss", f"{worst}; {cause} {narrow.name}")
    if narrow is node_errors.DLFLOAT16 and not inquiry.swapped:
        _keep_on_cpu(inquiry, specimen, [node_errors.main_node(specimen, unit) for unit in ranked])


def _keep_on_cpu(inquiry: Inquiry, specimen: Specimen, ranked: list[pb.NodeProto]) -> None:
    findings = inquiry.findings
    found = find_cpu_set(inquiry.lab, inquiry.suspect, specimen.recorder, ranked, inquiry.evidence.reference.outputs)
    if found is None:
        findings.notes.append("no set of nodes on the CPU was found that passes and leaves NNPA any work")
        return
    inquiry.overall.nodes, inquiry.overall.minimal = found.nodes, True
    findings.keep_on_cpu = [node.name for node in found.nodes]
    if inquiry.plan.case.reproducer or not inquiry.plan.case.no_cache:
        folder = inquiry.plan.case.reproducer or inquiry.plan.cache.keepsakes("nnpa-configs")
        path = next(
            path
            for path in free_paths(folder, "nnpa", ".json")
            if not path.exists() or path.read_bytes() == found.config.encode()
        )
        write_text(path, found.config)
        findings.workaround = shlex.quote(f"--config-file={path}")
    findings.notes.append(f"with those nodes on the CPU, the check also passes on {found.fresh_sets} fresh input sets")
