"""How does the error grow along the graph? Reports draw that."""

from __future__ import annotations

from checkmodel.diagnose.experiments.runs import Experiments
from checkmodel.diagnose.findings import Findings
from checkmodel.diagnose.reduce.node_errors import accumulated_errors, node_errors


def follow_the_error(experiments: Experiments, findings: Findings) -> None:
    recording, found = findings.recording, findings.found
    if recording is None or not found or findings.node_errors:
        return
    made = {name for finding in found for site in finding.sites for node in site for name in node.output}
    read = {name for finding in found for site in finding.sites for node in site for name in node.input}
    fused = (made & read) - {name for finding in found for name in finding.candidate.expected}
    accumulated = accumulated_errors(experiments, recording, recording.units, findings.overall.guilt.backend, fused)
    findings.node_errors = node_errors(recording, recording.units, {}, accumulated)
