"""Many conversations over one pair of pipes. Both ends use this, and either notices when the other falls silent."""

from __future__ import annotations

import contextlib
import itertools
import os
import queue
import select
import struct
import threading
from collections.abc import Callable

from checkmodel.system.background import Background
from checkmodel.system.child import POLL_SECONDS

SILENCE_SECONDS = 30
FRAME_BYTES = 2**18
_BEATS_OF_A_SILENCE = 6
_WAITING_FRAMES = 64  # of one channel. Beyond that, a slow disk slows the sender down
_HEADER = struct.Struct("<BII")  # the kind, the channel and the size
_OPEN, _DATA, _CLOSE, _BEAT = range(4)


class Closed(Exception):
    """The other end has closed the channel, or is gone."""


class Channel:
    """A stream of bytes each way. What is written to a closed one is dropped, and the next read tells."""

    def __init__(self, owner: Multiplexer, number: int) -> None:
        self._owner, self._number = owner, number
        self._arrived: queue.Queue[bytes] = queue.Queue(_WAITING_FRAMES)
        self._unread = b""
        self.is_closed = False

    def write(self, data: bytes) -> None:
        for start in range(0, len(data), FRAME_BYTES):
            if not self.is_closed:
                self._owner.send(_DATA, self._number, data[start : start + FRAME_BYTES])

    def read(self, most: int = FRAME_BYTES) -> bytes:
        """At least one byte."""
        while not self._unread:
            was_closed = self.is_closed
            try:
                self._unread = self._arrived.get(not was_closed, POLL_SECONDS)
            except queue.Empty:
                if was_closed:
                    raise Closed from None
        data, self._unread = self._unread[:most], self._unread[most:]
        return data

    def close(self) -> None:
        if not self.is_closed:
            self._owner.forget(self._number)
            self._owner.send(_CLOSE, self._number)

    def deliver(self, data: bytes) -> None:
        while not self.is_closed:
            with contextlib.suppress(queue.Full):
                self._arrived.put(data, timeout=POLL_SECONDS)
                return

    def end(self) -> None:
        self.is_closed = True
        with contextlib.suppress(queue.Full):
            self._arrived.put_nowait(b"")  # wakes the reader


class Multiplexer:
    """One end opens channels, and the other has `serve` called for each on a thread of its own."""

    def __init__(
        self, reading: int, writing: int, on_end: Callable[[], object], serve: Callable[[Channel], None] | None = None
    ) -> None:
        """`on_end` has to make a blocked write fail."""
        self._reading, self._writing, self._on_end, self._serve = reading, writing, on_end, serve
        self._channels: dict[int, Channel] = {}
        self._numbers, self._write_lock = itertools.count(), threading.Lock()
        self.ended = threading.Event()
        self.fell_silent = self._has_hung_up = False
        self._may_speak = serve is None  # until the other end has spoken, it may still be reading a greeting
        self._listening = Background(self._listen)
        Background(self._beat)

    def open(self) -> Channel:
        number = next(self._numbers)
        self._channels[number] = channel = Channel(self, number)
        self.send(_OPEN, number)
        if self.ended.is_set():
            channel.end()
        return channel

    def forget(self, number: int) -> None:
        if channel := self._channels.pop(number, None):
            channel.end()

    def hang_up(self, close: Callable[[], None]) -> None:
        """`close` closes the pipe that it writes to."""
        with self._write_lock:
            self._has_hung_up = True
            close()

    def wait(self) -> None:
        """Until its pipes may be closed."""
        self._listening.result()
        with self._write_lock:
            return

    def send(self, kind: int, number: int = 0, data: bytes = b"") -> None:
        rest = memoryview(_HEADER.pack(kind, number, len(data)) + data)
        with self._write_lock, contextlib.suppress(OSError):  # the listener finds out why
            while rest and not (self._has_hung_up or self.ended.is_set()):
                rest = rest[os.write(self._writing, rest) :]

    def _beat(self) -> None:
        while not self.ended.wait(SILENCE_SECONDS / _BEATS_OF_A_SILENCE):
            if self._may_speak:
                self.send(_BEAT)

    def _listen(self) -> None:
        try:
            with contextlib.suppress(Closed, OSError):
                while self._take_frame():
                    self._may_speak = True
        finally:
            self.ended.set()
            self._on_end()
            for number in list(self._channels):
                self.forget(number)

    def _take_frame(self) -> bool:
        kind, number, size = _HEADER.unpack(self._read(_HEADER.size))
        if kind > _BEAT or size > FRAME_BYTES:
            return False
        data = self._read(size)
        if kind == _DATA and (channel := self._channels.get(number)):
            channel.deliver(data)
        elif kind == _CLOSE:
            self.forget(number)
        elif kind == _OPEN and self._serve:
            self._channels[number] = Channel(self, number)
            threading.Thread(target=self._serve, args=[self._channels[number]], daemon=True).start()
        return True

    def _read(self, size: int) -> bytes:
        parts, poller = [], select.poll()
        poller.register(self._reading, select.POLLIN)
        while size:
            self.fell_silent = not poller.poll(SILENCE_SECONDS * 1000)
            if self.fell_silent or not (part := os.read(self._reading, size)):
                raise Closed
            parts.append(part)
            size -= len(part)
        return b"".join(parts)
