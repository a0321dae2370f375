"""Judging IR by what the backend's interpreter makes of it. That takes no build that is right."""

from __future__ import annotations

import time

import numpy as np

from checkmodel.backends import registry
from checkmodel.backends.traces import Interpretation, Snapshot
from checkmodel.diagnose.experiments.observations import Condition, agree
from checkmodel.diagnose.experiments.runs import Experiments
from checkmodel.diagnose.findings import Finding
from checkmodel.execution.requests import Outcome
from checkmodel.tensors.tensor import Tensor, Values
from checkmodel.values.errors import StageFailure
from checkmodel.values.results import Failure

_MOST_SECONDS, _SHARE_OF_BUDGET = 60, 0.1  # for all of one culprit's IR


def is_the_builds_fault(experiments: Experiments, finding: Finding, fails: Condition, outputs: Values) -> bool | None:
    """IR is wrong only if it gives the build's own wrong values. Any other result may be a misreading of it."""
    candidate, first = finding.candidate, finding.observation
    seen = experiments.judge(candidate, Outcome([outputs]))
    if not (seen.deviates if first.failure else fails(seen)):
        return False
    return True if not first.failure and agree(first.outputs, seen.outputs, candidate.tight) else None


class Interpreted:
    def __init__(self, experiments: Experiments, finding: Finding, fails: Condition) -> None:
        self._experiments, self._finding, self._fails = experiments, finding, fails
        self._seconds = min(_MOST_SECONDS, _SHARE_OF_BUDGET * experiments.budget.seconds)
        self.obstacles: dict[Snapshot, str] = {}  # why it could not be judged
        self.misuses: dict[Snapshot | None, tuple[str, bool]] = {}  # what it does to memory, and whether out of bounds

    def is_wrong(self, snapshot: Snapshot) -> bool | None:
        candidate, failure = self._finding.candidate, self._finding.observation.failure
        found = self._interpretation(snapshot)
        if found is None or len(found.outputs) != len(candidate.expected):
            return None
        if failure and (found.strays or found.cause):
            return self._explains(snapshot, found, failure)
        outputs: Values = dict(zip(candidate.expected, found.outputs, strict=True))
        if not found.cause:
            verdict = is_the_builds_fault(self._experiments, self._finding, self._fails, outputs)
            # A stray write lands somewhere in the real build, so right values here clear nothing.
            return None if verdict is False and "write" in found.strays else verdict
        # What is undefined here may be anything in the build. All else has to be the same.
        built = self._finding.observation.outputs
        for (name, own), marks in zip(list(outputs.items()), found.undefined, strict=True):
            if isinstance(own, Tensor) and isinstance(other := built.get(name), Tensor) and own.shape == other.shape:
                outputs[name] = Tensor(own.dtype, own.shape, np.where(marks, other.stored(), own.stored()))
        if not is_the_builds_fault(self._experiments, self._finding, self._fails, outputs):
            return None
        self.misuses[snapshot] = found.cause, found.is_out_of_bounds
        return True

    def _interpretation(self, snapshot: Snapshot) -> Interpretation | None:
        backend, budget, started = self._finding.guilt.backend, self._experiments.budget, time.monotonic()
        budget.require_time()
        try:
            with registry.calling(type(backend)):
                seconds = min(self._seconds, budget.runner.deadline - started)
                return backend.interpret(snapshot, self._finding.candidate.suspect.inputs, seconds)
        except StageFailure as obstacle:
            self.obstacles[snapshot] = str(obstacle)
            return None
        finally:
            self._seconds -= time.monotonic() - started

    def _explains(self, snapshot: Snapshot, found: Interpretation, failure: Failure) -> bool | None:
        """A guard meets any stray access. A crash is put down only to a write, or to a read that spoils an output."""
        if failure.memory:
            misuse = found.strays.get(failure.memory.access)
        else:
            misuse = found.strays.get("write") or (found.cause if found.is_out_of_bounds else None)
        if not misuse or failure.stage != "run" or failure.symptom not in ("memory", "crash"):
            return None
        self.misuses[snapshot] = misuse, True
        return True
