"""The search for a small subset."""

from hypothesis import given
from hypothesis import strategies as st

from checkmodel.diagnose.minimise import minimise


@given(st.integers(1, 200), st.data())
def test_minimise_finds_exactly_the_needed_items_in_few_tests(size, data):
    needed, tests = data.draw(st.sets(st.integers(0, size - 1), max_size=4)), []
    assert minimise(list(range(size)), lambda chosen: not tests.append(chosen) and needed <= set(chosen)) == sorted(
        needed
    )
    assert len(tests) <= 1 + 16 * len(needed)
