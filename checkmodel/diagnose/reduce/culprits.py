"""Reducing a failure to its guilty nodes, one culprit after another."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence

from checkmodel.backends.api import Backend
from checkmodel.diagnose import symptoms
from checkmodel.diagnose.experiments import Lab
from checkmodel.diagnose.findings import Finding, Findings
from checkmodel.diagnose.kinds import classify, is_convincing, provisional_kind
from checkmodel.diagnose.minimise import minimise
from checkmodel.diagnose.reduce.bodies import openings
from checkmodel.diagnose.reduce.changed_nodes import changed_nodes
from checkmodel.diagnose.reduce.recording import Specimen, Unit
from checkmodel.diagnose.reduce.trivial import idle_body
from checkmodel.diagnose.steps.flags import Guilt, find_flags, find_passes
from checkmodel.diagnose.symptoms import Observation, Symptom
from checkmodel.values.text import count

_MOST_CULPRITS, _MOST_FALSE_LEADS = 8, 3


def symptom_of(observation: Observation) -> Symptom:
    if observation.failure:
        return symptoms.fails_like(observation)
    return symptoms.deviates if observation.deviates else symptoms.mismatches


class Hunt:
    def __init__(self, lab: Lab, findings: Findings, suspect: Backend, trusted: Backend) -> None:
        self._lab, self._findings, self._suspect, self._trusted = lab, findings, suspect, trusted

    def run(self, specimen: Specimen, symptom: Symptom, guilt: Guilt) -> list[Finding]:
        """Find culprits until the rest of the graph is sound. They also go into the findings at once."""
        whole = specimen.piece(specimen.units)
        if not specimen.units or not symptom(self._lab.observe(whole, guilt.backend)):
            return []
        found: list[Finding] = []
        rest, lead, false_leads = specimen.units, (symptom, guilt), 0
        while false_leads < _MOST_FALSE_LEADS:
            units, more = self._culprit(specimen, rest, [lead[0]], lead[1], doubtful=lead[0] is symptoms.deviates)
            found += more
            false_leads += not more
            taken = set(units)
            rest = [unit for unit in rest if unit not in taken]
            next_lead = self._next_lead(specimen, rest)
            if next_lead and len(self._findings.found) >= _MOST_CULPRITS:
                self._findings.notes.append(f"the rest of the graph still fails after {_MOST_CULPRITS} culprits")
            if not next_lead or len(self._findings.found) >= _MOST_CULPRITS:
                break
            lead = next_lead
        if not found and self._lab.observe(whole, guilt.backend).mismatches:
            # No node is clearly wrong alone, so keep what it takes to miss the user's tolerance.
            found = self._culprit(specimen, specimen.units, [symptoms.mismatches, symptoms.deviates], guilt, False)[1]
        return found

    def _next_lead(self, specimen: Specimen, rest: Sequence[Unit]) -> tuple[Symptom, Guilt] | None:
        lab = self._lab
        lab.step("looking for another culprit")
        piece = specimen.piece(rest)
        seen = lab.observe(piece, self._suspect) if piece.expected else None
        if seen is None or not (seen.failure or seen.deviates):
            return None
        if seen.failure and (
            seen.failure.unsupported or lab.run(self._trusted, piece.trusted.model(), [piece.trusted.inputs]).failure
        ):
            return None  # the cut is to blame, not the compiler
        return symptom_of(seen), find_flags(lab, piece, self._suspect, self._trusted, symptom_of(seen))

    def _culprit(
        self, specimen: Specimen, units: list[Unit], stages: Sequence[Symptom], guilt: Guilt, doubtful: bool
    ) -> tuple[list[Unit], list[Finding]]:
        """One culprit's units and findings. A `doubtful` one is dropped unless it is clearly a fault."""
        lab, listed = self._lab, self._findings.found
        start = specimen.piece(units)
        seen = lab.observe(start, guilt.backend)
        finding = Finding(start, seen, guilt, provisional_kind(seen), specimen.nodes_of(units), specimen.inside)
        listed.append(finding)
        symptom = stages[0]
        for stage in stages:
            for expose in ("edges", "ends"):
                if stage(lab.observe(specimen.piece(units, expose), guilt.backend)):
                    units, symptom = self._shrink(specimen, units, expose, stage, finding), stage
        finding.minimal = True
        if doubtful and not is_convincing(finding.piece, finding.observation):
            listed.remove(finding)
            return units, []
        if inner := self._look_inside(specimen, finding, symptom):
            return units, inner
        models_differ = specimen.paired and not guilt.flags and guilt.backend.name == self._trusted.name
        if models_differ:
            finding.nodes = changed_nodes(finding.piece, finding.nodes)
        if guilt.level and guilt.level in guilt.flags:
            finding.passes = find_passes(lab, finding.piece, guilt.backend, symptom)
        finding.kind = classify(lab, finding.piece, finding.observation, models_differ)
        if finding.kind.name == "rounding" and len(listed) > 1:
            listed.remove(finding)
            return units, []
        return units, [finding]

    def _shrink(
        self, specimen: Specimen, units: list[Unit], expose: str, symptom: Symptom, finding: Finding
    ) -> list[Unit]:
        def fails(chosen: list[Unit]) -> bool:
            piece = specimen.piece(chosen, expose)
            if not piece.expected or not symptom(seen := self._lab.observe(piece, finding.guilt.backend)):
                return False
            if len(nodes := specimen.nodes_of(chosen)) <= len(finding.nodes):
                finding.piece, finding.observation, finding.nodes = piece, seen, nodes
                self._lab.step(f"reducing: {count(len(nodes), 'node')} left")
            return True

        smallest = minimise(units, fails, specimen.nearest_first)
        finding.nodes = specimen.nodes_of(units)
        fails(smallest)
        return smallest

    def _look_inside(self, specimen: Specimen, finding: Finding, symptom: Symptom) -> list[Finding]:
        listed = self._findings.found
        for inner in self._failing_insides(specimen, finding, symptom):
            listed.remove(finding)
            if found := self.run(inner, symptom, finding.guilt):
                return found
            listed.append(finding)
        finding.minimal = True
        return []

    def _failing_insides(self, outer: Specimen, finding: Finding, symptom: Symptom) -> Iterator[Specimen]:
        lab, backend = self._lab, finding.guilt.backend

        def fails(specimen: Specimen) -> bool:
            return symptom(lab.observe(specimen.piece(specimen.units), backend))

        @functools.cache
        def bodies_work() -> bool:
            idle = idle_body(lab, outer)
            return idle is not None and not symptom(lab.observe(idle, backend))

        for node in () if outer.in_body else finding.nodes:  # an enclosed piece holds no node of its own to open
            for inner, body_values in openings(lab, outer, finding.piece, node):
                finding.minimal = False
                if fails(inner):
                    yield inner
                # Some faults change, or vanish, when their nodes leave the body.
                elif body_values and fails(enclosed := inner.enclosing(body_values)) and bodies_work():
                    yield enclosed
