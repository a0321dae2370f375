"""Standard streams that can be closed, or lose their reader, without costing the verdict."""

from __future__ import annotations

import errno
import io
import os
import sys
from typing import Any

_CLOSED = (errno.EPIPE, errno.EBADF, errno.EIO, errno.ECONNRESET)


class _Output(io.FileIO):
    error: OSError | None = None

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            self.error = self.error or error
            return len(data)


def install() -> None:
    # A closed descriptor would be given to the next file that is opened, and then printed to.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    sys.stdout, sys.stderr = (
        io.TextIOWrapper(
            io.BufferedWriter(_Output(number, "w", closefd=False)),
            encoding=getattr(stream, "encoding", None),
            errors="backslashreplace",
            line_buffering=True,
        )
        for number, stream in ((1, sys.stdout), (2, sys.stderr))
    )


def lost_output() -> OSError | None:
    """Why standard output could not be written, unless that is only because nobody reads it."""
    sys.stdout.flush()
    error = getattr(getattr(getattr(sys.stdout, "buffer", None), "raw", None), "error", None)
    return error if isinstance(error, OSError) and error.errno not in _CLOSED else None
