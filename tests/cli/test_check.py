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
from helpers import ADD, COMMAND, EXAMPLE, ROOT, call, parse, run, save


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
    done = run("-m", model, "--seed", "7", "--rtol", "y=1e-3", "--trials", "1")
    failed = done.json["outputs"][0]
    assert (done.code, failed["reason"], done.json["outputs"][1]["passed"]) == (1, "values", True)
    assert f"{failed['mismatched']} of 64" in done.out and "top-1" in done.out
    assert str(failed["worst"][0]["index"]) in done.out and failed["worst"][0]["test"] in done.out
    again = run(*shlex.split(done.out.splitlines()[-1])[1:])
    assert again.json["outputs"] == done.json["outputs"]


def test_the_tightest_atol_passes_and_a_little_less_does_not():
    arguments = ("-m", EXAMPLE, "-a", "--maccel=NNPA", "--trials", 1, "--rtol", "1e-5", "--atol")
    tightest = call(*arguments, 0).json["outputs"][0]["tightest_atol"]
    assert [call(*arguments, atol).code for atol in (tightest, tightest * 0.9)] == [0, 1]


@pytest.mark.parametrize("name", BUGS)
def test_reported_bugs_are_caught(name):
    done = run("-m", save(model_with(name)))
    assert done.code == BUGS[name].exit_code
    if BUGS[name].error:
        stage, message = BUGS[name].error
        assert [done.json["failure"][key] for key in ("side", "stage", "symptom")] == ["test", stage, "error"]
        assert message in done.out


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
@pytest.mark.full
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


def test_json_on_standard_output_is_alone_there():
    done = run("-m", save(ADD), "--json", "-", "--print-input", "--print-output", "-l", "debug")
    assert json.loads(done.out)["status"] == "pass"
    assert "input x: float32[2x3]" in done.err and "test output y" in done.err and "-0.02509198" in done.err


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
    code = "import checkmodel.api.execute as a, checkmodel.cli.main as m; a.check_case = None; m.run()"
    done = subprocess.run([sys.executable, "-c", code, "-m", save(ADD), "--json", "r.json"], capture_output=True)
    assert done.returncode == 70 and json.loads(Path("r.json").read_text())["status"] == "error"


@pytest.mark.full
def test_the_example_is_what_its_script_makes():
    subprocess.run([sys.executable, ROOT / "scripts/make_example.py", "made.onnx"], check=True)
    done = run("-m", EXAMPLE, "--test-model", "made.onnx", "-t=-O0", "--rtol", 0, "--atol", 0, "--allow", "same-build")
    assert done.code == 0 and np.isfinite(done.json["outputs"][0]["cosine"])
