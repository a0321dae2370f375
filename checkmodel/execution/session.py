"""A model that is built once, stays loaded, and runs any number of input sets."""

from __future__ import annotations

import contextlib
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from checkmodel.backends import registry
from checkmodel.backends.api import Reading
from checkmodel.execution.builds import Builds, tensor_shapes
from checkmodel.execution.job import LocalJob
from checkmodel.execution.processes import Processes
from checkmodel.execution.requests import LaterRun, Outcome, Request, Runs
from checkmodel.execution.timing import timing_of
from checkmodel.system.cleanup import scratch_place
from checkmodel.tensors import wire
from checkmodel.tensors.tensor import Values, values_digest
from checkmodel.values.errors import StageFailure, UsageError
from checkmodel.values.results import Accelerator, Failure, Notice, Timing, from_plain, to_plain
from checkmodel.values.terms import Stage

Progress = Callable[[str, str], None]  # a task and its step; an empty step ends the task


@dataclass(frozen=True)
class _Rejection:
    trial: int
    message: str


@dataclass
class _Answers:
    """What the workers said of some input sets, in the form that the cache keeps."""

    accelerator: Accelerator | None = None
    warnings: list[Notice] = field(default_factory=list)
    groups: list[list[list[int]]] = field(default_factory=list)  # for each build, the trial and run of each result
    messages: list[str] = field(default_factory=list)  # each group's outputs, unless they are in files
    rejections: list[_Rejection] = field(default_factory=list)

    def outcome(self, sets: int, folder: Path) -> Outcome:
        runs = [
            LaterRun(trial, run, outputs)
            for number, (group, message) in enumerate(zip(self.groups, self.messages, strict=True))
            for (trial, run), outputs in zip(group, wire.read(_outputs_file(folder, number), message), strict=True)
        ]
        first = {run.trial: run.outputs for run in runs if not run.run}
        return Outcome(
            [first.get(trial, {}) for trial in range(sets)],
            warnings=self.warnings,
            later=[run for run in runs if run.run],
            rejected={rejection.trial: rejection.message for rejection in self.rejections},
        )


def _outputs_file(folder: Path, group: int) -> Path:
    return folder / f"outputs-{group}.json"


class BuildSession:
    """A compiler or a build that fails is an outcome, not an error."""

    def __init__(self, request: Request, processes: Processes, progress: Progress, deadline: float) -> None:
        self.request, self.progress = request, progress
        self._stack, self._lock, self._is_closed = contextlib.ExitStack(), threading.Lock(), False
        place = self._stack.enter_context(scratch_place())
        self._job = LocalJob(request, processes, place, lambda stage: self.progress(request.side, stage), deadline)
        self._builds = Builds(request, self._job, processes, self._enter)
        self._stack.callback(self._builds.unload)
        self._precision: dict[str, str] | None = None
        self._trials: Sequence[int] = ()  # the input sets that are being compiled for and run
        self._runs_of_each, self._runs_begun = 1, 0
        self._timing: Timing | None = None

    def __enter__(self) -> BuildSession:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """It never waits: a thread that is still at work here closes it when it is done."""
        self._is_closed = True
        if self._lock.acquire(blocking=False):
            try:
                self._stack.close()
            finally:
                self._lock.release()

    def load(self) -> Outcome:
        """Build and load now, unless that takes the inputs' shapes."""

        def work() -> Outcome:
            if not self.request.backend.builds_for_fixed_shapes:
                self._builds.for_inputs({}).ask({}, keep=True)
            return Outcome()

        return self._attempt(work)

    def unload(self) -> None:
        """Free the worker. The next run loads the build again."""
        with self._lock:
            self._builds.unload()
        self.progress(self.request.side, "")

    def run(self, runs: Runs, keep: bool = False, identify: bool = False) -> Outcome:
        """With `keep`, the build stays loaded. `identify` adds what the report of a check needs to know of it."""

        def work() -> Outcome:
            outcome = self._run(runs, keep)
            if not keep:
                self._builds.unload()
            if identify and self._precision is None:
                self._builds.start_new_folder()
                self._precision = self._job.precision()
            return replace(outcome, precision=self._precision or {})

        outcome = self._attempt(work)
        return replace(outcome, identity=self.identity()) if identify else outcome

    def ask(self, question: Callable[[LocalJob], Any], inputs: Values) -> Outcome:
        """Have the job answer something other than outputs, for inputs of these shapes."""
        self._job.shapes = tensor_shapes(inputs)
        return self._attempt(lambda: Outcome(answer=question(self._job)))

    def identity(self) -> str | None:
        try:
            return self._job.identity()
        except StageFailure:
            return None

    def _attempt(self, work: Callable[[], Outcome]) -> Outcome:
        job, started = self._job, time.monotonic()
        try:
            with self._lock:
                self._trials, self._timing = (), None
                try:
                    outcome = work()
                except StageFailure as error:
                    outcome = self._failed(error)
        finally:
            if self._is_closed:
                self.close()
            self.progress(self.request.side, "")
        return replace(
            outcome,
            accelerator=job.accelerator,
            warnings=list(dict.fromkeys(outcome.warnings + job.warnings)),
            cached=job.hits > 0 and not job.misses,
            seconds=time.monotonic() - started,
            timing=self._timing,
        )

    def _run(self, runs: Runs, keep: bool) -> Outcome:
        job = self._job
        job.shapes = tensor_shapes(runs.inputs[0]) if runs.inputs else {}
        with scratch_place() as folder:
            if build := runs.reuse_outputs and job.build_digest():
                key = ["outputs", build, values_digest(list(runs.inputs)), runs.keep_going]
                main = self.request.caches.main
                plain = job.cached_in(main, key, folder, lambda _: to_plain(self._compute(runs, keep, folder)))
                answers = from_plain(_Answers, plain)
            else:
                answers = self._compute(runs, keep, folder)
            job.accelerator = answers.accelerator
            return answers.outcome(len(runs.inputs), folder)

    def _compute(self, runs: Runs, keep: bool, folder: Path) -> _Answers:
        by_build = defaultdict(list)
        for trial, inputs in enumerate(runs.inputs):
            by_build[self._builds.key_for(inputs)].append(trial)
        pending, answers = list(by_build.values()), _Answers()
        while pending:
            self._trials, self._runs_of_each = pending.pop(0), runs.of_each
            try:
                self._run_one_build(runs, keep and not pending, folder, answers)
            except StageFailure as error:
                if not runs.keep_going or (failed := self._trial) is None or error.symptom == "timeout":
                    raise
                # The process is gone, and the outputs of the sets before this one with it.
                lost = [failed] if self._job.stage == "run" else self._trials
                answers.rejections += [_Rejection(own, self._without_place(error.message)) for own in lost]
                if rest := [own for own in self._trials if own not in lost]:
                    pending.insert(0, rest)
        answers.accelerator = self._job.accelerator
        answers.warnings[:0] = [notice for notice in self._job.warnings if notice.code != "not-saved"]
        return answers

    def _run_one_build(self, runs: Runs, keep: bool, folder: Path, answers: _Answers) -> None:
        job, trials = self._job, self._trials
        inputs = [runs.inputs[trial] for trial in trials]
        conversation = self._builds.for_inputs(inputs[0])
        with scratch_place() as place:
            request = {
                "inputs": str(place / "inputs.json"),
                "message": wire.write(place / "inputs.json", inputs, as_message=True),
                "outputs": str(_outputs_file(folder, len(answers.groups))),
                "keep_going": runs.keep_going,
                "runs": runs.of_each,
            }
            answer = conversation.ask(request, keep)
        answers.groups.append([[trials[position], run] for position, run in answer["written"]])
        answers.messages.append(answer["message"])
        answers.rejections += [_Rejection(trials[position], message) for position, message in answer["errors"]]
        load_seconds, seconds = answer["timing"]
        if self._timing is None and (timed := seconds[runs.warmup :]):
            self._timing = timing_of(job.compile_seconds, load_seconds, timed)
        if answer["placement"]:
            compiled, job.accelerator = job.accelerator, Accelerator(*answer["placement"])
            if compiled and compiled.nodes_on and not job.accelerator.nodes_on:
                message = f"the compiler placed {compiled.share} on {compiled.name}, but on these inputs it got no work"
                answers.warnings.append(Notice("branch-not-reached", message))

    def _enter(self, stage: Stage) -> float:
        self._runs_begun = self._runs_begun + 1 if stage == "run" else 0
        return self._job.enter(stage)

    @property
    def _trial(self) -> int | None:
        """The input set that a failure now would belong to."""
        if self._trials and self._job.stage == "run":
            return self._trials[(self._runs_begun - 1) // self._runs_of_each]
        return self._trials[0] if self._trials and self.request.backend.builds_for_fixed_shapes else None

    def _without_place(self, message: str) -> str:
        return message.replace(f"{self._job.place}/", "")

    def _failed(self, error: StageFailure) -> Outcome:
        backend, stage, reading = self.request.backend, self._job.stage, Reading()
        with contextlib.suppress(StageFailure), registry.calling(type(backend)):  # the first failure stands
            reading = Reading(*backend.read_failure(error))
        if reading.meaning == "bad-flag":
            raise UsageError(reading.words or error.message)
        message = self._without_place(error.message)
        if reading.meaning == "fault" and reading.words:
            message += f"\n{reading.words}"
        is_declined = reading.meaning in ("unsupported", "too-new") and error.symptom == "error"
        run = (self._runs_begun - 1) % self._runs_of_each if stage == "run" else 0
        failure = Failure(
            self.request.side, stage, error.symptom, message, error.unsupported or is_declined, self._trial, run
        )
        return Outcome(failure=failure, reading=reading)
