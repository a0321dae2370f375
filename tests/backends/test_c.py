"""The C backend on three architectures."""

import importlib.util
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from helpers import ADD, call, codes, floats, need, parse, run, save, script
from onnx import TensorProto, helper

from checkmodel import check

pytestmark = pytest.mark.full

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
    done = call(
        "-m",
        model,
        "--ref-backend",
        "ort",
        "--test-backend",
        "c",
        f"-t=--target={arch} -O2",
        "--thorough",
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
    call("-m", save(ADD), "--backend", "c", "-t=-ffastest").refuses("-ffastest")
    call("-m", "model.onnx", "--backend", "c", "-t=--target=sparc").refuses("sparc")
    assert call("-m", "model.onnx", "--backend", "c", "-t=-fsyntax-only").code == 3
    Path("extra.h").write_text("")
    assert call("-m", "model.onnx", "--backend", "c", "-t=-include extra.h").code == 0
    Path("extra.h").write_text("#error edited")
    assert call("-m", "model.onnx", "--backend", "c", "-t=-include extra.h").code == 3


def test_a_c_compiler_behind_a_wrapper_is_not_cached(c_backend):
    Path("hidden").write_text("")
    options = {
        "ref_backend": "ort",
        "test_backend": "c",
        "test_compiler": script("my-cc", 'exec cc $(cat hidden) "$@"'),
    }
    assert "not-saved" in codes(check(save(CANCELLING), **options))
    Path("hidden").write_text("-ffinite-math-only")
    assert check("model.onnx", **options).status == "mismatch"


@pytest.mark.parametrize("flags", ["-include outer.h", "-Iinclude -include link/inner.h", "-include inner.h"])
def test_a_header_that_is_reached_indirectly_is_part_of_the_key(c_backend, monkeypatch, flags):
    for folder in ("far away", "include"):
        Path(folder).mkdir()
    Path("include/link").symlink_to("../far away")
    Path("outer.h").write_text('#include "far away/inner.h"\n')
    if flags == "-include inner.h":
        monkeypatch.setenv("CPATH", "far away")
    Path("far away/inner.h").write_text("#include <math.h>\n")
    options = {"ref_backend": "ort", "test_backend": "c", "test": flags}
    assert [check(save(ADD.replace("Add(x, one)", "Cos(x)")), **options).test.cached for _ in range(2)] == [False, True]
    Path("far away/inner.h").write_text("#include <math.h>\n#define cosf(x) 7.0f\n")
    assert check("model.onnx", **options).status == "mismatch"


@pytest.mark.parametrize("flags", ["-wrapper env", "-Btools/"])
def test_so_is_a_wrapper_that_a_flag_brings_in(c_backend, flags):
    script("tools/as", 'exec /usr/bin/as "$@"')
    assert "not-saved" in codes(check(save(ADD), ref_backend="ort", test_backend="c", test=flags, compiler_id=" "))


def test_a_compiler_without_narrow_integers_does_not_support_such_weights(c_backend):
    model = parse("(float s) => (float[4] y) { y = DequantizeLinear(w, s) }", 21)
    model.graph.initializer.append(helper.make_tensor("w", TensorProto.UINT4, [4], [1, 2, 9, 15]))
    has_them = subprocess.run(["cc", "-fsyntax-only", "-xc", "-"], input=b"_BitInt(4) x;", capture_output=True)
    result = check(model, ref_backend="ort", test_backend="c")
    assert result.status == "pass" if has_them.returncode == 0 else result.failure.unsupported
