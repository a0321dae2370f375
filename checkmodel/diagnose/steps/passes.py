"""Which of the compiler's passes commit each culprit's fault?"""

from __future__ import annotations

from checkmodel.diagnose.experiments import Experiments, NoPasses
from checkmodel.diagnose.findings import Findings
from checkmodel.diagnose.flag_search import find_passes


def search(experiments: Experiments, findings: Findings) -> None:
    with experiments.calling_it_a_hang_after(findings.hang_seconds):
        for finding in findings.found:
            guilt = finding.guilt
            # A fault that the lowest level has too is not one of an optional pass.
            if not finding.fails or (guilt.level not in guilt.flags and guilt.backend.levels):
                continue
            try:
                finding.passes = find_passes(experiments, finding.candidate, guilt.backend, finding.fails)
            except NoPasses as error:
                findings.notes.append(f"no pass is named, because the backend could not list them: {error}")
                return
