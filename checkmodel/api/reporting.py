"""A check from Python, from its keywords to its reports."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from checkmodel.report import terminal
from checkmodel.report.writing import error_result, withdraw_reports, write_error_reports, write_reports
from checkmodel.values import options
from checkmodel.values.case import Case
from checkmodel.values.errors import UsageError, describe_os_error
from checkmodel.values.results import Result


def case_of(settings: Mapping[str, Any]) -> Case:
    case = options.make_case(options.read_all(settings))
    if case.print_input or case.print_output:
        raise UsageError("print_input and print_output are for the command; `check` prints nothing")
    return case


def run_and_report(settings: Mapping[str, Any], run: Callable[[Case], Result]) -> Result:
    """Write the reports that `settings` ask for, however `run` ends."""
    reports = Case()
    for field in ("json", "junit", "html", "bisect_for"):
        with contextlib.suppress(UsageError):  # raised again below
            reports = replace(reports, **options.read_all({field: settings.get(field)}))
    withdraw_reports(reports)
    try:
        case = case_of(settings)
        result = run(case)
        write_reports(result, case)
    except (Exception, KeyboardInterrupt) as error:
        write_error_reports(error_result(error, settings["model"]), reports)
        if isinstance(error, OSError):
            raise UsageError(describe_os_error(error)) from error
        raise
    return replace(result, report=terminal.render(result))
