"""What a diagnosis knows so far. It is kept current, so that an interruption loses nothing."""

from __future__ import annotations

from dataclasses import dataclass, field

from checkmodel.diagnose.candidates import Candidate
from checkmodel.diagnose.experiments import Experiments
from checkmodel.diagnose.flag_search import GuiltyFlags
from checkmodel.diagnose.kinds import Judgement, first_judgement
from checkmodel.diagnose.observations import Condition, Observation
from checkmodel.diagnose.problem import Problem
from checkmodel.diagnose.reduce.recording import Recording
from checkmodel.tensors.protos import pb
from checkmodel.values.results import Culprit, NodeError


@dataclass(eq=False)
class Finding:
    """One culprit, or the failure as a whole."""

    candidate: Candidate
    observation: Observation
    guilt: GuiltyFlags
    judgement: Judgement
    nodes: list[pb.NodeProto] = field(default_factory=list)
    inside: tuple[str, ...] = ()
    fails: Condition | None = None  # what its candidate was reduced to keep doing
    passes: list[str] = field(default_factory=list)
    minimal: bool = False
    reproducer: str | None = None

    def culprit(self) -> Culprit:
        others = [flag for flag in self.guilt.flags if flag != self.guilt.level]
        return Culprit(
            nodes=[node.name for node in self.nodes],
            flags=self.passes + others if self.passes else self.guilt.flags,
            kind=self.judgement.kind,
            minimal=self.minimal,
            reproducer=self.reproducer,
            level=self.guilt.level,
            operators=[node.op_type for node in self.nodes],
            inside=list(self.inside),
            evidence=self.judgement.evidence,
        )


@dataclass
class Findings:
    problem: Problem
    overall: Finding
    is_complete: bool = False  # a step has explained the failure, and the later ones have nothing to add
    recording: Recording | None = None
    hang_seconds: float | None = None  # after which a part of a model that hangs is taken to hang too
    found: list[Finding] = field(default_factory=list)
    workaround: str | None = None
    keep_on_cpu: list[str] = field(default_factory=list)
    node_errors: list[NodeError] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def culprits(self) -> list[Finding]:
        return self.found or [self.overall]


def whole_failure(experiments: Experiments, problem: Problem) -> Finding:
    """What the check itself saw, with every flag still under suspicion."""
    seen = experiments.remember(problem.whole, problem.suspect, problem.outcome)
    return Finding(problem.whole, seen, GuiltyFlags.all_of(problem.suspect), first_judgement(seen))
