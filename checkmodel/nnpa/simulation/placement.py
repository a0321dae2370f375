"""Deciding which steps of one graph run on NNPA."""

from __future__ import annotations

from checkmodel.nnpa.config import Rule, Settings, operator_name
from checkmodel.nnpa.simulation.legality import Legality
from checkmodel.nnpa.simulation.steps import Context, Flow, Step, other_operand
from checkmodel.tensors.protos import pb
from checkmodel.values.ports import static_sizes

_LIGHT = ("Add", "Sub", "Mul", "Min", "Max", "Relu")
_SPELT_OUT_BETWEEN_CALLS = ("Softplus", "LeakyRelu")


def place(steps: list[Step], graph: pb.GraphProto, context: Context, settings: Settings, used: set[Rule]) -> list[Step]:
    """Mark the steps, and fuse those that are one call. Config rules that matched are added to `used`."""
    legality, allowed = Legality(context, settings.level), set()
    for step in steps:
        rule = settings.config.rule_for(operator_name(step.operator), step.names)
        rule = rule or settings.config.rule_for(step.operator, step.names)
        if rule:
            used.add(rule)
        if step.inputs and all(map(context.is_constant, step.inputs)):
            context.computed_constants.update(step.outputs)  # the compiler folds it
        elif not rule or rule.device != "cpu":
            allowed.add(step)
            step.placed = legality.allows(step)
    steps = _fuse(steps, Flow(steps, graph), context, allowed)
    flow = Flow(steps, graph)
    inputs = {info.name for info in graph.input}
    for step in steps:
        if step.placed and step.operator in _LIGHT and inputs.isdisjoint(step.inputs):
            step.placed = _has_placed_neighbour(step, flow, context)
        elif step in allowed and step.operator in _SPELT_OUT_BETWEEN_CALLS and not step.placed:
            before, after = flow.producer.get(step.inputs[0]), flow.only_reader(step)
            static = static_sizes(context.types.dims(step.inputs[0]))
            step.placed = bool(static and before and before.placed and after and after.placed)
    return steps


def _has_placed_neighbour(step: Step, flow: Flow, context: Context) -> bool:
    """Without one, converting to DLFloat16 and back would cost more than the operator saves."""
    operands = [name for name in step.inputs if not context.is_constant(name)]
    if any(name in flow.producer and flow.producer[name].placed for name in operands):
        return True
    return any(other.placed and other is not step for other in flow.readers(*operands, *step.outputs))


def _fuse(steps: list[Step], flow: Flow, context: Context, allowed: set[Step]) -> list[Step]:
    gone = set()
    for step in steps:
        follower = flow.only_reader(step)
        if step.placed and follower in allowed and follower and _is_one_call(step, follower, context):
            follower.nodes, follower.names = step.nodes + follower.nodes, step.names + follower.names
            follower.operator, follower.placed = f"{step.operator}+{follower.operator}", True
            gone.add(step)
    return [step for step in steps if step not in gone]


def _is_one_call(step: Step, follower: Step, context: Context) -> bool:
    if (step.operator, follower.operator) == ("MatMul", "Add"):
        result = context.types.dims(step.outputs[0])
        return bool(result) and context.types.dims(other_operand(follower, step.outputs[0])) == (result or ())[-1:]
    return (step.operator, follower.operator) in (("Conv", "Relu"), ("Softmax", "Log"))
