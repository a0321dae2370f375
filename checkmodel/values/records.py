"""The results of many checks: what results.json holds."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from checkmodel.values.results import Result, from_plain, to_plain
from checkmodel.values.terms import CaseOutcome, ChangeKind

# How a case ended, worst first, and whether that was as expected.
OUTCOMES: dict[CaseOutcome, bool] = {
    "failed": False,
    "unexpected-pass": False,
    "unsupported": False,
    "expected-failure": True,
    "allowed-unsupported": True,
    "skipped": True,
    "passed": True,
}


@dataclass(frozen=True)
class Label:
    name: str
    outcome: CaseOutcome
    suite: str = ""
    host_arch: str = ""
    arch: str = ""  # the test side's, which may be emulated
    row: str = ""  # its place in the report's grid
    column: str = ""
    reason: str | None = None  # why it is skipped, or expected to fail
    definition: str = ""  # a digest of what was asked, by which --rerun-failed knows that a result is out of date
    known: bool | None = None  # whether it is no worse than the file of --known records; None if that is silent


@dataclass(frozen=True)
class Record:
    label: Label
    result: Result

    @property
    def expected(self) -> bool:
        return OUTCOMES[self.label.outcome] if self.label.known is None else self.label.known

    @property
    def was_checked(self) -> bool:
        return self.label.outcome not in ("skipped", "allowed-unsupported")

    @property
    def key(self) -> tuple[str, str, str]:
        return self.label.suite, self.label.host_arch, self.label.name

    def to_json(self) -> dict[str, Any]:
        return {**to_plain(self.label), "expected": self.expected, **self.result.to_json()}

    @staticmethod
    def from_json(data: Any) -> Record:
        label = from_plain(Label, data)
        if label.outcome not in OUTCOMES:
            raise ValueError(f"{label.outcome!r} is not an outcome")
        return Record(label, from_plain(Result, data))

    @staticmethod
    def of_check(result: Result) -> Record:
        name, side = result.model or "compare", result.test
        flags = " ".join([side.backend, *side.flags]) if side else ""
        outcome: CaseOutcome = "passed" if result.passed else "failed"
        arch = side.arch if side else ""
        return Record(Label(f"{name} [{flags}]" if flags else name, outcome, "check", arch, arch, name, flags), result)


@dataclass(frozen=True)
class Run:
    """One `checkmodel suite` command."""

    suite: str
    host_arch: str
    shard: int = 1
    shards: int = 1
    selection: str = ""  # a digest of the case names of all shards together
    not_run: list[str] = field(default_factory=list)
    stopped: str | None = None  # why the command ended before it had any results
    left_out: list[str] = field(default_factory=list)  # files among the suite's models that no case reads
    patterns: list[str] = field(default_factory=list)  # of -k
    gone: list[str] = field(default_factory=list)  # cases that the file of --known has, and the suite no longer


@dataclass(frozen=True)
class Change:
    kind: ChangeKind
    name: str
    arch: str
    detail: str


@dataclass(frozen=True)
class Summary:
    records: Iterable[Record]  # may be read several times
    runs: list[Run] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # why the whole is not green, whatever its cases say
    changes: list[Change] | None = None  # against --baseline
    known_changes: list[Change] | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def left_out(self) -> list[str]:
        return list(dict.fromkeys(note for run in self.runs for note in run.left_out))
