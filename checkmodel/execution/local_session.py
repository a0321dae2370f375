"""A build on this machine: its compilation, its workers, and their turns at the input sets."""

from __future__ import annotations

import contextlib
import json
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from checkmodel.backends import registry
from checkmodel.backends.api import Reading
from checkmodel.execution.builds import Builds, tensor_shapes
from checkmodel.execution.conversation import Conversation
from checkmodel.execution.held_state import HeldState
from checkmodel.execution.job import LocalJob
from checkmodel.execution.pacing import Copies, Turns
from checkmodel.execution.processes import Processes
from checkmodel.execution.requests import LaterRun, Outcome, Request, Runs, SetRemark
from checkmodel.execution.session import BuildSession, Progress, Question
from checkmodel.execution.timing import timing_of
from checkmodel.system import host
from checkmodel.system.cleanup import scratch_place
from checkmodel.tensors import wire
from checkmodel.tensors.tensor import Values, element_count, values_digest
from checkmodel.values.errors import StageFailure, UsageError
from checkmodel.values.memory import Guards
from checkmodel.values.results import Accelerator, Failure, Notice, Timing, from_plain, fullest, to_plain
from checkmodel.values.terms import Stage

_ROOM_FOR_A_COPY = 4  # times the memory of the first build, since a later set may be larger


@dataclass(frozen=True)
class _Rejection:
    trial: int
    message: str


@dataclass(frozen=True)
class _Turn:
    """What a worker made of the input sets of one request."""

    written: list[list[int]]  # the trial and run of each result
    message: str  # the outputs, unless they are in a file

    def read(self, folder: Path) -> list[LaterRun]:
        outputs = wire.read(_outputs_file(folder, self.written[0][0]), self.message)
        return [LaterRun(trial, run, values) for (trial, run), values in zip(self.written, outputs, strict=True)]


@dataclass
class _Answers:
    """What the workers said of some input sets, in the form that the cache keeps."""

    accelerator: Accelerator | None = None
    warnings: list[Notice] = field(default_factory=list)
    turns: list[_Turn] = field(default_factory=list)
    rejections: list[_Rejection] = field(default_factory=list)
    remarks: list[SetRemark] = field(default_factory=list)

    def outcome(self, sets: int, folder: Path) -> Outcome:
        runs = sorted((run for turn in self.turns for run in turn.read(folder)), key=lambda run: run.trial)
        first = {run.trial: run.outputs for run in runs if not run.run}
        return Outcome(
            [first.get(trial, {}) for trial in range(sets)],
            warnings=self.warnings,
            remarks=sorted(self.remarks, key=lambda own: own.trial),
            later=[run for run in runs if run.run],
            rejected={own.trial: own.message for own in sorted(self.rejections, key=lambda own: own.trial)},
        )


class _Failed(Exception):
    """A failure that was put into words when it happened, since other sets have run after it."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


def _outputs_file(folder: Path, first_trial: int) -> Path:
    return folder / f"outputs-{first_trial}.json"


def _size(inputs: Values) -> int:
    return 1 + element_count(list(inputs.values()))


class LocalSession(BuildSession):
    def __init__(self, request: Request, processes: Processes, progress: Progress, deadline: float) -> None:
        super().__init__(request, progress)
        self._processes = processes
        place = self._stack.enter_context(scratch_place())
        self._job = LocalJob(request, processes, place, lambda stage: self.progress(request.side, stage), deadline)
        self._builds = Builds(request, self._job, processes, self._enter)
        self._stack.callback(self._builds.unload)
        self._precision: dict[str, str] | None = None
        self._trials: Sequence[int] = ()  # the input sets that are being compiled for and run
        self._runs_of_each, self._runs_begun = 1, 0
        self._timing: Timing | None = None
        self._turns: Turns | None = None
        self._sets = 0  # how many there are, if progress is told by set
        self._placements: list[Accelerator] = []  # as the loaded builds have told them
        self._held = HeldState()

    def load(self, guards: Guards | None = None) -> Outcome:
        def work() -> Outcome:
            if not self.request.backend.builds_for_fixed_shapes:
                self._builds.for_inputs({}, self.possible(guards)).ask({}, keep=True)
            return Outcome()

        return self._attempt(work)

    def unload(self) -> None:
        with self._at_work():
            self._builds.unload()

    def run(self, runs: Runs, keep: bool = False, identify: bool = False) -> Outcome:
        def work() -> Outcome:
            outcome = self._run(runs._replace(guards=self.possible(runs.guards)), keep)
            if not keep:
                self._builds.unload()
            if identify and self._precision is None:
                self._builds.start_new_folder()
                self._precision = self._job.precision()
            return replace(outcome, precision=self._precision or {})

        outcome = self._attempt(work)
        return replace(outcome, identity=self.identity()) if identify else outcome

    def describe(self) -> Outcome:
        return self._attempt(lambda: Outcome(answer=self._job.describe(self._job.compile())))

    def ask(self, question: Question, inputs: Values) -> Outcome:
        def work() -> Outcome:
            with registry.calling(type(self.request.backend)):
                return Outcome(answer=question(self.request.backend, self._job))

        self._job.shapes = tensor_shapes(inputs)
        return self._attempt(work)

    def identity(self) -> str | None:
        try:
            return self._job.identity()
        except StageFailure:
            return None

    def _attempt(self, work: Callable[[], Outcome]) -> Outcome:
        job, started = self._job, time.monotonic()
        with self._at_work():
            self._trials, self._timing, self._turns, self._sets = (), None, None, 0
            try:
                outcome = work()
            except StageFailure as error:
                outcome = self._failed(error)
            except _Failed as failed:
                outcome = failed.outcome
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
                key = ["turns", build, values_digest(list(runs.inputs)), runs.keep_going, runs.guards]
                main = self.request.caches.main
                plain = job.cached_in(main, key, folder, lambda _: to_plain(self._compute(runs, keep, folder)))
                answers = from_plain(_Answers, plain)
            else:
                answers = self._compute(runs, keep, folder)
            job.accelerator = answers.accelerator
            outcome = answers.outcome(len(runs.inputs), folder)
            return self._held.restored(outcome, runs.state) if runs.state else outcome

    def _compute(self, runs: Runs, keep: bool, folder: Path) -> _Answers:
        sizes = list(map(_size, runs.inputs)) if runs.pace else None
        builds = [self._builds.key_for(inputs) for inputs in runs.inputs]
        self._turns = turns = Turns(builds, sizes, [runs.of_set(trial) for trial in range(len(builds))])
        self._sets, self._placements = len(runs.inputs) if runs.pace else 0, []
        answers, failed, copies, loaded = _Answers(), None, None, None
        try:
            while turn := turns.take():
                self._trials, self._runs_of_each = turn, runs.of_set(turn[0])
                stays = failed is not None or turns.has_more_like(turn[0]) or (keep and turns.is_over)
                try:
                    conversation, loaded = self._builds.for_inputs(runs.inputs[turn[0]], runs.guards), None
                    copies = copies or self._copies(conversation, runs, turns, folder, answers)
                    seconds = self._run_turn(conversation, turn, runs, stays, folder, answers)
                    turns.record(turn, seconds)
                    loaded = conversation if stays else None
                except StageFailure as error:
                    failed = self._go_on_after(error, runs, turns, answers) or failed
        finally:
            if copies:
                copies.end()
        if failed:
            raise _Failed(failed)
        if loaded and not keep:  # a build may crash when it is freed
            loaded.ask({}, keep=False)
        for failure in copies.failures[:1] if copies else ():
            message = f"a second copy of the {self.request.side} build failed on a set that the first then ran"
            answers.warnings.append(Notice("compiler-warning", f"{message}: {failure.message.splitlines()[0]}"))
        answers.accelerator = self._placed(self._job.accelerator)
        if (compiled := self._job.accelerator) and compiled.nodes_on and not (answers.accelerator or compiled).nodes_on:
            message = f"the compiler placed {compiled.share} on {compiled.name}, but on these inputs it got no work"
            answers.warnings.append(Notice("branch-not-reached", message))
        answers.warnings[:0] = [notice for notice in self._job.warnings if notice.code != "not-saved"]
        return answers

    def _placed(self, compiled: Accelerator | None) -> Accelerator | None:
        return fullest(self._placements) or compiled

    def _go_on_after(self, error: StageFailure, runs: Runs, turns: Turns, answers: _Answers) -> Outcome | None:
        """The process is gone, and the outputs of this turn with it. Returns the failure, if it is the side's."""
        failed, turns.running_since = self._trial, None
        if failed is not None and runs.keep_going and error.symptom not in ("timeout", "memory"):
            lost = [failed] if self._job.stage == "run" else self._trials
            answers.rejections += [_Rejection(own, self._without_place(error.message)) for own in lost]
            turns.give_back([own for own in self._trials if own not in lost])
            return None
        if failed is None or runs.keep_going or runs.pace is None or runs.pace.is_in_order:
            raise error
        turns.end_at(failed)
        turns.give_back(self._trials)
        return self._failed(error)

    def _copies(self, first: Conversation, runs: Runs, turns: Turns, folder: Path, answers: _Answers) -> Copies | None:
        """Only for compiled code on the processor. A runtime has threads of its own, and a device may be full."""
        side, backend = self.request.side, self.request.backend
        if runs.pace is None or runs.pace.is_in_order or not first.program.fresh_process:
            return None
        if backend.builds_for_fixed_shapes or (backend.describe_device() and not backend.emulated):
            return None
        turns.keep([0, 1] if side == "test" else [0])  # what one run leaves behind shows only in the next

        def has_room() -> bool:
            return self._processes.has_free_core and host.free_bytes() > _ROOM_FOR_A_COPY * first.peak_bytes()

        def load() -> Conversation:
            return Conversation(self._processes, first.program, side, lambda _: self._job.timeout)

        def run(copy: Conversation, trial: int) -> None:
            self.progress(task := f"{side}, set {trial + 1} of {len(runs.inputs)}", "run")
            try:
                self._run_turn(copy, [trial], runs, True, folder, answers)
            finally:
                self.progress(task, "")

        return Copies(turns, has_room, load, run)

    def _run_turn(
        self, conversation: Conversation, trials: list[int], runs: Runs, keep: bool, folder: Path, answers: _Answers
    ) -> float:
        """Returns the seconds that the runs took."""

        def ask(held: list[dict[str, str]]) -> Any:
            sets = [runs.inputs[at] | dict.fromkeys(own) for at, own in zip(trials, held, strict=True)]
            with scratch_place() as place:
                request = {
                    "inputs": str(place / "inputs.json"),
                    "message": wire.write(place / "inputs.json", sets, as_message=True),
                    "outputs": str(_outputs_file(folder, trials[0])),
                    "keep_going": runs.keep_going,
                    "runs": runs.of_set(trials[0]),
                }
                if runs.state:  # in a file, since the names of a deep model's cache might not fit into the pipe
                    request["state"] = str(state := place / "state.json")
                    place.mkdir(exist_ok=True)
                    state.write_text(json.dumps([list(runs.state), trials, held]))
                return conversation.ask(request, keep)

        held = [self._held.among(at, runs.inputs[at]) if runs.state else {} for at in trials]
        answer = ask(held) or ask([{} for _ in trials])  # a new worker holds nothing
        turn = _Turn([[trials[position], run] for position, run in answer["written"]], answer["message"])
        answers.turns.append(turn)
        answers.rejections += [_Rejection(trials[position], message) for position, message in answer["errors"]]
        answers.remarks += [SetRemark(trials[position], *said) for position, *said in answer["remarks"]]
        load_seconds, seconds = answer["timing"]
        if trials[0] == 0 and (timed := seconds[runs.warmup :]):
            self._timing = timing_of(self._job.compile_seconds, load_seconds, timed)
        if answer["placement"]:
            self._placements.append(Accelerator(*answer["placement"]))
        if runs.pace:
            runs.pace.on_finished(turn.read(folder), self._placed(self._job.accelerator))
        return float(answer["seconds"])

    def _enter(self, stage: Stage) -> float:
        self._runs_begun = self._runs_begun + 1 if stage == "run" else 0
        timeout = self._job.enter(stage)
        if self._sets and self._turns and (trial := self._trial) is not None:
            self.progress(self.request.side, f"{stage}, set {trial + 1} of {self._sets}")
            if self._runs_begun == 1:
                self._turns.running_since = time.monotonic()
        return timeout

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
        return Outcome(failure=replace(failure, memory=error.memory), reading=reading)
