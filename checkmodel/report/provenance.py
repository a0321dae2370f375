"""When results were made, and with which versions."""

from __future__ import annotations

from checkmodel.report import sides
from checkmodel.values.records import Summary
from checkmodel.values.results import Result, SideSummary
from checkmodel.values.stamps import moment

_MOST_VERSIONS = 12


def time_text(stamp: str | None) -> str:
    return f"{time:%Y-%m-%d %H:%M} UTC" if (time := moment(stamp)) else "a time that was not recorded"


def compilers(result: Result) -> str:
    return "; ".join(dict.fromkeys(filter(None, (sides.version_text(side) for _, side in sides.both(result)))))


def facts(summary: Summary) -> list[tuple[str, str]]:
    """In one pass, since a suite's records are on disk."""
    stamps = {run.started for run in summary.runs}
    releases = {run.checkmodel_version: None for run in summary.runs}
    versions: dict[str, None] = {}
    places: dict[str, None] = {}

    def note(side: SideSummary | None) -> None:
        if side:
            versions[sides.version_text(side)] = None
            places[f"{sides.whereabouts(side)} ({side.arch})" if side.host else sides.whereabouts(side)] = None

    for hunt in summary.hunts:
        note(hunt.reference)
        note(hunt.test)
    for result in (record.result for record in summary.records):
        note(result.reference)
        note(result.test)
        if result.started or not summary.runs:
            stamps.add(result.started)
            releases[result.checkmodel_version] = None
    ours = [f"checkmodel {release}" if release else "an earlier checkmodel" for release in releases]
    rows = [
        ("ran at", _span(stamps)),
        ("versions", _some([*ours, *versions])),
        ("where", _some(list(places))),
    ]
    return [row for row in rows if row[1]]


def _some(texts: list[str]) -> str:
    """Each may hold commas."""
    texts = list(filter(None, texts))
    more = f"; and {len(texts) - _MOST_VERSIONS:,} more" if texts[_MOST_VERSIONS:] else ""
    return "; ".join(texts[:_MOST_VERSIONS]) + more


def _span(stamps: set[str | None]) -> str:
    times = sorted(time_text(stamp) for stamp in stamps if moment(stamp))
    if not times:
        return time_text(None)
    text = times[0] if times[0] == times[-1] else f"{times[0].removesuffix(' UTC')} to {times[-1]}"
    return text if len(times) == len(stamps) else f"{text}, and some at {time_text(None)}"
