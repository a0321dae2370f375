"""zDNN's calls, with a byte array as the program's memory. Each is held against a plain formula in float64."""

import itertools
import math
import struct

import numpy as np
import pytest
from helpers import floats
from hypothesis import given, settings
from hypothesis import strategies as st
from zdnn_program import FLOAT32, LAYOUTS, RANGE_VIOLATION, SAME, STEP, VALID, Program, assert_rounded_once, held

from checkmodel.nnpa import dlfloat16
from checkmodel.nnpa.emulation.refusal import Refusal


@settings(max_examples=60)
@given(st.sampled_from(sorted(set(LAYOUTS) - {"HWCK"})), st.permutations([1, 2, 33, 65]), st.sampled_from([255, 254]))
def test_a_round_trip_only_rounds(layout, sizes, kind):
    program, rank = Program(), int(layout[0]) if layout[0].isdigit() else 4
    shape = (sizes[0], 1 + sizes[1] % 2, *sizes[2:]) if layout == "4DS" else tuple(sizes[:rank])
    values = floats(*shape).astype(np.float32 if kind == FLOAT32 else np.float16)
    back = program.unstick(program.stick(layout, values, kind=kind))
    assert np.array_equal(back, dlfloat16.round_constant(values.astype(np.float32)).astype(values.dtype))


@pytest.mark.parametrize(
    ("layout", "shape", "index", "dims", "offset", "pages"),
    [
        ("1D", (130,), (129,), (1, 1, 1, 130), 2 * 2048 + 1, 3),
        ("2D", (33, 65), (32, 64), (1, 1, 33, 65), 3 * 2048, 4),
        ("2DS", (3, 65), (2, 1), (3, 1, 1, 65), 4 * 2048 + 1, 6),
        ("3D", (2, 3, 65), (1, 2, 64), (1, 2, 3, 65), 3 * 2048 + 2 * 64, 4),
        ("3DS", (2, 3, 65), (1, 2, 5), (2, 1, 3, 65), 2 * 2048 + 2 * 64 + 5, 4),
        ("NHWC", (2, 3, 33, 65), (1, 2, 32, 64), (2, 3, 33, 65), (12 + 6 + 4 + 1) * 2048, 24),
        ("NCHW", (2, 65, 3, 33), (1, 64, 2, 32), (2, 3, 33, 65), (12 + 6 + 4 + 1) * 2048, 24),
        ("HWCK", (2, 3, 5, 65), (0, 1, 4, 64), (2, 3, 5, 65), (6 + 1) * 2048 + 4 * 64, 12),
        ("4DS", (3, 2, 4, 5), (1, 1, 3, 2), (3, 1, 4, 128), 3 * 2048 + 3 * 64 + 2, 6),
        ("4DS", (3, 1, 4, 5), (1, 0, 3, 2), (3, 1, 4, 5), 2048 + 3 * 64 + 2, 3),
    ],
)
def test_an_element_lies_at_its_known_offset_and_the_padding_is_poisoned(layout, shape, index, dims, offset, pages):
    program, values = Program(), np.zeros(shape)
    values[index] = 7
    buffer = program.buffer(tensor := program.stick(layout, values))
    assert program.descriptor(tensor) == (*((11, 1) if layout == "HWCK" else (8, 0)), 0, *dims)
    assert (buffer.size, np.flatnonzero(buffer == 7).tolist()) == (pages * 2048, [offset])
    assert np.isnan(buffer).sum() == buffer.size - math.prod(dims)


def test_gates_lie_side_by_side_and_after_two_directions_each_half_of_the_rows_is_padded():
    program, gates = Program(), np.zeros((3, 1, 10, 5))
    gates[2, 0, 6, 1] = 7
    plain, split = (program.stick("3DS", *gates, info=1 << 24 | after << 16) for after in (0, 1))
    assert program.descriptor(plain) == (5, 0, 0, 1, 1, 10, 192)
    assert program.descriptor(split) == (12, 0, 0, 1, 1, 128, 192)
    assert np.flatnonzero(program.buffer(plain) == 7).tolist() == [2 * 2048 + 6 * 64 + 1]
    assert np.flatnonzero(program.buffer(split)).tolist() == [8 * 2048 + 65 * 64 + 1]


def test_only_the_saturating_transform_saturates_and_not_an_infinity():
    program, values, most = Program(), np.array([1e30, -1e30, np.inf, 1e-12]), dlfloat16.LARGEST
    saturated = program.stick("1D", values, call="transform_ztensor_with_saturation")
    np.testing.assert_array_equal(program.unstick(saturated), [most, -most, np.nan, 0])
    np.testing.assert_array_equal(program.unstick(program.stick("1D", values)), [np.nan, np.nan, np.nan, 0])
    assert program.call("add", saturated, saturated, total := program.empty("1D", (4,))) == RANGE_VIOLATION
    assert np.isnan(program.unstick(total)[0])


BINARY = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "div": lambda a, b: a / b,
    "min": min,
    "max": max,
}
UNARY = {
    "exp": math.exp,
    "log": math.log,
    "sqrt": math.sqrt,
    "tanh": math.tanh,
    "sigmoid": lambda x: (1 + math.tanh(x / 2)) / 2,
    "gelu": lambda x: x / 2 * (1 + math.tanh(x * 0.7978845608 * (1 + 0.044715 * x * x))),
}


@pytest.mark.parametrize("name", [*BINARY, *UNARY])
def test_element_wise_calls(name):
    program, arrays = Program(), [held(2, 33, 65, seed=seed) for seed in range(2 if name in BINARY else 1)]
    arrays = [abs(arrays[0])] if name in ("log", "sqrt") else arrays
    actual = program.compute(name, "3DS", (2, 33, 65), *(program.stick("3DS", array) for array in arrays))
    assert_rounded_once(actual, np.vectorize((BINARY | UNARY)[name])(*arrays))


def test_calls_with_a_setting():
    program, x = Program(), held(2, 3, 65)
    tensor, one = program.stick("3DS", x), program.place(struct.pack(">f", 1))

    def result(name, *words, shape=x.shape, number=0.0):
        return program.compute(name, "3DS", shape, tensor, *words, number=number)

    assert_rounded_once(result("relu", 0), x * (x > 0))
    assert_rounded_once(result("relu", one), x.clip(0, 1))
    assert_rounded_once(result("leaky_relu", 0, number=0.375), np.maximum(x, 0.375 * x))
    assert_rounded_once(result("invsqrt", number=9), (x + 9) ** -0.5)
    assert_rounded_once(result("softmax", 0, 0), np.exp(x) / np.exp(x).sum(-1, keepdims=True))
    assert_rounded_once(result("softmax", 0, 1), x - np.log(np.exp(x).sum(-1, keepdims=True)))
    assert_rounded_once(result("reduce", 0, 0, shape=(2, 3, 1)), np.sort(x)[..., :1])
    assert_rounded_once(result("reduce", 0, 2, shape=(2, 3, 1)), np.sort(x)[..., -1:])


def test_calls_for_whole_images():
    program, x, scale, shift = Program(), held(2, 3, 33, 65), held(65, seed=1), held(65, seed=2)
    image, factors = program.stick("NHWC", x), [program.stick("1D", array) for array in (scale, shift)]
    assert_rounded_once(program.compute("batchnorm", "NHWC", x.shape, image, *factors), x * scale + shift)
    means = x.sum((1, 2), keepdims=True) / 99
    assert_rounded_once(program.compute("meanreduce2d", "NHWC", means.shape, image), means)
    assert_rounded_once(program.compute("avgpool2d", "NHWC", means.shape, image, VALID, 3, 33, 0, 0), means)


@pytest.mark.parametrize(
    ("name", "stacks", "turns"),
    [
        ("matmul_op", (1, 1), ()),
        ("matmul_op", (3, 3), ()),
        ("matmul_bcast_op", (3, 1), ()),
        ("matmul_bcast_op", (1, 3), ()),
        ("matmul_transpose_op", (3, 3), (1, 0)),
        ("matmul_transpose_op", (3, 1), (0, 1)),
        ("matmul_transpose_op", (1, 3), (1, 1)),
    ],
)
def test_products(name, stacks, turns):
    program, a, b, bias = Program(), held(stacks[0], 33, 65), held(stacks[1], 65, 7, seed=1), held(stacks[1], 7, seed=2)
    exact = (a[..., None] * b[:, None]).sum(2) + bias[:, None]
    operands = [
        program.stick("3DS", array.transpose(0, 2, 1) if turn else array)
        for array, turn in zip((a, b), turns or (0, 0), strict=True)
    ]
    actual = program.compute(name, "3DS", exact.shape, *operands, program.stick("2DS", bias), *turns, 0)
    assert_rounded_once(actual, exact)


def windows(x, kernel, strides, padding, formula):
    """`formula` gets the cells of one window that lie inside the image, by their place in the kernel."""
    counts = [
        math.ceil((size if padding == SAME else size - reach + 1) / stride)
        for size, reach, stride in zip(x.shape[1:3], kernel, strides, strict=True)
    ]
    before = [max((counts[axis] - 1) * strides[axis] + kernel[axis] - x.shape[1 + axis], 0) // 2 for axis in (0, 1)]

    def cells(down, across):
        for i, j in itertools.product(*map(range, kernel)):
            row, column = down * strides[0] + i - before[0], across * strides[1] + j - before[1]
            if 0 <= row < x.shape[1] and 0 <= column < x.shape[2]:
                yield (i, j), x[:, row, column]

    rows = [[formula(dict(cells(down, across))) for across in range(counts[1])] for down in range(counts[0])]
    return np.array(rows).transpose(2, 0, 1, 3)


@settings(max_examples=30)
@given(*[st.tuples(st.integers(1, 5), st.integers(1, 5))] * 2, st.sampled_from([VALID, SAME]), st.booleans())
def test_convolution_and_pools(kernel, strides, padding, relu):
    program, x, weights, bias = Program(), held(2, 5, 8, 3), held(*kernel, 3, 65, seed=1), held(65, seed=2)
    image = program.stick("NCHW", x.transpose(0, 3, 1, 2))
    exact = windows(x, kernel, strides, padding, lambda cells: bias + sum(cells[at] @ weights[at] for at in cells))
    operands = (image, program.stick("HWCK", weights), program.stick("1D", bias), padding, *strides, relu, 0)
    assert_rounded_once(program.compute("conv2d", "NHWC", exact.shape, *operands), exact.clip(0) if relu else exact)
    for name, formula in (("maxpool2d", np.max), ("avgpool2d", np.mean)):
        exact = windows(x, kernel, strides, padding, lambda cells, formula=formula: formula(list(cells.values()), 0))
        assert_rounded_once(program.compute(name, "NHWC", exact.shape, image, padding, *kernel, *strides), exact)


def recurrence(x, h, c, w, wb, r, rb):
    """One direction, in zDNN's order of gates: f, i, c, o or z, r, h."""
    logistic, states = np.vectorize(UNARY["sigmoid"]), []
    for row in x:
        new, old = [row @ w[gate] + wb[gate] for gate in range(len(w))], [h @ r[g] + rb[g] for g in range(len(w))]
        first, second = logistic(new[0] + old[0]), logistic(new[1] + old[1])
        if len(w) == 4:
            c = first * c + second * np.tanh(new[2] + old[2])
            h = logistic(new[3] + old[3]) * np.tanh(c)
        else:
            h = first * h + (1 - first) * np.tanh(new[2] + second * old[2])
        states.append(h)
    return np.array(states), c


@pytest.mark.parametrize("name", ["lstm", "gru"])
@pytest.mark.parametrize("ways", [(1,), (-1,), (1, -1)])
@pytest.mark.parametrize("after_two_directions", [False, True])
def test_recurrent_layers(name, ways, after_two_directions):
    program, gates, count, size = Program(), 4 if name == "lstm" else 3, len(ways), 65
    x, starts = held(4, 3, 6), [held(count, 3, size, seed=seed) for seed in (1, 2)]
    shapes = [(6, size), (size,), (size, size), (size,)]
    parameters = [held(gates, count, *shape, seed=3 + seed, scale=0.2) for seed, shape in enumerate(shapes)]
    runs = [
        recurrence(x[::way], *(start[at] for start in starts), *(array[:, at] for array in parameters))
        for at, way in enumerate(ways)
    ]
    every = np.stack([states[::way] for (states, _), way in zip(runs, ways, strict=True)], 1)
    last = np.stack([states[-1:] for states, _ in runs], 1)

    halves = x.reshape(4, 3, 2, 3).transpose(0, 2, 1, 3)
    operands = [program.stick("4DS", halves) if after_two_directions else program.stick("3DS", x)]
    operands += [program.stick("3DS", start) for start in starts[: gates - 2]]
    for array, usage in zip(parameters, (0, 2, 1, 3), strict=True):
        info = (name == "gru") << 24 | after_two_directions << 16 | usage << 8
        operands.append(program.stick("3DS" if usage < 2 else "2DS", *array, info=info))
    for exact in (every, last):
        results = [program.empty("4DS", shape) for shape in (exact.shape, last.shape)[: gates - 2]]
        program.call(name, *operands, {(1,): 0, (-1,): 1, (1, -1): 2}[ways], 0, *results)
        np.testing.assert_allclose(program.unstick(results[0]), exact, atol=6 * STEP)
    if name == "lstm":
        np.testing.assert_allclose(program.unstick(results[1])[0], [cell for _, cell in runs], atol=6 * STEP)


def image(program, size, channels=1):
    return program.empty("NHWC", (1, size, 1, channels))


def convolve(program, size, kernel, stride, result):
    operands = (image(program, size), program.empty("HWCK", (kernel, 1, 1, 1)), program.empty("1D", (1,)))
    program.call("conv2d", *operands, VALID, stride, 1, 0, 0, image(program, result))


def pool(program, size, kernel, stride, result):
    program.call("maxpool2d", image(program, size), VALID, kernel, 1, stride, 1, image(program, result))


def multiply(program, name, left, right):
    operands = [program.empty("3DS", shape) for shape in (left, right, (right[0], 1, right[2]))]
    program.call(name, *operands, 0, program.empty("3DS", (max(left[0], right[0]), left[1], right[2])))


def on_itself(program, name, shape, *settings, number=0.0):
    program.call(name, tensor := program.empty("3DS", shape), *settings, tensor, number=number)


@pytest.mark.parametrize(
    ("use", "last_legal", "words"),
    [
        (lambda p, n: convolve(p, 1, 1, n, 1), 13, "stride is 14, and the limit is 13"),
        (lambda p, n: convolve(p, n, n, 1, 1), 64, "kernel's size is 65, and the limit is 64"),
        (lambda p, n: pool(p, 1, 1, n, 1), 30, "stride is 31, and the limit is 30"),
        (lambda p, n: pool(p, n, n, 1, 1), 64, "kernel's size is 65, and the limit is 64"),
        (lambda p, n: pool(p, n, 1, 1, n), 1024, "image's size is 1025, and the limit is 1024"),
        (lambda p, n: p.call("meanreduce2d", image(p, n), image(p, 1)), 1024, "is 1025, and the limit is 1024"),
        (lambda p, n: pool(p, 3, n, 1, 1), 3, "kernel is larger than the image"),
        (lambda p, n: pool(p, 4, 2, 1, n), 3, "result is 1x4x1x1, and must be 1x3x1x1"),
        (lambda p, n: p.stick("1D", np.zeros(n)), 32768, "dimension 1 at z16 is 32769, and the limit is 32768"),
        (lambda p, n: on_itself(p, "softmax", (1, 1, n), 0, 0), 32768, "dimension 1 at z16 is 32769"),
        (lambda p, n: multiply(p, "matmul_op", (1, 1, n), (1, n, 1)), 32768, "dimension 1 at z16 is 32769"),
        (lambda p, n: multiply(p, "matmul_op", (n, 2, 2), (1, 2, 2)), 1, "dimension 4 is 1, and must be 2"),
        (lambda p, n: multiply(p, "matmul_bcast_op", (1, 2, 2), (n, 2, 2)), 1, "only z17 broadcasts"),
        (lambda p, n: multiply(p, "matmul_op", (1, 2, 2), (1, n, 2)), 2, "2 columns, and its second 3 rows"),
        (lambda p, n: on_itself(p, "softmax", (1, 1, 2), n, 0), 0, "work area is not aligned"),
        (lambda p, n: on_itself(p, "exp", (1, 2 - n, 2)), 1, "no dimension may be 0"),
        (lambda p, n: p.call("add", image(p, 1), image(p, n), image(p, 1)), 1, "second operand is 1x2x1x1"),
    ],
)
def test_a_limit_holds_exactly_and_is_named(use, last_legal, words):
    use(Program(16), last_legal)
    with pytest.raises(Refusal, match=words):
        use(Program(16), last_legal + 1)


def test_what_the_level_and_the_runtimes_splitting_allow():
    on_itself(Program(16), "softmax", (1, 33000, 2), 0, 0)
    on_itself(Program(16), "exp", (1, 1, 33000))
    Program(17).stick("1D", np.zeros(33000))
    with pytest.raises(Refusal, match="it needs a z17"):
        on_itself(Program(16), "gelu", (1, 1, 2))
    with pytest.raises(Refusal, match="slope is 2, and the limits are 0 and 1"):
        on_itself(Program(17), "leaky_relu", (1, 1, 2), 0, number=2.0)


@pytest.mark.parametrize(
    ("at", "change", "words"),
    [(23, -1, "dimensions need 4096"), (31, 8, "not aligned"), (32, -1, "not been transformed")],
)
def test_a_tensor_that_is_filled_in_wrongly_is_refused(at, change, words):
    program = Program()
    tensor = program.stick("1D", np.zeros(3))
    field = int.from_bytes(program.read(tensor + at - 1, 2), "big") + change
    program.write(tensor + at - 1, field.to_bytes(2, "big"))
    with pytest.raises(Refusal, match=words):
        program.unstick(tensor)
