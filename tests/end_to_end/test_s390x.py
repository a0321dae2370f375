"""checkmodel itself on a big-endian machine: Debian's s390x Python, NumPy and onnx under qemu-user.

The compiler there is the stand-in for onnx-mlir, with a real s390x library behind the real C ABI driver.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import cases, floats, run, save, saved, suite

pytestmark = pytest.mark.full

MODEL = """(float[n,3] x, int64[4] i, string[2] s, bool[3] b) => (float[n,3] y, int64[4] j, string[2] t, bool[3] c) {
    y = Mul(x, w) j = Identity(i) t = Identity(s) c = Not(b) }"""


def test_it_installs_and_works_without_onnx_runtime_and_references_cross_both_ways(on_s390x, wheel, monkeypatch):
    # Only the one dependency that Debian 12 lacks is at hand, so pip fails if it wants any other.
    subprocess.run(
        [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "-d", "wheels", "subprocess-tee"], check=True
    )
    monkeypatch.setenv("PYTHONUSERBASE", str(Path("user").absolute()))
    install = [
        "install",
        "--quiet",
        "--user",
        "--break-system-packages",
        "--no-compile",
        "--no-index",
        "--find-links",
        "wheels",
        wheel,
    ]
    subprocess.run([on_s390x, "-m", "pip", "--isolated", *install], check=True)
    subprocess.run([sys.executable, "-m", "compileall", "-q", "user"], check=True)
    emulated = {"command": [str(on_s390x), "-m", "checkmodel"]}
    model, exact = save(MODEL, weights={"w": floats(3)}), ("--rtol", 0, "--atol", 0)

    assert run("-m", model, "--backend", "ort", "--trials", 3, "-s", "from-amd64").code == 0
    there = run("-m", model, "--skip-ref", "-s", "from-amd64", *exact, **emulated)
    assert (there.code, there.json["reference"]["arch"], there.json["test"]["arch"]) == (0, "amd64", "s390x")

    wrong = run("-m", model, "-t=--standin-wrong=Mul", "--trials", 3, "-s", "from-s390x", "--html", "html", **emulated)
    assert wrong.code == 1 and wrong.json["outputs"][0]["max_abs"] == pytest.approx(1)
    assert run("-m", model, "--backend", "ort", "--skip-ref", "-s", "from-s390x", *exact).code == 0
    assert all(np.array_equal(saved(f"input_{n}", "from-amd64"), saved(f"input_{n}", "from-s390x")) for n in range(4))

    run("-m", model, "--backend", "ort", **emulated).refuses("ONNX Runtime is not installed")
    monkeypatch.delenv("ONNX_MLIR_HOME")
    run("-m", model, "-a=--maccel=NNPA", **emulated).refuses("ONNX_MLIR_HOME")


def test_it_is_the_far_side_of_a_check_with_nothing_installed(on_s390x, start_host, standin, monkeypatch):
    monkeypatch.delenv("ONNX_MLIR_HOME")
    far = start_host(ONNX_MLIR_HOME=standin, STANDIN_CC="s390x-linux-gnu-gcc")
    save(MODEL, weights={"w": floats(3)})
    sides = "test-host: far, trials: 3, rtol: 0, atol: 0, model: model.onnx"
    text = f"host: s390x\ncases: [{{name: right, {sides}}}, {{name: wrong, test: --standin-wrong=Mul, {sides}}}]"
    assert suite(text, "--host-python", on_s390x).code == 1
    right, wrong = cases().values()
    assert (right["status"], right["reference"]["arch"], right["test"]["arch"]) == ("pass", "amd64", "s390x")
    assert (wrong["status"], wrong["arch"], wrong["outputs"][0]["max_abs"]) == ("mismatch", "s390x", pytest.approx(1))
    assert far.logins == 1 and far.is_clean()
