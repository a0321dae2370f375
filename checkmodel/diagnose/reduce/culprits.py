"""Reducing a failure to its guilty nodes, one culprit after another."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from checkmodel.diagnose.experiments.observations import Condition, as_large_as, deviates, mismatches, same_failure_as
from checkmodel.diagnose.experiments.runs import Experiments
from checkmodel.diagnose.findings import Finding, Findings
from checkmodel.diagnose.guilty_flags import GuiltyFlags, find_flags, is_cheap_to_search
from checkmodel.diagnose.kinds.classify import first_judgement, is_convincing
from checkmodel.diagnose.minimise import minimise
from checkmodel.diagnose.passes.cures import without
from checkmodel.diagnose.reduce import sites
from checkmodel.diagnose.reduce.blame import Blame, judgement_of
from checkmodel.diagnose.reduce.bodies import openings
from checkmodel.diagnose.reduce.recording import Recording, Unit
from checkmodel.diagnose.reduce.splices import Difference
from checkmodel.diagnose.reduce.trivial import trivial_body
from checkmodel.values.text import count

_MOST_CULPRITS, _MOST_FALSE_LEADS = 8, 3
_SHORT_STARTS = (4, 16)


class _Lead(NamedTuple):
    units: list[Unit]
    fails: Condition
    guilt: GuiltyFlags  # under which they fail


class _Followed(NamedTuple):
    settled: list[Unit]  # these need no more searching
    found: list[Finding]
    was_false: bool = False


class CulpritSearch:
    """Nodes are sought first, and flags afterwards, on the few nodes that are left."""

    def __init__(self, experiments: Experiments, findings: Findings) -> None:
        self._experiments, self._findings = experiments, findings
        self.differences: list[Difference] = []  # between two models, outside their bodies

    def run(self, recording: Recording, fails: Condition, guilt: GuiltyFlags) -> list[Finding]:
        """Find culprits until the rest of the graph is sound. They also go into the findings at once."""
        self._experiments.budget.announce("reducing")
        if not (lead := self._first_lead(recording, fails, guilt)):
            return []
        found: list[Finding] = []
        rest, false_leads = recording.units, 0
        while lead:
            followed = self._follow(recording, lead, rest, doubtful=lead.fails is deviates)
            found += followed.found
            false_leads += followed.was_false
            settled = set(followed.settled)
            rest = [unit for unit in rest if unit not in settled]
            lead = self._next_lead(recording, rest) if false_leads < _MOST_FALSE_LEADS else None
            if lead and self._has_enough():
                break
        if not found and self._experiments.observe(recording.candidate(recording.units), guilt.backend).mismatches:
            # No node is clearly wrong alone, so keep what it takes to miss the user's tolerance.
            return self._follow(recording, _Lead(recording.units, mismatches, guilt), [], then=deviates).found
        return found

    def reduce_once(self, recording: Recording, fails: Condition, guilt: GuiltyFlags) -> list[Finding]:
        if not fails(self._experiments.observe(recording.candidate(recording.units), guilt.backend)):
            return []
        return self._follow(recording, _Lead(recording.units, fails, guilt), []).found

    def _has_enough(self) -> bool:
        number = len(self._findings.found)
        if number >= _MOST_CULPRITS:
            self._findings.notes.append(f"the rest of the graph still fails after {_MOST_CULPRITS} culprits")
        elif number and self._experiments.budget.is_half_spent:
            self._findings.notes.append("the rest of the graph still fails; --budget gives the time to search it")
        else:
            return False
        return True

    def _first_lead(self, recording: Recording, fails: Condition, guilt: GuiltyFlags) -> _Lead | None:
        """Where a compile is slow, a fault near the start is found without building the whole graph again."""
        units, observe = recording.units, self._experiments.observe
        starts = [units[:size] for size in _SHORT_STARTS if guilt.backend.has_builds and 2 * size < len(units)]
        if starts and recording.paired and not recording.recorder.has_builds:
            starts.insert(0, self._where_the_models_differ(recording, fails))
        for chosen in (*starts, units):
            candidate = recording.candidate(chosen)
            if chosen and (candidate.expected or chosen is units) and fails(observe(candidate, guilt.backend)):
                return _Lead(chosen, fails, guilt)
        return None

    def _where_the_models_differ(self, recording: Recording, fails: Condition) -> list[Unit]:
        """That needs no compiler, so the recorder can find it."""

        def differ(units: list[Unit]) -> bool:
            candidate = recording.candidate(units)
            return bool(candidate.expected) and fails(self._experiments.observe(candidate, recording.recorder))

        return minimise(recording.units, differ, recording.nearest_first) if differ(recording.units) else []

    def _next_lead(self, recording: Recording, rest: list[Unit]) -> _Lead | None:
        experiments, problem = self._experiments, self._findings.problem
        experiments.budget.announce("looking for another culprit")
        candidate = recording.candidate(rest)
        if not candidate.expected:
            return None
        suspect = problem.suspect
        if not experiments.observe(candidate, suspect).failure:
            # Every node of a converted model deviates, and every one that a simulation takes. That is no lead.
            if recording.is_converted or (plain := experiments.unsimulated(suspect)) is None:
                return None
            suspect = plain
        seen = experiments.observe(candidate, suspect)
        if not (seen.failure or seen.deviates):
            return None
        if seen.failure and (
            seen.failure.unsupported or experiments.observe(candidate.as_trusted(), recording.recorder).failure
        ):
            return None  # the cut is to blame, not the compiler
        fails, guilt = same_failure_as(seen), GuiltyFlags.all_of(suspect)
        if is_cheap_to_search(suspect):
            guilt = find_flags(experiments, candidate, suspect, problem.other, fails)
        return _Lead(rest, fails, guilt)

    def _follow(
        self, recording: Recording, lead: _Lead, rest: list[Unit], doubtful: bool = False, then: Condition | None = None
    ) -> _Followed:
        """One culprit, with its sites among the `rest`. A `doubtful` one is dropped unless it is clearly a fault."""
        experiments, listed, (units, fails, guilt) = self._experiments, self._findings.found, lead
        start, exposed = recording.candidate(units), "edges"
        seen = experiments.observe(start, guilt.backend)
        finding = Finding(start, seen, guilt, first_judgement(seen), recording.nodes_of(units), recording.inside)
        listed.append(finding)
        for stage in filter(None, (lead.fails, then)):
            for expose in ("edges", "ends"):
                if stage(experiments.observe(recording.candidate(units, expose), guilt.backend)):
                    units, fails, exposed = self._shrink(recording, units, expose, stage, finding), stage, expose
        finding.minimal, finding.fails = True, as_large_as(finding.observation, fails)
        blame = Blame(experiments, self._findings.problem, recording, finding)
        if (
            doubtful and not is_convincing(experiments, finding.candidate, finding.observation)
        ) or blame.is_shared_by_both_sides():
            listed.remove(finding)
            return _Followed(units, [], was_false=True)
        if inner := self._look_inside(recording, finding, fails):
            return _Followed(units, inner)
        blame.find_flags()
        if stretch := blame.sound_stretch(units):
            listed.remove(finding)
            return _Followed(stretch, [])
        guilty = blame.name_nodes(units)
        if finding.judgement.kind == "rounding" and len(listed) > 1:
            listed.remove(finding)
            return _Followed(units, [], was_false=True)
        if finding.models_differ and not recording.inside:
            self.differences.append(Difference(replace(finding, elsewhere=[]), units))
        blame.find_cures()
        if finding.may_have_a_pass:
            guilty += self._add_sites(recording, finding, _Lead(units, fails, guilt), guilty, rest, exposed)
        return _Followed(guilty, [self._findings.merged(finding)])

    def _shrink(
        self, recording: Recording, units: list[Unit], expose: str, fails: Condition, finding: Finding
    ) -> list[Unit]:
        def still_fails(chosen: list[Unit]) -> bool:
            candidate = recording.candidate(chosen, expose)
            if not candidate.expected or not fails(seen := self._experiments.observe(candidate, finding.guilt.backend)):
                return False
            if len(nodes := recording.nodes_of(chosen)) <= len(finding.nodes):
                finding.candidate, finding.observation, finding.nodes = candidate, seen, nodes
                self._experiments.budget.announce(f"reducing: {count(len(nodes), 'node')} left")
            return True

        smallest = minimise(units, still_fails, recording.nearest_first)
        finding.nodes = recording.nodes_of(units)
        still_fails(smallest)
        return smallest

    def _add_sites(
        self, recording: Recording, finding: Finding, first: _Lead, guilty: list[Unit], rest: list[Unit], expose: str
    ) -> list[Unit]:
        """Look-alikes that fail, and that the same cure mends. Returns their blamed units."""
        experiments, guilty_build = self._experiments, finding.guilt.backend
        observe = functools.partial(
            sites.observe_sites, experiments, recording, expose=expose, alone=bool(finding.observation.failure)
        )
        cured = without(experiments, guilty_build, finding.cures[0]) if finding.cures else None
        # The lowest level that fails makes the slowest code, and only a cure needs it.
        alike = sites.lookalikes(recording, first.units, guilty, rest)
        seen = observe(sites=alike, backend=guilty_build if cured else first.guilt.backend)
        shares = {site: found.share for site, found in seen if first.fails(found)}
        for site, found in observe(sites=list(shares), backend=cured) if cured else ():
            if found.failure or (first.fails(found) and found.share > shares[site] / 10):
                del shares[site]
        blamed = {site: sites.counterparts(site, first.units, guilty) for site in shares}
        finding.elsewhere += [recording.nodes_of(units) for units in blamed.values()]
        worst = max(shares, key=shares.__getitem__, default=None)
        if worst and finding.is_dwarfed_by(shares[worst]):
            candidate = recording.candidate(worst, expose)
            if first.fails(larger := experiments.observe(candidate, guilty_build)):
                finding.show(candidate, larger, as_large_as(larger, first.fails), recording.nodes_of(blamed[worst]))
                finding.judgement = judgement_of(experiments, self._findings.problem, recording, finding)
        return [unit for units in blamed.values() for unit in units]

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
