"""Checks whose sides agree, and that have shown nothing."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import ADD, EXAMPLE, call, cases, codes, floats, need, save, script, suite

import checkmodel
from checkmodel import check
from checkmodel.backends import registry
from checkmodel.graph.model import load


def doubt(result):
    """The code that the last line offers to --allow."""
    assert result.status == "inconclusive", result
    return result.message.rpartition("(--allow ")[2].removesuffix(" accepts that)")


def test_one_build_twice_is_inconclusive_unless_it_is_repeated_or_allowed():
    model, same = save(ADD), {"ref": "-O3", "test": "-O3"}
    assert doubt(check(model, **same)) == doubt(check(model, **same, n_iteration=1)) == "same-build"
    assert doubt(check(model, **same, test_model=shutil.copy(model, "copy.onnx"))) == "same-build"
    for asked in ({"n_iteration": 2}, {"allow": "same-build"}):
        result = check(model, **same, **asked)
        assert result.passed and "same-build" in codes(result)
    assert check(model, **same, test_model=save(ADD.replace("x, one", "one, x"), "other.onnx")).passed
    both = check(model, **same, allow="same-build", fail_on="same-build")
    assert both.status == "inconclusive" and "overrules --allow" in both.message


def test_a_saved_reference_of_the_test_sides_own_build():
    assert check(save(ADD), ref="-O3", test="-O0", save_ref="saved").passed
    assert doubt(check("model.onnx", skip_ref=True, save_ref="saved")) == "same-build"
    assert check("model.onnx", skip_ref=True, save_ref="saved", test="-O1").passed
    assert check("model.onnx", golden="saved").passed


def test_a_suite_keeps_a_doubt_and_takes_allow():
    save(ADD)
    text = "defaults: {model: model.onnx, ref: -O3, test: -O3}\ncases:\n- {name: a}\n- {name: b, allow: same-build}\n"
    for _ in ("cold", "cached"):
        assert suite(text).code
        assert [case["status"] for case in cases().values()] == ["inconclusive", "pass"]


@pytest.mark.parametrize(
    ("backend", "first", "second", "is_same"),
    [
        ("ort", "", "-O3", True),
        ("ort", "-O3 --march=z16", "--O3", True),
        ("ort", "--config=a=1 --config=b=1", "--config b=1 --config a=1", True),
        ("ort", "-O2", "-O3", False),
        ("reference", "--float64", "-float64 --float64", True),
        ("onnx-mlir", "-O3 --march=z16 --parallel", "-parallel=true -march z16 --O3 --parallel --EmitLib", True),
        ("onnx-mlir", "", "-O0 --maccel=NONE", True),
        ("onnx-mlir", "--maccel=NNPA", "--march=z16 --maccel=NNPA", True),
        ("onnx-mlir", "--config-file=config.json", "-O3", True),
        ("onnx-mlir", "--march=z16 --march=z17", "--march=z17 --march=z16", False),
        ("onnx-mlir", "-la -lb", "-lb -la", False),
        ("onnx-mlir", "-Xopt -licm", "-Xopt -licm -Xopt -licm", False),
        ("onnx-mlir", "--parallel", "--parallel=false", False),
        ("c", "-O2 -ffast-math -funroll-loops -D A", "-Wall -funroll-loops -ffast-math -ffast-math -DA -O3 -O2", True),
        ("c", "", "-O0", True),
        ("c", "-ffast-math -fsigned-zeros", "-fsigned-zeros -ffast-math", False),
        ("c", "-funroll-loops -fno-unroll-loops", "-fno-unroll-loops -funroll-loops", False),
        ("c", "-O2 -Os", "-Os -O2", False),
        ("iree", "--iree-opt-level=O0 --a --b=1", "--b 1 --a=true", True),
        ("iree", "-O0", "-O1", False),
    ],
)
def test_spellings_of_one_build(backend, first, second, is_same, standin):
    need(registry.status_of(backend)[0], backend)
    Path("config.json").write_text(json.dumps({"compile_options": ["-O3"]}))
    model = load(save(ADD), Path())
    ours, theirs = (registry.find(backend)(tuple(flags.split()), None, model).settings() for flags in (first, second))
    assert (ours == theirs) == is_same


def test_one_compiler_by_two_paths(standin):
    Path("link").symlink_to(standin)
    assert doubt(check(save(ADD), ref="-O3", test="-O3", test_compiler="link/bin/onnx-mlir")) == "same-build"


def test_auto_without_a_compiler_doubts_only_flags_that_need_one():
    model = save(ADD)
    done = call("-m", model, "-t", "-O3 --march=z16")
    assert done.code == 4 and "--march=z16" in done.json["message"] and "--backend" not in done.json["command"]
    Path("config.json").write_text(json.dumps({"compile_options": ["--mcpu=pwr9"]}))
    assert doubt(check(model, test="-O3 --config-file=config.json")) == "backend-assumed"
    assert check(model, test="-O3 --march=z16", allow="backend-assumed").passed
    assert check(model, test="-O3 --march=z16", backend="ort").passed
    assert check(EXAMPLE, ref="-O0 --march=z16", extra="--maccel=NNPA", trials=1).passed


@pytest.mark.parametrize("accelerators", ["=NONE", "=NNPA"])
def test_auto_does_not_pass_in_the_place_of_a_compiler_that_is_at_hand(accelerators, monkeypatch):
    answers = f"--version) echo onnx-mlir version 0.5.0;; --help) echo {accelerators};;"
    script(
        "home/bin/onnx-mlir",
        f"case $1 in {answers} *) echo \"error: failed to legalize operation 'onnx.Conv'\"; exit 14;; esac",
    )
    monkeypatch.setenv("ONNX_MLIR_HOME", str(Path("home").absolute()))
    settings = {"ref": "-O0", "extra": "--maccel=NNPA", "trials": 1}
    assert doubt(check(EXAMPLE, **settings)) == "backend-assumed"
    assert check(EXAMPLE, **settings, allow="backend-assumed").passed


NOISY = "(float[N,10] x) => (float[N,10] y, float[N,10] z) { n = RandomNormalLike(x) y = Add(x, n) z = Neg(x) }"
ELSEWHERE = {"ref_backend": "reference", "test_backend": "ort"}


def test_random_operators_are_pinned_on_one_backend():
    model = save(NOISY)
    assert check(model, n_iteration=2).passed
    result = check(model, save_ref="saved")
    assert result.passed and "random-operators" in codes(result)
    assert check(model, skip_ref=True, save_ref="saved").passed
    assert check(model, test_model=save(NOISY.replace("Add", "Mul"), "wrong.onnx")).status == "mismatch"


@pytest.mark.parametrize("pin_random", [False, True])
def test_chance_excuses_only_the_values_that_it_reaches(pin_random):
    def against(text):
        return check(save(NOISY), test_model=save(text, "test.onnx"), pin_random=pin_random, **ELSEWHERE)

    assert doubt(against(NOISY)) == "random-operators"
    assert against(NOISY.replace("Neg", "Abs")).status == "mismatch"
    transposed = NOISY.replace("float[N,10] y", "float[10,N] y").replace(
        "y = Add(x, n)", "s = Add(x, n) y = Transpose(s)"
    )
    assert against(transposed).status == "mismatch"


def test_chance_may_set_a_size_and_may_be_allowed():
    model = save("(float[400] x) => (int64[1,K] y) { n = RandomNormalLike(x) m = Greater(n, x) y = NonZero(m) }")
    assert doubt(check(model, **ELSEWHERE)) == "random-operators"
    result = check(model, allow="random-operators", **ELSEWHERE)
    assert result.passed and "may be chance" in str(result).splitlines()[-1]


def test_noise_that_only_the_test_model_adds_is_a_mismatch():
    quiet = save(NOISY.replace("RandomNormalLike(x)", "Sub(x, x)"))
    assert check(quiet, test_model=save(NOISY, "noisy.onnx")).status == "mismatch"


def in_halves(body, constants=""):
    return f"(float[4,10] x) => (float[4,10] y) {constants} {{ h = Cast<to=10>(x) {body} y = Cast<to=1>(r) }}"


@pytest.mark.parametrize(
    "body",
    [
        "s = Mul(h, h) r = Sqrt(s)",
        "s = Mul(h, h) m = ReduceMean<axes=[1]>(s) d = Sqrt(m) r = Div(h, d)",  # it would give zeros, and no infinity
        "n = Neg(h) s = Mul(n, h) r = Div(s, h)",
        "n = Neg(h) s = Mul(n, h) r = Add(s, h)",
        """yes = Constant<value=bool{1}>() r = If(yes) <
           then_branch = a () => (float16[4,10] t) { s = Mul(h, h) t = Sqrt(s) },
           else_branch = b () => (float16[4,10] e) { e = Abs(h) }>""",
    ],
)
def test_an_overflow_that_a_wider_format_hides(body):
    small = {"x": 1 + np.abs(floats(4, 10))}
    large = {"x": 400 * small["x"]}
    with checkmodel.Session(save(in_halves(body))) as session:
        assert session.check(inputs=small).passed
        assert doubt(result := session.check(inputs=large)) == "precision-widened"
        assert "s reaches" in result.message or "If" in body
        assert doubt(session.check(inputs=[small, large, small])) == "precision-widened"
        assert session.check(inputs=large, allow="precision-widened").passed


def test_a_mask_that_becomes_infinite_is_no_overflow():
    body = "k = Cast<to=10>(mask) t = Add(h, k) s = Add(t, k) r = Softmax(s)"
    model = save(in_halves(body), weights={"mask": np.array([0, -65504] * 5, np.float32)})
    result = check(model, inputs={"x": floats(4, 10, scale=30)})
    assert result.passed and "precision-widened" in codes(result)
