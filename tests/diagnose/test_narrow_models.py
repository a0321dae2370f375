"""Quantised and float16 test models, as ONNX Runtime's own tools make them."""

import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import blamed, call, codes, floats, halved, parse, save
from renamed import renamed

from checkmodel import UsageError, check


def test_cast_io_converts_between_two_models_float_types():
    model = parse("(float[2,4] x) => (float[2,4] y) { y = Tanh(x) }")
    half = halved(model, keep_io_types=False)
    with pytest.raises(UsageError, match="--cast-io"):
        check(model, test_model=half, backend="ort")
    assert check(model, test_model=half, backend="ort", cast_io=True, atol=1e-4, rtol=0).passed
    assert check(half, test_model=model, backend="ort", cast_io=True, atol=1e-4, rtol=0).passed
    assert not check(model, test_model=half, backend="ort", cast_io=True, atol=1e-7, rtol=0).passed
    assert "option-unused" in codes(check(model, backend="ort", cast_io=True))
    integers = parse("(float[2,4] x) => (int32[2,4] y) { y = Cast <to = 6> (x) }")
    assert check(model, test_model=integers, backend="ort", cast_io=True, atol=1).outputs[0].reason == "dtype"


NORM = """(float[4,8] x) => (float[4,8] y) { h = MatMul(x, w)  square = Mul(h, h)
    mean = ReduceMean <axes = [1]> (square)  root = Sqrt(mean)  normal = Div(h, root)  y = Tanh(normal) }"""
LARGE = {"inputs": {"x": floats(4, 8, scale=20)}, "backend": "ort", "test_backend": "reference", "diagnose": True}


@pytest.mark.full
@pytest.mark.parametrize("keep_io_types", [True, False])
def test_an_overflow_is_blamed_where_it_begins_although_the_outputs_are_finite(keep_io_types):
    from onnxruntime.transformers.onnx_model import OnnxModel

    model = parse(NORM, weights={"w": floats(8, 8, scale=10)})
    half = halved(model, keep_io_types=keep_io_types)
    result = check(model, test_model=half, cast_io=not keep_io_types, reproducer="repro", **LARGE)
    assert blamed(result) == [({"square"}, "overflow")]
    assert result.diagnosis.keep_in_float == ["square", "mean", "root"]
    again = OnnxModel(onnx.ModelProto.FromString(model.SerializeToString()))
    again.convert_float_to_float16(False, node_block_list=result.diagnosis.keep_in_float, keep_io_types=True)
    assert check(model, test_model=again.model, **LARGE).passed
    assert subprocess.run(["repro/1/run.sh"], capture_output=True).returncode == 1


@pytest.mark.full
def test_a_float16_model_that_overflows_on_one_side_only():
    half = halved(parse(NORM, weights={"w": floats(8, 8, scale=10)}))
    assert blamed(check(half, **LARGE)) == [({"square"}, "overflow")]


@pytest.mark.full
def test_an_overflow_that_a_widening_backend_never_meets_is_not_the_cause():
    model = parse(NORM, weights={"w": floats(8, 8, scale=10)})
    result = check(model, test_model=halved(model), **LARGE | {"test_backend": "ort"}, atol=1e-6, rtol=0)
    assert [culprit.kind for culprit in result.diagnosis.culprits] == ["precision-loss"]


ATTENTION = """(float[4,8] x, float[4,8] mask) => (float[4,8] y) <float one = {1}, float low = {-3.4e38}> {
    hidden = Sub(one, mask)  bias = Mul(hidden, low)  scores = MatMul(x, w)  masked = Add(scores, bias)
    weights = Softmax(masked)  y = MatMul(weights, v) }"""


@pytest.mark.full
@pytest.mark.parametrize("largest", [65504, 1e4])
def test_a_clamped_mask_is_no_fault_but_a_wrong_node_beside_it_is(largest):
    model = parse(ATTENTION, weights={"w": floats(8, 8, scale=5), "v": floats(8, 8, seed=1)})
    inputs = {"x": floats(4, 8), "mask": np.float32(np.arange(8) < 5)[None].repeat(4, 0)}
    settings = {**LARGE, "inputs": inputs, "atol": 1e-6, "rtol": 0}
    half = halved(model, max_finite_val=largest)
    assert [culprit.kind for culprit in check(model, test_model=half, **settings).diagnosis.culprits] == [
        "precision-loss"
    ]
    next(node for node in half.graph.node if node.name == "masked").op_type = "Sub"
    assert blamed(check(model, test_model=half, **settings)) == [({"masked"}, "wrong-code")]


def network(last="MatMul"):
    """One weight of `b` is far larger than the rest, and leaves them few steps."""
    weights = {name: floats(16, 16, seed=seed, scale=0.3) for seed, name in enumerate(("wa", "wb", "wc", "wd"))}
    weights["wa"][:, 0], weights["wb"][0, 0] = 0, 40
    text = f"""(float[n,16] x) => (float[n,16] y) {{ a = MatMul(x, wa)  ra = Relu(a)  b = {last}(ra, wb)
        rb = Relu(b)  c = MatMul(rb, wc)  t = Sin(c)  y = MatMul(t, wd) }}"""
    return save(text, weights=weights)


def samples(scale=1.0):
    return [{"x": floats(4 + seed % 3, 16, seed=seed, scale=scale)} for seed in range(18)]


def quantised(form, **settings):
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        pending = iter(samples())

        def get_next(self):
            return next(self.pending, None)

    if form == "dynamic":
        quantization.quantize_dynamic("model.onnx", "int8.onnx", reduce_range=True, **settings)
    else:
        kind, unsigned = quantization.QuantFormat[form], quantization.QuantType.QUInt8
        quantization.quantize_static("model.onnx", "int8.onnx", Reader(), kind, None, False, True, unsigned, **settings)
    return "int8.onnx"


@pytest.mark.full
@pytest.mark.parametrize(
    ("form", "operator", "kept"),
    [
        ("dynamic", "MatMul", ["b"]),
        ("dynamic", "Gemm", ["b", "b_MatMul"]),
        ("QDQ", "MatMul", ["b"]),
        ("QOperator", "MatMul", ["b"]),
    ],
)
def test_quantising_again_without_the_advised_nodes_meets_the_requirement(form, operator, kept):
    model, settings = network(operator), {"backend": "ort", "inputs": samples(), "require": "cosine>=0.995"}
    result = check(model, test_model=quantised(form), diagnose=True, **settings)
    diagnosis = result.diagnosis
    assert blamed(result) == [({"b"}, "precision-loss")] and diagnosis.keep_in_float == kept
    assert {entry.node for entry in diagnosis.node_errors if entry.own is not None} == {"a", "b", "c", "y"}
    assert "passes on all 18 samples, and by themselves on the 6 that the search did not see" in " ".join(
        diagnosis.notes
    )
    assert check(model, test_model=quantised(form, nodes_to_exclude=kept), **settings).passed


@pytest.mark.full
@pytest.mark.parametrize("form", ["dynamic", "QDQ", "QOperator"])
def test_the_nodes_to_keep_in_float_do_not_depend_on_a_quantisers_names(form):
    model, (other, _) = network(), renamed(onnx.load(quantised(form)), nodes=True)
    result = check(model, test_model=other, backend="ort", inputs=samples(), require="cosine>=0.995", diagnose=True)
    assert result.diagnosis.keep_in_float == ["b"]
    assert {entry.node for entry in result.diagnosis.node_errors if entry.own is not None} == {"a", "b", "c", "y"}


@pytest.mark.full
def test_inputs_beyond_the_calibrated_range_are_no_fault_but_a_wrong_weight_is():
    model, settings = network(), {"backend": "ort", "diagnose": True}
    for form in ("QOperator", "QDQ"):
        result = check(model, test_model=quantised(form), inputs=samples(50)[0], **settings)
        assert [culprit.kind for culprit in result.diagnosis.culprits] == ["precision-loss"]
    faulty = onnx.load("int8.onnx")
    weight = next(tensor for tensor in faulty.graph.initializer if tensor.name == "wc_quantized")
    weight.CopyFrom(onnx.numpy_helper.from_array(-onnx.numpy_helper.to_array(weight), weight.name))
    assert blamed(check(model, test_model=faulty, inputs=samples()[0], **settings)) == [({"c"}, "wrong-code")]


@pytest.mark.full
def test_a_dropped_relu_that_the_rounding_does_not_replace_is_named():
    model, faulty = network(), onnx.load(quantised("QDQ"))
    found = {tensor.name: tensor for tensor in faulty.graph.initializer}
    symmetric = {"ra_zero_point": np.uint8(128), "ra_scale": 2 * onnx.numpy_helper.to_array(found["ra_scale"])}
    for name, value in symmetric.items():
        found[name].CopyFrom(onnx.numpy_helper.from_array(np.array(value), name))
    result = check(model, test_model=faulty, backend="ort", inputs=samples()[0], diagnose=True)
    assert blamed(result) == [({"ra"}, "wrong-code")]


@pytest.mark.full
def test_products_that_saturate_on_this_processor_are_no_fault():
    from onnxruntime import quantization

    model = save(
        "(float[4,64] x) => (float[4,64] y) { y = MatMul(x, w) }", weights={"w": np.ones((64, 64), np.float32)}
    )
    quantization.quantize_dynamic(model, "int8.onnx")
    result = check(model, test_model="int8.onnx", backend="ort", inputs=[np.ones((4, 64), np.float32)], diagnose=True)
    if result.passed:
        pytest.skip("they do not saturate here")
    assert blamed(result) == [({"y"}, "precision-loss")] and "x64quantprecision" in result.diagnosis.notes[0]


@pytest.mark.full
def test_the_command_prints_the_list_whole():
    Path("data").mkdir()
    for at, sample in enumerate(samples()):
        np.savez(f"data/{at}.npz", **sample)
    words = ("-m", network(), "--test-model", quantised("dynamic"), "--inputs", "data", "--require", "snr>=15")
    done = call(*words, "--diagnose")
    assert done.code == 1 and "Keep in float, verified: ['b']" in done.out


@pytest.mark.full
def test_a_row_that_is_masked_twice_overflows():
    text = ATTENTION.replace("-3.4e38", "-1e9").replace("Add(scores, bias)", "Sum(scores, bias, bias)")
    model = parse(text, weights={"w": floats(8, 8), "v": floats(8, 8, seed=1)})
    inputs = {"x": floats(4, 8), "mask": np.float32(np.arange(4) > 0)[:, None].repeat(8, 1)}
    assert blamed(check(model, test_model=halved(model), **LARGE | {"inputs": inputs})) == [({"masked"}, "overflow")]
