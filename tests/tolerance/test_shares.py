"""The share of its tolerance that an output used, against a plain definition."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from checkmodel.tensors.tensor import to_value
from checkmodel.tolerance.allowances import Allowance, WholeLimits
from checkmodel.tolerance.comparison import compare_outputs
from checkmodel.tolerance.rules import Rules
from checkmodel.values.case import PerOutput
from checkmodel.values.results import UNBOUNDED_SHARE

TOLERANCES = st.sampled_from([0.0, 1e-6, 0.1, 3.0])


def compare(reference, test, rules):
    return compare_outputs({"y": to_value(np.array(reference))}, {"y": to_value(np.array(test))}, rules)[0]


@given(st.lists(st.tuples(st.floats(), st.floats()), max_size=4), TOLERANCES, TOLERANCES)
def test_it_is_at_most_1_just_where_the_output_passes(pairs, rtol, atol):
    reference, test = np.array(pairs).reshape(-1, 2).T
    result = compare(reference, test, Rules(PerOutput(rtol), PerOutput(atol)))
    assert 0 <= result.tolerance_used <= UNBOUNDED_SHARE and (result.tolerance_used <= 1) == result.passed


@given(st.lists(st.tuples(st.floats(-9, 9), st.floats(-1, 1)), min_size=1, max_size=4), TOLERANCES)
def test_it_is_the_largest_error_over_its_own_limit(pairs, rtol):
    reference, errors = np.array(pairs).T
    test = reference + errors
    expected = (np.abs(test - reference) / (0.25 + rtol * np.abs(reference))).max()
    assert compare(reference, test, Rules(PerOutput(rtol), PerOutput(0.25))).tolerance_used == pytest.approx(expected)


@pytest.mark.parametrize(
    ("test", "steps", "used"), [(5, 0, 0), (6, 0, UNBOUNDED_SHARE), (6, 4, 0.25), (9, 4, 1), (13, 4, 2)]
)
def test_of_integers(test, steps, used):
    assert compare([1, 5], [1, test], Rules(int_atol=steps)).tolerance_used == used


@pytest.mark.parametrize(("other", "used"), [("a", 0), ("b", UNBOUNDED_SHARE)])
def test_of_strings(other, used):
    assert compare(np.array(["a"], object), np.array([other], object), Rules()).tolerance_used == used


LOCAL = np.array([1.0, 0.25, 1.0, 1.0])


@pytest.mark.parametrize(
    ("allowance", "errors", "used"),
    [
        (Allowance(1.0, local=LOCAL), [0.25, 0.125, 0, 0], 0.5),  # the smaller error has the smaller limit
        (Allowance(1.0, loose=np.array([8.0, 0, 0, 0])), [2, 0.125, 0, 0], 0.25),  # a tipped decision
        (Allowance(1.0, loose=np.array([np.inf, 0, 0, 0])), [np.nan, 0.125, 0, 0], 0.125),
        (Allowance(1.0, loose=np.array([8.0, 0, 0, 0]), strays=2), [0, 2, 0, 0], 0.5),  # one of two that may stray
        (Allowance(1.0, local=np.ones(4), whole=WholeLimits(9, 0.5)), [0.25] * 4, 0.5),  # the bias is nearer
        (Allowance(1.0, local=np.ones(4), whole=WholeLimits(0.125, 9)), [0.25] * 4, 2),
    ],
)
def test_of_measured_rounding(allowance, errors, used):
    result = compare(np.arange(4.0), np.arange(4.0) + errors, Rules(narrow_epsilon=0.0, rounding={"y": allowance}))
    assert (result.tolerance_used, result.passed) == (used, used <= 1)
