"""The messages and IR files of compilers that are built on LLVM and MLIR."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

from checkmodel.values.text import printable_lines

REJECTED_FLAG = re.compile(
    r"[^\"]*?: (Unknown command line argument|Too many positional arguments|for the -+\S+ option:)", re.IGNORECASE
)
_STRING = re.compile(r'"(?:[^"\\]|\\.)*"?')
_ERROR = re.compile(r"(?:loc\(.*?\): |\S.*?:\d+(?::\d+)?: )?error: (.*)")
_LONGEST_LINE = 2**16


def lines_without_strings(output: str) -> list[str]:
    """Strings hold users' names for their nodes."""
    return [_STRING.sub('""', line) for line in printable_lines(output)]


def first_error(output: str) -> str:
    """The first diagnostic that is marked as an error, without its location."""
    return next((found[1] for found in map(_ERROR.match, lines_without_strings(output)) if found), "")


def line_starts(path: Path) -> Iterator[str]:
    """A constant's line can be gigabytes long, and only its start matters."""
    with path.open(errors="replace") as stream:
        while line := stream.readline(_LONGEST_LINE):
            yield line
            while line and not line.endswith("\n"):
                line = stream.readline(_LONGEST_LINE)
