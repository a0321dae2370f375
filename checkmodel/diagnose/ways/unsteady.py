"""The suspect does not agree with itself. The search goes on only if it is wrong every time."""

from __future__ import annotations

import contextlib
from dataclasses import replace

from checkmodel.checking.sides.other_model import inputs_for_test
from checkmodel.diagnose.experiments.budget import OutOfTime
from checkmodel.diagnose.experiments.observations import agree
from checkmodel.diagnose.experiments.runs import Experiments
from checkmodel.diagnose.findings import Finding, Findings, Way
from checkmodel.diagnose.kinds import stray_memory
from checkmodel.diagnose.kinds.classify import Judgement, first_judgement
from checkmodel.diagnose.triage import way_by_symptom
from checkmodel.diagnose.unexplained import outputs_after
from checkmodel.graph import walk
from checkmodel.graph.names import named_copy
from checkmodel.tensors.tensor import values_digest
from checkmodel.tolerance.comparison import compare_outputs
from checkmodel.values.text import listing

_UNSTEADY = "two runs of one build on the same inputs disagree"
_MORE_RUNS = 3  # of a culprit alone


def follow(experiments: Experiments, findings: Findings) -> Way | None:
    problem, overall, again = findings.problem, findings.overall, findings.second_run
    whole, first = problem.whole, overall.observation
    assert again
    if problem.trial and not problem.plan.random_nodes and _fails_after_the_others(experiments, findings):
        cause = (
            f"trial {problem.trial} fails only after the input sets before it have run through the same loaded build"
        )
        kind = first_judgement(first).kind if first.failure else "wrong-code"
        overall.judgement = Judgement(kind, f"{cause}, so it keeps state")
        return None
    outline = whole.suspect.model().outline
    overall.nodes = [] if outline is None else walk.unseeded_random_nodes(named_copy(outline), surely=False)
    if overall.nodes:
        overall.judgement = Judgement("nondeterministic", "it has random operators without a seed; add --pin-random")
    else:
        overall.judgement = Judgement("nondeterministic", _UNSTEADY)
        if not (first.failure or again.failure) and first.deviates and experiments.judge(whole, again).mismatches:
            findings.is_unsteady = True  # as when memory is read that is not the code's own
            return way_by_symptom(experiments, findings)
        stray_memory.by_guard_pages(experiments, overall)
    findings.blame_no_flag(minimal=bool(overall.nodes))
    return None


def name_the_kind(experiments: Experiments, findings: Findings, may_run: bool) -> None:
    """Of each culprit whose own values change, whatever was made of one run. Where memory is the cause, that is it."""
    changing = _changing_outputs(findings)
    for finding in findings.culprits:
        reaches_a_change = not changing.isdisjoint(outputs_after(findings, finding))
        changes = finding is findings.overall or (reaches_a_change and len(findings.culprits) == 1)
        if may_run and finding.judgement.kind != "memory":
            with contextlib.suppress(OutOfTime, KeyboardInterrupt, OSError):
                changes = finding is findings.overall or _changes_alone(experiments, finding)
                if changes or reaches_a_change:
                    stray_memory.by_guard_pages(experiments, finding)
        if changes and finding.judgement.kind != "memory":
            evidence = finding.judgement.evidence.removeprefix(_UNSTEADY)
            finding.judgement = Judgement("nondeterministic", f"{_UNSTEADY}, and both are wrong. {evidence}".strip())
    if not any(finding.judgement.kind in ("memory", "nondeterministic") for finding in findings.culprits):
        findings.notes.append(f"{_UNSTEADY} in {listing(sorted(changing))}, but no culprit was seen to do that alone")


def _changing_outputs(findings: Findings) -> set[str]:
    assert findings.second_run
    whole = findings.problem.whole
    first, second = (whole.convert(outcome.outputs[0]) for outcome in (findings.problem.outcome, findings.second_run))
    return {result.name for result in compare_outputs(first, second, whole.rules) if not result.passed}


def _changes_alone(experiments: Experiments, finding: Finding) -> bool:
    candidate, build, first = finding.candidate, finding.candidate.suspect, finding.observation
    if first.failure:
        return False
    runs = (experiments.run(finding.guilt.backend, build.model(), [build.inputs]) for _ in range(_MORE_RUNS))
    return any(
        again.failure or not agree(first.outputs, candidate.convert(again.outputs[0]), candidate.tight)
        for again in runs
    )


def _fails_after_the_others(experiments: Experiments, findings: Findings) -> bool:
    """Whether the failure comes back, exactly, when the earlier input sets run first."""
    problem, first = findings.problem, findings.overall.observation
    batch = problem.evidence.ran.batch
    sets = batch.inputs if problem.swapped else inputs_for_test(problem.plan, batch)
    outcome = experiments.run(problem.suspect, problem.whole.suspect.model(), sets[: problem.trial + 1])
    seen = experiments.judge(problem.whole, replace(outcome, outputs=outcome.outputs[problem.trial :]))
    return seen.signature == first.signature and values_digest([seen.outputs]) == values_digest([first.outputs])
