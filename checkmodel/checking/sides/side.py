"""What the loop asks of a side."""

from __future__ import annotations

import abc
from dataclasses import replace

from checkmodel.checking.sides.remarks import Remarks
from checkmodel.checking.steps.chains import Step
from checkmodel.checking.trials import Batch
from checkmodel.execution.requests import Outcome
from checkmodel.system.background import Background
from checkmodel.tensors.growing import kept_of
from checkmodel.tensors.tensor import Values
from checkmodel.values.results import Notice, SideSummary
from checkmodel.values.terms import Role


class Side(abc.ABC):
    is_computed = True  # outputs that the user supplied may be empty or all NaN, and still prove something
    runs_beside_another = False  # whether it is worth a thread of its own, and may have one
    device: str | None = None  # that has to get a node
    no_diagnosis = ""  # why its failure is no compiler's

    def __init__(self, role: Role) -> None:
        self.role = role
        self.warnings: list[Notice] = []
        self._remarks = Remarks(role)
        self._tried: tuple[list[Values], Outcome] | None = None
        self._state: Values = {}

    def run(self, batch: Batch) -> Outcome:
        """It stops at the first trial that fails."""
        tried, self._tried = self._tried, None
        is_known = tried is not None and not tried[1].rejected and _are_the_same(tried[0], batch.inputs)
        if batch.step:
            outcome = self._step(batch, batch.step)
        else:
            outcome = self._run(batch, tried[1] if tried and is_known else None)
        self.warnings += [notice for notice in outcome.warnings if notice not in self.warnings]
        self._remarks.add(batch, outcome.remarks)
        return outcome

    def notices(self) -> list[Notice]:
        """Its warnings, and those that its runs give rise to."""
        return [*self.warnings, *self._remarks.notices()]

    def _step(self, batch: Batch, step: Step) -> Outcome:
        """On its own state, so that it drifts as it would in production."""
        trial, layout = batch.trials[0], step.chain.layout
        state = self._state if step.run else step.chain.start
        outcome = self._run(batch._replace(trials=[replace(trial, inputs=trial.inputs | state)]), None)
        outputs = next(iter(outcome.outputs), {})
        self._state = layout.next_state(state, outputs)
        grown = {name: kept for name, fed in layout.state.items() if (kept := kept_of(state[fed], outputs.get(name)))}
        return replace(outcome, kept=grown)

    def start_loading(self, after: Background[Outcome] | None = None) -> Background[Outcome] | None:
        """It may get ready while the source is still choosing. Loading takes most memory, so the sides take turns."""
        return None

    def finished(self) -> Outcome:
        """While a batch runs, or after it has failed: the outputs of as many of its first trials as there are."""
        return Outcome()

    def try_out(self, sets: list[Values]) -> Outcome:
        """For a source that asks which inputs are valid. If it then gives these very sets, they need not run again."""
        if self._tried is None or not _are_the_same(self._tried[0], sets):
            self._tried = sets, self._try(sets)
        return self._tried[1]

    def paired(self, expected: Values, outputs: Values) -> Values:
        """Its outputs, in the names and types of the reference's."""
        return outputs

    @abc.abstractmethod
    def summary(self) -> SideSummary:
        """Of all that it has run."""

    @abc.abstractmethod
    def _run(self, batch: Batch, tried: Outcome | None) -> Outcome:
        """`tried` is what `try_out` has already made of the batch."""

    def _try(self, sets: list[Values]) -> Outcome:
        """It goes on past a set that fails."""
        raise NotImplementedError("stored outputs are of their own inputs")


def _are_the_same(first: list[Values], second: list[Values]) -> bool:
    return list(map(id, first)) == list(map(id, second))
