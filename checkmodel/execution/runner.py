"""The one way in which anything is compiled and run."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from checkmodel.backends import registry
from checkmodel.backends.api import Backend, Job
from checkmodel.execution.cache import Cache
from checkmodel.execution.job import LocalJob
from checkmodel.execution.processes import Processes
from checkmodel.execution.requests import Outcome, Request, Runs
from checkmodel.execution.session import BuildSession, Progress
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
        return BuildSession(request, self.processes, self.progress, self.deadline)

    def run(self, request: Request, runs: Runs) -> Outcome:
        """For a build that is needed only once."""
        with self.open(request) as session:
            return session.run(runs)

    def describe(self, request: Request) -> Outcome:
        """Compile the model, and ask its loader about it."""
        with self.open(request) as session:
            return session.ask(lambda job: job.describe(job.compile()), {})

    def ask(self, request: Request, inputs: Values, question: Callable[[Backend, Job], Any]) -> Outcome:
        """Put a question about the model to its backend, such as which passes it has."""

        def answer(job: LocalJob) -> Any:
            with registry.calling(type(request.backend)):
                return question(request.backend, job)

        with self.open(request) as session:
            return session.ask(answer, inputs)
