"""Talking to the worker that has one program loaded. `worker.py` is the other end."""

from __future__ import annotations

import contextlib
import errno
import json
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from checkmodel.backends.program import Program
from checkmodel.execution.processes import Processes, Worker
from checkmodel.system import host
from checkmodel.system.child import Child, Log, with_excerpt
from checkmodel.values.errors import StageFailure, UsageError
from checkmodel.values.memory import MemoryFault
from checkmodel.values.terms import Stage

_REPLY_PREFIX = b'{"checkmodel":'
_SECONDS_TO_UNLOAD = 10

OnStage = Callable[[Stage], float]  # told of each stage, it returns the time that the stage has


class Conversation:
    """It takes a worker when it first needs one, and has it until a message does not `keep` it."""

    def __init__(self, processes: Processes, program: Program, label: str, on_stage: OnStage) -> None:
        self._processes, self.program, self._label, self._on_stage = processes, program, label, on_stage
        self._worker: Worker | None = None

    def ask(self, message: dict[str, Any], keep: bool = False) -> Any:
        if self._worker and self._worker.child.process.poll() is not None:  # it died while it had nothing to do
            self._let_go(is_sound=False)
        program, options = self.program, dict(self.program.options)
        if self._worker is None:
            self._worker = self._processes.take_worker(program)
            request = {**message, "loader": program.loader, "options": options, "keep": keep}
        else:
            request = {**message, "keep": keep}
        worker, log = self._worker, self._processes.log_for(self._label, f"{program.loader} {json.dumps(options)}")
        reply = None
        try:
            with self._processes.working():
                reply = self._exchange(worker.child, request, log, self._on_stage("load"))
        finally:
            if not (keep and reply and "done" in reply):
                self._let_go(is_sound=reply is not None and worker.child.process.poll() is None)
        self._processes.require_open()
        if reply is not None:
            return _answer_in(reply, log)
        if worker.settings is not None:
            # An earlier model may have corrupted that worker, and this one must not take the blame.
            self.program = replace(program, fresh_process=True)
            return self.ask(message, keep)
        ending = host.describe_exit(worker.child.process.returncode)
        raise StageFailure(with_excerpt(f"the process {ending}", log.text()), "crash")

    def peak_bytes(self) -> int:
        worker = self._worker
        return host.peak_bytes(worker.child.process.pid) if worker else 0

    def abandon(self) -> None:
        """From another thread: what was asked fails at once."""
        if worker := self._worker:
            worker.child.kill()

    def end(self) -> None:
        """Unload the program, so that its worker can serve another."""
        is_sound = False
        try:
            if self._worker and not self.program.fresh_process:
                with contextlib.suppress(StageFailure, OSError, ValueError):  # the run is over, and its pipes with it
                    is_sound = (
                        self._exchange(self._worker.child, {"keep": False}, Log(), _SECONDS_TO_UNLOAD) is not None
                    )
        finally:
            self._let_go(is_sound)

    def _let_go(self, is_sound: bool) -> None:
        worker, self._worker = self._worker, None
        if worker:
            self._processes.give_back(worker, self.program, is_sound)

    def _exchange(self, child: Child, request: dict[str, Any], log: Log, timeout: float) -> dict[str, Any] | None:
        """None if the worker died."""
        child.send(json.dumps(request))
        deadline = time.monotonic() + timeout
        try:
            while (line := child.read_line(log, deadline)) is not None:
                if line.startswith(_REPLY_PREFIX):
                    reply: dict[str, Any] = json.loads(line)["checkmodel"]
                    if "stage" not in reply:
                        child.drain(log)
                        return reply
                    timeout = self._on_stage(reply["stage"])
                    deadline = time.monotonic() + timeout
        except TimeoutError:
            raise StageFailure(with_excerpt(f"no answer in {timeout:g} s", log.text()), "timeout") from None
        return None


def describe(processes: Processes, program: Program, label: str, on_stage: OnStage) -> Any:
    """What the loader's `describe` returns."""
    return Conversation(processes, program, label, on_stage).ask({"describe": True})


def _answer_in(reply: dict[str, Any], log: Log) -> Any:
    if "usage" in reply:
        raise UsageError(reply["usage"])
    if "machine" in reply:
        raise OSError(errno.ENOSPC, reply["machine"])
    if "memory" in reply:
        raise StageFailure(reply["message"], memory=MemoryFault(**reply["memory"]))
    if "failure" in reply:
        error, symptom, unsupported = reply["failure"]
        # A runtime that raises an error has usually logged the same words.
        logged = "" if error[-60:] in log.text() else log.text()
        raise StageFailure(with_excerpt(error, logged), symptom, unsupported, output=error)
    return reply["done"]
