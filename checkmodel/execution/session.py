"""A model that is built once, stays loaded, and runs any number of input sets, on this machine or another."""

from __future__ import annotations

import abc
import contextlib
import threading
from collections.abc import Callable, Iterator

from checkmodel.backends.api import Backend, Job
from checkmodel.execution.requests import Outcome, Request, Runs
from checkmodel.tensors.tensor import Values
from checkmodel.values.memory import Guards

Progress = Callable[[str, str], None]  # a task and its step; an empty step ends the task
Question = Callable[[Backend, Job], object]


class BuildSession(abc.ABC):
    """A compiler or a build that fails is an outcome, not an error."""

    def __init__(self, request: Request, progress: Progress) -> None:
        self.request, self.progress = request, progress
        self._stack, self._lock, self._is_closed = contextlib.ExitStack(), threading.Lock(), False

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

    @contextlib.contextmanager
    def _at_work(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        finally:
            if self._is_closed:
                self.close()
            self.progress(self.request.side, "")

    def possible(self, guards: Guards | None) -> Guards | None:
        """Those that a run gets if it asks for these."""
        return guards if guards and not self.request.backend.obstacle_to_guards() else None

    @abc.abstractmethod
    def load(self, guards: Guards | None = None) -> Outcome:
        """Build and load now, unless that takes the inputs' shapes."""

    @abc.abstractmethod
    def unload(self) -> None:
        """Free the worker. The next run loads the build again."""

    @abc.abstractmethod
    def run(self, runs: Runs, keep: bool = False, identify: bool = False) -> Outcome:
        """With `keep`, the build stays loaded. `identify` adds what the report of a check needs to know of it."""

    @abc.abstractmethod
    def describe(self) -> Outcome:
        """Compile the model, and ask its loader about it."""

    @abc.abstractmethod
    def ask(self, question: Question, inputs: Values) -> Outcome:
        """Have the backend answer something other than outputs, for inputs of these shapes."""

    @abc.abstractmethod
    def identity(self) -> str | None:
        """A digest of all that decides the outputs, if it can be trusted in a later run."""
