"""Tensors beyond NNPA's limits and values beyond its range, as zDNN and onnx-mlir's wrappers treat them."""

import numpy as np
import pytest
from zdnn_program import CONVERT_FAILURE, RANGE_VIOLATION, Program, held

from checkmodel.nnpa import limits
from checkmodel.nnpa.emulation.refusal import Refusal

LIMIT = 32768


def multiply(program, name, left, right, *turns):
    rows, columns = left[2 if turns[:1] == (1,) else 1], right[2]
    operands = [program.empty("3DS", shape) for shape in (left, right, (right[0], 1, columns))]
    assert program.call(name, *operands, *turns, 0, program.empty("3DS", (left[0], rows, columns))) == 0
    return program.last.excess


def test_a_product_that_only_some_wrappers_split_is_marked_with_its_operand_and_the_limit():
    assert not multiply(Program(16), "matmul_op", (1, LIMIT, 2), (1, 2, 3))
    assert not multiply(Program(17), "matmul_op", (1, LIMIT + 1, 2), (1, 2, 3))
    found = multiply(Program(16), "matmul_op", (1, LIMIT + 1, 2), (1, 2, 3))
    assert found == "first operand's dimension 2 at z16 is 32769, and the limit is 32768"
    assert "second operand's dimension 1" in multiply(Program(16), "matmul_bcast_op", (2, 1, 2), (1, 2, LIMIT + 1))


def test_without_a_wrapper_nothing_is_split_and_the_older_wrappers_are_not_known():
    program = Program(16)
    tensor = program.empty("2D", (LIMIT + 1, 1))
    program.call("exp", tensor, tensor)
    assert not program.last.excess
    program.spelling = "zdnn_{}_ext"
    program.call("exp", tensor, tensor)
    assert "dimension 2 at z16 is 32769" in program.last.excess
    program.spelling = "zdnn_{}"
    with pytest.raises(Refusal, match="dimension 2 at z16 is 32769"):
        program.call("exp", tensor, tensor)
    with pytest.raises(Refusal, match="dimension 2 at z16 is 32769"):
        multiply(program, "matmul_op", (1, LIMIT + 1, 2), (1, 2, 3))


def test_a_call_says_whether_an_operand_or_its_result_left_the_range():
    program = Program()
    large, result = program.stick("1D", np.array([30.0, 1])), program.empty("1D", (2,))
    assert (program.call("tanh", large, result), program.last.out_of_range) == (0, None)
    assert (program.call("exp", large, result), program.last.out_of_range) == (RANGE_VIOLATION, "result")
    assert (program.call("tanh", result, large), program.last.out_of_range) == (RANGE_VIOLATION, "operand")
    assert np.isnan(program.unstick(large)).tolist() == [True, False] and program.last.returned == CONVERT_FAILURE


def filled(program, shape, ones):
    """An operand that no conversion would take. It is 0, so its Log is out of range, except in the `ones`."""
    tensor, values = program.empty("2D", shape), np.zeros((-(-shape[1] // 64), shape[0] + -shape[0] % 32, 64), ">u2")
    values[ones] = 0x3E00
    program.write(int.from_bytes(program.read(tensor + 24, 8), "big"), values.tobytes())
    return tensor


@pytest.mark.parametrize(("bad", "written"), [((0, 5), 1), ((1, 5), 2), ((0, LIMIT), 3), ((1, LIMIT), 4)])
def test_a_split_element_wise_call_skips_the_tiles_after_a_value_out_of_range(bad, written):
    program, shape = Program(16), (LIMIT + 32, 128)
    ones = np.ones((2, *shape[:1], 64), bool)
    ones[bad][0] = False
    result = filled(program, shape, np.s_[:])
    assert program.call("log", filled(program, shape, ones), result) == RANGE_VIOLATION
    assert bool(program.last.left_undone) == (written < 4)
    tiles = program.buffer(result).reshape(2, -1, 64)[:, [0, -1], -1].T.ravel()  # by rows, and then by columns
    assert tiles.tolist() == [0] * written + [1] * (4 - written)


def test_a_softmax_aborts_only_if_it_is_split():
    for rows in (LIMIT, LIMIT + 1):
        program = Program(16)
        tensor = program.empty("2D", (rows, 1))
        program.call("softmax", tensor, 0, 0, tensor)
        assert not program.last.aborts
        program.call("log", program.empty("2D", (rows, 1)), tensor)
        assert program.call("softmax", tensor, 0, 0, tensor) == RANGE_VIOLATION
        assert program.last.aborts == (rows > LIMIT)


@pytest.mark.parametrize(
    ("level", "name", "shape", "settings", "is_certain"),
    [
        (16, "softmax", (1, 33, 64), (0, 0), True),
        (16, "softmax", (1, 33, 65), (0, 0), False),
        (17, "tanh", (5, 1, 1), (), True),
        (17, "gelu", (5, 1, 1), (), False),
        (17, "sqrt", (5, 1, 1), (), False),
    ],
)
def test_a_split_that_some_wrappers_get_wrong_is_marked(level, name, shape, settings, is_certain, monkeypatch):
    monkeypatch.setattr(limits, "dimensions", lambda _: (4, 4, 32, 128))
    program = Program(level)
    tensor = program.empty("3DS", shape)
    assert program.call(name, tensor, *settings, tensor) == 0
    assert bool(program.last.excess) != is_certain


def test_it_is_not_certain_that_the_tiles_of_a_huge_tensor_fit(monkeypatch):
    monkeypatch.setattr(limits, "TENSOR_BYTES", LIMIT * 128)
    program = Program(16)
    program.call("tanh", tensor := program.empty("2D", (LIMIT + 1, 1)), tensor)
    assert "dimension 2 at z16" in program.last.excess


def recurrent(name, x, direction, poisoned=None):
    """The hidden states at every step, and an LSTM's cell. They are 0 where nothing was written."""
    program, gates, ways = Program(), 4 if name == "lstm" else 3, 1 + direction // 2
    shapes = [(2, 3), (3,), (3, 3), (3,)]
    parameters = [held(gates, ways, *shape, seed=seed) for seed, shape in enumerate(shapes)]
    if poisoned:
        parameters[poisoned[0]][0, poisoned[1]] = np.nan
    operands = [program.stick("3DS", x), *(program.stick("3DS", held(ways, 2, 3)) for _ in range(gates - 2))]
    for array, usage in zip(parameters, (0, 2, 1, 3), strict=True):
        operands.append(program.stick("3DS" if usage < 2 else "2DS", *array, info=(name == "gru") << 24 | usage << 8))
    results = [program.stick("4DS", np.zeros((steps, ways, 2, 3))) for steps in (4, 1)[: gates - 2]]
    status, undone = program.call(name, *operands, direction, 0, *results), program.last.left_undone
    assert (status == RANGE_VIOLATION) == ("ends the layer early" in undone)
    return [program.unstick(result) for result in results]


@pytest.mark.parametrize("name", ["lstm", "gru"])
def test_a_recurrent_layer_ends_at_the_first_call_that_leaves_the_range(name):
    x = held(4, 2, 2)
    whole = recurrent(name, x, 2)
    assert all(own.all() for own in whole)
    for own, full in zip(recurrent(name, x, 2, poisoned=(2, 1)), whole, strict=True):  # the second direction's weights
        assert np.array_equal(own[:, 0], full[:, 0]) and not own[:, 1].any()
    assert not any(own.any() for own in recurrent(name, x, 2, poisoned=(2, 0)))
    x[3, 1, 0] = np.nan  # all steps' inputs are multiplied first, so no other sample or step is spared
    assert not any(own.any() for own in recurrent(name, x, 0))
