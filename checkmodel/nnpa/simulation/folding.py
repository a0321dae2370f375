"""The rewrites that come before placement and change what gets rounded."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from checkmodel.graph import walk
from checkmodel.graph.rewrite.new_nodes import make_node
from checkmodel.nnpa.simulation.patterns import recognise_gelu, recognise_layer_norm
from checkmodel.nnpa.simulation.steps import Context, Flow, Step, other_operand
from checkmodel.tensors.dtypes import Array
from checkmodel.tensors.protos import pb

Lazy = Callable[[], Array]
_HIGHEST_POWER = 64


def fold(steps: list[Step], graph: pb.GraphProto, context: Context) -> list[Step]:
    flow, gone = Flow(steps, graph), set()
    for step in steps:
        while (follower := flow.only_reader(step)) and _fold_into_weights(step, follower, context):
            step.node.output[0] = follower.outputs[0]
            step.names += follower.names
            gone.add(follower)
    steps = [step for step in steps if step not in gone]
    steps = recognise_gelu(steps, Flow(steps, graph), context)
    steps = recognise_layer_norm(steps, Flow(steps, graph))
    return [part for step in steps for part in _expand(step, context)]


def _normalisation(node: pb.NodeProto, context: Context) -> tuple[Lazy, Lazy] | None:
    """A BatchNormalization as x * a + b."""
    inference = not any(node.output[1:]) and not walk.attribute(node, "training_mode", 0)
    if walk.operator(node) != "BatchNormalization" or not inference or not walk.attribute(node, "spatial", 1):
        return None
    if len(node.input) != 5 or not all(name in context.weights for name in node.input[1:]):
        return None
    scale, bias, mean, variance = (context.weights[name] for name in node.input[1:])
    epsilon = np.float32(walk.attribute(node, "epsilon", 1e-5))

    def factor() -> Array:
        return np.asarray(scale() / np.sqrt(variance() + epsilon))

    return factor, lambda: bias() - mean() * factor()


def _fold_into_weights(step: Step, follower: Step, context: Context) -> bool:
    node, weight_name = step.node, walk.operand(step.node, 1)
    if step.operator not in ("Conv", "MatMul") or weight_name not in context.weights:
        return False
    weight, dims = context.weights[weight_name], context.types.dims(weight_name) or ()
    operand = other_operand(follower, step.outputs[0])
    if step.operator == "MatMul":
        scalar = context.scalar(operand) if len(context.types.dims(operand) or ()) <= 1 else None
        if follower.operator != "Mul" or scalar is None:
            return False
        node.input[1] = context.add_weight(weight_name, dims, lambda: weight() * np.float32(scalar))
        return True
    bias_name = walk.operand(node, 2)
    if bias_name and bias_name not in context.weights:
        return False
    channels = int(dims[0] or 0)
    bias: Lazy = context.weights[bias_name] if bias_name else lambda: np.zeros(channels, np.float32)
    own = context.types.dims(operand) or ()
    per_channel = operand in context.weights and own in (
        (channels, *[1] * (len(dims) - 2)),
        (1, channels, *[1] * (len(dims) - 2)),
    )
    factor: Lazy
    shift: Lazy
    if follower.node.input[0] == step.outputs[0] and (parts := _normalisation(follower.node, context)):
        factor, shift = parts
    elif per_channel and follower.operator == "Add":
        factor, shift = lambda: np.ones(channels, np.float32), lambda: context.weights[operand]().reshape(-1)
    elif per_channel and follower.operator == "Mul" and not bias_name:
        factor, shift = lambda: context.weights[operand]().reshape(-1), bias
    else:
        return False
    node.input[1:] = [
        context.add_weight(weight_name, dims, lambda: weight() * factor().reshape(-1, *[1] * (len(dims) - 1))),
        context.add_weight(weight_name, [channels], lambda: bias() * factor() + shift()),
    ]
    return True


def _expand(step: Step, context: Context) -> Iterator[Step]:
    """Spell out the operators that the compiler turns into several calls."""
    node = step.node
    x, dims = walk.operand(node, 0), context.types.dims(walk.operand(node, 0))
    chain: list[tuple[str, str]] = []
    if step.operator == "Sum":
        chain = [("Add", name) for name in node.input[1:]]
    elif step.operator == "Pow" and (power := context.scalar(node.input[1])) in range(2, _HIGHEST_POWER + 1):
        chain = [("Mul", x)] * (int(power or 0) - 1) if dims == context.types.dims(node.output[0]) else []
    elif dims and len(dims) > 2 and (parts := _normalisation(node, context)):
        shape = [dims[1], *[1] * (len(dims) - 2)]
        chain = [
            (operator, context.add_weight(x, shape, _reshaped(part, len(shape))))
            for operator, part in zip(("Mul", "Add"), parts, strict=True)
        ]
    if not chain:
        yield step
    for position, (operator, operand) in enumerate(chain, 1):
        output = node.output[0] if position == len(chain) else context.add_value(node.output[0])
        yield Step([make_node(operator, [x, operand], output)], step.names, operator)
        x = output


def _reshaped(values: Lazy, rank: int) -> Lazy:
    return lambda: values().reshape(-1, *[1] * (rank - 1))
