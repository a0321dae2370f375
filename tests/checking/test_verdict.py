"""What a check says when it proves little."""

from pathlib import Path

import pytest
from bugs import model_with
from helpers import ADD, FAR, call, codes, floats, parse, save, save_data

from checkmodel import check


def test_a_failing_reference_outranks_whatever_the_test_did():
    done = call("-m", save(model_with("relu-clip")), "-r", "-O3", "-t", "-O2")
    assert (done.code, done.json["status"], done.json["failure"]["side"]) == (5, "reference-failed", "reference")
    assert not Path("check-ref").exists()


def test_the_same_build_on_both_sides_is_loud():
    model = save(ADD)
    done = call("-m", model, "-r", "-O3 -O0", "-t", "-O0")
    assert done.code == 4 and "same-build" in done.warnings
    assert "same-build" not in call("-m", model).warnings


@pytest.mark.parametrize(
    ("text", "code", "warning"),
    [
        ("(float[4] x) => (float[4] y) { a = Exp(x) b = Neg(a) y = Sqrt(b) }", 4, "nan"),
        ("(float[64] x) => (float[64] y) { y = Sqrt(x) }", 0, "nan"),
        ("(float[0] x) => (float[0] y) { y = Relu(x) }", 4, "backend-assumed"),
        ("(float[4] x) => () { y = Relu(x) }", 4, "backend-assumed"),
        ("(float[4] x) => (float[4] y) <float far = {1e8}> { y = Add(x, far) }", 4, "vacuous"),
    ],
)
@pytest.mark.full
def test_checks_that_prove_little_say_so(text, code, warning):
    done = call("-m", save(text))
    assert done.code == code and warning in done.warnings


def test_softmax_comparison_ignores_a_shift_and_survives_large_logits():
    logits = floats(2, 3) + 5000
    model, golden = save(ADD), save_data("golden", [logits], [logits + 701])
    assert call("-m", model, "--golden", golden).code == 1
    assert call("-m", model, "--golden", golden, "--verify-with-softmax", "-1").code == 0
    save_data("golden", [logits], [logits[:, ::-1]])
    assert call("-m", model, "--golden", golden, "--verify-with-softmax", "-1").code == 1


@pytest.mark.parametrize(
    ("body", "vacuity"),
    [
        ("y = Sigmoid(x)", "constant"),
        ("a = Exp(x) b = Round(a) y = Cast <to = 7> (b)", "constant"),
        ("z = Sub(x, x) y = Log(z)", "infinite"),
        ("z = Sub(x, x) y = Div(x, z)", "infinite"),
        ("a = Exp(x) b = Less(a, x) y = NonZero(b)", "empty"),
        ("y = Mul(x, x)", "zeros"),
        ("y = Exp(x)", None),
        ("a = Exp(x) y = ReduceSum(a)", None),
        ("a = Relu(x) y = Log(a)", None),
    ],
)
def test_an_output_that_proves_little_is_named_beside_one_that_does_not(body, vacuity):
    model = parse(f"(float[100] x) => (y, float[100] other) {{ {body} other = Neg(x) }}")
    result = check(model, trials=1, rtol=0.05, atol=0.01, fail_on="vacuous")
    assert [output.vacuity for output in result.outputs] == [vacuity, None]
    assert result.status == ("inconclusive" if vacuity else "pass")


def test_a_softmax_over_one_element_hides_nothing():
    one, far = (parse(text.replace("[2,3]", "[1,3]")) for text in (ADD, FAR))
    assert check(one, test_model=far, verify_with_softmax=1).passed
    result = check(one, test_model=far, verify_with_softmax=0)
    assert result.status == "mismatch" and "option-unused" in codes(result)


def test_an_output_below_a_devices_range_proves_nothing_and_is_no_fault():
    model = parse("(float[8] x) => (float[8] y) { y = Mul(x, x) }")
    result = check(model, extra="--maccel=NNPA", inputs=[floats(8, scale=1e-6)])
    assert result.status == "inconclusive" and "vacuous" in codes(result)
