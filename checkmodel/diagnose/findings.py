"""What a diagnosis knows so far. It is kept current, so that an interruption loses nothing."""

from __future__ import annotations

from dataclasses import dataclass, field

from checkmodel.diagnose.experiments import Piece
from checkmodel.diagnose.kinds import Kind
from checkmodel.diagnose.steps.flags import Guilt
from checkmodel.diagnose.symptoms import Observation
from checkmodel.tensors.protos import pb
from checkmodel.values.results import Culprit, NodeError


@dataclass(eq=False)
class Finding:
    piece: Piece
    observation: Observation
    guilt: Guilt
    kind: Kind
    nodes: list[pb.NodeProto] = field(default_factory=list)
    inside: tuple[str, ...] = ()
    passes: list[str] = field(default_factory=list)
    minimal: bool = False
    reproducer: str | None = None

    def culprit(self) -> Culprit:
        others = [flag for flag in self.guilt.flags if flag != self.guilt.level]
        return Culprit(
            nodes=[node.name for node in self.nodes],
            flags=self.passes + others if self.passes else self.guilt.flags,
            kind=self.kind.name,
            minimal=self.minimal,
            reproducer=self.reproducer,
            level=self.guilt.level,
            operators=[node.op_type for node in self.nodes],
            inside=list(self.inside),
            evidence=self.kind.evidence,
        )


@dataclass
class Findings:
    found: list[Finding] = field(default_factory=list)
    workaround: str | None = None
    keep_on_cpu: list[str] = field(default_factory=list)
    node_errors: list[NodeError] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
