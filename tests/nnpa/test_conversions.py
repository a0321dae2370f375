"""What zDNN's descriptions and conversions accept, and the statuses that they give."""

import numpy as np
import pytest
from zdnn_program import BFLOAT16, CONVERT_FAILURE, FLOAT16, FLOAT32, INT8, INT32, RANGE_VIOLATION, Program

from checkmodel.nnpa.emulation.refusal import Refusal
from checkmodel.values.errors import StageFailure

PLAIN, SATURATING = "transform_ztensor", "transform_ztensor_with_saturation"
AFTER_TWO_DIRECTIONS, OF_BIASES = 1 << 16, 2 << 8


def with_nan(*shape):
    values = np.ones(shape)
    values.flat[-1] = np.nan
    return values


@pytest.mark.parametrize(
    ("level", "layout", "shape", "kind", "status"),
    [
        (17, "2D", (3, 683), FLOAT32, RANGE_VIOLATION),
        (17, "2D", (4, 512), FLOAT32, CONVERT_FAILURE),
        (16, "2D", (3, 683), FLOAT32, CONVERT_FAILURE),
        (17, "2D", (3, 683), FLOAT16, CONVERT_FAILURE),
        (17, "2DS", (3, 683), FLOAT32, CONVERT_FAILURE),
        (17, "2D", (1100, 2), FLOAT32, CONVERT_FAILURE),
        (17, "NCHW", (1, 3, 1, 683), FLOAT32, CONVERT_FAILURE),
    ],
)
def test_nan_fails_a_conversion_unless_zdnn_leaves_it_to_nnpa(level, layout, shape, kind, status):
    program, values = Program(level), with_nan(*shape)
    tensor = program.stick(layout, values, kind=kind)
    assert (program.last.returned, program.was_marked) == (status, status == RANGE_VIOLATION)
    np.testing.assert_array_equal(program.unstick(tensor), values)
    assert program.last.returned == status


@pytest.mark.parametrize(("kind", "status"), [(FLOAT32, RANGE_VIOLATION), (FLOAT16, CONVERT_FAILURE)])
def test_with_saturation_nan_fails_only_the_conversion_of_float16(kind, status):
    program = Program(16)
    program.stick("1D", with_nan(5), call=SATURATING, kind=kind)
    assert (program.last.returned, program.was_marked) == (status, status == RANGE_VIOLATION)


def test_a_result_that_float16_cannot_hold_fails_the_conversion():
    program = Program()
    tensor = program.stick("1D", np.array([3.0, 300]), kind=FLOAT16)
    assert program.compute("mul", "1D", (2,), tensor, tensor)[1] > 65504 and program.last.returned == 0
    assert program.call("mul", tensor, tensor, tensor) == 0
    assert program.unstick(tensor).tolist() == [9, np.inf] and program.last.returned == CONVERT_FAILURE


def test_bfloat16_is_cut_off_and_not_rounded():
    program = Program()
    tensor, target = program.stick("1D", np.array([2 - 2.0**-9])), program.place(bytes(2))
    program.redescribe(tensor, "type", BFLOAT16, own=True)
    program.call("transform_origtensor", tensor, target)
    assert program.read(target, 2).hex() == "3fff"


def test_two_directions_are_parted_on_the_way_back_but_not_joined_on_the_way_there():
    program, memory = Program(), np.arange(2 * 128, dtype=">f4")
    program.call(PLAIN, tensor := program.empty("4DS", (1, 2, 2, 3)), program.place(memory.tobytes()))
    assert program.unstick(tensor)[0, :, :, 0].tolist() == [[0, 128], [64, 192]]
    with pytest.raises(Refusal, match="number of directions is 3"):
        program.unstick(program.stick("4DS", np.ones((1, 3, 2, 3))))


@pytest.mark.parametrize(
    ("layout", "shape", "info", "kind", "words"),
    [
        ("2D", (2, 3), None, INT8, "element type is 251"),
        ("3DS", (1, 2, 3), 0, INT32, "element type is 252"),
        ("4D", (1, 1, 2, 3), 0, INT8, "element type is 251"),
        ("2DS", (1, 3), 0, FLOAT32, "layout is 2, and must be 4"),
        ("3DS", (1, 1, 3), OF_BIASES, FLOAT32, "layout is 4, and must be 2"),
        ("3DS", (1, 5, 3), AFTER_TWO_DIRECTIONS, FLOAT32, "even number of rows, not 5"),
    ],
)
def test_a_description_that_zdnn_refuses_ends_the_run_at_once(layout, shape, info, kind, words):
    """zDNN fills in a part of the descriptor first, and a program that ignores the status goes on with that."""
    with pytest.raises(Refusal, match=words):
        Program().empty(layout, shape, info, kind)


@pytest.mark.parametrize(
    ("layout", "info", "change", "words"),
    [
        ("4D", None, ("format", 1), "format is 1, and must be 0"),
        ("4D", None, ("layout", 11), "transformed layout is 11, and must be 8"),
        ("HWCK", None, ("format", 0), "format is 0, and must be 1"),
        ("4D", None, ("type", INT8, True), "element type is 251"),
        ("3DS", 0, ("layout", 3, True), "layout is 3, and must be 2 or 4"),
        ("3DS", AFTER_TWO_DIRECTIONS, ("dim2", 5, True), "even number of rows, not 5"),
        ("3DS", 0, ("dim2", 5, True), "is 1x1x6x256, and must be 1x1x5x256"),  # zDNN would leave a row of zeros
    ],
)
def test_a_tensor_whose_two_descriptors_disagree_is_not_converted(layout, info, change, words):
    program = Program()
    tensor = program.empty(layout, (1, 6, 2) if layout == "3DS" else (1, 1, 6, 2), info)
    program.redescribe(tensor, *change)
    with pytest.raises(Refusal, match=words):
        program.call(PLAIN, tensor, *[program.place(bytes(48))] * 4)


def test_memory_that_held_padding_shows_when_it_is_converted_without_being_written():
    program = Program()
    tensor = program.stick("2D", np.ones((1, 1)))
    for own in (True, False):
        program.redescribe(tensor, "dim2", 2, own)
    assert program.call("transform_origtensor", tensor, program.place(bytes(8))) == CONVERT_FAILURE


def test_indices_can_be_described_but_are_not_emulated():
    program = Program()
    assert len(program.raw(program.empty("1D", (33,), kind=INT32))) == 2 * 4096
    source, indices = program.stick("1D", np.ones(4)), program.empty("1D", (1,), kind=INT32)
    program.write(indices + 32, b"\1")
    for call in (("reduce", source, 0, 3, indices), ("transform_origtensor", indices, 0)):
        with pytest.raises(StageFailure, match=r"not emulated .* indices") as failure:
            program.call(*call)
        assert failure.value.unsupported
    with pytest.raises(Refusal, match="operation is 3, and must be 0 or 2"):
        program.call("reduce", source, 0, 3, program.empty("1D", (1,)))
    with pytest.raises(Refusal, match="result's element type is 10"):
        program.call("reduce", source, 0, 2, indices)
