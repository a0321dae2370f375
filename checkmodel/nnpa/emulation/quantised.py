"""The quantised calls of z17. A byte q stands for (q - offset) / scale, since zDNN's scales are reciprocals."""

from __future__ import annotations

import numpy as np

from checkmodel.nnpa import dlfloat16
from checkmodel.nnpa.emulation import descriptors, sticks, transforms
from checkmodel.nnpa.emulation.arithmetic import as_nnpa_gets
from checkmodel.nnpa.emulation.calls import OK, Call
from checkmodel.nnpa.emulation.descriptors import FEATURES, WEIGHTS, Layout
from checkmodel.nnpa.emulation.products import require_a_product
from checkmodel.nnpa.emulation.refusal import one_of, require
from checkmodel.nnpa.emulation.ztensor import ZTensor, use_work_area
from checkmodel.tensors.dtypes import Array


def generate_transformed_desc(call: Call, source: int, transform: int, target: int) -> None:
    call.memory.write(target, descriptors.quantised(call.descriptor_at(source), transform).to_bytes())


def transform_ztensor(tensor: ZTensor, saturate: bool, low: int, high: int, source: int) -> None:
    given, (layout, form, _, _) = tensor.given, tensor.descriptor
    one_of("layout", given.layout, *descriptors.QUANTISED_LAYOUTS)
    one_of("transformed layout", layout, Layout.NHWC)
    one_of("format", form, FEATURES, WEIGHTS)
    is_by_nnpa = given.type in (descriptors.FLOATS if tensor.holds_bytes else [descriptors.FLOAT32])
    if is_by_nnpa:
        tensor.call.require_level(17)
    if not tensor.holds_bytes:
        transforms.stick(tensor, [source], saturate and is_by_nnpa)
        if tensor.call.out_of_range and not is_by_nnpa:
            transforms.fail_to_stick(tensor)
        return
    transforms.require_empty(tensor)
    require(form == FEATURES or given.type == descriptors.INT8, "its weights are not int8")
    values = transforms.read_source(tensor.call, source, given)
    if is_by_nnpa:
        values = _quantised(dlfloat16.rounded(values), tensor, "tensor", low, high)
    if np.isnan(values).any():
        tensor.call.leaves_the_range("operand")
    tensor.store_integers(values, form)


def matmul_op(
    left: ZTensor,
    right: ZTensor,
    bias: ZTensor,
    operation: int,
    low: int,
    high: int,
    skips_clipping: bool,
    dequantises: bool,
    is_precomputed: bool,
    work: int,
    result: ZTensor,
) -> None:
    """NNPA multiplies the bytes as they are. zDNN, or whoever has precomputed the bias, corrects for their offsets."""
    require_a_product(left, right, bias, operation, result)
    require(not (is_precomputed and right.offset), "its bias is precomputed, so its weights' offset must be 0")
    operand, weights = left.integers() if left.holds_bytes else left.values(), right.integers(WEIGHTS)
    levels = operand if left.holds_bytes else _quantised(operand, left, "first operand", low, high)
    factor = _scale(result, "result") / (_scale(left, "first operand") * _scale(right, "second operand"))
    if is_precomputed:
        added, correction = bias.values(), None
    else:
        use_work_area(bias.call, work, sticks.byte_count(bias.descriptor._replace(type=descriptors.DLFLOAT16)))
        added, correction = _corrections(left, operand, right, weights, bias, result)
    values = dlfloat16.rounded(levels @ weights * factor + dlfloat16.rounded(added))
    if np.isnan(values).any():
        if correction is not None or dequantises or not skips_clipping:
            result.call.left_undone = "zDNN neither corrects nor clips the product"
    else:
        result.call.status_if_out_of_range = OK  # zDNN does not look at what its own steps give
        values = values if correction is None else values - correction
        values = values if skips_clipping else np.minimum(np.maximum(np.rint(values), low), high)
        values = (values - result.offset) * (1 / result.scale) if dequantises else values
    result.store(values)


def _corrections(
    left: ZTensor, operand: Array, right: ZTensor, weights: Array, bias: ZTensor, result: ZTensor
) -> tuple[Array, Array | None]:
    """What zDNN has NNPA add to the product, and what it then takes away itself. Both use the scales as given."""
    factor, of_bias = result.scale / (left.scale * right.scale), result.scale / bias.scale
    added = bias.integers() * of_bias + (result.offset - of_bias * bias.offset)
    by_column = weights.sum(axis=2, keepdims=True) * (factor * left.offset)
    if not right.offset:
        return added - by_column, None
    by_row = operand.sum(axis=3, keepdims=True) * (factor * right.offset)
    if not left.holds_bytes:  # its values are the real ones, which have no offset
        return added, by_column + by_row * left.scale
    return added + factor * left.dims[3] * left.offset * right.offset, by_column + by_row


def _scale(tensor: ZTensor, role: str) -> np.float32:
    scale = as_nnpa_gets(tensor.scale)
    limit = "and must be a number of DLFloat16 other than 0"
    require(abs(scale) > 0, f"its {role}'s reciprocal scale is {tensor.scale:g}, {limit}")
    return scale


def _quantised(values: Array, tensor: ZTensor, role: str, low: int, high: int) -> Array:
    """IBM has not said where a tie goes."""
    scale, offset = _scale(tensor, role), as_nnpa_gets(tensor.offset)
    require(not np.isnan(offset), f"its {role}'s offset is {tensor.offset:g}, and must be a number of DLFloat16")
    require(low < high, f"it clips from {low} to {high}, and the first must be less")
    return np.asarray(np.rint(values * scale + offset).clip(low, high))
