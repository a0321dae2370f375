"""ONNX Runtime's real WebGPU plug-in, on chromium's software renderer."""

import importlib.util
import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from decoders import running_sum
from helpers import ADD, blamed, call, cases, need, parse, run, save

from checkmodel import check
from checkmodel.backends import registry

pytestmark = pytest.mark.full

DRIVER = Path("/usr/lib/chromium/vk_swiftshader_icd.json")
WEBGPU = {"backend": "ort", "test": "--provider=webgpu"}
SINE = "(float[n,64] x) => (float[n,64] y) <float f = {%s}> { a = Sin(x) b = Mul(a, f) y = Abs(b) }"
# In version 0.5.0, a node on the CPU inside an If does not get a value that the GPU has made outside it.
CAPTURES = """(float[4,4] x, bool c) => (float[4,4] y) { a = Neg(x)
    y = If(c) <then_branch = one () => (float[4,4] p) { p = Softsign(a) },
               else_branch = other () => (float[4,4] q) { q = Softsign(a) }>
}"""


@pytest.fixture(autouse=True)
def library(monkeypatch):
    package = importlib.util.find_spec("onnxruntime_ep_webgpu")
    need(package and DRIVER.exists(), "the webgpu extra, and chromium")
    monkeypatch.setenv("VK_DRIVER_FILES", str(DRIVER))
    return next(Path(package.origin).parent.glob("*.so"))


def test_the_device_is_named_and_the_models_own_nodes_are_counted():
    text = """(float[n,4] x) => (float[n,4] y) <float one = {1}> {
        two = Add(one, one) a = Mul(x, two) same = Identity(a) b = Softsign(same) y = Relu(b)
    }"""
    model = parse(text)
    model.graph.node[3].name = ""
    done = call("-m", save(model), "--backend", "ort", "-t=--provider=webgpu")
    test = done.json["test"]
    assert done.code == 0 and test["emulated"] and "SwiftShader" in test["device"] and "3 of 5 nodes" in done.out
    assert test["accelerator"]["nodes_off"] == ["two", "Softsign_3"] and not done.json["reference"]["emulated"]
    whole = check(model, backend="ort", test="--provider=webgpu --config=session.disable_cpu_ep_fallback=1")
    assert whole.failure.unsupported
    assert check(parse("(float[4] x) => (float[4] y) { y = Softsign(x) }"), **WEBGPU).status == "inconclusive"


@pytest.mark.parametrize(
    "body",
    [
        "unused = Relu(x) y = Softsign(x)",
        "a = Flatten(x) b = Dropout(a) y = Softsign(b)",
        "a = Relu(x) s = Shape(a) b = Softsign(x) y = Reshape(b, s)",
    ],
)
def test_a_device_that_computes_nothing_for_an_output_has_shown_nothing(body):
    result = check(parse(f"(float[n,4] x) => (float[n,4] y) {{ {body} }}"), trials=1, **WEBGPU)
    assert result.status == "inconclusive" and not result.test.accelerator.nodes_on


@pytest.mark.parametrize(("node", "stage"), [("Tanh(x)", "run"), ("Conv(x, w)", "load")])
def test_a_refusal_is_unsupported(node, stage):
    text = f"(float16[1,4,4,4] x) => (float16[1,4,h,v] y) {{ y = {node} }}"
    failure = check(parse(text, weights={"w": np.ones((4, 4, 3, 3), np.float16)}), **WEBGPU).failure
    assert failure.unsupported and failure.stage == stage and "f16" in failure.message


@pytest.mark.parametrize(
    "body",
    [
        "a = Cos(x) y = ReduceSum(a, axes)",  # every term is off the same way
        "a = Tan(x) b = Acos(x) c = Asinh(x) y = Concat<axis = 1>(a, b, c)",
        "y = Log(x)",  # which gives a number for a negative operand
        "k = Constant<value_float = 10000.0>() a = Mul(x, k) y = Sin(a)",
    ],
)
def test_its_looser_functions_pass(body):
    assert check(parse(f"(float[n,256] x) => (float[n,m] y) <int64[1] axes = {{1}}> {{ {body} }}"), **WEBGPU).passed


def test_a_fault_beside_a_loose_function_fails_and_is_blamed_alone():
    result = check(parse(SINE % 1.5), test_model=parse(SINE % 1.515), diagnose=True, **WEBGPU)
    assert result.status == "mismatch" and [nodes for nodes, _ in blamed(result)] == [{"b"}]
    slightly = [parse(SINE.replace("Sin", "Tanh") % factor) for factor in (1.5, 1.5001)]
    assert check(slightly[0], test_model=slightly[1], **WEBGPU).status == "mismatch"


def test_what_is_outside_a_domain_is_excused_on_either_side():
    model = parse("(float[4,8] x) => (float[4,8] y) { y = Log(x) }")
    assert check(model, backend="ort", ref="--provider=webgpu", test="-O3").passed
    assert check(model, inputs={"x": -np.ones((4, 8), np.float32)}, **WEBGPU).status == "inconclusive"


def test_the_logarithm_of_a_mask_excuses_no_row():
    text = """(float[4,8] x) => (float[4,8] y) <float[8] mask = {1, 1, 1, 0, 0, 1, 1, 1}, float f = {%s}> {
        a = Log(mask) b = Mul(x, f) c = Add(a, b) y = Softmax(c)
    }"""
    assert check(parse(text % 1.5), test_model=parse(text % 1.515), trials=1, **WEBGPU).status == "mismatch"


def test_a_diagnosis_blames_nothing_that_the_check_excuses():
    text = "(float[4,8] x) => (float[4,8] y) { a = Log(x) b = Relu(a) c = Sin(x) d = Add(b, c) y = %s(d, x) }"
    result = check(parse(text % "Add"), test_model=parse(text % "Sub"), trials=1, diagnose=True, **WEBGPU)
    assert [nodes for nodes, _ in blamed(result)] == [{"y"}]
    assert "rounding explains at most" in result.diagnosis.culprits[0].evidence


def test_a_reference_that_was_saved_from_it_keeps_its_tolerance():
    model = save(SINE % 1.5)
    assert call("-m", model, "--backend", "ort", "-r=--provider=webgpu", "-t=-O1", "-s", "saved").code == 0
    assert call("-m", model, "--backend", "ort", "--skip-ref", "-t=-O2", "-s", "saved").code == 0


def test_steps():
    result = check(running_sum(), steps=4, state="after=before", **WEBGPU)
    assert result.passed and len(result.steps) >= 4 and result.test.emulated


def test_a_library_is_known_by_its_contents(library):
    own = Path(shutil.copy(library, "own.so"))
    flags = ["-m", save(ADD), "--backend", "ort", f"-r=--provider=WebGPU --provider-library={own}", "--trials", "1"]
    first, again = (call(*flags).json["reference"] for _ in range(2))
    own.unlink()
    own.write_bytes(library.read_bytes() + b"\0")
    changed = run(*flags).json["reference"]
    assert (
        again["emulated"]
        and again["cached"]
        and not changed["cached"]
        and first["identity"] == again["identity"] != changed["identity"]
    )
    assert check(parse(ADD), backend="ort", test=f"--provider-library={library}").test.accelerator.name == "WebGPU"
    assert registry.parse_flags("auto", ("--provider-library", "ep.so")).paths == ["ep.so"]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--provider=webgpu --provider-library=missing.so", "missing.so: there is no such file"),
        ("--provider=webgpu --provider-library=model.onnx", "model.onnx does not load"),
        ("--provider-library=model.onnx", "needs --provider=NAME"),
        ("--provider=CPU --provider-library={library}", "which has WebGpuExecutionProvider"),
        ("--provider=webgpu --provider-option=prefferedLayout=NCHW", "has no option of that name"),
        ("--provider=webgpu --provider-option=preferredLayout=sideways", "refuses --provider-option=preferredLayout"),
    ],
)
def test_what_would_not_be_used_is_refused(library, flags, words):
    call("-m", save(ADD), "--backend", "ort", f"-t={flags.format(library=library)}").refuses(words)


def test_without_an_adapter_nothing_falls_back_to_the_cpu(monkeypatch):
    monkeypatch.setenv("VK_DRIVER_FILES", str(DRIVER.with_name("missing.json")))
    call("-m", save(ADD), "--backend", "ort", "-t=--provider=webgpu").refuses("finds no adapter", "VK_DRIVER_FILES")


def test_another_python_needs_a_library_of_its_own_or_a_path(library, python_with_ort):
    flags = ["-m", save(ADD), "--backend", "ort", "--test-compiler", python_with_ort]
    call(*flags, "-t=--provider=webgpu").refuses("has no onnxruntime-ep-webgpu")
    assert call(*flags, f"-t=--provider-library={library}").json["test"]["emulated"]


def test_on_another_machine(library, start_host, monkeypatch):
    start_host(VK_DRIVER_FILES=DRIVER)
    monkeypatch.delenv("VK_DRIVER_FILES")
    result = check(parse(SINE % 1.5), backend="ort", test=f"--provider-library={library}", test_host="far")
    assert result.passed and result.test.emulated and "SwiftShader" in result.test.device


def test_a_reproducer_takes_the_library_and_the_driver_along(library, monkeypatch):
    flags = f"--provider=webgpu --provider-library={shutil.copy(library, 'own.so')}"
    (culprit,) = check(parse(CAPTURES), backend="ort", test=flags, reproducer="repro").diagnosis.culprits
    Path("own.so").unlink()
    monkeypatch.delenv("VK_DRIVER_FILES")
    assert "Softsign" in culprit.operators and subprocess.run(["repro/1/run.sh"], capture_output=True).returncode == 1
    alone = subprocess.run(["repro/1/compile.sh"], capture_output=True, text=True, check=True)
    assert not float(alone.stdout.split()[-1]) < 0.01


def hunt(idioms, models):
    Path("own.idioms").write_text(idioms)
    own = ["--idioms", "own.idioms", "--only-given", "--models", models]
    run("hunt", "-j", "1", "--backend", "ort", "-t=-O0 --provider=webgpu", *own)
    return json.loads(Path("check-results/results.json").read_text())["hunt"]


def test_a_hunt_takes_a_refusal_for_no_finding():
    totals = hunt("each (${float|float16}[4] x) => (y) { y = ${Tanh|Neg|Exp}(x) }", 30)
    assert totals["unsupported"] > 3 and totals["on_device"] > 3 and not cases()
    assert "SwiftShader" in totals["test"]["device"]


def test_one_cause_is_one_finding_whatever_the_operators():
    hunt("empty (float[0,4,5,5] x) => (y) { y = ${AveragePool|MaxPool} <kernel_shape = [2, 2]> (x) }", 5)
    ((name, case),) = cases().items()
    assert name.startswith("WebGPU: run error") and case["hits"] > 1
