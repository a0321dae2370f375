"""Telling the reports of every release from other files, by how they begin."""

from __future__ import annotations

import hashlib
import re
from pathlib import Path

NO_RESULTS = b"<!-- no results -->\n"  # ends a page, a summary or an XML file that only says why it has none

_READ_BYTES = 2**20
_TEXT = r'"(?:[^"\\]|\\.)*"'
_BEGINNINGS = (  # a space stands for any white space, or none
    rf'\{{ "format": \d+, "status": "[a-z-]+", "model": {_TEXT}, "test_model": (null|{_TEXT}), "message":',
    rf'\{{ "format": \d+, "runs": \[ (\], "problems":|\{{ "suite": {_TEXT}, "host_arch": {_TEXT}, "shard":)',
    r'<\?xml [^>]*> <testsuites (tests="\d+" failures="\d+" errors="\d+" time="[\d.]+")> '
    r'<testsuite name="checkmodel" \1 skipped="\d+">',
    r'<!DOCTYPE html> <html lang="en"> <head> (<meta [^>]*> )*<title>checkmodel:[^<]*</title> '
    r'<link rel="stylesheet" href="checkmodel\.css">',
    r"body \{ font: 14px/1\.45 system-ui, sans-serif; color: #1d2939;",
)
_JSON_WITHOUT_RESULTS = (
    r'\{ "format": \d+, "status": "error"',
    r'\{ "format": \d+, "runs": \[ \{.*?"stopped": ".*"cases": \[ \]',
)


def is_report(path: Path) -> bool:
    data = _beginning(path)
    return _begins_like(data, _BEGINNINGS) or data == signed(data.partition(b"\n")[2])


def signed(markdown: bytes) -> bytes:
    """People add their own words to a summary. Its digest then no longer fits, and it is theirs."""
    return f"<!-- checkmodel summary {hashlib.sha256(markdown).hexdigest()[:16]} -->\n".encode() + markdown


def holds_results(report: Path) -> bool:
    """Unlike one that only says why it has none."""
    data = _beginning(report)
    return bool(data) and not data.endswith(NO_RESULTS) and not _begins_like(data, _JSON_WITHOUT_RESULTS)


def _beginning(path: Path) -> bytes:
    with path.open("rb") as stream:
        return stream.read(_READ_BYTES)


def _begins_like(data: bytes, patterns: tuple[str, ...]) -> bool:
    return any(re.match(pattern.replace(" ", r"\s*").encode(), data) for pattern in patterns)
