"""Several runs of the same cases: the latest decide the verdict, and all of them make each case's trend.

Hunts and checks on their own are no runs of a suite, so each of those counts, whatever came after it.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from checkmodel.report import provenance
from checkmodel.suite.results.generations import Generations
from checkmodel.suite.tasks import belongs_to, in_shard
from checkmodel.values.records import Point, Record, Run, Summary, Trend
from checkmodel.values.results import SideSummary
from checkmodel.values.stamps import moment
from checkmodel.values.text import count, listing

_MOST_POINTS = 100


class _Entry(NamedTuple):
    record: Record
    run: Run | None  # None for a check on its own

    @property
    def case(self) -> Trend:
        """Without points. Checks on their own are the same case only if the same command made them."""
        label = self.record.label
        return Trend(*self.record.key, label.column, label.options, None if self.run else self.record.result.command)

    @property
    def time(self) -> float | None:
        """None if it cannot be placed among the others."""
        found = moment(self.record.result.started) or moment(self.run.started if self.run else None)
        return found.timestamp() if found and (self.run or self.record.result.command) else None

    def may_follow(self, earlier: _Entry) -> bool:
        """Runs at the same time, or with other installs or hidden flags, stand side by side and are no history."""
        started, before = moment(self.run.started if self.run else None), earlier.record.result
        if started and started.timestamp() < (earlier.time or 0) + before.seconds:
            return False
        pairs = ((before.reference, self.record.result.reference), (before.test, self.record.result.test))
        return all(_install(old) == _install(new) for old, new in pairs if old and new)


class History:
    def __init__(self, parts: Sequence[Summary]) -> None:
        """`parts` are the files that are merged."""
        every_run = [run for part in parts for run in part.runs]
        generations = Generations(every_run)
        self._earlier = {id(run) for run in every_run if generations.is_earlier(run)}
        self.runs = [run for run in every_run if id(run) not in self._earlier]
        self.left_behind = generations.left_behind()
        self._stored = [trend for part in parts for trend in part.trends]
        self._entries = [_Entry(record, _run_of(record, part.runs)) for part in parts for record in part.records]
        earlier = [entry for entry in self._entries if id(entry.run) in self._earlier]
        latest = [entry for entry in self._entries if id(entry.run) not in self._earlier]
        self._present = {entry.case for entry in latest}
        self._checks: dict[Trend, list[_Entry]] = defaultdict(list)
        for entry in (entry for entry in self._entries if entry.record.label.outcome != "skipped"):
            self._checks[entry.case].append(entry)
        # Two files may have one name, and then neither speaks for the other's cases.
        cases = Counter(id(entry.run) for entry in earlier)
        shared = Counter(id(entry.run) for entry in earlier if entry.case in self._present)
        self._continued = {run for run in cases if 2 * shared[run] >= cases[run]}
        failures = [entry for entry in earlier if not entry.record.expected]
        self._still_red = [entry for entry in failures if not self._is_settled(entry)]
        red = {entry.case for entry in (*self._still_red, *latest) if not entry.record.expected}
        self._once_red = [entry for entry in failures if entry.case not in red]
        self._undated = sum(entry.time is None for entry in earlier)
        self.records = [entry.record for entry in (*self._still_red, *latest)]

    def _is_covered(self, case: Trend) -> bool:
        """Whether the latest runs would have it, if it were still in its suite."""
        return any(run.is_like(case) and belongs_to(case.name, run) for run in self.runs)

    def _is_settled(self, entry: _Entry) -> bool:
        """A failure counts until a run that is known to be later has checked its case, or has done away with it."""
        if entry.time is None:
            return False
        if later := [own for own in self._checks[entry.case] if (own.time or 0) > entry.time]:
            return any(own.may_follow(entry) for own in later)
        is_alone = all(id(own.run) in self._earlier for own in self._checks[entry.case])
        return is_alone and id(entry.run) in self._continued and self._is_covered(entry.case)

    def trends(self) -> list[Trend]:
        points: dict[Trend, dict[datetime, Point]] = defaultdict(dict)
        found = [(trend, point) for trend in self._stored for point in trend.points]
        found += [(own.case, _point(own.record)) for own in self._entries if own.time and not own.record.sighting]
        for case, point in found:
            if time := moment(point.started):
                points[case][time] = point
        return [
            replace(case, points=[own[time] for time in sorted(own)[-_MOST_POINTS:]])
            for case, own in points.items()
            if len(own) > 1 and (case in self._present or not self._is_covered(case))
        ]

    def notes(self) -> Iterator[str]:
        if names := _names(self._once_red):
            yield f"the latest run decides, so earlier failures do not count: {names}"
        if names := _names([entry for entry in self._still_red if entry.time is not None]):
            yield f"these failed in an earlier run, and have not run since with the same compilers: {names}"
        if self._undated:
            yield f"not drawn, and a failure among them still counts: {count(self._undated, 'result')} without a time"
        for title in dict.fromkeys(
            f"{run.title} has not run since {provenance.time_text(run.started)}" for run in self.left_behind[::-1]
        ):
            yield f"{title}, and the others have"


def _install(side: SideSummary) -> object:
    return side.host, side.compiler, side.hidden_flags


def _run_of(record: Record, runs: Sequence[Run]) -> Run | None:
    own = [run for run in runs if (run.suite, run.host_arch) == record.key[:2] and not run.stopped]
    own = [run for run in own if run.is_like(record.label)] or own
    return next((run for run in own if in_shard(record.label.name, run.shard, run.shards)), next(iter(own), None))


def _point(record: Record) -> Point:
    result = record.result
    margins = [own for own in result.margins if own.used] or result.margins[:1]
    return Point(result.started or "", result.status, provenance.compilers(result), margins)


def _names(entries: Sequence[_Entry]) -> str:
    return listing(dict.fromkeys(entry.record.label.name for entry in entries), 4)
