"""The words and lines that report a hunt."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from checkmodel.report import terminal, words
from checkmodel.report.terminal import Line
from checkmodel.values.records import HuntTotals, Record, Summary
from checkmodel.values.results import Culprit
from checkmodel.values.text import count, listing

SILENT, LOSS = "silently wrong", "loss by design"
SYMPTOMS = (SILENT, "memory", "crash", "hang", "error", LOSS)  # the worst first
COLUMNS = ("symptom", "signature", "hits", "nodes", "what sets it off")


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


def sides(hunt: HuntTotals) -> list[tuple[str, str]]:
    both = (("reference", hunt.reference), ("test", hunt.test))
    return [*((role, words.side_text(side)) for role, side in both if side), ("seed", str(hunt.seed))]


def opening(hunt: HuntTotals) -> list[Line]:
    lines: list[Line] = [("", line) for line in terminal.table(sides(hunt))]
    return [*lines, *terminal.warning_lines(hunt.warnings), ("", "")]


def finding_line(record: Record, seconds: float) -> Line:
    symptom, signature, *_ = row_of(record)
    return "" if record.expected else "red", f"[{seconds:.0f} s] {symptom}: {signature}"


def closing(summary: Summary, out: Path) -> list[Line]:
    records, (hunt,) = list(summary.records), summary.hunts
    is_red = not all(record.expected for record in records)
    colour, word = ("red", "FOUND") if is_red else ("yellow", "INCONCLUSIVE") if summary.problems else ("green", "OK")
    realism = {side.realism for side in (hunt.reference, hunt.test) if side} - {"hardware"}
    verdict = f"{word}: {tally(records)}" + (f" (under {' and '.join(sorted(realism))})" if realism else "")
    return [
        *_findings(records),
        ("", ""),
        *(("", line) for line in terminal.table(facts(hunt))),
        *terminal.warning_lines(hunt.warnings),
        *(("yellow", note) for note in summary.notes),
        *(("red", problem) for problem in summary.problems),
        (colour, verdict),
        ("", f"Report: {out / 'index.html'}"),
    ]


def _findings(records: list[Record]) -> Iterator[Line]:
    for number, record in enumerate(records, 1):
        symptom, signature, hits, operators, differences = row_of(record)
        yield "", ""
        yield "" if record.expected else "red", f"{number}. {symptom}: {signature}"
        rows = [("nodes", operators), ("set off by", differences), ("hits", hits)]
        rows.append(("reproducer", f"{culprit_of(record).reproducer}/run.sh"))
        yield from (("", line) for line in terminal.table([row for row in rows if row[1] not in ("", "-")], "   "))
