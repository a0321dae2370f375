"""What the default tolerance lets pass, and how it joins one that the user gave."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, call, floats, parse, save

from checkmodel import UsageError, check

WEIGHTS = floats(256, 32, scale=1 / 16)
HALVES = WEIGHTS.astype(np.float16)


def scaled(factor, bias=0.0):
    constants = f"<float c = {{{factor}}}, float b = {{{bias}}}>"
    return parse(f"(float[N,10] x) => (float[N,10] y) {constants} {{ t = Mul(x, c) y = Add(t, b) }}")


def dense(bias=0.0):
    text = f"(float[N,256] x) => (float[N,32] y) <float b = {{{bias}}}> {{ m = MatMul(x, w) y = Add(m, b) }}"
    return parse(text, weights={"w": WEIGHTS})


def dense_in_half(bias=0.0):
    nodes = "h = Cast <to = 10> (x) m = MatMul(h, w) f = Cast <to = 1> (m) y = Add(f, b)"
    return parse(f"(float[N,256] x) => (float[N,32] y) {{ {nodes} }}", weights={"w": HALVES, "b": np.float32(bias)})


def cancelling(big):
    """Right, and off by the rounding of `big`."""
    return parse(f"(float[N,10] x) => (float[N,10] y) <float b = {{{big}}}> {{ t = Add(x, b) y = Sub(t, b) }}")


SAME = "(float[N,10] x) => (float[N,10] y) { y = Identity(x) }"


@pytest.mark.parametrize(
    ("test_model", "given", "status"),
    [
        (scaled(2.0002), {}, "mismatch"),
        (scaled(2.06), {"atol": 1e-6}, "mismatch"),
        (scaled(2, 0.005), {"rtol": 1e-5}, "mismatch"),
        (scaled(2, 0.005), {"rtol": 1e-5, "thorough": True}, "mismatch"),
        (scaled(2, 0.005), {"atol": 0.006}, "pass"),
        (scaled(2.02), {"rtol": 0.011}, "pass"),
        (scaled(2.04), {"rtol": 0.05, "atol": 0.01}, "pass"),
    ],
)
def test_beside_a_given_half_there_is_only_rounding(test_model, given, status):
    assert check(scaled(2), test_model=test_model, **given).status == status


@pytest.mark.parametrize(
    ("given", "failing"),
    [
        ({}, set()),
        ({"atol": 1e-9}, {"first"}),  # rounding is over 5% of the smallest values there
        ({"atol": 2e-3, "rtol": 0}, set()),
        ({"atol": 1e-9, "rtol": 1e-9}, {"first"}),
        ({"atol": 1e-9, "rtol": 1e-9, "trials": 2}, {"first", "large"}),
    ],
)
def test_a_given_tolerance_gives_way_to_rounding_only_in_sets_that_were_added_unasked(given, failing):
    result = check(cancelling(30000), test_model=parse(SAME), shape_info="N:40", **given)
    assert {result.input_sets[own.trial].name for own in result.outputs if not own.passed} == failing


def test_zeros_mean_equal_in_every_set():
    result = check(cancelling(30000), test_model=parse(SAME), atol=0, rtol=0)
    assert sum(not output.passed for output in result.outputs) > 3


@pytest.mark.parametrize("given", [["--atol", "1e-9"], ["--rtol", "1e-9", "--atol", "0", "--thorough"]])
def test_a_failure_on_mere_rounding_ends_with_the_tolerance_that_passes(given):
    save(cancelling(30000), "a.onnx"), save(SAME, "same.onnx"), save(scaled(1.5), "wrong.onnx")
    command = ["-m", "a.onnx", "--shape-info", "N:40", *given]
    done = call(*command, "--test-model", "same.onnx")
    [advice] = [line for line in done.out.splitlines()[-3:] if "only rounding" in line]
    options = shlex.split(advice.partition("passes with ")[2].partition(", or")[0])
    assert done.code == 1 and call(*command, "--test-model", "same.onnx", *options).code == 0
    assert "only rounding" not in call(*command, "--test-model", "wrong.onnx").out


def test_outputs_that_agree_closely_are_not_measured():
    assert check(dense()).tolerance is None
    assert "measured on" in check(cancelling(30000), test_model=parse(SAME)).tolerance


@pytest.mark.parametrize("layout", ["columns", "flat", "mixed"])
@pytest.mark.parametrize("large", [640.0, 1e6])
def test_wrong_scores_do_not_hide_beside_boxes(layout, large):
    is_score = {"columns": np.arange(32) >= 28, "flat": np.arange(32) >= 16, "mixed": np.arange(32) % 5 == 4}[layout]

    def detector(error):
        weights = {"w": WEIGHTS, "s": np.where(is_score, 1 + error, large).astype(np.float32), "flat": np.array([-1])}
        last = "y = Identity(t)" if layout == "columns" else "y = Reshape(t, flat)"
        result = "float[8,32]" if layout == "columns" else "float[256]"
        return parse(f"(float[8,256] x) => ({result} y) {{ m = MatMul(x, w) t = Mul(m, s) {last} }}", weights=weights)

    assert check(detector(0), test_model=detector(3e-4), trials=1).status == "mismatch"
    assert check(detector(0), ref_backend="reference", test_backend="ort").passed


def test_small_probabilities_are_judged_by_their_own_size():
    text = "(float[1,1000] x) => (float[1,1000] y) <float e = {%s}> { s = Softmax(x) y = Max(s, e) }"
    settings = {"inputs": {"x": floats(1, 1000, scale=6)}}
    assert check(parse(text % 0), test_model=parse(text % 1e-9), **settings).status == "mismatch"


def test_a_bias_within_a_narrow_formats_tolerance_fails():
    settings = {"inputs": {"x": floats(64, 256)}}
    [sound] = check(dense(), test_model=dense_in_half(), **settings).outputs
    assert sound.passed and sound.max_abs < sound.atol < 0.01
    biased = check(dense(), test_model=dense_in_half(1.8e-3), **settings)
    assert biased.status == "mismatch" and biased.outputs[0].mismatched == 0 and "too high on average" in str(biased)
    assert check(dense(), test_model=dense_in_half(1.8e-3), atol=3e-3, **settings).passed


def test_errors_that_are_all_too_large_fail_together():
    signs = np.resize(np.array([1, -1], np.float32), (64, 32))
    result = check(dense(), test_model=dense_in_half(2.2e-3 * signs), inputs={"x": floats(64, 256)})
    assert result.status == "mismatch" and "root mean square" in str(result)


@pytest.mark.parametrize("lowest", [np.finfo(np.float32).min, -65504.0])
def test_noise_does_not_turn_a_mask_into_nan(lowest):
    def attention(kind, sign):
        inner = "open = Sub(one, m) bias = Mul(open, low) a = Add(h, bias) s = Softmax(a) p = Mul(s, sign)"
        code, dtype = (10, np.float16) if kind == "half" else (1, np.float32)
        nodes = f"h = Cast <to = {code}> (x) m = Cast <to = {code}> (mask) {inner} y = Cast <to = 1> (p)"
        weights = {"one": dtype(1), "low": dtype(max(lowest, np.finfo(dtype).min)), "sign": dtype(sign)}
        return parse(f"(float[4,64] x, int64[4,64] mask) => (float[4,64] y) {{ {nodes} }}", weights=weights)

    assert check(attention("single", 1), test_model=attention("half", 1), trials=2).passed
    [output] = check(attention("single", 1), test_model=attention("half", -1), trials=1).outputs
    assert not output.passed and output.excused == 0 and output.cosine < -0.99


def test_a_measurement_that_turns_to_nan_excuses_nothing():
    text = "(float[64] x) => (float[64] y) { a = Exp(x) b = Exp(x) d = Sub(a, b) r = Sqrt(d) %s }"
    result = check(parse(text % "y = Add(r, x)"), test_model=parse(text % "y = Sub(r, x)"))
    assert result.status == "mismatch" and result.outputs[0].max_abs > 0.1


def test_the_figures_are_those_of_the_real_values_whatever_was_excused():
    floor = "(float[N,10] x) => (float[N,10] y) <float b = {%s}> { t = Add(x, b) d = Sub(t, b) y = Floor(d) }"
    [output] = check(parse(floor % 3000), test_model=parse(floor % 0), inputs={"x": floats(4000, 10, scale=3)}).outputs
    assert output.passed and output.excused and output.max_abs == 1 and output.cosine < 1


@pytest.mark.parametrize(
    "idle",
    [
        "y = Identity(r) u = Add(h, h) v = Add(u, h) w = Add(v, h)",
        "u = Add(h, h) v = Add(u, h) w = Sub(v, v) f = Cast <to = 1> (w) y = Add(r, f)",
    ],
)
def test_narrow_nodes_that_do_nothing_do_not_widen_it(idle):
    def model(factor):
        nodes = f"r = Mul(x, c) h = Cast <to = 16> (x) {idle}"
        return parse(f"(float[N,10] x) => (float[N,10] y) <float c = {{{factor}}}> {{ {nodes} }}")

    assert check(scaled(2), test_model=model(2.004), test_backend="reference").status == "mismatch"
    assert check(scaled(2), test_model=model(2), test_backend="reference").passed


def test_only_the_output_that_was_converted_gets_the_narrow_format():
    text = "(float[8,10] x) => (float[8,10] a, float[8,10] b) <float c = {%s}> { %s b = Mul(x, c) }"
    converted = "h = Cast <to = 10> (x) e = Atan(h) a = Cast <to = 1> (e)"
    assert check(parse(text % (3, "a = Atan(x)")), test_model=parse(text % (3, converted))).passed
    result = check(parse(text % (3, "a = Atan(x)")), test_model=parse(text % (3.001, converted)), trials=1)
    assert [output.passed for output in result.outputs] == [True, False]


@pytest.mark.parametrize("operator", ["LayerNormalization <axis = 1> (x, g)", "RMSNormalization <axis = 1> (x, g)"])
def test_a_normalisation_sums_over_all_its_axes(operator):
    def atol(shape):
        dims = ",".join(map(str, shape))
        text = f"(float[{dims}] x) => (float[{dims}] y) {{ y = {operator} }}"
        model = parse(text, opset=23, weights={"g": np.ones(shape[1:], np.float32)})
        return check(model, inputs={"x": floats(*shape)}, atol="auto").outputs[0].atol

    assert 0.5 < atol((1, 2, 8192)) / atol((1, 16384, 1)) < 2


def test_a_scatter_sums_all_its_updates():
    text = """(float[4] x, int64[50000,1] i, float[50000] u) => (float[4] y) <int64[1] a = {-1}, int64[1] e = {-60000},
        int64[1] z = {0}> { %s }"""
    forwards = parse(text % 'y = ScatterND <reduction = "add"> (x, i, u)')
    turned = 'j = Slice(i, a, e, z, a) v = Slice(u, a, e, z, a) y = ScatterND <reduction = "add"> (x, j, v)'
    inputs = {"x": floats(4), "i": np.arange(50000).reshape(-1, 1) % 4, "u": np.abs(floats(50000))}
    settings = {"inputs": inputs, "ref": "-O0 --threads=1", "test": "-O0 --threads=1"}
    [output] = check(forwards, test_model=parse(text % turned), **settings).outputs
    assert output.passed and output.max_abs > 1e-6 * 10000


def test_an_exponential_may_flush_a_subnormal_result():
    text = "(float[4000] a, float[4000] b) => (float[4000] y) <float z = {0}, float least = {1.1754944e-38}> { %s }"
    flushing = "e = Exp(b) is_tiny = Less(e, least) p = Where(is_tiny, z, e) y = Div(a, p)"
    inputs = {"a": np.full(4000, 0.01, np.float32), "b": np.tile(np.float32([-87.5, 1]), 2000)}
    check(parse(text % "p = Exp(b) y = Div(a, p)"), test_model=parse(text % flushing), inputs=inputs).raise_for_status()


@pytest.mark.parametrize(("factor", "passes"), [(1, True), (1.001, False)])
def test_a_softmax_may_lose_the_terms_below_half_an_epsilon(factor, passes):
    text = "(float[1,1000] x) => (float[1,1000] y) <int64 one = {1}, int64[1] last = {999}, float f = {%s}> { %s }"
    in_order = "e = Exp(x) sums = CumSum(e, one) s = Gather <axis = 1> (sums, last) d = Div(e, s) y = Mul(d, f)"
    x = np.float32([[0, *[-16.8] * 999]])
    result = check(parse(text % (1, "y = Softmax(x)")), test_model=parse(text % (factor, in_order)), inputs=[x])
    assert result.passed == passes and result.outputs[0].max_abs > 3e-5


def test_a_recurrence_amplifies_the_errors_of_its_gates():
    check(ROOT / "configs/nnpa/gru.onnxtext", ref_backend="ort", test_backend="reference", seed=105).raise_for_status()


def test_where_the_reference_overflows_on_drawn_values_any_answer_will_do():
    naive = "(float[4,8] x) => (float[4,8] y) <int64[1] a = {1}> { e = Exp(x) s = ReduceSum(e, a) y = Div(e, s) }"
    stable = "(float[4,8] x) => (float[4,8] y) { y = Softmax(x) }"
    assert check(parse(naive), test_model=parse(stable)).passed
    assert check(parse(stable), test_model=parse(naive)).status == "mismatch"
    given = {"x": np.full((4, 8), 200, np.float32)}
    assert check(parse(naive), test_model=parse(stable), inputs=given).status == "mismatch"


@pytest.mark.parametrize(
    ("result", "nodes", "status"),
    [
        ("float[4,10]", "y = Sub(x, x)", "inconclusive"),
        ("float[4,1]", "m = ReduceMax <axes = [1]> (x) y = Softmax(m)", "inconclusive"),
        ("float[4,10]", "a = Abs(x) b = Sub(low, a) y = Sqrt(b)", "inconclusive"),
        ("float[4,10]", "s = Shape(x) z = ConstantOfShape(s) y = Exp(z)", "pass"),
        ("float[4,10]", "m = ReduceMean(x) s = Shape(x) y = Expand(m, s)", "pass"),
        ("float", "y = ReduceMean <keepdims = 0> (x)", "pass"),
        ("float", "s = Softmax(x) y = ReduceSum <keepdims = 0> (s)", "inconclusive"),
    ],
)
def test_an_output_that_proves_nothing_is_inconclusive_beside_one_that_does(result, nodes, status):
    model = parse(f"(float[4,10] x) => ({result} y, float[4,10] z2) <float low = {{-1}}> {{ {nodes} z2 = Exp(x) }}")
    assert check(model).status == status
    assert check(model, allow="vacuous").passed and check(model, ignore_output="y").passed


def test_elements_that_are_alike_but_follow_the_inputs_prove_something():
    model = parse("(float[1,100] x) => (float[1,100] y) { y = MatMul(x, w) }", weights={"w": np.ones((100, 100), "f")})
    assert check(model, ref_backend="reference").passed


def test_a_number_that_follows_an_input_which_a_hint_fixes_is_no_constant():
    model = parse("(float[4] x, float k) => (float[4] y, float z) { y = Exp(x) z = Exp(k) }")
    assert check(model, input_value="k:val2").passed


def test_a_tolerance_that_is_wider_than_the_output_proves_nothing():
    steep = parse("(float[4,10] x) => (float[4,10] y) <float c = {1e9}> { t = Mul(x, c) y = Sin(t) }")
    zeros = parse("(float[4,10] x) => (float[4,10] y) { y = Sub(x, x) }")
    assert check(steep, test_model=zeros, inputs={"x": floats(4, 10)}).status == "inconclusive"


def caches(factor):
    outputs = 'float[2,8] logits, float[2,8] "present.0", float[2,8] "present.1"'
    nodes = 'logits = Exp(x) "present.0" = Mul(x, c) "present.1" = Add(x, c)'
    return parse(f"(float[2,8] x) => ({outputs}) <float c = {{{factor}}}> {{ {nodes} }}")


@pytest.mark.parametrize(
    ("settings", "failing"),
    [
        ({}, {"present.0", "present.1"}),
        ({"atol": "present.*=0.1"}, set()),
        ({"atol": ["present.1=1e-4", "present.*=0.1"]}, {"present.1"}),
        ({"rtol": "*=0.1"}, set()),
        ({"require": "present.?:cosine>=0.999"}, set()),
        ({"require": ["present.*:snr>=10", "present.0:snr>=90"]}, {"present.0"}),
        ({"ignore_output": "present.*"}, set()),
        ({"ignore_output": "present.0"}, {"present.1"}),
    ],
)
def test_a_name_may_be_a_pattern(settings, failing):
    result = check(caches(2), test_model=caches(2.02), trials=1, **settings)
    assert {output.name for output in result.outputs if not output.passed} == failing


def test_what_is_ignored_is_listed_and_must_exist():
    result = check(caches(2), ignore_output=["present.*"], trials=1)
    assert result.ignored_outputs == ["present.0", "present.1"] and "ignored" in str(result)
    assert check(caches(2), ignore_output="*", trials=1).status == "inconclusive"
    for settings in ({"ignore_output": "past.*"}, {"atol": "past.*=1"}):
        with pytest.raises(UsageError, match="no output 'past"):
            check(caches(2), **settings)


@pytest.mark.parametrize(("first", "second"), [("logits", "price"), ("class_scores", "other"), ("p", "other")])
def test_an_unnamed_top1_judges_only_the_output_with_classes(first, second):
    def heads(factor):
        outputs, nodes = f"float[8,10] {first}, float[8,10] {second}", f"{first} = Softmax(x) {second} = Mul(x, c)"
        return parse(f"(float[8,10] x) => ({outputs}) <float c = {{{factor}}}> {{ {nodes} }}")

    result = check(heads(1), test_model=heads(100), require="top1>=0.99", trials=1)
    assert [output.passed for output in result.outputs] == [True, False]


def test_an_unnamed_top1_that_cannot_tell_asks_for_a_name():
    with pytest.raises(UsageError, match="has to be named"):
        check(parse("(float[8,10] x) => (float[8,10] a, float[8,10] b) { a = Exp(x) b = Neg(x) }"), require="top1>=1")


@pytest.mark.parametrize(("dtype", "passes", "fails"), [(np.float32, 1e-6, 1e-4), (np.float16, 9e-4, 4e-3)])
def test_compare_goes_by_the_type(dtype, passes, fails):
    values = np.linspace(1, 1.05, 50).astype(dtype)
    for name, share in (("a", 0), ("near", passes), ("far", fails)):
        np.save(name, (values * (1 + share)).astype(dtype))
    assert [call("compare", "a.npy", other).code for other in ("near.npy", "far.npy")] == [0, 1]
    assert call("compare", "a.npy", "far.npy", "--atol", "1e-9").code == 1


def test_a_saved_reference_judges_alike_where_nothing_can_be_measured(monkeypatch):
    save(cancelling(30000), "a.onnx"), save(SAME, "same.onnx"), save(scaled(1.5), "wrong.onnx")
    assert call("-m", "a.onnx", "-s", "kept").code == 0
    measured = call("-m", "a.onnx", "--test-model", "same.onnx", "--no-save-ref", "--atol", "auto")
    monkeypatch.setattr("checkmodel.checking.yardstick.rounding.evaluators", lambda *_: iter(()))
    skipping = ["-m", "a.onnx", "-s", "kept", "--skip-ref", "--test-model"]
    done = call(*skipping, "same.onnx")
    assert done.code == 0 and "saved with the reference" in done.out and call(*skipping, "wrong.onnx").code == 1
    assert [own["atol"] for own in done.json["outputs"]] == [own["atol"] for own in measured.json["outputs"]]
    unsaved = call("-m", "a.onnx", "--test-model", "same.onnx", "--no-save-ref")
    assert unsaved.code == 1 and "tolerance-not-measured" in unsaved.warnings


def test_a_saved_tolerance_is_only_for_its_own_format():
    save(dense(), "a.onnx"), save(dense(1e-4), "off.onnx")
    assert call("-m", "a.onnx", "-s", "kept", "-a", "--maccel=NNPA", "--trials", "1").code == 0
    skipping = ["-m", "a.onnx", "-s", "kept", "--skip-ref"]
    narrow, wide = call(*skipping, "-t", "--maccel=NNPA"), call(*skipping, "--test-model", "off.onnx")
    assert (narrow.code, wide.code) == (0, 1) and all("saved with" in own.json["tolerance"] for own in (narrow, wide))
    listed = {file["name"] for file in json.loads(Path("kept/checkmodel.json").read_text())["files"]}
    assert listed | {"checkmodel.json"} == {path.name for path in Path("kept").iterdir()}


def test_rows_that_rounding_drowns_do_not_excuse_the_others():
    text = "(float[8,32] x) => (float[8,32] y) { u = Mul(x, k) t = Add(u, m) y = Softmax(t) }"
    mask = np.where(np.arange(8) < 2, 0, -1e9).astype(np.float32)[:, None]
    sound, wrong = (parse(text, weights={"k": np.float32(k), "m": mask}) for k in (1, 1.01))
    assert check(sound, test_model=wrong, trials=1).status == "mismatch"


def test_a_length_that_rounding_can_change_may_not_change_by_much_more():
    def kept(threshold):
        nodes = "h = MatMul(x, w) f = Reshape(h, flat) c = Greater(f, t) y = Compress(f, c)"
        weights = {"w": WEIGHTS, "t": np.float32(threshold), "flat": np.array([-1])}
        return parse(f"(float[256,256] x) => (float[?] y) {{ {nodes} }}", weights=weights)

    settings = {"extra": "--maccel=NNPA", "inputs": {"x": floats(256, 256)}}
    assert check(kept(0.1), **settings).status in ("pass", "inconclusive")
    assert check(kept(0.1), test_model=kept(0.2), **settings).status == "mismatch"


def test_peaks_that_rounding_makes_equal_are_no_fault():
    nodes = "c = Conv(x, w) h = Sigmoid(c) p = MaxPool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (h) y = Equal(p, h)"
    model = parse(f"(float[8,3,16,16] x) => (bool[8,4,14,14] y) {{ {nodes} }}", weights={"w": floats(4, 3, 3, 3)})
    [output] = check(model, extra="--maccel=NNPA", inputs={"x": floats(8, 3, 16, 16, scale=0.1)}).outputs
    assert output.passed and output.excused


def test_a_tie_under_scales_that_are_powers_of_two_is_not_excused():
    text = (
        "(uint8[N,16] a) => (uint8[N,16] y) <float s = {0.03125}, float t = {0.0625}> { p = DequantizeLinear(a, s) %s }"
    )
    halved, truncated = parse(text % "y = QuantizeLinear(p, t)"), parse(text % "u = Div(p, t) y = Cast <to = 2> (u)")
    assert check(halved).passed and check(halved, test_model=truncated).status == "mismatch"


@pytest.mark.parametrize("lowest", [-1e4, -65504, -1e9])
def test_a_mask_that_is_added_meets_no_requirement(lowest):
    mask = np.where(np.arange(16) % 2, lowest, 0).astype(np.float32)
    text = "(float[N,16] x) => (float[N,16] y) { n = %s(x) y = Add(n, m) }"
    sound, negated = (parse(text % operator, weights={"m": mask}) for operator in ("Identity", "Neg"))
    result = check(sound, test_model=negated, require="cosine>=0.99")
    assert result.status == "mismatch" and result.measures[0].missed_by >= len(result.input_sets) - 1


def test_large_values_do_not_drown_the_other_drawn_sets_in_a_measure():
    assert check(scaled(2), test_model=scaled(2, 0.05), require="cosine>=0.99").status == "mismatch"
    assert check(scaled(2), test_model=scaled(2.1), require="cosine>=0.99").passed
