"""Which nodes does it take to fail?"""

from __future__ import annotations

from checkmodel.diagnose.experiments.observations import as_large_as, same_failure_as
from checkmodel.diagnose.experiments.runs import Experiments
from checkmodel.diagnose.findings import Findings, find_flags_of_the_whole
from checkmodel.diagnose.guilty_flags import is_cheap_to_search
from checkmodel.diagnose.reduce.blame import judgement_of
from checkmodel.diagnose.reduce.culprits import CulpritSearch
from checkmodel.diagnose.reduce.reach import LEAST_REACH, reach
from checkmodel.diagnose.reduce.recording import Recording
from checkmodel.diagnose.reduce.splices import drop_those_that_cancel
from checkmodel.diagnose.reduce.trivial import failing_trivial_model


def find_guilty_nodes(experiments: Experiments, findings: Findings) -> None:
    problem, overall, recording = findings.problem, findings.overall, findings.recording
    if recording is None:
        return
    if is_cheap_to_search(problem.suspect):
        find_flags_of_the_whole(experiments, findings)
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
        search = CulpritSearch(experiments, findings)
        search.run(recording, fails, overall.guilt)
    if not findings.found:
        findings.notes.append("no nodes are named: no part of the graph fails the way that the whole does")
        if not overall.judgement.evidence:
            overall.judgement = judgement_of(experiments, problem, recording, overall)
    elif not failure and not findings.blame_the_reference:
        drop_those_that_cancel(experiments, findings, recording, search.differences)
        _put_the_checks_own_error_first(experiments, findings, recording, search)


def _put_the_checks_own_error_first(
    experiments: Experiments, findings: Findings, recording: Recording, search: CulpritSearch
) -> None:
    """Reduction keeps any deviation, so it can lose the large error to a small one among the same nodes."""
    whole, found = findings.overall.observation, findings.found
    experiments.budget.announce("following each culprit's error to the outputs")
    reaches = {finding: reach(experiments, recording, finding, whole) for finding in found}
    shares = {finding: 1.0 if share is None else share * len(finding.sites) for finding, share in reaches.items()}
    # Among those that matter, the graph's order is the most useful one.
    found.sort(key=lambda finding: shares[finding] < max(shares.values()) / 10)
    if sum(shares.values()) >= LEAST_REACH:
        return
    smaller, found[:] = list(found), []
    try:
        larger = search.reduce_once(recording, as_large_as(whole, same_failure_as(whole)), findings.overall.guilt)
    finally:
        blamed = {node.name for finding in found if finding.minimal for node in finding.nodes}
        found += [finding for finding in smaller if not blamed & {node.name for node in finding.nodes}]
    if not larger:
        findings.notes.append("these culprits account for only a small part of the check's error")
