"""Between steps, a side's state stays in its worker. The session has a copy, for the judge and for a new worker."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from checkmodel.execution.requests import Outcome
from checkmodel.tensors.growing import Restorer
from checkmodel.tensors.tensor import Values


class HeldState:
    """Each input set of a request has its own."""

    def __init__(self) -> None:
        self._by_trial: dict[int, Restorer] = defaultdict(Restorer)

    def among(self, trial: int, inputs: Values) -> dict[str, str]:
        """The inputs that are this set's latest outputs, with the names of those."""
        names = {id(tensor): name for name, tensor in self._by_trial[trial].latest.items()}
        return {name: names[id(value)] for name, value in inputs.items() if id(value) in names}

    def restored(self, outcome: Outcome, state: Sequence[str]) -> Outcome:
        """With whole outputs, where the worker has sent only their new parts."""
        later = [
            run._replace(outputs=self._by_trial[run.trial].restored(run.outputs, state, is_latest=False))
            for run in outcome.later
        ]
        outputs = [self._by_trial[trial].restored(own, state) for trial, own in enumerate(outcome.outputs)]
        return replace(outcome, outputs=outputs, later=later)
