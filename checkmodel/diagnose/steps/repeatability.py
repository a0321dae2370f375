"""Does the suspect agree with itself? If not, the search goes on only if it is wrong every time."""

from __future__ import annotations

from dataclasses import replace

from checkmodel.diagnose.experiments.runs import Experiments
from checkmodel.diagnose.findings import Findings
from checkmodel.diagnose.flag_search import GuiltyFlags
from checkmodel.diagnose.kinds.classify import Judgement
from checkmodel.graph import walk
from checkmodel.graph.names import named_copy
from checkmodel.tensors.tensor import values_digest

_UNSTEADY = "two runs of one build on the same inputs disagree"


def run_again(experiments: Experiments, findings: Findings) -> None:
    problem, overall = findings.problem, findings.overall
    whole, first = problem.whole, overall.observation
    if first.failure and first.failure.symptom == "timeout":  # a hang is not waited for twice
        return
    if not first.failure and not problem.narrow_device:
        experiments.warm_up_oracle()  # for the next step
    experiments.announce("running it again")
    again = experiments.run(problem.suspect, whole.suspect.model(), [whole.suspect.inputs])
    if first.failure:
        is_steady = experiments.judge(whole, again).signature == first.signature
    else:
        itself = experiments.judge(replace(whole, expected=first.outputs), again)
        repeats = not itself.failure and not itself.mismatches and experiments.judge(whole, again).mismatches
        is_steady = repeats and not problem.plan.is_random
    if is_steady:
        if run := problem.evidence.result.failing_run:
            findings.notes.append(f"it fails only on run {run + 1} of one loaded build, so that build keeps state")
        return
    if problem.trial and not problem.plan.is_random and _fails_after_the_others(experiments, findings):
        cause = (
            f"trial {problem.trial} fails only after the input sets before it have run through the same loaded build"
        )
        overall.judgement = Judgement("build-failure" if first.failure else "wrong-code", f"{cause}, so it keeps state")
        findings.is_complete = True
        return
    outline = whole.suspect.model().outline
    overall.nodes = [] if outline is None else walk.unseeded_random_nodes(named_copy(outline), surely=False)
    if overall.nodes:
        overall.judgement = Judgement("nondeterministic", "it has random operators without a seed; add --pin-random")
    else:
        overall.judgement = Judgement("nondeterministic", _UNSTEADY)
        if not (first.failure or again.failure) and first.deviates and experiments.judge(whole, again).mismatches:
            findings.is_unsteady = True  # as when memory is read that was never written
            return
    overall.guilt, overall.minimal = GuiltyFlags(problem.suspect, None, []), bool(overall.nodes)
    findings.is_complete = True


def name_the_kind(experiments: Experiments, findings: Findings) -> None:
    for finding in findings.culprits if findings.is_unsteady else ():
        evidence = finding.judgement.evidence.removeprefix(_UNSTEADY)
        finding.judgement = Judgement("nondeterministic", f"{_UNSTEADY}, and both are wrong. {evidence}".strip())


def _fails_after_the_others(experiments: Experiments, findings: Findings) -> bool:
    """Whether the failure comes back, exactly, when the earlier input sets run first."""
    problem, first = findings.problem, findings.overall.observation
    sets = problem.plan.feed.sets if problem.swapped else problem.plan.test_inputs
    outcome = experiments.run(problem.suspect, problem.whole.suspect.model(), sets[: problem.trial + 1])
    seen = experiments.judge(problem.whole, replace(outcome, outputs=outcome.outputs[problem.trial :]))
    return seen.signature == first.signature and values_digest([seen.outputs]) == values_digest([first.outputs])
