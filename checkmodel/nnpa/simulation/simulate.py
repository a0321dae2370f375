"""From a model to the model that computes what NNPA's storage format would make of it."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from checkmodel.graph import walk
from checkmodel.graph.model import Model
from checkmodel.graph.names import name_nodes, named_copy
from checkmodel.graph.read.value_types import Types
from checkmodel.graph.rewrite.cut import prune
from checkmodel.graph.rewrite.inline import flattened
from checkmodel.graph.rewrite.new_nodes import Builder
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
    pin_inputs(proto.graph, shapes)
    filled = {tensor.name for tensor in proto.graph.initializer}
    walk.replace_items(proto.graph.input, (info for info in proto.graph.input if info.name not in filled))
    names = list(dict.fromkeys(node.name for node in walk.all_nodes(proto) if node.op_type != "Constant"))

    prune(proto.graph)  # as the compiler does, so a node that no output needs is no work for the accelerator
    build = Builder(proto, "nnpa")
    context = Context(build.opset, Types(proto))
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
        Rounder(graph, build, context, weights, settings.saturate).write(steps)

    rewrite(proto.graph)
    prune(proto.graph)
    name_nodes(proto)  # a function that is called twice repeats its names
    weights.adopt(proto, model)
    accelerator = Accelerator("NNPA", [n for n in names if n in placed], [n for n in names if n not in placed])
    idle = [rule for rule in settings.config.rules if rule not in used_rules]
    return Simulation(write_outline(proto, folder / "simulated.onnx", model), accelerator, idle)


def _read_weight(model: Model, tensor: pb.TensorProto) -> dtypes.Array:
    values = model.read(tensor).numbers()
    return values.astype(np.float32) if values.dtype == np.float16 else values
