"""The OpenVINO backend."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import ADD, EXAMPLE, call, codes, need, parse, save

from checkmodel import UsageError, check
from checkmodel.backends import registry
from checkmodel.backends.openvino.formats import used_for

pytestmark = pytest.mark.full

SIDES = {"ref_backend": "ort", "test_backend": "openvino", "test": "--precision=f32"}
# OpenVINO takes this for an RMS norm, although without keepdims the mean is broadcast along another axis.
MISTAKEN = """(float[4,4,4] x) => (float[4,4,4] y) <float eps = {0.001}> {
    square = Mul(x, x) mean = ReduceMean<axes = [-1], keepdims = 0>(square)
    padded = Add(mean, eps) root = Sqrt(padded) y = Div(x, root) }"""


@pytest.fixture(autouse=True)
def installed():
    need(registry.status_of("openvino")[0], "the openvino extra")


def test_a_fault_is_diagnosed_and_no_process_touches_the_telemetry(monkeypatch):
    # The stand-in ends the process that imports it, so not even a broken guard could send anything.
    Path("site").mkdir()
    Path("site/openvino_telemetry.py").write_text(f"import os\nos.mkdir({str(Path('used').absolute())!r})\nos._exit(9)")
    monkeypatch.setenv("PYTHONPATH", str(Path("site").absolute()), prepend=os.pathsep)
    sides = ("--ref-backend", "ort", "--test-backend", "openvino", "-t=--mode=plain")
    (culprit,) = call("-m", save(MISTAKEN), *sides, "--reproducer", "repro").json["diagnosis"]["culprits"]
    assert culprit["kind"] == "wrong-code" and "mean" in culprit["nodes"]
    alone = subprocess.run(["repro/1/compile.sh"], capture_output=True, text=True, check=True)
    assert float(alone.stdout.split()[-1]) > 0.01 and not Path("used").exists()
    elsewhere = subprocess.run(
        [sys.executable, "run_openvino.py", "model.onnx", "CPU", '{"INFERENCE_PRECISION_HINT": "f32"}', "bf16"],
        cwd="repro/1",
        capture_output=True,
        text=True,
    )
    assert elsewhere.returncode and "would compute in f32 here" in elsewhere.stderr
    assert subprocess.run([sys.executable, "-c", "import openvino"]).returncode == 9 and Path("used").exists()


def test_a_model_with_linked_weights_passes_and_says_its_precision():
    import onnx

    onnx.save(onnx.load(EXAMPLE), "model.onnx", save_as_external_data=True, location="weights")
    Path("snapshots/main").mkdir(parents=True)  # as in Hugging Face's cache
    Path("blobs").mkdir()
    Path("model.onnx").rename("snapshots/main/model.onnx")
    Path("snapshots/main/weights").symlink_to(Path("weights").rename("blobs/hash").absolute())
    result = check("snapshots/main/model.onnx", atol="auto", **SIDES)
    assert result.passed and result.test.precision == {"float32": "float32"} and "(amd64; float32)" in str(result)


def test_values_keep_their_names_and_types():
    text = """(float[2] unread, float x, bfloat16[3] h, int64[0] none, bool[2] b)
        => (bool[2] z, float kept, bfloat16[3] g, int64[0] still) {
        kept = Dropout(x) g = Neg(h) still = Identity(none) z = Not(b) }"""
    assert check(parse(text), rtol=0, atol=0, **{**SIDES, "ref_backend": "reference"}).passed


def test_narrowed_types_are_reported_and_reach_the_diagnosis():
    text = "(double[8] x, int64[2] i) => (double[8] y, int64[2] j) { y = Mul(x, x) j = Add(i, i) }"
    result = check(parse(text), rtol=1e-12, atol=0, diagnose=True, **SIDES)
    assert result.test.precision == {"float64": "float32", "int64": "int32"} and "precision-narrowed" in codes(result)
    assert (result.test.accelerator.name, result.test.accelerator.nodes_on) == ("CPU in float32", ["y"])
    assert [culprit.kind for culprit in result.diagnosis.culprits] == ["precision-loss"]
    assert check(parse(text), atol="auto", upper_bound="int64:99", **SIDES).passed


def test_a_precision_is_used_or_refused():
    done = call("-m", EXAMPLE, "--ref-backend", "ort", "--test-backend", "openvino", "-t=--precision=bf16")
    if done.code == 2:
        done.refuses("would compute in f32, not in bf16")
    else:
        assert done.json["test"]["precision"] == {"float32": "bfloat16"} and "precision-narrowed" in done.warnings


def test_a_loop_is_said_to_compute_in_the_format_that_a_plain_product_gets():
    ports = "(float[32,64] x, float[64,64] w) => (float[32,64] y)"
    body = "b (int64 i, bool c, float[32,64] h) => (bool d, float[32,64] o) { d = Identity(c) o = MatMul(h, w) }"
    plain, looped = (
        check(parse(f"{ports} {nodes}"), ref_backend="ort", test_backend="openvino")
        for nodes in (
            "{ y = MatMul(x, w) }",
            f"<int64 n = {{3}}, bool t = {{1}}> {{ y = Loop(n, t, x) <body = {body}> }}",
        )
    )
    assert plain.passed and looped.passed and looped.test.precision == plain.test.precision


def test_float16_operands_are_rounded_again_for_a_coarser_format():
    model = """(float16[5,33,7] x, float16[1,195,7] w, float16[1,195,65] s) => (float16[5,1,33,65] y)
        { r = Sin(s) v = Tanh(w) y = GRU<hidden_size = 65, linear_before_reset = 1>(x, v, r) }"""
    check(parse(model), ref_backend="ort", test_backend="openvino").raise_for_status()


@pytest.mark.parametrize(
    ("declared", "precision", "in_layers", "capabilities", "used"),
    [
        ("float32", "bf16", ["bf16", "f32"], ["BF16"], "bfloat16"),
        ("float32", "bf16", ["f32"], ["BF16"], "float32"),
        ("float16", "bf16", ["f16", "bf16"], ["BF16", "FP16"], "bfloat16"),
        ("float16", "dynamic", ["f16"], ["FP16"], "float16"),
        ("float16", "dynamic", ["f16"], [], "float32"),
    ],
)
def test_the_formats_of_processors_that_ci_may_lack(declared, precision, in_layers, capabilities, used):
    assert used_for(declared, precision, in_layers, capabilities) == used


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("-O3", "means nothing to OpenVINO"),
        ("--precision=fp32", "no precision fp32"),
        ("--disable=snipets", "did you mean Snippets"),
        ("--config=NUM_STREAM=1", "did you mean NUM_STREAMS"),
        ("--config=NUM_STREAMS=many", "refuses --config=NUM_STREAMS=many"),
        ("--mode=plain --config=DYNAMIC_QUANTIZATION_GROUP_SIZE=64", "would be ignored"),
        ("--device=AUTO", "finds only CPU"),
    ],
)
def test_what_it_would_not_honour_is_refused(flags, words):
    with pytest.raises(UsageError, match=words):
        check(parse(ADD), **{**SIDES, "test": flags})


def test_a_missing_operator_is_unsupported_and_a_name_does_not_make_it_so():
    given = {"backend": "openvino", "inputs": [x := np.ones((2, 3), np.float32)], "golden": [x]}
    assert check(parse(ADD.replace("Add", "NoSuchOp")), **given).failure.unsupported
    broken = parse(ADD.replace("float one = {1}", "float[2] one = {1, 1}"))
    broken.graph.node[0].name = "it is not supported"
    failure = check(broken, **given).failure
    assert not failure.unsupported and failure.message.startswith("Argument shapes are inconsistent")
