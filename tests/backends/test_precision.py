"""What a side really computed in. Each claim is held against a model whose result shows the format."""

import numpy as np
import pytest
from helpers import call, codes, need, parse, save

from checkmodel import check
from checkmodel.backends import registry

OVERFLOWS = "(float[4] v) => (float[4] w) { x = Cast<to = 10>(v) a = Mul(x, x) y = Sqrt(a) w = Cast<to = 1>(y) }"
IN_A_BRANCH = """(float16[4] x, bool c) => (float16[4] y) { y = If(c) <
    then_branch = yes () => (float16[4] p) { a = Mul(x, x) p = Div(a, x) },
    else_branch = no () => (float16[4] q) { q = Identity(x) }> }"""
ONLY_STORES = "(float[4] x) => (float[4] y) { a = Cast<to = 1>(w) y = Mul(x, a) }"
ONLY_MOVES = "(float16[4,4] x) => (float16[8,4] y) { a = Transpose(x) b = Relu(a) y = Concat<axis = 0>(b, x) }"
HAS_A_KERNEL = "(float16[4,4] x) => (float16[4,4] y) { a = LayerNormalization(x, w) y = Relu(a) }"
# In bfloat16, 300 + 0.5 is 300.
ROUNDS = """(float[4] v) => (float[4] w) <float[1] small = {0.5}> {
    x = Cast<to = 16>(v) s = Cast<to = 16>(small) a = Add(x, s) y = Mul(a, s) w = Cast<to = 1>(y) }"""
LARGE = np.full(4, 300, np.float32)


def full(*values):
    return pytest.param(*values, marks=pytest.mark.full)


def against(text, expected, backend, flags):
    need(registry.status_of(backend)[0], f"the {backend} backend")
    golden = [np.full(4, expected, np.float32)]
    return check(parse(text), backend=backend, test=flags, inputs=[LARGE], golden=golden, rtol=1e-6, atol=0)


@pytest.mark.parametrize(
    ("backend", "flags", "widens"),
    [
        *(("ort", f"-O{level}", True) for level in range(4)),
        ("reference", "", False),
        full("openvino", "--precision=f32", True),
        full("tvm", "-O3", False),
        full("iree", "-O3", False),
        full("c", "-O3", False),
    ],
)
def test_float16_is_called_widened_just_where_it_does_not_overflow(backend, flags, widens):
    result = against(OVERFLOWS, 300 if widens else np.inf, backend, flags)
    assert result.status == ("inconclusive" if widens else "pass") and ("precision-widened" in codes(result)) == widens
    assert result.test.precision == ({"float16": "float32"} if widens else {})


@pytest.mark.parametrize(
    ("backend", "flags", "widens"),
    [("reference", "", False), full("tvm", "-O1", False), full("tvm", "-O2", True), full("iree", "-O0", True)],
)
def test_bfloat16_is_called_widened_just_where_it_is_not_rounded(backend, flags, widens):
    result = against(ROUNDS, 150.25 if widens else 150, backend, flags)
    assert result.passed and ("precision-widened" in codes(result)) == widens


def test_the_warning_names_each_side_outlasts_the_cache_and_gives_true_advice():
    np.savez("in.npz", x=LARGE.astype(np.float16), c=np.array(True))
    words = ("-m", save(IN_A_BRANCH), "--backend", "ort", "--inputs", "in.npz")
    assert call(*words).code == 4
    again = call(*words, "--allow", "precision-widened")
    assert again.code == 0 and again.json["reference"]["cached"] and "float16 as float32" in again.out
    reference, test, _ = (item["message"] for item in again.json["warnings"] if item["code"] == "precision-widened")
    assert reference.startswith("the reference side") and "--ref-backend reference" in reference
    assert test.startswith("the test side") and "--test-backend reference" in test
    narrow = call(*words, "--test-backend", "reference")
    assert narrow.code == 1 and narrow.json["outputs"][0]["worst"][0]["test"] == "inf"


@pytest.mark.parametrize("text", [ONLY_STORES, ONLY_MOVES, HAS_A_KERNEL])
def test_float16_that_is_stored_moved_or_has_a_kernel_is_not_widened(text):
    result = check(parse(text, weights={"w": np.float16([1, 2, 3, 4])}), backend="ort")
    assert result.passed and "precision-widened" not in codes(result)
