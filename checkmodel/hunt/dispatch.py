"""Giving orders to workers, on this machine or on a Dask cluster."""

from __future__ import annotations

import contextlib
import functools
import json
from typing import Any

from checkmodel.backends.program import Program
from checkmodel.execution.conversation import describe
from checkmodel.execution.processes import Processes
from checkmodel.execution.remote.dialogue import arch_of
from checkmodel.hunt.command import HuntCommand
from checkmodel.suite.cluster import packing
from checkmodel.suite.cluster.client import Cluster, Lost
from checkmodel.system import host, limits
from checkmodel.system.cleanup import scratch_folder
from checkmodel.values import options
from checkmodel.values.case import Case
from checkmodel.values.errors import StageFailure, UsageError, describe_error

WORKER = Program("checkmodel.hunt.worker.orders", fresh_process=False)
_GRACE_SECONDS = 30
_NOT_FOR_WORKERS = ("cache_dir", "no_cache", "log_level")  # a hunt's builds never go into the user's cache

Order = dict[str, Any]


class HuntWorkers:
    def __init__(self, command: HuntCommand, stack: contextlib.ExitStack) -> None:
        self._case = Case(**{field: value for field, value in command.sides.items() if field not in _NOT_FOR_WORKERS})
        self._processes = stack.enter_context(Processes(echo=command.sides.get("log_level") == "debug"))
        self._cluster = (
            stack.enter_context(Cluster(command.scheduler, command.worker_wait)) if command.scheduler else None
        )
        self.arch = self._cluster.arch if self._cluster else host.arch()
        if self._case.test_host and not self._cluster:
            _relays(self._case, self._processes)  # first, since it connects under the hunt's limit
            self.arch = arch_of(self._case.address_of(self._case.test_host), self._processes)
        self.jobs = command.jobs or (self._cluster.threads if self._cluster else host.cores())
        if not self._cluster:
            self._processes.warm_up(WORKER)

    def ask(self, order: Order) -> Any:
        """Raises StageFailure if the worker is lost, and UsageError if it refuses the options."""
        if self._cluster is None:
            answer = _ask(self._case, order, self._processes)
        else:
            try:
                answer = self._cluster.call(functools.partial(_ask_there, packing.pack(self._case), order))
            except Lost:
                answer = {"lost": "its Dask worker was lost"}
        if "refused" in answer:
            raise UsageError(answer["refused"])
        if "lost" in answer:
            raise StageFailure(answer["lost"])
        return answer["done"]


def _ask(case: Case, order: Order, processes: Processes) -> dict[str, Any]:
    sides = {field: getattr(case, field) for field in options.OPTIONS if options.is_set(case, field)}
    try:
        program = Program(
            WORKER.loader, {**order, "sides": sides, "relays": _relays(case, processes)}, fresh_process=False
        )
        return {"done": describe(processes, program, "hunt", lambda _: order["seconds"] + _GRACE_SECONDS)}
    except (UsageError, OSError) as error:
        return {"refused": describe_error(error)}
    except StageFailure as error:
        return {"lost": error.message}


def _relays(case: Case, processes: Processes) -> dict[str, str]:
    """So that all workers share one connection to each other machine."""
    if not case.hosts:
        return {}
    processes.hosts.memory_limit = limits.HUNT_BYTES.value
    return {name: processes.hosts.relay_to(case.address_of(name)) for name in case.hosts}


def _ask_there(packed: packing.PackedCase, order: Order, processes: Processes) -> Any:
    """On a Dask worker, with copies of the files that the flags name. The answer names the originals."""
    with scratch_folder() as folder:
        answer = _ask(packing.opened(packed, folder), order, processes)
    return json.loads(json.dumps(answer).replace(json.dumps(str(folder))[1:-1], ""))
