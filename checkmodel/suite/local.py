"""Running cases on this machine."""

from __future__ import annotations

import contextlib
import queue
import threading
from collections.abc import Iterator, Sequence

from checkmodel.api.execute import execute
from checkmodel.checking.checker import identities
from checkmodel.checking.plan.backends import SideFailed
from checkmodel.execution.runner import Runner
from checkmodel.report.writing import error_result
from checkmodel.suite.tasks import Identities, Task
from checkmodel.system.child import POLL_SECONDS
from checkmodel.system.cleanup import scratch_folder
from checkmodel.values.case import Case
from checkmodel.values.errors import Cancelled
from checkmodel.values.results import Result


def run_case(case: Case, runner: Runner, unchanged_if: Identities | None) -> Result | None:
    """Whatever goes wrong costs only this case. None if its sides have those identities, so that it need not run."""
    try:
        if unchanged_if:
            with contextlib.suppress(SideFailed), scratch_folder() as scratch:
                if identities(case, runner, scratch) == unchanged_if:
                    return None
        return execute(case, runner, pictures=True)
    except Cancelled:
        raise
    except BaseException as error:  # this is never the main thread, so a plug-in raised it, and not Ctrl-C
        return error_result(error, case.model)


def run_locally(tasks: Sequence[Task], runner: Runner, jobs: int) -> Iterator[tuple[Task, Result | None]]:
    """Threads are enough: the work is done in children."""
    waiting, lock = iter(tasks), threading.Lock()
    finished: queue.Queue[tuple[Task, Result | None]] = queue.Queue(maxsize=2 * jobs)

    def work() -> None:
        while True:
            with lock:
                task = next(waiting, None)
            if task is None:
                return
            try:
                finished.put((task, run_case(task.case, runner, task.unchanged_if)))
            except Cancelled:
                return

    for _ in range(min(jobs, len(tasks))):
        threading.Thread(target=work, daemon=True).start()
    left = len(tasks)
    while left:
        try:
            done = finished.get(timeout=POLL_SECONDS)
        except queue.Empty:
            continue
        left -= 1
        yield done
