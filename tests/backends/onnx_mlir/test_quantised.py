"""Products in 8 bits, and beyond NNPA's limits. The stand-in compiler makes zDNN's calls; test_real.py has the real."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from helpers import blamed, call, codes, floats, save, script

from checkmodel import check

pytestmark = [pytest.mark.usefixtures("standin", "cross_tools", "shared_cache"), pytest.mark.full]

Z16, Z17 = "--maccel=NNPA --march=z16", "--maccel=NNPA --march=z17"
DYNAMIC = f"{Z17} --nnpa-quant-dynamic"
SIDES = {"ref_backend": "ort", "test_backend": "onnx-mlir"}
X = [floats(16, 64)]


def two_products():
    """Its outputs are as large as each other, and an outlier makes 8 bits far coarser for `coarse`."""
    weights = {"v": floats(64, 32, seed=1) / 8, "w": floats(64, 32, seed=2) / 8}
    weights["w"][0, 0] = 4
    text = "(float[n,64] x) => (float[n,32] fine, float[n,32] coarse) { fine = MatMul(x, v) coarse = MatMul(x, w) }"
    return save(text, weights=weights)


def config(name, **rewrite):
    rule = {"pattern": {"match": {"node_type": "onnx.MatMul", "onnx_node_name": name}, "rewrite": rewrite}}
    Path("rules.json").write_text(json.dumps({"nnpa_ops_config": [rule]}))
    return "--config-file=rules.json"


def warning(result, code):
    return "\n".join(notice.message for notice in result.warnings if notice.code == code)


def test_the_tolerance_allows_for_8_bits_on_the_nodes_that_the_flags_ask_for_and_no_others():
    both = check(two_products(), test=DYNAMIC, inputs=X, save_ref="saved", **SIDES)
    assert both.passed and both.test.accelerator.quantised == ["fine", "coarse"] and "8-bit" in both.tolerance
    assert "2 of 2 nodes, 2 in 8 bits" in str(both) and both.outputs[0].max_abs > 0.02

    flags = f"{DYNAMIC} {config('fine', quantize=False)}"
    one = check("model.onnx", test=flags, inputs=X, **SIDES)
    assert (
        one.passed and one.test.accelerator.quantised == ["coarse"] and one.outputs[0].atol < both.outputs[0].atol / 5
    )
    for reference in ({"inputs": X}, {"skip_ref": True, "save_ref": "saved"}):  # whose tolerances are for both nodes
        unasked = check("model.onnx", test=f"{flags} --standin-quantise=fine", **reference, **SIDES)
        assert [output.passed for output in unasked.outputs] == [False, True]
        assert "has quantised fine" in warning(unasked, "precision-narrowed")


def test_a_product_that_the_config_keeps_on_the_cpu_gets_no_tolerance_for_8_bits():
    compiler = Path(os.environ["ONNX_MLIR_HOME"], "bin/onnx-mlir")
    script("deaf", f"""exec "{compiler}" $(echo "$@" | sed 's/--config-file=[^ ]*//')""")
    flags = f"{DYNAMIC} {config('fine', device='cpu')}"
    result = check(two_products(), test=flags, test_compiler="./deaf", inputs=X, **SIDES)
    assert [output.passed for output in result.outputs] == [False, True]
    assert "has quantised fine" in warning(result, "precision-narrowed")


@pytest.mark.parametrize("flags", [Z17, DYNAMIC])
def test_a_saved_reference_keeps_the_number_format_that_it_was_computed_in(flags):
    sides = {"test_backend": "ort", "save_ref": "saved"}
    first = check(two_products(), ref=flags, ref_backend="onnx-mlir", inputs=X, **sides)
    again = check("model.onnx", skip_ref=True, **sides)
    assert first.passed and again.passed and again.outputs[0].atol == first.outputs[0].atol
    assert again.outputs[0].max_abs > 1e-3 and again.reference.device_format.name == "DLFloat16"


def test_small_values_that_all_round_to_zero_are_no_alarm():
    """Their errors add up, where those of independent noise would cancel."""
    x = np.full((4, 256), 0.001, np.float32)
    x[0, 0] = 1
    model = save("(float[n,256] x) => (float[n,8] y) { y = MatMul(x, w) }", weights={"w": abs(floats(256, 8))})
    result = check(model, test=DYNAMIC, inputs=[x], **SIDES)
    assert result.passed and result.outputs[0].max_abs > 0.15


def test_a_fault_in_a_quantised_product_is_wrong_code():
    flags = f"{DYNAMIC} --standin-at=fine --standin-gain=1.2"
    result = check(two_products(), test=flags, inputs=X, diagnose=True, **SIDES)
    assert blamed(result) == [({"fine"}, "wrong-code")]


def test_a_diagnosis_keeps_the_coarse_product_out_of_8_bits_by_the_compilers_config():
    options = {"inputs": X, "rtol": 0, "atol": 0.07, **SIDES}
    result = check(two_products(), test=DYNAMIC, reproducer="repro", **options)
    assert blamed(result) == [({"coarse"}, "precision-loss")] and result.diagnosis.keep_in_float == ["coarse"]
    (rule,) = json.loads(Path("repro/nnpa.json").read_text())["nnpa_ops_config"]
    assert rule["pattern"]["rewrite"] == {"quantize": False} and not result.diagnosis.keep_on_cpu
    cured = check("model.onnx", test=f"{DYNAMIC} {result.diagnosis.workaround}", **options)
    assert cured.passed and (cured.test.accelerator.quantised, cured.test.accelerator.nodes_off) == (["fine"], [])


def test_a_flag_that_quantised_nothing_is_inconclusive():
    def doubt(flags, backend="onnx-mlir", model="model.onnx"):
        done = call("-m", model, "--ref-backend", "ort", "--test-backend", backend, f"-t={flags}", "--trials", "1")
        assert done.code == 4
        return done.json["message"]

    two_products()
    assert "quantised nothing: that takes --maccel=NNPA --march=z17" in doubt(f"{Z16} --nnpa-quant-dynamic")
    assert "no float product" in doubt(f"{DYNAMIC} {config('.*', quantize=False)}")
    assert "--nnpa-quant-dynamic quantised nothing: ONNX Runtime does not" in doubt(DYNAMIC, "ort")
    assert "quantize in the config file" in doubt(f"{Z17} {config('fine', quantize=True)}", "ort")
    assert "y stayed on the CPU, unlike on a z17" in doubt(Z17, "ort", integers("float[n,2] t", "t = Tanh(f)"))
    assert check("model.onnx", backend="ort", test=DYNAMIC, allow="not-quantised").passed


def test_activations_that_are_all_zero_are_refused_with_the_node():
    failure = check(two_products(), test=DYNAMIC, inputs=[X[0] * 0], **SIDES).failure
    assert "reciprocal scale is inf" in failure.message and "the node fine" in failure.message


def integers(outputs="", nodes=""):
    ports = ("int8[n,64] x" + ", float[n,2] f" * bool(nodes), ", ".join(filter(None, ["int32[n,32] y", outputs])))
    weights = {"w": np.random.RandomState(0).randint(-128, 128, (64, 32)).astype(np.int8)}
    return save(f"({ports[0]}) => ({ports[1]}) {{ y = MatMulInteger(x, w) {nodes} }}", "integers.onnx", weights=weights)


def test_sums_of_bytes_may_be_off_by_the_rounding_of_dlfloat16_and_no_more():
    x = [np.random.RandomState(1).randint(-128, 128, (16, 64)).astype(np.int8)]
    result = check(integers(), test=Z17, inputs=x, **SIDES)
    assert result.passed and result.outputs[0].max_abs > 16 and "1 of 1 node, 1 in 8 bits" in str(result)
    assert check("integers.onnx", test=Z17, inputs=x, rtol=0, atol=0, **SIDES).status == "mismatch"
    assert (
        check("integers.onnx", test=f"{Z17} --standin-at=y --standin-gain=1.02", inputs=x, **SIDES).status == "mismatch"
    )


def narrow(rows="n"):
    return save(f"(float[{rows},2] x) => (float[{rows},2] y) {{ y = MatMul(x, w) }}", weights={"w": floats(2, 2)})


def test_a_product_that_only_some_wrappers_split_is_never_a_pass_and_can_still_fail():
    options = {"inputs": [floats(32769, 2)], **SIDES}
    result = check(narrow(), test=Z16, **options)
    assert result.status == "inconclusive" and "the node y" in result.message
    assert "first operand's dimension 2 at z16 is 32769, and the limit is 32768" in result.message
    assert check("model.onnx", test=f"{Z16} --standin-at=y --standin-gain=2", **options).status == "mismatch"
    for _ in range(2):  # also as a reference from the cache
        assert check("model.onnx", ref=Z16, test_backend="ort", inputs=options["inputs"]).status == "inconclusive"


def test_an_added_set_that_is_beyond_the_limits_is_left_out():
    result = check(narrow(), test=Z16, shape_info="n:2..32769", trials=4, **SIDES)
    assert result.passed and "beyond-limits" not in codes(result) and "the limit is 32768" in result.not_reached[-1]
    assert result.input_sets and not any("32769" in own.sizes for own in result.input_sets)


def test_the_report_says_where_a_value_first_left_the_range():
    text = "(float[4] x) => (float[4] y) { a = Mul(x, x) b = Mul(a, a) c = Mul(b, b) y = Add(c, x) }"
    result = check(save(text), test=Z16, inputs=[np.float32([1, 2, 3, 1000])], **SIDES)
    assert result.status == "mismatch"
    assert warning(result, "out-of-range").endswith("first arose in the result of the node b (zdnnx_mul)")
