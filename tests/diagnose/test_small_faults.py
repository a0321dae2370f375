"""Without a tolerance a check fails on very small errors, and its diagnosis has to agree with it."""

import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import ROOT, blamed, call, floats, halved, parse

from checkmodel import check

pytestmark = pytest.mark.full

LAYERS = "(float[64,32] x) => (float[64,32] y) { a = MatMul(x, w) t = Tanh(a) b = MatMul(t, v) y = Add(b, c) }"
WEIGHTS = {"w": floats(32, 32, scale=0.2), "v": floats(32, 32, seed=1, scale=0.2), "c": floats(32, seed=2)}
GIVEN = {"inputs": [floats(64, 32, seed=3)], "trials": 1, "diagnose": True}


def layers(text=LAYERS, **changes):
    return parse(text, weights=WEIGHTS | changes)


def reproduces(*words):
    return subprocess.run(["repro/1/run.sh", *words], capture_output=True).returncode


@pytest.fixture
def spoilt_tanh(install_plugin):
    """Installs the stand-in with a device, whose Tanh has an amount added at its higher level."""

    def install(amount):
        text = (ROOT / "tests/standin/half_device.py").read_text()
        text = text.replace('"Identity" if node.op_type == "Neg"', '"Spoilt" if node.op_type == "Tanh"')
        text = text.replace('"Tanh": np.tanh', f'"Tanh": np.tanh, "Spoilt": lambda x: np.tanh(x) + {amount}')
        install_plugin("standin-half", "half_device:HalfDevice", text.replace('"Tanh")', '"Tanh", "Spoilt")'))
        return {"ref_backend": "ort", "test_backend": "standin-half", "reproducer": "repro"}

    return install


def test_a_fault_of_a_few_dozen_epsilons_is_wrong_code():
    result = check(layers(), test_model=layers(w=WEIGHTS["w"] * np.float32(1.00002)), reproducer="repro", **GIVEN)
    assert blamed(result) == [({"a"}, "wrong-code")] and reproduces() == 1


def test_a_small_fault_of_a_pass_is_not_taken_for_an_approximation(spoilt_tanh):
    result = check(layers(), test="--opt=full", **spoilt_tanh(2e-5), **GIVEN)
    assert blamed(result) == [({"t"}, "wrong-code")] and result.diagnosis.workaround == "--without=DropNeg"
    assert (reproduces(), reproduces("-t", "--opt=none")) == (1, 0)


def test_the_nodes_that_amplify_a_small_fault_are_not_blamed(spoilt_tanh):
    model = layers(LAYERS.replace("b = MatMul(t, v) y = Add(b, c)", "y = Add(t, c)"), c=np.full(32, -1, np.float32))
    saturated = GIVEN | {"inputs": [np.linalg.solve(WEIGHTS["w"].T, 3 + floats(32, 64, scale=0.1)).T.copy()]}
    assert blamed(check(model, test="--opt=full", **spoilt_tanh(2e-5), **saturated)) == [({"t"}, "wrong-code")]


def test_a_bias_alone_is_traced_to_its_node_in_float16():
    faulty = halved(layers(LAYERS.replace("y = Add(b, c)", "s = Add(b, c) y = Add(s, bias)"), bias=np.float32(0.002)))
    result = check(layers(), test_model=faulty, reproducer="repro", **GIVEN)
    assert result.outputs[0].mismatched == 0 and "too high on average" in result.outputs[0].detail
    assert blamed(result) == [({"s", "y"}, "wrong-code")] and not result.diagnosis.keep_in_float
    assert reproduces() == 1


@pytest.mark.parametrize(("amount", "guilty"), [("0.004", ""), ("0.004 * (x.dtype == np.float16)", "--npu")])
def test_a_bias_alone_is_traced_to_its_node_on_a_device(spoilt_tanh, amount, guilty):
    model = layers(LAYERS.replace("t = Tanh(a) b = MatMul(t, v) y = Add(b, c)", "y = Tanh(a)"))
    result = check(model, test="--opt=full --npu", **spoilt_tanh(amount), **GIVEN)
    assert result.outputs[0].mismatched == 0 and blamed(result) == [({"y"}, "wrong-code")]
    assert (reproduces(), reproduces("-t", f"--opt=none {guilty}")) == (1, 0)


def test_nodes_to_keep_on_the_cpu_hold_under_half_a_tolerance():
    text = "(float[32,32] x) => (float[32,32] y, float[32,32] z) { y = MatMul(x, w) a = Abs(x) z = Sigmoid(a) }"
    settings = {"atol": 1e-5, "trials": 1, "lower_bound": "float32:-1", "upper_bound": "float32:1"}
    model = parse(text, weights={"w": floats(32, 32)})
    diagnosis = check(model, extra="--maccel=NNPA", diagnose=True, **settings).diagnosis
    assert diagnosis.keep_on_cpu == ["y"]
    assert check(model, extra=f"--maccel=NNPA {diagnosis.workaround}", **settings).passed


def test_a_sound_float16_model_under_a_strict_tolerance_only_loses_precision():
    result = check(layers(), test_model=halved(layers()), atol=1e-6, rtol=0, **GIVEN)
    assert [culprit.kind for culprit in result.diagnosis.culprits] == ["precision-loss"]


TWO = """(float[8] x) => (float[8] spare, float[8] shared, float[8] y) {
    shared = Abs(x)  spare = Sin(shared)  y = Exp(shared) }"""


def test_nodes_that_feed_only_an_ignored_output_are_not_blamed():
    settings = {"ignore_output": ["s*"], "trials": 1, "diagnose": True, "reproducer": "repro"}
    faulty = TWO.replace("Sin", "Cos")
    result = check(parse(TWO), test_model=parse(faulty.replace("Exp", "Tanh")), **settings)
    assert blamed(result) == [({"y"}, "wrong-code")] and reproduces() == 1
    result = check(parse(TWO), test_model=parse(faulty.replace("Abs", "Relu")), **settings)
    assert blamed(result) == [({"shared"}, "wrong-code")]


def test_a_crash_is_found_although_its_output_is_ignored(planted):
    sides = {"backend": "standin-planted", "test": "-O1 --plant=crash", "reproducer": "repro"}
    result = check(parse(TWO.replace("Sin", "Erf")), ignore_output=["spare"], trials=1, diagnose=True, **sides)
    assert blamed(result) == [({"spare"}, "build-failure")] and reproduces() == 3


def test_a_reproducer_of_the_whole_model_keeps_what_patterns_meant():
    onnx.save(parse(TWO), "model.onnx")
    onnx.save(parse(TWO.replace("Sin", "Cos").replace("Exp", "Tanh")), "faulty.onnx")
    words = ("--ignore-output", "sp*", "--atol", "sh*=0.5", "--require", "[y]:snr>=40", "--budget", 1e-6)
    call("-m", "model.onnx", "--test-model", "faulty.onnx", *words, "--diagnose", "--reproducer", "repro")
    command = Path("repro/1/run.sh").read_text()
    assert all(part in command for part in ("--ignore-output spare", "shared=0.5", "[y]:snr>=40"))
    assert reproduces() == 1
    onnx.save(parse(TWO.replace("Sin", "Cos")), "repro/1/test-model.onnx")
    assert reproduces() == 0


def test_without_a_tolerance_no_nodes_of_a_quantised_model_are_advised():
    rounded = "q = QuantizeLinear(x, step, zero) d = DequantizeLinear(q, step, zero) a = MatMul(d, w)"
    quantised = layers(LAYERS.replace("a = MatMul(x, w)", rounded), step=np.float32(0.04), zero=np.int8(0))
    diagnosis = check(layers(), test_model=quantised, **GIVEN).diagnosis
    assert [culprit.kind for culprit in diagnosis.culprits] == ["precision-loss"]
    assert not diagnosis.keep_in_float and "give --require or --atol" in diagnosis.notes[-1]
