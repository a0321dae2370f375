"""`checkmodel hunt`."""

from __future__ import annotations

import argparse
import contextlib
import sys
import time
from collections.abc import Sequence
from typing import Any

from checkmodel.cli import parser
from checkmodel.cli.progress import ProgressLine
from checkmodel.cli.suites import known_file
from checkmodel.hunt.command import HuntCommand, replay_folder
from checkmodel.report import hunts, terminal
from checkmodel.suite.results.folder import ResultsFolder
from checkmodel.values import options
from checkmodel.values.case import DEFAULT_RESULTS_FOLDER
from checkmodel.values.errors import UsageError
from checkmodel.values.records import Record, Summary
from checkmodel.values.terms import EXIT_CODES
from checkmodel.values.text import count, printable_lines

_NUMBERS = {
    "budget": ("--budget", options.seconds),
    "seed": ("--seed", options.OPTIONS["seed"].convert),
    "jobs": ("-j", options.whole(1, 1024)),
    "models": ("--models", options.whole(1, 2**53)),
    "replay": ("--replay", options.whole(0, 2**53)),
    "worker_wait": ("--worker-wait", options.seconds),
}


def hunt(arguments: Sequence[str]) -> int:
    started = time.monotonic()
    try:
        command = _command(given := parser.hunt_parser().read(arguments))
    except UsageError as error:
        out = parser.path_in(arguments, "--out") or DEFAULT_RESULTS_FOLDER
        out = replay_folder(out) if parser.value_in(arguments, "--replay") else out
        ResultsFolder(out, markdown=parser.path_in(arguments, "--markdown")).withdraw("hunt", error)
        raise
    folder = ResultsFolder(command.out, [command.known.path] if command.known else [], markdown=given.summary)
    talkative = command.sides.get("log_level", "info") in ("debug", "info")
    with contextlib.ExitStack() as stack:
        progress = stack.enter_context(ProgressLine(talkative))
        progress("hunt", "starting")

        def say(lines: Sequence[terminal.Line]) -> None:
            for colour, text in lines:
                progress.say(terminal.paint(colour, text, terminal.wants_colour(sys.stdout)), sys.stdout)

        with folder.withdrawn("hunt"):
            from checkmodel.hunt.dispatch import HuntWorkers

            workers = HuntWorkers(command, stack)  # the first one starts while the rest is imported
            from checkmodel.hunt.run import HuntRun

            run = HuntRun(command, workers, started)
        say(hunts.opening(run.totals()))
        names: set[str] = set()

        def on_change(record: Record | None) -> None:
            if record and talkative and record.label.name not in names:
                say([hunts.finding_line(record, time.monotonic() - started)])
            names.update([record.label.name] if record else [])
            found = f"{count(run.totals().compared, 'model')} compared, {count(len(names), 'finding')}"
            progress("hunt", f"{found}, {max(started + command.budget - time.monotonic(), 0):.0f} s left")

        try:
            summary = folder.summarised(lambda: run.run(on_change), run.summary)
        except KeyboardInterrupt:
            say(hunts.closing(run.summary(), command.out))
            raise
        progress("hunt", "")
        if replayed := run.replayed:
            story = [hunts.origin(replayed.idiom), *replayed.differences, replayed.model]
            verdict = [f"No finding: {replayed.dismissal}", replayed.detail] if replayed.dismissal else []
            say([("", line) for text in filter(None, story + verdict) for line in printable_lines(text)])
        say(hunts.closing(summary, command.out))
    return _exit_code(summary)


def _exit_code(summary: Summary) -> int:
    if not all(record.expected for record in summary.records):
        return EXIT_CODES["mismatch"]
    return EXIT_CODES["inconclusive" if summary.problems else "pass"]


def _command(given: argparse.Namespace) -> HuntCommand:
    sides = {field: value for field, value in parser.option_values(given).items() if field in parser.SIDE_FIELDS}
    numbers: dict[str, Any] = {
        field: options.read(convert, getattr(given, field), flag)
        for field, (flag, convert) in _NUMBERS.items()
        if getattr(given, field) is not None
    }
    operators = tuple(name.strip() for names in given.ops or () for name in names.split(","))
    if given.shape_info is not None and given.near is None:
        raise UsageError("--shape-info gives the sizes of the model of --near, and there is none")
    if given.only_given and not given.idioms:
        raise UsageError("--only-given needs --idioms PATH")
    out = DEFAULT_RESULTS_FOLDER if given.out is None else options.read(options.path, given.out, "--out")
    return HuntCommand(
        sides=sides,
        out=out if given.replay is None else replay_folder(out),
        near=None if given.near is None else options.read(options.model, given.near, "--near"),
        shape_info=given.shape_info,
        operators=operators,
        idioms=tuple(options.read(options.path, path, "--idioms") for path in given.idioms or ()),
        only_given=given.only_given,
        scheduler=given.scheduler,
        known=known_file(given),
        **numbers,
    )
