"""All the children of one run: tools that are run once, and workers that serve many requests."""

from __future__ import annotations

import contextlib
import functools
import json
import shlex
import sys
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from checkmodel.backends.program import Program
from checkmodel.execution.echo import Echo
from checkmodel.system import host, probes
from checkmodel.system.child import Child, Log, with_excerpt
from checkmodel.values.errors import Cancelled, StageFailure, UsageError
from checkmodel.values.terms import Stage

_WORKER = Path(__file__).with_name("start_worker.py")
_REPLY_PREFIX = b'{"checkmodel":'
_PATIENCE_SECONDS = 0.5  # for a busy worker: about what a new one takes to start on busy cores


class _Worker(NamedTuple):
    child: Child
    settings: str | None  # of the programs that it has served; None while it is new


class Processes:
    def __init__(self, echo: bool = False) -> None:
        probes.forget()
        self._echo = Echo() if echo else None
        self._lock = threading.Condition()
        self._alive: set[Child] = set()
        self._idle: dict[tuple[str | None, str], list[_Worker]] = defaultdict(list)
        self._busy: Counter[tuple[str | None, str]] = Counter()
        self._enough = max(host.cores(), 2)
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
                [worker.child for workers in self._idle.values() for worker in workers],
            )
            self._idle.clear()
            self._lock.notify_all()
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
            message = with_excerpt(f"{name} did not finish in {timeout:g} s", log.text())
            raise StageFailure(message, "timeout", tool=name, output=log.text()) from None
        finally:
            self._retire(child)
        self.require_open()
        if status := child.process.returncode:
            # A wrapper script reports its command's signal as 128 and more.
            crashed = status < 0 or status - 128 in (4, 6, 7, 8, 9, 11)
            message = with_excerpt(f"{name} {host.describe_exit(status)}", log.text())
            raise StageFailure(message, "crash" if crashed else "error", tool=name, exit_code=status, output=log.text())
        return log.text()

    def _start_worker(self, program: Program) -> _Worker:
        variables = {} if program.computes_with_numpy else {"OPENBLAS_NUM_THREADS": "1"}
        child = self._start([program.python or sys.executable, str(_WORKER), program.loader], True, variables)
        return _Worker(child, None)

    def warm_up(self, program: Program) -> None:
        """Start a worker now, unless one is idle, so that it has done its imports by the time that it is needed."""
        with self._lock:
            if self._idle[program.python, program.loader]:
                return
        self.warm_up_all([program])

    def warm_up_all(self, programs: Sequence[Program]) -> None:
        """Start a worker for each. They may be alike, like those of a check's two sides."""
        for program in programs:
            worker = self._start_worker(program)
            with self._lock:
                self._idle[program.python, program.loader].append(worker)

    def _borrow(self, program: Program) -> _Worker | None:
        """An idle one that is new, or has only served programs with the same settings."""
        kind = program.python, program.loader
        with self._lock:
            idle = self._idle[kind]
            # With a busy worker on every core, a small model is done sooner by waiting for one than by starting one.
            self._lock.wait_for(lambda: self._closed or idle or self._busy[kind] < self._enough, _PATIENCE_SECONDS)
            self.require_open()
            self._busy[kind] += 1
            for wanted in (program.process_settings, None):
                if worker := next((worker for worker in reversed(idle) if worker.settings == wanted), None):
                    idle.remove(worker)
                    return worker
            # A new one takes the place of the longest idle, or a suite of many settings would pile them up.
            spare = idle.pop(0) if len(idle) > 1 else None
        if spare:
            self._retire(spare.child)
        return None

    @contextlib.contextmanager
    def _worker(self, program: Program) -> Iterator[_Worker]:
        kind, is_shared, is_sound = (program.python, program.loader), not program.fresh_process, False
        worker = self._borrow(program) if is_shared else None
        try:
            worker = worker or self._start_worker(program)
            yield worker
            is_sound = worker.child.process.poll() is None
        finally:
            with self._lock:
                keep = is_shared and is_sound and not self._closed
                if worker and keep:
                    self._idle[kind].append(_Worker(worker.child, program.process_settings))
                self._busy[kind] -= is_shared
                self._lock.notify_all()
            if worker and not keep:
                self._retire(worker.child)

    def ask(self, program: Program, files: dict[str, Any], label: str, on_stage: Callable[[Stage], float]) -> Any:
        """Have a worker run the program on `files`, or without any describe it. `on_stage` returns a stage's time."""
        request = {"loader": program.loader, "options": dict(program.options), **files}
        log = self._log(label, f"{program.loader} {json.dumps(request['options'])}")
        with self._worker(program) as worker:
            reply = self._converse(worker.child, request, log, on_stage)
        self.require_open()
        if reply is None and worker.settings is not None:
            # An earlier model may have corrupted that worker, and this one must not take the blame.
            return self.ask(replace(program, fresh_process=True), files, label, on_stage)
        if reply is None:
            ending = host.describe_exit(worker.child.process.returncode)
            raise StageFailure(with_excerpt(f"the process {ending}", log.text()), "crash")
        if "usage" in reply:
            raise UsageError(reply["usage"])
        if "failure" in reply:
            error, symptom, unsupported = reply["failure"]
            # A runtime that raises an error has usually logged the same words.
            logged = "" if error[-60:] in log.text() else log.text()
            raise StageFailure(with_excerpt(error, logged), symptom, unsupported, output=error)
        return reply["done"]

    @staticmethod
    def _converse(
        child: Child, request: dict[str, Any], log: Log, on_stage: Callable[[Stage], float]
    ) -> dict[str, Any] | None:
        timeout = on_stage("load")
        child.send(json.dumps(request))
        deadline = time.monotonic() + timeout
        try:
            while (line := child.read_line(log, deadline)) is not None:
                if line.startswith(_REPLY_PREFIX):
                    reply: dict[str, Any] = json.loads(line)["checkmodel"]
                    if "stage" not in reply:
                        child.drain(log)
                        return reply
                    timeout = on_stage(reply["stage"])
                    deadline = time.monotonic() + timeout
        except TimeoutError:
            raise StageFailure(with_excerpt(f"no answer in {timeout:g} s", log.text()), "timeout") from None
        return None
