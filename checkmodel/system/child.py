"""The one way to start a child: in a process group of its own, with a deadline and a bounded log."""

from __future__ import annotations

import contextlib
import errno
import os
import selectors
import signal
import subprocess
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence

from checkmodel.system import cleanup
from checkmodel.values.errors import StageFailure, UsageError

_HEAD_BYTES, _TAIL_BYTES = 2**18, 2**16
_LONGEST_TEXT_LINE, _LONGEST_REPLY = 2**14, 2**29
# No wait may be endless: Python handles signals in the main thread, and does not wake it for one that
# reached another thread, or that came just before it fell asleep.
POLL_SECONDS = 0.1
_NO_ROOM = ("No space left on device", "Disk quota exceeded", "File size limit exceeded")

Listener = Callable[[bytes], bytes]


class Log:
    """The start and the end of what a child printed. A compiler may print gigabytes."""

    def __init__(self, listener: Listener | None = None) -> None:
        self._head, self._tail, self._size = b"", b"", 0
        self._listener, self._unshown = listener, b""

    def add(self, data: bytes) -> None:
        room = _HEAD_BYTES - len(self._head)
        self._head += data[:room]
        self._tail = (self._tail + data[room:])[-_TAIL_BYTES:]
        self._size += len(data)
        if self._listener:
            self._unshown = self._listener(self._unshown + data)

    def text(self) -> str:
        if self._listener and self._unshown:
            self._unshown = self._listener(self._unshown + b"\n")
        lost = self._size - len(self._head) - len(self._tail)
        gap = f"\n[{lost:,} bytes left out]\n".encode() if lost else b""
        return (self._head + gap + self._tail).decode(errors="replace")


class _Lines:
    """A child's standard output. A reply, which is a JSON object, is kept whole. Any other long line is cut short."""

    def __init__(self) -> None:
        self.whole: deque[bytes] = deque()
        self._open = bytearray()

    def add(self, data: bytes) -> None:
        *ended, rest = data.split(b"\n")
        for part in ended:
            self._extend(part)
            self._end_line()
        self._extend(rest)

    def finish(self) -> None:
        if self._open:
            self._end_line()

    def _extend(self, part: bytes) -> None:
        self._open += part
        if not self._open.startswith(b"{"):
            del self._open[_LONGEST_TEXT_LINE:]
        elif len(self._open) > _LONGEST_REPLY:
            self._open.clear()
            raise StageFailure(f"the process wrote a reply of more than {_LONGEST_REPLY // 2**20} MiB")

    def _end_line(self) -> None:
        self.whole.append(bytes(self._open))
        self._open.clear()


class Child:
    """With `interactive`, standard input and output carry a protocol, and only standard error is the log."""

    def __init__(self, command: Sequence[str], interactive: bool, variables: dict[str, str]) -> None:
        cleanup.start()
        try:
            self.process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE if interactive else subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE if interactive else subprocess.STDOUT,
                bufsize=0,
                env={**os.environ, "ORT_DISABLE_TELEMETRY": "1", **variables},
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            raise UsageError(f"cannot start {command[0]}: {getattr(error, 'strerror', error)}") from None
        cleanup.track(self.process.pid, alive=True)
        self._selector = selectors.PollSelector()
        for stream in filter(None, (self.process.stdout, self.process.stderr)):
            self._selector.register(stream, selectors.EVENT_READ, interactive and stream is self.process.stdout)
        self._lines = _Lines()
        self._lock = threading.Lock()
        self._killed = False

    def send(self, line: str) -> None:
        self.write(line.encode() + b"\n")

    def write(self, data: bytes) -> None:
        assert self.process.stdin
        rest = memoryview(data)
        with contextlib.suppress(BrokenPipeError):  # the next read reports how it died
            while rest:
                rest = rest[os.write(self.process.stdin.fileno(), rest) :]

    def close_input(self) -> None:
        assert self.process.stdin
        self.process.stdin.close()

    def read_line(self, log: Log, deadline: float) -> bytes | None:
        """The next line of the protocol, or None once the child has ended. Past the deadline: TimeoutError."""
        while not self._lines.whole:
            if time.monotonic() > deadline:
                self.kill()
                raise TimeoutError
            if not self._selector.get_map():
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self.process.wait(POLL_SECONDS)
            else:
                self._pump(log, POLL_SECONDS)
            if self.process.poll() is not None and not self._lines.whole:
                self.kill()  # what it left running may hold the pipes open
                self.drain(log)
                self._lines.finish()
                break
        return self._lines.whole.popleft() if self._lines.whole else None

    def _pump(self, log: Log, timeout: float) -> bool:
        events = self._selector.select(timeout)
        for key, _ in events:
            data = os.read(key.fd, 2**16)
            if not data:
                self._selector.unregister(key.fileobj)
            elif key.data:
                self._lines.add(data)
            else:
                log.add(data)
        return bool(events)

    def drain(self, log: Log) -> None:
        for _ in range(64):
            if not self._pump(log, 0):
                break

    def kill(self) -> None:
        """Kill the whole group. Any thread may call this."""
        with self._lock:
            if not self._killed:
                self._killed = True
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(self.process.pid, signal.SIGKILL)
                cleanup.track(self.process.pid, alive=False)

    def close(self) -> None:
        self.kill()
        self.process.wait()
        for stream in filter(None, (self.process.stdin, self.process.stdout, self.process.stderr)):
            stream.close()


def excerpt(output: str, most_lines: int = 30) -> str:
    """Enough of a program's output to see its first error and its last words."""
    lines = [line[:500] for line in output.strip().splitlines()]
    if len(lines) > most_lines:
        half = most_lines // 2
        start = next((index for index, line in enumerate(lines[:-most_lines]) if "error" in line.lower()), 0)
        lines = [*lines[start : start + half], "[...]", *lines[-half:]]
    return "\n".join(lines)


def with_excerpt(summary: str, output: str) -> str:
    """The message of a child that failed. A full disk is no fault of the child's, so that raises OSError."""
    message = f"{summary}\n{excerpt(output)}".strip()
    if cause := next((cause for cause in _NO_ROOM if cause in message), None):
        raise OSError(errno.ENOSPC, f"{cause}: a child process could not write its temporary files (see TMPDIR)")
    return message
