"""The HTML report: one page, a stylesheet, and SVG files."""

from __future__ import annotations

import contextlib
import functools
import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import jinja2

from checkmodel.report import (
    diagnoses,
    drawing,
    figures,
    hunts,
    margins,
    provenance,
    recognition,
    samples,
    sides,
    steps,
    suites,
    words,
)
from checkmodel.system.files import atomic_file, value_digest, write_text
from checkmodel.system.privacy import Privacy
from checkmodel.values.case import STYLESHEET
from checkmodel.values.records import Record, Summary
from checkmodel.values.text import printable_lines

_FIGURES = "checkmodel-figures"
_MOST_DETAILED, _MOST_DRAWN, _MOST_LISTED = 500, 48, 2000
_HELPERS = (diagnoses, drawing, figures, hunts, margins, provenance, samples, sides, steps, suites, words)


class _Cell(NamedTuple):
    status: str
    tone: str
    share: margins.Share | None
    note: str
    title: str
    anchor: str | None


def _tone(record: Record) -> str:
    return "bad" if not record.expected else "good" if record.result.passed else "quiet"


def _cell(record: Record, anchor: str | None) -> _Cell:
    result = record.result
    figures = (*(output.max_abs for output in result.outputs), *(step.max_abs for step in result.steps))
    errors = [error for error in figures if error is not None]
    notes = [f"max abs {words.number(max(errors))}"] if errors else []
    measures = sorted(record.result.measures, key=lambda measure: measure.passed)
    notes += [f"{measure.name} {samples.value_text(measure)}" for measure in measures[:2]]
    for _, side in sides.both(result):  # an accelerator that never ran anything is no hardware's
        has_placed = side.simulated or (side.accelerator and errors)
        notes += sides.caveats(side) if has_placed else filter(None, [sides.whereabouts(side)])
    note, title = " · ".join(dict.fromkeys(notes)), words.record_headline(record)
    return _Cell(words.record_status(record), _tone(record), margins.share_of(result), note, title, anchor)


class _Page:
    def __init__(self, summary: Summary, folder: Path, privacy: Privacy) -> None:
        self._summary, self._folder, self._privacy = summary, folder, privacy
        self.figures: set[str] = set()
        self.outcomes: Counter[str] = Counter()
        self.columns: dict[str, dict[str, None]] = defaultdict(dict)
        self.anchors: dict[int, str] = {}
        grid: dict[str, dict[tuple[str, str], list[_Cell]]] = defaultdict(lambda: defaultdict(list))
        alone = len(summary.hunts) == len(summary.runs)  # a check's one result, or findings: all are shown
        self.is_hunt = summary.is_of_hunts
        emulated, self.unexpected = set(), 0
        for position, record in enumerate(summary.records):
            self.outcomes[words.tally_word(record)] += 1
            self.unexpected += not record.expected
            if (alone or not record.expected) and len(self.anchors) < _MOST_DETAILED:
                self.anchors[position] = f"case-{position}"
            if (test := record.result.test) and test.emulated and not test.device:
                emulated.add((record.label.arch, record.label.column))
            self.columns[record.label.arch][record.label.column] = None
            grid[record.label.row][record.label.arch, record.label.column].append(
                _cell(record, self.anchors.get(position))
            )
        self.emulated = emulated
        self.only = next(iter(summary.records)) if not summary.runs and self.outcomes.total() == 1 else None
        shares = [cell.share for row in grid.values() for cells in row.values() for cell in cells if cell.share]
        self.has_shares, self.has_bounds = bool(shares), any(share.is_bound and share.used for share in shares)
        self.nearest = margins.nearest_to_failing(summary.records, 1)
        courses = margins.courses(summary.trends)
        self.rising = [course for course in courses if course.is_rising]
        self.drawn = [course for course in courses if not course.is_flat][:_MOST_DRAWN]
        self.listed = [course for course in courses if not course.is_flat][_MOST_DRAWN:_MOST_LISTED]
        self.flat = sum(course.is_flat for course in courses)
        self.rows = sorted(
            grid.items(),
            key=lambda row: all(cell.tone != "bad" for cells in row[1].values() for cell in cells),
        )

    def details(self) -> Iterator[tuple[str, Record, str]]:
        for position, record in enumerate(self._summary.records):
            if position in self.anchors:
                yield self.anchors[position], record, _tone(record)

    def answers(self) -> list[tuple[str, Record]]:
        """The failures that the top of a suite's page repeats."""
        anchored = ((anchor, record) for anchor, record, _ in self.details() if not record.expected)
        return heapq.nsmallest(suites.MOST_REPEATED, anchored, key=lambda entry: suites.rank(entry[1]))

    def figure(self, svg: str) -> str:
        name = _figure_name(svg)
        if name not in self.figures:
            self.figures.add(name)
            write_text(self._folder / _FIGURES / name, svg, self._privacy)
        return f"{_FIGURES}/{name}"


def _figure_name(svg: str) -> str:
    """By its contents, so that it can be told from any other file."""
    return f"{value_digest(svg)[:20]}.svg"


def _as_text(value: object) -> object:
    """What a macro has made is a page's own markup already."""
    if hasattr(value, "__html__"):
        return value
    return "" if value is None else "\n".join(printable_lines(str(value)))


@functools.cache  # a suite writes its page up to three times
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        finalize=_as_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("page.html.jinja")


def write(summary: Summary, path: Path, privacy: Privacy) -> None:
    page = _Page(summary, path.parent, privacy)
    write_text(path.with_name(STYLESHEET), Path(__file__).with_name(STYLESHEET).read_text())
    with atomic_file(path, privacy) as stream:
        helpers = {module.__name__.rpartition(".")[2]: module for module in _HELPERS}
        parts = _template().generate(page=page, summary=summary, **helpers)
        stream.writelines(part.encode() for part in parts)
        if not summary.has_results:
            stream.write(b"\n" + recognition.NO_RESULTS)
    if summary.has_results and summary.is_finished:  # until then, a page that was set aside needs its figures
        for old in (old for old in path.with_name(_FIGURES).glob("*.svg") if old.name not in page.figures):
            with contextlib.suppress(OSError):
                if old.name == _figure_name(old.read_text("utf-8", "replace")):
                    old.unlink()
