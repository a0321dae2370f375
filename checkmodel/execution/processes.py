"""All the children of one run: tools that are run once, and workers that serve many requests."""

from __future__ import annotations

import contextlib
import functools
import json
import shlex
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from checkmodel.execution.echo import Echo
from checkmodel.system.child import Child, Log, failure_of
from checkmodel.system.host import describe_exit
from checkmodel.values.errors import UsageError

_WORKER = Path(__file__).with_name("start_worker.py")
_REPLY_PREFIX = b'{"checkmodel":'


class Cancelled(BaseException):
    """The run was stopped from another thread. Like KeyboardInterrupt, it is no error."""


class Processes:
    def __init__(self, echo: bool = False) -> None:
        self._echo = Echo() if echo else None
        self._lock = threading.Lock()
        self._alive: set[Child] = set()
        self._idle: dict[tuple[str, str], list[tuple[Child, bool]]] = defaultdict(list)
        self._closed = False

    def __enter__(self) -> Processes:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._lock:
            if self._closed:
                return
            self._closed = True
            alive, idle = (
                list(self._alive),
                [child for children in self._idle.values() for child, _ in children],
            )
            self._idle.clear()
        for child in alive:
            child.kill()
        for child in idle:
            child.close()
        if self._echo:
            self._echo.close()

    def require_open(self) -> None:
        if self._closed:
            raise Cancelled

    def _start(self, command: Sequence[str], interactive: bool, variables: dict[str, str]) -> Child:
        with self._lock:
            self.require_open()
            child = Child(command, interactive, variables)
            self._alive.add(child)
            return child

    def _retire(self, child: Child) -> None:
        child.close()
        with self._lock:
            self._alive.discard(child)

    def _log(self, label: str, first_line: str) -> Log:
        if not self._echo:
            return Log()
        self._echo.write(label, first_line.encode(errors="replace") + b"\n")
        return Log(functools.partial(self._echo.write, label))

    def run_tool(self, command: Sequence[str], name: str, label: str, timeout: float, temporary: Path) -> str:
        log = self._log(label, f"$ {shlex.join(command)}")
        child = self._start(command, False, {"TMPDIR": str(temporary)})
        try:
            child.read_line(log, time.monotonic() + timeout)
        except TimeoutError:
            raise failure_of(f"{name} did not finish in {timeout:g} s", log, "timeout") from None
        finally:
            self._retire(child)
        self.require_open()
        if status := child.process.returncode:
            # A wrapper script reports its command's signal as 128 and more.
            crashed = status < 0 or status - 128 in (4, 6, 7, 8, 9, 11)
            raise failure_of(f"{name} {describe_exit(status)}", log, "crash" if crashed else "error")
        return log.text()

    def _start_worker(self, python: str, loader: str) -> Child:
        # BLAS threads are slow to start, and only the evaluator that computes with NumPy has a use for them.
        variables = {} if loader.endswith(".reference.loader") else {"OPENBLAS_NUM_THREADS": "1"}
        return self._start([python, str(_WORKER), loader], True, variables)

    def warm_up(self, loader: str) -> None:
        """Start a worker now, unless one is idle, so that it has done its imports by the time that it is needed."""
        with self._lock:
            if self._idle[sys.executable, loader]:
                return
        child = self._start_worker(sys.executable, loader)
        with self._lock:
            self._idle[sys.executable, loader].append((child, False))

    @contextlib.contextmanager
    def _worker(self, key: tuple[str, str], fresh: bool) -> Iterator[tuple[Child, bool]]:
        with self._lock:
            idle = self._idle[key].pop() if self._idle[key] and not fresh else None
        child, used = idle or (self._start_worker(*key), False)
        try:
            yield child, used
        except BaseException:
            self._retire(child)
            raise
        with self._lock:
            keep = not fresh and not self._closed and child.process.poll() is None
            if keep:
                self._idle[key].append((child, True))
        if not keep:
            self._retire(child)

    def ask(
        self,
        request: dict[str, Any],
        python: str | None,
        fresh: bool,
        label: str,
        timeout: float,
        on_stage: Callable[[str], None],
    ) -> Any:
        """Send a worker one request. Each stage that it reports gets the whole `timeout`."""
        log = self._log(label, f"{request['loader']} {json.dumps(request['options'])}")
        on_stage("load")
        with self._worker((python or sys.executable, request["loader"]), fresh) as (child, used):
            try:
                reply = self._converse(child, request, log, timeout, on_stage)
            except TimeoutError:
                raise failure_of(f"no answer in {timeout:g} s", log, "timeout") from None
        self.require_open()
        if reply is None and used:
            # An earlier model may have corrupted that worker, and this one must not take the blame.
            return self.ask(request, python, True, label, timeout, on_stage)
        if reply is None:
            raise failure_of(f"the process {describe_exit(child.process.returncode)}", log, "crash")
        if "usage" in reply:
            raise UsageError(reply["usage"])
        if "failure" in reply:
            message, symptom, unsupported = reply["failure"]
            # A runtime that raises an error has usually logged the same words.
            repeats = message[-60:] in log.text()
            raise failure_of(message, Log() if repeats else log, symptom, unsupported)
        return reply["done"]

    @staticmethod
    def _converse(
        child: Child, request: dict[str, Any], log: Log, timeout: float, on_stage: Callable[[str], None]
    ) -> dict[str, Any] | None:
        child.send(json.dumps(request))
        deadline = time.monotonic() + timeout
        while (line := child.read_line(log, deadline)) is not None:
            if line.startswith(_REPLY_PREFIX):
                reply: dict[str, Any] = json.loads(line)["checkmodel"]
                if "stage" not in reply:
                    child.drain(log)
                    return reply
                on_stage(reply["stage"])
                deadline = time.monotonic() + timeout
        return None
