"""Running cases on a Dask cluster."""

from __future__ import annotations

import contextlib
import functools
import importlib
import logging
import threading
import time
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from checkmodel.backends.api import install_hint
from checkmodel.execution.processes import Cancelled, Processes
from checkmodel.report.writing import error_result, write_reports
from checkmodel.suite import parcels
from checkmodel.suite.tasks import Task
from checkmodel.system import host
from checkmodel.system.files import unique_name
from checkmodel.values.errors import UsageError
from checkmodel.values.results import Result
from checkmodel.version import VERSION

_ROLL_CALL_SECONDS = 1
_MOST_LOSSES = 4

# On a Dask worker: the children of each run. Cancelling a Dask task would leave them running.
_runs: dict[str, Processes] = {}
_lock = threading.Lock()


def _identify() -> tuple[str, str]:
    return VERSION, host.arch()


def _work(run: str, parcel: parcels.Parcel) -> Any:
    with _lock:
        processes = _runs.setdefault(run, Processes())
    with contextlib.suppress(Cancelled):
        return parcels.run_parcel(parcel, processes)
    return None


def _finish(run: str) -> None:
    # It stays in the table, closed, so that a task which starts late starts no child.
    with _lock:
        _runs.setdefault(run, Processes()).close()


class Cluster:
    def __init__(self, address: str, patience: float) -> None:
        try:
            self._dask = importlib.import_module("distributed")
        except ImportError:
            raise UsageError(f"--scheduler needs Dask: {install_hint('dask')}") from None
        for name in ("distributed", "distributed.client", "asyncio"):  # they log a lost worker with tracebacks
            logging.getLogger(name).setLevel(logging.CRITICAL)
        warnings.filterwarnings("ignore", "Sending large graph")  # that is the model
        self._address, self._patience, self._run = address, patience, unique_name("checkmodel-")
        try:
            self._client = self._dask.Client(address, timeout=min(patience, 15), set_as_default=False)
        except (OSError, ValueError) as error:
            raise UsageError(f"--scheduler: cannot reach a Dask scheduler at {address}: {error}") from None
        self._usable: list[str] = []
        self.arch, self._threads = "", 1

    def __enter__(self) -> Cluster:
        try:
            self._await_workers()
        except BaseException:
            self._client.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(Exception):  # the scheduler may be gone
            if self._client.status == "running":
                self._client.run(_finish, self._run, on_error="ignore", callback_timeout=10)
            self._client.close(timeout=10)

    def _await_workers(self) -> None:
        deadline = time.monotonic() + self._patience
        while True:
            try:
                answers = self._client.run(_identify, on_error="return", callback_timeout=self._patience + 30)
                threads = self._client.nthreads()
            except Exception as error:  # Dask's errors share no base class
                raise UsageError(f"--scheduler: lost the scheduler at {self._address}: {error}") from None
            usable = {
                worker: answer[1]
                for worker, answer in answers.items()
                if isinstance(answer, (tuple, list)) and answer[0] == VERSION
            }
            arches = sorted({*usable.values(), *filter(None, [self.arch])})
            if len(arches) > 1:
                raise UsageError(f"--scheduler: the workers mix {' and '.join(arches)}; use one cluster for each")
            if usable:
                self._usable, self.arch = list(usable), arches[0]
                self._threads = sum(threads.get(worker, 1) for worker in usable)
                return
            if time.monotonic() > deadline:
                found = f"none of its {len(answers)} has checkmodel {VERSION}" if answers else "it has none"
                raise UsageError(
                    f"--scheduler: no usable worker at {self._address} after {self._patience:g} s: {found}"
                )
            time.sleep(0.25)

    def run(self, tasks: Sequence[Task], jobs: int | None) -> Iterator[tuple[Task, Result]]:
        """Only a few cases are on their way at a time, since each carries its model."""
        waiting = list(reversed(tasks))
        running: dict[Any, tuple[Task, list[str]]] = {}
        losses: Counter[str] = Counter()
        woken, next_roll_call = threading.Event(), time.monotonic() + _ROLL_CALL_SECONDS
        while waiting or running:
            while waiting and len(running) < (jobs or 2 * self._threads):
                task = waiting.pop()
                try:
                    running[self._submit(task, woken)] = (task, self._usable)
                except (UsageError, OSError) as error:
                    yield task, error_result(error, task.case.model)
            woken.wait(_ROLL_CALL_SECONDS)
            woken.clear()
            if time.monotonic() >= next_roll_call:
                self._await_workers()
                next_roll_call = time.monotonic() + _ROLL_CALL_SECONDS
            for future, (task, workers) in list(running.items()):
                # Dask lets a task whose workers are all gone wait for ever.
                if not future.done() and not set(workers).isdisjoint(self._usable):
                    continue
                del running[future]
                result = self._result(task, future) if future.done() else None
                future.release()
                losses[task.label.name] += result is None
                if result is None and losses[task.label.name] < _MOST_LOSSES:
                    waiting.append(task)
                else:
                    yield task, _failure(task, f"it lost its worker {_MOST_LOSSES} times") if result is None else result

    def _submit(self, task: Task, woken: threading.Event) -> Any:
        # As one callable: Dask would search separate arguments for keys of its own.
        work = functools.partial(_work, self._run, parcels.pack(task.case))
        try:
            future = self._client.submit(work, key=unique_name("check-"), workers=self._usable)
        except Exception:
            self._await_workers()  # which says so if the scheduler is gone
            raise
        future.add_done_callback(lambda _: woken.set())
        return future

    def _result(self, task: Task, future: Any) -> Result | None:
        """None if the answer died with its worker before it could be fetched."""
        try:
            answer = future.result(timeout=self._patience)
        except Exception as error:
            self._await_workers()
            return _failure(task, f"{type(error).__name__}: {error}") if future.status == "error" else None
        try:
            result = parcels.unpack(task.case, answer)
            write_reports(result, task.case)
        except OSError as error:
            return error_result(error, task.case.model)
        return result


def _failure(task: Task, cause: str) -> Result:
    return error_result(UsageError(f"the Dask cluster could not run it: {cause}"), task.case.model)
