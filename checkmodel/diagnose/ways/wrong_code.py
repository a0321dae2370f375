"""The suspect's values are wrong, and no number format explains that."""

from __future__ import annotations

from checkmodel.diagnose.experiments.runs import Experiments
from checkmodel.diagnose.findings import Findings, Way, find_flags_of_the_whole
from checkmodel.diagnose.passes.guilty_passes import find_guilty_passes
from checkmodel.diagnose.reduce.error_path import follow_the_error
from checkmodel.diagnose.reduce.guilty_nodes import find_guilty_nodes
from checkmodel.diagnose.workaround import find_workaround


def follow(experiments: Experiments, findings: Findings) -> Way | None:
    if not findings.found:
        find_guilty_nodes(experiments, findings)
        if findings.blame_the_reference:
            return "wrong-reference"
    find_flags_of_the_whole(experiments, findings)
    find_guilty_passes(experiments, findings)
    find_workaround(experiments, findings)
    follow_the_error(experiments, findings)
    return None
