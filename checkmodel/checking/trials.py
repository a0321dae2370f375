"""What passes through the loop of a check."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from checkmodel.checking.steps.chains import Step
from checkmodel.execution.requests import Outcome, part_of
from checkmodel.tensors.tensor import Values, tensors_in
from checkmodel.values.ports import Shape
from checkmodel.values.results import Failure
from checkmodel.values.terms import Role


@dataclass(frozen=True, eq=False)
class Trial:
    """A named input set."""

    name: str
    inputs: Values
    stored: Mapping[Role, Values] = field(default_factory=dict)  # the outputs of a side that does not run
    is_drawn: bool = False  # checkmodel generated its inputs
    is_added: bool = False  # it is neither the user's nor the first drawn one, so a given tolerance may give way
    is_borderline: bool = False  # it is there for a trait such as a wholly masked row, of which NaN may well come
    runs: int = 1  # the least number of times that the test side runs it, since a race shows only now and then
    step: Step | None = None  # if it is one. Its inputs then hold the reference's state, and each side has its own


class Batch(NamedTuple):
    """Trials that go to each side together."""

    trials: Sequence[Trial]
    start: int = 0  # the place of the first among all of the check's
    samples: int = 0  # how many there are in all, if they are a data set's
    is_followed: bool = False  # by steps

    @property
    def inputs(self) -> list[Values]:
        return [trial.inputs for trial in self.trials]

    @property
    def step(self) -> Step | None:
        """A step is a batch of its own, and all those of a chain have its place."""
        return self.trials[0].step if self.trials else None

    @property
    def is_first(self) -> bool:
        return not (self.start or (self.step and self.step.run))

    @property
    def is_last(self) -> bool:
        return self.start + len(self.trials) >= self.samples and not self.is_followed


class Ran(NamedTuple):
    """A batch, and what each side made of it."""

    batch: Batch = Batch(())
    reference: Outcome = Outcome()
    test: Outcome = Outcome()
    view: Callable[[Values], Values] = dict  # what was done to these outputs, to leave the part that is judged

    @property
    def failure(self) -> Failure | None:
        """With its trial's place in the whole check."""
        failure = self.reference.failure or self.test.failure
        if failure and failure.trial is not None and (step := self.batch.step):
            return replace(failure, trial=self.batch.start, step=step.number)
        if failure is None or failure.trial is None or not self.batch.samples:
            return failure
        return replace(failure, trial=self.batch.start + failure.trial, sample=self.batch.trials[failure.trial].name)

    def part(self, start: int, stop: int) -> Ran:
        """These of its trials, which both sides have finished."""
        batch = self.batch._replace(trials=self.batch.trials[start:stop], start=self.batch.start + start)
        return Ran(batch, part_of(self.reference, start, stop), part_of(self.test, start, stop))


def shapes_of(values: Values) -> dict[str, Shape]:
    return {name: next((tensor.shape for tensor in tensors_in(value)), ()) for name, value in values.items()}


def byte_count(values: Values) -> int:
    return sum(tensor.nbytes for tensor in tensors_in(list(values.values())))
