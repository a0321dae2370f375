"""All the children of one run: tools that are run once, and workers that serve many requests."""

from __future__ import annotations

import contextlib
import functools
import shlex
import sys
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from checkmodel.backends.choice import likely_workers
from checkmodel.backends.program import Program
from checkmodel.execution.echo import Echo, Shown
from checkmodel.system import host, probes
from checkmodel.system.child import Child, Log, with_excerpt
from checkmodel.values.case import Case
from checkmodel.values.errors import Cancelled, StageFailure

if TYPE_CHECKING:
    from checkmodel.execution.remote.hosts import Hosts

_WORKER = Path(__file__).with_name("start_worker.py")
_PATIENCE_SECONDS = 0.5  # for a busy worker: about what a new one takes to start on busy cores


class Worker(NamedTuple):
    child: Child
    settings: str | None  # of the programs that it has served; None while it is new


class Processes:
    def __init__(self, echo: bool | Shown = False) -> None:
        probes.forget()
        self._echo = Echo() if echo is True else echo or None
        self._hosts: Hosts | None = None
        self._lock = threading.Condition()
        self._alive: set[Child] = set()
        self._idle: dict[tuple[str | None, str], list[Worker]] = defaultdict(list)
        self._busy: Counter[tuple[str | None, str]] = Counter()
        self._enough = max(host.cores(), 2)
        self._working = 0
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
        if self._hosts:
            self._hosts.close()
        if self._echo:
            self._echo.close()

    @property
    def hosts(self) -> Hosts:
        """Most runs have no other machine, and do not pay for the imports."""
        from checkmodel.execution.remote.hosts import Hosts

        with self._lock:
            self.require_open()
            self._hosts = self._hosts or Hosts(self.log_for, self._echo is not None)
            return self._hosts

    def require_open(self) -> None:
        if self._closed:
            raise Cancelled

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        """A child has a core for this long."""
        with self._lock:
            self._working += 1
        try:
            yield
        finally:
            with self._lock:
                self._working -= 1

    @property
    def has_free_core(self) -> bool:
        """As far as this run's own children go, which in a suite are those of all its jobs."""
        return self._working < host.cores()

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

    def log_for(self, label: str, first_line: str) -> Log:
        if not self._echo:
            return Log()
        self._echo.write(label, first_line.encode(errors="replace") + b"\n")
        return Log(functools.partial(self._echo.write, label))

    def run_tool(self, command: Sequence[str], name: str, label: str, timeout: float, temporary: Path) -> str:
        log = self.log_for(label, f"$ {shlex.join(command)}")
        child = self._start(command, False, {"TMPDIR": str(temporary)})
        try:
            with self.working():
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

    def _start_worker(self, program: Program) -> Worker:
        variables = {} if program.computes_with_numpy else {"OPENBLAS_NUM_THREADS": "1"}
        variables |= program.variables
        child = self._start([program.python or sys.executable, str(_WORKER), program.loader], True, variables)
        return Worker(child, None)

    def warm_up(self, program: Program) -> None:
        """Start a worker now, unless one is idle, so that it has done its imports by the time that it is needed."""
        with self._lock:
            if self._idle[program.python, program.loader]:
                return
        self.warm_up_all([program])

    def warm_up_for(self, case: Case) -> None:
        """Start what the check will probably need at once: connections, and workers here and there."""
        for name in case.hosts:
            self.hosts.connection(case.address_of(name), [own.loader for own in likely_workers(case, name)])
        self.warm_up_all(likely_workers(case))

    def warm_up_all(self, programs: Sequence[Program]) -> None:
        """Start a worker for each. They may be alike, like those of a check's two sides."""
        for program in programs:
            worker = self._start_worker(program)
            with self._lock:
                self._idle[program.python, program.loader].append(worker)

    def _borrow(self, program: Program) -> Worker | None:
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

    def take_worker(self, program: Program) -> Worker:
        """The caller has it alone until `give_back`."""
        if program.fresh_process:
            return self._start_worker(program)
        spare = self._borrow(program)
        try:
            return spare or self._start_worker(program)
        except BaseException:
            self.give_back(None, program, is_sound=False)
            raise

    def give_back(self, worker: Worker | None, program: Program, is_sound: bool) -> None:
        kind, is_shared = (program.python, program.loader), not program.fresh_process
        with self._lock:
            keep = is_shared and is_sound and not self._closed
            if worker and keep:
                self._idle[kind].append(Worker(worker.child, program.process_settings))
            self._busy[kind] -= is_shared
            self._lock.notify_all()
        if worker and not keep:
            self._retire(worker.child)
