"""From a model to the model that computes what NNPA's storage format would make of it."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from checkmodel.graph import walk
from checkmodel.graph.index import needed_nodes
from checkmodel.graph.model import Model
from checkmodel.graph.names import name_nodes, named_copy
from checkmodel.graph.read.value_types import Types
from checkmodel.graph.rewrite.inline import flattened
from checkmodel.graph.signature import pin_inputs
from checkmodel.graph.writing import WeightFile, write_outline
from checkmodel.nnpa.config import Rule, Settings
from checkmodel.nnpa.simulation.folding import fold
from checkmodel.nnpa.simulation.placement import place
from checkmodel.nnpa.simulation.rounding import Rounder
from checkmodel.nnpa.simulation.steps import Context, Step
from checkmodel.tensors import dtypes
from checkmodel.tensors.protos import pb
from checkmodel.values.ports import Dim
from checkmodel.values.results import Accelerator


class Simulation(NamedTuple):
    model: Model
    accelerator: Accelerator
    idle_rules: list[Rule]


def simulate(model: Model, settings: Settings, shapes: Mapping[str, Sequence[Dim]], folder: Path) -> Simulation:
    proto = flattened(named_copy(model.proto))
    proto.ir_version = max(proto.ir_version, 4)
    pin_inputs(proto.graph, shapes)
    filled = {tensor.name for tensor in proto.graph.initializer}
    walk.replace_items(proto.graph.input, (info for info in proto.graph.input if info.name not in filled))
    names = list(dict.fromkeys(node.name for node in walk.all_nodes(proto) if node.op_type != "Constant"))

    _drop_dead_nodes(proto.graph)
    context = Context(walk.opset(proto), Types(proto))
    weights = WeightFile.apart_from(model, folder)
    placed: set[str] = set()
    used_rules: set[Rule] = set()

    def rewrite(graph: pb.GraphProto) -> None:
        for name, tensor in walk.constant_tensors(graph).items():
            context.weights[name] = functools.partial(_read_weight, model, tensor)
        for node in graph.node:
            for body in walk.bodies(node):
                rewrite(body)
        steps = [Step([node], [node.name], walk.operator(node)) for node in graph.node]
        steps = place(fold(steps, graph, context), graph, context, settings, used_rules)
        placed.update(name for step in steps if step.placed for name in step.names)
        Rounder(graph, context, weights, settings.saturate).write(steps)

    rewrite(proto.graph)
    _drop_unused_weights(proto.graph)
    name_nodes(proto)  # a function that is called twice repeats its names
    weights.adopt(proto, model)
    accelerator = Accelerator("NNPA", [n for n in names if n in placed], [n for n in names if n not in placed])
    idle = [rule for rule in settings.config.rules if rule not in used_rules]
    return Simulation(write_outline(proto, folder / "simulated.onnx", model), accelerator, idle)


def _read_weight(model: Model, tensor: pb.TensorProto) -> dtypes.Array:
    values = model.read(tensor).numbers()
    return values.astype(np.float32) if values.dtype == np.float16 else values


def _drop_dead_nodes(graph: pb.GraphProto) -> None:
    """As the compiler does. A node that no output needs is no work for the accelerator."""
    for node in graph.node:
        for body in walk.bodies(node):
            _drop_dead_nodes(body)
    needed = needed_nodes(graph.node, (info.name for info in graph.output))
    if len(needed) < len(graph.node):
        walk.replace_items(graph.node, needed)


def _drop_unused_weights(main: pb.GraphProto) -> None:
    used = {name for node in walk.nested_nodes(main.node) for name in node.input}
    used.update(info.name for graph in walk.graphs(main) for info in graph.output)
    for graph in walk.graphs(main):
        walk.replace_items(graph.initializer, (tensor for tensor in graph.initializer if tensor.name in used))
