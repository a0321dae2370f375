"""From a part that fails and cannot be made smaller, to whom it blames: flags, nodes, a side, and passes."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from checkmodel.diagnose.experiments.questions import Unanswered
from checkmodel.diagnose.experiments.runs import Experiments
from checkmodel.diagnose.findings import Finding
from checkmodel.diagnose.guilty_flags import find_flags
from checkmodel.diagnose.kinds import on_device
from checkmodel.diagnose.kinds.classify import Judgement, classify
from checkmodel.diagnose.passes.cures import CureSearch
from checkmodel.diagnose.problem import Problem
from checkmodel.diagnose.reduce.changed_nodes import changed_nodes, has_fewer_nodes, mending_node, unaligned
from checkmodel.diagnose.reduce.missing_nodes import lacking, missing_node
from checkmodel.diagnose.reduce.neighbours import without_bystanders
from checkmodel.diagnose.reduce.recording import Recording, Unit
from checkmodel.values.text import listing

_FURTHEST_AMENDS = 3  # units after a difference, within which the test model may make up for it


def judgement_of(experiments: Experiments, problem: Problem, recording: Recording, finding: Finding) -> Judgement:
    if finding.observation.explained:
        return on_device.classify(experiments, problem, recording, finding)
    return classify(experiments, problem, finding.candidate, finding.observation, finding.models_differ)


class Blame:
    def __init__(self, experiments: Experiments, problem: Problem, recording: Recording, finding: Finding) -> None:
        assert finding.fails
        self._experiments, self._problem, self._recording, self._finding = experiments, problem, recording, finding
        self._fails = finding.fails

    def is_shared_by_both_sides(self) -> bool:
        """Values that a third backend recorded can show up a fault that is not this check's."""
        other = self._problem.other
        if other is None or other is self._recording.recorder or not self._problem.other_ran:
            return False
        return self._fails(self._experiments.observe(self._finding.candidate.as_trusted(), other))

    def find_flags(self) -> None:
        experiments, finding, recorder = self._experiments, self._finding, self._recording.recorder
        candidate, other = finding.candidate, self._problem.other or recorder
        finding.guilt = guilt = find_flags(experiments, candidate, finding.guilt.backend, other, self._fails)
        finding.observation = experiments.observe(candidate, guilt.backend)
        if candidate.has_two_models:
            is_plain = not guilt.flags and guilt.backend.name == recorder.name
            finding.models_differ = is_plain or self._fails(experiments.observe(candidate, recorder))

    def sound_stretch(self, units: Sequence[Unit]) -> list[Unit]:
        """The units with those after them, if the two models agree again there.

        A tool that moves a scale into a node's weights leaves a value in the same place, which then means another.
        """
        stretch = list(units)
        for _ in range(_FURTHEST_AMENDS if self._finding.models_differ else 0):
            if not (readers := [unit for unit in self._recording.readers_of(stretch) if unit not in stretch]):
                break
            stretch += readers
            seen = self._experiments.observe(self._recording.candidate(stretch), self._recording.recorder)
            if not (seen.failure or seen.deviates or seen.mismatches):
                return stretch
        return []

    def name_nodes(self, units: Sequence[Unit]) -> list[Unit]:
        """Sets the finding's nodes and kind. Returns the units that are blamed."""
        experiments, recording, finding = self._experiments, self._recording, self._finding
        absent = []
        if finding.models_differ:
            may_lack = recording.is_converted or has_fewer_nodes(recording, finding.candidate, units)
            if may_lack and (
                gone := missing_node(experiments, recording, units, finding.candidate, finding.observation)
            ):
                finding.blame_absence_of(gone)
                return list(units)
            changed = changed_nodes(recording, finding.candidate, units)
            absent = [] if changed else lacking(recording, units)
            finding.nodes = changed or absent or finding.nodes
            finding.replaced = [node.op_type for node in lacking(recording, units)]
        finding.judgement = judgement_of(experiments, self._problem, recording, finding)
        is_blamed = finding.models_differ and finding.judgement.kind == "wrong-code"
        if is_blamed and (node := mending_node(experiments, recording, finding.candidate, units)):
            finding.nodes = [node]
        elif is_blamed and (doubt := unaligned(recording, finding.candidate, units)):
            finding.judgement, finding.minimal = doubt, False
        elif is_blamed and absent:
            evidence = f"The test model lacks {listing(node.name for node in absent)}. {finding.judgement.evidence}"
            finding.judgement = Judgement("wrong-code", evidence)
        if finding.models_differ or finding.judgement.kind == "rounding":
            return list(units)
        guilty = without_bystanders(experiments, recording, finding, units)
        finding.nodes = recording.nodes_of(guilty)
        return guilty

    def find_cures(self) -> None:
        finding = self._finding
        if finding.may_have_a_pass:
            with contextlib.suppress(Unanswered):  # the step that names the passes says why
                finding.cures = CureSearch(
                    self._experiments, finding.candidate, finding.guilt.backend, self._fails
                ).find()
