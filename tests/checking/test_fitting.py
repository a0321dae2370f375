"""Generated inputs that the reference rejects."""

import numpy as np
import pytest
from helpers import codes, floats, parse

from checkmodel import check

POSITIONS = """(float[batch,seq] x) => (float[batch,seq] y) <int64 zero = {0}, int64 one = {1}> {
    s = Shape(x) n = Gather(s, one) r = Range(zero, n, one) p = Gather(table, r) y = Add(x, p) }"""
DECODER = """(float[batch,seq] x, float[batch,past] old, float[batch,total] mask) => (float[batch,total] y) {
    both = Concat <axis = 1> (old, x) y = Mul(both, mask) }"""
HOPELESS = "(float[n] x) => (float[?] y) <int64[1] far = {5000000}> { y = Gather(x, far) }"


def types(result):
    assert result.passed, result
    return [item.type.partition("[")[2][:-1] for item in result.inputs]


def test_what_the_graph_shows_is_inferred_without_a_failure():
    short = check(parse(POSITIONS, weights={"table": floats(8)}), backend="ort")
    top = check(parse("(float[b,n] x) => (float[b,100] v, int64[b,100] i) <int64[1] k = {100}> { v, i = TopK(x, k) }"))
    assert (types(short), types(top)) == (["1x8"], ["1x100"]) and "inputs-rejected" not in codes(short) | codes(top)
    assert types(check(parse(POSITIONS, weights={"table": floats(17)}))) == ["1x16"]


@pytest.mark.parametrize(
    ("text", "shapes"),
    [
        (DECODER, ["1x16", "1x16", "1x32"]),
        ("(float[b,n] x) => (float[?,7] y) <int64[2] s = {-1, 7}> { y = Reshape(x, s) }", ["1x7"]),
        ("(float[n] x, float[5] z) => (float[5] y) { a = Exp(x) y = Add(a, z) }", ["5", "5"]),
        ("(float[4] x, int64[3] i) => (float[3] y) { a = Abs(i) y = Gather(x, a) }", ["4", "3"]),
    ],
)
def test_otherwise_others_are_tried_and_that_is_said(text, shapes):
    result = check(parse(text), diagnose=True)
    assert types(result) == shapes and "inputs-rejected" in codes(result)


def test_a_relation_that_was_found_holds_in_every_thorough_set():
    result = check(parse(DECODER), thorough=True)
    sizes = [[int(part.partition("=")[2]) for part in item.sizes.split(", ")] for item in result.input_sets]
    assert result.passed and len(sizes) > 7 and all(total == seq + past for _, seq, past, total in sizes)


def test_an_unknown_rank():
    conv = parse("(float[] x) => (float[] y) { y = Conv(x, w) }", weights={"w": floats(2, 3, 3, 3)})
    pooled = parse("(float[] x) => (float[] y) { a = Exp(x) y = MaxPool <kernel_shape = [2]> (a) }")
    assert (types(check(conv)), types(check(pooled))) == (["1x3x224x224"], ["1x16x16"])


def test_default_sizes_that_are_too_large_are_cut():
    dims = ",".join("abcdefghijk")
    [shape] = types(check(parse(f"(float[{dims}] x) => (float[{dims}] y) {{ y = Neg(x) }}")))
    assert 1000 < np.prod(list(map(int, shape.split("x")))) <= 2**20


@pytest.mark.full
@pytest.mark.parametrize("thorough", [False, True])
def test_where_nothing_runs_no_compiler_is_blamed(thorough):
    result = check(parse(HOPELESS), diagnose=True, thorough=thorough)
    assert result.status == "reference-failed" and "--shape-info (now x:16)" in result.failure.message
    assert not result.diagnosis.culprits and "not at a compiler" in result.diagnosis.notes[0]


@pytest.mark.full
@pytest.mark.parametrize("thorough", [False, True])
def test_hints_and_given_inputs_are_never_replaced(thorough):
    model = parse(POSITIONS, weights={"table": floats(8)})
    for settings in ({"shape_info": "seq:9"}, {"inputs": {"x": floats(1, 9)}}):
        assert check(model, thorough=thorough, **settings).status == "reference-failed"


PICKY = """
import checkmodel

class Picky(checkmodel.Backend):
    name = "standin-picky"

    def configure(self, model):
        pass

    def compile(self, job):
        return checkmodel.Program(__name__)

def load(options):
    def run(inputs):
        assert inputs["x"].shape != (%d,), "a fault at one size"
        return {"y": -inputs["x"].numpy()}

    return run
"""


@pytest.mark.parametrize(("size", "thorough"), [(16, False), (131, True)])
def test_a_reference_that_fails_on_valid_inputs_is_not_excused(install_plugin, size, thorough):
    install_plugin("standin-picky", "picky:Picky", PICKY % size)
    result = check(parse("(float[n] x) => (float[n] y) { y = Neg(x) }"), backend="standin-picky", thorough=thorough)
    assert result.status == "reference-failed" and "inputs-rejected" not in codes(result)
