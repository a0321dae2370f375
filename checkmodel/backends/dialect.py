"""Reading flags in LLVM's style: one dash or two, and a value after `=` or in the next word."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from checkmodel.backends.api import Backend, Job
from checkmodel.system import host
from checkmodel.system.files import unique_name
from checkmodel.values.case import Flags
from checkmodel.values.errors import StageFailure, UsageError
from checkmodel.values.results import Notice
from checkmodel.values.text import printable_lines

_REJECTED_FLAG = re.compile(
    r"unknown command line argument|unrecognized (command[- ]line )?option|unknown (argument|option)|unsupported option"
    r"|cannot find option named|too many positional arguments|for the -+\S+ option:|bad value .* for .-m"
    r"|unrecognized argument|argument to .-O. should be",
    re.IGNORECASE,
)
_WARNING = re.compile(r"\bwarning\b", re.IGNORECASE)
_MOST_WARNINGS = 5
_BUILT_WITH = re.compile(r"\.(h|inc|a|o|so[.0-9]*)$|^(as|ld|cc1)$")
_MOST_LISTED = 50_000


class Flag(NamedTuple):
    name: str
    value: str | None
    words: Flags


def parse(flags: Sequence[str], valued: Collection[str] | None = None) -> Iterator[Flag]:
    """`valued` names the flags that may take the next word. By default, any takes a word without a dash."""
    words = list(reversed(flags))
    while words:
        word = words.pop()
        name, equals, value = re.sub("^--?", "", word).partition("=")
        takes_next = words and (not words[-1].startswith(("-", "@")) if valued is None else name in valued)
        if not word.startswith("-"):
            yield Flag("", word, (word,))
        elif not equals and takes_next:
            yield Flag(name, words[-1], (word, words.pop()))
        else:
            yield Flag(name, value if equals else None, (word,))


def last_value(flags: Sequence[str], name: str) -> str | None:
    values = [flag.value for flag in parse(flags, [name]) if flag.name == name]
    return values[-1] if values else None


def wants_nnpa(flags: Sequence[str]) -> bool:
    return any(flag.name == "maccel" and "NNPA" in (flag.value or "").upper() for flag in parse(flags, ["maccel"]))


def assume_march(backend: Backend) -> None:
    """Add a --march where NNPA is asked for without one: onnx-mlir would then make no NNPA code."""
    flags = backend.hidden_flags + backend.flags
    if not wants_nnpa(flags) or last_value(flags, "march") or last_value(flags, "mcpu"):
        return
    flag = f"--march={host.z_level() if host.arch() == 's390x' else 'z16'}"
    backend.flags += (flag,)
    backend.warnings.append(
        Notice("march-assumed", f"--maccel=NNPA makes no NNPA code without a machine level, so {flag} was added")
    )


def named_paths(flags: Sequence[str]) -> Iterator[tuple[str, Path]]:
    """Files and folders that flags name, each with its spelling, those inside @files included."""
    words, seen = list(flags), set()
    for word in words:
        spellings = [word.removeprefix("@"), word.partition("=")[2], *word.split(",")[1:]]
        spellings += re.findall(r"^-(?:[ILBT]|include|imacros|isystem|iquote)(.+)", word)
        for spelling in spellings:
            if spelling and spelling not in seen and os.path.exists(spelling):  # noqa: PTH110 - never raises
                seen.add(spelling)
                yield spelling, Path(spelling)
                if word.startswith("@") and Path(spelling).is_file():
                    words += Path(spelling).read_text(errors="replace").split()


def _stamps(folder: Path) -> object:
    """When a folder's headers and libraries last changed. One that is too large to list never matches a key."""
    paths = list(itertools.islice(folder.rglob("*"), _MOST_LISTED))
    if len(paths) == _MOST_LISTED:
        return unique_name("")
    return sorted(
        (str(path), path.stat().st_ctime_ns) for path in paths if _BUILT_WITH.search(path.name) and path.is_file()
    )


def surroundings(job: Job, flags: Sequence[str], variables: Sequence[str]) -> object:
    """What flags depend on besides their own text, for a cache key."""
    files = {spelling: job.digest(path) if path.is_file() else _stamps(path) for spelling, path in named_paths(flags)}
    native = host.cpu() if any(re.search(r"=(native|host)\b", word) for word in flags) else None
    return [files, native, {name: os.environ.get(name) for name in variables}]


def run_compiler(job: Job, command: Sequence[str], name: str) -> list[str]:
    """Run a compiler that is handed the user's flags, and return its warnings."""
    try:
        output = job.run(command, name)
    except StageFailure as failure:
        # A typo is the user's error: as a failed compile, an `xfail` would excuse it.
        for line in printable_lines(failure.message):
            if _REJECTED_FLAG.search(line):
                raise UsageError(f"{name} does not understand a flag: {line.strip()}") from None
        raise
    found = list(dict.fromkeys(line.strip()[:400] for line in printable_lines(output) if _WARNING.search(line)))
    more = [f"and {len(found) - _MOST_WARNINGS} more; -l debug shows them"] * (len(found) > _MOST_WARNINGS)
    return found[:_MOST_WARNINGS] + more


def replay_warnings(job: Job, warnings: Sequence[str]) -> None:
    job.warnings += [Notice("compiler-warning", line) for line in warnings]
