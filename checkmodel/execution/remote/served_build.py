"""On the other machine: the far end of a `RemoteSession`. Each public method is one of its calls."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from checkmodel.backends.api import Backend, Job
from checkmodel.execution.remote.messages import Attached, Key, Sets
from checkmodel.execution.requests import LaterRun, Outcome, Pace, Runs
from checkmodel.execution.session import BuildSession
from checkmodel.system.cleanup import scratch_folder
from checkmodel.tensors.growing import replaces_the_state, shortened
from checkmodel.tensors.tensor import Tensor, Values
from checkmodel.values.ports import Shape
from checkmodel.values.results import Accelerator


class ServedBuild:
    def __init__(self, session: BuildSession, tell: Callable[..., None], stack: contextlib.ExitStack) -> None:
        """`stack` ends with the session."""
        self._session, self.request, self._tell, self._stack = session, session.request, tell, stack
        self.load, self.unload = session.load, session.unload
        self.identity, self.describe = session.identity, session.describe
        self._state: dict[int, Values] = defaultdict(dict)  # by trial, as the caller has it too

    def run(
        self,
        runs: Runs,
        pace: tuple[Any, ...] | None,
        sets: list[Values],
        held: list[dict[str, str]],
        keep: bool,
        identify: bool,
    ) -> tuple[Outcome, list[Key], list[Key], Sets]:
        """The outcome, which results it has, and those of them that the caller lacks."""
        told: set[Key] = set()

        def finished(results: list[LaterRun], placement: Accelerator | None) -> None:
            keys = [(own.trial, own.run) for own in results]
            self._tell("finished", keys, Sets([own.outputs for own in results]), placement)
            told.update(() if runs.state else keys)

        for trial, (inputs, names) in enumerate(zip(sets, held, strict=True)):
            inputs.update({name: self._state[trial][output] for name, output in names.items()})
        runs = runs._replace(inputs=sets, pace=Pace(finished, *pace) if pace else None)
        outcome = self._session.run(runs, keep, identify)
        results = {(trial, 0): own for trial, own in enumerate(outcome.outputs)}
        results |= {(own.trial, own.run): own.outputs for own in outcome.later}
        late = {
            key: shortened(own, self._state[key[0]]) if runs.state else own
            for key, own in results.items()
            if key not in told
        }
        for trial, outputs in enumerate(outcome.outputs):
            made = {name: value for name in runs.state if isinstance(value := outputs.get(name), Tensor)}
            self._state[trial].update({name: value for name, value in made.items() if replaces_the_state(value)})
        return replace(outcome, outputs=[], later=[]), list(results), list(late), Sets(list(late.values()))

    def question(self, method: str, shapes: dict[str, Shape]) -> Outcome:
        def answer(backend: Backend, job: Job) -> Any:
            job.shapes = shapes
            with_files = {"trace": self._trace, "standalone": self._standalone}
            return (with_files.get(method) or getattr(backend, method))(job)

        return self._session.ask(answer, {})

    def _trace(self, job: Job) -> Any:
        trace = self.request.backend.trace(job, self._stack.enter_context(scratch_folder()))
        if trace is None:
            return None
        names = {Path(path): f"{at}{Path(path).suffix}" for at, (_, path, _) in enumerate(trace.snapshots)}
        snapshots = [(after, names[Path(path)], digest) for after, path, digest in trace.snapshots]
        return snapshots, trace.failed_in, {name: Attached(path) for path, name in names.items()}

    def _standalone(self, job: Job) -> Any:
        folder = self._stack.enter_context(scratch_folder())
        commands = self.request.backend.standalone(job, folder)
        return commands, {str(path.relative_to(folder)): Attached(path) for path in folder.rglob("*") if path.is_file()}
