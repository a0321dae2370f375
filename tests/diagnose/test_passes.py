"""The guilty pass, and the reproducer for the compiler's tracker."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from bugs import model_with
from helpers import call, floats, need, parse, save

from checkmodel import check

pytestmark = pytest.mark.full

CHAIN = "(float[2,3] x) => (float[2,3] y) { a = Add(x, x) b = Neg(a) y = Sub(b, x) }"
AGAINST_ORT = {"ref_backend": "ort", "test_backend": "onnx-mlir", "reproducer": "repro"}


def plant(home, fault):
    (home / "planted").write_text(fault)


def shell(path, **variables):
    return subprocess.run([path], capture_output=True, text=True, env=os.environ | variables)


@pytest.mark.parametrize(
    ("name", "passes", "switch", "judge"),
    [
        ("recompose-onnx", ["recompose-onnx"], "--disable-recompose", "run on ort"),
        ("convert-onnx-to-krnl", ["convert-onnx-to-krnl", "--disable-simd"], "--disable-simd", "finished by the same"),
    ],
)
def test_one_stand_in_compiler_gives_the_pass_its_switch_and_its_ir(standin, name, passes, switch, judge):
    plant(standin, f"{name} wrong")
    diagnosis = check(parse(CHAIN), **AGAINST_ORT).diagnosis
    (culprit,) = diagnosis.culprits
    assert (culprit.nodes, culprit.passes, culprit.cures, diagnosis.workaround) == (["b"], passes, [switch], switch)
    assert judge in culprit.pass_evidence
    assert ".Neg" in Path("repro/1/before.mlir").read_text() and ".Neg" not in Path("repro/1/after.mlir").read_text()
    assert shell("repro/1/compile.sh").returncode == 0 and Path("repro/1/compiled.so").exists()


def test_without_a_switch_it_takes_a_second_compiler_and_does_not_guess(standin):
    sound = shutil.copytree(standin, standin.with_name("sound"))
    plant(standin, "convert-krnl-to-llvm wrong")
    done = call("-m", save(CHAIN), "--ref-backend", "ort", "--test-backend", "onnx-mlir", "--diagnose")
    (culprit,) = done.json["diagnosis"]["culprits"]
    assert (culprit["passes"], done.json["diagnosis"]["workaround"]) == ([], None)
    assert "not found" in done.out and "still right after recompose-onnx" in culprit["pass_evidence"]

    sides = {"ref_compiler": sound, "test_compiler": standin, "no_cache": True}
    (culprit,) = check("model.onnx", reproducer="repro", **sides).diagnosis.culprits
    assert culprit.passes == ["convert-krnl-to-llvm"] and "the other compiler" in culprit.pass_evidence
    shutil.rmtree(sound)
    assert shell("repro/1/run.sh").returncode == 1
    (standin / "planted").unlink()
    assert shell("repro/1/run.sh", CHECKMODEL_COMPILER_ID="mended").returncode == 0


@pytest.mark.parametrize("fault", ["crash", "error"])
def test_the_pass_in_which_the_stand_in_compiler_fails(standin, fault):
    plant(standin, f"convert-krnl-to-llvm {fault}")
    (culprit,) = check(parse(CHAIN), **AGAINST_ORT).diagnosis.culprits
    assert (culprit.kind, culprit.nodes, culprit.passes) == ("build-failure", ["b"], ["convert-krnl-to-llvm"])
    assert Path("repro/1/before.mlir").exists() and not Path("repro/1/after.mlir").exists()
    assert shell("repro/1/compile.sh").returncode != 0


def test_the_one_assumption_of_fast_math_that_breaks_a_model():
    need(shutil.which("cc"), "a C compiler")
    text = "(float[8] x) => (float[8] y) { l = Log(x) bad = IsNaN(l) y = Where(bad, one, x) }"
    model = parse(text, weights={"one": np.float32(1)})
    diagnosis = check(model, backend="c", test="-O2 -ffast-math", reproducer="repro").diagnosis
    (culprit,) = diagnosis.culprits
    assert (culprit.flags, culprit.passes) == (["-ffast-math"], ["-ffinite-math-only"])
    assert diagnosis.workaround == "-fno-finite-math-only"
    assert shell("repro/1/compile.sh").returncode == 0 and os.access("repro/1/compiled", os.X_OK)


def test_a_pass_that_only_makes_some_nodes_round_otherwise_is_named_too():
    need(shutil.which("cc"), "a C compiler")
    text = "(float[8] x) => (float[8] y) <float big = {12582912}> { a = Add(x, big) y = Sub(a, big) }"
    settings = {"backend": "c", "test": "-O2 -ffast-math", "trials": 1, "rtol": 0.05, "atol": 0.01}
    (culprit,) = check(parse(text), diagnose=True, **settings).diagnosis.culprits
    assert (culprit.kind, culprit.nodes, culprit.passes) == ("rounding", ["a", "y"], ["-fassociative-math"])


def test_the_option_and_phase_of_iree_that_lose_a_float64():
    model = parse("(double[4] x) => (double[4] y) { y = Abs(x) }")
    flags = "-O0 --iree-input-demote-f64-to-f32=true"
    (culprit,) = check(model, backend="iree", test=flags, reproducer="repro").diagnosis.culprits
    assert culprit.flags == ["--iree-input-demote-f64-to-f32=true"] and culprit.passes == ["input"]
    assert "f64" in Path("repro/1/before.mlir").read_text() and shell("repro/1/compile.sh").returncode == 0


def test_a_reproducer_for_onnx_runtime_shows_the_fault_without_checkmodel():
    (culprit,) = check(model_with("double-qdq"), reproducer="repro").diagnosis.culprits
    assert culprit.passes == culprit.flags == ["DoubleQDQPairsRemover"]
    done = shell("repro/1/compile.sh")
    assert float(done.stdout.split()[-1]) > 0.1 and "checkmodel" not in Path("repro/1/session.py").read_text()


@pytest.mark.full
def test_of_two_passes_of_onnx_runtime_that_each_cure_it_the_later_is_blamed():
    # The first fuses this LayerNorm rightly. The second fuses it with the Add, although its gain broadcasts.
    text = """(float[4,4,4] x, float[4,4,4] skip) => (float[4,4,4] y) <float two = {2}, float eps = {1e-5}> {
        sum = Add(x, skip)  mean = ReduceMean <axes = [-1]> (sum)  centred = Sub(sum, mean)
        square = Pow(centred, two)  variance = ReduceMean <axes = [-1]> (square)  padded = Add(variance, eps)
        deviation = Sqrt(padded)  unit = Div(centred, deviation)  scaled = Mul(unit, gain)  y = Add(scaled, bias) }"""
    model = parse(text, weights={"gain": floats(1), "bias": floats(1)})
    (culprit,) = check(model, backend="ort", diagnose=True).diagnosis.culprits
    assert culprit.passes == ["SkipLayerNormFusion"]
