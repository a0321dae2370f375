"""What the loop asks of a source of trials, and the simplest one."""

from __future__ import annotations

import abc
from collections.abc import Mapping, Sequence

from checkmodel.checking.sides.side import Side
from checkmodel.checking.trials import Batch, Ran, Trial
from checkmodel.tensors.tensor import Values, describe
from checkmodel.values.results import InputSet, InputSummary, Notice


class Source(abc.ABC):
    data_set: str | None = None  # its name, if the trials are samples that are judged together
    has_several = False  # whether more trials than `first` are stored
    is_thorough = False  # whether the tolerance is measured unless one is given
    tries_inputs = False  # whether it takes a while over its first batch
    no_diagnosis = ""  # why the reference's failure is no compiler's

    def __init__(self, first: Trial, warnings: Sequence[Notice] = ()) -> None:
        self.first, self.warnings = first, list(warnings)
        self.origins: Mapping[str, str] = {}  # of the first trial's inputs, unless they were given
        self.input_sets: list[InputSet] = []
        self.reached: list[str] = []
        self.not_reached: list[str] = []
        self.left_out: list[str] = []  # what is not reached, as is known from the start
        self.state: Mapping[str, str] = {}  # the outputs that it feeds back

    @abc.abstractmethod
    def next_batch(self, reference: Side) -> Batch | None:
        """It may try inputs out on the reference. A batch that starts at 0 again replaces one that failed."""

    def review(self, ran: Ran) -> Ran:
        """Told what became of each batch, it may add what it knows of a failure."""
        return ran

    def describe_inputs(self) -> list[InputSummary]:
        return describe_inputs(self.first.inputs, self.origins)


class GivenSource(Source):
    """A few trials that are at hand."""

    def __init__(self, trials: Sequence[Trial], warnings: Sequence[Notice] = (), samples: bool = False) -> None:
        """With `samples`, reports call the trials by their names."""
        super().__init__(trials[0], warnings)
        self.has_several = len(trials) > 1
        self._batches = iter([Batch(trials, samples=len(trials) if samples else 0)])

    def next_batch(self, reference: Side) -> Batch | None:
        return next(self._batches, None)


def describe_inputs(inputs: Values, origins: Mapping[str, str]) -> list[InputSummary]:
    return [InputSummary(name, describe(value), origins.get(name, "given")) for name, value in inputs.items()]
