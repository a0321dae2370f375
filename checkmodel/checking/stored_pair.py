"""`checkmodel compare`: stored tensors on both sides."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from pathlib import Path

from checkmodel.checking import verdict
from checkmodel.compare.outputs import Rules, compare_outputs
from checkmodel.system.files import suffix_of
from checkmodel.tensors import datasets, layout, saved
from checkmodel.tensors.datasets import Entry
from checkmodel.tensors.tensor import Values
from checkmodel.values.case import Case
from checkmodel.values.results import Notice, OutputResult, Result, Side
from checkmodel.values.text import listing


def _pair(reference: list[Entry], test: list[Entry], sources: tuple[str, str]) -> tuple[Values, Values]:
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


def compare_entries(
    reference: list[Entry], test: list[Entry], rules: Rules, sources: tuple[str, str]
) -> list[OutputResult]:
    expected, actual = _pair(reference, test, sources)
    rules.require_names({**expected, **actual})
    return compare_outputs(expected, actual, rules)


def compare_files(reference: Path, test: Path, case: Case) -> Result:
    trials: dict[int, tuple[Values, Values]] = defaultdict(lambda: ({}, {}))
    unread: list[Path] = []
    _gather((reference, test), "", trials, unread)
    rules, outputs = Rules.without_model(case), []
    rules.require_names({name: None for pair in trials.values() for side in pair for name in side})
    for trial, (expected, actual) in trials.items():
        outputs += compare_outputs(expected, actual, rules, trial)
    warnings = list(verdict.output_warnings(outputs))
    if unread:
        warnings.append(Notice("unread-files", f"not compared: {listing(map(str, unread))}"))
    if outputs and all(map(_holds_only_inputs, (reference, test))):
        warnings.append(Notice("vacuous", "both folders hold only inputs, so no output was compared"))
    if reference.samefile(test):
        warnings.append(Notice("same-build", "both sides are the same file, so they cannot differ"))
    sides = [Side("file", source=str(path)) for path in (reference, test)]
    result = Result("pass", reference=sides[0], test=sides[1], outputs=outputs, warnings=warnings)
    return verdict.decide(result, verdict.Demands(fail_on=case.fail_on))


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
        for gathered, values in zip(trials[trial], _pair(*entries, (str(paths[0]), str(paths[1]))), strict=True):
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
