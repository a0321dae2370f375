"""`checkmodel suite` and `checkmodel report`."""

from __future__ import annotations

import argparse
import contextlib
import itertools
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from checkmodel.cli import parser
from checkmodel.cli.progress import ProgressLine
from checkmodel.report import json_file, terminal, words
from checkmodel.suite.command import SuiteCommand, parse_shard
from checkmodel.suite.results import merge
from checkmodel.suite.results.folder import ResultsFolder
from checkmodel.suite.results.known import KnownFile
from checkmodel.system.privacy import Privacy
from checkmodel.values import options
from checkmodel.values.case import DEFAULT_RESULTS_FOLDER, PAGE
from checkmodel.values.errors import UsageError
from checkmodel.values.records import Record, Summary
from checkmodel.values.text import count, listing, printable

if TYPE_CHECKING:
    from checkmodel.suite.run import SuiteRun

_BAR_WIDTH, _MOST_NOTES = 24, 20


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
                progress.say(_line(record), sys.stdout)
            show(left)

        show(total)
        summary = run.run(on_record)
        if summary.is_finished:
            command.folder.remove_other_splits()
        progress("suite", "")
        progress.say("", sys.stdout)
        for record in run.carried:
            print(_line(record, ", in the earlier run"))
        if run.kept:
            print(f"Not run again, but kept from the earlier run: {count(run.kept, 'case')}")
        return _conclude(summary, command.out)


def _intended_folder(arguments: Sequence[str]) -> ResultsFolder:
    out = parser.path_in(arguments, "--out") or DEFAULT_RESULTS_FOLDER
    with contextlib.suppress(UsageError):
        return ResultsFolder(out, shard=parse_shard(parser.value_in(arguments, "--shard") or ""))
    return ResultsFolder(out)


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
        if out := parser.path_in(arguments, "--out"):
            # Any other word may be a result that was to be merged.
            others = (Path(word) for before, word in itertools.pairwise(["", *arguments]) if before != "--out")
            ResultsFolder(out, list(map(json_file.results_file, others))).withdraw("report", error)
        raise
    sources = [json_file.results_file(path) for path in (*given.results, given.baseline) if path]
    folder = ResultsFolder(given.out, [*sources, known.path] if known else sources)
    with folder.withdrawn("report"):
        summary = merge.merge(given.results, given.baseline, (given.require_arch or "").split(","), known)
    folder.reports.write(summary, Privacy.of(sources))
    for record in summary.records:
        if not record.expected:
            print(_line(record, f" on {record.label.arch}"))
    return _conclude(summary, given.out)


def _line(record: Record, place: str = "") -> str:
    culprits = record.result.diagnosis.culprits if record.result.diagnosis else []
    blame = "".join(
        f"; {' '.join(dict.fromkeys([item.kind, *item.flags, *item.passes]))}"
        + (f" at {listing(item.nodes, most=3)}" if item.nodes else "")
        for item in culprits
    )
    text = f"{words.record_status(record):<12} {record.label.name}{place}: {words.record_headline(record)}{blame}"
    return terminal.paint("" if record.expected else "red", text, terminal.wants_colour(sys.stdout))


def _conclude(summary: Summary, out: Path) -> int:
    for title, changes in words.comparisons(summary):
        print(f"{title}:" if changes else f"{title}: nothing has changed")
        for line in terminal.table([(item.kind, item.arch, item.name, item.detail) for item in changes], "  "):
            print(line.rstrip())
    outcomes: Counter[str] = Counter()
    warnings: Counter[str] = Counter()
    unread: dict[str, None] = {}
    green = not summary.problems
    for record in summary.records:
        outcomes[words.tally_word(record)] += 1
        warnings.update({notice.code for notice in record.result.warnings})
        unread.update((notice.message, None) for notice in record.result.warnings if notice.code == "unread-files")
        green &= record.expected
    notes = [*summary.left_out, *unread]
    lines = [("yellow", f"left out: {note}") for note in notes[:_MOST_NOTES]]
    if len(notes) > _MOST_NOTES:
        lines.append(("yellow", f"left out: {len(notes) - _MOST_NOTES:,} more, which results.json lists"))
    lines += [("yellow", note) for note in summary.notes]
    lines += [("red", problem) for problem in summary.problems]
    if warnings:
        lines.append(
            ("yellow", "cases with warnings: " + ", ".join(f"{number:,} {code}" for code, number in warnings.items()))
        )
    lines.append(("green" if green else "red", f"{'OK' if green else 'FAILED'}: {words.totals(outcomes)}"))
    for colour, text in [*lines, ("", f"Report: {out / PAGE}")]:
        print(terminal.paint(colour, text, terminal.wants_colour(sys.stdout)))
    return 0 if green else 1
