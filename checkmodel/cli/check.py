"""`checkmodel -m ...` and `checkmodel compare`."""

from __future__ import annotations

import contextlib
import shlex
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from checkmodel.cli import interrupts, parser
from checkmodel.cli.progress import ProgressLine
from checkmodel.system.imports import quick_imports
from checkmodel.values import options
from checkmodel.values.case import DEFAULT_REFERENCE_FOLDER, DEFAULT_REPRODUCER_FOLDER, REPORT_PATHS, Case
from checkmodel.values.errors import Interrupted, UsageError
from checkmodel.values.text import printable

if TYPE_CHECKING:
    from checkmodel.checking.checker import Checked
    from checkmodel.values.results import Result

# What is heavy is imported inside the functions, so that --help is quick and workers start early.


def check(arguments: Sequence[str]) -> int:
    def parse() -> Case:
        case = options.make_case(parser.option_values(parser.check_parser().read(arguments)))
        return replace(case, reproducer=case.reproducer or (DEFAULT_REPRODUCER_FOLDER if case.diagnose else None))

    return _report(arguments, parse, _run_check)


def compare(arguments: Sequence[str]) -> int:
    paths: list[Path] = []

    def parse() -> Case:
        namespace = parser.compare_parser().read(arguments)
        paths.extend([namespace.reference_path, namespace.test_path])
        return Case(**parser.option_values(namespace))

    def work(case: Case) -> Result:
        from checkmodel.checking.stored_pairs import compare_files
        from checkmodel.values.stamps import stamped

        with ProgressLine() as progress:
            progress("outputs", "compare")
            result = stamped(compare_files(paths[0], paths[1], case))
        return replace(
            result,
            command=shlex.join(["checkmodel", "compare", *map(str, paths), *(options.to_arguments(case) or ())]),
        )

    return _report(arguments, parse, work, paths)


def _text_stream(case: Case) -> TextIO:
    return sys.stderr if str(case.json) == "-" else sys.stdout


def _report(
    arguments: Sequence[str], parse: Callable[[], Case], work: Callable[[Case], Result], compared: Sequence[Path] = ()
) -> int:
    """Write the reports that were asked for, however the work ends."""
    try:
        case = parse()
    except UsageError as error:
        from checkmodel.report.writing import error_result, reports_of

        paths: dict[str, Any] = {
            field: parser.path_in(arguments, options.OPTIONS[field].long) for field in (*REPORT_PATHS, "bisect_for")
        }
        reports_of(Case(**paths)).withdraw(error_result(error), everywhere=True)
        raise
    if not case.has_reports:
        return _exit_code(*_show(case, work))
    from checkmodel.report.writing import error_result, reports_of

    reports = reports_of(case, compared)
    with reports.withdrawn(lambda error: error_result(error, case.model), everywhere=True):
        result, interrupt = _show(case, work)
        from checkmodel.checking.case_files import privacy_of

        reports.write(result, privacy_of(case, more=compared))
    return _exit_code(result, interrupt)


def _exit_code(result: Result, interrupt: KeyboardInterrupt | None) -> int:
    if interrupt:
        raise interrupt
    return result.exit_code


def _show(case: Case, work: Callable[[Case], Result]) -> tuple[Result, KeyboardInterrupt | None]:
    """An interrupt that leaves a result is returned with it, so that the reports are written first."""
    interrupt = None
    # What a plug-in or a user's script prints must not get into the JSON.
    with interrupts.undisguised(), contextlib.redirect_stdout(_text_stream(case)):
        try:
            result = work(case)
        except Interrupted as error:
            if error.result is None:
                raise
            result, interrupt = error.result, error
    from checkmodel.report import terminal

    stream, brief = _text_stream(case), case.log_level not in ("debug", "info")
    if result.status == "error" and not interrupt:
        print(f"checkmodel: error: {printable(result.message or '')}", file=sys.stderr)
    else:
        print(terminal.render(result, terminal.wants_colour(stream), brief), file=stream)
    return result, interrupt


def _run_check(case: Case) -> Result:
    from checkmodel.execution.processes import Processes

    debug = case.log_level == "debug"
    with (
        Processes(echo=debug) as processes,
        ProgressLine(case.log_level in ("debug", "info"), not debug) as progress,
    ):
        processes.warm_up_for(case)
        with quick_imports():
            from checkmodel.api.execute import execute
            from checkmodel.cli.printing import printed_values
            from checkmodel.execution.runner import Runner

        def inspect(checked: Checked) -> None:
            for text in printed_values(case, checked):
                progress.say(text, _text_stream(case))

        default = None if case.no_save_ref else DEFAULT_REFERENCE_FOLDER
        runner = Runner(processes, progress)
        runner.announce = lambda text: progress.say(f"checkmodel: {printable(text)}", sys.stderr)
        return execute(case, runner, inspect=inspect, save_in=default)
