"""Sides that compute nothing, because their outputs are at hand."""

from __future__ import annotations

from checkmodel.checking.sides.side import Side
from checkmodel.checking.trials import Batch
from checkmodel.execution.requests import Outcome
from checkmodel.values.results import SideSummary
from checkmodel.values.terms import Role


class StoredSide(Side):
    """Each trial brings its outputs: a golden's, a saved reference's, or those of a file for `compare`."""

    def __init__(self, role: Role, summary: SideSummary, is_computed: bool) -> None:
        super().__init__(role)
        self._summary, self.is_computed = summary, is_computed

    def summary(self) -> SideSummary:
        return self._summary

    def _run(self, batch: Batch, tried: Outcome | None) -> Outcome:
        placed = self._summary.accelerator if self._summary.device_format else None
        return Outcome([trial.stored[self.role] for trial in batch.trials], accelerator=placed)


class ReplayedSide(StoredSide):
    """It has run before, so that one run can be judged by several yardsticks, or against several others."""

    def __init__(self, role: Role, outcome: Outcome) -> None:
        super().__init__(role, SideSummary("replayed"), is_computed=False)
        self._outcome = outcome

    def _run(self, batch: Batch, tried: Outcome | None) -> Outcome:
        return self._outcome
