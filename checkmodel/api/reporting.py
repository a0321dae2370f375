"""A check from Python, from its keywords to its reports."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from checkmodel.checking.case_files import privacy_of
from checkmodel.report import terminal
from checkmodel.report.writing import error_result, reports_of
from checkmodel.values import options
from checkmodel.values.case import PATH_FIELDS, REPORT_PATHS, Case
from checkmodel.values.errors import Interrupted, UsageError, describe_os_error
from checkmodel.values.results import Result


def case_of(settings: Mapping[str, Any]) -> Case:
    case = options.make_case(options.read_all(settings))
    if case.print_input or case.print_output:
        raise UsageError("print_input and print_output are for the command; `check` prints nothing")
    return case


def run_and_report(settings: Mapping[str, Any], run: Callable[[Case], Result]) -> Result:
    """Write the reports that `settings` ask for, however `run` ends."""
    paths = Case()
    for field in (*REPORT_PATHS, "bisect_for", *PATH_FIELDS):
        with contextlib.suppress(UsageError):  # raised again below
            paths = replace(paths, **options.read_all({field: settings.get(field)}))
    reports = reports_of(paths)
    interrupt = None
    try:
        with reports.withdrawn(lambda error: error_result(error, settings["model"]), everywhere=True):
            try:
                result = run(case := case_of(settings))
            except Interrupted as error:
                if error.result is None:
                    raise
                result, interrupt = error.result, error
            if case.has_reports:
                reports.write(result, privacy_of(case))
    except OSError as error:
        raise UsageError(describe_os_error(error)) from error
    if interrupt:
        raise interrupt
    return replace(result, report=terminal.render(result))
