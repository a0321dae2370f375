"""A command's reports: writing them, and keeping an earlier command's from passing for them.

Nothing here needs NumPy: an interrupt may have left it half imported, and it cannot be imported twice.
"""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

from checkmodel.report import json_file, recognition, step_summary
from checkmodel.system.files import atomic_file, write_text
from checkmodel.system.outputs import Output, is_stream, require_writable
from checkmodel.system.privacy import PUBLIC, Privacy, give_mode
from checkmodel.values.case import PAGE, STYLESHEET, Case, label_of
from checkmodel.values.errors import UsageError, describe_error
from checkmodel.values.records import Record, Summary
from checkmodel.values.results import Result
from checkmodel.values.stamps import stamped

UNFINISHED = "the command that writes this report has not finished"
_EARLIER = ".checkmodel-earlier"  # comes last in the name, so that no pattern for reports matches it

Content = Result | Summary


def error_result(error: BaseException, model: Any = None) -> Result:
    """What went wrong outside any backend, as a result."""
    label = "" if model is None else label_of(model)
    if (message := describe_error(error)) is not None:
        return stamped(Result("error", label, message=message))
    message = f"a bug in checkmodel: {type(error).__name__}: {error}"
    return stamped(Result("error", label, message=message, internal_error=True))


class Report(NamedTuple):
    option: str
    kind: Literal["json", "junit", "html", "markdown"]
    path: Path

    @property
    def is_printed(self) -> bool:
        return self.kind == "json" and str(self.path) == "-"

    @property
    def is_appended(self) -> bool:
        return self.kind == "markdown" and step_summary.is_named_by(self.path)

    @property
    def is_replaced(self) -> bool:
        """Whether it is a file in which an earlier command's report may stand for this one's."""
        return not (self.is_printed or self.is_appended) and self.path.is_file() and not is_stream(self.path)

    @property
    def outputs(self) -> list[Output]:
        if self.is_printed or self.is_appended:
            return []
        paths = [self.path] if is_stream(self.path) else [self.path, earlier_of(self.path)]
        paths += [self.path.with_name(STYLESHEET)] if self.kind == "html" else []
        return [Output(self.option, path, recognition.is_report) for path in paths]

    def write(self, content: Content, privacy: Privacy) -> None:
        require_writable(self.outputs)  # a file may have appeared during the run
        summary = Summary([Record.of_check(content)]) if isinstance(content, Result) else content
        if self.kind == "junit":
            from checkmodel.report import junit

            junit.write(summary, self.path, privacy)
        elif self.kind == "html":
            from checkmodel.report import html

            html.write(summary, self.path, privacy)
        elif self.kind == "markdown":
            self._write_markdown(content, summary.has_results, privacy)
        elif isinstance(content, Summary):
            json_file.write_summary(summary, self.path, privacy)
        elif self.is_printed:
            sys.stdout.write(json_file.dumps(content))
        else:
            write_text(self.path, json_file.dumps(content), privacy)

    def _write_markdown(self, content: Content, has_results: bool, privacy: Privacy) -> None:
        from checkmodel.report import markdown

        if self.is_appended:
            step_summary.append(self.path, lambda room: markdown.render(content, min(room, markdown.MOST_BYTES)))
            return
        text = markdown.render(content).encode() + (b"" if has_results else b"\n" + recognition.NO_RESULTS)
        with atomic_file(self.path, privacy) as stream:
            stream.write(recognition.signed(text))


class Reports:
    """Those of one command, in the order in which they are written. `inputs` are the paths that it reads."""

    def __init__(self, reports: Iterable[Report], inputs: Iterable[Path] = ()) -> None:
        self._reports = list(reports)
        self._inputs = [path for path in inputs if not path.name.endswith(_EARLIER)]  # reading one restores it
        self.outputs = [output for report in self._reports for output in report.outputs]

    def write(self, content: Content, privacy: Privacy) -> None:
        for report in self._reports:
            report.write(content, privacy)
        if content.is_finished if isinstance(content, Summary) else content.status != "error":
            for report in self._reports:
                if not report.is_printed and (earlier := earlier_of(report.path)).is_file():
                    earlier.unlink(missing_ok=True)

    def withdraw(self, notice: Content, everywhere: bool = False) -> None:
        """Put `notice` in place of the reports that are there, or `everywhere`, and set their results aside.

        It does what it can, and raises nothing: the command's own error is the one to show.
        """
        for report in self._reports:
            with contextlib.suppress(UsageError, OSError):
                require_writable([own for own in report.outputs if own.path.name != STYLESHEET], self._inputs)
                is_there = report.is_replaced
                if is_there and recognition.holds_results(report.path):
                    _set_aside(report.path)
                if is_there or everywhere:
                    report.write(notice, PUBLIC)

    @contextlib.contextmanager
    def withdrawn(
        self, notice_of: Callable[[BaseException], Content], everywhere: bool = False, beside: Iterable[Output] = ()
    ) -> Iterator[None]:
        """Red at once, in case the command is killed, and with the cause if the block fails.

        `beside` is what else the command will write.
        """
        try:
            self.withdraw(notice_of(UsageError(UNFINISHED)))
            require_writable([*self.outputs, *beside], self._inputs)
            yield
        except (Exception, KeyboardInterrupt) as error:
            self.withdraw(notice_of(error), everywhere)
            raise


def reports_of(case: Case, more_inputs: Iterable[Path] = ()) -> Reports:
    """JSON comes last, so that it is never green beside a report that could not be written.

    Only a step summary comes after it, since that cannot be taken back.
    """
    reports = [Report("--junit", "junit", case.junit)] if case.junit else []
    reports += [Report("--html", "html", case.html / PAGE)] if case.html else []
    reports += [Report("--markdown", "markdown", case.markdown)] if case.markdown else []
    reports += [Report("--json", "json", case.json)] if case.json else []
    reports.sort(key=lambda report: report.is_appended)
    sought = [json_file.results_file(case.bisect_for)] if case.bisect_for else []
    return Reports(reports, [*case.paths_read, *sought, *more_inputs])


def earlier_of(report: Path) -> Path:
    """Where its results wait, from the time that a command withdraws it until one has finished."""
    return Path(os.path.realpath(report) + _EARLIER)


def _set_aside(report: Path) -> None:
    """An empty file of the same mode takes its place. Renaming works even on a full disk."""
    real, earlier = report.resolve(), earlier_of(report)
    try:
        real.replace(earlier)
    except PermissionError:  # the folder is closed, and the report must still not stay green
        os.truncate(real, 0)
    else:
        real.touch(0o600)
        give_mode(real, PUBLIC, successor_of=earlier)
