"""Rounding is measured on the reference's model, and a device names the nodes that it took of the test's."""

from __future__ import annotations

import functools
from dataclasses import replace

from checkmodel.checking.plan.plan import Plan
from checkmodel.checking.trials import Ran
from checkmodel.graph import walk
from checkmodel.graph.model import Model
from checkmodel.graph.names import named_copy
from checkmodel.values.results import Accelerator


def placements(plan: Plan, ran: Ran) -> list[Accelerator]:
    """Of both sides, in the names of the reference's model. There are none unless all can be put so."""
    ours, theirs = ran.reference.accelerator, ran.test.accelerator
    if theirs and not (theirs := in_reference_names(plan, theirs)):
        return []
    return [placed for placed in (ours, theirs) if placed]


def in_reference_names(plan: Plan, placed: Accelerator) -> Accelerator | None:
    """None if a node on the device has no counterpart there."""
    if plan.test_model is plan.model or not placed.nodes_on:
        return placed
    names = _counterparts(plan.model, plan.test_model)
    if not names.keys() >= {*placed.nodes_on}:
        return None
    on, off, quantised = (
        [names[name] for name in own if name in names] for own in (placed.nodes_on, placed.nodes_off, placed.quantised)
    )
    return replace(placed, nodes_on=on, nodes_off=off, quantised=quantised)


@functools.lru_cache(maxsize=1)
def _counterparts(model: Model, test_model: Model) -> dict[str, str]:
    from checkmodel.graph.align.pairing import by_structure

    if model.outline is None or test_model.outline is None:
        return {}
    pairing = by_structure(named_copy(model.proto), model.read, named_copy(test_model.proto), test_model.read)
    names: dict[str, str] = {}
    for value in filter(pairing.is_made_alike, pairing.theirs.values):
        makers = (pairing.theirs.maker(value), pairing.ours.maker(pairing.partner[value]))
        theirs, ours = (list(walk.nested_nodes([maker])) for maker in makers)
        if [node.op_type for node in theirs] == [node.op_type for node in ours]:
            names.update((node.name, other.name) for node, other in zip(theirs, ours, strict=True))
    return names
