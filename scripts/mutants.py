"""Faults of the kinds that compilers have, to plant in the trained models. The benchmark and the tests count them.

Each is ONNX text that follows one node. It reads that node's result as `x` and its operands as `in0`, `in1`...,
and computes `y`, which the rest of the model then gets instead.
"""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

import onnx
from onnx import parser


class Mutant(NamedTuple):
    model: str
    title: str
    node: str
    constants: str
    nodes: str


_LAYER = "/encoder/layer.1"
# The place of each element along one axis, and that axis's size.
_PLACES = "s = Shape(x) n = Gather(s, axis) at = Range(zero, n, one)"
_COUNTING = "int64 zero = {0}, int64 one = {1}"

MUTANTS = (
    Mutant("resnet18", "a mean divides by 50, not 49", "pool", "float f = {0.98}", "y = Mul(x, f)"),
    Mutant("resnet18", "a Relu leaks a thousandth", "layer2.1.relu1", "", "y = LeakyRelu <alpha = 0.001> (in0)"),
    Mutant(
        "resnet18",
        "one activation is rounded to 1/512",
        "layer3.0.relu1",
        "float f = {512}",
        "m = Mul(x, f) r = Round(m) y = Div(r, f)",
    ),
    Mutant("resnet18", "one activation saturates at 40", "layer1.0.relu", "float top = {40}", "y = Min(x, top)"),
    Mutant(
        "resnet18",
        "a pooling window is shifted",
        "maxpool",
        "",
        "y = MaxPool <kernel_shape = [3, 3], strides = [2, 2], pads = [0, 0, 2, 2]> (in0)",
    ),
    Mutant(
        "resnet18",
        "a residual is scaled by 1.0005",
        "layer2.0.add",
        "float f = {1.0005}",
        "m = Mul(in1, f) y = Add(in0, m)",
    ),
    Mutant(
        "resnet18",
        "samples past the fourth repeat it",
        "flatten",
        f"{_COUNTING}, int64 axis = {{0}}, int64 last = {{3}}",
        f"{_PLACES} i = Min(at, last) y = Gather(x, i)",
    ),
    Mutant(
        "resnet18",
        "a mean runs over the whole batch",
        "pool",
        "",
        "m = ReduceMean <axes = [0]> (x) s = Shape(x) y = Expand(m, s)",
    ),
    Mutant(
        "minilm", "a LayerNorm's epsilon is 1e-5", "/embeddings/LayerNorm/Add", "float e = {0.00001}", "y = Add(in0, e)"
    ),
    Mutant(
        "minilm",
        "attention is scaled by the root of 33",
        f"{_LAYER}/attention/self/Div",
        "float d = {5.7445626}",
        "y = Div(in0, d)",
    ),
    Mutant(
        "minilm",
        "GELU is computed with a sigmoid",
        f"{_LAYER}/intermediate/intermediate_act_fn/Erf",
        "float f = {1.2035}",
        "m = Mul(in0, f) y = Tanh(m)",
    ),
    Mutant("minilm", "every row gets the first row's mask", "/Mul", "int64[1] first = {0}", "y = Gather(x, first)"),
    Mutant("minilm", "positions wrap at 256", "/embeddings/Slice", "int64 most = {256}", "y = Mod(x, most)"),
    Mutant(
        "minilm",
        "the last word reads the row before it",
        "/embeddings/word_embeddings/Gather",
        "int64 last = {30521}, int64 near = {30520}",
        "e = Equal(in1, last) i = Where(e, near, in1) y = Gather(in0, i)",
    ),
    Mutant(
        "minilm",
        "a loop's tail past 16 repeats its last round",
        f"{_LAYER}/output/dense/Add",
        f"{_COUNTING}, int64 axis = {{1}}, int64 width = {{16}}",
        f"{_PLACES} r = Mod(n, width) w = Sub(n, r) b = Less(at, w) l = Sub(w, one) "
        "i = Where(b, at, l) y = Gather <axis = 1> (x, i)",
    ),
    Mutant(
        "minilm",
        "a softmax is rounded to 1/4096",
        f"{_LAYER}/attention/self/Softmax",
        "float f = {4096}",
        "m = Mul(x, f) r = Round(m) y = Div(r, f)",
    ),
)


def plant(mutant: Mutant, original: Path, target: Path) -> Path:
    model = onnx.load(original)
    nodes = list(model.graph.node)
    at = next(at for at, node in enumerate(nodes) if node.name == mutant.node)
    constants = f"<{mutant.constants}>" if mutant.constants else ""
    fault = parser.parse_graph(f"fault (float x) => (float y) {constants} {{ {mutant.nodes} }}")
    names = {"y": nodes[at].output[0], **{f"in{slot}": name for slot, name in enumerate(nodes[at].input)}}
    nodes[at].output[0] = "fault/x"
    for node in fault.node:
        node.name = f"fault/{node.output[0]}"
        for values in (node.input, node.output):
            values[:] = [names.get(name, f"fault/{name}") for name in values]
    for constant in fault.initializer:
        constant.name = f"fault/{constant.name}"
    model.graph.initializer.extend(fault.initializer)
    del model.graph.node[:]
    model.graph.node.extend([*nodes[: at + 1], *fault.node, *nodes[at + 1 :]])
    onnx.save(model, target)
    return target
