"""What runs on a Dask worker, or on its scheduler."""

from __future__ import annotations

import contextlib
import importlib
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

from checkmodel.execution.processes import Processes
from checkmodel.system import host
from checkmodel.values.errors import Cancelled
from checkmodel.version import VERSION

_Answer = TypeVar("_Answer")
_WATCH_SECONDS = 1
_MOST_MISSES = 3

# The children of each client's run. Cancelling a Dask task would leave them running.
_runs: dict[str, Processes] = {}
_lock = threading.Lock()


def identify() -> tuple[str, str]:
    return VERSION, host.arch()


def work(client: str, errand: Callable[[Processes], _Answer]) -> _Answer | None:
    """None if the client's run has ended here."""
    with _lock:
        if client not in _runs:
            _runs[client] = Processes()
            own_client = importlib.import_module("distributed").get_client()
            threading.Thread(target=_watch, args=(client, own_client), daemon=True).start()
    with contextlib.suppress(Cancelled):
        return errand(_runs[client])
    return None


def finish(client: str) -> None:
    # It stays in the table, closed, so that a task which starts late starts no child.
    with _lock:
        _runs.setdefault(client, Processes()).close()


def roll_call(dask_scheduler: Any) -> dict[str, tuple[float, int, list[Any]]]:
    """For each worker: the seconds since its last heartbeat, its threads, and the keys of its tasks.

    The scheduler answers at once, where a worker that is frozen never would.
    """
    now = importlib.import_module("distributed.metrics").time()
    return {
        address: (now - worker.last_seen, worker.nthreads, [task.key for task in worker.processing])
        for address, worker in dask_scheduler.workers.items()
    }


def _is_connected(client: str, dask_scheduler: Any) -> bool:
    """On the scheduler, which passes itself under that name."""
    return client in dask_scheduler.clients


def _watch(client: str, own_client: Any) -> None:
    """A client that is killed cannot call `finish`. Asking the scheduler also works while one is only stopped."""
    misses = 0
    while misses < _MOST_MISSES:
        time.sleep(_WATCH_SECONDS)
        try:
            misses = 0 if own_client.run_on_scheduler(_is_connected, client) else _MOST_MISSES
        except Exception:  # the scheduler may be gone, and Dask's errors share no base class
            misses += 1
    finish(client)
