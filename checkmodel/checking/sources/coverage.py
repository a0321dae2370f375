"""Which branches and thresholds of the reference model each input set reaches."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import numpy as np

from checkmodel.checking.evaluators import evaluate, evaluators
from checkmodel.checking.plan.setup import Setup
from checkmodel.checking.trials import Trial
from checkmodel.graph.model import Model
from checkmodel.graph.rewrite import branch_probe
from checkmodel.graph.writing import write_copy
from checkmodel.system.cleanup import scratch_folder
from checkmodel.tensors.tensor import tensors_in


class Watcher:
    def __init__(self, setup: Setup, probe: Model, goals: list[branch_probe.Goal]) -> None:
        self._setup, self._probe, self.goals = setup, probe, goals
        self._backends = list(evaluators(setup))
        self._reached: dict[str, set[int]] = {}  # by the name of a set
        self._has_seen = False

    def missed_by(self, trials: list[Trial]) -> set[int] | None:
        """The places of the goals that no set reaches. None if no backend runs any set."""
        missing = set(range(len(self.goals))).difference(*self.reached(trials))
        return missing if self._has_seen else None

    def reached(self, trials: list[Trial]) -> list[set[int]]:
        """The places of the goals that each set reaches. A set runs only once."""
        new = [trial for trial in trials if trial.name not in self._reached]
        self._reached.update((trial.name, set()) for trial in new)
        for backend in self._backends if new else ():
            outcome = evaluate(self._setup, backend, self._probe, [trial.inputs for trial in new])
            if any(outcome.outputs):
                self._backends, self._has_seen = [backend], True
                for trial, values in zip(new, outcome.outputs, strict=True):
                    for counts in tensors_in(list(values.values())):
                        self._reached[trial.name].update(np.flatnonzero(counts.numbers()).tolist())
                break
        return [self._reached[trial.name] for trial in trials]


@contextlib.contextmanager
def watching(setup: Setup) -> Iterator[Watcher | None]:
    """None if the model has nothing to reach."""
    probe = None if setup.model.outline is None else branch_probe.probe_of(setup.model.outline)
    with scratch_folder() as folder:
        yield probe and Watcher(setup, write_copy(probe.proto, setup.model, folder / "probe.onnx"), probe.goals)
