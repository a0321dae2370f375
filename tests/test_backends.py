"""The C backend on three architectures, IREE, another ONNX Runtime, and a plug-in."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import ADD, EXAMPLE, ROOT, floats, need, parse, run, save

from checkmodel import check

CROSS = {"s390x": ("s390x-linux-gnu-gcc", "qemu-s390x"), "ppc64le": ("powerpc64le-linux-gnu-gcc", "qemu-ppc64le")}
CANCELLING = "(float[64] x) => (bool[64] y) { a = Log(x) y = IsNaN(a) }"


@pytest.fixture
def c_backend():
    need(importlib.util.find_spec("emx_onnx_cgen") and shutil.which("cc"), "the c extra and a C compiler")


@pytest.mark.parametrize("arch", CROSS)
def test_large_weights_and_every_width_are_right_on_other_architectures(c_backend, arch):
    need(all(map(shutil.which, CROSS[arch])), f"cross tools for {arch}")
    text = """(float[batch,600] x, int64[4] ids, int16[3] n)
        => (float[batch,500] y, double[4] t, int16[3] m, bool[3] p) {
        h = MatMul(x, w) y = Tanh(h) t = Gather(table, ids) m = Mul(n, n) p = Less(n, m) }"""
    model = save(text, weights={"w": floats(600, 500), "table": floats(20000).astype(float)})
    assert model.stat().st_size > 2**20
    done = run(
        "-m",
        model,
        "--ref-backend",
        "ort",
        "--test-backend",
        "c",
        f"-t=--target={arch} -O2",
        "--rtol",
        1e-3,
        "--atol",
        1e-4,
        "--trials",
        2,
    )
    assert (done.code, done.json["test"]["arch"], done.json["test"]["emulated"]) == (0, arch, True)
    assert f"{arch} emulated" in done.out.splitlines()[-1]


def test_a_missing_cross_tool_gets_its_install_command(c_backend):
    done = run(
        "-m",
        save(ADD),
        "--backend",
        "c",
        "-t=--target=s390x",
        "--ref-backend",
        "ort",
        env={**os.environ, "PATH": "/nowhere"},
    )
    done.refuses("apt-get install gcc-s390x-linux-gnu", "qemu-user")


def test_the_c_compiler_really_gets_the_flags_and_one_of_six_is_blamed(c_backend):
    flags = "-O2 -funroll-loops -fno-strict-aliasing -ffinite-math-only -fwrapv -fno-plt"
    result = check(parse(CANCELLING), test=flags, backend="c", diagnose=True)
    culprit = result.diagnosis.culprits[0]
    assert (culprit.flags, culprit.nodes, culprit.kind) == (["-ffinite-math-only"], ["y"], "wrong-code")
    assert result.diagnosis.workaround == "-fno-finite-math-only"


def test_c_flags_that_are_wrong_or_make_no_program(c_backend):
    run("-m", save(ADD), "--backend", "c", "-t=-ffastest").refuses("-ffastest")
    run("-m", "model.onnx", "--backend", "c", "-t=--target=sparc").refuses("sparc")
    assert run("-m", "model.onnx", "--backend", "c", "-t=-fsyntax-only").code == 3
    Path("extra.h").write_text("")
    assert run("-m", "model.onnx", "--backend", "c", "-t=-include extra.h").code == 0
    Path("extra.h").write_text("#error edited")
    assert run("-m", "model.onnx", "--backend", "c", "-t=-include extra.h").code == 3


@pytest.mark.parametrize("backend", ["c", "iree"])
def test_the_example_against_ort(backend):
    need(importlib.util.find_spec({"c": "emx_onnx_cgen", "iree": "iree"}[backend]), f"the {backend} extra")
    assert check(EXAMPLE, ref_backend="ort", test_backend=backend, rtol=1e-4, atol=1e-5, shape_info="batch:2").passed


def test_iree_keeps_types_and_refuses_unknown_flags():
    need(importlib.util.find_spec("iree"), "the iree extra")
    model = save(
        (
            "(double[3] x, uint8[3] u) => (double[3] y, uint8[3] v, bool[3] b) { "
            "y = Add(x, x) v = Identity(u) b = Less(x, y) }"
        ),
        opset=13,
    )
    x, u = np.array([1 + 1e-12, -2, 3]), np.uint8([0, 200, 255])
    assert check(model, backend="iree", inputs=[x, u], golden=[x + x, u, x > 0], rtol=0, atol=0).passed
    run("-m", model, "--backend", "iree", "-t=--iree-fastest").refuses("--iree-fastest")


def test_another_onnx_runtime_through_another_python(kept):
    def install(folder):
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "--quiet", "onnxruntime==1.20.1"], check=True)

    done = run("-m", EXAMPLE, "-t", "-O0", "--test-compiler", kept("older-onnxruntime", install) / "bin/python")
    assert done.code == 0 and done.json["test"]["version"] == "1.20.1" != done.json["reference"]["version"]
    assert "same-build" not in done.warnings
    run("-m", EXAMPLE, "--backend", "ort", "--test-compiler", "/bin/true").refuses("/bin/true", "onnxruntime")


def test_the_plug_in_of_the_manual(monkeypatch):
    manual = (ROOT / "docs/backends.md").read_text()
    code, table = (re.search(rf"```{language}\n(.*?)```", manual, re.DOTALL)[1] for language in ("python", "toml"))
    group, name, target = re.search(r'"(.*)"\]\n(\S+) = "(.*)"', table).groups()
    (info := Path("site/example-1.dist-info")).mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: example\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[{group}]\n{name} = {target}\n")
    Path("site", target.split(":")[0] + ".py").write_text(code)
    monkeypatch.setenv("PYTHONPATH", str(Path("site").absolute()))
    assert name in run("backends").out
    words = ("-m", EXAMPLE, "--ref-backend", "ort", "--test-backend", name)
    assert run(*words).code == 0 and run(*words, "--rtol", 1e-6, "--atol", 0).code == 1
    run(*words, "-t=-O3").refuses("-O3")
