"""Generated and given inputs, and saved references."""

import os
import re
from pathlib import Path

import numpy as np
import pytest
from helpers import ADD, call, floats, parse, save, save_data, saved

from checkmodel import UsageError, check


def drawn(text, weights=None, **options):
    """The inputs that a passing check used."""
    result = check(parse(text, weights=weights), save_ref="check-ref", **options)
    assert result.passed, result
    return [saved(f"input_{position}") for position in range(len(result.inputs))]


def passing_through(*ports):
    names = [port.split()[1] for port in ports]
    body = " ".join(f"{name}_out = Identity({name})" for name in names)
    return f"({', '.join(ports)}) => ({', '.join(f'{port}_out' for port in ports)}) {{ {body} }}"


def test_the_first_trial_follows_checkonnxmodels_scheme():
    x, n, b, s, u = drawn(
        passing_through("float[2,3] x", "int64[5] n", "bool[6] b", "string[2] s", "uint8[4] u"), seed="42.7", trials=2
    )
    random = np.random.RandomState(42)
    assert np.array_equal(x, random.uniform(-0.1, 0.1, (2, 3)).astype(np.float32))
    assert x[0] == pytest.approx([-0.02509198, 0.09014286, 0.04639879])
    assert np.array_equal(n, random.uniform(-10, 10, 5).astype(np.int64))
    assert np.array_equal(b, random.uniform(-10, 9, 6).astype(np.int32) >= 0)
    assert list(s) == [str(number) for number in random.uniform(0, 64, 2).astype(np.int32)]
    assert np.array_equal(u, random.uniform(0, 10, 4).astype(np.uint8))
    assert np.abs(saved("trial_1_input_0")).max() > 0.1


def test_an_input_that_is_drawn_again_leaves_the_others_as_they_were():
    text = "(int64[9] ids, float[4] x) => (float[9,2] e, float[4] y) { e = Gather(table, ids) y = Neg(x) }"
    ids, x = drawn(text, {"table": floats(3, 2)})
    assert set(ids) == {0, 1, 2}
    assert np.array_equal(x, np.random.RandomState(42).uniform(-0.1, 0.1, 13)[9:].astype(np.float32))


@pytest.mark.parametrize(
    ("hint", "shapes"),
    [
        (None, [(1, 16), (1, 16, 4), (16,)]),
        ("0:3x5", [(3, 5), (3, 5, 4), (16,)]),
        ("b:2x7x4, 2:0", [(2, 7), (2, 7, 4), (0,)]),
        ("0-1:-1x9", [(1, 9), (1, 9, 4), (16,)]),
        ("-1:2x3,2:5", [(2, 3), (2, 3, 4), (5,)]),
        ("tokens:6,batch=2", [(2, 6), (2, 6, 4), (16,)]),
    ],
)
@pytest.mark.full
def test_shapes(hint, shapes):
    model = passing_through("float[batch,tokens] a", "float[batch,tokens,4] b", "float[?] c")
    inputs = drawn(model, shape_info=hint, allow="vacuous" if (0,) in shapes else ())
    assert [array.shape for array in inputs] == shapes


def test_sizes_follow_the_weights_that_an_input_meets():
    text = (
        "(float[n,c,h,w] x, float[n,k] v) => (float[n,2,?,?] y, float[n,5] z) { "
        "y = Conv(x, kernel) z = MatMul(v, matrix) }"
    )
    x, v = drawn(text, {"kernel": floats(2, 3, 1, 1), "matrix": floats(7, 5)})
    assert (x.shape, v.shape) == ((1, 3, 224, 224), (1, 7))


def test_an_image_is_sized_to_fit_a_table_of_positions():
    text = """(float[1,c,h,w] x) => (float[1,2,37] y) <int64[3] flat = {1, 2, -1}> {
        patches = Conv <strides = [16, 16]> (x, kernel)
        row = Reshape(patches, flat)
        tokens = Concat <axis = 2> (first, row)
        y = Add(tokens, positions) }"""
    weights = {"kernel": floats(2, 3, 16, 16), "first": floats(1, 2, 1), "positions": floats(2, 37)}
    assert drawn(text, weights)[0].shape == (1, 3, 96, 96)
    assert "--shape-info (now x:1x3x32x32)" in str(check(parse(text, weights=weights), shape_info="x:1x3x32x32"))


def test_a_mask_covers_the_cached_tokens_and_the_new_ones():
    ports = (
        "int64[batch_size,sequence_length] ids",
        "int64[batch_size,total_sequence_length] mask",
        "float[batch_size,2,past_sequence_length,4] past",
    )
    assert drawn(passing_through(*ports), shape_info="past_sequence_length:5")[1].shape == (1, 21)


def test_values_and_bounds():
    text = passing_through("float[50] x", "int64[50] n", "int64[2,5] m", "int64[1] big", "float[50] z")
    x, n, m, big, z = drawn(
        text,
        input_value="0:min1 max2,n:min3max4,2:soz2,3:val9007199254740993",
        lower_bound="float32:5",
        upper_bound="float32:6",
    )
    assert 1 <= x.min() < x.max() <= 2 and set(n) == {3, 4} and 5 <= z.min() < z.max() <= 6
    assert m.tolist() == [[1, 1, 0, 0, 0]] * 2 and big[0] == 2**53 + 1


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"shape_info": "1:2"}, "out of range"),
        ({"shape_info": "0:-2"}, "below -1"),
        ({"shape_info": "xx:2"}, "did you mean x"),
        ({"input_value": "0:soz1min2"}, "stands alone"),
        ({"lower_bound": "float:0"}, "not a type"),
        ({"lower_bound": "float32:1"}, "above the upper"),
        ({"inputs": [floats(3, 3)]}, "shape 3x3, but the model takes 2x3"),
        ({"inputs": [np.zeros((2, 3))]}, "float64, but the model takes float32"),
        ({"inputs": {"xx": floats(2, 3)}}, "did you mean x"),
        ({"inputs": {}}, "no value for the input 'x'"),
        ({"golden": {"y": floats(2, 3)}}, "no value for the input 'x'"),
    ],
)
def test_bad_inputs_are_named(options, named):
    with pytest.raises(UsageError, match=re.escape(named)):
        check(parse(ADD), **options)


@pytest.mark.parametrize(
    "text",
    [
        "(float[3,4] x, int64[1] k) => (float[3,?] y, int64[3,?] i) { r = Relu(x) y, i = TopK(r, k) }",
        "(float[3,4] x, int64[3] s) => (float[?,?,?] y) { y = Reshape(x, s) }",
        "(float[3,4] x, int64[2] s) => (float[6,2] y) { y = Reshape(x, s) }",
        "(float[3,1] x, int64[?] s) => (float[?,?] y) { y = Expand(x, s) }",
        "(int64[2] s) => (float[?,?] y) { y = ConstantOfShape <value = float[1] {2}> (s) }",
        "(float[3,4] x, int64[1] a) => (float[?,?] y) { y = ReduceSum(x, a) }",
        "(float[3,1,4] x, int64[1] a) => (float[?,?] y) { y = Squeeze(x, a) }",
        "(float[3,4] x, int32 a) => (float[3,4] y) { y = CumSum(x, a) }",
        "(int32[200] x, int32[200] d) => (int32[200] y, int32[200] z) { y = Div(x, d) z = Mod(x, d) }",
        "(float[3,4] x, int64[2] r) => (float[?,?] y) { y = Tile(x, r) }",
        "(float[3,4] x, int64[4] p) => (float[?,?] y) { y = Pad(x, p) }",
        "(float[5,4] x, int64[2] p) => (float[?,4] y, float[?,4] z) { y, z = Split(x, p) }",
        "(float[3,4] x, int64[1] a, int64[1] b, int64[1] c, int64[1] d) => (float[?,?] y) { y = Slice(x, a, b, c, d) }",
        '(float[1,1,2,2] x, float[4] s) => (float[?,?,?,?] y) { y = Resize(x, "", s) }',
        "(float[2,3] x, int64[2,3] i) => (float[2,3] y) { y = GatherElements <axis = 1> (x, i) }",
        "(float[4,3] x, int64[3] n) => (float[4,3] y) { y = ReverseSequence(x, n) }",
        "(int64 a, int64 b, int64 c) => (int64[?] y) { y = Range(a, b, c) }",
        """(float[4,2] t, int32[30] ids, bool c) => (float[30,2] y) {
            wide = Cast <to = 7> (ids)
            y = If(c) <then_branch = a () => (float[30,2] p) { p = Gather(t, wide) },
                       else_branch = b () => (float[30,2] q) { q = Gather(t, wide) }> }""",
    ],
    ids=lambda text: re.findall(r"= (\w+)", text.split("{", 1)[1])[-1],
)
@pytest.mark.full
def test_inputs_with_a_role_are_valid_in_every_trial(text):
    result = check(parse(text), trials=5)
    assert result.passed, result
    assert all(output.total or result.input_sets[output.trial].name == "idle" for output in result.outputs), result


def test_masks_are_ones_then_zeros():
    text = """(int64[2,12] attention_mask, int64[2,12] m) => (int64[2,12] y, float[2,12] z) <float one = {1}> {
        y = Identity(attention_mask) f = Cast <to = 1> (m) z = Sub(one, f) }"""
    for mask in drawn(text):
        assert set(mask.ravel()) == {0, 1} and (np.diff(mask) <= 0).all() and mask.mean() > 0.5


def test_an_initialiser_that_is_also_an_input_keeps_its_value_unless_it_is_given():
    model = parse("(float[2] x, float[2] w) => (float[2] y) { y = Add(x, w) }", weights={"w": np.float32([5, 7])})
    x = np.float32([1, 1])
    assert [item.name for item in check(model).inputs] == ["x"]
    assert check(model, inputs=[x], golden=[np.float32([6, 8])]).passed
    assert check(model, inputs={"x": x, "w": x}, golden=[x + x]).passed


@pytest.mark.full
def test_every_way_to_give_inputs():
    model, x = save(ADD), floats(2, 3)
    np.savez("named.npz", x=x.astype(">f4"))
    np.savez_compressed("unnamed.npz", np.asfortranarray(x))
    Path("arrays").mkdir()
    np.save("arrays/x.npy", x)
    Path("make.py").write_text(f"import numpy as np\ninputs = [np.float32({x.tolist()})]\n")
    theirs = save_data("theirs", [x], [x * 100])
    for words in (
        ["--inputs", "named.npz"],
        ["--inputs-from-arrays", "unnamed.npz"],
        ["--inputs", "arrays"],
        ["--load-ref", theirs],
        ["--load-ref-from-numpy", "make.py"],
    ):
        assert call("-m", model, *words).code == 0
        assert np.array_equal(saved("output_0"), x + 1)


def test_pickles_are_never_loaded():
    class Bomb:
        def __reduce__(self):
            return os.mkdir, ("unpickled",)

    np.savez("bomb.npz", x=np.array([Bomb()], object))
    call("-m", save(ADD), "--inputs", "bomb.npz").refuses("bomb.npz", "pickled")
    assert not Path("unpickled").exists()
