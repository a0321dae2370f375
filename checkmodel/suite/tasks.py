"""One case of a suite, and the selection among them."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from checkmodel.checking import case_files
from checkmodel.system.files import value_digest
from checkmodel.values import options
from checkmodel.values.case import Case
from checkmodel.values.errors import UsageError
from checkmodel.values.records import Label, Record, Run
from checkmodel.values.results import Result, SideSummary
from checkmodel.values.terms import CaseOutcome, Role

Identities = Mapping[Role, str | None]
_BESIDE_THE_VERDICT = ("diagnose", "budget", "reproducer", "timeout", "cache_dir", "no_cache")


class Xfail(NamedTuple):
    """A failure that is expected. Each detail that is given must fit."""

    reason: str
    status: str | None = None
    stage: str | None = None
    symptom: str | None = None
    message: str | None = None  # a part of it
    output: str | None = None  # the only one that may differ

    def misfit(self, result: Result) -> str | None:
        """How this failure is another one."""
        failure, differing = result.failure, {output.name for output in result.outputs if not output.passed}
        fits = {
            "status": self.status == result.status,
            "stage": failure and self.stage == failure.stage,
            "symptom": failure and self.symptom == failure.symptom,
            "message": failure and (self.message or "") in failure.message,
            "output": differing == {self.output},
        }
        return next((f"{key}: {getattr(self, key)}" for key in fits if getattr(self, key) and not fits[key]), None)


@dataclass(frozen=True)
class Task:
    label: Label  # its outcome is "skipped" until it has run
    case: Case
    skip: str | None = None
    xfail: Xfail | None = None
    allow_unsupported: bool = False
    unchanged_if: Identities | None = None  # it need not run if its sides still have these

    @property
    def slug(self) -> str:
        """A folder name of its own."""
        return f"{re.sub(r'[^A-Za-z0-9_]+', '-', self.label.name).strip('-')[-60:]}-{value_digest(self.label.name)[:8]}"

    def defined(self, digest_of: Callable[[Path], str]) -> Task:
        """With its label's `definition`. That stays empty if what the case reads cannot be known."""
        case = self.case
        if case.load_ref_from_numpy or isinstance(case.model, str) or isinstance(case.test_model, str):
            return self  # a script can read anything, and a branch on a hub can move
        try:
            contents = [(file.name, digest_of(file)) for file in case_files.read_by(case)]
        except (UsageError, OSError):
            return self
        asked = replace(case, **{name: getattr(Case, name) for name in _BESIDE_THE_VERDICT})
        digest = value_digest([options.to_arguments(asked), self.xfail, self.allow_unsupported, contents])
        return replace(self, label=replace(self.label, definition=digest[:16]))

    def keeping(self, earlier: Record) -> Task:
        """If that result was as expected and is of this very case, it stands for as long as its compilers do."""
        sides: dict[Role, SideSummary | None] = {"reference": earlier.result.reference, "test": earlier.result.test}
        identities = {role: side.identity for role, side in sides.items() if side and not side.source}
        same_case = self.label.definition and earlier.label.definition == self.label.definition
        is_known = identities and all(identities.values())
        return replace(self, unchanged_if=identities) if earlier.expected and same_case and is_known else self

    def record(self, result: Result) -> Record:
        outcome: CaseOutcome
        reason = self.xfail.reason if self.xfail else None
        if result.failure and result.failure.unsupported and result.status != "inconclusive":
            outcome = "allowed-unsupported" if self.allow_unsupported else "unsupported"
        elif result.passed:
            outcome = "unexpected-pass" if self.xfail else "passed"
        elif self.xfail and (misfit := self.xfail.misfit(result)):
            outcome, reason = "failed", f"{reason}, with {misfit}"
        else:
            outcome = "expected-failure" if self.xfail and result.status in ("mismatch", "test-failed") else "failed"
        arch = result.test.arch if result.test and (result.test.emulated or result.test.host) else self.label.arch
        return Record(replace(self.label, outcome=outcome, reason=reason, arch=arch), result)

    def skipped(self) -> Record:
        return Record(replace(self.label, reason=self.skip), Result("skipped", str(self.case.model), message=self.skip))


def is_selected(name: str, patterns: Sequence[str]) -> bool:
    # Names hold brackets, so only * and ? are wildcards.
    return not patterns or any(fnmatch.fnmatchcase(name, f"*{pattern.replace('[', '[[]')}*") for pattern in patterns)


def in_shard(name: str, shard: int, shards: int) -> bool:
    """By a hash of the name alone, so that adding a case moves no other."""
    return int(value_digest(name), 16) % shards == shard - 1


def belongs_to(name: str, run: Run) -> bool:
    """Whether the run should have had this case. A hunt meets a bug only by chance."""
    return not run.hunt and is_selected(name, run.patterns) and in_shard(name, run.shard, run.shards)
