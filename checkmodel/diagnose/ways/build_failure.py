"""The model does not compile, load or run."""

from __future__ import annotations

from checkmodel.diagnose import wiring
from checkmodel.diagnose.experiments.runs import Experiments
from checkmodel.diagnose.findings import Findings, Way, find_flags_of_the_whole
from checkmodel.diagnose.passes.guilty_passes import find_guilty_passes
from checkmodel.diagnose.reduce.guilty_nodes import find_guilty_nodes
from checkmodel.diagnose.reduce.recorders import record_values
from checkmodel.diagnose.workaround import find_workaround


def follow(experiments: Experiments, findings: Findings) -> Way | None:
    if not wiring.blame_unmade_values(findings):
        record_values(experiments, findings)
        find_guilty_nodes(experiments, findings)
        find_flags_of_the_whole(experiments, findings)
        find_guilty_passes(experiments, findings)
        find_workaround(experiments, findings)
    return None
