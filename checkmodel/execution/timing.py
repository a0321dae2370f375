"""How long a side took."""

from __future__ import annotations

import statistics
from collections.abc import Sequence

from checkmodel.values.results import Speedup, Timing


def timing_of(compile_seconds: float, load_seconds: float, runs: Sequence[float]) -> Timing:
    low, median, high = statistics.quantiles(runs, n=4, method="inclusive") if len(runs) > 1 else [runs[0]] * 3
    return Timing(compile_seconds, load_seconds, median, len(runs), min(runs), low, high, max(runs))


def speedup_of(reference: Timing | None, test: Timing | None) -> Speedup | None:
    """The spread sets each side's lower quartile against the other's upper one."""
    if reference is None or test is None or not test.fastest:
        return None
    low, high = reference.lower_quartile / test.upper_quartile, reference.upper_quartile / test.lower_quartile
    return Speedup(reference.run / test.run, *((low, high) if test.runs > 1 else (None, None)))
