"""-l debug: children's output, live, through subprocess-tee.

subprocess-tee ignores deadlines and process groups, keeps all output in memory, and hangs on long lines or
on bytes that are not UTF-8. So it never starts a compiler: it reads a relay that is fed only safe lines.
"""

from __future__ import annotations

import os
import sys
import threading
from typing import Protocol

from checkmodel.values.text import printable_lines

_LONGEST_LINE = 4096
_MOST_BYTES = 2**24


class Shown(Protocol):
    def write(self, label: str, data: bytes) -> bytes: ...

    def close(self) -> None: ...


class Echo:
    def __init__(self) -> None:
        import subprocess_tee

        self._relay_input, writing = os.pipe()
        self._stream = os.fdopen(writing, "wb")
        self._lock = threading.Lock()
        self._room = _MOST_BYTES
        options = {"stdin": self._relay_input, "stdout": sys.stderr}
        self._thread = threading.Thread(target=subprocess_tee.run, args=(["cat"],), kwargs=options, daemon=True)
        self._thread.start()

    def write(self, label: str, data: bytes) -> bytes:
        """Show the whole lines in `data`, and return the rest."""
        end = len(data) if len(data) > _LONGEST_LINE and b"\n" not in data else data.rfind(b"\n") + 1
        with self._lock:
            if end and self._room > 0 and not self._stream.closed:
                lines = printable_lines(data[:end].decode(errors="replace"))
                text = "".join(f"[{label}] {line[:_LONGEST_LINE]}\n" for line in lines)
                self._room -= end
                if self._room <= 0:
                    text += "[the rest of the output is not shown]\n"
                self._stream.write(text.encode())
                self._stream.flush()
        return data[end:]

    def close(self) -> None:
        with self._lock:
            self._stream.close()
        self._thread.join(timeout=10)
        os.close(self._relay_input)
