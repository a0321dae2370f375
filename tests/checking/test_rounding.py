"""How rounding is measured. `--atol auto` measures even where the outputs agree."""

import shlex
import subprocess

import numpy as np
import pytest
from helpers import ADD, EXAMPLE, call, codes, floats, parse, save

from checkmodel import UsageError, assert_close, check

WEIGHTS = {"w": floats(64, 64, scale=0.2)}
AUTO = {"atol": "auto", "backend": "ort", "trials": 1}


def layer(last, result="float[N,64]", constants=""):
    text = f"(float[N,64] x) => ({result} y) <float half = {{0.5}}{constants}> {{ m = MatMul(x, w) {last} }}"
    return parse(text, weights=WEIGHTS)


def reordered(last, **more):
    """The same sums, taken backwards: right, and rounded otherwise."""
    model = layer(last, **more)
    backwards = "g = Gather <axis = 1> (x, order) v = Gather(w, order) m = MatMul(g, v)"
    head = parse(f"(float[N,64] x) => (float[N,64] m) {{ {backwards} }}", weights={"order": np.arange(64)[::-1]})
    nodes = [*head.graph.node, *model.graph.node[1:]]
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    model.graph.initializer.extend(head.graph.initializer)
    return model


def test_the_tolerance_follows_the_model_and_the_inputs_and_not_the_test_side():
    def atol(model, x, **more):
        [output] = check(model, inputs={"x": x}, **AUTO, **more).outputs
        assert (output.atol_source, output.rtol) == ("measured", 0)
        return output.atol

    x, plain = floats(4, 64), layer("y = Identity(m)")
    assert 1e-7 < atol(plain, x) < 3e-5
    assert 500 < atol(plain, x * 1000) / atol(plain, x) < 2000
    assert atol(plain, x, test_model=layer("y = Add(m, half)")) == atol(plain, x)
    cancelling = layer("a = Add(m, big) y = Sub(a, big)", constants=", float big = {30000}")
    assert atol(cancelling, x) > 300 * atol(plain, x)


@pytest.mark.full
@pytest.mark.parametrize("opset", [8, 17])
@pytest.mark.parametrize(
    ("kind", "least", "most"), [("float16", 1e-3, 0.1), ("float", 1e-7, 2e-5), ("double", 1e-16, 1e-13)]
)
def test_it_is_that_of_the_models_own_type(opset, kind, least, most):
    model = parse(f"({kind}[40] x) => ({kind}[40] y) {{ a = Mul(x, x) y = Sqrt(a) }}", opset=opset)
    assert least < check(model, input_value="x:min1max3", **AUTO).outputs[0].atol < most


def test_a_model_that_only_moves_values_must_agree_exactly():
    moved = "(float[2,3] x) => (float[3,2] y) { y = Transpose(x) }"
    nudged = "(float[2,3] x) => (float[3,2] y) <float f = {1.0000002}> { t = Transpose(x) y = Mul(t, f) }"
    assert check(parse(moved), test_model=parse(nudged), **AUTO).status == "mismatch"


DECISIONS = {
    "floor": ("float[N,64]", "s = Mul(m, big) y = Floor(s)", "s = Mul(m, big) y = Ceil(s)"),
    "cast": (
        "int64[N,64]",
        "s = Mul(m, big) y = Cast <to = 7> (s)",
        "s = Mul(m, big) r = Round(s) y = Cast <to = 7> (r)",
    ),
}


@pytest.mark.parametrize("name", DECISIONS)
def test_a_decision_that_rounding_tips_is_excused_and_a_wrong_one_is_not(name):
    result, right, wrong = DECISIONS[name]
    more = {"result": result, "constants": ", float big = {300}"}
    model, settings = layer(right, **more), {"inputs": {"x": floats(3000, 64)}, **AUTO}
    sound = check(model, test_model=reordered(right, **more), **settings)
    assert sound.passed and sound.outputs[0].excused > 0 and "excused" in str(sound)
    assert check(model, test_model=layer(wrong, **more), **settings).status == "mismatch"


def test_a_tie_that_no_rounding_precedes_is_not_excused():
    def model(last):
        return parse(
            "(float[N,8] x) => (int64[N,1] y) <float two = {2}> "
            f"{{ m = Mul(x, two) y = ArgMax <axis = 1, select_last_index = {last}> (m) }}"
        )

    assert check(model(0), test_model=model(1), thorough=True).status == "mismatch"


def test_a_masks_huge_values_do_not_widen_the_tolerance_of_the_rest():
    mask = np.where(np.arange(64) < 10, 0, -1e9).astype(np.float32)

    def masked(last):
        return parse(
            f"(float[N,64] x) => (float[N,64] y) <float f = {{1.001}}> {{ m = MatMul(x, w) {last} }}",
            weights={**WEIGHTS, "mask": mask},
        )

    result = check(masked("y = Add(m, mask)"), test_model=masked("s = Mul(m, f) y = Add(s, mask)"), **AUTO)
    assert result.status == "mismatch" and result.outputs[0].atol < 1e-5


def test_a_mask_of_the_lowest_float_may_not_be_dropped():
    mask = np.where(np.arange(64) < 10, 0, np.finfo(np.float32).min).astype(np.float32)
    masked = parse(
        "(float[N,64] x) => (float[N,64] y) { m = MatMul(x, w) y = Add(m, mask) }", weights={**WEIGHTS, "mask": mask}
    )
    assert check(masked, **AUTO).passed
    assert check(masked, test_model=layer("y = Identity(m)"), **AUTO).status == "mismatch"


@pytest.mark.parametrize("opset", [17, 18])
def test_onnxs_own_formula_for_a_variance_is_only_rounding(opset):
    """onnx-mlir computes it so."""
    axis = "(%s, axis)" if opset > 17 else " <axes = [1]> (%s)"
    formula = f"""m = ReduceMean{axis % "x"} q = Mul(x, x) s = ReduceMean{axis % "q"} p = Mul(m, m) v = Sub(s, p)
        w = Add(v, e) r = Sqrt(w) d = Sub(x, m) y = Div(d, r)"""
    text = "(float[N,4] x) => (float[N,4] y) <float[4] g = {1, 1, 1, 1}, float e = {1e-5}, int64[1] axis = {1}> { %s }"
    fused, spelt, wrong = (
        parse(text % nodes, opset=opset)
        for nodes in ("y = LayerNormalization(x, g)", formula, formula.replace("w = Add(v, e)", "w = Abs(v)"))
    )
    assert check(fused, test_model=spelt, thorough=True).passed
    assert check(fused, test_model=wrong, thorough=True).status == "mismatch"


def test_the_arithmetic_of_a_mask_and_of_a_size_is_exact():
    text = """(float[2,8] x, float[2,8] mask) => (float[2,8] y, float[?] z) <float one = {1}, float low = {-10000}> {
        hidden = Sub(one, mask) bias = Mul(hidden, low) scores = Add(x, bias) y = Softmax(scores)
        size = Shape <start = 1> (x) real = Cast <to = 1> (size) same = Mul(real, one) whole = Cast <to = 7> (same)
        z = ConstantOfShape(whole)
    }"""
    assert [output.atol < 2e-6 for output in check(parse(text), **AUTO).outputs] == [True, True]


def test_rounding_inside_bodies_functions_and_unsorted_graphs_counts():
    looped = """(float[8] x) => (float[8] y) <int64 trips = {3}, bool yes = {1}> {
        y = Loop(trips, yes, x) <body = step (int64 i, bool go, float[8] v) => (bool more, float[8] w) {
            more = Identity(go) w = local.grow(v) }> }"""
    grow = '<domain: "local", opset_import: ["" : 17]> grow (a) => (b) { b = Exp(a) }'
    unsorted = "(float[8] x) => (float[8] y) { y = Relu(e) e = Exp(x) }"
    for model in (parse(looped, functions=grow), parse(unsorted)):
        assert 1e-7 < check(model, **AUTO).outputs[0].atol < 1e-3


def test_a_narrow_device_gets_what_its_format_explains(half_device):
    def on_device(last, flags="--opt=none --npu"):
        return check(layer(last), test=flags, backend="standin-half", atol="auto", inputs={"x": floats(8, 64)})

    sound = on_device("t = Tanh(m) y = Neg(t)")
    assert (
        sound.passed and "float16" in sound.tolerance and 1e-4 < sound.outputs[0].max_abs < sound.outputs[0].atol < 0.1
    )
    assert on_device("t = Tanh(m) y = Neg(t)", "--opt=full --npu").status == "mismatch"


@pytest.mark.full
def test_a_converted_model_gets_its_format_and_one_narrow_node_does_not():
    wide = layer("t = Tanh(m) y = Exp(t)")
    one = layer("h = Cast <to = 10> (m) f = Cast <to = 1> (h) t = Tanh(f) y = Exp(t)")
    converted = parse(
        "(float[N,64] x) => (float[N,64] y) "
        "{ h = Cast <to = 10> (x) m = MatMul(h, w) t = Tanh(m) e = Exp(t) y = Cast <to = 1> (e) }",
        weights={"w": WEIGHTS["w"].astype(np.float16)},
    )
    assert check(wide, test_model=converted, thorough=True, test="-O0").passed
    assert check(wide, test_model=one, thorough=True, test_backend="reference").status == "mismatch"


def test_the_simulation_is_measured_in_its_format_and_still_says_what_it_is():
    result = check(EXAMPLE, extra="--maccel=NNPA", **AUTO)
    [output] = result.outputs
    assert result.passed and "DLFloat16" in result.tolerance and output.max_abs < output.atol < 10 * output.max_abs
    assert "simulated" in codes(result)


@pytest.mark.full
def test_random_operators_are_pinned_and_then_measured():
    texts = [
        "(float[64] x) => (float[64] y) { r = RandomNormalLike(x) y = Mul(x, r) }",
        "(float[64] x) => (float[64] y) <float p = {0.3}, bool on = {1}> { y = Dropout(x, p, on) }",
    ]
    for model in map(parse, texts):
        pinned = check(model, thorough=True)
        assert pinned.passed and pinned.outputs[0].atol < 1e-6


@pytest.mark.full
def test_auto_by_name_with_an_rtol_in_the_command_and_where_there_is_no_model():
    save("(float[4] x) => (float[4] a, float[4] b) { a = Exp(x) b = Sin(x) }")
    done = call("-m", "model.onnx", "--atol", "a=auto", "--rtol", "a=1e-3", "--trials", "1")
    assert [(o["atol_source"], o["rtol"]) for o in done.json["outputs"]] == [("measured", 1e-3), ("measured", 0)]
    assert "a=auto" in shlex.split(done.json["command"]) and "measured on ort" in done.out
    call("compare", "check-ref", "check-ref", "--atol", "auto").refuses("--atol auto", "no model")
    with pytest.raises(UsageError, match="no model"):
        assert_close([1.0], [1.0], atol="auto")


def test_a_pass_under_a_loose_rule_warns_of_an_error_that_rounding_does_not_explain():
    loose = {"backend": "ort", "trials": 1, "rtol": 0.05, "atol": 0.01}
    result = check(layer("y = Tanh(m)"), test_model=layer("y = Identity(m)"), input_value="x:min-.05max.05", **loose)
    assert result.passed and "beyond-rounding" in codes(result)
    off = parse(ADD.replace("{1}", "{1.001}"))
    assert check(parse(ADD), test_model=off, fail_on="beyond-rounding", **loose).exit_code == 4
    cancelling = layer("a = Add(m, big) y = Sub(a, big)", constants=", float big = {300}")
    result = check(cancelling, test_model=layer("y = Identity(m)"), **loose)
    assert result.passed and result.outputs[0].max_abs > 1e-5 and not codes(result)


def test_a_small_fault_is_diagnosed_and_reproduced_by_the_measured_tolerance():
    sound = layer("t = Tanh(m) s = Mul(t, f) y = Sin(s)", constants=", float f = {1.5}")
    faulty = layer("t = Tanh(m) s = Mul(t, f) y = Sin(s)", constants=", float f = {1.50005}")
    [culprit] = check(sound, test_model=faulty, diagnose=True, reproducer="repro", **AUTO).diagnosis.culprits
    assert culprit.nodes == ["s"] and subprocess.run(f"{culprit.reproducer}/run.sh").returncode == 1


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_an_interpolation_may_let_in_a_trace_of_neighbours_whose_weight_is_zero(mode):
    def resized(scale):
        constants = f"<float[4] scales = {{1, 1, 1, {scale}}}>"
        return parse(
            f'(float[9,2,5,7] x) => (float[9,2,5,4] y) {constants} {{ y = Resize <mode = "{mode}"> (x, , scales) }}'
        )

    x = floats(9, 2, 5, 7)
    x[..., 2] = 0  # on which the second column falls
    options = {"inputs": [x], "backend": "ort"}
    rounded = check(resized(0.6), test_model=resized(np.nextafter(np.float32(0.6), np.float32(1))), **options)
    assert rounded.passed and rounded.outputs[0].max_abs > 0
    assert check(resized(0.6), test_model=resized(0.6001), **options).status == "mismatch"
