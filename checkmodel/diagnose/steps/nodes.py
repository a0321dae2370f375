"""Which nodes does it take to fail?"""

from __future__ import annotations

from checkmodel.diagnose.experiments import Experiments
from checkmodel.diagnose.findings import Findings
from checkmodel.diagnose.observations import same_failure_as
from checkmodel.diagnose.reduce.culprits import CulpritSearch
from checkmodel.diagnose.reduce.trivial import failing_trivial_model


def reduce(experiments: Experiments, findings: Findings) -> None:
    problem, overall, recording = findings.problem, findings.overall, findings.recording
    if recording is None or findings.found:
        return
    failure, fails, backend = overall.observation.failure, same_failure_as(overall.observation), overall.guilt.backend
    if failure and failure.symptom == "timeout":
        # Each candidate that hangs costs a whole deadline, so judge by how long the sound side took.
        findings.hang_seconds = 2 + 10 * recording.seconds
    with experiments.calling_it_a_hang_after(findings.hang_seconds):
        if failure and (trivial := failing_trivial_model(experiments, recording, backend, fails)):
            overall.candidate, overall.observation = trivial, experiments.observe(trivial, backend)
            overall.minimal = True
            findings.notes.append("no node is guilty: a trivial model with the same opsets fails the same way")
            return
        search = CulpritSearch(experiments, findings, recording.recorder)
        search.run(recording, fails, overall.guilt)
    if not findings.found:
        findings.notes.append("no nodes are named: no part of the graph fails the way that the whole does")
        if not overall.judgement.evidence:
            overall.judgement = search.classify(recording, overall)
    if problem.swapped and not failure and not overall.observation.explained:
        for finding in findings.found:
            finding.judgement = overall.judgement
