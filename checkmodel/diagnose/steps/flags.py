"""Which flags does the whole model need in order to fail? That is asked only where no part can stand for it."""

from __future__ import annotations

from checkmodel.diagnose.experiments.observations import mismatches, same_failure_as
from checkmodel.diagnose.experiments.runs import Experiments
from checkmodel.diagnose.findings import Findings
from checkmodel.diagnose.flag_search import find_flags


def search(experiments: Experiments, findings: Findings) -> None:
    problem, overall = findings.problem, findings.overall
    if findings.found:
        return
    # Flags are judged as the check judged them; nodes by whether they deviate at all. But a device's format
    # alone may fail the check under any flags, so there a deviation comes first.
    seen = overall.observation
    overall.fails = same_failure_as(seen) if seen.failure or seen.explained else mismatches
    with experiments.calling_it_a_hang_after(findings.hang_seconds if overall.minimal else None):
        overall.guilt = find_flags(experiments, overall.candidate, problem.suspect, problem.other, overall.fails)
