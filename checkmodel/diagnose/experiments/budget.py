"""The time that a diagnosis has, and its signs of life."""

from __future__ import annotations

import time

from checkmodel.execution.runner import Runner
from checkmodel.values.results import Failure


class OutOfTime(Exception):
    """The budget is spent."""


class Budget:
    """It is the deadline of its `runner`, so it also ends a compiler that is still running."""

    def __init__(self, runner: Runner, seconds: float) -> None:
        self.runner, self.seconds, self._progress = runner.quiet(), seconds, runner.progress
        self.runner.deadline = time.monotonic() + seconds
        self.runs, self._activity = 0, ""

    @property
    def is_half_spent(self) -> bool:
        return self.runner.deadline - time.monotonic() < self.seconds / 2

    def has_time_for(self, seconds: float) -> bool:
        """With room to spare, since a changed build may be slower."""
        return self.runner.deadline - time.monotonic() > 2 * seconds

    def allow_at_least(self, seconds: float) -> None:
        self.runner.deadline = max(self.runner.deadline, time.monotonic() + seconds)

    def require_time(self) -> None:
        if time.monotonic() >= self.runner.deadline:
            raise OutOfTime

    def require_own_timeout(self, failure: Failure | None) -> None:
        """What the deadline has ended is no hang."""
        if failure and failure.symptom == "timeout":
            self.require_time()

    def count_run(self) -> None:
        self.require_time()
        self.runs += 1
        self.announce(self._activity)

    def announce(self, activity: str) -> None:
        self._activity = activity
        self._progress("diagnosis", activity and f"{activity}, {self.runs} runs so far")
