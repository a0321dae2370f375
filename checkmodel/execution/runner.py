"""The one way in which anything is compiled and run."""

from __future__ import annotations

import contextlib
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from checkmodel.backends import registry
from checkmodel.backends.api import Reading
from checkmodel.execution.cache import Cache
from checkmodel.execution.job import LocalJob, Request, tensor_shapes
from checkmodel.execution.processes import Processes
from checkmodel.system.child import POLL_SECONDS
from checkmodel.system.cleanup import scratch_folder
from checkmodel.tensors import wire
from checkmodel.tensors.tensor import Values, values_digest
from checkmodel.values.errors import StageFailure, UsageError
from checkmodel.values.results import Accelerator, Failure, Notice, from_plain, to_plain
from checkmodel.values.terms import Stage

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


@dataclass(frozen=True)
class _Remembered:
    accelerator: Accelerator | None
    warnings: list[Notice]


class Runner:
    def __init__(
        self, processes: Processes, progress: Progress = no_progress, shared_cache: Cache | None = None
    ) -> None:
        """`shared_cache` is a temporary one, for the checks of this run that may not use the real one."""
        self.processes, self.progress, self.shared_cache = processes, progress, shared_cache

    def run(self, request: Request, identify: bool = False) -> Outcome:
        """Compile the model and run it on each input set. A compiler that fails is an outcome, not an error."""
        return self._attempt(request, lambda job: Outcome(_outputs(request, job)), identify)

    def describe(self, request: Request) -> Outcome:
        """Compile the model, and ask its loader about it."""
        return self._attempt(request, lambda job: Outcome(answer=job.describe(job.compile())))

    def passes(self, request: Request) -> Outcome:
        def ask(job: LocalJob) -> Outcome:
            with registry.calling(type(request.backend)):
                return Outcome(answer=list(map(str, request.backend.list_passes(job))))

        return self._attempt(request, ask)

    def identify(self, request: Request) -> str | None:
        """The identity that `run` would report, without compiling."""
        return self._attempt(request, lambda job: Outcome(), identify=True).identity

    def _attempt(self, request: Request, work: Callable[[LocalJob], Outcome], identify: bool = False) -> Outcome:
        started = time.monotonic()
        stages: list[Stage] = ["compile"]

        def on_stage(stage: Stage) -> None:
            stages.append(stage)
            self.progress(request.side, stage)

        with scratch_folder() as folder:
            job = LocalJob(request, self.processes, folder, on_stage)
            try:
                outcome = work(job)
            except StageFailure as error:
                outcome = _failed(request, error, stages[-1], folder)
            finally:
                self.progress(request.side, "")
            if identify:
                with contextlib.suppress(StageFailure):
                    outcome = replace(outcome, identity=job.identity())
        cached, seconds = job.hits > 0 and not job.misses, time.monotonic() - started
        return replace(outcome, accelerator=job.accelerator, warnings=job.warnings, cached=cached, seconds=seconds)


def _failed(request: Request, error: StageFailure, stage: Stage, folder: Path) -> Outcome:
    reading = Reading()
    with contextlib.suppress(StageFailure), registry.calling(type(request.backend)):  # the first failure stands
        reading = Reading(*request.backend.read_failure(error))
    if reading.meaning == "bad-flag":
        raise UsageError(reading.words or error.message)
    message = error.message.replace(f"{folder}/", "")
    if reading.meaning == "fault" and reading.words:
        message += f"\n{reading.words}"
    unsupported = error.unsupported or (reading.meaning in ("unsupported", "too-new") and error.symptom == "error")
    return Outcome(failure=Failure(request.side, stage, error.symptom, message, unsupported), reading=reading)


def _outputs(request: Request, job: LocalJob) -> list[Values]:
    groups = _by_build(request)

    def compute(target: Path) -> Any:
        for number, trials in enumerate(groups):
            inputs = [request.inputs[trial] for trial in trials]
            job.shapes = tensor_shapes(inputs[0])
            program = job.compile()
            wire.write(job.folder / "inputs.json", inputs)
            files = {"inputs": str(job.folder / "inputs.json"), "outputs": str(target / f"outputs-{number}.json")}
            if placement := job.ask(program, files):
                job.accelerator = Accelerator(*placement)
        return to_plain(_Remembered(job.accelerator, [item for item in job.warnings if item.code != "not-saved"]))

    if build := request.reuse_outputs and job.build_digest():
        folder, info = job.cached_in(request.caches.main, ["outputs", build, values_digest(request.inputs)], compute)
        remembered = from_plain(_Remembered, info)
        job.accelerator = remembered.accelerator
        job.warnings = list(dict.fromkeys(remembered.warnings + job.warnings))
    else:
        compute(folder := job.folder)
    outputs: dict[int, Values] = {}
    for number, trials in enumerate(groups):
        outputs.update(zip(trials, wire.read(folder / f"outputs-{number}.json"), strict=True))
    return [outputs[trial] for trial in range(len(outputs))]


def _by_build(request: Request) -> list[list[int]]:
    """The trials that one build can run."""
    groups = defaultdict(list)
    for trial, values in enumerate(request.inputs):
        groups[repr(tensor_shapes(values)) if request.backend.builds_for_fixed_shapes else ""].append(trial)
    return list(groups.values())


class Background(threading.Thread):
    """Work on another thread. It never keeps the process alive, so Ctrl-C acts at once."""

    def __init__(self, work: Callable[[], Outcome]) -> None:
        super().__init__(daemon=True)
        self._work = work
        self._result: Outcome | BaseException = Outcome()
        self.start()

    def run(self) -> None:
        try:
            self._result = self._work()
        except BaseException as error:
            self._result = error

    def result(self) -> Outcome:
        while self.is_alive():
            self.join(POLL_SECONDS)
        if isinstance(self._result, BaseException):
            raise self._result
        return self._result
