"""Quick questions to a tool, such as its version."""

from __future__ import annotations

import functools
import time

from checkmodel.system.child import Child, Log
from checkmodel.system.packages import package_folder

_MOST_LINES = 5000


def ask(*command: str, patience: float = 5) -> list[str]:
    """The lines that it prints on standard output; none if it does not end in time."""
    child, deadline = Child(command, interactive=True, variables={}), time.monotonic() + patience
    lines: list[str] = []
    try:
        child.close_input()
        while len(lines) < _MOST_LINES and (line := child.read_line(Log(), deadline)) is not None:
            lines.append(line.decode(errors="surrogateescape"))
    except TimeoutError:
        return []
    finally:
        child.close()
    return "\n".join(lines).strip().splitlines()


@functools.lru_cache(maxsize=256)
def answer(program: str, *question: str, patience: float = 5) -> str:
    """A tool's answer to an option such as --version. It is remembered until `forget`."""
    return "\n".join(ask(program, *question, patience=patience))


def forget() -> None:
    """A process that outlives one run must ask again: the tool may have been replaced."""
    answer.cache_clear()
    package_folder.cache_clear()
