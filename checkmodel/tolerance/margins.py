"""How much of its tolerance a check has used: at most 1 where it passes, and above 1 where it does not."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from checkmodel.tolerance import requirements
from checkmodel.tolerance.comparison import Compared
from checkmodel.values.results import UNBOUNDED_SHARE, Margin, MeasureResult


def with_shortcut(outputs: Sequence[Compared], first: Sequence[Compared], is_final: bool) -> list[Compared]:
    """`first` is their comparison before any rounding was measured, which `is_final` if none had to be."""
    quick = {own.result.name: own.result for own in first if not own.is_by_type}
    shares = {name: own.tolerance_used for name, own in quick.items() if own.rounding}
    return [
        own
        if shares.get(own.result.name) is None
        else own.renamed(shortcut_used=shares[own.result.name], by_shortcut=is_final)
        for own in outputs
    ]


class Margins:
    """The largest share of each input set. A chain's steps are one set, and so are all samples of a data set."""

    def __init__(self, is_data_set: bool) -> None:
        self._is_data_set = is_data_set
        # By trial, by whether a shortcut was tried, and by whether that was enough.
        self._largest: dict[tuple[int | None, bool, bool], Margin] = {}

    def add(self, compared: Compared) -> None:
        result = compared.result
        used = result.tolerance_used
        if not compared.is_sound and (used is None or used <= 1):  # no tolerance would have helped
            used = UNBOUNDED_SHARE
        if used is None:
            return
        trial = None if self._is_data_set else result.trial
        new = Margin(result.name, used, trial, by_shortcut=result.by_shortcut, shortcut_used=result.shortcut_used)
        known = self._largest.setdefault(key := (trial, new.shortcut_used is not None, new.by_shortcut), new)
        most = known.shortcut_used and max(known.shortcut_used, new.shortcut_used or 0)
        self._largest[key] = replace(max(known, new, key=lambda own: own.used), shortcut_used=most or new.shortcut_used)

    def results(self, measures: Iterable[MeasureResult]) -> list[Margin]:
        return [*self._of_elements(), *map(_of_a_measure, measures)]

    def _of_elements(self) -> Iterator[Margin]:
        """Of many samples or steps, one always comes near the shortcut's limit. Those beyond it say what that means."""
        for (trial, _, by_shortcut), margin in self._largest.items():
            measured = self._largest.get((trial, True, False))
            if not (by_shortcut and measured and (measured.shortcut_used or 0) > 1):
                yield margin


def _of_a_measure(measure: MeasureResult) -> Margin:
    return Margin(measure.output, min(requirements.strain(measure), UNBOUNDED_SHARE), measure=measure.name)
