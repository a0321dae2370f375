"""The one way in which anything is compiled and run."""

from __future__ import annotations

import contextlib
import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

from checkmodel.backends import registry
from checkmodel.backends.api import Backend, Job, Reading
from checkmodel.execution.cache import Cache
from checkmodel.execution.input_sets import LaterRun, run_sets
from checkmodel.execution.job import LocalJob, Request
from checkmodel.execution.processes import Processes
from checkmodel.system.child import POLL_SECONDS
from checkmodel.system.cleanup import scratch_place
from checkmodel.tensors.tensor import Values
from checkmodel.values.errors import StageFailure, UsageError
from checkmodel.values.results import Accelerator, Failure, Notice, Timing

_Result = TypeVar("_Result")
Progress = Callable[[str, str], None]  # a task and its step; an empty step ends the task


def no_progress(task: str, step: str) -> None:
    """For callers that print nothing."""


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
    timing: Timing | None = None
    precision: dict[str, str] = field(default_factory=dict)


class Runner:
    def __init__(
        self, processes: Processes, progress: Progress = no_progress, shared_cache: Cache | None = None
    ) -> None:
        """`shared_cache` is a temporary one, for the checks of this run that may not use the real one."""
        self.processes, self.progress, self.shared_cache = processes, progress, shared_cache
        self.deadline = math.inf  # by the monotonic clock; whatever runs then times out

    def quiet(self) -> Runner:
        """One that reports no progress, with the same processes and deadline."""
        return self.reporting_to(no_progress)

    def reporting_to(self, progress: Progress) -> Runner:
        runner = Runner(self.processes, progress)
        runner.deadline = self.deadline
        return runner

    def run(self, request: Request, identify: bool = False) -> Outcome:
        """Compile the model and run it on each input set. A compiler that fails is an outcome, not an error.

        `identify` is for a side of a check, whose report also needs its identity and the formats that it used.
        """

        def run(job: LocalJob) -> Outcome:
            results = run_sets(request, job)
            return Outcome(**results._asdict(), precision=job.precision() if identify else {})

        return self._attempt(request, run, identify)

    def describe(self, request: Request) -> Outcome:
        """Compile the model, and ask its loader about it."""
        return self._attempt(request, lambda job: Outcome(answer=job.describe(job.compile())))

    def ask(self, request: Request, question: Callable[[Backend, Job], Any]) -> Outcome:
        """Put a question about the model to its backend, such as which passes it has."""

        def answer(job: LocalJob) -> Outcome:
            with registry.calling(type(request.backend)):
                return Outcome(answer=question(request.backend, job))

        return self._attempt(request, answer)

    def identify(self, request: Request) -> str | None:
        """The identity that `run` would report, without compiling."""
        return self._attempt(request, lambda job: Outcome(), identify=True).identity

    def _attempt(self, request: Request, work: Callable[[LocalJob], Outcome], identify: bool = False) -> Outcome:
        started = time.monotonic()
        with scratch_place() as place:
            job = LocalJob(
                request, self.processes, place, lambda stage: self.progress(request.side, stage), self.deadline
            )
            try:
                outcome = work(job)
            except StageFailure as error:
                outcome = _failed(request, error, job)
            finally:
                self.progress(request.side, "")
            if identify:
                with contextlib.suppress(StageFailure):
                    outcome = replace(outcome, identity=job.identity())
        cached, seconds = job.hits > 0 and not job.misses, time.monotonic() - started
        return replace(outcome, accelerator=job.accelerator, warnings=job.warnings, cached=cached, seconds=seconds)


def _failed(request: Request, error: StageFailure, job: LocalJob) -> Outcome:
    reading = Reading()
    with contextlib.suppress(StageFailure), registry.calling(type(request.backend)):  # the first failure stands
        reading = Reading(*request.backend.read_failure(error))
    if reading.meaning == "bad-flag":
        raise UsageError(reading.words or error.message)
    message = error.message.replace(f"{job.place}/", "")
    if reading.meaning == "fault" and reading.words:
        message += f"\n{reading.words}"
    unsupported = error.unsupported or (reading.meaning in ("unsupported", "too-new") and error.symptom == "error")
    failure = Failure(request.side, job.stage, error.symptom, message, unsupported, job.trial, job.repetition)
    return Outcome(failure=failure, reading=reading)


class Background(threading.Thread, Generic[_Result]):
    """Work on another thread. It never keeps the process alive, so Ctrl-C acts at once."""

    def __init__(self, work: Callable[[], _Result]) -> None:
        super().__init__(daemon=True)
        self._work = work
        self._result: _Result | BaseException
        self.start()

    def run(self) -> None:
        try:
            self._result = self._work()
        except BaseException as error:
            self._result = error

    def result(self) -> _Result:
        while self.is_alive():
            self.join(POLL_SECONDS)
        if isinstance(self._result, BaseException):
            raise self._result
        return self._result


def two_at_a_time(works: Iterable[Callable[[], _Result]]) -> Iterator[_Result]:
    """Their results, in order. As with a check's two sides, one can compile while the other runs."""
    earlier = None
    for work in works:
        later = Background(work)
        if earlier:
            yield earlier.result()
        earlier = later
    if earlier:
        yield earlier.result()
