"""The verdict on many input sets, added up one set at a time so that none has to be kept."""

from __future__ import annotations

import array
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from checkmodel.tensors.dtypes import Array
from checkmodel.tolerance import requirements
from checkmodel.tolerance.comparison import Compared
from checkmodel.tolerance.margins import Margins
from checkmodel.tolerance.measures import MEASURES, shown_cosine, shown_top1
from checkmodel.tolerance.rules import Rules
from checkmodel.values.case import Requirement, names_matching
from checkmodel.values.errors import UsageError
from checkmodel.values.results import MOST_KEPT_SAMPLES, Margin, MeasureResult, Notice, OutputResult, Samples, Spread
from checkmodel.values.text import listing

_MOST_NAMED, _BARS = 10, 10


class Figures(NamedTuple):
    outputs: list[OutputResult]
    measures: list[MeasureResult]
    samples: Samples | None
    margins: list[Margin]

    @property
    def passed(self) -> bool:
        return all(output.passed for output in self.outputs)


def _larger(first: float | None, second: float | None) -> float | None:
    return max((value for value in (first, second) if value is not None), default=None)


class _Output:
    """One output, over all sets."""

    def __init__(self) -> None:
        self.kept: list[Compared] = []
        self.worst: Compared | None = None
        self.overall: OutputResult | None = None
        self.sums: dict[str, Array] = {}
        self.worst_drawn: dict[str, tuple[float, Array]] = {}  # a measure's loss in one drawn set, and its sums there
        self.wanted: dict[Requirement, None] = {}
        self.misses: Counter[tuple[str, str, float]] = Counter()
        self.figures: dict[str, array.array[float]] = defaultdict(lambda: array.array("d"))

    def add(self, compared: Compared, is_drawn: bool) -> None:
        result = compared.result
        for own in (own for own in result.measures if is_drawn and MEASURES[own.name].weighs_by_size):
            known = self.worst_drawn.get(own.name)
            if result.vacuity != "zeros" and (known is None or own.loss > known[0]):
                self.worst_drawn[own.name] = own.loss, compared.sums[own.name]
        if result.step is None or self._takes_the_place_of_its_chain(compared):
            self._keep(compared)
        self.overall = _merged(self.overall, compared)
        self.sums |= {name: sums + self.sums.get(name, 0) for name, sums in compared.sums.items()}
        self.wanted |= dict.fromkeys(compared.wanted)
        self.misses.update((own.name, own.relation, own.required) for own in result.measures if not own.passed)
        values = {own.name: own.value for own in result.measures} | {"max abs": result.max_abs}
        for name, value in values.items():
            if value is not None and result.step is None:
                self.figures[name].append(value)

    def _takes_the_place_of_its_chain(self, step: Compared) -> bool:
        """Of a chain of steps, only the first that fails is kept, or else the worst."""
        if not self.kept or (known := self.kept[-1]).result.trial != step.result.trial:
            return True
        if is_worse := known.is_sound and step.badness > known.badness:
            self.kept.pop()
        return is_worse

    def _keep(self, compared: Compared) -> None:
        if self.worst is None or compared.badness > self.worst.badness:
            if self.worst and self.worst.result.picture and compared.result.picture:  # one picture is enough
                self.kept = [item.renamed(picture=None) if item is self.worst else item for item in self.kept]
            self.worst = compared
        elif compared.result.picture:
            compared = compared.renamed(picture=None)
        self.kept.append(compared)

    def prune(self) -> None:
        """Warnings are made from what is kept, so the most and the least telling references stay too."""
        worst = sorted(self.kept, key=lambda item: item.badness, reverse=True)[:MOST_KEPT_SAMPLES]
        most_nan = max(self.kept, key=lambda item: item.result.nan_share)
        soundest = min(self.kept, key=lambda item: (item.result.vacuous, item.result.nan_share))
        self.kept = list({item.result.trial: item for item in (*worst, most_nan, soundest)}.values())

    def measures(self, name: str) -> list[MeasureResult]:
        """Drawn sets differ in scale, and in a sum the largest would drown the rest. So the worst of them counts."""
        alone = self.sums | {measure: sums for measure, (_, sums) in self.worst_drawn.items()}
        together, worst = (requirements.judged(name, list(self.wanted), sums) for sums in (self.sums, alone))
        return [
            replace(own, missed_by=self.misses[own.name, own.relation, own.required])
            for own in (max(pair, key=lambda own: own.loss) for pair in zip(together, worst, strict=True))
        ]

    def results(self, meets_all: bool) -> Iterator[OutputResult]:
        """A set that misses a requirement alone fails only if the whole misses one, and then the worst always does."""
        for item in self.kept:
            passed = item.is_sound and (meets_all or (item.result.passed and item is not self.worst))
            reason = None if passed else item.result.reason or "values"
            yield item.result if passed == item.result.passed else replace(item.result, passed=passed, reason=reason)

    def summary(self, meets_all: bool) -> OutputResult:
        assert self.overall
        return replace(
            self.overall,
            passed=self.overall.passed and meets_all,
            reason=self.overall.reason or (None if meets_all else "values"),
            cosine=shown_cosine(self.sums),
            top1_agreement=shown_top1(self.sums),
        )


def _merged(so_far: OutputResult | None, compared: Compared) -> OutputResult:
    new = compared.result
    if new.passed != compared.is_sound:
        new = replace(new, passed=True, reason=None)
    if so_far is None:
        return replace(new, trial=0, sample=None, step=None, worst=[], picture=None, measures=[])
    atols = (so_far.tightest_atol, new.tightest_atol)
    return replace(
        so_far,
        passed=so_far.passed and new.passed,
        reason=so_far.reason or new.reason,
        detail=so_far.detail or new.detail,
        type=so_far.type if so_far.type == new.type else f"{so_far.type.partition('[')[0]}[varies]",
        mismatched=so_far.mismatched + new.mismatched,
        total=so_far.total + new.total,
        max_abs=_larger(so_far.max_abs, new.max_abs),
        max_rel=_larger(so_far.max_rel, new.max_rel),
        tightest_atol=None if None in atols else _larger(*atols),
        nan_share=max(so_far.nan_share, new.nan_share),
        vacuous=so_far.vacuous and new.vacuous,
        vacuity=new.vacuity and so_far.vacuity,
        excused=so_far.excused + new.excused,
        rounding=_larger(so_far.rounding, new.rounding),
        tolerance_used=_larger(so_far.tolerance_used, new.tolerance_used),
        by_shortcut=max(so_far, new, key=lambda own: own.tolerance_used or 0).by_shortcut,
        shortcut_used=_larger(so_far.shortcut_used, new.shortcut_used),
    )


def _spread(output: str, figure: str, values: Sequence[float]) -> Spread | None:
    finite = np.array(values)[np.isfinite(values)]
    if not finite.size or (low := float(finite.min())) == (high := float(finite.max())) or math.isinf(high - low):
        return None
    bars = np.minimum((finite - low) / (high - low) * _BARS, _BARS - 1).astype(int)
    return Spread(output, figure, low, high, np.bincount(bars, minlength=_BARS).tolist())


class Totals:
    def __init__(self, rules: Rules, source: str | None = None) -> None:
        """With the `source` of a data set, only its worst samples' results are kept."""
        self._rules, self._source = rules, source
        self._outputs: dict[str, _Output] = defaultdict(_Output)
        self._sets = self._failed = 0
        self._chain: int | None = None  # the trial of the latest step
        self._has_failed = False
        self._margins = Margins(is_data_set=source is not None)

    def add(self, outputs: Sequence[Compared], is_drawn: bool = False) -> None:
        """Those of one input set, or of one of its steps."""
        chain = next((own.result.trial for own in outputs if own.result.step is not None), None)
        if chain is None or chain != self._chain:
            self._sets, self._chain, self._has_failed = self._sets + 1, chain, False
        if not (self._has_failed or all(compared.result.passed for compared in outputs)):
            self._failed, self._has_failed = self._failed + 1, True
        for compared in outputs:
            output = self._outputs[compared.result.name]
            output.add(compared, is_drawn)
            self._margins.add(compared)
            if (self._source is not None or chain is not None) and len(output.kept) > 2 * MOST_KEPT_SAMPLES:
                output.prune()

    def is_worst_failure(self, compared: Compared) -> bool:
        known = self._outputs.get(compared.result.name)
        return bool(compared.result.worst) and not (known and known.worst and known.worst.badness >= compared.badness)

    def _worst_first(self) -> list[OutputResult]:
        """The worst output of each set that is kept, as that set alone would be judged."""
        kept = (item for output in self._outputs.values() for item in output.kept)
        worst: dict[int, OutputResult] = {}
        for item in sorted(kept, key=lambda item: item.badness, reverse=True):
            worst.setdefault(item.result.trial, item.result)
        return list(worst.values())

    def require_applied(self) -> None:
        """A requirement that judges no output would be ignored in silence."""
        for wanted in self._rules.required:
            names = self._named_by(wanted)
            if self._outputs and not any(self._is_held_to(name, wanted) for name in names):
                found = listing((f"{name} is {self._outputs[name].kept[0].result.type}" for name in names), 3)
                measure = MEASURES[wanted.measure]
                unclear = "that is not clearly the one with classes" if measure.ranks_classes else "of wide integers"
                hint = "" if wanted.output else f" (an output {unclear} has to be named, as in NAME:{wanted})"
                raise UsageError(f"--require {wanted} needs {measure.needs}{hint}, and {found or 'it is ignored'}")

    def _named_by(self, wanted: Requirement) -> list[str]:
        return names_matching(wanted.output or "*", self._outputs)

    def _is_held_to(self, name: str, wanted: Requirement) -> bool:
        """Or, for a pattern, to the requirement that replaces it."""
        is_pattern = wanted.output not in ("", name)
        return any(
            own == wanted or (is_pattern and own.measure == wanted.measure) for own in self._outputs[name].wanted
        )

    def unmeasured(self) -> str | None:
        """Why a requirement has no value, although it applies."""
        for wanted in self._rules.required:
            held = (self._outputs[name] for name in self._named_by(wanted) if self._is_held_to(name, wanted))
            if not any(wanted.measure in output.sums for output in held):
                return f"--require {wanted} was not measured: the reference has no finite values for it"
        return None

    def warnings(self) -> Iterator[Notice]:
        for wanted in filter(requirements.passes_the_worst, self._rules.required):
            yield Notice("vacuous", f"--require {wanted} holds even for the worst {wanted.measure} that there can be")

    def figures(self, each_alone: bool = False) -> Figures:
        for output in self._outputs.values() if self._source is not None else ():
            output.prune()
        measures = {name: output.measures(name) for name, output in self._outputs.items()}
        meets = {name: all(own.passed for own in measures[name]) for name in measures}
        results = [
            result
            for name, output in self._outputs.items()
            for result in ((item.result for item in output.kept) if each_alone else output.results(meets[name]))
        ]
        judged = [own for name in measures for own in measures[name]]
        return Figures(
            sorted(results, key=lambda result: result.trial),
            judged,
            self._samples(meets) if self._sets > 1 or (self._sets and self._source is not None) else None,
            self._margins.results(judged),
        )

    def _samples(self, meets: dict[str, bool]) -> Samples:
        spreads = (
            _spread(name, figure, values)
            for name, output in self._outputs.items()
            for figure, values in output.figures.items()
        )
        return Samples(
            self._source,
            self._sets,
            self._failed,
            [result.trial for result in self._worst_first()[:_MOST_NAMED]],
            [output.summary(meets[name]) for name, output in self._outputs.items()],
            [spread for spread in spreads if spread],
        )
