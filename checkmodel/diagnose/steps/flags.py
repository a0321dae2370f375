"""Which flags does the whole model need in order to fail?"""

from __future__ import annotations

from checkmodel.diagnose.experiments import Experiments
from checkmodel.diagnose.findings import Findings
from checkmodel.diagnose.flag_search import find_flags
from checkmodel.diagnose.observations import mismatches, same_failure_as


def search(experiments: Experiments, findings: Findings) -> None:
    problem, overall = findings.problem, findings.overall
    # Flags are judged as the check judged them; nodes by whether they deviate at all. But a device's format
    # alone may fail the check under any flags, so there a deviation comes first.
    seen = overall.observation
    fails = same_failure_as(seen) if seen.failure or seen.explained else mismatches
    overall.guilt = find_flags(experiments, problem.whole, problem.suspect, problem.other, fails)
    if overall.judgement.kind == "rounding":  # no node is at fault
        overall.minimal = findings.is_complete = True
