"""Each culprit's kind rests on its own evidence, and a format's rounding is neither a fault nor a cover for one."""

from pathlib import Path

import onnx
import pytest
from helpers import blamed, floats, halved, parse, save

from checkmodel import check

NNPA = {"backend": "ort", "test": "-O0 --maccel=NNPA --march=z16", "diagnose": True, "trials": 1}
SAMPLES = [{"x": floats(4, 16, seed=seed)} for seed in range(6)]
INT8 = {"backend": "ort", "inputs": SAMPLES, "require": "snr>=24", "diagnose": True}
STANDIN = {"ref_backend": "ort", "test_backend": "onnx-mlir", "test": "-O0", "diagnose": True, "trials": 1}


def layers(first="Tanh", second="Tanh"):
    weights = {name: floats(16, 16, seed=seed, scale=0.3) for seed, name in enumerate(("wa", "wb", "wc"))}
    text = f"""(float[4,16] x) => (float[4,16] y) {{ a = MatMul(x, wa)  first = {first}(a)  b = MatMul(first, wb)
        second = {second}(b)  y = MatMul(second, wc) }}"""
    return parse(text, weights=weights)


def leaky(alpha):
    return f"LeakyRelu <alpha = {alpha}> "


def quantised(model, form="QDQ"):
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        pending = iter(SAMPLES)

        def get_next(self):
            return next(self.pending, None)

    kind, unsigned = quantization.QuantFormat[form], quantization.QuantType.QUInt8
    quantization.quantize_static(save(model, "source.onnx"), "int8.onnx", Reader(), kind, None, False, True, unsigned)
    return onnx.load("int8.onnx")


def test_beside_two_changed_nodes_none_is_blamed_for_the_simulations_rounding():
    result = check(layers(leaky(0.1)), test_model=layers(leaky(0.3), "Sin"), **NNPA)
    assert sorted(blamed(result), key=str) == [({"first"}, "wrong-code"), ({"second"}, "wrong-code")]


@pytest.mark.full
def test_beside_a_node_that_does_not_load_none_is_blamed_for_its_quantisation():
    broken = quantised(layers(), "QOperator")
    next(node for node in broken.graph.node if node.name == "y_quant").attribute.add(name="stale", type=2, i=1)
    result = check(layers(), test_model=broken, **INT8)
    assert [kind for _, kind in blamed(result)] == ["build-failure"]


@pytest.mark.full
@pytest.mark.parametrize(
    ("right", "wrong", "form"),
    [
        ("Tanh", "Sigmoid", "QDQ"),
        ("Tanh", "Sigmoid", "QOperator"),
        ("Tanh", "Softsign", "QDQ"),
        (leaky(0.1), leaky(0.3), "QOperator"),
    ],
)
def test_a_wrong_function_in_a_quantised_model_is_no_loss_of_precision(right, wrong, form):
    result = check(layers(right), test_model=quantised(layers(wrong), form), **INT8)
    assert blamed(result) == [({"first"}, "wrong-code")]
    assert not result.diagnosis.keep_in_float


@pytest.mark.full
@pytest.mark.parametrize("right", ["Sigmoid", leaky(0.2)])
def test_a_relu_in_a_functions_place_leaves_no_node_and_is_not_pinned_on_the_next(right):
    ((nodes, kind),) = blamed(check(layers(right), test_model=quantised(layers("Relu")), **INT8))
    assert kind == "undetermined" and "first" in nodes


@pytest.mark.full
@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_a_right_function_that_is_clipped_is_a_loss_of_precision(form):
    model, larger = layers(leaky(0.1), "Softmax"), [{"x": 4 * sample["x"]} for sample in SAMPLES]
    result = check(model, test_model=quantised(model, form), **INT8 | {"inputs": larger})
    assert [kind for _, kind in blamed(result)] == ["precision-loss"]


@pytest.mark.full
@pytest.mark.parametrize("alpha", [0.3, 0.13])
def test_the_simulation_does_not_cover_for_a_wrong_node_in_a_float16_model(alpha):
    half = halved(layers(second=leaky(alpha)))
    result = check(layers(second=leaky(0.1)), test_model=half, atol=1e-3, rtol=0, **NNPA)
    assert blamed(result) == [({"second"}, "wrong-code")]


@pytest.mark.full
def test_a_steady_fault_beside_one_that_changes_keeps_its_kind(standin):
    (standin / "planted").write_text("convert-onnx-to-krnl overreads")
    model = parse("(float[8] x) => (float[8] y, float[8] z) { y = Neg(x) z = Abs(x) }")
    result = check(model, **STANDIN | {"test": "-O0 --standin-wrong=Abs"})
    kinds = {node: kind for (node,), kind in blamed(result)}
    assert kinds.keys() == {"y", "z"} and kinds["z"] == "wrong-code"
    assert kinds["y"] in ("memory", "nondeterministic")


def clipped(alpha, bound):
    return parse(f"""(float[4,8] x) => (float[4,8] y) <float high = {{{bound}}}> {{
        clip = Min(x, high)  y = LeakyRelu <alpha = {alpha}> (clip) }}""")


def test_a_difference_that_only_a_later_input_set_shows_is_found_too():
    result = check(clipped(0.1, 6), test_model=clipped(0.2, 5), backend="ort", reproducer="repro")
    assert blamed(result) == [({"y"}, "wrong-code"), ({"clip"}, "wrong-code")]
    assert all(culprit.reproducer for culprit in result.diagnosis.culprits)
    assert not any("do not explain" in note for note in result.diagnosis.notes)


def test_an_output_that_fails_only_on_samples_that_were_not_examined_is_named():
    def model(shift):
        return parse(f"""(float[4] x) => (float[4] y, float[4] z) <float high = {{{10 + 100 * shift}}},
            float low = {{{-10 - shift}}}> {{ y = Min(x, high)  z = Max(x, low) }}""")

    inputs = [{"x": floats(4) + middle} for middle in (500, 400, 300, -20)]
    result = check(model(0), test_model=model(0.5), inputs=inputs, backend="ort", diagnose=True)
    assert blamed(result) == [({"y"}, "wrong-code")]
    assert "the culprits do not explain the failure of z (other samples)" in result.diagnosis.notes


@pytest.mark.full
def test_a_node_that_is_left_unlowered_is_blamed_on_the_lowering(standin):
    (standin / "planted").write_text("convert-onnx-to-krnl skips")
    result = check(parse("(float[8] x) => (float[8] y) { y = Neg(x) }"), reproducer="repro", **STANDIN)
    (culprit,) = result.diagnosis.culprits
    assert (culprit.kind, culprit.passes[0]) == ("build-failure", "convert-onnx-to-krnl")
    assert "stops later, in convert-krnl-to-llvm" in culprit.pass_evidence
    assert "onnx.Unlowered" in Path("repro/1/after.mlir").read_text()
