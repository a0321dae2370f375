"""What has changed in a case since an earlier run. --known and --baseline both ask here."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from checkmodel.report import words
from checkmodel.suite.tasks import belongs_to
from checkmodel.values.endings import Ending, comparable_with, ending_of, in_released_sets, is_tight
from checkmodel.values.records import OUTCOMES, Change, Record, Run
from checkmodel.values.results import Result
from checkmodel.values.terms import ChangeKind

GROWTH = 2.0
_NEWLY: dict[str, ChangeKind] = {"unsupported": "newly-unsupported", "skipped": "newly-skipped"}


def change_of(record: Record, before: Ending | None) -> Change | None:
    """Apart from a mended case, each change is for the worse. `before` is None for a case that is new."""
    label, now = record.label, ending_of(record.result)

    def change(kind: ChangeKind, detail: str) -> Change:
        return Change(kind, label.name, label.arch, detail)

    newly = change(_NEWLY.get(now.outcome, "newly-failing"), words.record_headline(record))
    if before is None or before.outcome == "skipped":
        return None if OUTCOMES[label.outcome] or now.outcome == "pass" else newly
    if now.outcome == "pass":
        return None if before.outcome == "pass" else change("mended", f"it was {before}")
    # A finding's name is its signature, and another model may show the same bug in another way.
    may_vary = before.unsteady or (record.sighting and not has_turned_silent(before, now))
    if may_vary and now.outcome not in ("error", "skipped"):
        return None
    if before.outcome == "pass" or now.outcome == "skipped":
        return newly
    if not (now := comparable_with(before, record.result)).is_like(before):
        return change("fails-differently", f"it was {before}, and is now {now}")
    growth = now.growth_since(before, GROWTH)
    return change("error-grew", growth) if growth else None


def has_turned_silent(before: Ending, now: Ending) -> bool:
    """Whether what failed to run now gives a wrong answer, which nobody would notice."""
    return now.outcome == "mismatch" != before.outcome and not before.unsteady


def against_baseline(before: Sequence[Record], after: Sequence[Record], runs: Sequence[Run]) -> Iterator[Change]:
    earlier = {record.key: record for record in before}
    # A suite file may have been renamed since.
    by_name = {record.key[1:]: record for record in before}
    for record in after:
        old = earlier.get(record.key) or by_name.get(record.key[1:])
        change = change_of(record, ending_of(old.result) if old else None)
        if (
            old
            and not record.sighting
            and (change is None or change.kind == "error-grew")
            and (grown := list(_grown_outputs(old, record)))
        ):
            yield from grown
        elif change:
            yield change
    present = {record.key[1:] for record in after}
    for old in (old for key, old in by_name.items() if key not in present):
        own = [run for run in runs if (run.suite, run.host_arch) == old.key[:2]]
        if not own or any(belongs_to(old.label.name, run) for run in own):
            yield Change("gone", old.label.name, old.label.arch, "")


def _grown_outputs(old: Record, record: Record) -> Iterator[Change]:
    """A baseline has every output's error, also where the case passes."""
    was, now = _errors(old.result), record.result if is_tight(old.result) else in_released_sets(record.result)
    for name, error in _errors(now).items():
        if name in was and error > GROWTH * was[name]:
            detail = f"{name}: from {was[name]:.3g} to {error:.3g}"
            yield Change("error-grew", record.label.name, record.label.arch, detail)


def _errors(result: Result) -> dict[str, float]:
    worst: dict[str, float] = defaultdict(float)
    for output in result.outputs:
        worst[output.name] = max(worst[output.name], output.max_abs or 0.0)
    return worst
