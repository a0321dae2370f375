"""`checkmodel suite` and `checkmodel report`."""

from __future__ import annotations

import argparse
import contextlib
import itertools
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from checkmodel.cli import parser
from checkmodel.cli.progress import ProgressLine
from checkmodel.report import json_file, suites, terminal
from checkmodel.suite.command import SuiteCommand, parse_shard
from checkmodel.suite.results import merge
from checkmodel.suite.results.folder import ResultsFolder
from checkmodel.suite.results.known import KnownFile
from checkmodel.system.privacy import Privacy
from checkmodel.values import options
from checkmodel.values.case import DEFAULT_RESULTS_FOLDER
from checkmodel.values.errors import UsageError
from checkmodel.values.records import Record, Summary
from checkmodel.values.text import count, printable

if TYPE_CHECKING:
    from checkmodel.suite.run import SuiteRun

_BAR_WIDTH = 24


def suite(arguments: Sequence[str]) -> int:
    with contextlib.ExitStack() as stack:
        try:
            command = _suite_command(parser.suite_parser().read(arguments))
        except UsageError as error:
            if "--list" not in arguments:
                _intended_folder(arguments).withdraw("suite", error)
            raise
        talkative = command.overrides.get("log_level", "info") in ("debug", "info")
        progress = stack.enter_context(ProgressLine(talkative and not command.only_list))
        progress("suite", "finding the cases")
        if command.only_list:
            sys.stdout.writelines(printable(task.label.name) + "\n" for task in _start(command, stack).tasks)
            return 0
        with command.folder.withdrawn(str(command.suite_file)):
            run = _start(command, stack)
            run.prepare()
        total, red = len(run.tasks), 0

        def show(left: int) -> None:
            bar = ("#" * (_BAR_WIDTH * (total - left) // max(total, 1))).ljust(_BAR_WIDTH, ".")
            progress("suite", f"[{bar}] {total - left} of {total}, {red} unexpected")

        def on_record(record: Record, left: int) -> None:
            nonlocal red
            if not record.expected:
                red += 1
            if not record.expected or (talkative and not sys.stdout.isatty()):
                progress.say(_painted(suites.case_line(record)), sys.stdout)
            show(left)

        show(total)
        summary = command.folder.summarised(lambda: run.run(on_record), run.summary)
        if summary.is_finished:
            command.folder.remove_other_splits()
        progress("suite", "")
        progress.say("", sys.stdout)
        for record in run.carried:
            print(_painted(suites.case_line(record, ", in the earlier run")))
        if run.kept:
            print(f"Not run again, but kept from the earlier run: {count(run.kept, 'case')}")
        return _conclude(summary, command.out)


def _intended_folder(arguments: Sequence[str]) -> ResultsFolder:
    out = parser.path_in(arguments, "--out") or DEFAULT_RESULTS_FOLDER
    folder = ResultsFolder(out, markdown=parser.path_in(arguments, "--markdown"))
    with contextlib.suppress(UsageError):
        return replace(folder, shard=parse_shard(parser.value_in(arguments, "--shard") or ""))
    return folder


def _suite_command(given: argparse.Namespace) -> SuiteCommand:
    return SuiteCommand(
        suite_file=given.config,
        out=given.out,
        jobs=None if given.jobs is None else options.read(options.whole(1, 1024), given.jobs, "-j"),
        shard=parse_shard(given.shard),
        patterns=tuple(given.select or ()),
        only_list=given.list,
        rerun_failed=given.rerun_failed,
        scheduler=None if given.list else given.scheduler,
        worker_wait=options.read(options.seconds, given.worker_wait, "--worker-wait"),
        overrides=parser.option_values(given),
        known=None if given.list else known_file(given),
        markdown=given.summary,
    )


def known_file(given: argparse.Namespace) -> KnownFile | None:
    if given.update_known and given.known is None:
        raise UsageError("--update-known needs --known FILE, the file to write")
    return None if given.known is None else KnownFile(given.known, given.update_known)


def _start(command: SuiteCommand, stack: contextlib.ExitStack) -> SuiteRun:
    from checkmodel.suite.run import SuiteRun  # which takes a while, so the old reports go first

    return SuiteRun(command, stack)


def report(arguments: Sequence[str]) -> int:
    try:
        given = parser.report_parser().read(arguments)
        known = known_file(given)
    except UsageError as error:
        # Any other word may be a result that was to be merged.
        pairs = itertools.pairwise(["", *arguments])
        others = [json_file.results_file(Path(word)) for before, word in pairs if before not in ("--out", "--markdown")]
        out, markdown = parser.path_in(arguments, "--out"), parser.path_in(arguments, "--markdown")
        folder = ResultsFolder(out or Path(), others, markdown=markdown)
        (folder.withdraw if out else folder.withdraw_summary)("report", error)
        raise
    sources = [json_file.results_file(path) for path in (*given.results, given.baseline) if path]
    folder = ResultsFolder(given.out, [*sources, known.path] if known else sources, markdown=given.summary)
    with folder.withdrawn("report"):
        summary = merge.merge(given.results, given.baseline, (given.require_arch or "").split(","), known)

    def write() -> Summary:
        folder.reports.write(summary, Privacy.of(sources))
        return summary

    folder.summarised(write, lambda: summary)
    if suites.most_telling(summary.records, suites.MOST_REPEATED)[1]:  # or the last lines have them all
        for record in (record for record in summary.records if not record.expected):
            print(_painted(suites.case_line(record, f" on {record.label.arch}")))
    return _conclude(summary, given.out)


def _painted(line: terminal.Line) -> str:
    return terminal.paint(*line, terminal.wants_colour(sys.stdout))


def _conclude(summary: Summary, out: Path) -> int:
    for line in suites.closing(summary, out):
        print(_painted(line))
    return 0 if suites.is_green(summary) else 1
