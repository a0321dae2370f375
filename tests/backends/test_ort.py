"""The ONNX Runtime backend."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from bugs import model_with
from helpers import ADD, EXAMPLE, ROOT, call, cases, floats, need, outcomes, parse, save, save_data, suite

from checkmodel import UsageError, check
from checkmodel.backends import registry


@pytest.mark.full
def test_another_onnx_runtime_through_another_python(kept):
    def install(folder):
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "--quiet", "onnxruntime==1.20.1"], check=True)

    done = call("-m", EXAMPLE, "-t", "-O0", "--test-compiler", kept("older-onnxruntime", install) / "bin/python")
    assert done.code == 0 and done.json["test"]["version"] == "1.20.1" != done.json["reference"]["version"]
    assert "same-build" not in done.warnings
    call("-m", EXAMPLE, "--backend", "ort", "--test-compiler", "/bin/true").refuses("/bin/true", "onnxruntime")


def test_a_setting_that_acts_once_in_a_process_is_neither_ignored_nor_inherited():
    save("(float[4] x) => (float[4] y) { a = Mul(x, tiny) y = Div(a, tiny) }", weights={"tiny": np.float32(1e-38)})
    flush = "--config=session.set_denormal_as_zero=1"
    tests = ["-O1", f"-O0 {flush}", "-O0", f"-O1 {flush}", "-O0 --threads=1"]
    suite(json.dumps({"cases": [{"model": "model.onnx", "test": tests, "allow": "same-build"}]}), "-j", 1)
    assert list(outcomes().values()) == ["passed", "failed", "passed", "failed", "passed"]


def test_a_provider_that_may_share_the_model_must_take_some_of_it():
    result = check(EXAMPLE, test="--provider=Azure --config=session.disable_cpu_ep_fallback=0")
    placed = result.test.accelerator
    assert (result.status, placed.name, placed.nodes_on) == ("inconclusive", "AzureExecutionProvider", [])
    assert len(placed.nodes_off) > 5
    simulated = check(EXAMPLE, test="--provider=Azure --config=session.disable_cpu_ep_fallback=0 --maccel=NNPA")
    assert simulated.status == "inconclusive"


def test_a_name_does_not_make_an_error_unsupported():
    model = parse("(float[2,3] x) => (float[5] y) <int64[1] s = {5}> { z = Mul(x, x) y = Reshape(z, s) }")
    model.graph.node[
        1
    ].name = "[ONNXRuntimeError] : 9 : NOT_IMPLEMENTED, No Op registered for Opset 9 is under development"
    result = check(save(model, "NOT_IMPLEMENTED/model.onnx"))
    assert (result.status, result.failure.unsupported) == ("reference-failed", False)
    assert check(parse(ADD.replace("Add", "NoSuchOp"))).failure.unsupported


@pytest.mark.parametrize("flags", ["--O2 --threads=1", "-threads 1 -O0 --O2"])
def test_any_spelling_gets_the_pass_and_a_stray_file_is_no_part_of_a_flag(flags):
    Path("1").touch()
    result = check(model_with("relu-clip"), ref="-O0 --threads=1", test=flags, reproducer="repro")
    assert (result.diagnosis.workaround, result.diagnosis.culprits[0].reproducer) == (
        "--disable=FuseReluClip",
        "repro/1",
    )
    assert not Path("repro/1/files").exists()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--provider-option=use_tf32=0", "use_tf32: CPUExecutionProvider does not report it back"),
        ("--provider=Azure --provider-option=a=1", "a: AzureExecutionProvider does not report it back"),
        ("--provider-option=use_tf32", "does not understand the value"),
        ("--config=ep.cuda.fpa_intb_gemm=1", "a provider that is not in use"),
        ("--config=ep.openvinoexecutionprovider.device_type=GPU", "a provider that is not in use"),
        ("--provider=Azure --config=ep.azureexecutionprovider.a=1", "use --provider-option=a=VALUE"),
        ("--config=ep.context_embed_mode=1", "providers that compile the model"),
        ("--custom-op-library=missing.so", "missing.so: there is no such file"),
        ("--custom-op-library=model.onnx", "model.onnx does not load: [^\n]*$"),
    ],
)
def test_a_setting_that_nothing_would_read_is_refused(flags, words):
    with pytest.raises(UsageError, match=words):
        check(save(ADD), backend="ort", test=flags)


SCALED = "(float[4] x) => (float[4] y) { a = local.Scale(x) y = Neg(a) }"


def build_library(path, factor):
    need(shutil.which("cc"), "a C compiler")
    source = ROOT / "tests/standin/custom_op.c"
    subprocess.run(["cc", "-shared", "-fPIC", f"-DFACTOR={factor}", source, "-o", path], check=True)
    return f"--custom-op-library={path}"


@pytest.mark.full
def test_custom_operators_are_known_by_content_and_stay_with_their_side():
    model, twice, other = save(SCALED), build_library("twice.so", 2), build_library("other.so", 2)
    first, again = (check(model, backend="ort", ref=other, test=twice) for _ in range(2))
    assert first.passed and again.passed and again.reference.cached
    build_library("other.so", 30)
    assert check(model, backend="ort", ref=other, test=twice).status == "mismatch"
    tests = [twice, "-O1", other, f"-O1 {twice}"]
    suite(json.dumps({"cases": [{"model": "model.onnx", "ref": twice, "test": tests}]}), "-j", 1)
    assert [case["status"] for case in cases().values()] == ["inconclusive", "test-failed", "mismatch", "pass"]


@pytest.mark.full
def test_a_reproducer_takes_its_custom_operators_along():
    twice, wrong = build_library("twice.so", 2), build_library("wrong.so", 30)
    (culprit,) = check(save(SCALED), backend="ort", ref=twice, test=wrong, reproducer="repro").diagnosis.culprits
    Path("twice.so").unlink()
    Path("wrong.so").unlink()
    assert culprit.nodes == ["a"] and subprocess.run(["repro/1/run.sh"], capture_output=True).returncode == 1
    alone = subprocess.run(["repro/1/compile.sh"], capture_output=True, text=True, check=True)
    assert float(alone.stdout.split()[-1]) > 0.1


def test_custom_operators_are_among_the_files_of_a_side_that_leaves_its_backend_open():
    assert registry.parse_flags("auto", ("-O3", "--custom-op-library", "ops.so")).paths == ["ops.so"]


@pytest.mark.parametrize(
    ("provider", "config", "words"),
    [
        ("cpu", {}, "y is off by up to 1"),
        ("CUDA", {}, "has no provider CUDA"),
        ("Azure", {}, "fallback to CPU EP has been explicitly disabled"),
        ("Azure", {"session.disable_cpu_ep_fallback": "0"}, "AzureExecutionProvider took no node"),
    ],
)
def test_a_reproducers_script_never_falls_back_to_the_cpu(provider, config, words):
    script = shutil.copy(ROOT / "checkmodel/backends/ort/standalone.py", "session.py")
    save_data("test_data_set_0", [floats(2, 3)], [floats(2, 3)], names="xy")
    settings = {"level": 0, "disable": [], "config": config, "provider": provider, "provider_options": {}, "threads": 1}
    done = subprocess.run([sys.executable, script, save(ADD), json.dumps(settings)], capture_output=True, text=True)
    assert words in done.stdout + done.stderr and (done.returncode == 0) == bool(done.stdout) == (provider == "cpu")
