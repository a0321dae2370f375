"""`check`: one check from Python, with the reports that it asks for."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from typing import Any

from checkmodel.api.execute import execute
from checkmodel.execution.processes import Processes
from checkmodel.execution.runner import Runner
from checkmodel.report import terminal
from checkmodel.report.writing import error_result, withdraw_reports, write_error_reports, write_reports
from checkmodel.values import options
from checkmodel.values.case import Case
from checkmodel.values.errors import UsageError, describe_os_error
from checkmodel.values.results import Result


def check(model: Any, ref: Any = None, test: Any = None, extra: Any = None, **settings: Any) -> Result:
    """Compile `model`, a path or an `onnx.ModelProto`, twice; run both; and compare their outputs.

    `ref`, `test` and `extra` are -r, -t and -a. Every other long option is a keyword, such as `atol=1e-5`
    or `shape_info="batch:4"`. `inputs` and `golden` also take dicts or lists of arrays; `inputs` a list of
    dicts, which is a data set; and `golden` a callable, such as a `torch.nn.Module`. Nothing is printed,
    and nothing is written outside the cache unless a keyword asks for it. Bad input raises UsageError.
    """
    reports = Case()
    for field in ("json", "junit", "html", "bisect_for"):
        with contextlib.suppress(UsageError):  # raised again below
            reports = replace(reports, **options.read_all({field: settings.get(field)}))
    withdraw_reports(reports)
    try:
        case = options.make_case(
            options.read_all({"model": model, "ref": ref, "test": test, "extra": extra, **settings})
        )
        if case.print_input or case.print_output:
            raise UsageError("print_input and print_output are for the command; `check` prints nothing")
        with Processes(echo=case.log_level == "debug") as processes:
            result = execute(case, Runner(processes))
        write_reports(result, case)
    except (Exception, KeyboardInterrupt) as error:
        write_error_reports(error_result(error, model), reports)
        if isinstance(error, OSError):
            raise UsageError(describe_os_error(error)) from error
        raise
    return replace(result, report=terminal.render(result))
