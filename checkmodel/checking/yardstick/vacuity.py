"""What the reference's outputs fail to prove, over all input sets."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from checkmodel.checking.trials import Trial
from checkmodel.tensors.tensor import Values, values_digest
from checkmodel.tolerance.comparison import Compared
from checkmodel.values.results import Doubt, Notice, OutputResult
from checkmodel.values.terms import Vacuity
from checkmodel.values.text import count

_VACUITIES: dict[Vacuity, str] = {
    "empty": "it is empty, so no value was compared",
    "infinite": "the reference has no finite value",
    "zeros": "an output of all zeros would have passed",
    "constant": "it is so flat that a constant would have passed",
    "unstable": "rounding alone can change all of it",
}


def _all_differ(first: Values, second: Values) -> bool:
    pairs = (({name: value}, {name: second.get(name)}) for name, value in first.items())
    return bool(first) and all(values_digest([ours]) != values_digest([theirs]) for ours, theirs in pairs)


@dataclass
class _Output:
    first: OutputResult | None = None
    first_inputs: Values | None = None
    had_other_inputs: bool = False  # each of them, while a constant would still have passed
    sets: int = 0
    elements: int = 0
    unstable: int = 0
    steps: int = 0
    unstable_steps: int = 0
    constants: tuple[float, float] | None = (-math.inf, math.inf)  # those that would have passed in every set
    is_always_vacuous: bool = True
    is_always_drawn: bool = True
    is_always_nan: bool = True
    is_our_fault: bool = True  # in each set it has no values, or checkmodel chose its tolerance
    nan_share: float = 0.0
    softmax_skipped: bool = False

    def add(self, trial: Trial, compared: Compared) -> None:
        result = compared.result
        self.first = self.first if self.first and self.first.total else result
        self.sets, self.elements = self.sets + 1, self.elements + result.total
        self.unstable += result.vacuity == "unstable"
        if trial.step and not trial.is_added:
            self.steps, self.unstable_steps = self.steps + 1, self.unstable_steps + (result.vacuity == "unstable")
        if self.constants and compared.constants and not result.by_measures:
            low, high = max(self.constants[0], compared.constants[0]), min(self.constants[1], compared.constants[1])
            self.constants = (low, high) if low <= high else None
        else:
            self.constants = None
        if self.first_inputs is None:
            self.first_inputs = trial.inputs
        elif self.constants and not (self.had_other_inputs or result.vacuous):
            self.had_other_inputs = _all_differ(self.first_inputs, trial.inputs)
        self.is_always_vacuous &= result.vacuous
        self.is_always_drawn &= trial.is_drawn
        self.is_always_nan &= result.nan_share == 1
        is_chosen = result.rule == "rounding" and bool(result.rounding)
        self.is_our_fault &= is_chosen or result.vacuity in ("empty", "infinite", "unstable")
        self.nan_share = max(self.nan_share, 0.0 if trial.is_borderline else result.nan_share)
        self.softmax_skipped |= result.softmax_skipped

    @property
    def is_mostly_unstable(self) -> bool:
        return 2 * self.unstable >= self.sets

    @property
    def vacuity(self) -> Vacuity | None:
        """An output that is flat in each set still proves something if its level follows the inputs."""
        assert self.first
        if (self.is_always_vacuous and (self.is_mostly_unstable or self.constants)) or (
            self.constants and self.had_other_inputs
        ):
            return self.first.vacuity or "constant"
        return None


class Vacuities:
    def __init__(self) -> None:
        self._outputs: dict[str, _Output] = defaultdict(_Output)
        self._state: Collection[str] = ()

    def add(self, trial: Trial, outputs: Sequence[Compared]) -> None:
        self._state = trial.step.chain.layout.state if trial.step else self._state
        for compared in outputs:
            self._outputs[compared.result.name].add(trial, compared)

    def warnings(self, is_computed: bool, can_vary: Callable[[str], bool]) -> Iterator[Notice]:
        """Of the many outputs of a state, the first speaks for those that have the same kind of warning."""
        groups: dict[object, list[Notice]] = defaultdict(list)
        for name, own in self._by_output(is_computed, can_vary):
            groups[(type(own), own.code) if name in self._state else own].append(own)
        for first, *others in groups.values():
            likewise = f"; likewise {count(len(others), 'more output')} of the state" * bool(others)
            yield replace(first, message=first.message + likewise)

    def _by_output(self, is_computed: bool, can_vary: Callable[[str], bool]) -> Iterator[tuple[str, Notice]]:
        """Outputs that the user supplied may be empty or all NaN, and still prove something."""
        is_all_empty = not any(output.elements for output in self._outputs.values())
        for name, output in self._outputs.items():
            if vacuity := output.vacuity:
                is_flat = vacuity in ("zeros", "constant") and output.first and not output.first.exact
                advice = (
                    "a smaller tolerance, or other inputs" if is_flat and not output.is_our_fault else "other inputs"
                )
                is_in_doubt = output.is_our_fault and (output.is_always_drawn or output.unstable > 0) and can_vary(name)
                kind = Doubt if is_computed and (is_in_doubt or is_all_empty or output.is_always_nan) else Notice
                what = "the reference is all NaN" if output.is_always_nan else _VACUITIES[vacuity]
                yield name, kind("vacuous", f"{name}: {what}; try {advice}, with --input-value or --inputs")
            elif 2 * output.unstable_steps > output.steps:  # a pass would speak of steps that nothing could fail
                share = f"{output.unstable_steps} of {count(output.steps, 'step')}"
                yield name, Doubt("vacuous", f"{name}: in {share}, {_VACUITIES['unstable']}; try fewer --steps")
            elif output.is_mostly_unstable:
                message = f"{name}: in {output.unstable} of {output.sets} trials, {_VACUITIES['unstable']}"
                yield name, Notice("vacuous", message)
            if output.nan_share:
                yield name, Notice("nan", f"{name}: {100 * output.nan_share:.3g}% of the reference is NaN")
            if output.softmax_skipped:
                message = f"{name} is compared without --verify-with-softmax, because that axis has one element"
                yield name, Notice("option-unused", message)
