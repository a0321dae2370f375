"""The kinds of model that users bring, end to end."""

import ml_dtypes
import numpy as np
import pytest
from helpers import call, floats, parse, save, save_data

from checkmodel import check


def test_unique_has_shapes_that_depend_on_the_data():
    model = parse(
        "(int64[n] x) => (int64[?] y, int64[?] first, int64[n] inverse, int64[?] counts) { "
        "y, first, inverse, counts = Unique(x) }"
    )
    result = check(model, ref_backend="reference", trials=3)
    assert result.passed and len({output.total for output in result.outputs if output.name == "y"}) > 1
    golden = [np.array([1, 2, 3]), np.array([1, 0, 0]), np.array([1, 0, 1]), np.array([1, 2])]
    reasons = [output.reason for output in check(model, inputs=[np.array([2, 1, 2])], golden=golden).outputs]
    assert reasons == ["shape", "shape", None, None]


def test_unsorted_topk_may_permute_values_and_indices_only_together():
    text = (
        "(float[5,2] x) => (float[3,2] v, int64[3,2] i) <int64[1] k = {3}> { "
        "v, i = TopK <axis = 0, sorted = %d> (x, k) }"
    )
    x = floats(5, 2)
    indices = np.argsort(-x, axis=0)[:3][[2, 0, 1]]
    values = np.take_along_axis(x, indices, 0)
    assert check(parse(text % 0), inputs=[x], golden=[values, indices]).passed
    assert check(parse(text % 0), inputs=[x], golden=[values[::-1], indices]).status == "mismatch"
    assert check(parse(text % 1), inputs=[x], golden=[values, indices]).status == "mismatch"


def test_pow_with_mixed_types_in_opset_12_equals_a_cast_in_opset_9():
    old = parse("(float[8] x, int64[8] n) => (float[8] y) { f = Cast <to = 1> (n) y = Pow(x, f) }", opset=9)
    mixed = "(float[8] x, int64[8] n) => (float[8] y) { y = Pow(x, n) }"
    assert check(old, test_model=parse(mixed, opset=12), input_value="0:min0.5max2", rtol=1e-5, atol=0).passed
    assert check(old, test_model=parse(mixed, opset=9)).failure.stage == "load"


@pytest.mark.parametrize(("operator", "corner"), [("MaxPool", 24.0), ("AveragePool", 24.0)])
def test_pools_with_ceil_mode(operator, corner):
    text = (
        "(float[1,1,5,5] x) => (float[1,1,?,?] y) { "
        "y = %s <kernel_shape = [2, 2], strides = [2, 2], ceil_mode = %d> (x) }"
    )
    x = np.arange(25, dtype=np.float32).reshape(1, 1, 5, 5)
    reduce = np.max if operator == "MaxPool" else np.mean
    expected = np.float32([[[[reduce(x[0, 0, i : i + 2, j : j + 2]) for j in (0, 2, 4)] for i in (0, 2, 4)]]])
    assert expected[0, 0, 2, 2] == corner
    assert check(parse(text % (operator, 1)), inputs=[x], golden=[expected], rtol=1e-6, atol=0).passed
    assert check(parse(text % (operator, 1)), test_model=parse(text % (operator, 0))).outputs[0].reason == "shape"


def elman(x, w, r, lengths):
    state, states = np.zeros((x.shape[1], len(r))), []
    for step, row in enumerate(x):
        live = (step < lengths)[:, None]
        state = np.where(live, np.tanh(row @ w.T + state @ r.T), state)
        states.append(state * live)
    return np.array(states), state


def test_an_elman_network_at_onnx_test_tolerances():
    weights = {"w": floats(1, 6, 4, scale=0.5), "r": floats(1, 6, 6, seed=1, scale=0.3)}
    model = parse(
        "(float[steps,batch,4] x) => (float[steps,1,batch,6] y) { y = RNN <hidden_size = 6> (x, w, r) }",
        weights=weights,
    )
    result = check(model, rtol=1e-3, atol=1e-7)
    assert result.passed and result.inputs[0].type == "float32[16x1x4]"
    x = floats(5, 2, 4)
    expected = elman(x, weights["w"][0], weights["r"][0], np.array([5, 5]))[0][:, None].astype(np.float32)
    assert check(model, inputs=[x], golden=[expected], rtol=1e-3, atol=1e-7).passed
    assert not check(model, inputs=[x], golden=[expected * np.float32(1.002)], rtol=1e-3, atol=1e-7).passed


def test_a_character_network_against_a_stored_golden():
    weights = {
        "table": floats(27, 4),
        "w": floats(1, 6, 4, seed=1),
        "r": floats(1, 6, 6, seed=2, scale=0.3),
        "out": floats(6, 27, seed=3),
    }
    model = save(
        """(int64[steps,batch] tokens, int32[batch] lengths)
            => (float[1,batch,27] logits, int64[1,batch] best, float[1,batch,6] state) {
            x = Gather(table, tokens)
            states, state = RNN <hidden_size = 6> (x, w, r, "", lengths)
            logits = MatMul(state, out)
            best = ArgMax <axis = 2, keepdims = 0> (logits)
        }""",
        weights=weights,
    )
    tokens, lengths = np.random.RandomState(0).randint(0, 27, (7, 3)), np.int32([7, 4, 1])
    state = elman(weights["table"][tokens], weights["w"][0], weights["r"][0], lengths)[1][None].astype(np.float32)
    outputs = [state @ weights["out"], (state @ weights["out"]).argmax(2), state]
    assert (
        call(
            "-m", model, "--golden", save_data("golden", [tokens, lengths], outputs), "--rtol", "1e-3", "--atol", "1e-5"
        ).code
        == 0
    )
    wrong = call(
        "-m", model, "--golden", save_data("golden", [tokens, lengths], [outputs[0] + 1, outputs[1] + 1, state])
    )
    assert [output["passed"] for output in wrong.json["outputs"]] == [False, False, True]
    assert call("-m", model, "--trials", 4).code == 0


@pytest.mark.parametrize(
    ("name", "code", "dtype"),
    [
        ("float16", 10, np.float16),
        ("bfloat16", 16, ml_dtypes.bfloat16),
        ("float8e4m3fn", 17, ml_dtypes.float8_e4m3fn),
        ("int4", 22, ml_dtypes.int4),
    ],
)
@pytest.mark.full
def test_narrow_types_go_in_and_come_out_right(name, code, dtype):
    text = (
        f"(float[5] x, {name}[5] n) => ({name}[5] y, float[5] z) {{ y = Cast <to = {code}> (x) z = Cast <to = 1> (n) }}"
    )
    model, x = parse(text, opset=21, ir_version=10), np.float32([-7, -1, 0, 3, 6])
    assert check(model, inputs=[x, x.astype(dtype)], golden=[x.astype(dtype), x], rtol=0, atol=0).passed
    assert check(model, inputs=[x, x.astype(dtype)], golden=[x[::-1].astype(dtype), x]).outputs[0].mismatched == 4
    assert check(model).passed


@pytest.mark.full
def test_strings_sequences_maps_and_optionals_survive_a_saved_reference():
    model = save(
        """(string[3] s, seq(float[2]) q, float[2,2] p, optional(float[2]) o)
           => (string[3] t, seq(float[2]) r, seq(map(int64, float)) m, bool has, optional(float[2]) same) {
            t = Identity(s)
            r = Identity(q)
            m = ai.onnx.ml.ZipMap <classlabels_int64s = [4, 9]> (p)
            has = OptionalHasElement(o)
            same = Identity(o)
        }"""
    )
    first = call("-m", model)
    assert first.code == 0 and [output["total"] for output in first.json["outputs"][:5]] == [3, 6, 4, 1, 2]
    assert call("-m", model, "--skip-ref").json["outputs"] == first.json["outputs"]


@pytest.mark.full
def test_a_very_long_graph_meets_no_recursion_limit():
    body = " ".join(f"v{index + 1} = {'Tanh' if index == 0 else 'Neg'}(v{index})" for index in range(5000))
    model = parse(f"(float[8] v0) => (float[8] v5000) {{ {body} }}")
    assert check(model, extra="--maccel=NNPA", trials=2).test.accelerator.nodes_on == ["v1"]
    faulty = parse(f"(float[8] v0) => (float[8] v5000) {{ {body.replace('Neg(v3000)', 'Exp(v3000)')} }}")
    diagnosis = check(model, test="-O0", test_model=faulty, trials=1, diagnose=True).diagnosis
    assert diagnosis.culprits[0].nodes == ["v3001"]


def test_the_other_model_must_have_the_same_outputs():
    both = parse("(float[2] x) => (float[2] y, float[2] z) { y = Relu(x) z = Neg(x) }")
    other = parse("(float[2] input) => (double[2] y, float[2] w) { y = Cast <to = 11> (input) w = Neg(input) }")
    assert {output.name: output.reason for output in check(both, test_model=other).outputs} == {
        "y": "dtype",
        "z": "missing",
        "w": "extra",
    }


@pytest.mark.full
def test_the_reference_backend_in_float64_is_more_exact():
    model = parse("(float[4] x) => (float[4] y) <float big = {1e8}> { a = Add(x, big) y = Sub(a, big) }")
    x = np.float32([0.5, 1, 2, 3])
    exact = {"test_backend": "reference", "inputs": [x], "golden": [x], "rtol": 0, "atol": 0}
    assert check(model, test="--float64", **exact).passed
    assert check(model, **exact).status == "mismatch"
