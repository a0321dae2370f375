"""A summary for a pull request, in GitHub's Markdown. Whatever may be a user's text stands in a code span."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

from checkmodel.report import diagnoses, hunts, margins, provenance, samples, sides, steps, suites, words
from checkmodel.values.records import Record, Summary
from checkmodel.values.results import Result
from checkmodel.values.text import code_span, count, printable, printable_lines, shortened

MOST_BYTES = 60_000  # GitHub takes 65,536 characters in a comment
_MOST_ROWS, _MOST_FAILURES, _MOST_CULPRITS, _MOST_LINES, _LONGEST_TEXT = 20, 10, 5, 20, 1500
# Words and numbers, of which GitHub makes no markup, link, mention or emoji.
_PLAIN_WORD = re.compile(
    r"\(?([A-Za-z]+(['-][A-Za-z]+)*|[A-Za-z]+[0-9]{1,3}[a-z]{0,2}|≤?[0-9]+([.,:-][0-9]+)*(e[-+][0-9]+)?[%x]?|[-=])\)?[,.;:]?"
)
_LITERAL = ("flags", "pass", "nodes", "inside", "reproducer", "cured by", "reference", "test", "test model")
_CUT = "There is no room here for the rest."


def render(content: Result | Summary, most_bytes: int = MOST_BYTES) -> str:
    """The verdict, and as many whole blocks after it as there is room for."""
    blocks = filter(None, _of_a_check(content) if isinstance(content, Result) else _of_many(content))
    text = next(blocks) + "\n"
    room = most_bytes - len(text.encode()) - len(_CUT) - 2
    for block in blocks:
        if (room := room - len(block.encode()) - 2) < 0:
            return f"{text}\n{_CUT}\n"
        text += f"\n{block}\n"
    return text


def _code(text: str) -> str:
    return code_span(shortened(text, _LONGEST_TEXT)) if text else ""


def _prose(text: str) -> str:
    """For the middle of a line."""
    parts = printable(shortened(text, _LONGEST_TEXT)).split()
    runs = itertools.groupby(parts, key=lambda word: bool(_PLAIN_WORD.fullmatch(word)))
    return " ".join(" ".join(run) if is_plain else _set_off(" ".join(run)) for is_plain, run in runs)


def _set_off(text: str) -> str:
    """Punctuation at its end belongs to the sentence."""
    core = text.rstrip(",;.") or text
    return code_span(core) + text[len(core) :]


def _block(text: str) -> str:
    lines = [shortened(line, 4 * _LONGEST_TEXT) for line in printable_lines(text)]
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES // 2 : -_MOST_LINES // 2] = ["…"]
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", "\n".join(lines))), default=0))
    return "\n".join([f"{fence}text", *lines, fence])


def _facts(facts: Iterable[tuple[str, str]], indent: str = "") -> str:
    """The titles are checkmodel's own."""
    return "\n".join(
        f"{indent}- **{title}:** {_code(text) if title in _LITERAL else _prose(text)}" for title, text in facts if text
    )


def _table(columns: Sequence[str], rows: Sequence[Sequence[str]], title: str = "") -> str:
    """With a title, it is folded away."""
    if not rows:
        return ""
    cells = [columns, ["---"] * len(columns), *([_prose(cell) for cell in row] for row in rows[:_MOST_ROWS])]
    text = "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in cells)
    text += f"\n\nAnd {len(rows) - _MOST_ROWS:,} more." if rows[_MOST_ROWS:] else ""
    return f"<details><summary>{title}</summary>\n\n{text}\n\n</details>" if title else text


def _mark(is_green: bool, is_doubtful: bool = False) -> str:
    return "✅" if is_green else "⚠️" if is_doubtful else "❌"


def _answer(result: Result) -> Iterator[str]:
    if advice := words.rounding_advice(result):
        yield _prose(advice)
    found = diagnoses.culprits(result)
    for number, culprit in enumerate(found[:_MOST_CULPRITS], 1):
        kind = f"{number}. **{_prose(culprit.kind)}**: {_prose(diagnoses.meaning(culprit))}"
        yield f"{kind}\n{_facts([*diagnoses.answer(culprit), *diagnoses.grounds(culprit)], '   ')}"
    if found[_MOST_CULPRITS:]:
        yield f"And {count(len(found) - _MOST_CULPRITS, 'more culprit')}."
    notes = [("Note", note) for note in result.diagnosis.notes[:_MOST_ROWS]] if result.diagnosis else []
    yield _facts([*diagnoses.remedies(result.diagnosis), *notes])
    if result.failure:
        yield _block(result.failure.message)


def _of_a_check(result: Result) -> Iterator[str]:
    mark, model = _mark(result.passed, result.status == "inconclusive"), _code(result.model)
    yield f"### {mark} checkmodel{model and f' ({model})'}: {_prose(result.status.upper())}\n\n" + _facts(
        [("Verdict", words.headline(result))]
    )
    yield from _answer(result)
    yield _facts(
        [
            ("used", margins.text(result)),
            ("test model", result.test_model or ""),
            *((role, sides.text(side)) for role, side in sides.both(result)),
            ("data set", words.data_set_text(result)),
            ("ignored", ", ".join(result.ignored_outputs)),
            *steps.facts(result),
            *words.timing_facts(result),
            *provenance.facts(Summary([Record.of_check(result)])),
            *(("warning", f"{notice.code}: {notice.message}") for notice in result.warnings[:_MOST_ROWS]),
        ]
    )
    yield _table(samples.MEASURE_COLUMNS, sorted(samples.measure_rows(result), key=lambda row: "FAIL" not in row))
    yield _table(words.OUTPUT_COLUMNS, [cells for _, cells in words.output_rows(result)], "Outputs")
    yield _table(words.SET_COLUMNS, sorted(words.set_rows(result), key=lambda row: "FAIL" not in row), "Input sets")
    yield _table(samples.WORST_COLUMNS, samples.worst_rows(result), "The worst samples")
    if result.command and not result.passed:
        yield f"Repeat it with:\n\n{_block(result.command)}"


def _of_many(summary: Summary) -> Iterator[str]:
    is_hunt = summary.is_of_hunts
    verdict = hunts.verdict(summary) if is_hunt else suites.verdict(summary)
    names = ", ".join(dict.fromkeys(run.suite for run in summary.runs))
    mark = _mark(suites.is_green(summary), verdict.startswith("INCONCLUSIVE"))
    yield f"### {mark} checkmodel{names and f' ({_code(names)})'}: {_prose(verdict)}"
    yield _facts(("problem", problem) for problem in summary.problems[:_MOST_ROWS])
    shown, more = suites.most_telling(summary.records, _MOST_FAILURES + _MOST_ROWS)
    for record in shown[:_MOST_FAILURES]:
        yield from _failure(record)
    if others := [(own.label.name, own.label.arch, words.record_headline(own)) for own in shown[_MOST_FAILURES:]]:
        yield f"#### Also not as expected\n\n{_table(('case', 'architecture', 'verdict'), others)}"
    yield f"And {more:,} more that did not end as expected; results.json has all." if more else ""
    for title, changes in words.comparisons(summary):
        rows = [(own.kind, own.name, own.arch, own.detail) for own in changes]
        yield f"#### {title}\n\n{_table(('change', 'case', 'architecture', 'detail'), rows) or 'Nothing has changed.'}"
    courses = [course for course in margins.courses(summary.trends) if not course.is_flat]
    yield _facts([("rising", f"{own.title}, {own.rise}") for own in courses if own.is_rising][:_MOST_ROWS])
    yield "#### The run\n\n" + _facts(
        [
            *(fact for hunt in summary.hunts[:_MOST_CULPRITS] for fact in hunts.all_facts(hunt)),
            *provenance.facts(summary),
            ("cases with warnings", suites.warning_counts(summary)),
            *(("note", note) for note in summary.notes[:_MOST_ROWS]),
            *(("left out", note) for note in summary.left_out[:_MOST_ROWS]),
        ]
    )
    nearest = [
        (own.label.name, own.label.arch, str(share), "; ".join(words.caveats(own.result)) or "-")
        for share, own in margins.nearest_to_failing(summary.records, _MOST_ROWS)
    ]
    yield _table(("case", "architecture", "tolerance used", "where"), nearest, "The passes that are nearest to failing")
    yield _table(margins.TREND_COLUMNS, [course.row for course in courses], "Tolerance used over time")
    if is_hunt:
        rows_of_findings = [hunts.row_of(record) for record in summary.records if record.expected]
        yield _table(hunts.COLUMNS, rows_of_findings, "Findings that are no news")


def _failure(record: Record) -> Iterator[str]:
    status = hunts.symptom_of(record) if record.sighting else words.record_status(record)
    arch = f" on {_prose(record.label.arch)}" if record.label.arch else ""
    facts = [("Verdict", words.record_headline(record))]
    facts += [("set off by", "; ".join(record.sighting.differences))] if record.sighting else []
    facts += [(role, sides.text(side)) for role, side in sides.both(record.result) if not record.sighting]
    yield f"#### {_prose(status)}: {_code(record.label.name)}{arch}\n\n{_facts(facts)}"
    yield from _answer(record.result)
    yield _block(record.result.command) if record.result.command else ""
