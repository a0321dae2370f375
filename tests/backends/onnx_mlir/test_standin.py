"""The onnx-mlir driver, against a stand-in for the compiler. See test_real.py too."""

import hashlib
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import ADD, blamed, call, codes, compiles, floats, parse, save, script

from checkmodel import UsageError, check
from checkmodel.backends import registry
from checkmodel.graph import model as model_file

pytestmark = pytest.mark.usefixtures("standin")


MLIR = """func.func @main_graph(%arg0: tensor<?x3xf32>, %arg1: tensor<?x3xf32>) -> tensor<?x3xf32> {
  %0 = "onnx.Add"(%arg0, %arg1) : (tensor<?x3xf32>, tensor<?x3xf32>) -> tensor<?x3xf32>
  return %0 : tensor<?x3xf32>
}
"""


@pytest.mark.full
def test_auto_finds_it_through_the_variable_or_the_path(standin, monkeypatch):
    done = call("-m", save(ADD), "-t=-O3 --standin-warn")
    assert (done.code, done.json["test"]["backend"], done.warnings) == (0, "onnx-mlir", {"compiler-warning", "no-simd"})
    assert "uneasy" in call("-m", "model.onnx", "-t=-O3 --standin-warn").out and compiles(standin) == 2
    monkeypatch.setenv("PATH", f"{standin / 'bin'}:{os.environ['PATH']}")
    monkeypatch.setenv("ONNX_MLIR_HOME", "/nowhere")
    call("-m", "model.onnx").refuses("ONNX_MLIR_HOME=/nowhere")
    call("-m", "model.onnx", "-a=--maccel=NNPA").refuses("ONNX_MLIR_HOME=/nowhere")
    monkeypatch.delenv("ONNX_MLIR_HOME")
    assert call("-m", "model.onnx").json["test"]["backend"] == "onnx-mlir"


def test_strings_booleans_dynamic_shapes_stored_constants_and_awkward_files():
    text = (
        "(string[n] s, bool[2,2] b, float[m,3] x) => (string[n] t, bool[2,2] c, float[m,3] y) { "
        "t = Identity(s) c = Not(b) y = Mul(x, w) }"
    )
    model = save(text, "a folder/my model.onnx", weights={"w": floats(3)})
    os.link(model, "hard link.onnx")
    inputs = [np.array(["é", "", "two words"]), np.eye(2, dtype=bool), floats(5, 3)]
    assert check(model, test="--store-constants-to-file", ref_backend="ort", inputs=inputs, rtol=0, atol=0).passed


def test_a_fault_at_every_level_shows_against_an_independent_evaluation():
    assert check(save(ADD), ref="-O0 --standin-wrong=Add", extra="-O3").status == "reference-failed"
    assert check("model.onnx", test="--standin-wrong=Add", ref_backend="ort").status == "mismatch"


@pytest.mark.full
def test_mlir_models_get_their_signature_from_the_library(standin):
    Path("add.mlir").write_text(MLIR)
    result = check("add.mlir", shape_info="-1:4x3", no_cache=True)
    assert result.passed and [item.type for item in result.inputs] == ["float32[4x3]"] * 2 and compiles(standin) == 2
    assert check("add.mlir", ref="--standin-compile=error").status == "reference-failed"
    culprit = check("add.mlir", test="-O2 --standin-wrong=Add", diagnose=True, reproducer="repro").diagnosis.culprits[0]
    assert culprit.flags == ["--standin-wrong=Add"] and Path(culprit.reproducer, "model.mlir").exists()
    call("-m", "add.mlir", "--backend", "ort").refuses("add.mlir", "only the onnx-mlir backend")


@pytest.mark.full
def test_flags_that_make_no_library_fail_and_unknown_ones_are_errors():
    done = call("-m", save(ADD), "-t=--EmitObj")
    assert done.code == 3 and "no library" in done.out
    call("-m", "model.onnx", "-t=--fastest").refuses("--fastest")


@pytest.mark.full
def test_nnpa_without_the_cross_tools(without_qemu):
    simulated = call("-m", save(ADD), "-a=--maccel=NNPA")
    assert [simulated.json[side]["backend"] for side in ("reference", "test")] == ["ort", "ort"]
    assert "simulated" in simulated.warnings and not simulated.json["test"]["emulated"]
    assert "To run onnx-mlir's own code, run apt-get install gcc-s390x-linux-gnu" in simulated.out
    real = call("-m", "model.onnx", "-a=--maccel=NNPA", "--backend", "onnx-mlir")
    assert real.code == 3 and real.json["test"]["accelerator"]["nodes_on"] == ["y"] and "march-assumed" in real.warnings
    assert not real.json["failure"]["unsupported"]
    assert real.json["failure"]["message"].startswith("these flags make code for s390x") and "collect2" not in real.out
    assert "needs qemu-s390x: apt-get install" in real.out
    assert "march-ignored" in codes(check("model.onnx", test="--mcpu=pwr9"))


@pytest.mark.parametrize(
    ("operator", "flags", "status"),
    [
        ("Add", "--standin-z", "pass"),
        ("Sub", "--standin-z", "inconclusive"),
        ("Sub", "", "inconclusive"),
        ("Add", "--march=z15", "inconclusive"),
    ],
)
@pytest.mark.full
def test_an_idle_accelerator_is_inconclusive_also_from_the_cache(operator, flags, status, without_qemu):
    model = save(ADD.replace("Add", operator))
    assert [check(model, extra=f"--maccel=NNPA {flags}", backend="onnx-mlir").status for _ in range(2)] == [status] * 2


@pytest.mark.full
def test_on_hardware_a_pass_says_so_and_a_fault_is_not_precision_loss(without_qemu):
    options = {"backend": "onnx-mlir", "diagnose": True}  # --standin-z acts as if this were an IBM Z
    sound = check(save(ADD), extra="--maccel=NNPA --standin-z", fail_on="simulated", **options)
    assert sound.passed and "(NNPA hardware: 1 of 1 node)" in str(sound)
    wrong = check("model.onnx", extra="--maccel=NNPA --standin-z=wrong", **options)
    assert blamed(wrong) == [({"y"}, "wrong-code")] and "DLFloat16" in wrong.diagnosis.culprits[0].evidence


@pytest.mark.full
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


def configured(flags, compiler=None):
    return registry.create(
        registry.find("onnx-mlir"), tuple(flags.split()), compiler, model_file.load(save(ADD), Path())
    )


@pytest.mark.parametrize(
    ("flags", "warns"),
    [
        ("-O3", True),
        ("--O3 --mcpu=skylake", True),
        ("-O3 --march=ppc64le", True),
        ("-O3 --march=z13", True),
        ("-O3 -O2", False),
        ("-O3 --march x86-64", False),
        ("-O3 --mcpu=z14", False),
        ("-O3 --maccel=NNPA", False),
    ],
)
def test_the_top_level_without_an_instruction_set_is_loud(flags, warns):
    assert ("no-simd" in codes(configured(flags))) == warns


@pytest.mark.parametrize(
    ("log", "unsupported"),
    [
        ("""loc("a"): error: failed to legalize operation 'onnx.Det'""", True),
        ("""loc(fused["a", "b"]): error: 'onnx.Pad' op mode is not supported""", True),
        ("failed to legalize operation 'onnx.Det'\n[2/6] Compiling\nWarning: an old opset", True),
        ("'onnx.Foo' op is not supported at this time\nshape inference failed", True),
        ("this layout is unsupported, so it is ignored\n'arith.constant' op type must be signless", False),
        ("'math.fpowi' op operand #1 is bad\n[1/6] Importing unsupported\nWarning: not supported", False),
        ("m.mlir:3:8: error: unsupported data type", True),
        ("""loc("unsupported"): error: operand #0 does not dominate this use""", False),
        ("""loc("a): error: unsupported"): error: bad operand in {onnx_node_name = "not supported"}""", False),
        ("""loc("a: Unknown command line argument"): error: bad operand""", False),
        ("Warning: opset 7 is unsupported\nerror: bad operand\nerror: unsupported, as a result", False),
        ("/data/unsupported/m.mlir:3:8: error: cannot open /data/unsupported/w.bin", False),
        ("error: failed to legalize operation 'krnl.iterate'", False),
        ("opt: Unknown command line argument '--enable-unsafe-fp-math'.", False),
        ("/usr/bin/ld: error: unsupported relocation", False),
    ],
)
def test_only_the_error_itself_says_unsupported(log, unsupported):
    Path("log").write_text(log + "\n")
    compiler = script("mock/onnx-mlir", "cat log >&2; exit 14")
    x = floats(2, 3)
    result = check(parse(ADD), inputs=[x], golden=[x + 1], test_compiler=compiler)
    assert (result.status, result.failure.unsupported) == ("test-failed", unsupported)


def test_what_the_same_compiler_has_just_run_is_not_unsupported(standin):
    refusal = "echo \"error: failed to legalize operation 'onnx.Add'\"; exit 14"
    compiler = script("mock/onnx-mlir", f'case "$*" in *-O3*) {refusal};; esac\nexec {standin}/bin/onnx-mlir "$@"')
    assert check(save(ADD), ref_backend="ort", test_compiler=compiler).failure.unsupported
    assert not check("model.onnx", ref_compiler=compiler, test_compiler=compiler).failure.unsupported


def test_each_side_is_named_by_path_and_hash_and_a_vendors_line_does_not_hide_the_version(standin):
    lines = "IBM Z Deep Learning Compiler 5.0.0\\nonnx-mlir version 0.4.2, onnx version 1.17.0"
    vendor = script(
        "zdlc/onnx-mlir", f'[ "$1" = --version ] && exec printf "{lines}"\nexec {standin}/bin/onnx-mlir "$@"'
    )
    result = check(save(ADD), test_compiler=vendor)
    assert result.test.version == "0.4.2 in IBM Z Deep Learning Compiler 5.0.0"
    for side, file in ((result.reference, standin / "bin/onnx-mlir"), (result.test, vendor)):
        assert (side.compiler, side.compiler_sha256) == (str(file), hashlib.sha256(file.read_bytes()).hexdigest())
        assert f"{file}  sha256 {side.compiler_sha256[:12]}" in str(result)


def test_ibms_documented_flags_get_a_placement():
    result = check(save(ADD), backend="onnx-mlir", test="--EmitLib --mtriple=s390x-ibm-loz --march=z16 --maccel=NNPA")
    assert result.test.accelerator.nodes_on == ["y"]


@pytest.mark.full
def test_a_release_that_reads_only_mcpu_and_an_older_config(monkeypatch):
    monkeypatch.setenv("STANDIN_RELEASE", "0.4.3")
    Path("omconfig.json").write_text('{"compile_options": ["-O2"]}')
    result = check(save(ADD), backend="onnx-mlir", extra="--maccel=NNPA --standin-z")
    assert result.passed and result.test.accelerator.nodes_on == ["y"] and "--mcpu=z16" in str(result)
    assert "-O2" not in result.test.hidden_flags and "unread-files" in codes(result)

    files, model = {}, model_file.load(Path("model.onnx"), Path())
    device = configured("--maccel=NNPA").describe_device()
    flags = device.keep_off(model.proto.graph.node, model, lambda name, text: files.update({name: text}) or name)
    (rule,) = json.loads(files["nnpa.json"])["device_placement"]
    assert flags == ("--nnpa-load-device-placement-file=nnpa.json",)
    assert (rule["device"], rule["node_type"]) == ("cpu", "onnx.Add")
    with pytest.raises(UsageError, match=r"gone\.json does not exist"):
        configured("--nnpa-load-device-placement-file=gone.json")


def test_an_entry_of_compile_options_is_one_word():
    Path("two.json").write_text('{"compile_options": ["-O3 --march=z16"]}')
    with pytest.raises(UsageError, match="-O3 --march=z16"):
        check(save(ADD), extra="--config-file=two.json")
    assert "would reject" in str(check("model.onnx", extra="--config-file=two.json", backend="ort"))


def test_an_accelerator_in_a_response_file_must_get_a_node_too():
    Path("flags").write_text("--maccel=NNPA --march=z16 --standin-z")
    assert check(save(ADD.replace("Add", "Sub")), extra="@flags").status == "inconclusive"
