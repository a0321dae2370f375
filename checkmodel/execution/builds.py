"""The builds of one request. Most backends need one for all inputs, and some need one for each set of shapes."""

from __future__ import annotations

import shutil
from pathlib import Path
from typing import NamedTuple

from checkmodel.backends.program import Program
from checkmodel.execution.conversation import Conversation, OnStage
from checkmodel.execution.job import LocalJob
from checkmodel.execution.processes import Processes
from checkmodel.execution.requests import Request
from checkmodel.system.files import unique_name
from checkmodel.tensors.tensor import Tensor, Values
from checkmodel.values.errors import StageFailure
from checkmodel.values.memory import Guards
from checkmodel.values.ports import Shape
from checkmodel.values.results import Accelerator

_MOST_KEPT = 16


class _Build(NamedTuple):
    program: Program | StageFailure
    place: Path
    accelerator: Accelerator | None


def tensor_shapes(values: Values) -> dict[str, Shape]:
    return {name: value.shape for name, value in values.items() if isinstance(value, Tensor)}


class Builds:
    """Each is compiled once, even if that fails, and only the latest one is loaded."""

    def __init__(self, request: Request, job: LocalJob, processes: Processes, on_stage: OnStage) -> None:
        self._request, self._job, self._processes, self._on_stage = request, job, processes, on_stage
        self._root = job.place
        self._builds: dict[str, _Build] = {}
        self._loaded: tuple[tuple[str, Guards | None], Conversation] | None = None

    def key_for(self, inputs: Values) -> str:
        """Equal for the input sets that one build can run."""
        return repr(tensor_shapes(inputs)) if self._request.backend.builds_for_fixed_shapes else ""

    def for_inputs(self, inputs: Values, guards: Guards | None = None) -> Conversation:
        """The job then speaks of this build. Other guards take another load of it."""
        job, key = self._job, self.key_for(inputs)
        job.shapes = tensor_shapes(inputs)
        if self._loaded and self._loaded[0] != (key, guards):
            self.unload()
        build = self._builds.pop(key) if key in self._builds else self._compile()
        self._builds[key] = build  # as the latest
        if len(self._builds) > _MOST_KEPT:
            shutil.rmtree(self._builds.pop(next(iter(self._builds))).place, ignore_errors=True)
        job.place, job.accelerator, job.stage = build.place, build.accelerator, "compile"
        if isinstance(build.program, StageFailure):
            raise build.program.with_traceback(None)
        if self._loaded is None:
            program = job.guarded(build.program, guards) if guards else build.program
            self._loaded = (key, guards), Conversation(self._processes, program, self._request.side, self._on_stage)
        return self._loaded[1]

    def start_new_folder(self) -> None:
        """So that what a backend writes next cannot replace the files of a build that is kept."""
        self._job.place = self._root / unique_name("tmp")

    def _compile(self) -> _Build:
        self.start_new_folder()
        program: Program | StageFailure
        try:
            program = self._job.compile()
        except StageFailure as error:
            program = error
        return _Build(program, self._job.place, self._job.accelerator)

    def unload(self) -> None:
        loaded, self._loaded = self._loaded, None
        if loaded:
            loaded[1].end()
