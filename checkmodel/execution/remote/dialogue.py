"""Calls to the agent on another machine, and the answers to what it asks in return."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from checkmodel.execution.processes import Processes
from checkmodel.execution.remote.channels import Closed
from checkmodel.execution.remote.messages import Line, Nonsense
from checkmodel.execution.remote.parcel import Parcel
from checkmodel.graph import native
from checkmodel.system.cleanup import scratch_place
from checkmodel.tensors.protos import pb
from checkmodel.values.case import Address
from checkmodel.values.errors import HostError, StageFailure, UsageError

Handlers = Mapping[str, Callable[..., Any]]


def _infer_shapes(model: bytes) -> bytes:
    return native.infer_shapes(pb.ModelProto.FromString(model)).SerializeToString()


class Dialogue:
    """Calls that follow each other, for which the agent keeps a thread."""

    def __init__(self, address: Address, processes: Processes, reword: Callable[[str], str] = str) -> None:
        self._host, self._processes = address.host, processes
        self._connection = processes.hosts.connection(address)
        self._line = Line(self._connection.channel(), reword)

    @property
    def is_open(self) -> bool:
        return not self._line.channel.is_closed

    def close(self) -> None:
        self._line.channel.close()

    @contextlib.contextmanager
    def call(self, name: str, *arguments: Any, parcel: Parcel | None = None, **handlers: Any) -> Iterator[Any]:
        """The answer, whose files last as long as the context. `handlers` take what the agent asks or tells."""
        handlers |= {"infer_shapes": _infer_shapes} | ({"fetch": parcel.fetch} if parcel else {})
        with scratch_place() as inbox:
            try:
                self._line.send(name, *arguments)
                answer = self._follow(inbox, handlers)
            except BaseException as error:
                self.close()  # it may be in the middle of a message
                self._processes.require_open()
                if isinstance(error, Closed):
                    raise self._connection.loss() from None
                if isinstance(error, Nonsense):
                    raise HostError(self._host, f"its answer makes no sense: {error}") from None
                raise
            yield answer

    def only(self, name: str, *arguments: Any, parcel: Parcel | None = None, **handlers: Any) -> Any:
        """The answer to a call that has none after it."""
        with contextlib.closing(self), self.call(name, *arguments, parcel=parcel, **handlers) as answer:
            return answer

    def _follow(self, inbox: Path, handlers: Handlers) -> Any:
        while True:
            match self._line.receive(inbox):
                case ["done", answer]:
                    return answer
                case ["tell", str(name), *arguments] if name in handlers:
                    handlers[name](*arguments)
                case ["ask", str(name), *arguments] if name in handlers:
                    try:
                        self._line.send("answer", handlers[name](*arguments))
                    except (KeyError, TypeError):
                        raise Nonsense(f"it asks to {name} what it was not offered") from None
                case ["usage", str(message)]:
                    raise UsageError(f"{self._host}: {message}")
                case ["machine", str(message)]:
                    raise HostError(self._host, message)
                case ["failure", str(message), symptom, unsupported]:
                    raise StageFailure(message, symptom, unsupported)
                case ["bug", str(trace)]:
                    raise RuntimeError(f"on {self._host}: {trace}")
                case other:
                    raise Nonsense(str(other)[:80])


def arch_of(address: Address, processes: Processes) -> str:
    return str(Dialogue(address, processes).only("arch"))
