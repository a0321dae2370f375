"""zDNN's three quantised calls, held against what quantised numbers mean, in float64."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from zdnn_program import CONVERT_FAILURE, FLOAT16, RANGE_VIOLATION, STEP, Program, held

from checkmodel.nnpa.emulation.refusal import Refusal

AS_FLOATS, AS_BYTES, AS_WEIGHTS = range(3)


def some_bytes(*shape, seed=0, most=128):
    return np.random.RandomState(seed).randint(-most, most, shape).astype(np.int8)


def multiply(program, a, b, bias, shape, scale=1.0, offset=0.0, clip=None, dequantise=False, precomputed=False):
    result, edges = program.quantised("3DS", shape, AS_FLOATS, scale, offset), clip or (-128, 127)
    options = (0, *(edge % 2**64 for edge in edges), clip is None, dequantise, precomputed, 0)
    program.status = program.call("quantized_matmul_op", a, b, bias, *options, result)
    program.made = program.last
    return program.unstick(result) if not program.status else program.buffer(result)


@pytest.mark.parametrize(
    ("transform", "shape", "index", "offset", "pages"),
    [
        (AS_BYTES, (2, 33, 130), (1, 32, 129), (4 + 2 + 1) * 4096 + 1, 8),
        (AS_BYTES, (1, 2, 128), (0, 1, 127), 128 + 127, 1),
        (AS_WEIGHTS, (1, 64, 64), (0, 3, 5), 128 + 2 * 5 + 1, 1),
        (AS_WEIGHTS, (2, 65, 65), (1, 64, 64), (4 + 2 + 1) * 4096, 8),
    ],
)
def test_a_byte_lies_at_its_known_offset_and_the_padding_is_loud(transform, shape, index, offset, pages):
    program, values = Program(), np.zeros(shape, np.int8)
    values[index] = -7
    buffer = np.frombuffer(program.raw(tensor := program.quantised("3DS", values, transform)), np.int8)
    assert program.descriptor(tensor) == (8, 2 * (transform == AS_WEIGHTS), 8, shape[0], 1, *shape[1:])
    assert (buffer.size, np.flatnonzero(buffer == -7).tolist()) == (pages * 4096, [offset])
    assert np.count_nonzero(buffer == 127) == buffer.size - values.size


def test_floats_become_bytes_by_their_scale_offset_and_clips():
    program, values = Program(), np.array([-9, -1.3, 0, 0.1, 0.9, 9])
    tensor = program.quantised("1D", values, AS_BYTES, scale=4, offset=3, clip=(-20, 30))
    assert np.frombuffer(program.raw(tensor), np.int8)[:6].tolist() == [-20, -2, 3, 3, 7, 30]
    kept = program.quantised("1D", np.array([0.75, 1e30]), AS_FLOATS, scale=4, offset=3)
    assert program.unstick(kept).tolist() == [0.75, 8573157376]


@settings(max_examples=40)
@given(
    st.sampled_from([(1, 1), (2, 2), (2, 1), (1, 2)]),
    st.tuples(*[st.sampled_from([1, 2, 33, 65, 129])] * 3),
    st.tuples(*[st.sampled_from([0, 3, -5])] * 4),
    st.booleans(),
)
def test_a_product_is_that_of_the_numbers_that_its_operands_stand_for(stacks, sizes, offsets, is_of_floats):
    program, (rows, terms, columns), (za, zb, zc, zy) = Program(), sizes, offsets
    a, b = some_bytes(stacks[0], rows, terms, most=100), some_bytes(stacks[1], terms, columns, seed=1)
    c = some_bytes(stacks[1], columns, seed=2)
    real_a, real_b, real_c = (a - float(za)) / 4, (b - float(zb)) / 8, (c - float(zc)) / 2
    left = program.quantised("3DS", *((real_a, AS_FLOATS) if is_of_floats else (a, AS_BYTES)), 4, za)
    operands = left, program.quantised("3DS", b, AS_WEIGHTS, 8, zb), program.quantised("2DS", c, AS_BYTES, 2, zc)
    exact = (real_a @ real_b + real_c[:, None]) / 16 + zy
    terms_that_cancel = np.abs(a.astype(float) @ b).max() / 512 + np.abs(exact).max() + 8
    actual = multiply(program, *operands, exact.shape, 1 / 16, zy)
    np.testing.assert_allclose(actual, exact, rtol=0, atol=2 * STEP * terms_that_cancel)


def test_with_a_precomputed_bias_nothing_else_is_corrected_and_scales_are_rounded():
    program, a, b, bias = Program(), held(1, 3, 5), some_bytes(1, 5, 2), held(1, 2)
    operands = program.quantised("3DS", a, AS_FLOATS, 64, 7), program.quantised("3DS", b, AS_WEIGHTS, 1025.5)
    actual = multiply(program, *operands, program.stick("2DS", bias), (1, 3, 2), precomputed=True)
    exact = np.rint(a * 64 + 7).clip(-128, 127) @ b / (64 * 1026) + bias
    np.testing.assert_allclose(actual, exact, rtol=STEP / 2 * 1.01)


def test_a_result_is_clipped_and_dequantised_only_on_request():
    program, a = Program(), np.int8([[[-100], [3], [100]]])
    operands = [
        program.quantised("3DS", a, AS_BYTES, 4),
        program.quantised("3DS", np.int8([[[1]]]), AS_WEIGHTS),
        program.quantised("2DS", np.int8([[0]]), AS_BYTES),
    ]

    def result(**options):
        return multiply(program, *operands, a.shape, 5, 2, **options).ravel().tolist()

    assert result() == [-123, 5.75, 127]
    assert result(clip=(-8, 12)) == [-8, 6, 12]
    assert result(clip=(-8, 12), dequantise=True) == pytest.approx([-2, 0.8, 2], rel=STEP)


def test_large_sums_of_bytes_are_rounded_to_dlfloat16():
    program, a, b = Program(), np.int8([[[127, 1]]]), np.int8([[[127], [2]]])
    operands = [program.quantised("3DS", array, kind) for array, kind in ((a, AS_BYTES), (b, AS_WEIGHTS))]
    assert multiply(program, *operands, program.quantised("2DS", np.int8([[0]]), AS_BYTES), (1, 1, 1)) == 16128


def test_a_value_out_of_range_leaves_the_whole_product_uncorrected():
    program, a = Program(), np.array([[[np.nan], [2]]])
    operands = [
        program.quantised("3DS", a, AS_FLOATS),
        program.quantised("3DS", np.int8([[[5]]]), AS_WEIGHTS, offset=3),
        program.quantised("2DS", np.int8([[0]]), AS_BYTES),
    ]
    buffer = multiply(program, *operands, a.shape)
    assert program.status == RANGE_VIOLATION and np.isnan(buffer[0]) and buffer[64] == 2 * 5
    assert "neither corrects nor clips" in program.made.left_undone


def product(program, scale=1.0, offset=0.0, of_weights=(1.0, 0.0), weights=AS_WEIGHTS, bias=AS_BYTES, **options):
    a = program.quantised("3DS", np.ones((1, 1, 1)), AS_FLOATS, scale, offset)
    b = program.quantised("3DS", np.int8([[[1]]]), weights, *of_weights)
    multiply(program, a, b, program.quantised("2DS", np.ones((1, 1)), bias), (1, 1, 1), **options)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"scale": np.inf}, "first operand's reciprocal scale is inf"),
        ({"scale": 1e10}, "reciprocal scale is 1e"),
        ({"scale": 1e-10}, "reciprocal scale is 1e-10, and must be a number of DLFloat16 other than 0"),
        ({"of_weights": (0.0, 0.0)}, "second operand's reciprocal scale is 0"),
        ({"offset": np.nan}, "offset is nan"),
        ({"clip": (5, 5)}, "clips from 5 to 5"),
        ({"weights": AS_BYTES}, "format is 0, and must be 2"),
        ({"bias": AS_FLOATS}, "element type is 0, and must be 8"),
        ({"precomputed": True}, "element type is 8, and must be 0"),
        ({"precomputed": True, "bias": AS_FLOATS, "of_weights": (1.0, 1.0)}, "weights' offset must be 0"),
    ],
)
def test_what_zdnn_refuses_is_named(options, words):
    product(Program())
    with pytest.raises(Refusal, match=words):
        product(Program(), **options)


def test_a_z16_can_lay_out_bytes_but_not_quantise_or_multiply():
    program, one = Program(16), np.int8([[[1]]])
    operands = [program.quantised("3DS", one, kind) for kind in (AS_BYTES, AS_WEIGHTS, AS_BYTES)]
    assert [program.raw(tensor)[0] for tensor in operands] == [1, 1, 1]
    with pytest.raises(Refusal, match="it needs a z17"):
        multiply(program, *operands, one.shape)
    for kind in (AS_FLOATS, AS_BYTES):
        with pytest.raises(Refusal, match="it needs a z17"):
            program.quantised("1D", np.ones(1), kind)


def test_nan_is_a_warning_in_float32_and_fails_the_conversion_of_float16():
    program = Program()
    program.quantised("1D", np.array([np.nan]), AS_FLOATS)
    assert program.last.returned == RANGE_VIOLATION
    tensor, nan = program.empty("1D", (1,), kind=FLOAT16), program.place(b"\x7e\0")
    assert program.call("transform_quantized_ztensor", tensor, 1, 0, 1, nan) == CONVERT_FAILURE


def test_an_overflow_in_zdnns_own_last_steps_is_seen_but_has_no_status():
    program, one = Program(), np.int8([[[1]]])
    operands = [program.quantised("3DS", one, kind) for kind in (AS_BYTES, AS_WEIGHTS, AS_BYTES)]
    result = multiply(program, *operands, one.shape, 1e-9, 100, clip=(-9, 9), dequantise=True)
    assert np.isnan(result).all() and (program.status, program.made.out_of_range) == (0, "result")
