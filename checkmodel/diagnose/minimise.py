"""Finding a small subset that still has some property."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

_T = TypeVar("_T")


def minimise(
    items: Sequence[_T],
    holds: Callable[[list[_T]], bool],
    reorder: Callable[[list[_T], list[_T]], list[_T]] | None = None,
) -> list[_T]:
    """A subset from which no one item can go, given that all of `items` hold. Early items are preferred.

    Each round finds the shortest prefix that holds together with what is known to be needed; the last
    item of that prefix is needed too. That takes about k log n tests for k of n items. `reorder` may then
    bring forward the items that are likely to be needed with those found. `holds` should be memoised.
    """
    needed: list[_T] = []
    rest = list(items)
    while rest and not holds(needed):
        low, high, step = 0, len(rest), 1
        while high - low > 1:
            # Small prefixes are cheap to test, so grow from the front before bisecting.
            size = min(low + step, (low + high) // 2)
            if holds(needed + rest[:size]):
                high = size
            else:
                low, step = size, step * 4
        needed, rest = [*needed, rest[high - 1]], rest[: high - 1]
        rest = reorder(needed, rest) if reorder else rest
    shrunk = True
    while shrunk:  # the property need not be monotonic
        shrunk = False
        for item in list(needed):
            fewer = [other for other in needed if other is not item]
            if holds(fewer):
                needed, shrunk = fewer, True
    chosen = set(map(id, needed))
    return [item for item in items if id(item) in chosen]
