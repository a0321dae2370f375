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
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from checkmodel.execution.processes import Processes
from checkmodel.report.writing import error_result
from checkmodel.suite.cluster import packing
from checkmodel.suite.cluster import worker as cluster_worker
from checkmodel.suite.tasks import Task
from checkmodel.system.files import unique_name
from checkmodel.system.packages import install_hint
from checkmodel.values.errors import UsageError
from checkmodel.values.results import Result
from checkmodel.version import VERSION

_ROLL_CALL_SECONDS = 1
_MOST_LOSSES = 4
_LEAST_SILENCE_SECONDS = 3  # several heartbeats
_ANSWER_SECONDS = 30  # beyond --worker-wait, for a process that is there: a worker first has to import checkmodel

Errand = Callable[[Processes], Any]


class Lost(Exception):
    """A case, or its answer, died or froze with its worker."""


class _Failed(UsageError):
    """It raised an error on its worker."""


class Cluster:
    def __init__(self, address: str, patience: float) -> None:
        try:
            self._dask = importlib.import_module("distributed")
        except ImportError:
            raise UsageError(f"--scheduler needs Dask: {install_hint('dask')}") from None
        for name in ("distributed", "distributed.client", "asyncio"):  # they log a lost worker with tracebacks
            logging.getLogger(name).setLevel(logging.CRITICAL)
        warnings.filterwarnings("ignore", "Sending large graph")  # that is the model
        self._address, self._patience = address, patience
        try:
            self._client = self._dask.Client(address, timeout=min(patience, 15), set_as_default=False)
        except (OSError, ValueError) as error:
            raise UsageError(f"--scheduler: cannot reach a Dask scheduler at {address}: {error}") from None
        self._silence = max(patience / 2, _LEAST_SILENCE_SECONDS)  # after which a worker counts as frozen
        self._identities: dict[str, Any] = {}  # None until that worker has answered
        self._usable: list[str] = []
        self._stranded: set[str] = set()  # the keys of the tasks on frozen workers
        self._next_roll_call = 0.0
        self.arch, self.threads = "", 1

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
                self._client.run(
                    cluster_worker.finish, self._client.id, workers=self._usable, on_error="ignore", callback_timeout=10
                )
        with contextlib.suppress(Exception):
            self._client.close(timeout=10)

    def _await_workers(self) -> None:
        deadline = time.monotonic() + self._patience
        while True:
            threads = self._roll_call()
            answers = self._identities.copy()
            usable = {
                worker: answer[1]
                for worker, answer in answers.items()
                if worker in threads and isinstance(answer, (tuple, list)) and answer[0] == VERSION
            }
            arches = sorted({*usable.values(), *filter(None, [self.arch])})
            if len(arches) > 1:
                raise UsageError(f"--scheduler: the workers mix {' and '.join(arches)}; use one cluster for each")
            asked = [worker for worker, answer in answers.items() if answer is None]
            is_late = time.monotonic() > deadline + (_ANSWER_SECONDS if asked else 0)
            # The first time, all that can answer are heard, since their number decides how many jobs there are.
            if usable and (self.arch or is_late or threads.keys().isdisjoint(asked)):
                self._usable, self.arch = list(usable), arches[0]
                self.threads = sum(threads[worker] for worker in usable)
                self._next_roll_call = time.monotonic() + _ROLL_CALL_SECONDS
                return
            if is_late:
                found = (
                    f"none of its {len(threads)} has checkmodel {VERSION}" if threads else "it has none that answers"
                )
                raise UsageError(
                    f"--scheduler: no usable worker at {self._address} after {self._patience:g} s: {found}"
                )
            time.sleep(0.05 if asked else 0.25)

    def _roll_call(self) -> dict[str, int]:
        """The threads of each worker that is not frozen. A new one is asked who it is, and not waited for."""
        try:
            workers = self._client.run_on_scheduler(
                cluster_worker.roll_call, callback_timeout=self._patience + _ANSWER_SECONDS
            )
        except Exception as error:  # Dask's errors share no base class
            raise UsageError(f"--scheduler: lost the scheduler at {self._address}: {error}") from None
        for worker in self._identities.copy().keys() - workers.keys():
            self._identities.pop(worker, None)
        live, stranded = {}, set()
        for worker, (silence, threads, keys) in workers.items():
            if silence > self._silence:
                stranded.update(keys)
                continue
            live[worker] = threads
            if worker not in self._identities:
                self._identities[worker] = None
                threading.Thread(target=self._identify, args=(worker,), daemon=True).start()
        self._stranded = stranded
        return live

    def _identify(self, worker: str) -> None:
        try:
            self._identities[worker] = self._client.run(cluster_worker.identify, workers=[worker])[worker]
        except OSError:  # it was out of reach, so the next roll call asks again
            self._identities.pop(worker, None)
        except Exception as error:  # such as that it lacks checkmodel
            self._identities[worker] = error

    def _wait(self, woken: threading.Event) -> None:
        woken.wait(_ROLL_CALL_SECONDS)
        woken.clear()
        if time.monotonic() >= self._next_roll_call:
            self._await_workers()

    def run(self, tasks: Sequence[Task], jobs: int | None) -> Iterator[tuple[Task, Result | None]]:
        """Only a few cases are on their way at a time, since each carries its model."""
        waiting = list(reversed(tasks))
        running: dict[Any, tuple[Task, list[str]]] = {}
        losses: Counter[str] = Counter()
        woken = threading.Event()
        while waiting or running:
            while waiting and len(running) < (jobs or 2 * self.threads):
                task = waiting.pop()
                try:
                    errand = functools.partial(packing.run_packed, packing.pack(task.case, task.unchanged_if))
                    running[self._submit(errand, woken)] = (task, self._usable)
                except (UsageError, OSError) as error:
                    yield task, error_result(error, task.case.model)
            self._wait(woken)
            for future, (task, workers) in list(running.items()):
                if self._may_yet_finish(future, workers):
                    continue
                del running[future]
                try:
                    result = self._result(task, future)
                except Lost:
                    losses[task.label.name] += 1
                    if losses[task.label.name] < _MOST_LOSSES:
                        waiting.append(task)
                        continue
                    result = _failure(task, f"it lost its worker {_MOST_LOSSES} times")
                finally:
                    future.release()
                yield task, result

    def call(self, errand: Errand) -> Any:
        """What it returns on a worker. Several threads may call this at once. Raises Lost if it is lost every time."""
        for _ in range(_MOST_LOSSES):
            woken = threading.Event()
            future, workers = self._submit(errand, woken), self._usable
            try:
                while self._may_yet_finish(future, workers):
                    self._wait(woken)
                with contextlib.suppress(Lost):
                    return self._answer(future)
            finally:
                future.release()
        raise Lost

    def _may_yet_finish(self, future: Any, workers: list[str]) -> bool:
        """Dask lets a task wait for ever if its workers are all gone, and for minutes if its own is frozen."""
        return not future.done() and future.key not in self._stranded and not set(workers).isdisjoint(self._usable)

    def _submit(self, errand: Errand, woken: threading.Event) -> Any:
        # As one callable: Dask would search separate arguments for keys of its own.
        work = functools.partial(cluster_worker.work, self._client.id, errand)
        try:
            future = self._client.submit(work, key=unique_name("check-"), workers=self._usable)
        except Exception:
            self._await_workers()  # which says so if the scheduler is gone
            raise
        future.add_done_callback(lambda _: woken.set())
        return future

    def _answer(self, future: Any) -> Any:
        if not future.done():
            raise Lost
        try:
            answer = future.result(timeout=self._patience)
        except Exception as error:
            self._await_workers()
            if future.status != "error":
                raise Lost from None
            raise _Failed(f"the Dask cluster could not run it: {type(error).__name__}: {error}") from None
        if answer is None:
            raise Lost
        return answer

    def _result(self, task: Task, future: Any) -> Result | None:
        try:
            return packing.unpack(task.case, self._answer(future))
        except (_Failed, OSError) as error:
            return error_result(error, task.case.model)


def _failure(task: Task, cause: str) -> Result:
    return error_result(UsageError(f"the Dask cluster could not run it: {cause}"), task.case.model)
