"""How much of its tolerance a check used, when it ran, and with which versions."""

import itertools
import json
from datetime import datetime, timezone
from pathlib import Path

import decoders
import numpy as np
import onnxruntime
import pytest
from helpers import ADD, call, floats, parse, save, suite

from checkmodel import check
from checkmodel.report.margins import Share, on_one_scale
from checkmodel.values.records import Point
from checkmodel.values.results import UNBOUNDED_SHARE
from checkmodel.values.stamps import moment
from checkmodel.version import VERSION

# The difference of two large values rounds by far more than its own size suggests.
CANCELS = "(float[4,8] x) => (float[4,8] y) { up = Add(x, far)  down = Sub(up, far)  y = Add(down, error) }"


def off_by(error):
    return parse(CANCELS, weights={"far": np.float32(100), "error": np.float32([error] + [0] * 7)})


def against(error, **settings):
    return check(off_by(0), test_model=off_by(error), backend="ort", test="-O0", **settings)


@pytest.mark.parametrize(("error", "used"), [(0.125, 0.25), (0.25, 0.5), (1, 2)])
def test_under_a_given_rule(error, used):
    result = against(error, rtol=0, atol=0.5, trials=1)
    assert result.tolerance_used == pytest.approx(used, 1e-6) and result.passed == (used <= 1)
    assert not result.margins[0].by_shortcut and f"{100 * used:g}%" in str(result)


def test_an_error_that_outgrows_the_shortcut_keeps_rising_over_time():
    errors = [2e-8 * 4**power for power in range(10)]
    results = [against(error, trials=1) for error in errors]
    used, by_shortcut = zip(*((own.tolerance_used, own.margins[0].by_shortcut) for own in results), strict=True)
    assert [share <= 1 for share in used] == [own.passed for own in results]
    assert by_shortcut[0] and "≤" in str(results[0]) and not results[-1].passed
    # On its own, the first measured run looks better than the one before it.
    assert used[by_shortcut.index(False)] < used[by_shortcut.index(False) - 1]
    drawn = [share.used for share in on_one_scale([Point("", own.status, "", own.margins) for own in results])]
    assert all(2 < later / earlier < 8 for earlier, later in itertools.pairwise(drawn)) and drawn[-1] == used[-1]


def test_a_data_set_has_the_share_of_its_worst_sample():
    samples = [{"x": np.full((2, 3), value, "f")} for value in (1, 4, 2)]
    scaled = parse("(float[2,3] x) => (float[2,3] y) <float k = {1.125}> { y = Mul(x, k) }")
    same = parse("(float[2,3] x) => (float[2,3] y) { y = Identity(x) }")
    result = check(same, test_model=scaled, inputs=samples, rtol=0, atol=1, backend="ort")
    assert result.passed and result.tolerance_used == result.samples.outputs[0].tolerance_used == 0.5


@pytest.mark.parametrize(("required", "passes"), [("snr>=10", True), ("snr>=30", False), ("top1>=1", True)])
def test_a_requirement_has_the_share_of_its_loss(required, passes):
    x = floats(4, 8)
    np.save("a.npy", x)
    np.save("b.npy", 1.1 * x)  # 20 dB
    done = call("compare", "a.npy", "b.npy", "--require", required)
    expected = {"snr>=10": 0.1, "snr>=30": 10, "top1>=1": 0}[required]
    assert done.json["tolerance_used"] == pytest.approx(expected, 1e-4) and (done.code == 0) == passes


@pytest.mark.parametrize("other", [np.float32([np.nan, 2]), np.float32([1, 2, 3])])
@pytest.mark.parametrize("words", [[], ["--require", "cosine>=0.5"]])
def test_what_no_tolerance_would_excuse_is_unbounded(other, words):
    np.save("a.npy", np.float32([1, 2]))
    np.save("b.npy", other)
    done = call("compare", "a.npy", "b.npy", *words)
    assert (done.code, done.json["tolerance_used"]) == (1, UNBOUNDED_SHARE)


def test_steps_have_the_share_of_the_worst_step():
    words = (
        "-m",
        decoders.decoder(),
        "--steps",
        3,
        "--rtol",
        0,
        "--test-model",
        decoders.decoder("n.onnx", noise=1e-4),
    )
    done = call(*words, "--atol", 1)
    assert done.code == 0 and done.json["tolerance_used"] == max(step["max_abs"] for step in done.json["steps"])


def test_a_check_that_compared_nothing_has_no_share():
    result = check(save(ADD), backend="ort", ignore_output="*")
    assert result.status == "inconclusive" and result.tolerance_used is None


@pytest.mark.parametrize(
    ("share", "text"),
    [(Share(1.0), "100%"), (Share(1 + 1e-15), "101%"), (Share(0.991, True), "≤100%"), (Share(1e-9), "<0.1%")],
)
def test_no_share_is_rounded_across_the_limit(share, text):
    assert str(share) == text


def test_a_green_page_says_when_it_ran_with_which_versions_and_each_cases_share():
    save(off_by(0))
    save(off_by(0.124), "near.onnx")
    before = datetime.now(timezone.utc).replace(microsecond=0)
    cases = [{"model": "model.onnx", "test-model": "near.onnx", "rtol": 0, "atol": atol} for atol in (0.25, 0.5)]
    done = suite(json.dumps({"defaults": {"backend": "ort", "trials": 1}, "cases": cases}))
    (run,) = json.loads(Path("check-results/results.json").read_text())["runs"]
    assert done.code == 0 and before <= moment(run["started"]) <= datetime.now(timezone.utc)
    page = Path("check-results/index.html").read_text()
    assert f"{moment(run['started']):%Y-%m-%d %H:%M}" in page and " 50%" in page and " 25%" in page
    assert f"checkmodel {VERSION}; ort {onnxruntime.__version__}" in page and "used 50% of the tolerance" in done.out
