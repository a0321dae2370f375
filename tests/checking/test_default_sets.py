"""The input sets of a check that asks for none."""

from pathlib import Path

import numpy as np
import pytest
from helpers import codes, floats, parse, save

import checkmodel
from checkmodel.checking.sources.validity import Validity
from checkmodel.graph.model import load
from checkmodel.graph.read.needed_sizes import unsized_nodes

ROWS = "(float[batch,10] x) => (float[batch,10] y) { m = ReduceMean<axes=[%s]>(x) y = Sub(x, m) }"
BRANCHES = """(float[4,10] x) => (float[4,10] y) <float limit = {500}> {
    s = Softplus(x)  m = ReduceMax<keepdims=0>(s)  loud = Greater(m, limit)
    y = If(loud) <then_branch = t () => (float[4,10] a) { a = %s(x) },
                  else_branch = e () => (float[4,10] b) { b = Add(x, x) }> }"""


def check(model, **settings):
    return checkmodel.check(parse(model) if isinstance(model, str) else model, backend="ort", **settings)


def names(result):
    return [own.name for own in result.input_sets]


def heavy(dims):
    """One weight, used so often that a row costs ten million multiply-adds."""
    layers = " ".join(f"v{at + 1} = MatMul(v{at}, w)" for at in range(40))
    weights = {"w": np.linalg.qr(floats(512, 512))[0].astype(np.float32)}
    return parse(f"(float[{dims},512] v0) => (float[{dims},512] v40) {{ {layers} }}", weights=weights)


def saved_inputs(folder):
    return {path.read_bytes() for path in Path(folder).rglob("*input*.pb")}


def test_a_mean_across_the_batch_fails_unless_one_set_is_asked_for():
    assert check(ROWS % "1", test_model=parse(ROWS % "0,1")).status == "mismatch"
    assert check(ROWS % "1", test_model=parse(ROWS % "-1")).passed
    alone = check(ROWS % "1", test_model=parse(ROWS % "0,1"), trials=1)
    assert alone.passed and len(alone.outputs) == 1


def test_a_costly_model_gets_the_essential_sets_and_a_small_one_all():
    result = check(heavy("batch,length"))
    assert result.passed and not result.thorough
    assert {own.name: own.sizes for own in result.input_sets} == {
        "first": "batch=1, length=16",
        "large": "batch=3, length=7",
        "shortest": "batch=1, length=1",
        "empty": "batch=2, length=0",
        "medium": "batch=1, length=131",
    }
    small = "(float[batch,length] x) => (float[batch,length] y) { y = Neg(x) }"
    assert all(name.startswith("past-") for name in set(names(check(small, thorough=True))) - set(names(check(small))))
    assert len({own.sizes for own in check(small).input_sets}) <= 11  # each may cost a build


@pytest.mark.full
@pytest.mark.parametrize("special", [False, True])
def test_thorough_has_every_set_of_the_default(special):
    usual = check(heavy("batch,8"), special_values=special, save_ref="usual")
    thorough = check(heavy("batch,8"), special_values=special, save_ref="thorough", thorough=True)
    assert usual.input_sets == thorough.input_sets[: len(usual.input_sets)]
    assert len(saved_inputs("usual")) == len(usual.input_sets) and saved_inputs("usual") < saved_inputs("thorough")
    assert ("nan" in names(usual)) == special


@pytest.mark.full
def test_the_ends_of_a_range_are_tried_whatever_they_cost():
    result = check(heavy("1,length"), shape_info="length:2..200")
    assert {"length=2", "length=200"} <= {own.sizes for own in result.input_sets}


def test_a_branch_that_no_usual_set_takes_is_searched_for():
    assert check(BRANCHES % "Neg", test_model=parse(BRANCHES % "Abs")).status == "mismatch"
    sound = check(BRANCHES % "Neg")
    assert sound.passed and not sound.not_reached and names(sound)[-1].startswith("around")


def test_given_inputs_get_no_sets_and_a_callable_does():
    inputs = {"x": floats(2, 10)}
    assert all(len(check(ROWS % "1", inputs=inputs, trials=trials).outputs) == 1 for trials in (None, 1))
    assert check(ROWS % "1", golden=lambda x: x - x.mean()).status == "mismatch"
    assert check(ROWS % "1", golden=lambda x: x - x.mean(), trials=1).passed


def test_a_test_model_of_fixed_size_gets_only_that_size_unless_thorough():
    fixed = parse((ROWS % "1").replace("batch", "1"))
    result = check(ROWS % "1", test_model=fixed)
    assert result.passed and "interface-differs" in codes(result)
    assert len(result.input_sets) > 1 and {own.sizes for own in result.input_sets} == {"batch=1"}
    assert check(ROWS % "1", test_model=fixed, thorough=True).status == "test-failed"


def test_an_input_that_may_make_a_loop_endless_keeps_its_first_value():
    model = """(float step, float[3] x) => (float[3] y) <bool yes = {1}, float zero = {0}> {
        total = Loop("", yes, zero) <body = b (int64 i, bool go, float sum) => (bool more, float next) {
            one = Constant<value = float {1}>()  next = Sub(sum, step)  more = Less(next, one) }>
        y = Mul(x, total) }"""
    result = check(model, timeout=20)
    steps = [own.inputs[0].origin for own in result.input_sets[1:]]
    assert result.passed and len(steps) > 3 and set(steps) == {"as in the first set"}


@pytest.mark.full
def test_compiled_code_gets_no_sizes_that_do_not_fit_where_no_runtime_can_judge(standin, monkeypatch):
    monkeypatch.setattr(Validity, "_quicker", None)
    result = checkmodel.check(parse("(float[N] a, float[M] b) => (float[N] y) { s = Add(a, b) y = Neg(s) }"), trials=3)
    assert result.passed and len(result.input_sets) == 3
    assert "the sizes do not fit the node that makes s" in str(result)
    baked = load(Path(save("(float[N,4] a) => (float[4] y) <int64[1] s = {4}> { y = Reshape(a, s) }")), Path())
    assert [unsized_nodes(baked, {"a": (rows, 4)}) for rows in (1, 3)] == [[], ["y"]]


def test_added_sets_give_way_to_the_limit_on_inputs(monkeypatch):
    monkeypatch.setenv("CHECKMODEL_MAX_INPUT_BYTES", "400")
    assert check(ROWS % "1").passed


@pytest.mark.full
def test_long_chains_and_many_lengths_do_not_stall_the_choice():
    doubling = " ".join(f"v{at + 1} = Max(v{at}, v{at})" for at in range(1500))
    assert check(f"(int64[4] v0) => (int64[4] v1500) {{ {doubling} }}", test="-O1").passed
    inputs = [f"x{at}" for at in range(60)]
    ports = ", ".join(f"float[1,length{name},128] {name}" for name in inputs)
    assert check(f"({ports}) => (float[1,T,128] y) {{ y = Concat<axis=1>({','.join(inputs)}) }}").passed
