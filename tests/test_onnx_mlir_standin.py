"""The onnx-mlir driver and the cache, against a stand-in for the compiler. See test_onnx_mlir_real.py too."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import ADD, floats, run, save

from checkmodel import check

pytestmark = pytest.mark.usefixtures("standin")
MLIR = """func.func @main_graph(%arg0: tensor<?x3xf32>, %arg1: tensor<?x3xf32>) -> tensor<?x3xf32> {
  %0 = "onnx.Add"(%arg0, %arg1) : (tensor<?x3xf32>, tensor<?x3xf32>) -> tensor<?x3xf32>
  return %0 : tensor<?x3xf32>
}
"""


def compiles(standin):
    return len((standin / "calls.log").read_text().splitlines())


def test_auto_finds_it_through_the_variable_or_the_path(standin, monkeypatch):
    done = run("-m", save(ADD), "-t=-O3 --standin-warn")
    assert (done.code, done.json["test"]["backend"], done.warnings) == (0, "onnx-mlir", {"compiler-warning"})
    assert "uneasy" in run("-m", "model.onnx", "-t=-O3 --standin-warn").out and compiles(standin) == 2
    monkeypatch.setenv("PATH", f"{standin / 'bin'}:{os.environ['PATH']}")
    monkeypatch.setenv("ONNX_MLIR_HOME", "/nowhere")
    run("-m", "model.onnx").refuses("ONNX_MLIR_HOME=/nowhere")
    run("-m", "model.onnx", "-a=--maccel=NNPA").refuses("ONNX_MLIR_HOME=/nowhere")
    monkeypatch.delenv("ONNX_MLIR_HOME")
    assert run("-m", "model.onnx").json["test"]["backend"] == "onnx-mlir"


def test_strings_booleans_dynamic_shapes_stored_constants_and_awkward_files():
    text = (
        "(string[n] s, bool[2,2] b, float[m,3] x) => (string[n] t, bool[2,2] c, float[m,3] y) { "
        "t = Identity(s) c = Not(b) y = Mul(x, w) }"
    )
    model = save(text, "a folder/my model.onnx", weights={"w": floats(3)})
    os.link(model, "hard link.onnx")
    inputs = [np.array(["é", "", "two words"]), np.eye(2, dtype=bool), floats(5, 3)]
    assert check(model, test="--store-constants-to-file", ref_backend="ort", inputs=inputs, rtol=0, atol=0).passed


def test_a_fault_at_every_level_shows_only_against_an_independent_reference():
    assert check(save(ADD), ref="-O0 --standin-wrong=Add", extra="-O3").passed
    assert check("model.onnx", test="--standin-wrong=Add", ref_backend="ort").status == "mismatch"


def test_mlir_models_get_their_signature_from_the_library(standin):
    Path("add.mlir").write_text(MLIR)
    result = check("add.mlir", shape_info="-1:4x3", no_cache=True)
    assert result.passed and [item.type for item in result.inputs] == ["float32[4x3]"] * 2 and compiles(standin) == 2
    assert check("add.mlir", ref="--standin-compile=error").status == "reference-failed"
    culprit = check("add.mlir", test="-O2 --standin-wrong=Add", diagnose=True, reproducer="repro").diagnosis.culprits[0]
    assert culprit.flags == ["--standin-wrong=Add"] and Path(culprit.reproducer, "model.mlir").exists()
    run("-m", "add.mlir", "--backend", "ort").refuses("add.mlir", "only the onnx-mlir backend")


def test_flags_that_make_no_library_fail_and_unknown_ones_are_errors():
    done = run("-m", save(ADD), "-t=--EmitObj")
    assert done.code == 3 and "no library" in done.out
    run("-m", "model.onnx", "-t=--fastest").refuses("--fastest")


def test_nnpa_on_another_machine():
    simulated = run("-m", save(ADD), "-a=--maccel=NNPA")
    assert [simulated.json[side]["backend"] for side in ("reference", "test")] == [
        "ort",
        "ort",
    ] and "simulated" in simulated.warnings
    real = run("-m", "model.onnx", "-a=--maccel=NNPA", "--backend", "onnx-mlir")
    assert real.code == 3 and real.json["test"]["accelerator"]["nodes_on"] == ["y"] and "march-assumed" in real.warnings
    assert real.json["failure"]["message"].startswith("these flags make code for s390x") and "collect2" not in real.out


@pytest.mark.parametrize(
    ("operator", "flags", "status"),
    [
        ("Add", "--standin-z", "pass"),
        ("Sub", "--standin-z", "inconclusive"),
        ("Sub", "", "inconclusive"),
        ("Add", "--march=z15", "inconclusive"),
    ],
)
def test_an_idle_accelerator_is_inconclusive_also_from_the_cache(operator, flags, status):
    model = save(ADD.replace("Add", operator))
    assert [check(model, extra=f"--maccel=NNPA {flags}", backend="onnx-mlir").status for _ in range(2)] == [status] * 2


def test_hidden_flags_are_recorded_and_keyed(monkeypatch):
    model = save(ADD, "models/model.onnx")
    assert check(model, ref_backend="ort").passed
    monkeypatch.setenv("ONNX_MLIR_FLAGS", "--standin-wrong=Add")
    result = check(model, ref_backend="ort")
    assert result.status == "mismatch" and result.test.hidden_flags == ["--standin-wrong=Add"]
    monkeypatch.delenv("ONNX_MLIR_FLAGS")
    Path("models/omconfig.json").write_text(json.dumps({"compile_options": ["--standin-wrong=Add"]}))
    diagnosed = check(model, ref_backend="ort", diagnose=True, reproducer="repro")
    assert diagnosed.test.hidden_flags == ["--standin-wrong=Add"] and diagnosed.diagnosis.culprits[0].reproducer


def test_two_installs_side_by_side(standin):
    other = Path(shutil.copytree(standin, "other"))
    (other / "bin/onnx-mlir").write_text((other / "bin/onnx-mlir").read_text().replace('"a + b"', '"a - b"'))
    result = check(save(ADD), test="-O0", ref_compiler=standin, test_compiler=other / "bin/onnx-mlir")
    assert result.status == "mismatch" and not result.warnings


@pytest.mark.parametrize("changed", ["model.onnx", "standin/bin/onnx-mlir", "standin/lib/libcruntime.c"])
def test_the_cache_misses_after_an_edit_that_keeps_size_and_time(standin, changed):
    save(ADD)
    cached = [(result.reference.cached, result.test.cached) for result in (check("model.onnx"), check("model.onnx"))]
    assert cached == [(False, False), (True, True)]
    before = Path(changed).stat()
    Path(changed).write_bytes(
        Path(changed).read_bytes().replace(b"\x03Add", b"\x03Sub").replace(b"stand-in", b"stand_in")
    )
    os.utime(changed, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert check("model.onnx").passed and compiles(standin) == 4


def test_the_test_side_always_runs_and_damaged_entries_are_rebuilt(standin):
    assert check(save(ADD)).passed
    for path in Path("cache").rglob("*"):
        if path.name in ("model.so", "outputs.bin"):
            path.write_bytes(bytes(path.stat().st_size))
    assert check("model.onnx").passed and compiles(standin) == 4
    assert check("model.onnx", seed=1).passed and compiles(standin) == 4


def test_each_side_can_keep_its_builds_in_a_folder_of_its_own(standin):
    Path("mine").mkdir()
    Path("mine/model.so").write_text("from CheckONNXModel.py")
    words = ("--cache-ref-model", "mine", "--cache-test-model", "other", "--no-cache")
    assert [run("-m", save(ADD), *words).json["test"]["cached"] for _ in range(2)] == [False, True]
    assert compiles(standin) == 2 and not Path("cache").exists() and Path("mine/model.so").exists()
    assert run("-m", "model.onnx", *words, "-t=--standin-wrong=Add").code == 1
    assert "option-unused" in run("-m", "model.onnx", *words, "--backend", "ort").warnings


def test_the_cache_is_bounded_and_clears_only_its_own(monkeypatch):
    monkeypatch.setenv("CHECKMODEL_MAX_CACHE_BYTES", "300K")
    model = save("(float[20000] x) => (float[20000] y) { y = Abs(x) }")
    assert all(check(model, seed=seed, backend="ort").passed for seed in range(6))
    assert 80_000 < sum(path.stat().st_size for path in Path("cache").rglob("*") if path.is_file()) <= 300 * 1024
    assert check(model, seed=5, backend="ort").reference.cached
    Path("cache/notes.txt").write_text("mine")
    assert "of at most 300 KiB" in run("cache").out and run("cache", "--clear").code == 0
    assert [path.name for path in Path("cache").rglob("*") if path.is_file()] == ["notes.txt"]
