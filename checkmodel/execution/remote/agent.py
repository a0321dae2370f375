"""On the other machine: answers the calls of `dialogue.py`, with the same backends and sessions as a local check's."""

from __future__ import annotations

import contextlib
import errno
import functools
import os
import pkgutil
import shutil
import threading
import time
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from checkmodel.backends import choice, registry
from checkmodel.backends.api import Backend
from checkmodel.backends.device import Device
from checkmodel.backends.traces import Snapshot
from checkmodel.execution.cache import Cache
from checkmodel.execution.local_session import LocalSession
from checkmodel.execution.processes import Processes
from checkmodel.execution.remote.channels import Channel, Closed
from checkmodel.execution.remote.facts import facts_of
from checkmodel.execution.remote.messages import (
    Line,
    Offer,
    OfferedBackend,
    OfferedModel,
    OfferedRequest,
    OfferedSnapshot,
    Sets,
)
from checkmodel.execution.remote.mirror import Mirror, model_of
from checkmodel.execution.remote.served_build import ServedBuild
from checkmodel.execution.requests import Caches, Outcome, Request
from checkmodel.graph import native
from checkmodel.graph.model import Model
from checkmodel.system import host
from checkmodel.system.cleanup import scratch_place
from checkmodel.tensors.protos import pb
from checkmodel.tensors.tensor import Tensor, Values
from checkmodel.values.case import Flags
from checkmodel.values.errors import Cancelled, StageFailure, UsageError, describe_error
from checkmodel.values.results import Accelerator, Notice

_LEAST_FREE_BYTES = 2**20

_serving = threading.local()


class Agent:
    def __init__(self, processes: Processes, folder: Path, home: Path, has_onnx: bool) -> None:
        self.processes, self._home = processes, home
        self.lasting, self.temporary = Cache(folder), Cache(Path("cache"))
        self.mirror = Mirror(self.lasting)
        self.backend = functools.lru_cache(maxsize=16)(self._create)
        if not has_onnx:
            native.borrow_inference(lambda model: _serving.calls.ask("infer_shapes", model))

    def serve(self, channel: Channel) -> None:
        line = Line(channel)
        with contextlib.closing(channel), contextlib.ExitStack() as stack:
            _serving.calls = calls = _Calls(self, line, stack)
            try:
                while True:
                    with scratch_place() as calls.inbox:
                        name, *arguments = line.receive(calls.inbox)
                        line.send("done", getattr(calls, name)(*arguments))
            except (Closed, Cancelled):
                return
            except Exception as error:
                line.send(*_explain(error))

    def path_of(self, compiler: str | None) -> str | None:
        """As an ssh command would read it, from the home folder."""
        if compiler and (os.sep in compiler or os.path.isdir(self._home / compiler)):  # noqa: PTH112 - never raises
            return str(self._home / os.path.expanduser(compiler))  # noqa: PTH111
        return compiler

    def _create(self, kind: str, flags: Flags, compiler: str | None, model: Model) -> Backend:
        return registry.create(pkgutil.resolve_name(kind), flags, self.path_of(compiler), model)


def _explain(error: Exception) -> list[Any]:
    if isinstance(error, StageFailure):
        return ["failure", error.message, error.symptom, error.unsupported]
    if isinstance(error, ImportError):
        return ["usage", f"its Python lacks a package that this backend needs: {error}"]
    if (message := describe_error(error)) is not None:
        return ["usage" if isinstance(error, UsageError) else "machine", message]
    return ["bug", "".join(traceback.format_exception(error))]


class _Calls:
    """Of one channel. Each public method is a call, but for `ask`."""

    inbox: Path

    def __init__(self, agent: Agent, line: Line, stack: contextlib.ExitStack) -> None:
        self._agent, self._line, self._stack = agent, line, stack
        self._build: ServedBuild
        self._facts: dict[str, Any] = {}

    def ask(self, name: str, *arguments: Any) -> Any:
        self._line.send("ask", name, *arguments)
        return self._line.receive(self.inbox)[1]

    def arch(self) -> str:
        return host.arch()

    def choose_auto(self, sides: Sequence[tuple[str | None, Flags]], is_onnx: bool) -> choice.Auto:
        return choice.choose_auto([(self._agent.path_of(compiler), flags) for compiler, flags in sides], is_onnx)

    def facts(self, offered: OfferedBackend) -> dict[str, Any]:
        with registry.calling(type(backend := self._backend(offered))):
            return facts_of(backend, self._cache(offered.caches))

    def backend(self, offered: OfferedBackend, method: str, *arguments: Any) -> Any:
        with registry.calling(type(backend := self._backend(offered))):
            return getattr(backend, method)(*arguments)

    def interpret(self, offered: OfferedBackend, snapshot: OfferedSnapshot, sets: list[Values], seconds: float) -> Any:
        if (found := self.backend(offered, "interpret", self._snapshot(snapshot), sets[0], seconds)) is None:
            return None
        outputs, undefined, *rest = found
        return [Sets([{"all": list(outputs)}, {"all": [Tensor.from_numpy(mask) for mask in undefined]}]), *rest]

    def is_asked(self, offered: OfferedBackend, node: bytes) -> bool:
        eight_bits = self._device(offered).eight_bits
        return eight_bits is not None and eight_bits.is_asked(pb.NodeProto.FromString(node))

    def review(self, offered: OfferedBackend, model: OfferedModel, placed: Accelerator) -> list[Notice]:
        return list(self._device(offered).review(placed, self._model(model)))

    def exempt(self, offered: OfferedBackend, model: OfferedModel, method: str, nodes: list[bytes]) -> Any:
        def save(name: str, text: str) -> Path:
            return Path(self.ask("save", name, text))

        exempt = getattr(self._device(offered), method)
        return exempt(list(map(pb.NodeProto.FromString, nodes)), self._model(model), save)

    def session(self, offered: OfferedRequest | None, method: str, *arguments: Any) -> Any:
        if offered:
            deadline, progress = time.monotonic() + offered.seconds_left, functools.partial(self._tell, "progress")
            session = LocalSession(self._request(offered), self._agent.processes, progress, deadline)
            self._build = ServedBuild(self._stack.enter_context(session), self._tell, self._stack)
        answer = getattr(self._build, method)(*arguments)
        self._tell_if_new(self._build.request)
        outcome = answer[0] if isinstance(answer, tuple) else answer
        # A compiler that cannot write need not say so.
        if isinstance(outcome, Outcome) and outcome.failure and shutil.disk_usage(".").free < _LEAST_FREE_BYTES:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(Path.cwd().parents[1]))
        return answer

    def _tell_if_new(self, request: Request) -> None:
        if (facts := facts_of(request.backend, request.caches.main)) != self._facts:
            self._facts = facts
            self._tell("facts", facts)

    def _tell(self, name: str, *arguments: Any) -> None:
        self._line.send("tell", name, *arguments)

    def _cache(self, lasts: bool) -> Cache:
        return self._agent.lasting if lasts else self._agent.temporary

    def _hold(self, offers: Sequence[Offer]) -> None:
        self._stack.enter_context(self._agent.mirror.holding(offers, functools.partial(self.ask, "fetch")))

    def _model(self, offered: OfferedModel) -> Model:
        self._hold(offered.files)
        return model_of(offered)

    def _backend(self, offered: OfferedBackend) -> Backend:
        self._hold(offered.files)
        return self._agent.backend(offered.kind, offered.flags, offered.compiler, self._model(offered.model))

    def _snapshot(self, offered: OfferedSnapshot) -> Snapshot:
        self._hold([offered.file])
        return Snapshot(offered.after, offered.file.place.absolute(), offered.digest)

    def _device(self, offered: OfferedBackend) -> Device:
        device = self._backend(offered).describe_device()
        assert device
        return device

    def _request(self, offered: OfferedRequest) -> Request:
        caches = Caches(self._cache(offered.backend.caches), self._cache(offered.caches_builds), self._cache(False))
        resume = offered.resume and self._snapshot(offered.resume)
        backend, model = self._backend(offered.backend), self._model(offered.model)
        return Request(offered.side, backend, model, offered.timeout, caches, offered.compiler_id, resume)
