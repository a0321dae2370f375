"""How a check ended, in words that stay the same from one run and one machine to the next."""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace

from checkmodel.values.results import MOST_KEPT_SAMPLES, Failure, OutputResult, Result
from checkmodel.values.text import listing, printable_lines, round_up

_CAUSE = re.compile("error|assert|fatal|unreachable", re.IGNORECASE)
_PROGRESS = re.compile(r"\s*(\[\d+/\d+\] |#?\d+ +0x|\.\.\.|$)")
# Folders, addresses, and numbers other than those inside a word such as float16.
_FOLDERS, _NUMBERS = re.compile(r"[^\s'\"(=:]*/"), re.compile(r"\b0x[0-9a-f]+\b|#?(?<![\w.])\d[\d.]*(e[-+]?\d+)?")
_LONGEST = 300
# The sets of a thorough check that are still drawn as 0.2 drew them, by its numbers for them.
_LEADING_SETS, _LATER_SETS = {"first": 0, "given": 0, "large": 1, "long": 2, "shortest": 3}, {"normal": 4, "widest": 6}
_SETS_BETWEEN = {"thresholds", "nan", "missing"}  # which moved the later ones


@dataclass(frozen=True)
class Extent:
    """How wrong one output's values are. A figure that is None stands for any."""

    error: float | None = None  # the largest; infinite for a NaN too
    elements: int | None = None
    trials: list[int] | None = None
    sets: list[str] | None = None  # the names of those trials, where they have any
    run: int | None = None  # with -n or -w, the first that is wrong
    losses: dict[str, float] = field(default_factory=dict)  # of the required measures
    step: int | None = None  # the first that is wrong

    def growth_since(self, before: Extent, factor: float) -> str | None:
        for measure in self.losses.keys() & before.losses.keys():
            if self.losses[measure] > factor * before.losses[measure]:
                return f"the loss of {measure}, from {before.losses[measure]:g} to {self.losses[measure]:g}"
        if self.error is not None and before.error is not None and self.error > factor * before.error:
            now = "NaN or infinity" if math.isinf(self.error) else f"{self.error:g}"
            return f"from {before.error:g} to {now}"
        if self.elements is not None and before.elements is not None and self.elements > factor * before.elements:
            return f"from {before.elements:,} to {self.elements:,} elements"
        if before.sets is not None and self.sets is not None:
            if names := [name for name in self.sets if name not in before.sets]:
                return f"now also in the input set {listing(names)}"
        elif before.trials is not None and (
            new := [trial for trial in self.trials or () if trial not in before.trials]
        ):
            return f"now also in trial {listing(map(str, new))}"
        if before.run is not None and (self.run or 0) < before.run:
            return f"now from run {(self.run or 0) + 1} on"
        if before.step is not None and self.step is not None and self.step < before.step:
            return f"now from step {self.step} on"
        return None


@dataclass(frozen=True)
class Ending:
    outcome: str  # a status, or `unsupported`
    how: str = ""
    outputs: dict[str, Extent] = field(default_factory=dict)
    unsteady: bool = False  # a user's word that it may fail in any way
    tight: bool = False  # whether it comes from named input sets or measured tolerances, unlike those of 0.2

    def __str__(self) -> str:
        return f"{self.outcome} ({self.how})" if self.how else self.outcome

    @property
    def foresees_failure(self) -> bool:
        return self.unsteady or self.outcome not in ("pass", "skipped")

    def is_like(self, other: Ending) -> bool:
        return (self.outcome, self.how) == (other.outcome, other.how)

    def growth_since(self, before: Ending, factor: float) -> str | None:
        """How an output has become worse, in words."""
        for name, extent in self.outputs.items():
            if growth := extent.growth_since(before.outputs.get(name, Extent()), factor):
                return f"{name}: {growth}"
        return None


def ending_of(result: Result) -> Ending:
    failure = result.failure
    if result.status in ("pass", "skipped"):
        return Ending(result.status)
    if failure and result.status != "inconclusive":
        cause = failure.memory.summary if failure.memory else _steady(_cause(failure))
        how = f"{failure.side} {failure.stage} {failure.symptom}: {cause}".removesuffix(": ")
        return Ending("unsupported" if failure.unsupported else result.status, how)
    if result.status != "mismatch":
        return Ending(result.status, _steady(result.message or ""), tight=is_tight(result))
    failed = [output for output in result.outputs if not output.passed]
    wrong = defaultdict(list)
    for output in (output for output in failed if output.reason == "values"):
        wrong[output.name].append(output)
    has_trials = any(output.trial for output in result.outputs)
    extents = {name: _extent(outputs, has_trials, result) for name, outputs in sorted(wrong.items())}
    if result.data_set:  # which samples are kept changes from run to run
        overall = (output for output in result.data_set.outputs if output.name in wrong)
        extents = {output.name: _extent([output], False, result) for output in overall}
        # A measure allows for some wrong samples, and of very many only the worst are listed.
        if not result.measures and result.data_set.failed <= min(len({own.trial for own in failed}), MOST_KEPT_SAMPLES):
            for name, extent in extents.items():
                extents[name] = replace(extent, sets=sorted(str(own.sample) for own in wrong[name]))
    for measure in (measure for measure in result.measures if not measure.passed and measure.output in extents):
        extents[measure.output].losses[measure.name] = round_up(measure.loss)
    missed = {f"{measure.output}: {measure.name}" for measure in result.measures if not measure.passed}
    return Ending(
        "mismatch", listing(sorted({*map(_difference, failed), *missed}), 50), extents, tight=is_tight(result)
    )


def is_tight(result: Result) -> bool:
    return any(own.name for own in result.input_sets) or any(output.rule != "given" for output in result.outputs)


def comparable_with(before: Ending, result: Result) -> Ending:
    """How it ended, as far as the check behind `before` could have seen: that of 0.2 was smaller and looser."""
    now = ending_of(result)
    if before.tight or not now.tight or before.outcome != now.outcome:
        return now
    if now.outcome != "mismatch":
        return replace(now, how=before.how)  # the reasons to be inconclusive have other words and another order
    seen = ending_of(in_released_sets(_judged_loosely(result)))
    # It had further sets that are drawn otherwise today, and an output may have been wrong in those alone.
    had_more = result.thorough or any(extent.trials for extent in before.outputs.values())
    is_nothing_new = set(filter(None, seen.how.split(", "))) <= set(before.how.split(", "))
    if had_more and is_nothing_new and _wrong_outputs(before) <= _wrong_outputs(now):
        return replace(seen, how=before.how)
    return seen if seen.how else replace(now, how=f"only beyond what 0.2 checked, {now.how}")


def _wrong_outputs(ending: Ending) -> set[str]:
    return {part.partition(": ")[0] for part in ending.how.split(", ") if ": " in part}


def in_released_sets(result: Result) -> Result:
    """With only the input sets that 0.2 gave the same check, under its numbers."""
    names = [own.name for own in result.input_sets]
    if not any(names):
        return result
    numbers = _LEADING_SETS | (_LATER_SETS if _SETS_BETWEEN.isdisjoint(names) else {})
    kept = {at: numbers[name] for at, name in enumerate(names) if name in numbers and (result.thorough or not at)}
    outputs = [replace(output, trial=kept[output.trial]) for output in result.outputs if output.trial in kept]
    if result.measures and not result.thorough:  # those of one set
        measures = [measure for output in outputs for measure in output.measures]
        result = replace(result, measures=measures)
    return replace(result, outputs=outputs, input_sets=[])


def _judged_loosely(result: Result) -> Result:
    def judged(output: OutputResult) -> OutputResult:
        if (wrong := output.loosely_mismatched) is None:
            return output
        is_by_elements = not output.by_measures and all(measure.passed for measure in output.measures)
        return replace(output, mismatched=wrong, passed=is_by_elements and not wrong)

    outputs = list(map(judged, result.outputs))
    if (samples := result.data_set) is None:
        return replace(result, outputs=outputs)
    # Of very many samples only some are counted, so these are the least that is wrong.
    counts: Counter[str] = Counter()
    for output in outputs:
        counts[output.name] += output.loosely_mismatched or 0
    overall = [
        own if own.exact or own.rule == "given" else replace(own, mismatched=counts[own.name])
        for own in samples.outputs
    ]
    return replace(result, outputs=outputs, samples=replace(samples, outputs=overall))


def _extent(wrong: list[OutputResult], has_trials: bool, result: Result) -> Extent:
    sets, steps = result.input_sets, [output.step for output in wrong if output.step is not None]
    names = [sets[output.trial].name for output in wrong] if has_trials and sets else []
    errors = [output.max_abs for output in wrong]
    errors += [step.max_abs for step in result.steps if steps and not step.passed]  # `wrong` has only the first of them
    return Extent(
        round_up(max(math.inf if error is None else error for error in errors)),
        max(output.mismatched for output in wrong),
        [output.trial for output in wrong] if has_trials else None,
        names if any(names) else None,
        min(output.run for output in wrong) or None,
        step=min(steps, default=None),
    )


def _difference(output: OutputResult) -> str:
    return f"{output.name}: {output.reason if output.reason == 'values' else output.detail or output.reason}"


def _cause(failure: Failure) -> str:
    """A tool's first line only says that it failed. What a crashed model printed last is a matter of chance."""
    first, *rest = printable_lines(failure.message)
    if failure.symptom == "timeout" or (failure.symptom == "crash" and failure.stage != "compile"):
        return ""
    if failure.symptom == "error" and " exited with code " not in first:
        return first
    said = [line for line in rest if not _PROGRESS.match(line)]
    return next(filter(_CAUSE.search, said), said[-1] if said and failure.symptom == "error" else "")


def _steady(text: str) -> str:
    line = " ".join(_NUMBERS.sub("#", _FOLDERS.sub("", text)).split())
    return line if len(line) <= _LONGEST else f"{line[: _LONGEST // 3]} ... {line[-2 * _LONGEST // 3 :]}"
