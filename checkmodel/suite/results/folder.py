"""The three reports in --out, and who may replace them."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from checkmodel.report import json_file, recognition
from checkmodel.report.writing import UNFINISHED, Report, Reports, earlier_of, error_result
from checkmodel.system import host
from checkmodel.system.files import locked
from checkmodel.values.case import PAGE, RESULTS
from checkmodel.values.errors import UsageError
from checkmodel.values.records import Run, Summary
from checkmodel.values.text import count, listing

REPRODUCERS, _JUNIT = "reproducers", "junit.xml"


def reports_in(folder: Path, inputs: Iterable[Path] = ()) -> Reports:
    """JSON comes first, so that a full disk costs the results last."""
    reports = [
        Report("--out", "json", folder / RESULTS),
        Report("--out", "junit", folder / _JUNIT),
        Report("--out", "html", folder / PAGE),
    ]
    return Reports(reports, inputs)


def holds_reports(folder: Path) -> bool:
    return all((folder / name).is_file() for name in (RESULTS, _JUNIT, PAGE))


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


def last_results(folder: Path) -> Path | None:
    """The file of the last command that had any, which a later one may have set aside."""
    files = (folder / RESULTS, earlier_of(folder / RESULTS))
    return next((file for file in files if file.is_file() and recognition.holds_results(file)), None)


def runs_in(file: Path | None) -> list[Run]:
    with contextlib.suppress(UsageError, OSError):  # whoever needs the file says what is wrong with it
        return json_file.read_summary(file)[1] if file and file.is_file() else []
    return []


def _notice(run: Run, error: BaseException) -> Summary:
    stop = replace(run, stopped=error_result(error).message or UNFINISHED)
    return Summary([], [stop], unfinished(stop))


def withdraw_results(folder: Path, title: str, error: UsageError, inputs: Iterable[Path] = ()) -> None:
    """For a command line that cannot be read."""
    reports_in(folder, inputs).withdraw(_notice(Run(title, host.arch()), error))


@contextlib.contextmanager
def withdrawn_results(
    folder: Path, title: str, inputs: Iterable[Path] = (), shard: tuple[int, int] = (1, 1)
) -> Iterator[None]:
    """Make the reports in `folder` red at once, and put the cause in them if the block fails."""
    reports, run = reports_in(folder, inputs), Run(title, host.arch(), *shard)
    notice_of = functools.partial(_notice, run)
    with contextlib.ExitStack() as stack:
        if run.shards == 1:
            stack.enter_context(reports.withdrawn(notice_of))
        else:
            folder.mkdir(parents=True, exist_ok=True)
            with locked(folder):  # shards may start at the same moment, so the first leaves its number
                _require_no_other_shard(folder, run.shard)
                stack.enter_context(reports.withdrawn(notice_of))
                reports.withdraw(notice_of(UsageError(UNFINISHED)), everywhere=True)
        yield


def _require_no_other_shard(folder: Path, shard: int) -> None:
    for file in dict.fromkeys([folder / RESULTS, last_results(folder)]):
        for run in runs_in(file):
            if run.shards > 1 and run.shard != shard and run.stopped in (None, UNFINISHED):
                raise UsageError(
                    f"--out would replace {file}, which is of shard {run.shard}/{run.shards}; "
                    "give each shard a folder of its own, and merge them with `checkmodel report`"
                )
