"""Handing a batch's input sets out: a quick build takes them all at once, and a slow one takes one at a time.

While a slow one is at work, copies of it on free cores take the others. Only who runs a set depends on the clock.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Hashable, Sequence

from checkmodel.execution.conversation import Conversation
from checkmodel.system.background import Background
from checkmodel.system.child import POLL_SECONDS
from checkmodel.values.errors import StageFailure

SLOW_SECONDS = 1.0
_SHARE_OF_THE_DONE = 16  # the outputs of each turn keep a file open, so the turns of a long batch grow


class Turns:
    """The sets that have yet to run. The first build takes them in order, and has the last word on any that fails."""

    def __init__(self, builds: Sequence[Hashable], sizes: Sequence[int] | None, runs: Sequence[int]) -> None:
        """For each set, its build, size and number of runs. Without sizes, a build takes all of its sets at once."""
        order = {build: place for place, build in enumerate(dict.fromkeys(builds))}
        self._builds, self._sizes, self._end = builds, sizes, len(builds)
        self._kinds = list(zip(builds, runs, strict=True))  # the sets of one turn are alike in both
        self._waiting = sorted(range(len(builds)), key=lambda trial: order[builds[trial]])
        self._lent: set[int] = set()
        self._kept: set[int] = set()  # for the first build
        self._changed = threading.Condition()
        self._affordable, self._taken = 0.0, 0
        self.running_since: float | None = None  # of the first build's turn

    def take(self) -> list[int]:
        """The first build's next turn. It is empty only when no copy can give a set back."""
        with self._changed:
            while not self._waiting and any(trial < self._end for trial in self._lent):
                self._changed.wait(POLL_SECONDS)
            turn, size = list[int](), 0
            for trial in self._waiting:
                size += self._sizes[trial] if self._sizes else 0
                is_full = size > self._affordable and len(turn) > self._taken // _SHARE_OF_THE_DONE
                if turn and (is_full or self._kinds[trial] != self._kinds[turn[0]]):
                    break
                turn.append(trial)
            del self._waiting[: len(turn)]
            self._taken += len(turn)
            return turn

    def record(self, turn: Sequence[int], seconds: float) -> None:
        """How long a turn ran tells how much the next may hold."""
        if self._sizes:
            self._affordable = sum(self._sizes[trial] for trial in turn) * SLOW_SECONDS / max(seconds, 1e-6)
        self.running_since = None

    def has_more_like(self, trial: int) -> bool:
        with self._changed:
            return any(self._builds[other] == self._builds[trial] for other in (*self._waiting, *self._lent))

    @property
    def is_over(self) -> bool:
        return not self._waiting

    def keep(self, trials: Sequence[int]) -> None:
        """No copy gets these."""
        self._kept.update(trials)

    def give_back(self, trials: Sequence[int]) -> None:
        with self._changed:
            self._waiting[:0] = [trial for trial in trials if trial < self._end]
            self.keep(trials)
            self.settle(trials)

    def end_at(self, trial: int) -> None:
        """Nothing is wanted of this set and those after it."""
        with self._changed:
            self._end = min(self._end, trial)
            self._waiting = [other for other in self._waiting if other < trial]

    def lend(self) -> int | None:
        with self._changed:
            trial = next((trial for trial in self._waiting if trial not in self._kept), None)
            if trial is not None:
                self._waiting.remove(trial)
                self._lent.add(trial)
            return trial

    def settle(self, trials: Sequence[int]) -> None:
        with self._changed:
            self._lent.difference_update(trials)
            self._changed.notify_all()


class Copies:
    """Further loads of a slow build. One that fails gives its set back and ends, since it may only lack memory."""

    def __init__(
        self,
        turns: Turns,
        has_room: Callable[[], bool],
        load: Callable[[], Conversation],
        run: Callable[[Conversation, int], None],
    ) -> None:
        self._turns, self._has_room, self._load, self._run = turns, has_room, load, run
        self._ended, self._loaded = threading.Event(), list[Conversation]()
        self.failures: list[StageFailure] = []
        Background(self._watch)

    def end(self) -> None:
        self._ended.set()
        for conversation in self._loaded:
            conversation.abandon()

    def _watch(self) -> None:
        while not (self._ended.wait(SLOW_SECONDS / 4) or self._turns.is_over or self.failures):
            since = self._turns.running_since
            is_slow = since is not None and time.monotonic() - since > SLOW_SECONDS
            if is_slow and self._has_room():
                Background(self._serve)

    def _serve(self) -> None:
        self._loaded.append(conversation := self._load())
        try:
            while not self._ended.is_set() and (trial := self._turns.lend()) is not None:
                try:
                    self._run(conversation, trial)
                except BaseException as error:
                    self.failures += [error] if isinstance(error, StageFailure) else []
                    self._ended.set()
                    self._turns.give_back([trial])
                else:
                    self._turns.settle([trial])
        finally:
            conversation.end()
