"""The report for a terminal or a CI log."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import TextIO

from checkmodel.report import diagnoses, margins, samples, sides, steps, words
from checkmodel.values.results import Diagnosis, Notice, OutputResult, Result
from checkmodel.values.text import count, listing, printable, printable_lines, shortened

_COLOURS = {"red": "31", "green": "32", "yellow": "33", "dim": "2", "bold": "1"}
_MOST_ROWS, _MOST_DETAILS, _MOST_RANKED, _MOST_STEPS = 20, 5, 8, 12
_MOST_IN_FULL = 2  # culprits after the verdict; more get a line each

Line = tuple[str, str]  # a colour, and text that is not yet made safe


def wants_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def paint(colour: str, text: str, enabled: bool) -> str:
    safe = printable(text).rstrip()
    return f"\x1b[{_COLOURS[colour]}m{safe}\x1b[0m" if enabled and colour and safe else safe


def table(rows: Sequence[Sequence[str]], indent: str = "") -> list[str]:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [indent + "  ".join(map(str.ljust, row, widths)) for row in cells]


def warning_lines(notices: Iterable[Notice]) -> list[Line]:
    return [("yellow", f"warning [{notice.code}]: {notice.message}") for notice in notices]


def render(result: Result, colour: bool = False, brief: bool = False) -> str:
    """`brief` leaves out what a pass would show, apart from its warnings. The verdict and the answer come last."""
    parts = []
    if not (brief and result.passed):
        parts = [_setting(result), _sets(result), _table(result), *_samples(result), *_steps(result), *_details(result)]
    parts.insert(0, [("yellow", f"Private data: {text}") for text in diagnoses.private_data(result)])
    parts.append([("", line) for line in table(words.timing_facts(result))])
    parts.append(warning_lines(result.warnings))
    if result.diagnosis:
        parts.append(list(_grounds(result.diagnosis)))
    tone = "green" if result.passed else "yellow" if result.status == "inconclusive" else "red"
    parts.append([(tone, f"{result.status.upper()}: {words.headline(result)}"), *_answer(result)])
    if advice := words.rounding_advice(result):
        parts[-1].append(("yellow", advice))
    if result.command and not result.passed:
        parts[-1] += [("", "Repeat it with:"), ("", f"  {result.command}")]
    if result.bisect:
        parts[-1].append(("bold", f"For git bisect: {words.BISECT[result.bisect]}"))
    return "\n\n".join("\n".join(paint(*line, colour) for line in part) for part in parts if part)


def _setting(result: Result) -> list[Line]:
    rows = [("model", result.model), ("test model", result.test_model or ""), ("form", result.form or "")]
    for role, side in sides.both(result):
        rows += [(role, sides.text(side)), ("", sides.compiler_text(side))]
    rows.append(("data set", words.data_set_text(result)))
    title, inputs = words.shown_inputs(result)
    rows += [(title, line) for line in table([(item.name, item.type, item.origin) for item in inputs[:_MOST_ROWS]])]
    if len(inputs) > _MOST_ROWS:
        rows.append((title, listing((item.name for item in inputs[_MOST_ROWS:]), 3)))
    rows += [("tolerance", words.tolerance_text(result)), ("used", margins.text(result))]
    rows += [("reached", listing(result.reached, 12)), ("not reached", listing(result.not_reached, 6))]
    rows.append(("ignored", listing(result.ignored_outputs, 8)))
    rows.append(("saved in", result.saved_reference or ""))
    return [("", line) for line in table([row for row in rows if row[1]])]


def _sets(result: Result) -> list[Line]:
    rows = words.set_rows(result)
    rows.sort(key=lambda row: "FAIL" not in row)
    shown = sorted(rows[:_MOST_ROWS], key=lambda row: int(row[0]))
    return _verdicts(words.SET_COLUMNS, shown + rows[_MOST_ROWS:], _MOST_ROWS)


def _table(result: Result) -> list[Line]:
    rows = words.output_rows(result)
    shown, hidden = rows[:_MOST_ROWS], rows[_MOST_ROWS:]
    if not shown:
        return []
    colours = ["dim", *("" if passed else "red" for passed, _ in shown)]
    lines = list(zip(colours, table([words.OUTPUT_COLUMNS, *(cells for _, cells in shown)]), strict=True))
    if hidden:
        failed = sum(not passed for passed, _ in hidden)
        lines.append(("dim", f"and {len(hidden):,} more, of which {failed:,} fail; --json lists all"))
    return lines


def _samples(result: Result) -> Iterator[list[Line]]:
    measures = sorted(samples.measure_rows(result), key=lambda row: "FAIL" not in row)
    columns = slice(None if result.samples else -1)
    yield _verdicts(samples.MEASURE_COLUMNS[columns], [row[columns] for row in measures], _MOST_ROWS)
    yield _verdicts(samples.WORST_COLUMNS, samples.worst_rows(result)[:_MOST_DETAILS], _MOST_DETAILS)
    for spread in samples.telling_spreads(result)[:1]:
        yield [
            ("dim", samples.spread_title(spread)),
            *(("", line) for line in table(samples.spread_rows(spread), "  ")),
        ]


def _steps(result: Result) -> Iterator[list[Line]]:
    rows = steps.rows(result, _MOST_STEPS)
    lines = _verdicts(steps.columns(result), rows, len(rows))
    left_out = len(result.steps) - len(rows)
    yield lines + [("dim", f"and {left_out:,} more between them; --json lists all")] * bool(left_out)
    yield [("", line) for line in table(steps.facts(result))]
    if texts := steps.texts(result):
        yield [
            ("dim", "What each side writes when it is left to itself:"),
            *(("", line) for line in table(texts, "  ")),
        ]


def _verdicts(columns: Sequence[str], rows: Sequence[Sequence[str]], most: int) -> list[Line]:
    colours = ["dim", *("red" if "FAIL" in row else "" for row in rows[:most])]
    lines = list(zip(colours, table([columns, *rows[:most]]), strict=True)) if rows else []
    return lines + ([("dim", f"and {len(rows) - most:,} more; --json lists all")] if rows[most:] else [])


def _details(result: Result) -> Iterator[list[Line]]:
    if result.failure:
        yield [("bold", f"From the {result.failure.side} side's {result.failure.stage} stage:")] + [
            ("", f"  {line}") for line in printable_lines(result.failure.message)
        ]
    yield from (_output_details(result, output) for output in words.detailed_outputs(result)[:_MOST_DETAILS])


def _output_details(result: Result, output: OutputResult) -> list[Line]:
    lines: list[Line] = [("bold", words.output_facts(result, output))]
    rows = [(str(element.index), element.reference, element.test) for element in output.worst]
    return lines + [("", line) for line in table([("worst at", "reference", "test"), *rows], "  ") if rows]


def _grounds(diagnosis: Diagnosis) -> Iterator[Line]:
    yield "bold", f"Diagnosis ({count(diagnosis.runs, 'run')} in {diagnosis.seconds:.1f} s)"
    are_many = len(diagnosis.culprits) > _MOST_IN_FULL
    for number, culprit in enumerate(diagnosis.culprits, 1):
        if facts := [*(diagnoses.answer(culprit) if are_many else ()), *diagnoses.grounds(culprit)]:
            yield "", f"  {number}. {culprit.kind}" + f": {diagnoses.meaning(culprit)}" * are_many
            yield from (("", line) for line in table(facts, "     "))
    ranked = sorted((entry for entry in diagnosis.node_errors if entry.own), key=lambda entry: -(entry.own or 0))
    if ranked:
        yield "", "  The nodes with the largest errors:"
        rows = [
            (
                shortened(entry.node),
                entry.operator,
                *map(diagnoses.node_error, (entry.own, entry.accumulated)),
            )
            for entry in ranked[:_MOST_RANKED]
        ]
        yield from (("", line) for line in table([("node", "operator", "own", "accumulated"), *rows], "     "))
        yield from (("dim", f"     {sentence}") for sentence in diagnoses.NODE_ERRORS)
    yield from (("", f"  Note: {note}") for note in diagnosis.notes)


def _answer(result: Result) -> Iterator[Line]:
    if len(found := diagnoses.culprits(result)) > _MOST_IN_FULL:
        yield from short_answer(result, "  ")
        return
    for number, culprit in enumerate(found, 1):
        yield "red", f"  {number}. {culprit.kind}: {diagnoses.meaning(culprit)}"
        yield from (("", line) for line in table(diagnoses.answer(culprit), "     "))
    yield from _remedies(result, "  ")


def short_answer(result: Result, indent: str) -> Iterator[Line]:
    """A line for each culprit, and what to do about them."""
    found = diagnoses.culprits(result)
    for number, culprit in enumerate(found[:_MOST_DETAILS], 1):
        yield "", f"{indent}{number}. {diagnoses.in_one_line(culprit)}"
    if found[_MOST_DETAILS:]:
        yield "", f"{indent}and {count(len(found) - _MOST_DETAILS, 'more culprit')}"
    yield from _remedies(result, indent)


def _remedies(result: Result, indent: str) -> list[Line]:
    return [("green", f"{indent}{title}: {text}") for title, text in diagnoses.remedies(result.diagnosis)]
