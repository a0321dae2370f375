"""Is the suspect's model simply not connected? A tool that rewrites graphs can leave one so."""

from __future__ import annotations

from checkmodel.diagnose.experiments.runs import Experiments
from checkmodel.diagnose.findings import Findings
from checkmodel.diagnose.flag_search import GuiltyFlags
from checkmodel.diagnose.kinds.classify import Judgement
from checkmodel.graph import walk
from checkmodel.graph.names import named_copy
from checkmodel.tensors.protos import pb
from checkmodel.values.text import listing


def inspect(experiments: Experiments, findings: Findings) -> None:
    problem, overall = findings.problem, findings.overall
    trusted, suspect = (build.model().outline for build in (problem.whole.trusted, problem.whole.suspect))
    if trusted is None or suspect is None:
        return
    failing = [result for result in overall.observation.loose if not result.passed]
    if overall.observation.failure and (names := _never_made(suspect.graph)):
        readers = [node for node in named_copy(suspect).graph.node if set(walk.reads(node)) & set(names)]
        overall.nodes, evidence = readers or _makers(trusted, names), f"Nothing in the model makes {listing(names)}."
        if makers := _makers(trusted, names):
            evidence += f" In the other model, that is the work of {listing(node.name for node in makers)}."
        overall.judgement = Judgement("build-failure", evidence)
    elif failing and not {result.name for result in failing} & {info.name for info in suspect.graph.output}:
        names = [result.name for result in failing]
        overall.nodes = _makers(trusted, names)
        overall.judgement = Judgement("wrong-code", f"The test model has no output {listing(names)}.")
    else:
        return
    overall.guilt, overall.minimal, findings.is_complete = GuiltyFlags(problem.suspect, None, []), True, True


def _never_made(graph: pb.GraphProto) -> list[str]:
    wanted = [*(name for node in graph.node for name in walk.reads(node)), *(info.name for info in graph.output)]
    made = walk.defined_names(graph)
    return [name for name in dict.fromkeys(wanted) if name not in made]


def _makers(model: pb.ModelProto, names: list[str]) -> list[pb.NodeProto]:
    return [node for node in named_copy(model).graph.node if set(node.output) & set(names)]
