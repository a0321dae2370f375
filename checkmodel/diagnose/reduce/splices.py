"""With two models that differ in several places: which of those it takes to mend the suspect's.

A tool may scale or permute a layer's weights, and undo that in a later layer. With a fault between the two, no value
shows that they cancel. But the model is right again once the fault alone has the trusted model's nodes.
If the fault is a node that the tool forgot to change with them, nothing mends it, and only the weights show the move.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from checkmodel.diagnose.experiments.candidates import Build
from checkmodel.diagnose.experiments.observations import same_failure_as
from checkmodel.diagnose.experiments.runs import Experiments
from checkmodel.diagnose.findings import Finding, Findings
from checkmodel.diagnose.kinds.classify import Judgement
from checkmodel.diagnose.narrow.mixed_model import Mixer
from checkmodel.diagnose.reduce.changed_nodes import differing_nodes
from checkmodel.diagnose.reduce.moved_weights import move_between
from checkmodel.diagnose.reduce.recording import Recording, Unit
from checkmodel.values.text import listing

_MOST_TRIED = 21  # all ones and twos of six


class Difference(NamedTuple):
    finding: Finding  # as it was before it was merged with others
    units: Sequence[Unit]


def drop_those_that_cancel(
    experiments: Experiments, findings: Findings, recording: Recording, differences: Sequence[Difference]
) -> None:
    if len(differences) < 2 or recording.is_converted:
        return
    experiments.budget.announce("mending the test model")
    whole, mixer = recording.candidate(recording.units), Mixer(recording, recording.units, ())

    def mends(chosen: Sequence[Difference]) -> bool:
        units = frozenset(unit for own in chosen for unit in own.units)
        proto = mixer.with_floats(sorted(units, key=lambda unit: unit.position))
        inputs = {name: recording.values[name] for name in findings.problem.whole.trusted.inputs}
        build = Build(experiments.files.write(proto, whole.suspect.model()), inputs | whole.suspect.inputs)
        seen = experiments.observe(replace(whole, key=(whole.key, units), suspect=build), recording.recorder)
        return not (seen.failure or seen.deviates or seen.mismatches)

    # To mend only one of two that cancel breaks the model, so no bisection would find the set.
    subsets = (own for size in range(1, len(differences)) for own in itertools.combinations(differences, size))
    needed = next(filter(mends, itertools.islice(subsets, _MOST_TRIED)), differences)
    needed = _with_moves_joined(experiments, recording, needed)
    if not needed or {own.finding for own in needed} == {own.finding for own in differences}:
        return
    findings.found[:] = [finding for finding in findings.found if not finding.models_differ or finding.inside]
    for difference in needed:
        findings.found.append(difference.finding)
        findings.merged(difference.finding)


def _with_moves_joined(
    experiments: Experiments, recording: Recording, differences: Sequence[Difference]
) -> list[Difference]:
    """Each stretch from a move to its undoing becomes one difference, in which no node is singled out."""
    moves = {
        own.finding: move_between(*differing_nodes(recording, own.finding.candidate, own.units)) for own in differences
    }
    stretches: list[set[Unit]] = []
    for first, second in itertools.combinations(differences, 2):
        one, other = moves[first.finding], moves[second.finding]
        if one and other and one.may_undo(other) and (stretch := _until_they_meet(recording, first, second)):
            touching = [own for own in stretches if own & stretch]
            stretches = [*(own for own in stretches if own not in touching), stretch.union(*touching)]
    left = list(differences)
    for stretch in stretches:
        if not (within := [own for own in left if not stretch.isdisjoint(own.units)]):
            continue
        units = sorted(stretch.union(*(own.units for own in within)), key=lambda unit: unit.position)
        candidate, finding = recording.candidate(units), within[0].finding
        seen = experiments.observe(candidate, finding.guilt.backend)
        if seen.failure:
            continue
        left = [own for own in left if own not in within]
        if seen.deviates or seen.mismatches:
            moved = listing(node.name for own in within if moves[own.finding] for node in own.finding.nodes)
            evidence = (
                f"Weights are scaled or reordered at {moved}, as if to cancel, but the result differs. "
                "The fault may be a node between them that was not changed to match, and any of these may be innocent."
            )
            joined = replace(finding, candidate=candidate, observation=seen, fails=same_failure_as(seen), minimal=False)
            joined.nodes, joined.judgement = recording.nodes_of(units), Judgement("undetermined", evidence)
            left.append(Difference(joined, units))
            moves[joined] = None
    return sorted(left, key=lambda own: min(unit.position for unit in own.units))


def _until_they_meet(recording: Recording, first: Difference, second: Difference) -> set[Unit]:
    """The units from both up to the first that depends on both, which may be one of them."""
    ones, others = (_reached(own.units, lambda unit: recording.readers_of([unit])) for own in (first, second))
    meeting = min(ones & others, key=lambda unit: unit.position, default=None)
    return (ones | others) & _reached([meeting], recording.writers_of) if meeting else set()


def _reached(start: Sequence[Unit], beside: Callable[[Unit], list[Unit]]) -> set[Unit]:
    found, fresh = set(start), set(start)
    while fresh := {other for unit in fresh for other in beside(unit)} - found:
        found |= fresh
    return found
