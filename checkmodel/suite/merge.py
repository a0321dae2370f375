"""Merging the results of shards and architectures, and comparing them with a baseline."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from checkmodel.report import json_file, words
from checkmodel.suite.results_folder import RESULTS, unfinished, withdrawn_results
from checkmodel.system import host
from checkmodel.values.errors import UsageError
from checkmodel.values.records import Change, Record, Run, Summary
from checkmodel.values.text import listing

_GROWTH = 2.0


def nothing_checked(run: Run, records: Iterable[Record]) -> list[str]:
    """For a suite whose every shard is among `records`. One shard alone may well hold only skipped cases."""
    own = (record for record in records if record.key[:2] == (run.suite, run.host_arch))
    if run.not_run or any(record.was_checked for record in own):
        return []
    return [f"{run.suite} on {run.host_arch} compared nothing: every case is skipped or unsupported"]


def _problems(runs: Sequence[Run], records: Sequence[Record]) -> Iterator[str]:
    groups = defaultdict(list)
    for run in runs:
        if not run.stopped:
            groups[f"{run.suite} on {run.host_arch}"].append(run)
        yield from unfinished(run)
    for title, group in groups.items():
        if len({(run.shards, run.selection) for run in group}) > 1:
            yield f"{title}: the shards come from different selections of cases, or different numbers of shards"
            continue
        shards, seen = group[0].shards, Counter(run.shard for run in group)
        if missing := [f"{shard}/{shards}" for shard in range(1, shards + 1) if not seen[shard]]:
            yield f"{title}: shard {listing(missing)} is missing"
        elif not any(run.not_run for run in group):
            yield from nothing_checked(group[0], records)
        if repeated := [f"{shard}/{shards}" for shard in seen if seen[shard] > 1]:
            yield f"{title}: shard {listing(repeated)} is repeated"


def merge(paths: Sequence[Path], baseline: Path | None, architectures: Sequence[str], out: Path) -> Summary:
    """The reports in `out` are withdrawn first. Its results.json may be one of `paths`, or the baseline."""

    def is_own(path: Path) -> bool:
        return path.resolve() in (out.resolve(), (out / RESULTS).resolve())

    own_baseline = baseline is not None and is_own(baseline)
    with withdrawn_results(out, "report", keep_cases=own_baseline, spare_results=any(map(is_own, paths))):
        records: list[Record] = []
        runs: list[Run] = []
        for path in paths:
            more_records, more_runs = json_file.read_summary(path)
            records, runs = records + more_records, runs + more_runs
        problems = list(_problems(runs, records))
        checked = {record.label.arch for record in records if record.was_checked}
        required = (host.canonical_arch(name.strip()) for name in architectures if name.strip())
        problems += [f"there is no result from {arch}" for arch in required if arch not in checked]
        if not records and not problems:
            raise UsageError("the results hold no cases")
        changes = None if baseline is None else list(_changes(json_file.read_summary(baseline)[0], records))
    return Summary(records, runs, problems, changes)


def _errors(record: Record) -> dict[str, float]:
    worst: dict[str, float] = defaultdict(float)
    for output in record.result.outputs:
        worst[output.name] = max(worst[output.name], output.max_abs or 0.0)
    return worst


def _changes(before: Sequence[Record], after: Sequence[Record]) -> Iterator[Change]:
    earlier = {record.key: record for record in before}
    # A suite file may have been renamed since.
    by_name = {record.key[1:]: record for record in before}
    for record in after:
        label, old = record.label, earlier.get(record.key) or by_name.get(record.key[1:])
        if not record.expected and not record.result.passed and (old is None or old.expected):
            yield Change("newly-failing", label.name, label.arch, words.record_headline(record))
        elif old and record.result.passed and not old.result.passed and old.label.outcome != "skipped":
            yield Change("mended", label.name, label.arch, f"it was {words.record_status(old)}")
        elif old:
            was = _errors(old)
            for name, error in _errors(record).items():
                if name in was and error > _GROWTH * was[name]:
                    yield Change("error-grew", label.name, label.arch, f"{name}: from {was[name]:.3g} to {error:.3g}")
    present = {record.key[1:] for record in after}
    yield from (
        Change("gone", old.label.name, old.label.arch, "") for key, old in by_name.items() if key not in present
    )
