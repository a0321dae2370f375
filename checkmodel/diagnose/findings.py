"""What a diagnosis knows so far. It is kept current, so that an interruption loses nothing."""

from __future__ import annotations

import shlex
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from checkmodel.backends import registry
from checkmodel.backends.traces import Snapshot, Trace
from checkmodel.diagnose.experiments.candidates import Candidate
from checkmodel.diagnose.experiments.observations import Condition, Observation, mismatches, same_failure_as
from checkmodel.diagnose.experiments.runs import Experiments
from checkmodel.diagnose.guilty_flags import GuiltyFlags, find_flags
from checkmodel.diagnose.kinds.classify import Judgement, first_judgement
from checkmodel.diagnose.problem import Problem
from checkmodel.diagnose.reduce.recording import Recording
from checkmodel.execution.requests import Outcome
from checkmodel.tensors.protos import pb
from checkmodel.values.results import Culprit, NodeError

Way = Literal["unsteady", "build-failure", "wrong-reference", "narrow-format", "wrong-code", "drift"]


class GuiltyPass(NamedTuple):
    """What the compiler's IR shows."""

    name: str | None
    evidence: str
    before: Snapshot | None = None
    after: Snapshot | None = None
    earlier_runs: int = 0  # of the same pass, which changed the IR too
    stray: str = ""  # what the first wrong IR does out of bounds, if that is the fault

    def found_in(self, trace: Trace) -> dict[str, Snapshot]:
        """Its IR before and after, in the trace of a model that differs from the culprit only in its values."""
        snapshots = trace.snapshots
        if self.after is None:
            return {"before": snapshots[-1]} if snapshots and trace.failed_in == self.name else {}
        runs = [at for at, snapshot in enumerate(snapshots) if snapshot.after == self.after.after]
        if len(runs) <= self.earlier_runs:
            return {}
        at = runs[self.earlier_runs]
        return ({"before": snapshots[at - 1]} if self.before and at else {}) | {"after": snapshots[at]}


@dataclass(eq=False)
class Finding:
    """One culprit, or the failure as a whole."""

    candidate: Candidate
    observation: Observation
    guilt: GuiltyFlags
    judgement: Judgement
    nodes: list[pb.NodeProto] = field(default_factory=list)  # of the site that the candidate shows
    inside: tuple[str, ...] = ()
    fails: Condition | None = None  # what its candidate was reduced to keep doing
    minimal: bool = False
    elsewhere: list[list[pb.NodeProto]] = field(default_factory=list)  # its other sites
    models_differ: bool = False  # the test model is at fault, and no compiler
    replaced: list[str] = field(default_factory=list)  # the operators that the reference's model has there instead
    cures: list[list[str]] | None = None  # sets of passes to turn off; None until they have been sought
    own_cure: list[str] | None = None  # the one that acts in the guilty pass, once that is known
    guilty_pass: GuiltyPass | None = None
    reproducer: str | None = None
    private_data: list[str] = field(default_factory=list)  # in the reproducer

    @property
    def sites(self) -> list[list[pb.NodeProto]]:
        return [self.nodes, *self.elsewhere]

    @property
    def may_have_a_pass(self) -> bool:
        """A pass can also be what makes some nodes round otherwise, but not what gives a device its format."""
        if self.models_differ or self.judgement.kind in ("nondeterministic", "overflow"):
            return False
        is_fault = self.judgement.kind not in ("rounding", "precision-loss")
        return is_fault or (bool(self.nodes) and not self.observation.explained)

    @property
    def best_cure(self) -> list[str]:
        return self.own_cure or next(iter(self.cures or ()), [])

    def blame_absence_of(self, node: pb.NodeProto) -> None:
        evidence = f"The test model lacks {node.name}, and gives what the reference's model gives without that node."
        self.nodes, self.models_differ, self.judgement = [node], True, Judgement("wrong-code", evidence)

    def is_dwarfed_by(self, share: float) -> bool:
        """Whether another site's error is so much larger that the reproducer should show that one."""
        return min(share, 1) > 10 * self.observation.share

    def show(self, candidate: Candidate, seen: Observation, fails: Condition | None, nodes: list[pb.NodeProto]) -> None:
        """Make another of its sites the first."""
        self.elsewhere = [site for site in self.sites if site != nodes]
        self.candidate, self.observation, self.fails, self.nodes = candidate, seen, fails, nodes

    def identity(self) -> object:
        """Equal for two sites of one fault."""
        place = self.cures[0] if self.cures else (sorted({node.op_type for node in self.nodes}), self.replaced)
        return self.judgement.kind, self.observation.signature, self.guilt.flags, self.inside, self.models_differ, place

    def culprit(self) -> Culprit:
        # Two sites may share a node that only the test model has.
        nodes = list({(node.name, node.op_type): node for site in self.sites for node in site}.values())
        backend = self.guilt.backend
        stage = [self.guilty_pass.name] if self.guilty_pass and self.guilty_pass.name else []
        return Culprit(
            nodes=[node.name for node in nodes],
            flags=self._flags(),
            kind=self.judgement.kind,
            minimal=self.minimal,
            reproducer=self.reproducer,
            level=self.guilt.level,
            operators=[node.op_type for node in nodes],
            inside=list(self.inside),
            evidence=self.judgement.evidence,
            passes=list(dict.fromkeys([*stage, *(self.best_cure if self.own_cure is None else self.own_cure)])),
            pass_evidence=self._pass_evidence(),
            cures=[
                shlex.join(backend.flags_to_disable(cure))
                for cure in sorted(self.cures or (), key=lambda cure: cure != self.best_cure)
            ],
            sites=[[node.name for node in site] for site in self.sites] if self.elsewhere else [],
            private_data=self.private_data,
        )

    def _flags(self) -> list[str]:
        """Where flags can name passes, those stand in place of the level that runs them."""
        guilt, backend = self.guilt, self.guilt.backend
        names_passes = backend.disable_flag or registry.is_plugin(type(backend))
        if self.best_cure and self.nodes and names_passes and (guilt.level in guilt.flags or not backend.levels):
            return self.best_cure + [flag for flag in guilt.flags if flag != guilt.level]
        return guilt.flags

    def _pass_evidence(self) -> str:
        clauses = [self.guilty_pass.evidence] if self.guilty_pass else []
        if self.cures == []:
            clauses.append("no pass that can be turned off cures it")
        elif self.cures and self.own_cure == []:
            clauses.append("what cures it only keeps the nodes from reaching that pass as they are")
        elif self.cures and len(self.cures) > 1 and not self.own_cure:
            clauses.append("several passes each cure it when they are turned off, and the likeliest is named")
        return "; ".join(clauses)


@dataclass
class Findings:
    problem: Problem
    overall: Finding
    second_run: Outcome | None = None  # of the suspect, on the same inputs
    is_unsteady: bool = False  # the suspect is wrong in another way on each run
    recording: Recording | None = None
    hang_seconds: float | None = None  # after which a part of a model that hangs is taken to hang too
    found: list[Finding] = field(default_factory=list)
    workaround: str | None = None
    keep_on_cpu: list[str] = field(default_factory=list)
    keep_in_float: list[str] = field(default_factory=list)
    node_errors: list[NodeError] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def culprits(self) -> list[Finding]:
        return self.found or [self.overall]

    @property
    def blame_the_reference(self) -> bool:
        """Whether all that were found do, while the test side is still the suspect."""
        kinds = {finding.judgement.kind for finding in self.found}
        return self.problem.may_swap and kinds == {"reference-wrong"}

    def blame_no_flag(self, minimal: bool = True) -> None:
        self.overall.guilt, self.overall.minimal = GuiltyFlags(self.problem.suspect, None, []), minimal

    def keep_only_those_beside(self, known: list[Finding]) -> bool:
        """Keeps the faults in which no known culprit has a node. False if there are none."""
        named = {name for finding in known for name in finding.culprit().nodes}
        faults = (own for own in self.found if own.judgement.kind not in ("rounding", "precision-loss"))
        self.found[:] = [own for own in faults if named.isdisjoint(own.culprit().nodes)]
        return bool(self.found)

    def merged(self, new: Finding) -> Finding:
        """One that is listed, or the earlier one of which it has now become more sites."""
        first = next(finding for finding in self.found if finding.identity() == new.identity())
        if first is not new:
            self.found.remove(new)
            listed = [[node.name for node in site] for site in first.sites]  # the two models may share a name
            first.elsewhere += [site for site in new.sites if [node.name for node in site] not in listed]
            if first.is_dwarfed_by(new.observation.share):
                first.show(new.candidate, new.observation, new.fails, new.nodes)
                first.judgement = new.judgement
        return first


def whole_failure(experiments: Experiments, problem: Problem) -> Finding:
    """What the check itself saw, with every flag still under suspicion."""
    whole = problem.whole
    seen = experiments.remember(whole, problem.suspect, problem.outcome)
    if problem.other and problem.other_ran and not whole.has_two_models:
        experiments.remember(whole, problem.other, problem.other_outcome)
    found = Finding(whole, seen, GuiltyFlags.all_of(problem.suspect), first_judgement(seen))
    found.models_differ = whole.has_two_models
    return found


def find_flags_of_the_whole(experiments: Experiments, findings: Findings) -> None:
    """That is asked only where no part can stand for the whole model."""
    problem, overall = findings.problem, findings.overall
    if findings.found:
        return
    # Flags are judged as the check judged them; nodes by whether they deviate at all. But a device's format
    # alone may fail the check under any flags, so there a deviation comes first.
    seen = overall.observation
    overall.fails = same_failure_as(seen) if seen.failure or seen.explained else mismatches
    with experiments.calling_it_a_hang_after(findings.hang_seconds if overall.minimal else None):
        overall.guilt = find_flags(experiments, overall.candidate, problem.suspect, problem.other, overall.fails)
