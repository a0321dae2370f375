"""The NNPA simulation: its number format, its placement and its flags."""

import csv
import json
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from helpers import EXAMPLE, call, floats, parse, saved

from checkmodel import UsageError, check
from checkmodel.nnpa import dlfloat16

with Path(__file__).with_name("dlfloat16_vectors.csv").open() as stream:
    ROWS = list(csv.DictReader(stream))
VALUES = np.array([int(row["f32_bits"], 16) for row in ROWS], np.uint32).view(np.float32)


def bits(values):
    return np.where(np.isnan(values), np.float32(np.nan), values).astype(np.float32).view(np.uint32).tolist()


def simulated(model, inputs, flags=""):
    check(model, ref=f"-O0 --maccel=NNPA {flags}", test="-O0", inputs=inputs, save_ref="simulated")

    return saved("output_0", "simulated")


@pytest.mark.parametrize("suffix", ["", "_saturated"])
def test_the_converter_gives_every_vector(suffix):
    codes = dlfloat16.encode(VALUES, saturate=bool(suffix))
    assert codes.tolist() == [int(row[f"dlf16_bits{suffix}"], 16) for row in ROWS] and len(ROWS) == 65
    assert bits(dlfloat16.decode(codes)) == bits(np.float32([row[f"back_value{suffix}"] for row in ROWS]))


@pytest.mark.parametrize(("opset", "level"), [(8, "-O0"), (17, "-O3")])
@pytest.mark.parametrize("saturate", [True, False])
def test_the_graph_rounds_as_the_converter_does(opset, level, saturate):
    values = np.concatenate([VALUES, np.random.RandomState(0).randint(0, 2**32, 200_000, np.uint32).view(np.float32)])
    model = parse("(float[?] x) => (float[?] y) { y = Max(x, x) }", opset=opset)
    with np.errstate(invalid="ignore"):
        expected = dlfloat16.decode(dlfloat16.encode(values, saturate))
    assert bits(simulated(model, [values], level + " --nnpa-disable-saturation" * (not saturate))) == bits(expected)


def test_rounding_is_to_the_nearest_with_ties_away_from_zero():
    values = floats(500) * np.float32(1000)
    for value, rounded in zip(values.tolist(), dlfloat16.round_constant(values).tolist(), strict=True):
        step = Fraction(2) ** (int(np.floor(np.log2(abs(value)))) - 9)
        assert abs(Fraction(rounded)) == int(abs(Fraction(value)) / step + Fraction(1, 2)) * step


def test_batch_normalisation_is_folded_before_the_weights_are_rounded():
    w, scale, bias, mean, variance, x = (np.float32([value]) for value in (0.7123, 1.377, 0.211, 0.4, 2.3, 1.9017))
    model = parse(
        (
            "(float[1,1,1,1] x) => (float[1,1,1,1] y) { "
            "c = Conv(x, w) y = BatchNormalization(c, scale, bias, mean, variance) }"
        ),
        weights={"w": w.reshape(1, 1, 1, 1), "scale": scale, "bias": bias, "mean": mean, "variance": variance},
    )
    factor, rounded = scale / np.sqrt(variance + np.float32(1e-5)), dlfloat16.round_constant
    assert simulated(model, [x.reshape(1, 1, 1, 1)]).ravel() == rounded(
        rounded(x) * rounded(w * factor) + rounded(bias - mean * factor)
    )


IMAGE, MATRIX = "float[1,2,8,8] x", "float[4,6] x"


WEIGHTS = {
    "k": floats(2, 2, 3, 3),
    "depthwise": floats(2, 1, 3, 3),
    "m": floats(6, 6),
    "row": floats(6),
    "half": np.float32(0.5),
}


@pytest.mark.parametrize(
    ("inputs", "body", "at_z16", "at_z17"),
    [
        (IMAGE, "y = Conv <pads = [2, 0, 1, 1]> (x, k)", "y", "y"),
        (IMAGE, "y = Conv <group = 2> (x, depthwise)", "", ""),
        (IMAGE, "y = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (x)", "y", "y"),
        (IMAGE, "y = MaxPool <kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]> (x)", "", ""),
        (IMAGE, "y = AveragePool <kernel_shape = [3, 3], ceil_mode = 1> (x)", "", ""),
        (MATRIX, "y = Gemm <alpha = 2.0> (x, m)", "", ""),
        (MATRIX, "y = MatMul(x, row)", "", ""),
        ("float[4,6] x, float[2,6,3] z", "y = MatMul(x, z)", "", "y"),
        (MATRIX, "y = Softmax <axis = 0> (x)", "", ""),
        (MATRIX, "a = Abs(x) y = Sqrt(a)", "", "y"),
        (MATRIX, "a = Abs(x) b = Add(a, a) y = Abs(b)", "", ""),
        (MATRIX, "a = Abs(x) b = Add(a, row) y = Tanh(b)", "b y", "b y"),
        ("float[n,6] x", "a = Tanh(x) y = Mul(a, row)", "a", "a"),
        ("float[n,6] x", "a = MatMul(x, m) y = Add(a, row)", "a y", "a y"),
        (MATRIX, "y = Div(x, half)", "", ""),
        ("double[4,6] x", "y = Tanh(x)", "", ""),
        ("float16[4,6] x", "y = Sigmoid(x)", "y", "y"),
        ("float[40000] x", "y = Tanh(x)", "", "y"),
    ],
)
@pytest.mark.full
def test_placement(inputs, body, at_z16, at_z17):
    model = parse(f"({inputs}) => (y) {{ {body} }}", weights=WEIGHTS)
    for machine, expected in (("z16", at_z16), ("arch15", at_z17)):
        result = check(model, extra=f"--maccel=NNPA --march={machine}")
        assert (result.test.accelerator.nodes_on, result.status) == (
            expected.split(),
            "pass" if expected else "inconclusive",
        )


def test_nodes_in_bodies_and_functions_are_placed():
    model = parse(
        """(float[4,6] x, bool c) => (float[4,6] y) {
            f = local.Layer(x, m)
            y = If(c) <then_branch = a () => (float[4,6] p) { p = Tanh(f) }, else_branch = b ()
                => (float[4,6] q) { q = Exp(f) }> }""",
        weights=WEIGHTS,
        functions='<domain: "local", opset_import: ["" : 17]> Layer (a, w) => (product) { product = MatMul(a, w) }',
    )
    result = check(model, extra="--maccel=NNPA")
    assert result.passed and result.test.accelerator.nodes_on == ["product", "p", "q"] and result.outputs[0].max_abs > 0


def test_an_older_machine_is_inconclusive():
    done = call("-m", EXAMPLE, "-a", "--maccel=NNPA --march=z15")
    assert done.code == 4 and "march-ignored" in done.warnings


def config(*rules, **more):
    patterns = [{"pattern": {"match": match, "rewrite": rewrite}} for match, rewrite in rules]
    Path("nnpa.json").write_text(json.dumps({"nnpa_ops_config": patterns, **more}))
    return "--maccel=NNPA --config-file=nnpa.json"


def test_the_config_file_keeps_nodes_on_the_cpu_and_its_first_match_wins():
    flags = config(
        ({"node_type": "onnx.Conv", "onnx_node_name": "conv1"}, {"device": "nnpa"}),
        ({"node_type": "onnx.Conv"}, {"device": "cpu"}),
        ({"node_type": "onnx.Gemm", "onnx_node_name": "typo"}, {"device": "cpu"}),
        compile_options=["--march=z17"],
    )
    result = check(EXAMPLE, extra=flags)
    assert [name for name in result.test.accelerator.nodes_on if "conv" in name] == ["conv1"]
    assert {notice.code for notice in result.warnings} == {
        "backend-assumed",
        "option-unused",
        "simulated",
        "hidden-flags",
    }


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (lambda: "--maccel=NNPA --config-file=gone.json", "gone.json does not exist"),
        (lambda: config(({"node_type": "("}, {})), "nnpa.json"),
    ],
)
def test_what_cannot_be_simulated_is_refused(flags, named):
    with pytest.raises(UsageError, match=named):
        check(EXAMPLE, extra=flags())


def test_a_config_that_a_newer_compiler_saved_goes_by_its_names():
    def config(**match):
        rule = {
            "match": {"node_type": "onnx.Gemm", "inputs": {"0": {"rank": "2"}}, **match},
            "rewrite": {"device": "cpu"},
        }
        Path("saved.json").write_text(json.dumps({"nnpa_ops_config": [{"pattern": rule}]}))
        return "--maccel=NNPA --config-file=saved.json"

    assert "logits" in check(EXAMPLE, extra=config(onnx_node_name="logits")).test.accelerator.nodes_off
    with pytest.raises(UsageError, match="by their inputs or outputs"):
        check(EXAMPLE, extra=config())


def test_a_node_that_no_output_needs_is_no_work_for_the_accelerator():
    model = parse("(float[4,4] x) => (float[4,4] y) { dead = MatMul(x, x) y = Neg(x) }")
    assert check(model, extra="--maccel=NNPA").status == "inconclusive"


def test_every_call_of_a_function_gets_the_tolerance_of_the_device():
    text = "(float[8,64] x) => (float[8,32] y, float[8,32] z) { y = local.Layer(x, v) z = local.Layer(x, w) }"
    layer = '<domain: "local", opset_import: ["": 17]> Layer(a, b) => (c) { p = MatMul(a, b) c = Tanh(p) }'
    model = parse(text, weights={"v": floats(64, 32) / 8, "w": floats(64, 32, seed=1) / 8}, functions=layer)
    result = check(model, backend="ort", test="--maccel=NNPA", inputs=[floats(8, 64)])
    assert result.passed and all(output.max_abs > 1e-4 for output in result.outputs)


def test_a_rule_may_use_the_character_classes_of_posix():
    rule = {
        "match": {"node_type": "onnx.Add", "onnx_node_name": "[[:lower:]][[:digit:]]"},
        "rewrite": {"device": "cpu"},
    }
    Path("rules.json").write_text(json.dumps({"nnpa_ops_config": [{"pattern": rule}]}))
    model = parse("(float[4] x) => (float[4] y) { n1 = Add(x, x) y = Add(n1, x) }")
    result = check(model, backend="ort", test="--maccel=NNPA --config-file=rules.json", trials=1)
    assert result.test.accelerator.nodes_off == ["n1"]
