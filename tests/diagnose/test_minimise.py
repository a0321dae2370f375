"""The search for a small subset."""

import functools
import math
import random

from hypothesis import given
from hypothesis import strategies as st

from checkmodel.diagnose.minimise import minimise


def counted(holds):
    """The property on frozen sets, memoised as `minimise` asks, and the form of it that takes lists."""
    cached = functools.cache(holds)
    return cached, lambda chosen: cached(frozenset(chosen))


@given(st.integers(1, 200), st.data())
def test_it_finds_exactly_the_needed_items_in_few_tests(size, data):
    needed = data.draw(st.sets(st.integers(0, size - 1), max_size=4))
    cached, holds = counted(lambda chosen: needed <= chosen)
    assert minimise(list(range(size)), holds) == sorted(needed)
    assert cached.cache_info().misses <= 1 + len(needed) * (3 + 1.5 * math.log2(size))


@given(st.lists(st.sets(st.integers(0, 29), min_size=1, max_size=3), min_size=2, max_size=4))
def test_of_several_causes_it_gives_one_whole_and_the_one_that_ends_first(causes):
    found = set(minimise(list(range(30)), lambda chosen: any(cause <= set(chosen) for cause in causes)))
    assert found in causes and not any(cause < found for cause in causes)
    assert max(found) == min(map(max, causes))


@given(st.integers(1, 12), st.integers(0, 10**6))
def test_what_it_gives_holds_and_has_no_item_to_spare_even_where_more_items_can_hide_the_fault(size, seed):
    items = list(range(size))

    def holds(chosen):
        return len(chosen) == size or random.Random(f"{seed} {sorted(chosen)}").random() < 0.2

    found = minimise(items, holds)
    assert holds(found) and found == sorted(set(found))
    assert not any(holds([other for other in found if other != item]) for item in found)


def test_items_that_are_equal_are_still_told_apart():
    items = [[], [], []]
    (found,) = minimise(items, lambda chosen: any(item is items[1] for item in chosen))
    assert found is items[1]


def test_bringing_neighbours_forward_saves_tests_and_changes_no_answer():
    needed, tests = set(range(500, 506)), []
    for reorder in (None, lambda found, rest: rest[::-1] if len(found) == 1 else rest):
        cached, holds = counted(lambda chosen: needed <= chosen)
        assert minimise(list(range(1000)), holds, reorder) == sorted(needed)
        tests.append(cached.cache_info().misses)
    assert tests[1] < tests[0] / 2
