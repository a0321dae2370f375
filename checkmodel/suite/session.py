"""One `checkmodel suite` command."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from checkmodel.execution.cache import Cache, default_folder
from checkmodel.execution.processes import Processes
from checkmodel.execution.runner import Runner
from checkmodel.report import json_file
from checkmodel.suite import merge, suite_file, tasks
from checkmodel.suite.local import run_locally
from checkmodel.suite.operator_cases import operator_folder
from checkmodel.suite.spool import Spool
from checkmodel.suite.tasks import Task
from checkmodel.system import host
from checkmodel.system.cleanup import scratch_folder
from checkmodel.system.files import value_digest
from checkmodel.values.errors import UsageError
from checkmodel.values.records import Record, Run, Summary
from checkmodel.values.results import Result


@dataclass(frozen=True)
class Request:
    config: Path
    out: Path
    jobs: int | None = None
    shard: tuple[int, int] = (1, 1)
    patterns: tuple[str, ...] = ()
    rerun_failed: bool = False
    scheduler: str | None = None
    worker_wait: float = 30.0
    overrides: dict[str, Any] = field(default_factory=dict)


class Session:
    """Discovers and selects when it is made; `run` runs and reports."""

    def __init__(self, request: Request, stack: contextlib.ExitStack) -> None:
        self._request, self._config = request, suite_file.load(request.config)
        overrides = dict(request.overrides)
        self._scratch = stack.enter_context(scratch_folder())
        self._processes = stack.enter_context(Processes(echo=overrides.pop("log_level", None) == "debug"))
        self._cluster = None
        if request.scheduler:
            from checkmodel.suite.cluster import Cluster

            self._cluster = stack.enter_context(Cluster(request.scheduler, request.worker_wait))
        self._arch = self._cluster.arch if self._cluster else host.arch()
        cache = Cache(self._scratch if overrides.get("no_cache") else overrides.get("cache_dir") or default_folder())
        operators = functools.cache(lambda: operator_folder(cache, self._processes))
        everything = tasks.expand(self._config, request.config.parent, self._arch, overrides, operators)
        selected = tasks.select(everything, request.patterns)
        if not selected:
            cause = f"no case matches -k {' or '.join(request.patterns)}" if everything else "it has no cases"
            raise UsageError(f"{request.config}: the selection is empty: {cause}")
        self._selection = value_digest(sorted(task.label.name for task in selected))[:16]
        self.tasks = [task for task in selected if tasks.in_shard(task, *request.shard)]
        self._spool = Spool(self._scratch / "records.jsonl")
        self.kept = 0  # results that --rerun-failed took over

    def run(self, on_record: Callable[[Record, int], None]) -> Summary:
        """`on_record` also gets the number of cases that are left. The reports are written however this ends."""
        if self._config.host not in (None, self._arch):
            raise UsageError(f"{self._request.config} is for an {self._config.host} machine, and this is {self._arch}")
        self.tasks = [task if task.skip else task.defined() for task in self.tasks]
        positions = {task.label.name: position for position, task in enumerate(self.tasks)}
        earlier = {(record.label.name, record.label.definition): record for record in self._earlier_records()}
        for position, task in enumerate(self.tasks):
            if task.skip:
                self._spool.add(position, task.skipped())
            elif task.label.definition and (kept := earlier.get((task.label.name, task.label.definition))):
                self._spool.add(position, kept)
                self.kept += 1
        pending = [self._placed(task) for position, task in enumerate(self.tasks) if position not in self._spool]
        # From here on no earlier green report can pass for this run's, even after a SIGKILL.
        merge.write_all(self.summary(), self._request.out)
        try:
            for done, (task, result) in enumerate(self._results(pending), 1):
                self._spool.add(positions[task.label.name], record := task.record(result))
                on_record(record, len(pending) - done)
        finally:
            self._processes.close()
            merge.write_all(self.summary(), self._request.out)
        return self.summary()

    def _earlier_records(self) -> list[Record]:
        """Those that --rerun-failed may keep."""
        if not self._request.rerun_failed:
            return []
        if not (self._request.out / "results.json").is_file():
            raise UsageError(f"--rerun-failed: there is no {self._request.out / 'results.json'} to start from")
        records = json_file.read_summary(self._request.out)[0]
        same_run = [record for record in records if record.key[:2] == (self._config.name, self._arch)]
        return [record for record in same_run if record.expected]

    def _placed(self, task: Task) -> Task:
        case = task.case
        if case.diagnose or case.reproducer:
            folder = (case.reproducer or self._request.out / "reproducers") / task.slug
            case = replace(case, diagnose=not task.xfail, reproducer=None if task.xfail else folder)
        return replace(task, case=case)

    def _results(self, pending: list[Task]) -> Iterator[tuple[Task, Result]]:
        if self._cluster:
            return self._cluster.run(pending, self._request.jobs)
        # Even without the cache, cases that share a reference compute it once.
        runner = Runner(self._processes, shared_cache=Cache(self._scratch / "cache"))
        return run_locally(pending, runner, self._request.jobs or host.cores())

    def summary(self) -> Summary:
        not_run = [task.label.name for position, task in enumerate(self.tasks) if position not in self._spool]
        run = Run(self._config.name, self._arch, *self._request.shard, self._selection, not_run)
        return Summary(self._spool, [run], merge.unfinished(run))
