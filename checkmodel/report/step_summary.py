"""GitHub's step summary: a file that others write too, so checkmodel only ever adds to its end."""

from __future__ import annotations

import fcntl
import os
from collections.abc import Callable
from pathlib import Path

from checkmodel.system.files import naming
from checkmodel.values.errors import UsageError

_MOST_BYTES = 2**20  # GitHub shows nothing of a larger one
_KEPT_FOR_VERDICTS = 2**16  # of later commands


def is_named_by(path: Path) -> bool:
    named = os.environ.get("GITHUB_STEP_SUMMARY")
    return bool(named) and os.path.realpath(path) == os.path.realpath(named or "")


def append(path: Path, text_within: Callable[[int], str]) -> None:
    """`text_within` gives as much as fits in so many bytes, and at least a verdict."""
    with naming(path), path.open("ab", buffering=0) as stream:
        fcntl.flock(stream, fcntl.LOCK_EX)  # for commands that run at the same time
        size = os.fstat(stream.fileno()).st_size
        # An empty line ends whatever paragraph or table came before, and keeps what follows out of the last one here.
        data = b"\n\n" * bool(size) + text_within(_MOST_BYTES - _KEPT_FOR_VERDICTS - size).encode() + b"\n"
        if size + len(data) > _MOST_BYTES:
            raise UsageError(f"--markdown: the step summary {path} is full, and GitHub shows none that is over 1 MiB")
        while data:
            data = data[stream.write(data) :]
