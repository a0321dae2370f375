"""Running cases on this machine."""

from __future__ import annotations

import queue
import threading
from collections.abc import Iterator, Sequence

from checkmodel import api
from checkmodel.execution.processes import Cancelled
from checkmodel.execution.runner import Runner
from checkmodel.report.writing import error_result, write_reports
from checkmodel.suite.tasks import Task
from checkmodel.system.child import POLL_SECONDS
from checkmodel.values.case import Case
from checkmodel.values.results import Result


def run_case(case: Case, runner: Runner) -> Result:
    """Whatever goes wrong costs only this case."""
    try:
        result = api.execute(case, runner, pictures=True)
        write_reports(result, case)
    except Exception as error:
        return error_result(error, case.model)
    return result


def run_locally(tasks: Sequence[Task], runner: Runner, jobs: int) -> Iterator[tuple[Task, Result]]:
    """Threads are enough: the work is done in children."""
    waiting, lock = iter(tasks), threading.Lock()
    finished: queue.Queue[tuple[Task, Result]] = queue.Queue(maxsize=2 * jobs)

    def work() -> None:
        while True:
            with lock:
                task = next(waiting, None)
            if task is None:
                return
            try:
                finished.put((task, run_case(task.case, runner)))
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
