"""The comparison against a plain scalar definition, and through its two front doors."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from helpers import floats
from hypothesis import given, settings
from hypothesis import strategies as st

from checkmodel import assert_close
from checkmodel.tensors.tensor import to_value
from checkmodel.tolerance.comparison import compare_outputs, compare_set
from checkmodel.tolerance.rules import Rules
from checkmodel.values.case import PerOutput

FLOATS = [np.float16, np.float32, np.float64, ml_dtypes.bfloat16, ml_dtypes.float8_e5m2, ml_dtypes.float8_e4m3fn]


TOLERANCES = st.sampled_from([0.0, 2.0**-20, 2.0**-4, 0.5, 1.0, 4.0])


def compare(reference, test, rtol=0.0, atol=0.0, int_atol=0):
    rules = Rules(PerOutput(rtol), PerOutput(atol), int_atol)
    return compare_set({"y": to_value(reference)}, {"y": to_value(test)}, rules, pictures=1)[0].result


def verdicts(reference, test, rtol, atol):
    """What exact arithmetic allows for one element: both answers where it is within a rounding of the limit."""
    if not (math.isfinite(reference) and math.isfinite(test)):
        return {reference == test or (math.isnan(reference) and math.isnan(test))}
    gap, allowed = abs(Fraction(test) - Fraction(reference)), Fraction(atol) + Fraction(rtol) * abs(Fraction(reference))
    return {
        gap <= allowed,
        gap <= allowed * (1 + Fraction(1, 2**50)) + Fraction(5e-324) * bool(rtol),
        gap <= allowed * (1 - Fraction(1, 2**50)) or gap == allowed,
    }


@st.composite
def float_pairs(draw):
    """Any bit patterns, with the test equal, near or unrelated."""
    dtype = np.dtype(draw(st.sampled_from(FLOATS)))
    top = 2 ** (8 * dtype.itemsize)
    patterns = st.one_of(
        st.integers(0, top - 1),
        st.sampled_from(
            np.array([np.inf, -np.inf, np.nan, 0, ml_dtypes.finfo(dtype).max, ml_dtypes.finfo(dtype).min])
            .astype(dtype)
            .view(f"u{dtype.itemsize}")
            .tolist()
        ),
    )
    reference = draw(st.lists(patterns, min_size=1, max_size=8))
    test = [
        draw(st.one_of(st.just(bits), st.integers(-40, 40).map(lambda step, bits=bits: (bits + step) % top), patterns))
        for bits in reference
    ]
    return [np.array(side, f"u{dtype.itemsize}").view(dtype) for side in (reference, test)]


@settings(max_examples=400)
@given(float_pairs(), TOLERANCES, TOLERANCES)
def test_floats_agree_with_the_scalar_definition(pair, rtol, atol):
    result = compare(*pair, rtol, atol)
    allowed = [verdicts(float(left), float(right), rtol, atol) for left, right in zip(*pair, strict=True)]
    assert sum(True not in each for each in allowed) <= result.mismatched <= sum(False in each for each in allowed)
    assert result.passed == (result.mismatched == 0)
    if result.tightest_atol is not None:
        assert compare(*pair, rtol, result.tightest_atol).passed
    if not result.passed:
        assert sum(result.picture.histogram) == result.total and result.worst


@given(st.sampled_from([np.int8, np.uint8, np.int64, np.uint64]), st.data(), st.sampled_from([0, 1, 2**63]))
def test_integers_agree_with_the_scalar_definition(dtype, data, steps):
    limits = np.iinfo(dtype)
    numbers = st.one_of(
        st.integers(limits.min, limits.max), st.sampled_from([limits.min, 0, limits.max - 1, limits.max])
    )
    pairs = data.draw(st.lists(st.tuples(numbers, numbers), min_size=1, max_size=8))
    result = compare(*(np.array(side, dtype) for side in zip(*pairs, strict=True)), rtol=9.0, atol=9.0, int_atol=steps)
    assert result.mismatched == sum(abs(left - right) > steps for left, right in pairs)


def test_statistics_across_many_chunks():
    reference = floats(300, 1000) + 10
    test = reference.copy()
    test[7, 3] += 5
    test[299, 999] += 50
    result = compare(reference, test, 1e-3, 1e-3)
    left, right = reference.astype(float).ravel(), test.astype(float).ravel()
    assert (result.mismatched, [element.index for element in result.worst]) == (2, [[299, 999], [7, 3]])
    assert result.max_abs == np.abs(left - right).max() and result.max_rel == (np.abs(left - right) / left).max()
    assert result.cosine == pytest.approx(left @ right / np.linalg.norm(left) / np.linalg.norm(right), abs=1e-12)
    assert result.top1_agreement == 298 / 300
    assert result.picture.heat[-1][-1] > 1 and result.picture.heat[5][5] == 0


@pytest.mark.parametrize(
    ("reference", "test", "reason"),
    [
        (np.float32(1), np.float32([1]), "shape"),
        (np.zeros((0, 2)), np.zeros((2, 0)), "shape"),
        (np.float32([1]), np.float64([1]), "dtype"),
        (np.array([1, 2], ">i4"), np.array([1, 2], "<i4"), None),
        (np.array(["a", "é"]), np.array([b"a", "é".encode()], object), None),
        (np.array(["a"]), np.array(["a "]), "values"),
        (np.array([True]), np.array([False]), "values"),
        (np.array([1 + 2j]), np.array([1 - 2j]), "values"),
        (np.array([-8], ml_dtypes.int4), np.array([7], ml_dtypes.int4), "values"),
        ([np.ones(2)], [np.ones(2)] * 2, "shape"),
        ([np.ones(2), np.ones(1)], [np.ones(2), np.zeros(1)], "values"),
        ({"a": 1.0, "b": 2.0}, {"b": 2.0, "a": 1.0}, None),
        ({"a": 1.0}, {"b": 1.0}, "shape"),
        (None, None, None),
        (np.ones(1), None, "missing"),
        ([np.ones(1)], np.ones(1), "dtype"),
    ],
)
def test_shapes_types_and_containers(reference, test, reason):
    assert compare(reference, test, 0.05, 0.01, int_atol=1).reason == reason


def test_assert_close():
    assert_close([1.0005, 2.0], [1.0, 2.0])
    assert_close({"a": np.ones(2), "b": np.zeros(1)}, {"b": np.zeros(1) + 1e-3, "a": np.ones(2)}, atol={"b": 0.1})
    assert_close(
        [np.array([3, 1]), np.array([30.0, 10.0])],
        [np.array([1, 3]), np.array([10.0, 30.0])],
        unordered="output_0,output_1",
    )
    with pytest.raises(AssertionError, match=r"(?s)1 of 2 \(50%\).*\[1\] +2\.0 +2\.01"):
        assert_close(np.array([1.0, 2.01]), np.array([1.0, 2.0]))
    with pytest.raises(AssertionError, match="nothing was compared"):
        assert_close([], [])


@given(st.lists(st.integers(-40, 40), min_size=2, max_size=4), st.sampled_from([0, 0.25]), st.integers(0, 20))
def test_an_output_is_vacuous_just_when_some_constant_would_pass(numbers, rtol, atol):
    reference, rules = np.float32(numbers), Rules(PerOutput(rtol), PerOutput(atol))
    edges = [number + sign * (atol + rtol * abs(number)) for number in numbers for sign in (-1, 1)]
    results = [
        compare_outputs({"y": to_value(reference)}, {"y": to_value(reference * 0 + edge)}, rules) for edge in edges
    ]
    assert results[0][0].vacuous == any(result.passed for (result,) in results)
