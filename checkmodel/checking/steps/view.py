"""The part of a step's outputs that is judged: what is new of a growing state, and nothing of the padding."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from checkmodel.checking.steps import feeds
from checkmodel.checking.trials import Ran
from checkmodel.execution.requests import Outcome
from checkmodel.tensors.dtypes import Array
from checkmodel.tensors.growing import Kept
from checkmodel.tensors.tensor import Tensor, Value, Values, describe
from checkmodel.tolerance.comparison import Compared


class StepView:
    """The old part of a state was judged when it was new. If either side has changed it since, it is new again."""

    def __init__(self, ran: Ran) -> None:
        assert ran.batch.step
        self._ran, self._layout, self._expected = ran, ran.batch.step.chain.layout, ran.reference.outputs[0]
        self._old = {
            name: Kept(ours.axis, min(ours.length, theirs.length))
            for name, ours in ran.reference.kept.items()
            if (theirs := ran.test.kept.get(name)) and self._is_in_place(name, ran.test.outputs[0][name])
        }
        decoder, inputs = self._layout.decoder, ran.batch.inputs[0]
        self._live = feeds.live_slots(decoder, inputs) if decoder and ran.batch.step.chain.course.is_padded else None
        self._real = feeds.real_tokens(decoder, inputs) if decoder and self._live is not None else None

    def _is_in_place(self, name: str, value: Value) -> bool:
        expected = self._expected.get(name)
        return isinstance(value, Tensor) and isinstance(expected, Tensor) and value.shape == expected.shape

    def __call__(self, outputs: Values) -> Values:
        return {name: self._part(name, value) for name, value in outputs.items()}

    def _part(self, name: str, value: Value) -> Value:
        if not (isinstance(value, Tensor) and self._is_in_place(name, value)):
            return value
        if (marks := self._without_padding(name, value)) is not None:
            value = Tensor(value.dtype, value.shape, np.where(marks, value.view(), np.zeros((), value.dtype.storage)))
        return self._old[name].new(value) if name in self._old else value

    def _without_padding(self, name: str, value: Tensor) -> Array | None:
        """It marks the rest, in a shape that broadcasts."""
        decoder, shape = self._layout.decoder, value.shape
        if decoder is None or self._live is None or self._real is None or value.dtype.kind == "string":
            return None
        if name not in self._layout.state:
            marks, axis = self._real, 1
        elif (axis := decoder.caches.get(self._layout.state[name], -1)) > 0:
            marks = self._live
        else:
            return None
        rows = 1 if axis == 3 and len(shape) == 5 else 0  # keys and values may be stacked
        if len(shape) <= axis or (shape[rows], shape[axis]) != marks.shape:
            return None
        return marks.reshape([size if at in (rows, axis) else 1 for at, size in enumerate(shape)])

    def of_both_sides(self) -> Ran:
        def viewed(outcome: Outcome) -> Outcome:
            later = [run._replace(outputs=self(run.outputs)) for run in outcome.later]
            return replace(outcome, outputs=list(map(self, outcome.outputs)), later=later)

        return Ran(self._ran.batch, viewed(self._ran.reference), viewed(self._ran.test), self)

    def in_whole_terms(self, compared: Compared) -> Compared:
        """With its step, and with the shape and the indices of the whole output."""
        result, step = compared.result, self._ran.batch.step
        assert step
        if (old := self._old.get(result.name)) is None:
            return compared.renamed(step=step.number)
        worst = [
            replace(own, index=[int(at) + old.length * (axis == old.axis) for axis, at in enumerate(own.index)])
            for own in result.worst
        ]
        return compared.renamed(step=step.number, worst=worst, type=describe(self._expected[result.name]))
