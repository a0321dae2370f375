"""The results of many checks: what results.json holds."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from checkmodel.values.results import Margin, Notice, Result, SideSummary, from_plain, to_plain
from checkmodel.values.terms import CaseOutcome, ChangeKind, Status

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
    options: str = ""  # its run's


@dataclass(frozen=True)
class Sighting:
    """What a hunt adds to the check that shows a finding."""

    signature: str  # the same for this bug in every hunt
    hits: int  # how many models showed it
    seed: int
    index: int
    idiom: str
    differences: list[str]  # between its model and a sound one


@dataclass(frozen=True)
class HuntTotals:
    """Counts are of models."""

    seed: int
    replay: int | None = None  # the index of the only case that it ran
    seconds: float = 0.0
    finished: bool = False
    models: int = 0  # valid ones, which went to the backends
    compared: int = 0
    on_device: int | None = None  # of those compared; None if no side asks for an accelerator
    quantised: int | None = None  # of those, with a product in 8 bits; None if the accelerator has none
    unsupported: int = 0
    rejected: int = 0  # by the reference
    invalid: int = 0  # so never run
    first_finding: float | None = None  # after how many seconds
    dismissed: dict[str, int] = field(default_factory=dict)  # alarms that were no findings, by cause
    unsettled: list[int] = field(default_factory=list)  # the indices of alarms that may be bugs, and are no findings
    avoided: list[str] = field(default_factory=list)  # what a side does not support
    obstacle: str = ""  # what kept a model from being compared, for a hunt that compared none
    reference: SideSummary | None = None
    test: SideSummary | None = None
    warnings: list[Notice] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)  # that its sides are the ones that the user means


@dataclass(frozen=True)
class Record:
    label: Label
    result: Result
    sighting: Sighting | None = None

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
        sighting = to_plain(self.sighting) if self.sighting else {}
        return {**to_plain(self.label), "expected": self.expected, **sighting, **self.result.to_json()}

    @staticmethod
    def from_json(data: Any) -> Record:
        label = from_plain(Label, data)
        if label.outcome not in OUTCOMES:
            raise ValueError(f"{label.outcome!r} is not an outcome")
        return Record(label, from_plain(Result, data), from_plain(Sighting, data) if "signature" in data else None)

    @staticmethod
    def of_check(result: Result) -> Record:
        name, side = result.model or "compare", result.test
        flags = " ".join([side.backend, *side.flags]) if side else ""
        outcome: CaseOutcome = "passed" if result.passed else "failed"
        arch = side.arch if side else ""
        column = f"{result.test_model} on {flags}" if result.test_model and flags else flags
        return Record(Label(f"{name} [{flags}]" if flags else name, outcome, "check", arch, arch, name, column), result)


@dataclass(frozen=True)
class Run:
    """One `checkmodel suite` or `checkmodel hunt` command."""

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
    hunt: HuntTotals | None = None
    started: str | None = None  # as for a check
    checkmodel_version: str | None = None
    options: str = ""  # those of the command that choose backends and hosts

    @property
    def title(self) -> str:
        return f"{self.suite} on {self.host_arch}" + (f" with {self.options}" if self.options else "")

    def is_like(self, other: Run | Label | Trend) -> bool:
        """Whether that is of the same suite on the same sides."""
        return (self.suite, self.host_arch, self.options) == (other.suite, other.host_arch, other.options)


@dataclass(frozen=True)
class Change:
    kind: ChangeKind
    name: str
    arch: str
    detail: str


@dataclass(frozen=True)
class Point:
    """One run of a case."""

    started: str
    status: Status
    versions: str  # of its compilers and runtimes
    margins: list[Margin]


@dataclass(frozen=True)
class Trend:
    """A case over several runs. Two are equal if they are of the same case."""

    suite: str
    host_arch: str
    name: str
    column: str
    options: str
    command: str | None  # of a check on its own
    points: list[Point] = field(default_factory=list, compare=False)  # the oldest first


@dataclass(frozen=True)
class Summary:
    records: Iterable[Record]  # may be read several times
    runs: list[Run] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # why the whole is not green, whatever its cases say
    changes: list[Change] | None = None  # against --baseline
    known_changes: list[Change] | None = None
    notes: list[str] = field(default_factory=list)
    trends: list[Trend] = field(default_factory=list)

    @property
    def has_results(self) -> bool:
        """Unlike one that only says why there are none."""
        return any(not run.stopped for run in self.runs) or any(own.result.status != "error" for own in self.records)

    @property
    def is_finished(self) -> bool:
        return all(run.hunt.finished if run.hunt else not (run.stopped or run.not_run) for run in self.runs)

    @property
    def hunts(self) -> list[HuntTotals]:
        return [run.hunt for run in self.runs if run.hunt]

    @property
    def is_of_hunts(self) -> bool:
        """And of nothing else, so that every record is a finding."""
        return 0 < len(self.hunts) == len(self.runs) and all(record.sighting for record in self.records)

    @property
    def left_out(self) -> list[str]:
        return list(dict.fromkeys(note for run in self.runs for note in run.left_out))
