"""Work on other threads."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Generic, TypeVar

from checkmodel.system.child import POLL_SECONDS

_Result = TypeVar("_Result")


class Background(threading.Thread, Generic[_Result]):
    """Work on another thread. It never keeps the process alive, so Ctrl-C acts at once."""

    def __init__(self, work: Callable[[], _Result]) -> None:
        super().__init__(daemon=True)
        self._work = work
        self._result: _Result | BaseException
        self.start()

    def run(self) -> None:
        try:
            self._result = self._work()
        except BaseException as error:
            self._result = error

    def is_done_within(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while self.is_alive() and time.monotonic() < deadline:
            self.join(POLL_SECONDS)
        return not self.is_alive()

    def result(self) -> _Result:
        while self.is_alive():
            self.join(POLL_SECONDS)
        if isinstance(self._result, BaseException):
            raise self._result
        return self._result


def two_at_a_time(works: Iterable[Callable[[], _Result]]) -> Iterator[_Result]:
    """Their results, in order. As with a check's two sides, one can compile while the other runs."""
    earlier = None
    for work in works:
        later = Background(work)
        if earlier:
            yield earlier.result()
        earlier = later
    if earlier:
        yield earlier.result()
