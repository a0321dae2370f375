"""The side of a callable that is given as `golden`."""

from __future__ import annotations

from checkmodel.checking.plan.plan import Plan
from checkmodel.checking.sides.function import Framework
from checkmodel.checking.sides.side import Side
from checkmodel.checking.trials import Batch
from checkmodel.execution.requests import Outcome
from checkmodel.tensors.tensor import Values
from checkmodel.values.results import SideSummary


class CallableSide(Side):
    def __init__(self, plan: Plan) -> None:
        super().__init__("reference")
        self._framework = Framework(plan.case.golden, plan.signature, plan.case.cast_io, plan.layout)

    def summary(self) -> SideSummary:
        return self._framework.side

    def _run(self, batch: Batch, tried: Outcome | None) -> Outcome:
        return tried or self._framework.run(batch.inputs)

    def _try(self, sets: list[Values]) -> Outcome:
        return self._framework.run(sets, keep_going=True)
