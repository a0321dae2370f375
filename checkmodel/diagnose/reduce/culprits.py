"""Reducing a failure to its guilty nodes, one culprit after another."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence

from checkmodel.backends.api import Backend
from checkmodel.diagnose import format_kinds
from checkmodel.diagnose.experiments import Experiments
from checkmodel.diagnose.findings import Finding, Findings
from checkmodel.diagnose.flag_search import GuiltyFlags, find_flags
from checkmodel.diagnose.kinds import Judgement, classify, first_judgement, is_convincing
from checkmodel.diagnose.minimise import minimise
from checkmodel.diagnose.observations import Condition, deviates, mismatches, same_failure_as
from checkmodel.diagnose.reduce.bodies import openings
from checkmodel.diagnose.reduce.changed_nodes import changed_nodes
from checkmodel.diagnose.reduce.recording import Recording, Unit
from checkmodel.diagnose.reduce.trivial import trivial_body
from checkmodel.values.text import count

_MOST_CULPRITS, _MOST_FALSE_LEADS = 8, 3


class CulpritSearch:
    def __init__(self, experiments: Experiments, findings: Findings, trusted: Backend) -> None:
        self._experiments, self._findings = experiments, findings
        self._suspect, self._trusted = findings.problem.suspect, trusted

    def run(self, recording: Recording, fails: Condition, guilt: GuiltyFlags) -> list[Finding]:
        """Find culprits until the rest of the graph is sound. They also go into the findings at once."""
        whole = recording.candidate(recording.units)
        if not recording.units or not fails(self._experiments.observe(whole, guilt.backend)):
            return []
        found: list[Finding] = []
        rest, lead, false_leads = recording.units, (fails, guilt), 0
        while false_leads < _MOST_FALSE_LEADS:
            units, more = self._culprit(recording, rest, [lead[0]], lead[1], doubtful=lead[0] is deviates)
            found += more
            if not more:
                false_leads += 1
            taken = set(units)
            rest = [unit for unit in rest if unit not in taken]
            next_lead = self._next_lead(recording, rest)
            if next_lead and len(self._findings.found) >= _MOST_CULPRITS:
                self._findings.notes.append(f"the rest of the graph still fails after {_MOST_CULPRITS} culprits")
            if not next_lead or len(self._findings.found) >= _MOST_CULPRITS:
                break
            lead = next_lead
        if not found and self._experiments.observe(whole, guilt.backend).mismatches:
            # No node is clearly wrong alone, so keep what it takes to miss the user's tolerance.
            found = self._culprit(recording, recording.units, [mismatches, deviates], guilt, False)[1]
        return found

    def classify(self, recording: Recording, finding: Finding, models_differ: bool = False) -> Judgement:
        if finding.observation.explained:
            return format_kinds.classify(self._experiments, self._findings.problem, recording, finding)
        return classify(self._experiments, finding.candidate, finding.observation, models_differ)

    def _next_lead(self, recording: Recording, rest: Sequence[Unit]) -> tuple[Condition, GuiltyFlags] | None:
        experiments = self._experiments
        experiments.announce("looking for another culprit")
        candidate = recording.candidate(rest)
        seen = experiments.observe(candidate, self._suspect) if candidate.expected else None
        if seen is None or not (seen.failure or seen.deviates):
            return None
        if seen.failure and (
            seen.failure.unsupported
            or experiments.run(self._trusted, candidate.trusted.model(), [candidate.trusted.inputs]).failure
        ):
            return None  # the cut is to blame, not the compiler
        return same_failure_as(seen), find_flags(
            experiments, candidate, self._suspect, self._trusted, same_failure_as(seen)
        )

    def _culprit(
        self, recording: Recording, units: list[Unit], stages: Sequence[Condition], guilt: GuiltyFlags, doubtful: bool
    ) -> tuple[list[Unit], list[Finding]]:
        """One culprit's units and findings. A `doubtful` one is dropped unless it is clearly a fault."""
        experiments, listed = self._experiments, self._findings.found
        start = recording.candidate(units)
        seen = experiments.observe(start, guilt.backend)
        finding = Finding(start, seen, guilt, first_judgement(seen), recording.nodes_of(units), recording.inside)
        listed.append(finding)
        fails = stages[0]
        for stage in stages:
            for expose in ("edges", "ends"):
                if stage(experiments.observe(recording.candidate(units, expose), guilt.backend)):
                    units, fails = self._shrink(recording, units, expose, stage, finding), stage
        finding.minimal, finding.fails = True, fails
        if doubtful and not is_convincing(finding.candidate, finding.observation):
            listed.remove(finding)
            return units, []
        if inner := self._look_inside(recording, finding, fails):
            return units, inner
        models_differ = recording.paired and not guilt.flags and guilt.backend.name == self._trusted.name
        if models_differ:
            finding.nodes = changed_nodes(finding.candidate, finding.nodes)
        finding.judgement = self.classify(recording, finding, models_differ)
        if finding.judgement.kind == "rounding" and len(listed) > 1:
            listed.remove(finding)
            return units, []
        return units, [finding]

    def _shrink(
        self, recording: Recording, units: list[Unit], expose: str, fails: Condition, finding: Finding
    ) -> list[Unit]:
        def still_fails(chosen: list[Unit]) -> bool:
            candidate = recording.candidate(chosen, expose)
            if not candidate.expected or not fails(seen := self._experiments.observe(candidate, finding.guilt.backend)):
                return False
            if len(nodes := recording.nodes_of(chosen)) <= len(finding.nodes):
                finding.candidate, finding.observation, finding.nodes = candidate, seen, nodes
                self._experiments.announce(f"reducing: {count(len(nodes), 'node')} left")
            return True

        smallest = minimise(units, still_fails, recording.nearest_first)
        finding.nodes = recording.nodes_of(units)
        still_fails(smallest)
        return smallest

    def _look_inside(self, recording: Recording, finding: Finding, fails: Condition) -> list[Finding]:
        listed = self._findings.found
        for inner in self._failing_insides(recording, finding, fails):
            listed.remove(finding)
            if found := self.run(inner, fails, finding.guilt):
                return found
            listed.append(finding)
        finding.minimal = True
        return []

    def _failing_insides(self, outer: Recording, finding: Finding, fails: Condition) -> Iterator[Recording]:
        experiments, backend = self._experiments, finding.guilt.backend

        def whole_fails(recording: Recording) -> bool:
            return fails(experiments.observe(recording.candidate(recording.units), backend))

        @functools.cache
        def bodies_work() -> bool:
            trivial = trivial_body(outer)
            return trivial is not None and not fails(experiments.observe(trivial, backend))

        for node in () if outer.in_body else finding.nodes:  # an enclosed candidate holds no node of its own to open
            for inner, body_values in openings(outer, finding.candidate, node):
                finding.minimal = False
                if whole_fails(inner):
                    yield inner
                # Some faults change, or vanish, when their nodes leave the body.
                elif body_values and whole_fails(enclosed := inner.enclosing(body_values)) and bodies_work():
                    yield enclosed
