"""The reports in --out, and keeping an earlier command's from passing for this one's."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from checkmodel.report import recognition
from checkmodel.report.writing import UNFINISHED, Report, Reports, earlier_of, error_result
from checkmodel.system import host
from checkmodel.system.outputs import Output, require_writable
from checkmodel.system.privacy import Privacy
from checkmodel.values.case import PAGE, RESULTS
from checkmodel.values.errors import UsageError
from checkmodel.values.records import Run, Summary
from checkmodel.values.stamps import stamped
from checkmodel.values.text import count, listing

REPRODUCERS, _JUNIT = "reproducers", "junit.xml"


@dataclass(frozen=True)
class ResultsFolder:
    path: Path
    inputs: Sequence[Path] = ()  # of the command
    shard: tuple[int, int] = (1, 1)
    markdown: Path | None = None  # the command's summary, which may lie elsewhere

    @property
    def _results(self) -> list[Path]:
        """A shard also keeps them under a name of its own, since the next one may get the same folder."""
        index, shards = self.shard
        own = [self.path / f"results.shard-{index}-of-{shards}.json"] if shards > 1 else []
        return [*own, self.path / RESULTS]

    @property
    def reports(self) -> Reports:
        """JSON comes first, so that a full disk costs the results last."""
        reports = [Report("--out", "json", file) for file in self._results]
        reports += [Report("--out", "junit", self.path / _JUNIT), Report("--out", "html", self.path / PAGE)]
        return Reports(reports, self.inputs)

    @property
    def _summary(self) -> Reports:
        """Unlike the others it is written only once, because a step summary can only grow."""
        return Reports([Report("--markdown", "markdown", self.markdown)] if self.markdown else [], self.inputs)

    @property
    def outputs(self) -> list[Output]:
        return [*self.reports.outputs, *self._summary.outputs]

    def last_results(self) -> Path | None:
        """The file of the last command that had any, which a later one may have set aside."""
        files = (file for current in self._results for file in (current, earlier_of(current)))
        return next((file for file in files if file.is_file() and recognition.holds_results(file)), None)

    def remove_other_splits(self) -> None:
        """What an earlier run left in another number of shards would pass for this run's."""
        for file in self.path.glob("results.shard-*-of-*.json"):
            if not file.name.endswith(f"-of-{self.shard[1]}.json"):
                with contextlib.suppress(UsageError, OSError):
                    require_writable([Output("--out", file, recognition.is_report)], self.inputs)
                    file.unlink()

    @contextlib.contextmanager
    def withdrawn(self, title: str) -> Iterator[None]:
        try:
            self._summary.withdraw(_notice(title, UsageError(UNFINISHED)))
            with self.reports.withdrawn(lambda error: _notice(title, error), beside=self._summary.outputs):
                yield
        except (Exception, KeyboardInterrupt) as error:
            self.withdraw_summary(title, error)
            raise

    def withdraw(self, title: str, error: BaseException) -> None:
        self.reports.withdraw(_notice(title, error))
        self.withdraw_summary(title, error)

    def withdraw_summary(self, title: str, error: BaseException) -> None:
        self._summary.withdraw(_notice(title, error), everywhere=True)

    def summarised(self, work: Callable[[], Summary], so_far: Callable[[], Summary]) -> Summary:
        """Do the work that writes the reports, and then write the summary, however that ends."""
        try:
            summary = work()
        except (Exception, KeyboardInterrupt) as error:
            with contextlib.suppress(UsageError, OSError):  # the command's own error is the one to show
                summary, cause = so_far(), f"the command stopped: {error_result(error).message}"
                self._write_summary(replace(summary, problems=[cause, *summary.problems]))
            raise
        self._write_summary(summary)
        return summary

    def _write_summary(self, summary: Summary) -> None:
        if self.markdown:  # it is no more readable than the results that it is made from
            self._summary.write(summary, Privacy.of([self.path / RESULTS]))


def _notice(title: str, error: BaseException) -> Summary:
    stop = stamped(Run(title, host.arch(), stopped=error_result(error).message or UNFINISHED))
    return Summary([], [stop], unfinished(stop))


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
