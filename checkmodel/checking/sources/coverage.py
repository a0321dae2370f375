"""Which branches and thresholds of the reference model each input set reaches."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import numpy as np

from checkmodel.checking.evaluators import evaluate, evaluators
from checkmodel.checking.plan.setup import Setup
from checkmodel.graph.model import Model
from checkmodel.graph.rewrite import branch_probe
from checkmodel.graph.writing import write_copy
from checkmodel.system.cleanup import scratch_folder
from checkmodel.tensors.tensor import Values, tensors_in


class Watcher:
    def __init__(self, setup: Setup, probe: Model, goals: list[branch_probe.Goal]) -> None:
        self._setup, self._probe, self.goals = setup, probe, goals
        self._backends = list(evaluators(setup))

    def reached(self, sets: list[Values]) -> list[set[int]] | None:
        """The goals that each set reaches, by their places. None if no backend runs any of the sets."""
        for backend in self._backends if sets else ():
            outcome = evaluate(self._setup, backend, self._probe, sets)
            if any(outcome.outputs):
                self._backends = [backend]
                return [
                    {int(at) for counts in tensors_in(list(values.values())) for at in np.flatnonzero(counts.numbers())}
                    for values in outcome.outputs
                ]
        return None


@contextlib.contextmanager
def watching(setup: Setup) -> Iterator[Watcher | None]:
    """None if the model has nothing to reach."""
    probe = None if setup.model.outline is None else branch_probe.probe_of(setup.model.outline)
    with scratch_folder() as folder:
        yield probe and Watcher(setup, write_copy(probe.proto, setup.model, folder / "probe.onnx"), probe.goals)
