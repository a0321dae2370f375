"""The arguments of zDNN's calls that are no tensors."""

import struct

import numpy as np
import pytest
from zdnn_program import VALID, Program

from checkmodel.nnpa import limits
from checkmodel.nnpa.emulation.refusal import Refusal
from checkmodel.values.errors import StageFailure

PAGE = 4096


def result_of(name, x, clip=None, number=0.0):
    program, values = Program(), np.full((1, 1, 1, 1), x)
    words = [] if name == "invsqrt" else [0 if clip is None else program.place(struct.pack(">f", clip))]
    if name == "conv2d":
        words = [program.stick("HWCK", np.ones(values.shape)), program.empty("1D", (1,)), VALID, 1, 1, 1, *words]
    return program.compute(name, "NHWC", values.shape, program.stick("NHWC", values), *words, number=number).item()


def test_settings_are_rounded_before_they_are_checked_and_used():
    assert result_of("leaky_relu", -1.75, number=0.5004) == -0.875
    assert result_of("leaky_relu", -3, number=1.0005) == -3
    assert result_of("invsqrt", -1024, number=1028.9) == 0.5
    assert result_of("relu", 7, clip=1e-12) == 7  # a ceiling of 0 is none


@pytest.mark.parametrize("name", ["relu", "leaky_relu", "conv2d"])
@pytest.mark.parametrize(("clip", "words"), [(-2, "not be negative"), (np.nan, "is nan"), (1e10, "of DLFloat16")])
def test_a_ceiling_must_be_a_positive_number_of_dlfloat16(name, clip, words):
    assert result_of(name, 7, clip=2) == 2
    with pytest.raises(Refusal, match=words):
        result_of(name, 7, clip=clip)


@pytest.mark.parametrize(("name", "number"), [("invsqrt", 1e10), ("leaky_relu", 1.002), ("leaky_relu", -0.01)])
def test_a_slope_or_an_epsilon_beyond_its_range_is_refused(name, number):
    with pytest.raises(Refusal, match=r"its (slope|epsilon) is"):
        result_of(name, 1, number=number)


def test_a_buffer_that_is_said_to_be_too_small_is_refused_although_nnpa_would_just_overrun_it():
    program = Program()
    tensor = program.empty("2D", (32, 1))
    program.redescribe(tensor, "dim2", 33)
    with pytest.raises(Refusal, match="has 4096 bytes, and its dimensions need 8192"):
        program.call("relu", tensor, 0, tensor)


def test_a_product_that_compares_is_unsupported():
    program = Program()
    tensor = program.empty("2D", (1, 1))
    with pytest.raises(StageFailure, match="operation 2, which compares") as failure:
        program.call("matmul_op", tensor, tensor, tensor, 2, tensor)
    assert failure.value.unsupported


def pages_used(program, name, before, after):
    work = program.place(bytes(200 * PAGE), PAGE)
    assert program.call(name, *before, work, *after) == 0
    area = program.read(work, 200 * PAGE).rstrip(b"\0")
    assert area == b"\x7f\xff" * (len(area) // 2)
    return len(area) / PAGE


def layer(program, name, steps, ways, size):
    gates, states = (4, 2) if name == "lstm" else (3, 1)
    operands = [program.empty("3DS", (steps, 2, 5)), *(program.empty("3DS", (ways, 2, size)) for _ in range(states))]
    for shape, usage in (((5, size), 0), ((size,), 2), ((size, size), 1), ((size,), 3)):
        operands.append(program.empty("3DS" if usage < 2 else "2DS", (ways, *shape), (gates == 3) << 24 | usage << 8))
    return [*operands, 2 * (ways - 1)], [program.empty("4DS", (1, ways, 2, size)) for _ in range(states)]


@pytest.mark.parametrize(
    ("name", "steps", "ways", "size", "pages"),
    [("lstm", 1, 1, 3, 8), ("lstm", 2, 1, 3, 13), ("gru", 5, 1, 3, 20), ("lstm", 5, 2, 65, 104)],
)
def test_a_recurrent_layer_overwrites_as_much_of_its_work_area_as_zdnn_does(name, steps, ways, size, pages):
    program = Program()
    assert pages_used(program, name, *layer(program, name, steps, ways, size)) == pages


def test_the_product_of_all_inputs_of_a_layer_must_fit_in_one_tensor(monkeypatch):
    monkeypatch.setattr(limits, "TENSOR_BYTES", 15 * PAGE)
    program = Program()
    assert pages_used(program, "gru", *layer(program, "gru", 5, 1, 3))
    with pytest.raises(Refusal, match="product's size in bytes is 73728"):
        pages_used(program, "gru", *layer(program, "gru", 6, 1, 3))


def test_other_calls_overwrite_their_work_areas_too():
    program = Program()
    tensor = program.empty("1D", (1,))
    assert pages_used(program, "softmax", [tensor], [0, tensor]) == 2
    assert pages_used(program, "reduce", [tensor], [0, tensor]) == 2
    a, b = (program.quantised("2D", np.ones(shape, np.int8), kind) for shape, kind in (((1, 1), 1), ((1, 70), 2)))
    result = program.quantised("2D", (1, 70), 0)
    for is_precomputed, bias, pages in ((0, np.ones(70, np.int8), 2), (1, np.ones(70), 0)):
        words = [a, b, program.quantised("1D", bias, 1 - is_precomputed), 0, 0, 1, 1, 0, is_precomputed]
        assert pages_used(program, "quantized_matmul_op", words, [result]) == pages
