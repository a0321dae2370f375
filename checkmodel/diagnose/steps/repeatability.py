"""Does the suspect agree with itself? If not, nothing else can be measured."""

from __future__ import annotations

from dataclasses import replace

from checkmodel.diagnose.experiments import Experiments
from checkmodel.diagnose.findings import Findings
from checkmodel.diagnose.flag_search import GuiltyFlags
from checkmodel.diagnose.kinds import Judgement
from checkmodel.graph import walk
from checkmodel.graph.names import named_copy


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
        return
    outline = whole.suspect.model().outline
    overall.nodes = [] if outline is None else walk.unseeded_random_nodes(named_copy(outline))
    if overall.nodes:
        overall.judgement = Judgement("nondeterministic", "it has random operators without a seed; add --pin-random")
    else:
        overall.judgement = Judgement("nondeterministic", "two runs of one build on the same inputs disagree")
    overall.guilt, overall.minimal = GuiltyFlags(problem.suspect, None, []), bool(overall.nodes)
    findings.is_complete = True
