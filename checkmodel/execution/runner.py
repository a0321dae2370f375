"""The one way in which anything is compiled and run."""

from __future__ import annotations

import math
from collections.abc import Callable

from checkmodel.execution.cache import Cache
from checkmodel.execution.local_session import LocalSession
from checkmodel.execution.processes import Processes
from checkmodel.execution.requests import Outcome, Request, Runs
from checkmodel.execution.session import BuildSession, Progress, Question
from checkmodel.tensors.tensor import Values


def no_news(text: str) -> None:
    """For callers that print nothing."""


def no_progress(task: str, step: str) -> None:
    """For callers that print nothing."""


class Runner:
    def __init__(
        self, processes: Processes, progress: Progress = no_progress, shared_cache: Cache | None = None
    ) -> None:
        """`shared_cache` is a temporary one, for the checks of this run that may not use the real one."""
        self.processes, self.progress, self.shared_cache = processes, progress, shared_cache
        self.announce: Callable[[str], None] = no_news  # what is found while a slow check goes on
        self.deadline = math.inf  # by the monotonic clock; whatever runs then times out

    def quiet(self) -> Runner:
        """One that reports no progress, with the same processes and deadline."""
        runner = Runner(self.processes)
        runner.deadline = self.deadline
        return runner

    def open(self, request: Request) -> BuildSession:
        """Nothing is built until the session is used."""
        if request.backend.far_machine:
            from checkmodel.execution.remote.session import RemoteSession

            return RemoteSession(request, self.progress, self.deadline)
        return LocalSession(request, self.processes, self.progress, self.deadline)

    def run(self, request: Request, runs: Runs) -> Outcome:
        """For a build that is needed only once."""
        with self.open(request) as session:
            return session.run(runs)

    def describe(self, request: Request) -> Outcome:
        with self.open(request) as session:
            return session.describe()

    def ask(self, request: Request, inputs: Values, question: Question) -> Outcome:
        """Put a question about the model to its backend, such as which passes it has."""
        with self.open(request) as session:
            return session.ask(question, inputs)
