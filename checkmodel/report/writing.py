"""Writing the reports that a check asks for, however it ended.

Nothing here needs NumPy: an interrupt may have left it half imported, and it cannot be imported twice.
"""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from checkmodel.report import json_file
from checkmodel.system.files import write_text
from checkmodel.values.case import Case, label_of
from checkmodel.values.errors import UsageError, describe_error
from checkmodel.values.records import Record, Summary
from checkmodel.values.results import Result

UNFINISHED = "the command that writes this report has not finished"


def error_result(error: BaseException, model: Any = None) -> Result:
    """What went wrong outside any backend, as a result."""
    label = "" if model is None else label_of(model)
    if (message := describe_error(error)) is not None:
        return Result("error", label, message=message)
    return Result("error", label, message=f"a bug in checkmodel: {type(error).__name__}: {error}", internal_error=True)


@contextlib.contextmanager
def or_emptied(report: Path) -> Iterator[None]:
    """Around replacing a report that must not stay green. Emptying a file works even on a full disk."""
    try:
        yield
    except OSError:
        with contextlib.suppress(OSError):
            os.truncate(report, 0)


def _each_report(case: Case) -> Iterator[tuple[Case, Path]]:
    for alone in (Case(junit=case.junit), Case(html=case.html), Case(json=case.json)):
        file = alone.junit or alone.json or (alone.html and alone.html / "index.html")
        if file and not case.is_sought(file):
            yield alone, file


def withdraw_reports(case: Case) -> None:
    """Replace those that an earlier check left, so that none can pass for this one's if it is killed."""
    for alone, file in _each_report(case):
        if str(file) != "-" and os.path.isfile(file) and not str(file).startswith(("/dev/", "/proc/")):  # noqa: PTH113
            with or_emptied(file):
                write_reports(error_result(UsageError(UNFINISHED), case.model), alone)


def write_error_reports(result: Result, case: Case) -> None:
    """As many as can be written, without raising: the first error is the one to show."""
    for alone, file in _each_report(case):
        with contextlib.suppress(OSError) if str(file) == "-" else or_emptied(file):
            write_reports(result, alone)


def write_reports(result: Result, case: Case) -> None:
    """JSON comes last, so that it is never green beside a report that could not be written."""
    summary = Summary([Record.of_check(result)])
    if case.junit:
        from checkmodel.report import junit

        junit.write(summary, case.junit)
    if case.html:
        from checkmodel.report import html

        html.write(summary, case.html)
    if case.json and str(case.json) == "-":
        sys.stdout.write(json_file.dumps(result))
    elif case.json:
        write_text(case.json, json_file.dumps(result))
