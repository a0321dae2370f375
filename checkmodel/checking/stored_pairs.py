"""`checkmodel compare` and `assert_close`: checks whose sides are both stored."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from checkmodel.checking.loop import run_check
from checkmodel.checking.sides.side import Side
from checkmodel.checking.sides.stored import StoredSide
from checkmodel.checking.sources.source import Source
from checkmodel.checking.stored_steps import StoredSteps
from checkmodel.checking.summary import Context
from checkmodel.checking.trials import Batch, Trial
from checkmodel.checking.yardstick.yardstick import Yardstick
from checkmodel.inputs.sample_search import are_samples
from checkmodel.inputs.stored_data import StoredData, natural_order, open_data
from checkmodel.system.files import suffix_of
from checkmodel.tensors import datasets, layout
from checkmodel.tensors.datasets import Entry
from checkmodel.tensors.tensor import Values, tensors_in
from checkmodel.tolerance.rules import Rules
from checkmodel.values.case import Case
from checkmodel.values.errors import UsageError
from checkmodel.values.results import Doubt, InputSet, Notice, Result, SideSummary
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
    """An array may be empty or all NaN, but there has to be one."""
    source = _PairSource(iter([Batch([_trial("given", reference, test)])]), None, rules)
    has_none = not any(True for value in reference.values() for _ in tensors_in(value))
    sides = [StoredSide(role, SideSummary("values"), is_computed=has_none) for role in ("reference", "test")]
    return replace(run_check(source, sides[0], sides[1], Yardstick(rules)).result, reference=None, test=None)


def compare_files(reference: Path, test: Path, case: Case) -> Result:
    rules, paths = Rules.without_model(case), (reference, test)
    files = _files_in(reference), _files_in(test)
    if reference.is_dir() and test.is_dir() and any(map(_holds_samples, paths, files)):
        names, unread = _paired_samples(paths, files)
        source = _PairSource(_samples(paths, names), str(test), rules)
    else:
        gathering = _Gathering()
        gathering.add(paths, (_open(reference), _open(test)))
        trials, unread = [_trial(f"trial {at}", *sides) for at, sides in gathering.trials.items()], gathering.unread
        source = _PairSource(itertools.chain([Batch(trials)], gathering.steps.batches(len(trials))), None, rules)
        source.state, source.warnings = gathering.steps.state, gathering.steps.warnings
        if chains := gathering.steps.input_sets:
            source.input_sets = [*(InputSet("", "stored", [], trial.name) for trial in trials), *chains]
    if unread := [path for path in unread if suffix_of(path) not in layout.MODEL_SUFFIXES]:
        has_outputs = any(layout.role_by_name(path) == "output" and path.is_relative_to(reference) for path in unread)
        kind = Doubt if has_outputs else Notice
        source.warnings.append(kind("unread-files", f"not compared: {listing(map(str, unread))}"))
    if all(_are_only_inputs(filter(_is_readable, own)) for own in files):
        source.warnings.append(Doubt("vacuous", "both folders hold only inputs, so no output was compared"))
    if reference.samefile(test):
        source.warnings.append(Doubt("same-build", "both sides are the same file, so they cannot differ"))
    ours = StoredSide("reference", SideSummary("file", source=str(reference)), is_computed=True)
    theirs = StoredSide("test", SideSummary("file", source=str(test)), is_computed=True)
    return run_check(source, ours, theirs, Yardstick(rules), Context(fail_on=case.fail_on, allow=case.allow)).result


def _files_in(folder: Path) -> list[Path]:
    """At any depth, and relative to it."""
    return [file.relative_to(folder) for file in layout.files_below(folder)] if folder.is_dir() else []


def _is_readable(file: Path) -> bool:
    return suffix_of(file) in layout.DATA_SUFFIXES


def _is_input(file: Path) -> bool:
    return bool(re.fullmatch("(trial_[0-9]+_)?input_[0-9]+", file.stem.lower()))


def _are_only_inputs(files: Iterable[Path]) -> bool:
    return set(map(_is_input, files)) == {True}


def _holds_samples(root: Path, files: list[Path]) -> bool:
    archives: dict[Path, list[Path]] = defaultdict(list)
    for file in (root / name for name in files if suffix_of(name) == ".npz"):
        archives[file.parent] += [] if layout.is_data_set(file) else [file]
    return any(are_samples(together, None) for together in archives.values())


def _paired_samples(paths: tuple[Path, Path], files: tuple[list[Path], list[Path]]) -> tuple[list[str], list[Path]]:
    """The reference's files that are compared, with the archives first; and the files of either side that are not."""
    names = {name for name in files[0] if _is_readable(name) and ((paths[1] / name).exists() or not _is_input(name))}
    if lone := [str(name) for name in files[1] if suffix_of(name) == ".npz" and not (paths[0] / name).exists()]:
        raise UsageError(f"only one of {paths[0]} and {paths[1]} has the sample {listing(lone, 3)}")
    unread = [root / name for root, own in zip(paths, files, strict=True) for name in own if name not in names]
    ordered = sorted(names, key=lambda name: (suffix_of(name) != ".npz", natural_order(str(name))))
    return list(map(str, ordered)), unread


def _samples(paths: tuple[Path, Path], names: list[str]) -> Iterator[Batch]:
    for at, name in enumerate(names):
        ours, theirs = (root / name for root in paths)
        entries = datasets.read_file(ours), datasets.read_file(theirs) if theirs.exists() else []
        yield Batch([_trial(name, *pair(*entries, (str(ours), str(theirs))))], at, len(names))


def _open(path: Path, is_nested: bool = False) -> StoredData:
    """A folder that holds only other folders has no values of its own, and neither has an inner one that is missing."""
    if is_nested and not path.is_dir():
        return StoredData.of(str(path), [])
    if path.is_dir() and not datasets.data_files_in(path) and not layout.data_sets_in(path):
        others = layout.visible(path)
        if is_nested or any(other.is_dir() for other in others):
            return replace(StoredData.of(str(path), []), unread=others)
    return open_data(path)


class _Gathering:
    """The values of two files or folders, by trial."""

    def __init__(self) -> None:
        self.trials: dict[int, tuple[Values, Values]] = defaultdict(lambda: ({}, {}))
        self.steps = StoredSteps()
        self.unread: list[Path] = []
        self._seen: set[tuple[Path, Path]] = set()

    def add(self, paths: tuple[Path, Path], data: tuple[StoredData, StoredData], prefix: str = "") -> None:
        """Their own values, and then those of the reference's inner folders, which the test side must have too."""
        self._seen.add((paths[0].resolve(), paths[1].resolve()))
        self._add_own(paths, data, prefix)
        self.steps.add(*data, prefix)
        left = [{path.relative_to(root) for path in side.unread} for root, side in zip(paths, data, strict=True)]
        inner = {name for name in left[0] if _is_to_compare(paths[0] / name, paths[1] / name)}
        self.unread += [root / name for root, names in zip(paths, left, strict=True) for name in sorted(names - inner)]
        for name in sorted(inner):
            ours, theirs = paths[0] / name, paths[1] / name
            if (ours.resolve(), theirs.resolve()) not in self._seen:
                self.add((ours, theirs), (_open(ours, True), _open(theirs, True)), f"{prefix}{name}/")

    def _add_own(self, paths: tuple[Path, Path], data: tuple[StoredData, StoredData], prefix: str) -> None:
        sets = [[own.read(at) for at in range(len(own))] for own in data]
        if (steps := data[0].steps) and not steps.follow_sets:  # the inputs are a first step's, with an empty state
            sets = [[_with_role(entries, "output") for entries in side] for side in sets]
        is_lone = [suffix_of(path) in (".npy", ".pb") and path.is_file() and not prefix for path in paths]
        if all(is_lone) or any(suffix_of(path) == ".npy" for path in paths):
            # A lone file's name is not a tensor's name.
            for path, side in itertools.compress(zip(paths, sets, strict=True), is_lone):
                entry = side[0][0]
                side[0] = [Entry("" if entry.name == path.stem else entry.name, entry.value)]
        for trial, entries in enumerate(itertools.zip_longest(sets[0], sets[1], fillvalue=list[Entry]())):
            paired = pair(*entries, (str(paths[0]), str(paths[1])))
            for gathered, values in zip(self.trials[trial], paired, strict=True):
                gathered.update((prefix + name, value) for name, value in values.items())


def _is_to_compare(ours: Path, theirs: Path) -> bool:
    """Whether it is a folder that both sides have, or one with outputs of the reference."""
    if not ours.is_dir() or layout.is_link_up(ours):
        return False
    return theirs.is_dir() or any(_is_readable(file) and not _is_input(file) for file in layout.files_below(ours))
