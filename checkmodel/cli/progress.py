"""Signs of life on standard error: one line that is redrawn on a terminal, and plain lines in a log."""

from __future__ import annotations

import os
import sys
import threading
import time
from typing import TextIO

from checkmodel.values.text import printable

_FIRST_SECONDS = {True: 0.7, False: 2.0}
_REPEAT_SECONDS = {True: 0.2, False: 15.0}


class ProgressLine:
    def __init__(self, enabled: bool = True, redraw: bool = True) -> None:
        self._redraw = redraw and sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._steps: dict[str, str] = {}
        self._lock, self._done = threading.Lock(), threading.Event()
        self._drawn = 0
        if enabled:
            threading.Thread(target=self._tick, daemon=True).start()

    def __enter__(self) -> ProgressLine:
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._done.set()
            self._erase()

    def __call__(self, task: str, step: str) -> None:
        with self._lock:
            if step:
                self._steps[task] = step
            else:
                self._steps.pop(task, None)

    def say(self, text: str, stream: TextIO) -> None:
        with self._lock:
            self._erase()
            print(text, file=stream, flush=True)

    def _erase(self) -> None:
        if self._drawn:
            sys.stderr.write("\r" + " " * self._drawn + "\r")
            sys.stderr.flush()
            self._drawn = 0

    def _tick(self) -> None:
        started, pause = time.monotonic(), _FIRST_SECONDS[self._redraw]
        while not self._done.wait(pause):
            pause = _REPEAT_SECONDS[self._redraw]
            with self._lock:
                if not self._steps or self._done.is_set():
                    continue
                steps = "; ".join(f"{task}: {step}" for task, step in self._steps.items())
                line = printable(f"[{time.monotonic() - started:.0f} s] {steps}")
                self._erase()
                if self._redraw:
                    line = line[: (os.get_terminal_size(sys.stderr.fileno()).columns or 80) - 1]
                    self._drawn = len(line)
                print(line, end="" if self._redraw else "\n", file=sys.stderr, flush=True)
