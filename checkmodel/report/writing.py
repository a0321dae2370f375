"""Writing the reports that a check asks for, however it ended.

Nothing here needs NumPy: an interrupt may have left it half imported, and it cannot be imported twice.
"""

from __future__ import annotations

import sys
from typing import Any

from checkmodel.report import json_file
from checkmodel.system.files import write_text
from checkmodel.values.case import Case, label_of
from checkmodel.values.errors import describe_error
from checkmodel.values.records import Record, Summary
from checkmodel.values.results import Result


def error_result(error: BaseException, model: Any = None) -> Result:
    """What went wrong outside any backend, as a result."""
    label = "" if model is None else label_of(model)
    if (message := describe_error(error)) is not None:
        return Result("error", label, message=message)
    return Result("error", label, message=f"a bug in checkmodel: {type(error).__name__}: {error}", internal_error=True)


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
