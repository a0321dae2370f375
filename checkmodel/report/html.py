"""The HTML report: one page, a stylesheet, and SVG files."""

from __future__ import annotations

import contextlib
import functools
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from checkmodel.report import figures, hunts, recognition, samples, steps, words
from checkmodel.system.files import atomic_file, value_digest, write_text
from checkmodel.system.privacy import Privacy
from checkmodel.values.case import STYLESHEET
from checkmodel.values.records import Record, Summary
from checkmodel.values.text import printable_lines

_FIGURES = "checkmodel-figures"
_MOST_DETAILED = 500


class _Cell(NamedTuple):
    status: str
    tone: str
    note: str
    title: str
    anchor: str | None


def _tone(record: Record) -> str:
    return "bad" if not record.expected else "good" if record.result.passed else "quiet"


def _cell(record: Record, anchor: str | None) -> _Cell:
    result = record.result
    figures = (*(output.max_abs for output in result.outputs), *(step.max_abs for step in result.steps))
    errors = [error for error in figures if error is not None]
    sides = [side for side in (record.result.reference, record.result.test) if side]
    notes = [words.number(max(errors))] if errors else []
    measures = sorted(record.result.measures, key=lambda measure: measure.passed)
    notes += [f"{measure.name} {samples.value_text(measure)}" for measure in measures[:2]]
    notes += [words.placement(side) for side in sides if side.simulated or (side.accelerator and errors)]
    return _Cell(words.record_status(record), _tone(record), " · ".join(notes), words.record_headline(record), anchor)


class _Page:
    def __init__(self, summary: Summary, folder: Path, privacy: Privacy) -> None:
        self._summary, self._folder, self._privacy = summary, folder, privacy
        self.figures: set[str] = set()
        self.outcomes: Counter[str] = Counter()
        self.columns: dict[str, dict[str, None]] = defaultdict(dict)
        self.anchors: dict[int, str] = {}
        grid: dict[str, dict[tuple[str, str], list[_Cell]]] = defaultdict(lambda: defaultdict(list))
        alone = len(summary.hunts) == len(summary.runs)  # a check's one result, or findings: all are shown
        self.is_hunt = alone and bool(summary.runs)
        emulated, self.unexpected = set(), 0
        for position, record in enumerate(summary.records):
            self.outcomes[words.tally_word(record)] += 1
            self.unexpected += not record.expected
            if (alone or not record.expected) and len(self.anchors) < _MOST_DETAILED:
                self.anchors[position] = f"case-{position}"
            if record.result.test and record.result.test.emulated:
                emulated.add((record.label.arch, record.label.column))
            self.columns[record.label.arch][record.label.column] = None
            grid[record.label.row][record.label.arch, record.label.column].append(
                _cell(record, self.anchors.get(position))
            )
        self.emulated = emulated
        self.rows = sorted(
            grid.items(),
            key=lambda row: all(cell.tone != "bad" for cells in row[1].values() for cell in cells),
        )

    def details(self) -> Iterator[tuple[str, Record, str]]:
        for position, record in enumerate(self._summary.records):
            if position in self.anchors:
                yield self.anchors[position], record, _tone(record)

    def figure(self, svg: str) -> str:
        name = _figure_name(svg)
        if name not in self.figures:
            self.figures.add(name)
            write_text(self._folder / _FIGURES / name, svg, self._privacy)
        return f"{_FIGURES}/{name}"


def _figure_name(svg: str) -> str:
    """By its contents, so that it can be told from any other file."""
    return f"{value_digest(svg)[:20]}.svg"


def _as_text(value: Any) -> str:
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
        parts = _template().generate(
            page=page, summary=summary, words=words, figures=figures, hunts=hunts, samples=samples, steps=steps
        )
        stream.writelines(part.encode() for part in parts)
        if not summary.has_results:
            stream.write(b"\n" + recognition.NO_RESULTS)
    if summary.has_results and summary.is_finished:  # until then, a page that was set aside needs its figures
        for old in (old for old in path.with_name(_FIGURES).glob("*.svg") if old.name not in page.figures):
            with contextlib.suppress(OSError):
                if old.name == _figure_name(old.read_text("utf-8", "replace")):
                    old.unlink()
