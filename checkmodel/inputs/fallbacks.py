"""Other sizes and values to try, where the reference rejects the usual ones. The likeliest come first."""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from checkmodel.inputs.shapes import choose_shapes, with_ranks
from checkmodel.inputs.sizing import Sizing
from checkmodel.tensors import dtypes

_USUAL_SIZES = (32, 64, 8, 4, 3, 2, 128, 224, 256, 1024)
_OTHER_RANKS = (1, 3, 4, 2, 5, 0)
_INTEGER_RANGES = ((1, 3), (0, 1), (1, 1), (0, 0))
_ENDING_FLOATS = ((1.5, 3.0), (-0.9, -0.2), (0.2, 0.9), (-3.0, -1.5))
_ENDING_INTEGERS = ((2, 9), (-9, -2), (1, 1), (-1, -1))
_MOST_NUMBERS, _MOST_GUESSES, _MOST_ENDINGS, _MOST_DRAWS, _MOST_ELEMENTS = 12, 600, 16, 45, 2**24


class Guess(NamedTuple):
    sizing: Sizing
    integers: tuple[int, int] | None = None  # the range for integers about which the graph says nothing
    ranges: Mapping[str, tuple[float, float]] = {}  # for the inputs that decide when a loop ends
    stream: int = 0  # of the values, if those that the seed itself gives do not end it

    def __str__(self) -> str:
        integers = "integers in [{}, {}]".format(*self.integers) if self.integers else ""
        ranges = (f"{name} in [{low:g}, {high:g}]" for name, (low, high) in self.ranges.items())
        return (
            ", ".join(filter(None, [str(self.sizing), integers, *ranges, "other values" * bool(self.stream)]))
            or "scalars"
        )


def ending_guesses(first: Guess, deciding: Collection[str]) -> Iterator[Guess]:
    """For a loop that does not end: other draws, one range for all that decide it, and each against the others."""
    has_data = any(math.prod(first.sizing.shapes[name]) > 1 for name in deciding)
    yield from (first._replace(stream=stream) for stream in range(1, _MOST_DRAWS if has_data else 0))
    types = {port.name: dtypes.of_code(port.element_type) for port in first.sizing.ports if port.name in deciding}
    names = [name for name, dtype in types.items() if dtype.kind in ("int", "float")]
    alike = ([choice] * len(names) for choice in range(len(_ENDING_FLOATS)))
    mixed = itertools.product(range(len(_ENDING_FLOATS)), repeat=len(names))
    for choices in itertools.islice(dict.fromkeys(map(tuple, (*alike, *itertools.islice(mixed, 64)))), _MOST_ENDINGS):
        ranges = {
            name: (_ENDING_FLOATS if types[name].inexact else _ENDING_INTEGERS)[choice]
            for name, choice in zip(names, choices, strict=True)
        }
        yield first._replace(ranges=ranges)


def guesses(first: Sizing, numbers: Sequence[int], unranked: Sequence[str]) -> Iterator[Guess]:
    """`numbers` are sizes that the model or its failure mentions, and `unranked` the inputs whose rank is a guess."""
    has_integers = any(dtypes.of_code(port.element_type).kind == "int" for port in first.ports)
    ranges = _INTEGER_RANGES if has_integers else ()
    sizes = list(dict.fromkeys([*list(dict.fromkeys(numbers))[:_MOST_NUMBERS], *_USUAL_SIZES]))
    ranked = list(_with_other_ranks(first, unranked))
    found = itertools.chain(
        map(Guess, ranked),
        map(Guess, _with_sums(first)),
        (Guess(summed) for size in (4, 2) for summed in _with_sums(first.changed(dict.fromkeys(first.lengths, size)))),
        (Guess(first, bounds) for bounds in ranges),
        map(Guess, _with_one_size(first, sizes)),
        (Guess(sizing) for other in ranked for sizing in _with_one_size(other, sizes[:4])),
        _at_random([first, *ranked], [1, *sizes], [None, *ranges]),
    )
    seen = {repr((first.shapes, None))}
    for guess in itertools.islice(found, _MOST_GUESSES):
        key = repr((guess.sizing.shapes, guess.integers))
        if key not in seen and _is_affordable(guess.sizing, first):
            seen.add(key)
            yield guess


def _is_affordable(sizing: Sizing, first: Sizing) -> bool:
    """Attention takes the square of a length for each row of the batch."""
    rows, length = (max((sizing.sizes[key] for key in keys), default=1) for keys in (sizing.batches, sizing.lengths))
    return sizing.elements <= max(_MOST_ELEMENTS, first.elements) and (rows == 1 or rows * length**2 <= _MOST_ELEMENTS)


def _with_other_ranks(first: Sizing, unranked: Sequence[str]) -> Iterator[Sizing]:
    """One rank for all; then one for the first input, which is usually the data, and another for the rest."""
    pairs = [(rank, rank) for rank in _OTHER_RANKS] + list(itertools.product(_OTHER_RANKS, (1, 0)))
    for leading, rest in pairs if unranked else ():
        ranks = dict.fromkeys(unranked, rest) | {unranked[0]: leading}
        ports = with_ranks(first.ports, ranks)
        sizing = Sizing.of(ports, first.hints, choose_shapes(ports, first.hints, {}))
        yield sizing.changed({key: size for key, size in first.sizes.items() if isinstance(key, str)})


def _with_sums(first: Sizing) -> Iterator[Sizing]:
    """As for a mask that covers the cached tokens and the new ones."""
    lengths = first.lengths[:6]
    for total in (key for key in first.places if key not in first.batches):
        for terms in itertools.combinations([key for key in lengths if key != total], 2):
            yield replace(first, sums={total: terms})


def _with_one_size(first: Sizing, sizes: Sequence[int]) -> Iterator[Sizing]:
    groups = [first.lengths, first.free, *([key] for key in first.free[:8])]
    for size, keys in itertools.product([*sizes, 1], groups):
        yield first.changed(dict.fromkeys(keys, size))


def _at_random(
    sizings: Sequence[Sizing], sizes: Sequence[int], ranges: Sequence[tuple[int, int] | None]
) -> Iterator[Guess]:
    draw = random.Random(0)
    while True:
        sizing, few = draw.choice(sizings), draw.sample(sizes, 3)
        choices = {key: draw.choice([*few, 1, sizing.sizes[key]]) for key in sizing.free}
        yield Guess(sizing.changed(choices), draw.choice(ranges))
