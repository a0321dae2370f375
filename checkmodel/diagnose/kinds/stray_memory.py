"""Wrong values that come from memory which is not the code's own. They often change from run to run."""

from __future__ import annotations

from checkmodel.diagnose.experiments.runs import Experiments
from checkmodel.diagnose.findings import Finding
from checkmodel.diagnose.kinds.classify import Judgement


def by_its_ir(finding: Finding, misuse: str) -> None:
    if finding.judgement.kind in ("wrong-code", "undetermined", "build-failure"):
        finding.judgement = Judgement("memory", f"the code {misuse}. {finding.judgement.evidence}".strip())


def by_guard_pages(experiments: Experiments, finding: Finding) -> None:
    """Only for values that do change. Code may read too far and discard that, beside a fault of another kind."""
    backend, build = finding.guilt.backend, finding.candidate.suspect
    if finding.judgement.kind == "memory" or backend.obstacle_to_guards():
        return
    experiments.budget.announce("running it between guard pages")
    with experiments.guarding("all"):
        failure = experiments.run(backend, build.model(), [build.inputs]).failure
    if failure and failure.memory:
        evidence = f"between guard pages there is {failure.message}. {finding.judgement.evidence}"
        finding.judgement = Judgement("memory", evidence.strip())
