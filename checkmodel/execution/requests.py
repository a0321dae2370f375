"""What is asked of a side, and what comes of it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from checkmodel.backends.api import Backend, Reading
from checkmodel.backends.traces import Snapshot
from checkmodel.execution.cache import Cache
from checkmodel.graph.model import Model
from checkmodel.tensors.growing import Kept
from checkmodel.tensors.tensor import Values
from checkmodel.values.memory import Guards
from checkmodel.values.results import Accelerator, Failure, Notice, Timing
from checkmodel.values.terms import Role


class Caches(NamedTuple):
    main: Cache  # for digests and outputs
    builds: Cache
    temporary: Cache  # it ends with the run, so it can take the work of a compiler that might change unseen


@dataclass(frozen=True)
class Request:
    """One model, to be built by one backend."""

    side: Role
    backend: Backend
    model: Model
    timeout: float
    caches: Caches
    compiler_id: str | None = None  # by which the user vouches for what is behind a wrapper
    resume: Snapshot | None = None  # IR of the model, from which to finish the build


class Pace(NamedTuple):
    """For a check's input sets, whose outputs are wanted as they come. A failure then costs none of those before it."""

    on_finished: Callable[[list[LaterRun], Accelerator | None], None]  # any thread may call it
    is_in_order: bool = False  # they must run once, one after the other, in one loaded build
    most_runs: int | None = None  # of each set but the first
    least_runs: Mapping[int, int] = {}  # by trial


class Runs(NamedTuple):
    """Input sets, and how to run them."""

    inputs: Sequence[Values]
    keep_going: bool = False  # past an input set that fails
    reuse_outputs: bool = False
    warmup: int = 0  # runs of each input set before the timed ones
    timed: int = 1
    pace: Pace | None = None
    guards: Guards | None = None  # a backend that cannot be guarded runs without
    state: Sequence[str] = ()  # outputs that the worker holds on to, since the next request will feed them back

    @property
    def of_each(self) -> int:
        return self.warmup + self.timed

    def of_set(self, trial: int) -> int:
        if not (trial and self.pace):
            return self.of_each
        return max(min(self.of_each, self.pace.most_runs or self.of_each), self.pace.least_runs.get(trial, 1))


@dataclass(frozen=True)
class SetRemark:
    """What a loader had to say of one input set."""

    trial: int
    code: str
    message: str
    is_doubt: bool


class LaterRun(NamedTuple):
    """One whose outputs are not those of any earlier run of its input set."""

    trial: int
    run: int
    outputs: Values


@dataclass(frozen=True)
class Outcome:
    outputs: list[Values] = field(default_factory=list)
    failure: Failure | None = None
    reading: Reading = field(default_factory=Reading)  # what the backend makes of the failure's words
    accelerator: Accelerator | None = None
    warnings: list[Notice] = field(default_factory=list)
    answer: Any = None  # to a question other than the outputs
    identity: str | None = None
    cached: bool = False
    seconds: float = 0.0
    rejected: dict[int, str] = field(default_factory=dict)  # with `keep_going`: why these sets have no outputs
    later: list[LaterRun] = field(default_factory=list)
    remarks: list[SetRemark] = field(default_factory=list)
    timing: Timing | None = None
    precision: dict[str, str] = field(default_factory=dict)
    kept: Mapping[str, Kept] = field(default_factory=dict)  # in a step, what is old of the state that has grown


def part_of(outcome: Outcome, start: int, stop: int) -> Outcome:
    """What it has of these input sets, which count from 0 again."""
    later = [run._replace(trial=run.trial - start) for run in outcome.later if start <= run.trial < stop]
    return replace(outcome, outputs=outcome.outputs[start:stop], later=later, failure=None)


def as_of_run(outcome: Outcome, run: int) -> Outcome:
    """With each input set's latest outputs up to that run of it."""
    latest = {later.trial: later.outputs for later in outcome.later if later.run <= run}
    return replace(outcome, outputs=[latest.get(trial, first) for trial, first in enumerate(outcome.outputs)], later=[])
