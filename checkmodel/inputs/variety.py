"""Which input sets a thorough check wants: their sizes, their styles, and what may stand in for a rejected one."""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from checkmodel.inputs.edges import sets_needed
from checkmodel.inputs.sizing import Sizing
from checkmodel.inputs.styles import Kind, Style
from checkmodel.values.ports import DimKey, Extent, Traits

# The budget: how long a dimension gets without a range, and how many elements the inputs of one set have.
LONGEST, MOST_ELEMENTS, _MOST_IF_LONG = 517, 2**18, 2**22
_MOST_THRESHOLD_SETS, _MOST_LONG_SETS, _MOST_ROWS = 24, 3, 4096
_WIDEST = 5
_SHORTER = (512, 257, 129, 128, 65)  # for a table that only the reference's failure reveals


class _Wish(NamedTuple):
    kind: Kind
    batch: int
    length: int  # where the batch is the only open dimension, it gets this size
    least_batch: int  # which the budget does not cut


# The lengths lie just past the usual vector widths and tiles, and each leaves another remainder.
_WISHES = (
    _Wish("large", 3, 7, 3),
    _Wish("realistic", 2, 68, 1),
    _Wish("mixed", 1, LONGEST, 5),
    _Wish("realistic", 1, 1, 1),
    _Wish("ties", 2, 17, 2),
    _Wish("positive", _WIDEST, 33, 1),
    _Wish("negative", 1, 130, 1),
)


class Draft(NamedTuple):
    style: Style
    sizings: list[Sizing]  # the first that the reference takes is used


class Variety:
    def __init__(self, first: Sizing, settled: Collection[tuple[str, int]], extents: Sequence[Extent]) -> None:
        """`first` is known to run. The weights leave no choice in the `settled` dimensions."""
        self._first, self._extents = first, extents
        self.sets_for_thresholds = 0  # how many it would take to try them all
        fixed = {
            key
            for key in first.free
            if key not in first.hints.ranges and not set(first.places[key]).isdisjoint(settled)
        }
        self._batches = [key for key in first.batches if key not in fixed]
        self._lengths = [key for key in first.lengths if key not in fixed]

    def drafts(self, traits: Mapping[str, Traits], special: bool, trials: int | None, seed: int) -> list[Draft]:
        """All but the first set, the most telling first."""
        kinds: list[Kind] = ["nan", "infinite", "tiny"] if special else []
        if any(found.takes_nan for found in traits.values()):
            kinds.append("missing")
        extras = [self._draft(_Wish(kind, 3, 19, 2)) for kind in kinds]
        thresholds = self._threshold_drafts(traits)
        longer = [self._draft(_Wish("realistic", 1, LONGEST, 1), at) for at in range(1, len(self._lengths))]
        wanted = [*extras, *thresholds[:1], *map(self._draft, _WISHES), *longer[: _MOST_LONG_SETS - 1], *thresholds[1:]]
        if trials is None:
            return wanted
        return list(itertools.islice(itertools.chain(wanted, self._at_random(seed)), trials - 1))

    def _threshold_drafts(self, traits: Mapping[str, Traits]) -> list[Draft]:
        # Each leaf gets a few rows, since only some of them lie on its edges.
        rows = [max(4 * len(found.leaves), 6 * len(found.thresholds), len(found.words)) for found in traits.values()]
        if not any(rows):
            return []
        length = min(max(*rows, 35), 67 if self._lengths else _MOST_ROWS)
        sizings = self._draft(_Wish("thresholds", 3, length, 1)).sizings
        needed = max(sets_needed(traits[name], shape) for name, shape in sizings[0].shapes.items())
        parts = needed * 4 if needed > 1 and any(found.leaves for found in traits.values()) else needed
        self.sets_for_thresholds = needed
        return [Draft(Style("thresholds", part), sizings) for part in range(min(parts, _MOST_THRESHOLD_SETS))]

    def _at_random(self, seed: int) -> Iterator[Draft]:
        draw = random.Random(seed)
        for wish in itertools.cycle(_WISHES):
            length = round(math.exp(draw.uniform(0, math.log(LONGEST / 2))))
            yield self._draft(_Wish(wish.kind, draw.randint(1, 9 if length < 64 else 2), length, draw.randint(1, 2)))

    def _draft(self, wish: _Wish, featured: int = 0) -> Draft:
        first, lengths = self._first, self._lengths
        batch = dict.fromkeys(self._batches, wish.batch if lengths else wish.length)
        # Lengths differ, so that a build which mixes two up shows. Unnamed ones at one axis are likely to be one.
        groups = list(dict.fromkeys(map(self._group, lengths)))
        spread = {key: wish.length + 2 * groups.index(self._group(key)) * (wish.length > 1) for key in lengths}
        if wish.length == LONGEST and lengths:
            long = groups[featured % len(groups)]
            spread = {key: LONGEST if self._group(key) == long else first.sizes[key] + 1 for key in lengths}
        shorter = [
            {key: min(size, most) for key, size in spread.items()} for most in _SHORTER if wish.length == LONGEST
        ]
        multiple = {key: first.sizes[key] * (2 + wish.length % 3) for key in lengths}
        choices = [
            batch | spread,
            *(batch | sizes for sizes in shorter),
            batch | dict.fromkeys(lengths, wish.length),
            spread,
            batch | {key: first.sizes[key] + wish.length for key in lengths},
            batch | multiple,
            *(batch | {key: spread[key]} for key in lengths[:4]),
            batch,
        ]
        sizings = [self._affordable(first.changed(sizes), sizes, wish) for sizes in choices]
        distinct = {repr(sizing.shapes): sizing for sizing in (*sizings, first)}
        return Draft(Style(wish.kind), list(distinct.values()))

    def _group(self, key: DimKey) -> object:
        return key if isinstance(key, str) else key[1] - len(self._first.dims[key[0]])

    def _affordable(self, sizing: Sizing, sizes: Mapping[DimKey, int], wish: _Wish) -> Sizing:
        """The ends of a range that the user gave are tried whatever they cost."""
        ranges = sizing.hints.ranges
        # A batch's range ends in a set of short lengths, unless there are no lengths.
        longest = [key for key, size in sizes.items() if size == LONGEST or (key in self._batches and size == _WIDEST)]
        ends = {key: ranges[key][1] for key in longest if key in ranges}
        batches = {
            key: wish.least_batch if not self._lengths else min(2, wish.batch) for key in sizes if key in self._batches
        }
        floors = dict.fromkeys(sizes, 3) | batches
        budget = MOST_ELEMENTS
        if self._lengths:
            budget = (
                _MOST_IF_LONG if wish.length == LONGEST else min(max(budget, 2 * self._first.elements), _MOST_IF_LONG)
            )
        sizing = sizing.at_most(budget, {key: floor for key, floor in floors.items() if key not in ends})
        return sizing.within(self._extents).changed(ends)
