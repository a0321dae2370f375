"""What reports say about the share of its tolerance that a case used, in one run and over time."""

from __future__ import annotations

import heapq
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from checkmodel.report import provenance
from checkmodel.values.records import Point, Record, Trend
from checkmodel.values.results import UNBOUNDED_SHARE, Margin, Result

SHORTCUT = "A share with ≤ passed before any rounding had to be measured. Measuring could only widen its tolerance."
TREND_COLUMNS = ("case", "runs", "first", "latest", "since")
_GROWTH, _WORTH_A_WORD = 2.0, 0.05


class Share(NamedTuple):
    used: float
    is_bound: bool = False

    def __str__(self) -> str:
        if self.used >= UNBOUNDED_SHARE:
            return "inf"
        if self.used >= 10:
            return f"{self.used:,.0f}x" if self.used < 1e6 else f"{self.used:.1e}x"
        if self.used < 0.001:
            return "<0.1%" if self.used else "0%"
        # Upwards, so that a failure never reads as 100%, nor a bound as less than it is.
        steps = 10 if self.used < 0.1 else 1
        percent = math.ceil(round(100 * steps * self.used, 3)) / steps
        return f"{'≤' * self.is_bound}{max(percent, 101) if self.used > 1 else percent:g}%"

    def of(self, what: str) -> str:
        if self.used >= UNBOUNDED_SHARE:
            return f"more than any multiple of {what}"
        return f"{str(self).removesuffix('x')} times {what}" if self.used >= 10 else f"{self} of {what}"


def _largest(margins: Iterable[Margin]) -> Margin | None:
    return max(margins, key=lambda own: own.used, default=None)


def share_of(result: Result) -> Share | None:
    return Share(top.used, top.by_shortcut) if (top := _largest(result.margins)) else None


def of_a_set(result: Result, trial: int) -> str:
    top = _largest(own for own in result.margins if own.trial == trial)
    return str(Share(top.used, top.by_shortcut)) if top else "-"


def text(result: Result) -> str:
    """The share, and what used it."""
    if (top := _largest(result.margins)) is None:
        return ""
    share = Share(top.used, top.by_shortcut)
    if top.measure:
        return share.of(f"the loss that {top.measure} of {top.output} may have")
    if not top.used:
        return share.of("the tolerance")
    named = top.trial is not None and top.trial < len(result.input_sets)
    where = f" in trial {top.trial} ({result.input_sets[top.trial or 0].name})" if named else ""
    return f"{share.of('the tolerance')}, by {top.output}{where}"


def nearest_to_failing(records: Iterable[Record], most: int) -> list[tuple[Share, Record]]:
    """Of the cases that pass."""
    passes = ((share, own) for own in records if own.result.passed and (share := share_of(own.result)))
    return heapq.nlargest(most, passes, key=lambda entry: entry[0].used)


def on_one_scale(points: Sequence[Point]) -> list[Share | None]:
    """A creeping error outgrows the shortcut, and then has a larger tolerance, which must not look like a cure.

    So a set that took the shortcut is put on the scale of the next run that measured it, or else of the last one.
    """
    scales = [
        {
            own.trial: min(own.used / own.shortcut_used, 1.0)
            for own in point.margins
            if not own.by_shortcut and own.shortcut_used and 1 < own.shortcut_used < UNBOUNDED_SHARE
        }
        for point in points
    ]

    def scaled(margin: Margin, at: int) -> Share:
        known = (scale[margin.trial] for scale in (*scales[at:], *scales[:at][::-1]) if margin.trial in scale)
        scale = next(known, None) if margin.by_shortcut else None
        return Share(margin.used, margin.by_shortcut) if scale is None else Share(margin.used * scale)

    return [max((scaled(own, at) for own in point.margins), default=None) for at, point in enumerate(points)]


class Course(NamedTuple):
    """A trend, as reports show it."""

    trend: Trend
    shares: list[Share | None]

    @property
    def title(self) -> str:
        places = {"on": self.trend.host_arch, "with": self.trend.options}
        return " ".join([self.trend.name, *(f"{word} {place}" for word, place in places.items() if place)])

    @property
    def known(self) -> list[Share]:
        return [share for share in self.shares if share is not None]

    @property
    def is_flat(self) -> bool:
        """Exact in every run, so that there is nothing to draw."""
        return all(share is not None and not share.used for share in self.shares)

    @property
    def is_rising(self) -> bool:
        """It still passes, and uses at least twice what it once did."""
        latest = self.shares[-1]
        if latest is None or self.trend.points[-1].status != "pass":
            return False
        return latest.used >= max(_WORTH_A_WORD, _GROWTH * min(share.used for share in self.known))

    @property
    def rise(self) -> str:
        least = min(self.known)
        since = self.trend.points[max(at for at, share in enumerate(self.shares) if share == least)].started
        return f"from {least.of('its tolerance')} at {provenance.time_text(since)} to {self.shares[-1]}"

    @property
    def changes(self) -> list[int]:
        """The points at which a compiler or runtime was another than before."""
        named = [(at, point.versions) for at, point in enumerate(self.trend.points) if point.versions]
        return [at for (_, before), (at, now) in itertools.pairwise(named) if now != before]

    @property
    def row(self) -> list[str]:
        points = self.trend.points
        ends = [points[at].status if self.shares[at] is None else str(self.shares[at]) for at in (0, -1)]
        return [self.title, f"{len(points):,}", *ends, provenance.time_text(points[0].started)]


def courses(trends: Iterable[Trend]) -> list[Course]:
    """Those that rise first, and then those that are nearest to their limit."""
    found = [Course(trend, on_one_scale(trend.points)) for trend in trends if trend.points]
    return sorted(found, key=lambda own: (not own.is_rising, own.is_flat, -(own.known or [Share(0)])[-1].used))
