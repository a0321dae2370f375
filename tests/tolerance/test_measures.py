"""--require, against plain definitions."""

from pathlib import Path

import numpy as np
import pytest
from helpers import call, floats
from hypothesis import given, settings
from hypothesis import strategies as st

from checkmodel import CheckFailed, UsageError, assert_close
from checkmodel.tensors.tensor import Tensor
from checkmodel.tolerance.comparison import compare_set
from checkmodel.tolerance.measures import MEASURES
from checkmodel.tolerance.rules import Rules
from checkmodel.tolerance.totals import Totals
from checkmodel.values.case import Case, PerOutput, Requirement


def softmax(rows):
    powers = np.exp(rows - rows.max(1, keepdims=True))
    return powers / powers.sum(1, keepdims=True)


PLAIN = {
    "cosine": lambda r, t: (r * t).sum() / np.linalg.norm(r) / np.linalg.norm(t),
    "snr": lambda r, t: 10 * np.log10((r**2).sum() / ((t - r) ** 2).sum()),
    "top1": lambda r, t: np.mean(r.argmax(1) == t.argmax(1)),
    "top5": lambda r, t: np.mean([a.argmax() in np.argsort(-b)[:5] for a, b in zip(r, t, strict=True)]),
    "kl": lambda r, t: (softmax(r) * np.log(softmax(r) / softmax(t))).sum(1).mean(),
    "mismatched": lambda r, t: np.mean(~np.isclose(t, r, 0.05, 0.01)),
}


def measured(name, pairs):
    rules = Rules.of(Case(rtol=PerOutput(0.05), atol=PerOutput(0.01), require=(Requirement("", name, ">=", 0.5),)))
    totals = Totals(rules, "samples")
    for trial, (r, t) in enumerate(pairs):
        compared = compare_set({"y": Tensor.from_numpy(r)}, {"y": Tensor.from_numpy(t)}, rules)
        totals.add([own.renamed(trial=trial) for own in compared])
    (measure,) = totals.figures().measures
    return measure.value


def test_every_measure_has_a_plain_definition():
    assert PLAIN.keys() == MEASURES.keys()


@pytest.mark.parametrize("name", PLAIN)
@settings(max_examples=15)
@given(st.lists(st.integers(1, 700), min_size=1, max_size=4), st.integers(6, 90), st.floats(0.01, 3))
def test_a_measure_over_samples_is_that_of_all_their_rows_together(name, rows, width, noise):
    references = [floats(size, width, seed=at, scale=1 + at) for at, size in enumerate(rows)]
    tests = [own + floats(*own.shape, seed=9 + at, scale=noise) for at, own in enumerate(references)]
    expected = PLAIN[name](*(np.concatenate(side).astype(np.float64) for side in (references, tests)))
    assert measured(name, list(zip(references, tests, strict=True))) == pytest.approx(expected, rel=1e-9)


def test_probabilities_are_not_flattened_by_a_second_softmax():
    reference, test = floats(4, 10, scale=3).astype(float), floats(4, 10, seed=1, scale=3).astype(float)
    assert measured("kl", [(softmax(reference), softmax(test))]) == pytest.approx(PLAIN["kl"](reference, test))


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_extreme_doubles_are_measured_like_any(scale):
    reference, test = floats(3, 8).astype(float), floats(3, 8, seed=1).astype(float)
    for name in ("cosine", "snr"):
        assert measured(name, [(reference * scale, test * scale)]) == pytest.approx(PLAIN[name](reference, test))


@pytest.mark.parametrize("require", ["top1>=0.5", "top5>=0.5", "cosine>=0.1", "snr>=1", "kl<=0.1"])
def test_a_constant_meets_no_requirement(require):
    with pytest.raises(CheckFailed):
        assert_close(np.zeros((50, 100), np.float32), floats(50, 100), require=require)


def test_a_requirement_replaces_the_rule_for_elements_unless_a_tolerance_is_given():
    expected = floats(20, 10)
    near = expected + floats(20, 10, seed=1, scale=0.02)
    assert_close(near, expected, require="cosine>=0.999")
    assert_close(near, expected, require="mismatched<=0.1", atol=0.05)
    for settings_ in ({"require": "cosine>=0.99999"}, {"require": "cosine>=0.999", "atol": 1e-3}):
        with pytest.raises(CheckFailed):
            assert_close(near, expected, **settings_)
    with pytest.raises(CheckFailed, match="1 of 2 outputs differs: b"):
        assert_close({"a": near, "b": near}, {"a": expected, "b": expected}, require="a:cosine>=0.999")


@pytest.mark.parametrize("spoil", [np.nan, np.inf, "shape", "type"])
def test_shapes_types_nan_and_infinities_must_still_match(spoil):
    expected = floats(20, 10)
    actual = expected[:19] if spoil == "shape" else expected.astype(float if spoil == "type" else np.float32)
    if not isinstance(spoil, str):
        actual[3, 3] = spoil
    for require in ("top1>=0.5", "mismatched<=0.5", "cosine>=0.5"):
        with pytest.raises(CheckFailed):
            assert_close(actual, expected, require=require)


def test_labels_are_not_judged_by_nearness_unless_they_are_named():
    labels, scores = np.arange(1000, 1100), floats(2, 10)
    sides = ({"labels": labels + 1, "scores": scores}, {"labels": labels, "scores": scores})
    with pytest.raises(CheckFailed, match="differs: labels"):
        assert_close(*sides, require="cosine>=0.99")
    assert_close(*sides, require="labels:cosine>=0.99")


@pytest.mark.parametrize(
    ("require", "words"),
    [
        ("top1", "quote it"),
        ("top1>0.9", "MEASURE>=X"),
        ("cosin>=0.9", "did you mean cosine"),
        ("top1>=90", "can never hold"),
        ("top1>=nan", "not a finite number"),
        ("values:top1>=0.9", "did you mean value"),
        ("top5>=0.9", "over 5 in a row"),
    ],
)
def test_a_requirement_that_cannot_be_judged_is_refused(require, words):
    with pytest.raises(UsageError, match=words):
        assert_close(floats(2, 4), floats(2, 4), require=require)


def test_compare_takes_two_folders_of_samples():
    for side in ("a", "b"):
        Path(side).mkdir()
        for number in range(10):
            np.savez(f"{side}/{number}.npz", y=floats(1, 8, seed=number) * (-1 if (side, number) == ("b", 7) else 1))
    done = call("compare", "a", "b", "--require", "top1>=0.9")
    assert (done.code, done.json["measures"][0]["value"], done.json["samples"]["failed"]) == (0, 0.9, 1)
    assert "the worst being 7.npz" in done.out and call("compare", "a", "b").code == 1
    assert "vacuous" in call("compare", "a", "b", "--require", "top1>=0").warnings
    Path("b/3.npz").unlink()
    lacking = call("compare", "a", "b", "--require", "top1>=0.5")
    assert lacking.code == 1 and "3.npz: the test has no such output" in lacking.out


def test_a_measure_of_classes_does_not_fall_on_what_it_cannot_see():
    expected = {"logits": floats(8, 10), "score": floats(8), "boxes": floats(8, 4)}
    for name in ("score", "boxes"):
        with pytest.raises(CheckFailed, match=f"differs: {name}"):
            assert_close(expected | {name: expected[name] + 100}, expected, require="top1>=0.99")


def test_rounded_probabilities_are_probabilities():
    steps = np.round(softmax(floats(5, 1000, scale=2)) * 255) / 255
    with pytest.raises(CheckFailed):
        assert_close(steps[::-1], steps, require="kl<=0.01")


@pytest.mark.parametrize(("shared", "require"), [(-1e9, "cosine>=0.9"), (-1e9, "snr>=10"), (np.nan, "top1>=0.9")])
def test_a_shared_mask_or_nan_does_not_hide_the_rest(shared, require):
    expected, unrelated = floats(50, 10), floats(50, 10, seed=1)
    expected[1:, 3] = unrelated[1:, 3] = shared
    unrelated[0] = expected[0]
    with pytest.raises(CheckFailed):
        assert_close(unrelated, expected, require=require)
