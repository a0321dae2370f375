"""What a node does to numbers, where that takes its attributes or its types as well as the table of operators."""

from __future__ import annotations

import math
from typing import Literal, NamedTuple

from checkmodel.graph import walk
from checkmodel.graph.read.value_types import Types
from checkmodel.tensors import dtypes
from checkmodel.tensors.protos import pb
from checkmodel.values.ports import static_sizes

UNKNOWN_TERMS = 256


class Terms(NamedTuple):
    """How many terms a node sums for one result, where only the running model knows."""

    slot: int = 0  # of the operand whose elements are counted
    axes: tuple[int, ...] | None = None  # along these, or else all of them
    per_result: bool = False
    power: int = 0  # unless it is 0, the operand's longest axis counts instead, to this power


class FunctionError(NamedTuple):
    """The most by which a device's function may be off."""

    steps: float = 0.0  # of the result's last digit
    absolute: float = 0.0
    absolute_in_halves: float = 0.0
    # What magnifies that: a tangent's slope, the exponent of a power, or the sum in log(x + sqrt(x * x + 1)).
    growth: Literal["slope", "exponent", "cancellation"] | None = None
    may_lose_nan: bool = False  # outside its domain, it may give any number
    operand_steps: float = 0.0  # of the operand's last digit, which reducing it to one period may cost


def multiplies_matrices(node: pb.NodeProto) -> bool:
    """Or may, since nothing is known of it."""
    facts = walk.facts(node)
    is_named = walk.operator(node) in ("Einsum", "Attention")
    return is_named or (facts.span in ("products", "recurrence", "unknown") and not facts.is_tree)


def keeps_float_type(node: pb.NodeProto) -> bool:
    """Whether the result has the type of its float operands, as it has for nearly every operator."""
    facts = walk.facts(node)
    return not facts.gives_integers and facts.action not in ("casts", "measures", "tests")


def only_chooses(node: pb.NodeProto, result: dtypes.DType | None) -> bool:
    action = walk.facts(node).action
    if action == "casts":
        return result is not None and (not result.inexact or result.bits <= 8)
    return action in ("compares", "chooses") or (walk.operator(node) == "MaxPool" and len(node.output) > 1)


def computes_a_choice(node: pb.NodeProto) -> bool:
    return walk.facts(node).jumps or (walk.operator(node) == "GridSample" and walk.attribute(node, "mode") == "nearest")


def has_bounds(node: pb.NodeProto) -> bool:
    """Whether it holds one operand against the others, so that a value may lie on either side of them."""
    return walk.facts(node).action == "compares" or walk.operator(node) == "Clip"


def may_jump(node: pb.NodeProto) -> bool:
    """Whether the least change of an operand can change a result by far more. No types need to be known."""
    if walk.facts(node).action == "casts":
        target = dtypes.BY_CODE.get(walk.attribute(node, "to", 0))
        return target is None or not target.inexact or target.bits <= 16
    return only_chooses(node, None) or computes_a_choice(node)


def rounds(node: pb.NodeProto, operand: dtypes.DType | None, result: dtypes.DType | None) -> bool:
    """Whether two right implementations may give slightly different results."""
    op, facts = walk.operator(node), walk.facts(node)
    if facts.action == "casts":  # a compiler may leave out a conversion to a narrow type that is converted back
        narrows = operand and result and operand != result and (result.bits == 16 or result.bits < operand.bits)
        return bool(narrows and result and result.inexact)
    if op in ("Resize", "Upsample"):
        return bool(walk.attribute(node, "mode", "nearest") != "nearest")
    if op in ("ScatterElements", "ScatterND"):
        return walk.attribute(node, "reduction") in ("add", "mul")
    return facts.action == "computes" or facts.is_tree


def has_absolute_error(node: pb.NodeProto) -> bool:
    return walk.facts(node).has_absolute_error or bool(walk.attribute(node, "softcap"))  # which is a Tanh


def is_approximated_on_devices(node: pb.NodeProto) -> bool:
    return walk.facts(node).has_near_relation and walk.attribute(node, "approximate") != "tanh"


def settings_of(node: pb.NodeProto) -> list[str]:
    return [name for name, operand in walk.operands(node) if operand.is_setting]


def variance_axes(node: pb.NodeProto, types: Types) -> list[int]:
    """The axes over which the node takes a variance, which it may do as E[x * x] - E[x] * E[x]."""
    return normalised_axes(node, types) if walk.facts(node).variance else []


def combined_operand(node: pb.NodeProto) -> str:
    """The operand of which many elements go into one result, so that threads which share it may race."""
    span = walk.facts(node).span
    if span == "scattered":
        return node.input[2] if walk.attribute(node, "reduction", "none") != "none" else ""
    return node.input[0] if span == "reduction" else ""


def axes_that_need_elements(node: pb.NodeProto) -> slice | None:
    """Those of the first operand on which a size of 0 is not valid, or is not known to be."""
    facts = walk.facts(node)
    if facts.span in ("recurrence", "unknown") and node.input:
        return slice(None)
    is_spatial = facts.span in ("window", "interpolation") or "Conv" in node.op_type or "Pool" in node.op_type
    return slice(1, None) if is_spatial else None


def normalised_axes(node: pb.NodeProto, types: Types) -> list[int]:
    op, rank = walk.operator(node), len(types.dims(walk.operand(node, 0)) or ())
    if op in ("LayerNormalization", "RMSNormalization") and rank:
        return list(range(walk.attribute(node, "axis", -1) % rank, rank))
    if op == "MeanVarianceNormalization":
        return list(walk.attribute(node, "axes", [0, 2, 3]))
    return list(range(2, rank)) if op in ("InstanceNormalization", "GroupNormalization") else []


def softmax_axes(node: pb.NodeProto, types: Types) -> list[int]:
    """Before opset 13, it takes all axes from its own on together."""
    axis, rank = walk.softmax_axis(node, types.opset), len(types.dims(walk.operand(node, 0)) or ())
    return list(range(axis % rank, rank)) if rank and types.opset < 13 else [axis]


def terms_of(node: pb.NodeProto, types: Types) -> int | Terms:
    """The length of the longest sum behind one result."""
    op, span, first = walk.operator(node), walk.facts(node).span, types.dims(walk.operand(node, 0))
    weights = [size if isinstance(size, int) else 8 for size in types.dims(walk.operand(node, 1)) or ()]

    def along(*axes: int) -> int | Terms:
        if not first or not axes or not all(-len(first) <= axis < len(first) for axis in axes):
            return UNKNOWN_TERMS
        known = [size for axis in axes if isinstance(size := first[axis], int)]
        return math.prod(known) if len(known) == len(axes) else Terms(axes=tuple(axis % len(first) for axis in axes))

    if op == "MatMul":
        return along(-1) if first or not weights else weights[max(len(weights) - 2, 0)]
    if op == "Gemm":
        return along(0 if walk.attribute(node, "transA", 0) else 1)
    if span == "products" and weights:
        return weights[op == "Conv"] * math.prod(weights[2:])
    if span == "recurrence" and weights:
        return weights[-1] + int(walk.attribute(node, "hidden_size", 0))
    if span == "window":
        return int(math.prod(walk.attribute(node, "kernel_shape", ())))
    if span == "reduction":
        return Terms(per_result=True)
    if span == "normalised":
        return along(*normalised_axes(node, types))
    if span == "scattered":  # all updates may go to one place
        return Terms(slot=1)
    if span == "axis":
        is_softmax = walk.facts(node).follows_largest
        return along(*softmax_axes(node, types) if is_softmax else [walk.attribute(node, "axis", -1)])
    if span == "interpolation":  # the error of a coordinate grows with its size, as that of a sum does with the root
        sizes = static_sizes(first and first[2:])
        return Terms(power=2) if sizes is None else 4 * max(sizes, default=16) ** 2
    if span == "steps":  # the step may be added again and again, which is off the same way each time
        return UNKNOWN_TERMS**2
    if span == "long":
        sizes = static_sizes(first)
        return Terms(power=1) if sizes is None else max([UNKNOWN_TERMS, *sizes])
    return UNKNOWN_TERMS if span == "unknown" else 0
