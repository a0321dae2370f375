"""With two models that differ in several places: which of those it takes to mend the suspect's.

A tool may scale or permute a layer's weights, and undo that in a later layer. With a fault between the two, no value
shows that they cancel. But the model is right again once the fault alone has the trusted model's nodes.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from checkmodel.diagnose.experiments.candidates import Build
from checkmodel.diagnose.experiments.runs import Experiments
from checkmodel.diagnose.findings import Finding, Findings
from checkmodel.diagnose.narrow.mixed_model import Mixer
from checkmodel.diagnose.reduce.recording import Recording, Unit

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
    if (needed := next(filter(mends, itertools.islice(subsets, _MOST_TRIED)), None)) is None:
        return
    findings.found[:] = [finding for finding in findings.found if not finding.models_differ or finding.inside]
    for difference in needed:
        findings.found.append(difference.finding)
        findings.merged(difference.finding)
