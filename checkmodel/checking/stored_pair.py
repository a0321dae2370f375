"""`checkmodel compare`: stored tensors on both sides."""

from __future__ import annotations

from pathlib import Path

from checkmodel.checking import verdict
from checkmodel.compare.outputs import Rules, compare_outputs
from checkmodel.tensors import datasets, saved
from checkmodel.tensors.datasets import Entry
from checkmodel.tensors.tensor import Values
from checkmodel.values.case import Case
from checkmodel.values.results import Notice, OutputResult, Result, Side


def _pair(reference: list[Entry], test: list[Entry], sources: tuple[str, str]) -> tuple[Values, Values]:
    """By name where both sides have names, else by position among the inputs and among the rest."""
    if all(entry.name for entry in reference + test):
        return datasets.pair_names(reference, [], sources[0]), datasets.pair_names(test, [], sources[1])
    paired: tuple[Values, Values] = ({}, {})
    for role in ("input", "output"):
        groups = [[entry for entry in side if (entry.role or "output") == role] for side in (reference, test)]
        names = next(([entry.name for entry in group] for group in groups if all(e.name for e in group)), [])
        for values, group, source in zip(paired, groups, sources, strict=True):
            values.update(datasets.pair_names([entry._replace(name="", role=role) for entry in group], names, source))
    return paired


def compare_entries(
    reference: list[Entry], test: list[Entry], rules: Rules, sources: tuple[str, str], trial: int = 0
) -> list[OutputResult]:
    inputs = [[entry for entry in side if entry.role == "input"] for side in (reference, test)]
    if bool(inputs[0]) != bool(inputs[1]):
        # One side is a whole test-data folder, and the other holds only outputs.
        reference, test = ([entry for entry in side if entry.role != "input"] or side for side in (reference, test))
    expected, actual = _pair(reference, test, sources)
    rules.require_names({**expected, **actual})
    return compare_outputs(expected, actual, rules, trial)


def compare_files(reference: Path, test: Path, case: Case) -> Result:
    paths, data = (reference, test), [saved.load(reference), saved.load(test)]
    trials = [side.trials for side in data]
    if all(path.suffix in (".npy", ".pb") for path in paths) or any(path.suffix == ".npy" for path in paths):
        # A lone file's name is not a tensor's name.
        for path, side in zip(paths, trials, strict=True):
            if path.suffix in (".npy", ".pb") and path.is_file():
                entry = side[0][0]
                side[0] = [Entry("" if entry.name == path.stem else entry.name, entry.value)]
    sources, outputs = (str(reference), str(test)), []
    for trial in range(max(map(len, trials))):
        expected, actual = (side[trial] if trial < len(side) else [] for side in trials)
        outputs += compare_entries(expected, actual, Rules.of(case), sources, trial)
    warnings = list(verdict.output_warnings(outputs))
    if reference.samefile(test):
        warnings.append(Notice("same-build", "both sides are the same file, so they cannot differ"))
    sides = [Side("file", source=source) for source in sources]
    result = Result("pass", reference=sides[0], test=sides[1], outputs=outputs, warnings=warnings)
    return verdict.decide(result, True, (), case.fail_on)
