"""The one way in which anything is compiled and run."""

from __future__ import annotations

import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from checkmodel.backends.api import Backend, Program
from checkmodel.execution import digests
from checkmodel.execution.cache import Cache
from checkmodel.execution.processes import Processes
from checkmodel.graph.model import Model
from checkmodel.system import host
from checkmodel.system.child import POLL_SECONDS
from checkmodel.system.cleanup import scratch_folder
from checkmodel.system.files import value_digest
from checkmodel.tensors import wire
from checkmodel.tensors.tensor import Tensor, Values, values_digest
from checkmodel.values.errors import StageFailure, describe_os_error
from checkmodel.values.results import Accelerator, Failure, Notice, from_plain, to_plain
from checkmodel.version import VERSION

_OUTPUTS = "outputs.json"

Progress = Callable[[str, str], None]  # a task and its step; an empty step ends the task


def no_progress(task: str, step: str) -> None:
    """For callers that print nothing."""


@dataclass(frozen=True)
class Request:
    side: str
    backend: Backend
    model: Model
    inputs: list[Values]
    timeout: float
    cache: Cache
    build_cache: Cache | None = None  # where builds go instead of `cache`
    reuse_outputs: bool = False


@dataclass(frozen=True)
class Outcome:
    outputs: list[Values] = field(default_factory=list)
    failure: Failure | None = None
    accelerator: Accelerator | None = None
    warnings: list[Notice] = field(default_factory=list)
    description: Any = None
    cached: bool = False
    seconds: float = 0.0


@dataclass(frozen=True)
class _Remembered:
    accelerator: Accelerator | None
    warnings: list[Notice]


class _Job:
    """The `Job` that backends are handed."""

    def __init__(self, request: Request, processes: Processes, folder: Path) -> None:
        self._request, self._processes = request, processes
        self.model, self.folder = request.model, folder
        first = request.inputs[0] if request.inputs else {}
        self.shapes = {name: value.shape for name, value in first.items() if isinstance(value, Tensor)}
        self.warnings: list[Notice] = []
        self.accelerator: Accelerator | None = None
        self.hits = self.misses = 0

    def run(self, command: Sequence[str], name: str | None = None) -> str:
        request = self._request
        return self._processes.run_tool(
            command, name or Path(command[0]).name, request.side, request.timeout, self.folder
        )

    def digest(self, path: Path) -> str:
        return digests.of_file(path, self._request.cache)

    def tool_digest(self, path: Path) -> str:
        return digests.of_tool(path, self._request.cache)

    def cached(self, key: object, build: Callable[[Path], Any]) -> tuple[Path, Any]:
        return self.cached_in(self._request.build_cache or self._request.cache, key, build)

    def cached_in(self, cache: Cache, key: object, build: Callable[[Path], Any]) -> tuple[Path, Any]:
        request = self._request
        name = value_digest([VERSION, request.backend.name, digests.of_model(self.model, request.cache), key])
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        with cache.turn(name, request.timeout, self._processes.require_open):
            if hit := cache.get(name, folder):
                self.hits += 1
                return folder, hit.info
            self.misses += 1
            info = build(folder)
            try:
                cache.put(name, info, folder)
            except OSError as error:
                cause = error.strerror or describe_os_error(error)
                self.warnings.append(Notice("not-saved", f"nothing was cached in {cache.folder}: {cause}"))
        return folder, info


class Runner:
    def __init__(
        self, processes: Processes, progress: Progress = no_progress, shared_cache: Cache | None = None
    ) -> None:
        """`shared_cache` is a temporary one, for the checks of this run that may not use the real one."""
        self.processes, self.progress, self.shared_cache = processes, progress, shared_cache

    def run(self, request: Request) -> Outcome:
        """Compile the model and run it on each input set. A compiler that fails is an outcome, not an error."""
        return self._attempt(request, self._outputs)

    def describe(self, request: Request) -> Outcome:
        """Compile the model, and ask its loader about it."""

        def ask(request: Request, job: _Job, on_stage: Callable[[str], None]) -> Outcome:
            return Outcome(description=self._ask(request, request.backend.compile(job), {}, on_stage))

        return self._attempt(request, ask)

    def _attempt(self, request: Request, work: Callable[[Request, _Job, Callable[[str], None]], Outcome]) -> Outcome:
        started, stages = time.monotonic(), []

        def on_stage(stage: str) -> None:
            stages.append(stage)
            self.progress(request.side, stage)

        with scratch_folder() as folder:
            job = _Job(request, self.processes, folder)
            try:
                on_stage("compile")
                outcome = work(request, job, on_stage)
            except StageFailure as error:
                message = error.message.replace(f"{folder}/", "")
                outcome = Outcome(failure=Failure(request.side, stages[-1], error.symptom, message, error.unsupported))
            finally:
                self.progress(request.side, "")
        cached, seconds = job.hits > 0 and not job.misses, time.monotonic() - started
        return replace(outcome, accelerator=job.accelerator, warnings=job.warnings, cached=cached, seconds=seconds)

    def _ask(self, request: Request, program: Program, files: dict[str, str], on_stage: Callable[[str], None]) -> Any:
        message = {"loader": program.loader, "options": dict(program.options), **files}
        return self.processes.ask(
            message, program.python, program.fresh_process, request.side, request.timeout, on_stage
        )

    def _outputs(self, request: Request, job: _Job, on_stage: Callable[[str], None]) -> Outcome:
        def compute(target: Path) -> Any:
            program = request.backend.compile(job)
            wire.write(job.folder / "inputs.json", request.inputs)
            files = {"inputs": str(job.folder / "inputs.json"), "outputs": str(target / _OUTPUTS)}
            self._ask(request, program, files, on_stage)
            return to_plain(_Remembered(job.accelerator, [item for item in job.warnings if item.code != "not-saved"]))

        fingerprint = request.backend.fingerprint(job) if request.reuse_outputs else None
        if fingerprint is None:
            compute(folder := job.folder)
        else:
            key = [
                "outputs",
                request.backend.settings(),
                fingerprint,
                values_digest(request.inputs),
                host.cpu(),
            ]
            folder, info = job.cached_in(request.cache, key, compute)
            remembered = from_plain(_Remembered, info)
            job.accelerator = remembered.accelerator
            job.warnings = list(dict.fromkeys(remembered.warnings + job.warnings))
        return Outcome(wire.read(folder / _OUTPUTS))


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
