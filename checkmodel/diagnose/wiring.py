"""Is the suspect's model simply not connected? A tool that rewrites graphs can leave one so."""

from __future__ import annotations

from checkmodel.diagnose.findings import Findings
from checkmodel.diagnose.kinds.classify import Judgement
from checkmodel.graph import walk
from checkmodel.graph.align.pairing import by_structure
from checkmodel.graph.names import named_copy
from checkmodel.tensors.protos import pb
from checkmodel.values.text import listing


def blame_unmade_values(findings: Findings) -> bool:
    """For a model that fails to build. True if it reads values that nothing makes."""
    trusted, suspect = _outlines(findings)
    if trusted is None or suspect is None or not (names := _never_made(suspect.graph)):
        return False
    readers = [node for node in named_copy(suspect).graph.node if set(walk.reads(node)) & set(names)]
    whole = findings.problem.whole
    partner = by_structure(trusted, whole.trusted.model().read, suspect, whole.suspect.model().read).partner
    makers = _makers(trusted, [partner[name] for name in names if name in partner])
    evidence = f"Nothing in the model makes {listing(names)}."
    if makers:
        evidence += f" In the other model, that is the work of {listing(node.name for node in makers)}."
    findings.overall.nodes, findings.overall.judgement = readers or makers, Judgement("build-failure", evidence)
    findings.blame_no_flag()
    return True


def blame_missing_outputs(findings: Findings) -> bool:
    """True if the outputs that fail are all ones that the suspect's model does not have."""
    (trusted, suspect), overall = _outlines(findings), findings.overall
    names = [result.name for result in overall.observation.loose if not result.passed]
    if trusted is None or suspect is None or not names or any(info.name in names for info in suspect.graph.output):
        return False
    overall.nodes = _makers(trusted, names)
    overall.judgement = Judgement("wrong-code", f"The test model has no output {listing(names)}.")
    findings.blame_no_flag()
    return True


def _outlines(findings: Findings) -> tuple[pb.ModelProto | None, pb.ModelProto | None]:
    whole = findings.problem.whole
    return whole.trusted.model().outline, whole.suspect.model().outline


def _never_made(graph: pb.GraphProto) -> list[str]:
    wanted = [*(name for node in graph.node for name in walk.reads(node)), *(info.name for info in graph.output)]
    made = walk.defined_names(graph)
    return [name for name in dict.fromkeys(wanted) if name not in made]


def _makers(model: pb.ModelProto, names: list[str]) -> list[pb.NodeProto]:
    return [node for node in named_copy(model).graph.node if set(node.output) & set(names)]
