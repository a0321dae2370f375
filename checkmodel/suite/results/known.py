"""The file of --known: how each case is known to end, by suite and architecture."""

from __future__ import annotations

import dataclasses
import json
import math
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from checkmodel.suite.results.changes import GROWTH, change_of, has_turned_silent
from checkmodel.system.files import locked, write_text
from checkmodel.values.endings import Ending, Extent, ending_of
from checkmodel.values.errors import UsageError
from checkmodel.values.records import Change, Record, Run
from checkmodel.values.results import from_plain
from checkmodel.values.terms import EXIT_CODES
from checkmodel.values.text import suggestion

_FORMAT = 1
_OUTCOMES = (*EXIT_CODES, "unsupported", "skipped")
_UNBOUNDED = "unbounded"  # JSON has no infinity
_MENDED = "the file of --known has it as failing, until --update-known records that it was mended"

Sections = dict[tuple[str, str], dict[str, Ending]]  # by suite and the host's architecture, then by case


class KnownFile(NamedTuple):
    path: Path
    update: bool


class Known:
    def __init__(self, file: KnownFile) -> None:
        self.path, self.updating = file
        if not self.updating and not self.path.exists():
            raise UsageError(f"--known {self.path} does not exist; --update-known writes it")
        self._sections = _read(self.path)

    def ending(self, key: tuple[str, str, str]) -> Ending | None:
        return self._sections.get(key[:2], {}).get(key[2])

    def judged(self, record: Record) -> Record:
        """With the label that says whether the file has foreseen it. What is being recorded counts as foreseen."""
        record, before = unjudged(record), self.ending(record.key)
        change = change_of(record, before)
        if ending_of(record.result).outcome == "error":  # it never ran, so there is nothing to know
            return _labelled(record, known=False)
        if self.updating:
            return _labelled(record, known=True)
        if change is None:
            return _labelled(record, known=None if before is None else True)
        if change.kind != "mended":
            return _labelled(record, known=False)
        if record.sighting or (before and before.unsteady):
            return _labelled(record, known=True)
        # Were this green, the case could break again unseen.
        return _labelled(record, known=False, outcome="unexpected-pass", reason=record.label.reason or _MENDED)

    def may_be_chance(self, record: Record) -> bool:
        """Whether it is a known failure that has changed, as one that reads uninitialised memory does by itself."""
        change, failure = change_of(record, self.ending(record.key)), record.result.failure
        is_slow = failure is not None and failure.symptom == "timeout"
        is_final = self.updating or is_slow or record.result.status == "error"
        return bool(change and change.kind in ("fails-differently", "error-grew") and not is_final)

    def absent(self, run: Run, is_missing: Callable[[str], bool]) -> list[str]:
        """The known cases of this run's suite and architecture that it should have had."""
        return list(filter(is_missing, self._sections.get((run.suite, run.host_arch), ())))

    def changes(self, records: Iterable[Record], runs: Iterable[Run]) -> Iterator[Change]:
        for record in records:
            is_first_recording = self.updating and record.key[:2] not in self._sections
            if not is_first_recording and (change := change_of(record, self.ending(record.key))):
                yield change
        yield from (Change("gone", name, run.host_arch, "") for run in runs for name in run.gone)

    def notes(self, runs: Iterable[Run], every_section: bool = False) -> list[str]:
        """What the file and the runs do not have in common."""
        ran = dict.fromkeys((run.suite, run.host_arch) for run in runs)
        notes = [
            f"{self.path} has nothing on {suite} on {arch}, so every failure there is new"
            for suite, arch in ran
            if (suite, arch) not in self._sections and not self.updating
        ]
        others = [key for key in self._sections if every_section and key not in ran]
        return notes + [
            f"{self.path} also knows {suite} on {arch}, which has no results here" for suite, arch in others
        ]

    def update(self, records: Iterable[Record], runs: Iterable[Run]) -> None:
        """Only what these runs cover changes. Shards and architectures may update one file at the same time."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with locked(self.path.parent):
            sections = _read(self.path)
            for run in runs:
                if run.hunt:  # which may have found nothing
                    sections.setdefault((run.suite, run.host_arch), {})
                for name in run.gone:
                    sections.get((run.suite, run.host_arch), {}).pop(name, None)
            # --rerun-failed also carries results that this command did not run, and leaves them unjudged.
            for record in (record for record in records if record.label.known):
                cases, now = sections.setdefault(record.key[:2], {}), ending_of(record.result)
                before = cases.get(record.label.name)
                if record.sighting:
                    if before is None or has_turned_silent(before, now):
                        cases[record.label.name] = Ending(now.outcome)
                elif before is None or not (before.unsteady or _only_wavers(now, before)):
                    cases[record.label.name] = now
            write_text(self.path, _text(sections))


def unjudged(record: Record) -> Record:
    """As it would be without a known file."""
    if record.label.reason == _MENDED:
        return _labelled(record, known=None, outcome="passed", reason=None)
    return _labelled(record, known=None)


def _labelled(record: Record, **changes: Any) -> Record:
    return dataclasses.replace(record, label=dataclasses.replace(record.label, **changes))


def _only_wavers(now: Ending, before: Ending) -> bool:
    """Such a change must not show up in every commit."""
    if now.tight != before.tight:
        return False
    return now.is_like(before) and not now.growth_since(before, GROWTH) and not before.growth_since(now, GROWTH)


def _entry(record: Ending | Extent) -> dict[str, Any]:
    entry = {key: value for key, value in vars(record).items() if value not in (None, "", {}) and value is not False}
    return {key: _UNBOUNDED if value == math.inf else value for key, value in entry.items()}


def _text(sections: Sections) -> str:
    """JSON with one case on each line."""

    def block(members: dict[str, str], depth: int) -> str:
        lines = [f"{'  ' * depth}{json.dumps(key)}: {members[key]}" for key in sorted(members)]
        return "{\n" + ",\n".join(lines) + f"\n{'  ' * (depth - 1)}}}" if lines else "{}"

    suites: dict[str, dict[str, str]] = {}
    for (suite, arch), cases in sections.items():
        entries = {name: json.dumps(ending, default=_entry) for name, ending in cases.items()}
        suites.setdefault(suite, {})[arch] = block(entries, 4)
    by_suite = {suite: block(architectures, 3) for suite, architectures in suites.items()}
    return block({"format": str(_FORMAT), "suites": block(by_suite, 2)}, 1) + "\n"


def _read(path: Path) -> Sections:
    if not os.path.lexists(path) or not (contents := path.read_bytes()).strip():
        return {}
    try:
        data = json.loads(contents, object_pairs_hook=_without_repeats)
        if not isinstance(_mapping(data, "the file")["format"], int):
            raise TypeError(f"its format is {data['format']!r}, and not a whole number")
        if data["format"] > _FORMAT:
            raise ValueError(f"its format {data['format']} needs a newer checkmodel")
        if "suites" in data and (others := data.keys() - {"format", "suites"}):  # which an update would drop
            raise ValueError(f"it has the unknown key {min(others)!r}")
        return {
            (suite, arch): {name: _ending(name, entry) for name, entry in _mapping(cases, arch).items()}
            for suite, architectures in _mapping(data["suites"], "suites").items()
            for arch, cases in _mapping(architectures, suite).items()
        }
    except json.JSONDecodeError as error:
        cause = "a merge conflict" if b"\n<<<<<<< " in contents else error.msg
        raise UsageError(f"--known {path}:{error.lineno}: not valid JSON: {cause}") from None
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else str(error)
        raise UsageError(f"--known {path} is not a file of known results: {cause}") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for key, value in pairs:
        if key in members:
            raise ValueError(f"{key!r} stands twice")
        members[key] = value
    return members


def _mapping(value: Any, what: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise TypeError(f"{what} is not a mapping")
    return value


def _members(entry: Any, kind: type[Ending | Extent], name: str) -> dict[str, Any]:
    keys = [field.name for field in dataclasses.fields(kind)]
    if unknown := _mapping(entry, name).keys() - set(keys):
        raise ValueError(f"{name} has the unknown key {min(unknown)!r}{suggestion(min(unknown), keys)}")
    return dict(entry)


def _ending(name: str, entry: Any) -> Ending:
    members = _members(entry, Ending, name)
    if (outcome := members["outcome"]) not in _OUTCOMES:
        raise ValueError(f"{name} has the unknown outcome {outcome!r}{suggestion(str(outcome), _OUTCOMES)}")
    try:
        outputs = _mapping(members.pop("outputs", {}), "outputs")
        extents = {output: _extent(output, figures) for output, figures in outputs.items()}
        return dataclasses.replace(from_plain(Ending, members), outputs=extents)
    except (TypeError, ValueError) as error:
        raise ValueError(f"in {name}, {error}") from None


def _extent(output: str, entry: Any) -> Extent:
    figures = _members(entry, Extent, output)
    return from_plain(Extent, figures | ({"error": math.inf} if figures.get("error") == _UNBOUNDED else {}))
