"""The three reports in --out, and keeping an earlier command's from passing for this one's."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path

from checkmodel.report import json_file, junit
from checkmodel.report.writing import UNFINISHED, error_result, or_emptied
from checkmodel.system import host
from checkmodel.values.errors import UsageError
from checkmodel.values.records import Run, Summary
from checkmodel.values.text import count, listing

RESULTS = "results.json"


def _write_page(summary: Summary, path: Path) -> None:
    from checkmodel.report import html

    html.write(summary, path.parent)


_WRITERS: dict[str, Callable[[Summary, Path], None]] = {
    RESULTS: json_file.write_summary,
    "junit.xml": junit.write,
    "index.html": _write_page,
}


def write_all(summary: Summary, folder: Path) -> None:
    for name, write in _WRITERS.items():
        write(summary, folder / name)


def holds_reports(folder: Path) -> bool:
    return all((folder / name).is_file() for name in _WRITERS)


def unfinished(run: Run) -> list[str]:
    if run.stopped:
        return [f"{run.suite} gave no results: {run.stopped}"]
    if run.hunt and not run.hunt.finished:
        return [f"{run.suite} on {run.host_arch} did not finish"]
    left = count(len(run.not_run), "case")
    return [f"{run.suite} on {run.host_arch} did not finish: {left} did not run"] if run.not_run else []


def lost_cases(run: Run) -> list[str]:
    gone = f"{count(len(run.gone), 'known case')} {'is' if len(run.gone) == 1 else 'are'} gone"
    return [f"{run.suite} on {run.host_arch}: {gone}: {listing(run.gone)}"] if run.gone else []


@contextlib.contextmanager
def withdrawn_results(
    folder: Path, title: str, keep_cases: bool = False, spare_results: bool = False
) -> Iterator[Summary | None]:
    """Make the reports in `folder` red at once, and put the cause in them if the block fails.

    With `keep_cases` the earlier cases stay in them, for a later command to use, and are what this yields.
    With `spare_results`, results.json is left alone.
    """
    earlier = None
    if keep_cases:
        with contextlib.suppress(UsageError, OSError):  # whoever needs them says what is wrong
            earlier = Summary(*json_file.read_summary(folder))
    present = [name for name in _WRITERS if (folder / name).is_file() and not (spare_results and name == RESULTS)]

    def replace(cause: str) -> None:
        stop = Run(title, host.arch(), stopped=cause)
        runs = [run for run in earlier.runs if not run.stopped] if earlier else []
        summary = Summary(earlier.records if earlier else [], [*runs, stop], unfinished(stop))
        for name in present:
            # The cases that are kept must not be lost to a full disk.
            with contextlib.suppress(OSError) if earlier and name == RESULTS else or_emptied(folder / name):
                _WRITERS[name](summary, folder / name)

    replace(UNFINISHED)
    try:
        yield earlier
    except (Exception, KeyboardInterrupt) as error:
        replace(error_result(error).message or UNFINISHED)
        raise
