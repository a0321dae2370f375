"""Merging the results of shards, architectures and days, and comparing them with a baseline."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from checkmodel.report import json_file
from checkmodel.suite import tasks
from checkmodel.suite.results import changes
from checkmodel.suite.results.folder import lost_cases, unfinished
from checkmodel.suite.results.history import History
from checkmodel.suite.results.known import Known, KnownFile
from checkmodel.system import host
from checkmodel.values.errors import UsageError
from checkmodel.values.records import HuntTotals, Record, Run, Summary
from checkmodel.values.terms import NOT_QUANTISED
from checkmodel.values.text import count, listing


def nothing_checked(run: Run, records: Iterable[Record]) -> list[str]:
    """For a suite whose every shard is among `records`. One shard alone may well hold only skipped cases."""
    own = (record for record in records if record.key[:2] == (run.suite, run.host_arch))
    if run.hunt:
        return _fruitless(run.suite, run.hunt, has_findings=any(own))
    is_known, reached = False, False
    for record in own:
        is_judged = record.label.known is not None
        is_known |= is_judged
        # Were the compiler missing, a known file would otherwise record that, and be green ever after.
        reached |= record.was_checked and not (is_judged and _never_ran(record))
    if run.not_run or reached:
        return []
    cause = "is skipped, is unsupported or cannot start" if is_known else "is skipped or unsupported"
    return [f"{run.suite} on {run.host_arch} compared nothing: every case {cause}"]


def _fruitless(name: str, hunt: HuntTotals, has_findings: bool) -> list[str]:
    """Why it means nothing that a hunt found no more."""
    if hunt.finished and hunt.doubts:
        return [f"{name} may not have had the sides that you mean: {hunt.doubts[0]}"]
    if not hunt.finished or has_findings:
        return []
    if any(notice.code == "same-build" for notice in hunt.warnings):
        return [f"{name} has the same build on both sides, so they can hardly differ; change -r or -t"]
    if not hunt.compared:
        return [f"{name} compared no model: {hunt.obstacle or 'there was no time for one'}"]
    if hunt.on_device == 0:
        return [f"{name} asks for an accelerator, but no model had a node on it"]
    return [f"in {name}, {notice.message}" for notice in hunt.warnings if notice.code == NOT_QUANTISED][:1]


def _unsettled(run: Run) -> list[str]:
    if not (run.hunt and run.hunt.finished and run.hunt.unsettled):
        return []
    alarms = count(len(run.hunt.unsettled), "alarm")
    return [
        f"{run.suite} could not settle {alarms} that may be new: there was no time or no witness, or it is unsteady"
    ]


def _never_ran(record: Record) -> bool:
    return record.result.status == "error" or record.label.outcome == "unsupported"


def concluded(summary: Summary, known: Known | None, every_section: bool = False) -> Summary:
    """With what has changed against the known file, which this writes if it is asked to and the run is whole."""
    if known is not None:
        changed, notes = list(known.changes(summary.records, summary.runs)), known.notes(summary.runs, every_section)
        notes += _unmade_checks(summary.records) + summary.notes
        summary = replace(summary, known_changes=changed if changed or not known.updating else None, notes=notes)
    if known is None or not known.updating:
        return replace(
            summary,
            problems=summary.problems + [text for run in summary.runs for text in lost_cases(run) + _unsettled(run)],
        )
    if summary.problems:
        return replace(summary, problems=[*summary.problems, f"so {known.path} was not updated"])
    known.update(summary.records, summary.runs)
    runs = [replace(run, gone=[]) for run in summary.runs]
    return replace(summary, runs=runs, notes=[*summary.notes, f"{known.path} now records these results"])


def _unmade_checks(records: Iterable[Record]) -> list[str]:
    names = [record.label.name for record in records if not record.expected and record.result.status == "error"]
    note = "an error, as for a bad flag, cannot be a known failure, so mend or skip what was never checked"
    return [f"{note}: {listing(names)}"] if names else []


def _with_gone(run: Run, known: Known, records: Sequence[Record]) -> Run:
    present = {record.label.name for record in records if record.key[:2] == (run.suite, run.host_arch)}
    present.update(run.not_run)
    return replace(run, gone=known.absent(run, lambda name: name not in present and tasks.belongs_to(name, run)))


def _problems(runs: Sequence[Run], records: Sequence[Record]) -> Iterator[str]:
    groups = defaultdict(list)
    for run in runs:
        if run.hunt:  # hunts have no shards: any number of them may be merged
            yield from nothing_checked(run, records)
        elif not run.stopped:
            groups[run.title].append(run)
        yield from unfinished(run)
    for title, group in groups.items():
        if len({(run.shards, run.selection) for run in group}) > 1:
            yield f"{title}: the shards come from different selections of cases, or different numbers of shards"
            continue
        shards, seen = group[0].shards, Counter(run.shard for run in group)
        if missing := [f"{shard}/{shards}" for shard in range(1, shards + 1) if not seen[shard]]:
            yield f"{title}: shard {listing(missing)} is missing"
        elif not any(run.not_run for run in group):
            yield from nothing_checked(group[0], [own for own in records if group[0].is_like(own.label)])
        if repeated := [f"{shard}/{shards}" for shard in seen if seen[shard] > 1]:
            yield f"{title}: shard {listing(repeated)} is repeated"


def merge(
    paths: Sequence[Path], baseline: Path | None, architectures: Sequence[str], known_file: KnownFile | None
) -> Summary:
    parts = [json_file.read_whole(path) for path in paths]
    if known := Known(known_file) if known_file else None:
        parts = [replace(part, records=list(map(known.judged, part.records))) for part in parts]
    history = History(parts)
    records = history.records
    runs = [_with_gone(run, known, records) for run in history.runs] if known else history.runs
    problems = list(_problems(runs, records))
    fresh = (record for record in records if not any(run.is_like(record.label) for run in history.left_behind))
    checked = {record.label.arch for record in fresh if record.was_checked}
    checked |= {run.hunt.test.arch for run in runs if run.hunt and run.hunt.test and run.hunt.compared}
    required = (host.canonical_arch(name.strip()) for name in architectures if name.strip())
    problems += [f"there is no result from {arch}" for arch in required if arch not in checked]
    if not records and not problems and not any(run.hunt for run in runs):
        raise UsageError("the results hold no cases")
    before = None if baseline is None else json_file.read_summary(baseline)[0]
    changed = None if before is None else list(changes.against_baseline(before, records, runs))
    summary = Summary(records, runs, problems, changed, notes=list(history.notes()), trends=history.trends())
    return concluded(summary, known, every_section=True)
