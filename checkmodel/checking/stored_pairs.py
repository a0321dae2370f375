"""`checkmodel compare` and `assert_close`: checks whose sides are both stored."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from checkmodel.checking.loop import run_check
from checkmodel.checking.sides.side import Side
from checkmodel.checking.sides.stored import StoredSide
from checkmodel.checking.sources.source import Source
from checkmodel.checking.summary import Context
from checkmodel.checking.trials import Batch, Trial
from checkmodel.checking.yardstick.yardstick import Yardstick
from checkmodel.inputs.stored_data import StoredData, natural_order, open_data
from checkmodel.system.files import suffix_of
from checkmodel.tensors import datasets, layout
from checkmodel.tensors.datasets import Entry
from checkmodel.tensors.tensor import Values
from checkmodel.tolerance.rules import Rules
from checkmodel.values.case import Case
from checkmodel.values.errors import UsageError
from checkmodel.values.results import Notice, Result, SideSummary
from checkmodel.values.text import listing


def pair(reference: list[Entry], test: list[Entry], sources: tuple[str, str]) -> tuple[Values, Values]:
    """By name where both sides have names, else by position among the inputs and among the rest."""
    if any(entry.role == "input" for entry in reference) != any(entry.role == "input" for entry in test):
        # One side is a whole test-data folder, and the other holds only outputs.
        reference, test = ([entry for entry in side if entry.role != "input"] or side for side in (reference, test))
    if all(entry.name for entry in reference + test) and not _are_renamed(reference, test):
        return datasets.pair_names(reference, [], sources[0]), datasets.pair_names(test, [], sources[1])
    paired: tuple[Values, Values] = ({}, {})
    for role in ("input", "output"):
        groups = [_with_role(side, role) for side in (reference, test)]
        names = next(([entry.name for entry in group] for group in groups if all(e.name for e in group)), [])
        for values, group, source in zip(paired, groups, sources, strict=True):
            values.update(datasets.pair_names([entry._replace(name="", role=role) for entry in group], names, source))
    return paired


def _with_role(entries: list[Entry], role: str) -> list[Entry]:
    return [entry for entry in entries if (entry.role or "output") == role]


def _are_renamed(reference: list[Entry], test: list[Entry]) -> bool:
    """Whether both sides are the same numbered files, and only their tensors' names differ."""
    numbers = [[(entry.role, entry.position) for entry in side if entry.role] for side in (reference, test)]
    if numbers[0] != numbers[1] or not len(numbers[0]) == len(reference) == len(test):
        return False
    known = {entry.name for entry in reference}
    return all(
        ours.name == theirs.name or theirs.name not in known for ours, theirs in zip(reference, test, strict=True)
    )


class _PairSource(Source):
    """Trials that hold both sides' outputs. Those of a data set are read one at a time."""

    def __init__(self, batches: Iterator[Batch], data_set: str | None, rules: Rules) -> None:
        super().__init__(Trial("stored", {}))
        self._batches, self.data_set, self._rules = batches, data_set, rules

    def next_batch(self, reference: Side) -> Batch | None:
        batch = next(self._batches, None)
        if batch and not batch.start:
            sides = (values for trial in batch.trials for values in trial.stored.values())
            self._rules.require_names({name: None for values in sides for name in values})
        return batch


def _trial(name: str, reference: Values, test: Values) -> Trial:
    return Trial(name, {}, {"reference": reference, "test": test})


def compare_values(reference: Values, test: Values, rules: Rules) -> Result:
    source = _PairSource(iter([Batch([_trial("given", reference, test)])]), None, rules)
    sides = [StoredSide(role, SideSummary("values"), is_computed=False) for role in ("reference", "test")]
    return replace(run_check(source, sides[0], sides[1], Yardstick(rules)).result, reference=None, test=None)


def compare_files(reference: Path, test: Path, case: Case) -> Result:
    rules, paths, unread = Rules.without_model(case), (reference, test), list[Path]()
    data = _open(reference), _open(test)
    if reference.is_dir() and test.is_dir() and any(own.names and not own.is_numbered for own in data):
        source = _PairSource(_samples(paths, data), str(test), rules)
        unread += [path for own in data for path in own.unread]
    else:
        gathered: dict[int, tuple[Values, Values]] = defaultdict(lambda: ({}, {}))
        _gather(paths, data, "", gathered, unread)
        trials = [_trial(f"trial {at}", *sides) for at, sides in gathered.items()]
        source = _PairSource(iter([Batch(trials)]), None, rules)
    if unread:
        source.warnings.append(Notice("unread-files", f"not compared: {listing(map(str, unread))}"))
    if all(map(_holds_only_inputs, paths)):
        source.warnings.append(Notice("vacuous", "both folders hold only inputs, so no output was compared"))
    if reference.samefile(test):
        source.warnings.append(Notice("same-build", "both sides are the same file, so they cannot differ"))
    ours = StoredSide("reference", SideSummary("file", source=str(reference)), is_computed=True)
    theirs = StoredSide("test", SideSummary("file", source=str(test)), is_computed=True)
    return run_check(source, ours, theirs, Yardstick(rules), Context(fail_on=case.fail_on, allow=case.allow)).result


def _open(path: Path, is_nested: bool = False) -> StoredData:
    """A folder that holds only other folders has no values of its own."""
    if path.is_dir() and not datasets.data_files_in(path) and not layout.data_sets_in(path):
        others = layout.visible(path)
        if is_nested or any(other.is_dir() for other in others):
            return replace(StoredData.of(str(path), []), unread=others)
    return open_data(path)


def _samples(paths: tuple[Path, Path], data: tuple[StoredData, StoredData]) -> Iterator[Batch]:
    if lone := sorted(set(data[0].names) ^ set(data[1].names), key=natural_order):
        raise UsageError(f"only one of {paths[0]} and {paths[1]} has the sample {listing(lone, 3)}")
    for at, name in enumerate(data[0].names):
        sides = pair(data[0].read(at), data[1].read(at), (str(paths[0] / name), str(paths[1] / name)))
        yield Batch([_trial(name, *sides)], at, len(data[0]))


def _gather(
    paths: tuple[Path, Path],
    data: tuple[StoredData, StoredData],
    prefix: str,
    trials: dict[int, tuple[Values, Values]],
    unread: list[Path],
) -> None:
    """Pair the values of two files or folders, and then those of the folders that both hold."""
    sets = [[own.read(at) for at in range(len(own))] for own in data]
    is_lone = [suffix_of(path) in (".npy", ".pb") and path.is_file() for path in paths]
    if all(is_lone) or any(suffix_of(path) == ".npy" for path in paths):
        # A lone file's name is not a tensor's name.
        for path, side in itertools.compress(zip(paths, sets, strict=True), is_lone):
            entry = side[0][0]
            side[0] = [Entry("" if entry.name == path.stem else entry.name, entry.value)]
    for trial, entries in enumerate(itertools.zip_longest(sets[0], sets[1], fillvalue=list[Entry]())):
        for gathered, values in zip(trials[trial], pair(*entries, (str(paths[0]), str(paths[1]))), strict=True):
            gathered.update((prefix + name, value) for name, value in values.items())
    left = [{path.relative_to(root) for path in side.unread} for root, side in zip(paths, data, strict=True)]
    shared = {name for name in left[0] & left[1] if all((root / name).is_dir() for root in paths)}
    for root, names in zip(paths, left, strict=True):
        unread += [root / name for name in sorted(names - shared) if suffix_of(name) not in layout.MODEL_SUFFIXES]
    for name in sorted(shared):
        inner = paths[0] / name, paths[1] / name
        _gather(inner, (_open(inner[0], True), _open(inner[1], True)), f"{prefix}{name}/", trials, unread)


def _holds_only_inputs(path: Path) -> bool:
    folders = (layout.data_sets_in(path) or [path]) if path.is_dir() else []
    files = [file for folder in folders if folder.is_dir() for file in datasets.data_files_in(folder)]
    return bool(files) and all(re.fullmatch("input_[0-9]+", file.stem.lower()) for file in files)
