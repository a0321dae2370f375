"""The TVM backend. Each check starts a worker, which takes seconds, so many are suites."""

import json
import subprocess
import sys

import numpy as np
import pytest
from helpers import ADD, EXAMPLE, cases, codes, need, parse, save, suite

from checkmodel import UsageError, check
from checkmodel.backends import registry
from checkmodel.backends.tvm.dialect import PASSES

pytestmark = pytest.mark.full


@pytest.fixture(autouse=True)
def installed():
    need(registry.status_of("tvm")[0], "the tvm extra")


def test_models_flags_and_failures():
    shapes = "(float[n,3] x) => (int64[2] s, int64 rows, bool[n,3] b) <int64 i = {0}>"
    save(shapes + "{ s = Shape(x) rows = Gather(s, i) a = Neg(x) b = Less(x, a) }", "shapes.onnx")
    save("(float[2,2] x) => (float y) { y = Det(x) }", "lacking.onnx")
    save("(float[2,4] x) => (float[2,4] y) <float g = {2}, float[4] b = {1,2,3,4}> { y = LayerNormalization(x, g, b) }")
    wanted = [
        (str(EXAMPLE), "-O3 --mcpu=host --fast-math", "pass"),
        ("shapes.onnx", f"-O3 --disable={','.join(PASSES['-O3'])}", "pass"),  # so TVM has each of those names
        ("lacking.onnx", "-O1", "test-failed"),
        ("model.onnx", "-O1", "test-failed"),
        ("shapes.onnx", "--mcpu=haswel", "error"),
    ]
    listed = [{"model": model, "test": flags} for model, flags, _ in wanted]
    listed[0]["trials"] = 1  # each shape is a build
    suite(json.dumps({"defaults": {"ref-backend": "ort", "test-backend": "tvm"}, "cases": listed}), "-j", 1)
    results = list(cases().values())
    assert [result["status"] for result in results] == [status for _, _, status in wanted]
    assert [result["failure"]["unsupported"] for result in results[2:4]] == [True, False]
    assert "did you mean haswell" in results[4]["message"]


def test_the_levels_differ_and_a_diagnosis_names_the_pass():
    text = """(float[4] v) => (float[4] w) <float[1] large = {1024}> {
        x = Cast<to = 16>(v) z = Cast<to = 16>(large) a = Add(x, z) y = Sub(a, z) w = Cast<to = 1>(y) }"""
    result = check(parse(text), backend="tvm", inputs=[np.float32([1, 2, 1, 3])], rtol=0, atol=0.01, reproducer="repro")
    (culprit,) = result.diagnosis.culprits
    assert (culprit.passes, culprit.level, result.diagnosis.workaround) == (["FuseOps"], "-O2", "--disable=FuseOps")
    alone = subprocess.run(["repro/1/compile.sh"], capture_output=True, text=True, check=True)
    assert float(alone.stdout.split()[-1]) == 3
    command = [sys.executable, "run_tvm.py", "model.onnx", json.dumps({"target": {"mcpu": "nonesuch"}})]
    elsewhere = subprocess.run(command, cwd="repro/1", capture_output=True, text=True)
    assert elsewhere.returncode and "knows no processor nonesuch" in elsewhere.stderr


def test_a_pass_that_does_not_run_at_that_level_makes_no_other_build():
    result = check(parse(ADD), backend="tvm", ref="-O1", test="--target=llvm --disable=FuseOps")
    assert result.status == "inconclusive" and {"same-build", "option-unused"} <= codes(result)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("-O4", "means nothing"),
        ("--disable=FuseOp", "did you mean FuseOps"),
        ("--target=cuda", "only llvm"),
        ("--fastmath", "did you mean --fast-math"),
        ("--fast-math=maybe", "the value"),
    ],
)
def test_what_it_would_not_honour_is_refused(flags, words):
    with pytest.raises(UsageError, match=words):
        check(parse(ADD), backend="tvm", test=flags)
