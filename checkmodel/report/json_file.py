"""Results as strict JSON."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from checkmodel.system.files import atomic_file
from checkmodel.system.privacy import Privacy
from checkmodel.values.case import RESULTS
from checkmodel.values.errors import UsageError
from checkmodel.values.records import Record, Run, Summary, Trend
from checkmodel.values.results import FORMAT, Result, from_plain, to_plain


def dumps(result: Result) -> str:
    return json.dumps(result.to_json(), indent=2, allow_nan=False) + "\n"


def write_summary(summary: Summary, path: Path, privacy: Privacy) -> None:
    """One case a line, so that memory does not grow with their number."""
    head = {"format": FORMAT, "runs": to_plain(summary.runs), "problems": summary.problems}
    head.update({"hunt": to_plain(summary.hunts[0])} if len(summary.hunts) == 1 else {})
    head.update({} if summary.changes is None else {"changes": to_plain(summary.changes)})
    head.update({} if summary.known_changes is None else {"known_changes": to_plain(summary.known_changes)})
    with atomic_file(path, privacy) as stream:
        stream.write(json.dumps(head)[:-1].encode() + b', "cases": [')
        for position, record in enumerate(summary.records):
            stream.write((b",\n" if position else b"\n") + json.dumps(record.to_json(), allow_nan=False).encode())
        stream.write(b'\n], "trends": [')
        stream.write(",".join(f"\n{json.dumps(to_plain(trend))}" for trend in summary.trends).encode() + b"]}\n")


def results_file(path: Path) -> Path:
    return path / RESULTS if path.is_dir() else path


def read_summary(path: Path) -> tuple[list[Record], list[Run]]:
    stored = read_whole(path)
    return list(stored.records), stored.runs


def read_whole(path: Path) -> Summary:
    """A suite's results.json, the folder that holds it, or a single check's JSON."""
    path = results_file(path)
    try:
        data: Any = json.loads(path.read_bytes())
        if data["format"] > FORMAT:
            raise ValueError(f"its format {data['format']} needs a newer checkmodel")
        runs = [from_plain(Run, run) for run in data.get("runs", [])]
        trends = [from_plain(Trend, trend) for trend in data.get("trends", [])]
        return Summary([_record(case) for case in data.get("cases", [data])], runs, trends=trends)
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise UsageError(f"{path} is not a result of checkmodel: {cause}") from None


def _record(case: Any) -> Record:
    if "outcome" in case:
        return Record.from_json(case)
    check = Record.of_check(from_plain(Result, case))
    return Record.from_json({**check.to_json(), "name": case.get("name", check.label.name)})
