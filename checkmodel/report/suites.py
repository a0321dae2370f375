"""The words and lines that report a suite, or merged results."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from checkmodel.report import diagnoses, margins, terminal, words
from checkmodel.report.terminal import Line
from checkmodel.values.case import PAGE
from checkmodel.values.records import Record, Summary

MOST_REPEATED = 5  # failures, in the last lines
_MOST_NOTES, _MOST_RISING = 20, 5


def is_green(summary: Summary) -> bool:
    return not summary.problems and all(record.expected for record in summary.records)


def verdict(summary: Summary) -> str:
    return f"{'OK' if is_green(summary) else 'FAILED'}: {words.totals(Counter(map(words.tally_word, summary.records)))}"


def case_line(record: Record, place: str = "") -> Line:
    blame = "".join(
        f"; {diagnoses.in_one_line(own, with_reproducer=False)}" for own in diagnoses.culprits(record.result)
    )
    return "" if record.expected else "red", _outcome(record, place) + blame


def _outcome(record: Record, place: str) -> str:
    return f"{words.record_status(record):<12} {record.label.name}{place}: {words.record_headline(record)}"


def rank(record: Record) -> bool:
    """Among failures, those with a diagnosis tell most."""
    return not diagnoses.culprits(record.result)


def most_telling(records: Iterable[Record], most: int) -> tuple[list[Record], int]:
    """Of the unexpected ones; and how many more there are. `records` are read twice."""
    found = heapq.nsmallest(most, (record for record in records if not record.expected), key=rank)
    return found, sum(not record.expected for record in records) - len(found)


def closing(summary: Summary, out: Path) -> list[Line]:
    """The failures and the verdict come last, for whoever sees only the end of a log."""
    green = is_green(summary)
    return [
        *_changes(summary),
        *_remarks(summary),
        *_margins(summary),
        *_failures(summary),
        *(("red", problem) for problem in summary.problems),
        ("green" if green else "red", verdict(summary)),
        ("", f"Report: {out / PAGE}"),
    ]


def _changes(summary: Summary) -> Iterator[Line]:
    for title, changes in words.comparisons(summary):
        yield "", f"{title}:" if changes else f"{title}: nothing has changed"
        rows = [(item.kind, item.arch, item.name, item.detail) for item in changes]
        yield from (("", line) for line in terminal.table(rows, "  "))


def warning_counts(summary: Summary) -> str:
    codes = Counter(code for record in summary.records for code in {own.code for own in record.result.warnings})
    return ", ".join(f"{number:,} {code}" for code, number in sorted(codes.items()))


def _remarks(summary: Summary) -> Iterator[Line]:
    unread = (own.message for record in summary.records for own in record.result.warnings if own.code == "unread-files")
    notes = [*summary.left_out, *dict.fromkeys(unread)]
    yield from (("yellow", f"left out: {note}") for note in notes[:_MOST_NOTES])
    if len(notes) > _MOST_NOTES:
        yield "yellow", f"left out: {len(notes) - _MOST_NOTES:,} more, which results.json lists"
    yield from (("yellow", note) for note in summary.notes)
    if warnings := warning_counts(summary):
        yield "yellow", f"cases with warnings: {warnings}"


def _margins(summary: Summary) -> Iterator[Line]:
    for share, record in margins.nearest_to_failing(summary.records, 1):
        if share.used:
            yield "", f"nearest to failing: {record.label.name} used {margins.text(record.result)}"
    rising = [course for course in margins.courses(summary.trends) if course.is_rising]
    yield from (("yellow", f"rising: {course.title}, {course.rise}") for course in rising[:_MOST_RISING])
    if rising[_MOST_RISING:]:
        yield "yellow", f"rising: {len(rising) - _MOST_RISING:,} more, which the report shows"


def _failures(summary: Summary) -> Iterator[Line]:
    shown, more = most_telling(summary.records, MOST_REPEATED)
    if shown:
        yield "", ""
        yield "bold", f"Not as expected{f' ({len(shown)} of {len(shown) + more:,})' if more else ''}:"
    for record in shown:
        yield "red", _outcome(record, f" on {record.label.arch}" if record.label.arch else "")
        yield from terminal.short_answer(record.result, "  ")
