"""Turning the signals that ask this process to end into `Interrupted`, wherever they land."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
from collections.abc import Iterator

from checkmodel.values.errors import Interrupted

_received: list[int] = []


def install() -> None:
    sys.unraisablehook = _repeat_if_dropped
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup means it
            signal.signal(number, _interrupt)


def _interrupt(number: int, _frame: object) -> None:
    _received.append(number)
    raise Interrupted(number)


def _repeat_if_dropped(dropped: sys.UnraisableHookArgs) -> None:
    """Python drops an exception that is raised in a finaliser."""
    if not isinstance(dropped.exc_value, Interrupted):
        sys.__unraisablehook__(dropped)
        return
    import threading

    again = threading.Timer(0.05, os.kill, (os.getpid(), dropped.exc_value.signal))
    again.daemon = True
    again.start()


@contextlib.contextmanager
def undisguised() -> Iterator[None]:
    """Code that is interrupted may raise an error of its own instead, as NumPy's import does."""
    try:
        yield
    except Exception:
        if _received:
            raise Interrupted(_received[-1]) from None
        raise
