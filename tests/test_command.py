"""The command as users type it: flags, exit codes, reports and bad input."""

import json
import os
import pty
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from bugs import BUGS, model_with
from helpers import ADD, COMMAND, EXAMPLE, ROOT, floats, parse, run, save, save_data


def test_the_headline_command_passes_and_says_that_it_simulates():
    done = run("-m", EXAMPLE, "-r", "-O0", "-a", "--maccel=NNPA", "--atol", "1e-5")
    assert (done.code, done.json["status"], done.json["format"]) == (0, "pass", 1)
    assert done.warnings == {"simulated", "march-assumed", "backend-assumed"}
    assert done.json["test"]["flags"] == ["-O0", "--maccel=NNPA", "--march=z16"]
    assert done.json["test"]["simulated"] and not done.json["reference"]["simulated"]
    assert done.json["test"]["accelerator"]["nodes_off"] == ["maxpool", "flatten"]
    assert "NNPA simulation: 21 of 23 nodes" in done.out.splitlines()[-1]
    assert "float32[1x3x32x32]" in done.out and "\x1b" not in done.out + done.err


def test_a_failure_shows_its_numbers_and_ends_with_the_command_that_repeats_it():
    model = save(model_with("layer-norm"), "my model's.onnx")
    done = run("-m", model, "--seed", "7", "--rtol", "y=1e-3")
    failed = done.json["outputs"][0]
    assert (done.code, failed["reason"], done.json["outputs"][1]["passed"]) == (1, "values", True)
    assert f"{failed['mismatched']} of 64" in done.out and "top-1" in done.out
    assert str(failed["worst"][0]["index"]) in done.out and failed["worst"][0]["test"] in done.out
    again = run(*shlex.split(done.out.splitlines()[-1])[1:])
    assert again.json["outputs"] == done.json["outputs"]


def test_the_tightest_atol_passes_and_a_little_less_does_not():
    arguments = ("-m", EXAMPLE, "-a", "--maccel=NNPA", "--rtol", "1e-5", "--atol")
    tightest = run(*arguments, 0).json["outputs"][0]["tightest_atol"]
    assert [run(*arguments, atol).code for atol in (tightest, tightest * 0.9)] == [0, 1]


@pytest.mark.parametrize("name", BUGS)
def test_reported_bugs_are_caught(name):
    done = run("-m", save(model_with(name)))
    assert done.code == BUGS[name].exit_code
    if BUGS[name].error:
        stage, message = BUGS[name].error
        assert [done.json["failure"][key] for key in ("side", "stage", "symptom")] == ["test", stage, "error"]
        assert message in done.out


def test_a_failing_reference_outranks_whatever_the_test_did():
    done = run("-m", save(model_with("relu-clip")), "-r", "-O3", "-t", "-O2")
    assert (done.code, done.json["status"], done.json["failure"]["side"]) == (5, "reference-failed", "reference")
    assert not Path("check-ref").exists()


@pytest.mark.parametrize(
    ("words", "reference", "test"),
    [
        ([], ["-O0"], ["-O3"]),
        (["-r=-O1", "-t", "--O2"], ["-O1"], ["--O2"]),
        (
            ["--ref-compile-args=-O1 --threads 1", "-a", "-O2"],
            ["-O1", "--threads", "1"],
            ["-O1", "--threads", "1", "-O2"],
        ),
        (["-r", "-O1", "-a", ""], ["-O1"], ["-O3"]),
    ],
)
def test_spellings_of_flags(words, reference, test):
    done = run("-m", save(ADD), *words)
    assert (done.code, done.json["reference"]["flags"], done.json["test"]["flags"]) == (0, reference, test)


@pytest.mark.parametrize(
    ("words", "named"),
    [
        (["--rtol", "-1"], "--rtol"),
        (["--atol", "nan"], "--atol"),
        (["--atol", "yy=1"], "did you mean y"),
        (["--rto", "1"], "did you mean --rtol"),
        (["-t", "-O1", "-a", "-O2"], "exclude each other"),
        (["-t", "'-O1"], "quotation"),
        (["-t", "-O3 --fast"], "--fast"),
        (["-t", "-O3; touch hacked"], "-O3;"),
        (["-t", "--disable=ConvBnFusion"], "did you mean ConvBNFusion"),
        (["-t", "--config=session.disable_prepackin=1"], "disable_prepackin"),
        (["-t", "--provider=CUDA"], "CUDA"),
        (["-t", "--provider=Azure"], "fall back to the CPU"),
        (["-t", "--threads=many"], "--threads=many"),
        (["--backend", "orth"], "did you mean ort"),
        (["--backend", "onnx-mlir"], "ONNX_MLIR_HOME"),
        (["--test-backend", "reference", "-t", "-O3"], "-O3"),
        (["--fail-on", "vacous"], "did you mean vacuous"),
        (["--golden", ".", "-r", "-O0"], "exclude each other"),
        (["--shape-info", "0:2x4"], "clashes"),
        (["--trials", "0"], "--trials"),
        (["--verify-with-softmax", "5"], "axis 5"),
        (["--skip-ref"], "check-ref does not exist"),
    ],
)
def test_bad_options_get_one_line(words, named):
    done = run("-m", save(ADD), *words)
    done.refuses(named)
    assert done.json["status"] == "error" and not Path("hacked").exists()


@pytest.mark.parametrize(
    ("contents", "named"),
    [
        (None, "does not exist"),
        (b"", "is empty"),
        (EXAMPLE.read_bytes()[:9000], "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "Git LFS"),
        (b"<html>Not found</html>", "not an ONNX model"),
        (parse(ADD, opset=99).SerializeToString(), "too new an opset"),
    ],
    ids=["missing", "empty", "truncated", "lfs", "html", "opset"],
)
def test_bad_models_get_one_line(contents, named):
    if contents is not None:
        Path("bad.onnx").write_bytes(contents)
    run("-m", "bad.onnx").refuses("bad.onnx", named)


def external_model(location):
    model = parse("(float[2,600] x) => (float[2,600] y) { y = Add(x, w) }", weights={"w": floats(600)})
    weight = model.graph.initializer[0]
    Path("models").mkdir(exist_ok=True)
    Path("models/w.bin").write_bytes(weight.raw_data)
    weight.ClearField("raw_data")
    weight.data_location = weight.EXTERNAL
    weight.external_data.add(key="location", value=location)
    return save(model, "models/model.onnx")


def test_external_data_is_read_and_is_part_of_the_cache_key():
    model = external_model("w.bin")
    assert [run("-m", model).json["reference"]["cached"] for _ in range(2)] == [False, True]
    Path("models/w.bin").write_bytes(floats(600, seed=1).tobytes())
    again = run("-m", model, "-a", "--maccel=NNPA")
    assert (again.code, again.json["reference"]["cached"]) == (0, False)
    Path("models/w.bin").write_bytes(b"short")
    run("-m", model).refuses("w.bin", "truncated")


@pytest.mark.parametrize(
    ("location", "named"),
    [("gone.bin", "does not exist"), ("../secret.bin", "outside"), ("/etc/passwd", "outside"), ("link.bin", "outside")],
)
def test_external_data_must_be_beside_the_model(location, named):
    model = external_model(location)
    Path("secret.bin").write_bytes(bytes(2400))
    Path("models/link.bin").symlink_to("../secret.bin")
    run("-m", model).refuses(location, named)


def test_text_models():
    Path("good.onnxtext").write_text(f'<ir_version: 8, opset_import: ["" : 17]>\nmain {ADD}')
    assert run("-m", "good.onnxtext").code == 0
    Path("bad.onnxtext").write_text("main (float[2 x) =>")
    run("-m", "bad.onnxtext").refuses("bad.onnxtext", "not valid ONNX text")


def test_the_same_build_on_both_sides_is_loud():
    model = save(ADD)
    assert "same-build" in run("-m", model, "-r", "-O3 -O0", "-t", "-O0").warnings
    assert run("-m", model, "-t", "-O0", "--fail-on", "same-build").code == 4
    assert "same-build" not in run("-m", model).warnings


@pytest.mark.parametrize(
    ("text", "code", "warning"),
    [
        ("(float[4] x) => (float[4] y) { a = Exp(x) b = Neg(a) y = Sqrt(b) }", 4, "nan"),
        ("(float[64] x) => (float[64] y) { y = Sqrt(x) }", 0, "nan"),
        ("(float[0] x) => (float[0] y) { y = Relu(x) }", 4, "backend-assumed"),
        ("(float[4] x) => () { y = Relu(x) }", 4, "backend-assumed"),
        ("(float[4] x) => (float[4] y) { y = Mul(x, x) }", 0, "vacuous"),
    ],
)
def test_checks_that_prove_little_say_so(text, code, warning):
    done = run("-m", save(text))
    assert done.code == code and warning in done.warnings


def test_random_operators_name_the_option_that_pins_them():
    model = save("(float[64] x) => (float[64] y) { noise = RandomNormalLike(x) y = Add(x, noise) }")
    done = run("-m", model)
    assert done.code == 1 and "--pin-random" in done.out
    assert run("-m", model, "--pin-random").code == 0


def test_json_on_standard_output_is_alone_there():
    done = run("-m", save(ADD), "--json", "-", "--print-input", "--print-output", "-l", "debug")
    assert json.loads(done.out)["status"] == "pass"
    assert "input x: float32[2x3]" in done.err and "test output y" in done.err and "-0.02509198" in done.err


def test_softmax_comparison_ignores_a_shift_and_survives_large_logits():
    logits = floats(2, 3) + 5000
    model, golden = save(ADD), save_data("golden", [logits], [logits + 701])
    assert run("-m", model, "--golden", golden).code == 1
    assert run("-m", model, "--golden", golden, "--verify-with-softmax", "-1").code == 0
    save_data("golden", [logits], [logits[:, ::-1]])
    assert run("-m", model, "--golden", golden, "--verify-with-softmax", "-1").code == 1


def on_a_terminal(*words, **variables):
    controller, terminal = pty.openpty()
    subprocess.run([*COMMAND, *map(str, words)], stdout=terminal, env={**os.environ, "TERM": "xterm", **variables})
    os.close(terminal)
    with os.fdopen(controller, "rb", buffering=0) as stream:
        return stream.read(65536).decode()


def test_colour_needs_a_terminal_and_names_stay_text():
    model = parse(ADD)
    model.graph.output[0].name = model.graph.node[0].output[0] = "y\x1b[2J\n"
    save(model)
    coloured, plain = on_a_terminal("-m", "model.onnx"), on_a_terminal("-m", "model.onnx", NO_COLOR="1")
    assert "\x1b[32mPASS" in coloured and "\x1b[2J" not in coloured
    assert "\x1b" not in plain and r"y\x1b[2J\n" in plain


def test_help_is_complete_and_imports_nothing_heavy():
    done = run("--help", command=[sys.executable, "-X", "importtime", "-m", "checkmodel"])
    assert "examples:" in done.out and "--load-ref-from-numpy" in done.out
    assert "numpy" not in done.err and "protobuf" not in done.err


def test_a_plain_check_imports_neither_onnx_nor_its_runtime():
    done = run("-m", EXAMPLE, "-a", "--maccel=NNPA", command=[sys.executable, "-X", "importtime", "-m", "checkmodel"])
    imported = {line.split("|")[-1].strip() for line in done.err.splitlines()}
    assert done.code == 0 and "numpy" in imported and not imported & {"onnx", "onnxruntime", "ml_dtypes"}


def test_backends_says_what_is_usable_and_how_to_get_the_rest():
    lines = {line.split()[0]: line for line in run("backends").out.splitlines() if line.strip()}
    assert "usable" in lines["ort"] and "missing" in lines["onnx-mlir"] and "ONNX_MLIR_HOME" in lines["onnx-mlir"]


def test_a_bug_in_checkmodel_is_exit_70():
    code = "import checkmodel.api as a, checkmodel.cli.main as m; a.run_check = None; m.run()"
    done = subprocess.run([sys.executable, "-c", code, "-m", save(ADD), "--json", "r.json"], capture_output=True)
    assert done.returncode == 70 and json.loads(Path("r.json").read_text())["status"] == "error"


def test_the_example_is_what_its_script_makes():
    subprocess.run([sys.executable, ROOT / "scripts/make_example.py", "made.onnx"], check=True)
    done = run("-m", EXAMPLE, "--test-model", "made.onnx", "-t", "-O0", "--rtol", 0, "--atol", 0)
    assert done.code == 0 and np.isfinite(done.json["outputs"][0]["cosine"])
