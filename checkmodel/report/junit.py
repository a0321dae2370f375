"""JUnit XML, as Jenkins's plug-in reads it."""

from __future__ import annotations

from collections import Counter
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

from checkmodel.report import recognition, terminal, words
from checkmodel.system.files import atomic_file
from checkmodel.system.privacy import Privacy
from checkmodel.values.records import Record, Summary
from checkmodel.values.text import printable


def _element_name(record: Record) -> str | None:
    if record.result.passed and record.expected:
        return None
    if record.expected:
        return "skipped"
    return "error" if record.result.status in ("error", "reference-failed") else "failure"


def _undotted(text: str) -> str:
    # Jenkins splits a class name at its last dot, and the part before it is the package.
    return printable(text).replace(".", "_") or "_"


def _test_case(record: Record) -> Element:
    label, result = record.label, record.result
    package = "-".join(filter(None, [label.suite, label.arch]))
    classname = f"{_undotted(package)}.{_undotted(label.row)}"
    case = Element("testcase", name=printable(label.name), classname=classname, time=f"{result.seconds:.3f}")
    report = "" if label.outcome == "skipped" else terminal.render(result, brief=True)
    if name := _element_name(record):
        message = printable(words.record_headline(record))
        SubElement(case, name, type=words.record_status(record), message=message).text = report
    else:
        SubElement(case, "system-out").text = report
    return case


def write(summary: Summary, path: Path, privacy: Privacy) -> None:
    counts: Counter[str | None] = Counter({"error": len(summary.problems)})
    seconds = 0.0
    for record in summary.records:
        counts[_element_name(record)] += 1
        seconds += record.result.seconds
    totals = f'tests="{counts.total()}" failures="{counts["failure"]}" errors="{counts["error"]}" time="{seconds:.3f}"'
    with atomic_file(path, privacy) as stream:
        stream.write(f'<?xml version="1.0" encoding="UTF-8"?>\n<testsuites {totals}>\n'.encode())
        stream.write(f'<testsuite name="checkmodel" {totals} skipped="{counts["skipped"]}">\n'.encode())
        for position, problem in enumerate(summary.problems, 1):
            case = Element("testcase", name=f"incomplete run {position}", classname="checkmodel.run")
            SubElement(case, "error", type="incomplete", message=printable(problem))
            stream.write(tostring(case, encoding="unicode").encode() + b"\n")
        for record in summary.records:
            stream.write(tostring(_test_case(record), encoding="unicode").encode() + b"\n")
        stream.write(b"</testsuite>\n</testsuites>\n")
        if not summary.has_results:
            stream.write(recognition.NO_RESULTS)
