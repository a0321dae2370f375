"""`checkmodel suite` and `checkmodel report`."""

from __future__ import annotations

import contextlib
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from checkmodel.cli import parser
from checkmodel.cli.progress import ProgressLine
from checkmodel.values import options
from checkmodel.values.text import count, listing, printable

if TYPE_CHECKING:
    from checkmodel.values.records import Record, Summary

_BAR_WIDTH = 24


def suite(arguments: Sequence[str]) -> int:
    given = parser.suite_parser().read(arguments)
    from checkmodel.suite.session import Request, Session
    from checkmodel.suite.tasks import parse_shard

    request = Request(
        config=given.config,
        out=given.out,
        jobs=None if given.jobs is None else options.read(options.whole(1, 1024), given.jobs, "-j"),
        shard=parse_shard(given.shard),
        patterns=tuple(given.select or ()),
        rerun_failed=given.rerun_failed,
        scheduler=None if given.list else given.scheduler,
        worker_wait=options.read(options.seconds, given.worker_wait, "--worker-wait"),
        overrides=parser.option_values(given),
    )
    talkative = request.overrides.get("log_level", "info") in ("debug", "info")
    with contextlib.ExitStack() as stack:
        progress = stack.enter_context(ProgressLine(talkative and not given.list))
        progress("suite", "finding the cases")
        session = Session(request, stack)
        if given.list:
            sys.stdout.writelines(printable(task.label.name) + "\n" for task in session.tasks)
            return 0
        total, red = len(session.tasks), 0

        def show(left: int) -> None:
            bar = ("#" * (_BAR_WIDTH * (total - left) // max(total, 1))).ljust(_BAR_WIDTH, ".")
            progress("suite", f"[{bar}] {total - left} of {total}, {red} unexpected")

        def on_record(record: Record, left: int) -> None:
            nonlocal red
            red += not record.expected
            if not record.expected or (talkative and not sys.stdout.isatty()):
                progress.say(_line(record), sys.stdout)
            show(left)

        show(total)
        summary = session.run(on_record)
        progress("suite", "")
        progress.say("", sys.stdout)
        if session.kept:
            print(f"Not run again, but kept from the earlier run: {count(session.kept, 'case')}")
        return _conclude(summary, request.out)


def report(arguments: Sequence[str]) -> int:
    given = parser.report_parser().read(arguments)
    from checkmodel.report.terminal import table
    from checkmodel.suite import merge

    summary = merge.merge(given.results, given.baseline, given.require_arch.split(",") if given.require_arch else ())
    merge.write_all(summary, given.out)
    for record in summary.records:
        if not record.expected:
            print(_line(record, f" on {record.label.arch}"))
    if summary.changes is not None:
        print("Against the baseline:" + " nothing has changed" * (not summary.changes))
        for line in table([(change.kind, change.arch, change.name, change.detail) for change in summary.changes], "  "):
            print(line.rstrip())
    return _conclude(summary, given.out)


def _line(record: Record, place: str = "") -> str:
    from checkmodel.report import terminal, words

    culprits = record.result.diagnosis.culprits if record.result.diagnosis else []
    blame = "".join(
        f"; {' '.join([item.kind, *item.flags])}" + (f" at {listing(item.nodes, most=3)}" if item.nodes else "")
        for item in culprits
    )
    text = f"{words.record_status(record):<12} {record.label.name}{place}: {words.record_headline(record)}{blame}"
    return terminal.paint("" if record.expected else "red", text, terminal.wants_colour(sys.stdout))


def _conclude(summary: Summary, out: Path) -> int:
    from checkmodel.report import terminal, words

    outcomes: Counter[str] = Counter()
    warnings: Counter[str] = Counter()
    green = not summary.problems
    for record in summary.records:
        outcomes[record.label.outcome] += 1
        warnings.update({notice.code for notice in record.result.warnings})
        green &= record.expected
    lines = [("red", problem) for problem in summary.problems]
    if warnings:
        lines.append(
            ("yellow", "cases with warnings: " + ", ".join(f"{number:,} {code}" for code, number in warnings.items()))
        )
    lines.append(("green" if green else "red", f"{'OK' if green else 'FAILED'}: {words.totals(outcomes)}"))
    for colour, text in [*lines, ("", f"Report: {out / 'index.html'}")]:
        print(terminal.paint(colour, text, terminal.wants_colour(sys.stdout)))
    return 0 if green else 1
