"""`checkmodel compare`: stored tensors on both sides."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from checkmodel.checking import verdict
from checkmodel.inputs.samples import natural_order
from checkmodel.system.files import suffix_of
from checkmodel.tensors import datasets, layout, saved
from checkmodel.tensors.datasets import Entry
from checkmodel.tensors.tensor import Values
from checkmodel.tolerance.comparison import Rules, compare_set
from checkmodel.tolerance.totals import Totals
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


def compare_values(pairs: Iterable[tuple[str, Values, Values]], rules: Rules, source: str | None = None) -> Result:
    """Each pair with its name, if they are the samples of a data set. The verdict is still open."""
    totals, names = Totals(rules, source), dict[str, None]()
    for trial, (sample, expected, actual) in enumerate(pairs):
        names |= dict.fromkeys([*expected, *actual])
        totals.add([own.renamed(sample=sample or None) for own in compare_set(expected, actual, rules, trial)])
    rules.require_names(names)
    totals.require_applied()
    outputs, measures, samples = totals.figures()
    warnings = [*totals.warnings(), *verdict.output_warnings(outputs)]
    return Result(
        "pass", message=totals.unmeasured(), outputs=outputs, measures=measures, samples=samples, warnings=warnings
    )


def _samples_in(paths: tuple[Path, Path], unread: list[Path]) -> Iterator[tuple[str, Values, Values]]:
    archives = [{path.name for path in _archives_in(folder)} for folder in paths]
    if lone := sorted(archives[0] ^ archives[1], key=natural_order):
        raise UsageError(f"only one of {paths[0]} and {paths[1]} has the sample {listing(lone, 3)}")
    unread += [path for folder in paths for path in layout.visible(folder) if path.name not in archives[0]]
    for name in sorted(archives[0], key=natural_order):
        reference, test = (folder / name for folder in paths)
        yield name, *pair(datasets.read_file(reference), datasets.read_file(test), (str(reference), str(test)))


def _archives_in(folder: Path) -> list[Path]:
    return [path for path in datasets.data_files_in(folder) if suffix_of(path) == ".npz"]


def _is_data_set(path: Path) -> bool:
    """Archives with arrays of one name cannot be parts of one sample."""
    archives = _archives_in(path)[:2] if path.is_dir() and not layout.data_sets_in(path) else []
    labels = [(entry.name, entry.role, entry.position) for file in archives for entry in datasets.read_file(file)]
    return len(set(labels)) < len(labels)


def compare_files(reference: Path, test: Path, case: Case) -> Result:
    rules, unread = Rules.without_model(case), list[Path]()
    if reference.is_dir() and test.is_dir() and (_is_data_set(reference) or _is_data_set(test)):
        result = compare_values(_samples_in((reference, test), unread), rules, str(test))
    else:
        trials: dict[int, tuple[Values, Values]] = defaultdict(lambda: ({}, {}))
        _gather((reference, test), "", trials, unread)
        result = compare_values((("", *sides) for sides in trials.values()), rules)
    warnings = list(result.warnings)
    if unread:
        warnings.append(Notice("unread-files", f"not compared: {listing(map(str, unread))}"))
    if result.outputs and all(map(_holds_only_inputs, (reference, test))):
        warnings.append(Notice("vacuous", "both folders hold only inputs, so no output was compared"))
    if reference.samefile(test):
        warnings.append(Notice("same-build", "both sides are the same file, so they cannot differ"))
    sides = [SideSummary("file", source=str(path)) for path in (reference, test)]
    demands = verdict.Demands(fail_on=case.fail_on, unmeasured=result.message)
    return verdict.decide(replace(result, message=None, reference=sides[0], test=sides[1], warnings=warnings), demands)


def _gather(
    paths: tuple[Path, Path], prefix: str, trials: dict[int, tuple[Values, Values]], unread: list[Path]
) -> None:
    """Pair the values of two files or folders, and then those of the folders that both hold."""
    data = [_load(path, is_nested=bool(prefix)) for path in paths]
    is_lone = [suffix_of(path) in (".npy", ".pb") and path.is_file() for path in paths]
    if all(is_lone) or any(suffix_of(path) == ".npy" for path in paths):
        # A lone file's name is not a tensor's name.
        for path, side in itertools.compress(zip(paths, data, strict=True), is_lone):
            entry = side.trials[0][0]
            side.trials[0] = [Entry("" if entry.name == path.stem else entry.name, entry.value)]
    for trial, entries in enumerate(itertools.zip_longest(data[0].trials, data[1].trials, fillvalue=list[Entry]())):
        for gathered, values in zip(trials[trial], pair(*entries, (str(paths[0]), str(paths[1]))), strict=True):
            gathered.update((prefix + name, value) for name, value in values.items())
    left = [{path.relative_to(root) for path in side.unread} for root, side in zip(paths, data, strict=True)]
    shared = {name for name in left[0] & left[1] if all((root / name).is_dir() for root in paths)}
    for root, names in zip(paths, left, strict=True):
        unread += [root / name for name in sorted(names - shared) if suffix_of(name) not in layout.MODEL_SUFFIXES]
    for name in sorted(shared):
        _gather((paths[0] / name, paths[1] / name), f"{prefix}{name}/", trials, unread)


def _holds_only_inputs(path: Path) -> bool:
    folders = (layout.data_sets_in(path) or [path]) if path.is_dir() else []
    files = [file for folder in folders if folder.is_dir() for file in datasets.data_files_in(folder)]
    return bool(files) and all(re.fullmatch("input_[0-9]+", file.stem.lower()) for file in files)


def _load(path: Path, is_nested: bool) -> saved.DataSet:
    if path.is_dir() and not datasets.data_files_in(path) and not layout.data_sets_in(path):
        others = layout.visible(path)
        if is_nested or any(other.is_dir() for other in others):
            return saved.DataSet([], unread=others)
    return saved.load(path)
