"""A build on another machine, where the agent keeps a `LocalSession` for it."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, cast

from checkmodel.backends.api import Job
from checkmodel.execution.builds import tensor_shapes
from checkmodel.execution.held_state import HeldState
from checkmodel.execution.remote.backend import RemoteBackend
from checkmodel.execution.remote.dialogue import Dialogue
from checkmodel.execution.remote.messages import Key, OfferedRequest, Sets
from checkmodel.execution.remote.parcel import Parcel
from checkmodel.execution.requests import LaterRun, Outcome, Request, Runs
from checkmodel.execution.session import BuildSession, Progress, Question
from checkmodel.tensors.tensor import Values
from checkmodel.values.memory import Guards
from checkmodel.values.ports import Shape
from checkmodel.values.results import Accelerator


class _Unanswered(Exception):
    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


class RemoteSession(BuildSession):
    def __init__(self, request: Request, progress: Progress, deadline: float) -> None:
        assert isinstance(request.backend, RemoteBackend)
        super().__init__(request, progress)
        self._backend, self._machine, self._deadline = request.backend, request.backend.far_machine, deadline
        self._dialogue: Dialogue | None = None
        self._held = HeldState()
        self._shapes: dict[str, Shape] = {}

    def load(self, guards: Guards | None = None) -> Outcome:
        with self._call("load", guards) as outcome:
            return cast(Outcome, outcome)

    def unload(self) -> None:
        if self._is_open:
            with self._call("unload"):
                return

    def identity(self) -> str | None:
        with self._call("identity") as identity:
            return cast(str | None, identity)

    def describe(self) -> Outcome:
        with self._call("describe") as outcome:
            return cast(Outcome, outcome)

    def run(self, runs: Runs, keep: bool = False, identify: bool = False) -> Outcome:
        """Outputs that have come early do not travel again, and nor does state."""
        arrived: dict[Key, Values] = {}

        def finished(keys: list[Key], sets: list[Values], placement: Accelerator | None) -> None:
            arrived.update(zip(keys, sets, strict=True))
            if runs.pace:
                runs.pace.on_finished([LaterRun(*key, arrived[key]) for key in keys], placement)

        self._held = self._held if self._is_open else HeldState()
        held = [self._held.among(trial, own) if runs.state else {} for trial, own in enumerate(runs.inputs)]
        inputs = Sets([own | dict.fromkeys(names) for own, names in zip(runs.inputs, held, strict=True)])
        pace = runs.pace and runs.pace[1:]
        bare = runs._replace(inputs=[], pace=None)
        with self._call("run", bare, pace, inputs, held, keep, identify, finished=finished) as answer:
            outcome, keys, late_keys, late_sets = answer
        arrived.update(zip(late_keys, late_sets, strict=True))
        results = [LaterRun(trial, run, arrived[trial, run]) for trial, run in keys]
        outputs, later = [own.outputs for own in results if not own.run], [own for own in results if own.run]
        whole: Outcome = replace(outcome, outputs=outputs, later=later)
        return self._held.restored(whole, runs.state) if runs.state else whole

    def ask(self, question: Question, inputs: Values) -> Outcome:
        """The question gets this session for its job, and the backend passes it on with `question`."""
        self._shapes = tensor_shapes(inputs)
        try:
            return Outcome(answer=question(self._backend, cast(Job, self)))
        except _Unanswered as unanswered:
            return unanswered.outcome

    @contextlib.contextmanager
    def question(self, method: str) -> Iterator[Any]:
        with self._call("question", method, self._shapes) as outcome:
            if outcome.failure:
                raise _Unanswered(outcome)
            yield outcome.answer

    @property
    def _is_open(self) -> bool:
        return self._dialogue is not None and self._dialogue.is_open

    @contextlib.contextmanager
    def _call(self, name: str, *arguments: Any, **handlers: Any) -> Iterator[Any]:
        """After a lost connection or an error, the next call builds the model again."""
        with self._at_work():
            parcel, request = Parcel(self._machine), None
            if not (self._dialogue and self._is_open):
                request, self._dialogue = self._offered(parcel), self._machine.dialogue()
                self._stack.callback(self._dialogue.close)
            handlers |= {"progress": self.progress, "facts": self._backend.learn}
            with self._dialogue.call("session", request, name, *arguments, parcel=parcel, **handlers) as answer:
                yield answer

    def _offered(self, parcel: Parcel) -> OfferedRequest:
        request, backend = self.request, self._backend.offered(parcel)
        parcel.lasts = lasts = self._machine.caches and request.caches.builds is request.caches.main
        model = parcel.model(request.model, type(self._backend))
        resume = request.resume and parcel.snapshot(request.resume)
        seconds_left = self._deadline - time.monotonic()
        return OfferedRequest(
            request.side, backend, model, request.timeout, seconds_left, lasts, request.compiler_id, resume
        )
