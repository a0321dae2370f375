"""The input sets beyond the first: their names, sizes and styles, and what may stand in for a rejected one."""

from __future__ import annotations

import functools
import itertools
import math
import random
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from checkmodel.inputs.edges import sets_needed
from checkmodel.inputs.sizing import Sizes, Sizing
from checkmodel.inputs.styles import Kind, Style
from checkmodel.tensors import dtypes
from checkmodel.values.ports import DimKey, Extent, Traits

# The budget: how long a dimension gets without a range, and how many elements the inputs of one set have.
LONGEST, _MOST_ELEMENTS, _MOST_IF_LONG = 517, 2**18, 2**22
_SMALL_ELEMENTS = 2**16
_MOST_THRESHOLD_SETS, _MOST_LONG_SETS, _MOST_ROWS = 24, 3, 4096
_PAST_A_TILE, _MOST_GROUPS = 131, 7
_SHORTER = (257, 129, 128, 65)  # for a table that only the reference's failure reveals
_STRIDES = (8, 32)  # for a network that halves its sizes, and then doubles them again


class Wish(NamedTuple):
    name: str
    kind: Kind
    batch: int
    length: int  # where the batch is the only open dimension, it gets this size
    least_batch: int = 1  # which the budget then does not cut
    is_essential: bool = False


_LONG = Wish("long", "mixed", 1, LONGEST, 5)
_SHORTEST = Wish("shortest", "realistic", 1, 1)
_WIDEST = Wish("widest", "positive", 5, 33)
_MEDIUM = Wish("medium", "mixed", 1, _PAST_A_TILE, is_essential=True)
_MANY = Wish("many", "realistic", 67, 7)
# The lengths lie just past the usual vector widths and tiles. Some repeat, since a new shape may cost a build.
_LEADING = (Wish("large", "large", 3, 7, 3, is_essential=True), _LONG, _SHORTEST)
_FOLLOWING = (
    Wish("normal", "realistic", 2, 68),
    Wish("ties", "ties", 5, 33, 2),
    _WIDEST,
    Wish("negative", "negative", 1, _PAST_A_TILE),
)
_IF_SMALL = (Wish("zeros", "zeros", 3, 7), Wish("sunken", "sunken", 3, 7))


# Changing a number here changes what a seed draws for that set.
_STREAMS = {
    "large": 1,
    "long": 2,
    "shortest": 3,
    "normal": 4,
    "ties": 5,
    "widest": 6,
    "negative": 7,
    "zeros": 8,
    "sunken": 9,
}


class NamedSet(NamedTuple):
    """Its name and its values stay the same, whichever other sets a check has."""

    name: str
    style: Style
    sizing: Sizing
    fallbacks: Callable[[], Sequence[Sizing]] = tuple  # the first that the reference takes stands in for it
    is_essential: bool = False  # it is worth its cost in any model
    held: frozenset[str] = frozenset()  # the inputs that keep the first set's values
    trait: str = ""  # what it is there to reach
    is_doubtful: bool = False  # the reference may well reject it, and a backend may decline it
    is_costly: bool = False  # it is left to --thorough, whatever work is left
    runs: int = 1

    @property
    def stream(self) -> int:
        return _STREAMS.get(self.name) or zlib.crc32(self.name.encode())


def numbered(name: str, index: int) -> str:
    return f"{name}-{index + 1}" if index else name


class SetPlanner:
    def __init__(self, first: Sizing, settled: Collection[tuple[str, int]], extents: Sequence[Extent]) -> None:
        """`first` is known to run. The weights leave no choice in the `settled` dimensions."""
        self.first, self._extents, self._ranges = first, extents, first.hints.ranges
        self.sets_for_thresholds = 0  # how many it would take to try them all
        varied = {
            key for key in first.free if key in self._ranges or not any(at in settled for at in first.places[key])
        }
        self.batches = [key for key in first.batches if key in varied]
        self.lengths = [key for key in first.lengths if key in varied]
        # Unnamed dimensions at one axis are likely to be one and the same.
        kinds = {key: key if isinstance(key, str) else key[1] - len(first.dims[key[0]]) for key in self.lengths}
        numbers = {kind: number for number, kind in enumerate(dict.fromkeys(kinds.values()))}
        self.groups = {key: numbers[kind] % _MOST_GROUPS for key, kind in kinds.items()}

    def named_sets(self, traits: Mapping[str, Traits], special: bool, for_traits: Sequence[NamedSet]) -> list[NamedSet]:
        """All but the first set, the most telling first."""
        kinds: list[Kind] = ["nan", "infinite", "tiny"] if special else []
        if any(found.takes_nan for found in traits.values()):
            kinds.append("missing")
        has_floats = any(dtypes.of_code(port.element_type).inexact for port in self.first.ports)
        thresholds = self._threshold_sets(traits)
        # Compiled code often crashes on these, and the sets after a crash are not judged.
        empty = [own for own in for_traits if not all(own.sizing.sizes.values())]
        long_sets = min(len(set(self.groups.values())), _MOST_LONG_SETS)
        return [
            *map(self.named_set, _LEADING),
            *(own._replace(is_essential=True) for own in thresholds[:1]),
            *(self.named_set(Wish(kind, kind, 3, 19, 2, is_essential=True)) for kind in kinds),
            *(own for own in for_traits if own.is_essential and own not in empty),
            *map(self.named_set, _FOLLOWING),
            *map(self.named_set, [_MEDIUM] if self.lengths else ()),
            *(
                self.named_set(_LONG._replace(name=numbered("long", group), kind="realistic"), group)
                for group in range(1, long_sets)
            ),
            *map(self.named_set, _IF_SMALL if has_floats and self.first.elements <= _SMALL_ELEMENTS else ()),
            *map(self.named_set, [_MANY] if self.lengths and self.batches else ()),
            *(own for own in for_traits if not own.is_essential),
            *thresholds[1:],
            *empty,
        ]

    def _threshold_sets(self, traits: Mapping[str, Traits]) -> list[NamedSet]:
        # Each leaf gets a few rows, since only some of them lie on its edges.
        rows = [max(4 * len(found.leaves), 6 * len(found.thresholds), len(found.words)) for found in traits.values()]
        if not any(rows):
            return []
        length = min(max(*rows, 35), 67 if self.lengths else _MOST_ROWS)
        like = self.named_set(Wish("thresholds", "thresholds", 3, length))
        needed = max(sets_needed(traits[name], shape) for name, shape in like.sizing.shapes.items())
        parts = needed * 4 if needed > 1 and any(found.leaves for found in traits.values()) else needed
        self.sets_for_thresholds = needed
        return [
            like._replace(name=numbered("thresholds", part), style=Style("thresholds", part))
            for part in range(min(parts, _MOST_THRESHOLD_SETS))
        ]

    def at_random(self, seed: int) -> Iterator[NamedSet]:
        """Any number of further sets."""
        draw = random.Random(seed)
        for number, wish in enumerate(itertools.cycle(_LEADING + _FOLLOWING), 1):
            length = round(math.exp(draw.uniform(0, math.log(LONGEST / 2))))
            yield self.named_set(
                Wish(f"random-{number}", wish.kind, draw.randint(1, 9 if length < 64 else 2), length, 2)
            )

    def named_set(self, wish: Wish, long_group: int = 0) -> NamedSet:
        batch = dict.fromkeys(self.batches, wish.batch if self.lengths else wish.length)
        lengths = self._sizes_for(wish, long_group)
        ends = self._range_ends(wish, batch | lengths)
        batch, lengths = ({key: ends.get(key, size) for key, size in sizes.items()} for sizes in (batch, lengths))
        sizing = self._affordable(batch | lengths, wish, ends)

        @functools.cache
        def fallbacks() -> list[Sizing]:
            # What is taken for a batch may have to be a multiple of the size that is known to run.
            batches = [batch, {key: size + -size % max(1, self.first.sizes[key]) for key, size in batch.items()}]
            others = [lengths, *self._stand_ins(wish, lengths)]
            choices = [*(rows | other for other in others for rows in batches), lengths, *batches]
            sizings = [self._affordable(sizes, wish, ends) for sizes in choices]
            return list({repr(own.shapes): own for own in (*sizings, self.first)}.values())[1:]

        is_essential = wish.is_essential or bool(ends) or (wish == _SHORTEST and bool(lengths))
        return NamedSet(wish.name, Style(wish.kind), sizing, fallbacks, is_essential)

    def exactly(self, sizes: Sizes) -> Sizing:
        """With these sizes whatever they cost, or the nearest that the model's bounds and the user's ranges allow."""
        return self.first.changed(sizes).within(self._extents)

    def _sizes_for(self, wish: Wish, long_group: int) -> dict[DimKey, int]:
        """They differ, so that a build which mixes two up shows."""
        if wish.length == LONGEST:
            others = {key: self.first.sizes[key] + 1 for key in self.lengths}
            return others | {key: LONGEST for key, group in self.groups.items() if group == long_group}
        return {key: wish.length + (2 * group if wish.length > 1 else 0) for key, group in self.groups.items()}

    def _range_ends(self, wish: Wish, sizes: Sizes) -> dict[DimKey, int]:
        """The ends of the user's ranges that fall to this set. A batch's last goes with short lengths."""
        ranged = [key for key in sizes if key in self._ranges]
        if wish == _SHORTEST:
            return {key: self._ranges[key][0] for key in ranged}
        widest = self.batches if wish == _WIDEST and self.lengths else []
        return {key: self._ranges[key][1] for key in ranged if sizes[key] == LONGEST or key in widest}

    def _stand_ins(self, wish: Wish, lengths: dict[DimKey, int]) -> Iterator[dict[DimKey, int]]:
        """Lengths for a model that rejects these, the nearest to them first."""
        first, is_long = self.first.sizes, wish.length == LONGEST

        def multiple(key: DimKey, unit: int) -> int:
            low, high = self._ranges.get(key, (1, 2**62))
            times = lengths[key] // unit if is_long else -(-lengths[key] // unit) + self.groups[key]
            return min(max(times, -(-max(low, 1) // unit)), high // unit) * unit

        yield from ({key: multiple(key, unit) for key in lengths} for unit in _STRIDES)
        yield {key: multiple(key, max(1, first[key])) for key in lengths}
        yield from ({key: min(size, most) for key, size in lengths.items()} for most in _SHORTER if wish.length > 128)
        yield dict.fromkeys(lengths, max(lengths.values(), default=0))
        yield {key: first[key] + wish.length for key in lengths}
        yield from ({key: lengths[key]} for key in self.lengths[:4])

    def _affordable(self, sizes: Sizes, wish: Wish, ends: Sizes) -> Sizing:
        """The ends of a range that the user gave are tried whatever they cost."""
        if not sizes:
            return self.first
        budget, least_batch = _MOST_ELEMENTS, wish.least_batch
        if self.lengths:
            budget = min(max(budget, 2 * self.first.elements), _MOST_IF_LONG)
            budget = _MOST_IF_LONG if wish.length == LONGEST or wish == _MEDIUM else budget
            least_batch = min(2, wish.batch)
        floors = {key: 3 if key in self.groups else least_batch for key in sizes if key not in ends}
        sizing = self.first.changed(sizes).at_most(budget, floors).within(self._extents)
        return sizing.changed({key: size for key, size in ends.items() if sizes.get(key) == size})
