"""Lets this run's own worker processes, as a hunt has them, use its one connection to a machine."""

from __future__ import annotations

import contextlib
import os
import socket
from collections.abc import Callable

from checkmodel.execution.remote.channels import Channel, Closed, Multiplexer
from checkmodel.execution.remote.ssh import Connection
from checkmodel.system.background import Background
from checkmodel.system.cleanup import scratch_folder
from checkmodel.values.errors import HostError


def _multiplexer(stream: socket.socket, serve: Callable[[Channel], None] | None = None) -> Multiplexer:
    def release() -> None:
        multiplexer.wait()
        stream.close()

    multiplexer = Multiplexer(stream.fileno(), stream.fileno(), lambda: _shut(stream), serve)
    Background(release)
    return multiplexer


def _shut(stream: socket.socket) -> None:
    with contextlib.suppress(OSError):  # the other end was first
        stream.shutdown(socket.SHUT_RDWR)


def _copy(source: Channel, target: Channel) -> None:
    with contextlib.suppress(Closed):
        while True:
            target.write(source.read())
    target.close()


class Relay:
    """It listens on a socket file in a private folder, which is no port."""

    def __init__(self, connection: Connection | RelayedConnection) -> None:
        connection.channel().close()  # only this process can tell why it fails
        self._connection, self._stack = connection, contextlib.ExitStack()
        folder = os.open(self._stack.enter_context(scratch_folder()), os.O_RDONLY)
        self._stack.callback(os.close, folder)
        self._path = f"/proc/{os.getpid()}/fd/{folder}/relay"  # a socket's path must be short, and TMPDIR may not be
        self._listener = self._stack.enter_context(socket.socket(socket.AF_UNIX))
        self._listener.bind(self._path)
        self._listener.listen()
        Background(self._accept)

    def path(self) -> str:
        if self._connection.is_over:
            raise self._connection.loss()
        return self._path

    def close(self) -> None:
        _shut(self._listener)
        self._stack.close()

    def _accept(self) -> None:
        while True:  # until `close` makes it raise
            _multiplexer(self._listener.accept()[0], self._serve)

    def _serve(self, inner: Channel) -> None:
        outer = self._connection.channel()
        Background(lambda: _copy(outer, inner))
        _copy(inner, outer)


class RelayedConnection:
    """A worker's end of a relay."""

    was_made = True

    def __init__(self, host: str, path: str) -> None:
        self._host, self._socket = host, socket.socket(socket.AF_UNIX)
        self._socket.connect(path)
        self._multiplexer = _multiplexer(self._socket)

    def channel(self) -> Channel:
        return self._multiplexer.open()

    @property
    def is_over(self) -> bool:
        return self._multiplexer.ended.is_set()

    def loss(self) -> HostError:
        return HostError(self._host, "the connection was lost")

    def close(self) -> None:
        _shut(self._socket)
