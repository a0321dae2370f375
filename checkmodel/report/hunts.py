"""The words and lines that report a hunt."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from checkmodel.report import diagnoses, sides, terminal
from checkmodel.report.terminal import Line
from checkmodel.values.records import HuntTotals, Record, Summary
from checkmodel.values.results import Culprit
from checkmodel.values.text import count, listing

SILENT, LOSS = "silently wrong", "loss by design"
SYMPTOMS = (SILENT, "memory", "crash", "hang", "error", LOSS)  # the worst first
COLUMNS = ("symptom", "signature", "hits", "nodes", "what sets it off")
_MOST_REPEATED = 3
_COLOURS = {"FOUND": "red", "INCONCLUSIVE": "yellow", "OK": "green"}


def culprit_of(record: Record) -> Culprit:
    assert record.result.diagnosis
    return record.result.diagnosis.culprits[0]


def symptom_of(record: Record) -> str:
    if failure := record.result.failure:
        return "hang" if failure.symptom == "timeout" else failure.symptom
    return LOSS if culprit_of(record).kind == "precision-loss" else SILENT


def origin(idiom: str) -> str:
    return f"made from the idiom {idiom}"


def row_of(record: Record) -> list[str]:
    assert record.sighting
    symptom = symptom_of(record) + (", known" if record.label.known else "")
    operators, differences = listing(culprit_of(record).operators, 4), "; ".join(record.sighting.differences)
    return [symptom, record.sighting.signature, f"{record.sighting.hits:,}", operators, differences or "-"]


def tally(records: Iterable[Record]) -> str:
    records = list(records)
    symptoms = Counter(map(symptom_of, records))
    bugs = [record for record in records if symptom_of(record) != LOSS]
    passes = {record.label.name.partition(": ")[0] for record in bugs if culprit_of(record).passes}
    text = count(len(bugs), "finding") if bugs else "no findings"
    text += f" in {len(passes)} pass{'' if len(passes) == 1 else 'es'}" if passes else ""
    text += f", {symptoms[SILENT]} of them {SILENT}" if bugs else ""
    known = sum(bool(record.label.known) for record in bugs)
    text += f"; {known} known" if known else ""
    return text + (f"; {symptoms[LOSS]} more with {LOSS}" if symptoms[LOSS] else "")


def facts(hunt: HuntTotals) -> list[tuple[str, str]]:
    left = {"unsupported": hunt.unsupported, "not run by the reference": hunt.rejected}
    models = [f"{hunt.compared:,} of {hunt.models:,} compared in {hunt.seconds:.0f} s"]
    models += [] if hunt.on_device is None else [f"{hunt.on_device:,} with a node on the accelerator"]
    models += [] if hunt.quantised is None else [f"{hunt.quantised:,} with a product in 8 bits"]
    models += [f"{number:,} {why}" for why, number in left.items() if number]
    rows = [("models", "; ".join(models)), ("avoided", listing(hunt.avoided, 8))]
    rows += [("dismissed", f"{count(number, 'alarm')}: {cause}") for cause, number in hunt.dismissed.items()]
    return [row for row in rows if row[1]]


def setting(hunt: HuntTotals) -> list[tuple[str, str]]:
    both = (("reference", hunt.reference), ("test", hunt.test))
    return [*((role, sides.text(side)) for role, side in both if side), ("seed", str(hunt.seed))]


def all_facts(hunt: HuntTotals) -> list[tuple[str, str]]:
    return [*setting(hunt), *facts(hunt), *(("warning", notice.message) for notice in hunt.warnings)]


def opening(hunt: HuntTotals) -> list[Line]:
    lines: list[Line] = [("", line) for line in terminal.table(setting(hunt))]
    return [*lines, *terminal.warning_lines(hunt.warnings), ("", "")]


def finding_line(record: Record, seconds: float) -> Line:
    symptom, signature, *_ = row_of(record)
    return "" if record.expected else "red", f"[{seconds:.0f} s] {symptom}: {signature}"


def verdict(summary: Summary) -> str:
    records = list(summary.records)
    word = "FOUND" if not all(own.expected for own in records) else "INCONCLUSIVE" if summary.problems else "OK"
    both = [side for hunt in summary.hunts for side in (hunt.reference, hunt.test) if side]
    realism = sorted({side.realism for side in both if not side.device} - {"hardware"})
    caveats = [f"under {' and '.join(realism)}"] * bool(realism) + [*filter(None, map(sides.whereabouts, both))]
    return f"{word}: {tally(records)}" + (f" ({'; '.join(dict.fromkeys(caveats))})" if caveats else "")


def closing(summary: Summary, out: Path) -> list[Line]:
    """The worst news and the verdict come last, for whoever sees only the end of a log."""
    numbered, (hunt,), last_word = list(enumerate(summary.records, 1)), summary.hunts, verdict(summary)
    are_few, news = len(numbered) <= _MOST_REPEATED, [entry for entry in numbered if not entry[1].expected]
    return [
        *_findings([] if are_few else numbered),
        ("", ""),
        *(("", line) for line in terminal.table(facts(hunt))),
        *terminal.warning_lines(hunt.warnings),
        *(("yellow", note) for note in summary.notes),
        *(_findings(numbered) if are_few else _worst(news)),
        *[("", "")] * bool(numbered),
        *(("red", problem) for problem in summary.problems),
        (_COLOURS[last_word.partition(":")[0]], last_word),
        ("", f"Report: {out / 'index.html'}"),
    ]


def _title(number: int, record: Record) -> Line:
    symptom, signature, *_ = row_of(record)
    return "" if record.expected else "red", f"{number}. {symptom}: {signature}"


def _findings(numbered: Sequence[tuple[int, Record]]) -> Iterator[Line]:
    for number, record in numbered:
        *_, hits, _, differences = row_of(record)
        yield "", ""
        yield _title(number, record)
        rows = [("kind", culprit_of(record).kind), ("set off by", differences), ("hits", hits)]
        rows += diagnoses.answer(culprit_of(record))
        yield from (("", line) for line in terminal.table([row for row in rows if row[1] not in ("", "-")], "   "))
        yield from (("", f"   {title}: {text}") for title, text in diagnoses.remedies(record.result.diagnosis))


def _worst(news: Sequence[tuple[int, Record]]) -> Iterator[Line]:
    if news:
        yield "", ""
        yield "bold", f"The worst of {count(len(news), 'new finding')}:"
    for number, record in news[:_MOST_REPEATED]:
        yield _title(number, record)
        yield "", f"   {diagnoses.in_one_line(culprit_of(record))}"
        yield from (("", f"   {title}: {text}") for title, text in diagnoses.remedies(record.result.diagnosis))
