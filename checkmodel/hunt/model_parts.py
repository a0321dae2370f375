"""--near: small connected parts of a user's model, as idioms.

Findings are made to be posted, so a part has none of the model's weights. It keeps only single numbers, and the
constants that say what a node is to do.
"""

from __future__ import annotations

import contextlib
import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from random import Random
from typing import Any

import numpy as np

from checkmodel.checking.plan.models import open_model
from checkmodel.checking.sources import recipes
from checkmodel.graph import native, walk
from checkmodel.graph.index import Index
from checkmodel.graph.model import Model
from checkmodel.graph.read.value_types import Types
from checkmodel.graph.rewrite import inline
from checkmodel.graph.rewrite.cut import Cutter
from checkmodel.graph.rewrite.new_nodes import copy_to_rewrite
from checkmodel.graph.signature import pin_inputs, signature_of, tensor_type
from checkmodel.hunt.generator.building import build
from checkmodel.hunt.generator.sketch import sketch_of
from checkmodel.hunt.generator.spelling import Idiom
from checkmodel.hunt.generator.validity import Invalid
from checkmodel.system.cleanup import scratch_folder
from checkmodel.tensors import dtypes, pb_files
from checkmodel.tensors.protos import pb
from checkmodel.tensors.tensor import Tensor
from checkmodel.values.case import Case, label_of
from checkmodel.values.ports import static_sizes
from checkmodel.values.text import listing

_SIZES = (1, 2, 3, 5, 8, 12)  # of windows, in nodes
_MOST_WINDOWS, _MOST_TRIES = 300, 3000
_LARGEST_LITERAL = 32
_TRAINED_DOMAIN = "ai.onnx.ml"  # its operators keep their weights in attributes
_LARGEST_SIZE, _MOST_ELEMENTS = 16, 2**18


def windows_of(source: Any, shape_info: str | None) -> tuple[list[Idiom], list[str]]:
    """The same windows for every seed, and a note on the operators that none of them has."""
    with scratch_folder() as scratch:
        parts = _Parts(open_model(source, scratch), shape_info)
        found: dict[str, Idiom] = {}
        covered: set[str] = set()
        for _, chosen in zip(range(_MOST_TRIES), parts.choices(), strict=False):
            nodes = [parts.cutter.nodes[index] for index in chosen]
            if len(found) < _MOST_WINDOWS and (text := parts.text_of(chosen)):
                name = f"near {nodes[0].name}" + (f" to {nodes[-1].name}" if len(nodes) > 1 else "")
                found.setdefault(text, Idiom(name, text))
                covered.update(map(walk.operator, nodes))
    lacking = sorted(set(map(walk.operator, walk.all_nodes(parts.cutter.model))) - covered - {"Constant"})
    note = f"--near {label_of(source)}: no valid part of a known, small size has {listing(lacking, 12)}"
    return list(found.values()), [note] if lacking else []


class _Parts:
    def __init__(self, model: Model, shape_info: str | None) -> None:
        self._model, proto = model, copy_to_rewrite(model.proto)
        signature = signature_of(proto.graph)
        sizing = recipes.first_sizing(model, signature, recipes.hints_of(Case(shape_info=shape_info), signature, ()))
        pin_inputs(proto.graph, sizing.shapes)
        self.cutter, self._types = Cutter(proto), Types(proto)
        self._usable = {index for index, node in enumerate(self.cutter.nodes) if _may_be_in_a_window(node)}
        self._steering = _steering_values(self.cutter)
        self._tried: dict[str, bool] = {}

    def choices(self) -> Iterator[list[int]]:
        """Each grows from one node towards the outputs. Operators take turns, so that a rare one is not left out."""
        by_operator = defaultdict(list)
        for index in Random(0).sample(sorted(self._usable), len(self._usable)):
            by_operator[self.cutter.nodes[index].op_type].append(index)
        ranked = sorted((turn, index) for indices in by_operator.values() for turn, index in enumerate(indices))
        for _, first in ranked:
            chosen = [first]
            while True:
                if len(chosen) in _SIZES:
                    yield sorted(chosen)
                made = (name for index in chosen for name in self.cutter.nodes[index].output)
                following = self._usable.intersection(self.cutter.readers(*made)) - set(chosen)
                if not following or len(chosen) == _SIZES[-1]:
                    break
                chosen.append(min(following))

    def text_of(self, chosen: list[int]) -> str | None:
        """With small sizes if it stays valid so, or else with its own."""
        for resized in (_shrunk, int):
            with contextlib.suppress(Invalid):
                text = native.to_text(self._window(chosen, resized))
                if text not in self._tried:
                    self._tried[text] = _is_valid(text)
                if self._tried[text]:
                    return text
        return None

    def _window(self, chosen: list[int], resized: Callable[[int], int]) -> pb.ModelProto:
        """Its names are plain, and equal for windows that are alike."""
        window = pb.ModelProto(ir_version=self.cutter.model.ir_version)
        graph, nodes = window.graph, [self.cutter.nodes[index] for index in chosen]
        domains = {"", *(node.domain for node in nodes)}
        for entry in self.cutter.model.opset_import:
            if (domain := "" if entry.domain == "ai.onnx" else entry.domain) in domains:
                window.opset_import.add(domain=domain, version=entry.version)
        graph.name = "window"
        made = [name for node in nodes for name in node.output if name]
        for name in dict.fromkeys(name for node in nodes for name in node.input if name and name not in made):
            self._add_source(graph, name, resized)
        for node in nodes:
            own = graph.node.add(op_type=node.op_type, domain=node.domain, input=node.input, output=node.output)
            own.attribute.extend(node.attribute)
            for size in (item for item in own.attribute if item.name in ("group", "hidden_size")):
                size.i = resized(size.i)
            if node.domain == _TRAINED_DOMAIN:
                _draw_attributes(own)
        read = {name for node in nodes for name in node.input}
        for name in made:
            if name in self.cutter.outputs or name not in read:
                graph.output.add(name=name)
        numbers: dict[str, int] = {}
        inline.rename_graph(graph, lambda name: f"v{numbers.setdefault(name, len(numbers))}")
        return window

    def _add_source(self, graph: pb.GraphProto, name: str, resized: Callable[[int], int]) -> None:
        shape, dtype = static_sizes(self._types.dims(name)), dtypes.BY_CODE.get(self._types.element_type(name))
        if shape is None or dtype is None or dtype.kind in ("string", "complex"):
            raise Invalid(f"{name} is no tensor of numbers with a known shape")
        smaller, known = list(map(resized, shape)), self._types.integers.get(name)
        if math.prod(smaller) > _MOST_ELEMENTS:
            raise Invalid(f"{name} is too large")
        if known is not None and (sizes := static_sizes(known)) is not None and dtype.name == "int64":
            values = np.array([resized(size) if size < 2**20 else size for size in sizes], np.int64).reshape(shape)
            graph.initializer.append(pb_files.to_proto(Tensor.from_numpy(values), name))
        elif smaller == shape and (literal := self._literal(name)):
            graph.initializer.append(pb_files.to_proto(literal, name))
        else:
            kind = tensor_type(dtype.code, smaller)
            (graph.value_info if name in self.cutter.constants else graph.input).add(name=name, type=kind)

    def _literal(self, name: str) -> Tensor | None:
        """None for a value that is to be drawn."""
        tensor = self.cutter.tensors.get(name)
        if tensor is None or math.prod(tensor.dims) > _LARGEST_LITERAL:
            return None
        value = self._model.read(tensor)
        return value if name in self._steering or np.unique(value.numbers()).size <= 1 else None


def _steering_values(index: Index) -> set[str]:
    """Sizes, axes, scales and indices, and the constants that they are computed from."""
    varying = index.downstream(port.name for port in signature_of(index.graph).inputs)
    operands = (pair for node in index.nodes for pair in walk.operands(node))
    steering = (name for name, operand in operands if operand.steers)
    return index.upstream(steering, stops=varying)


def _draw_attributes(node: pb.NodeProto) -> None:
    random = np.random.RandomState(0)
    for entry in node.attribute:
        if len(entry.floats) > 1 and entry.name != "kernel_params":
            entry.floats[:] = random.standard_normal(len(entry.floats))
        elif entry.HasField("t") and (old := pb_files.from_proto(entry.t)).dtype.inexact and old.size > 1:
            drawn = Tensor(old.dtype, old.shape, old.dtype.encode(random.standard_normal(old.shape)))
            entry.t.CopyFrom(pb_files.to_proto(drawn))


def _may_be_in_a_window(node: pb.NodeProto) -> bool:
    is_plain = not any(walk.bodies(node)) and not walk.facts(node).is_random and node.op_type != "Constant"
    return is_plain and bool(node.output) and node.domain in ("", "ai.onnx", _TRAINED_DOMAIN)


def _shrunk(size: int) -> int:
    """Sizes that are equal stay so."""
    return size if size <= _LARGEST_SIZE else _LARGEST_SIZE if size % 16 == 0 else 8


def _is_valid(text: str) -> bool:
    try:
        build(sketch_of(text), 0)
    except (Invalid, ValueError):
        return False
    return True
