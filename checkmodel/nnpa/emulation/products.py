"""Matrix products in DLFloat16."""

from __future__ import annotations

from checkmodel.nnpa.emulation.refusal import one_of, require
from checkmodel.nnpa.emulation.splitting import allow_if_split
from checkmodel.nnpa.emulation.ztensor import ZTensor
from checkmodel.tensors.dtypes import Array

_ADD_BIAS, _LAST_COMPARISON = 0, 6


def matmul_op(left: ZTensor, right: ZTensor, bias: ZTensor, operation: int, result: ZTensor) -> None:
    one_of("second operand's dimension 4", right.dims[0], left.dims[0])
    matmul_bcast_op(left, right, bias, operation, result)


def matmul_bcast_op(left: ZTensor, right: ZTensor, bias: ZTensor, operation: int, result: ZTensor) -> None:
    matmul_transpose_op(left, right, bias, 0, 0, operation, result)


def matmul_transpose_op(
    left: ZTensor, right: ZTensor, bias: ZTensor, turn_left: int, turn_right: int, operation: int, result: ZTensor
) -> None:
    require_a_product(left, right, bias, operation, result, bool(turn_left), bool(turn_right))
    result.store(_turned(left.values(), turn_left) @ _turned(right.values(), turn_right) + bias.values())


def _turned(values: Array, turn: int) -> Array:
    return values.swapaxes(2, 3) if turn else values


def require_a_product(
    left: ZTensor,
    right: ZTensor,
    bias: ZTensor,
    operation: int,
    result: ZTensor,
    turn_left: bool = False,
    turn_right: bool = False,
) -> None:
    require(operation <= _LAST_COMPARISON, f"its operation is {operation}, which is none")
    if operation != _ADD_BIAS:
        raise NotImplementedError(f"with operation {operation}, which compares the product")
    allow_if_split("first operand", left, 2 if turn_left else 1)
    allow_if_split("second operand", right, 1 if turn_right else 2)
    allow_if_split("result", result)
    (left_stack, left_depth, *of_left), (right_stack, right_depth, *of_right) = left.dims, right.dims
    height, terms = of_left[::-1] if turn_left else of_left
    rows, columns = of_right[::-1] if turn_right else of_right
    one_of("dimension 3", max(left_depth, right_depth), 1)
    require(terms == rows, f"its first operand has {terms} columns, and its second {rows} rows")
    if left_stack != 1:
        one_of("second operand's dimension 4", right_stack, 1, left_stack)
    require(left_stack >= right_stack or result.call.level >= 17, "only z17 broadcasts the first operand")
    bias.require_dims("bias", (right_stack, 1, 1, columns))
    result.require_dims("result", (max(left_stack, right_stack), 1, height, columns))
