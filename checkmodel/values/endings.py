"""How a check ended, in words that stay the same from one run and one machine to the next."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass

from checkmodel.values.results import Failure, OutputResult, Result
from checkmodel.values.text import listing, printable_lines, round_up

_CAUSE = re.compile("error|assert|fatal|unreachable", re.IGNORECASE)
_PROGRESS = re.compile(r"\s*(\[\d+/\d+\] |#?\d+ +0x|\.\.\.|$)")
# Folders, addresses, and numbers other than those inside a word such as float16.
_FOLDERS, _NUMBERS = re.compile(r"[^\s'\"(=:]*/"), re.compile(r"\b0x[0-9a-f]+\b|#?(?<![\w.])\d[\d.]*(e[-+]?\d+)?")
_LONGEST = 300


@dataclass(frozen=True)
class Ending:
    outcome: str  # a status, or `unsupported`
    how: str = ""
    error: float | None = None  # the largest among the outputs that differ, if it has a bound

    def __str__(self) -> str:
        return f"{self.outcome} ({self.how})" if self.how else self.outcome

    def is_like(self, other: Ending) -> bool:
        return (self.outcome, self.how) == (other.outcome, other.how)

    def exceeds(self, other: Ending, factor: float) -> bool:
        return other.error is not None and (self.error is None or self.error > factor * other.error)


def ending_of(result: Result) -> Ending:
    failure = result.failure
    if result.status in ("pass", "skipped"):
        return Ending(result.status)
    if failure and result.status != "inconclusive":
        how = f"{failure.side} {failure.stage} {failure.symptom}: {_steady(_cause(failure))}".removesuffix(": ")
        return Ending("unsupported" if failure.unsupported else result.status, how)
    if result.status != "mismatch":
        return Ending(result.status, _steady(result.message or ""))
    failed = [output for output in result.outputs if not output.passed]
    errors = [math.inf if output.max_abs is None else output.max_abs for output in failed if output.reason == "values"]
    error = max(errors, default=math.inf)
    how = listing(sorted(set(map(_difference, failed))), 50)
    return Ending("mismatch", how, round_up(error) if math.isfinite(error) else None)


def _difference(output: OutputResult) -> str:
    return f"{output.name}: {output.reason if output.reason == 'values' else output.detail or output.reason}"


def _cause(failure: Failure) -> str:
    """A tool's first line only says that it failed. What a crashed model printed last is a matter of chance."""
    first, *rest = printable_lines(failure.message)
    if failure.symptom == "timeout" or (failure.symptom == "crash" and failure.stage != "compile"):
        return ""
    if failure.symptom == "error" and " exited with code " not in first:
        return first
    said = [line for line in rest if not _PROGRESS.match(line)]
    return next(filter(_CAUSE.search, said), said[-1] if said and failure.symptom == "error" else "")


def _steady(text: str) -> str:
    line = " ".join(_NUMBERS.sub("#", _FOLDERS.sub("", text)).split())
    return line if len(line) <= _LONGEST else f"{line[: _LONGEST // 3]} ... {line[-2 * _LONGEST // 3 :]}"
