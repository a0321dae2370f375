"""The messages of compilers that are built on LLVM and MLIR."""

from __future__ import annotations

import re

from checkmodel.values.text import printable_lines

REJECTED_FLAG = re.compile(
    r"[^\"]*?: (Unknown command line argument|Too many positional arguments|for the -+\S+ option:)", re.IGNORECASE
)
_STRING = re.compile(r'"(?:[^"\\]|\\.)*"?')
_ERROR = re.compile(r"(?:loc\(.*?\): |\S.*?:\d+(?::\d+)?: )?error: (.*)")


def first_error(output: str) -> str:
    """The first diagnostic that is an error, without its location, strings and paths, which hold users' names."""
    for line in printable_lines(output):
        if found := _ERROR.match(_STRING.sub('""', line)):
            return re.sub(r"\S*/\S*", "", found[1])
    return ""
