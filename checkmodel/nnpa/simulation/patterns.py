"""Operators that exporters spell out, and that the compiler puts together again."""

from __future__ import annotations

import math

from checkmodel.nnpa.simulation.steps import Context, Flow, Step, other_operand


def _merge(steps: list[Step], groups: list[list[Step]], operator: str) -> list[Step]:
    """Each group becomes one step, where its last part stood."""
    merged: dict[Step, Step | None] = {}
    for parts in groups:
        merged.update(dict.fromkeys(parts))
        merged[parts[-1]] = Step(
            [node for part in parts for node in part.nodes], [name for part in parts for name in part.names], operator
        )
    return [kept for step in steps if (kept := merged.get(step, step))]


def recognise_gelu(steps: list[Step], flow: Flow, context: Context) -> list[Step]:
    """Make one step of x * 0.5 * (1 + erf(x / sqrt(2))), in whichever order it multiplies."""

    def with_constant(step: Step | None, operator: str, value: float) -> str:
        """The other operand, if the step applies that constant."""
        if step and step.operator == operator and len(step.node.input) == 2:
            for slot in (1,) if operator == "Div" else (1, 0):
                if math.isclose(context.scalar(step.node.input[slot]) or 0, value, rel_tol=1e-3):
                    return str(step.node.input[1 - slot])
        return ""

    groups = []
    for erf in (step for step in steps if step.operator == "Erf"):
        scale, add = flow.producer.get(erf.node.input[0]), flow.only_reader(erf)
        x = with_constant(scale, "Div", math.sqrt(2)) or with_constant(scale, "Mul", math.sqrt(0.5))
        product = add and with_constant(add, "Add", 1) and flow.only_reader(add)
        if not (scale and x and add and product and flow.only_reader(scale) is erf and product.operator == "Mul"):
            continue
        before, after = flow.producer.get(other_operand(product, add.outputs[0])), flow.only_reader(product)
        if after and (
            (x in product.inputs and with_constant(after, "Mul", 0.5))
            or (with_constant(product, "Mul", 0.5) and after.operator == "Mul" and x in after.inputs)
        ):
            parts = [scale, erf, add, product, after]
        elif before and with_constant(before, "Mul", 0.5) == x and flow.only_reader(before) is product:
            parts = [scale, erf, add, before, product]
        else:
            continue
        groups.append(parts)
    return _merge(steps, groups, "Gelu")


def recognise_layer_norm(steps: list[Step], flow: Flow) -> list[Step]:
    """Make one step of (x - mean) / sqrt(variance + epsilon) * scale + bias. It has no NNPA rule."""
    groups = []
    for square in (step for step in steps if step.operator in ("Pow", "Mul")):
        centred, parts = square.node.input[0], [square]
        for operator in ("ReduceMean", "Add", "Sqrt", "Div", "Mul", "Add"):
            following = flow.only_reader(parts[-1])
            if following is None or following.operator != operator:
                break
            parts.append(following)
        if len(parts) < 5 or parts[4].node.input[0] != centred:
            continue
        subtract = flow.producer.get(centred)
        private = centred not in flow.outputs and set(flow.readers(centred)) == {square, parts[4]}
        groups.append([subtract, *parts] if subtract and subtract.operator == "Sub" and private else parts)
    return _merge(steps, groups, "LayerNormalization")
