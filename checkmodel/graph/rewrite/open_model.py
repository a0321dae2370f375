"""A copy of a model that can put other values wherever ONNX leaves a result open, to show which outputs that moves."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np

from checkmodel.graph import arithmetic, walk
from checkmodel.graph.read import idioms
from checkmodel.graph.read.usage import Usage
from checkmodel.graph.read.value_types import Types
from checkmodel.graph.rewrite.new_nodes import Builder, copy_to_rewrite
from checkmodel.graph.rewrite.noise_nodes import NoiseSource, noise_inputs
from checkmodel.graph.signature import tensor_type
from checkmodel.tensors import dtypes
from checkmodel.tensors.protos import pb
from checkmodel.tensors.tensor import Tensor, Values

_SWITCHES, _SINGLE = "checkmodel/open", dtypes.FLOAT32.code
_FIRST_OPSET = 10
_CANCELLED = 1000  # epsilons of its operands, below which a variance in one pass may as well be 0 or negative
_FAINT = -200.0  # as a score it counts for nothing, unless there is no other
_ALMOST_INFINITE = 80.0  # about the logarithm of float32's ends. As a score, it still hides


class Circumstances(NamedTuple):
    """What the input sets have. Most have none of it, and then most models need no copy."""

    has_empty_inputs: bool
    has_hiding_inputs: bool  # such as a mask that is added to the scores as it is
    has_large_inputs: bool  # beside their spread


class Domains(NamedTuple):
    """Where a side's device may have a number in the place of NaN or an infinity."""

    operators: Collection[str] = ()
    inputs: Collection[str] = ()  # of a part, that come from such operators in the whole model


def open_inputs(seed: int, finite: bool = False, anything: bool = False, nan: bool = False, sign: int = 1) -> Values:
    """The copy's own inputs: which results are replaced, and whether those that may be anything become NaN."""
    switches = np.array([finite, anything, np.nan if nan else 0], np.float32)
    return {**noise_inputs(seed, float(sign)), _SWITCHES: Tensor.from_numpy(switches)}


def _may_be_open(usage: Usage, circumstances: Circumstances) -> Callable[[pb.NodeProto], bool]:
    """For each node, by the graph alone."""
    has_masks = circumstances.has_hiding_inputs or any(idioms.masking_values(usage))
    can_be_empty = circumstances.has_empty_inputs or any(
        walk.facts(node).may_find_nothing or node.op_type in ("Loop", "Range") for node in usage.nodes
    )

    def decide(node: pb.NodeProto) -> bool:
        facts = walk.facts(node)
        if facts.follows_largest or node.op_type == "Attention":
            return has_masks
        if facts.span == "scattered":
            return not arithmetic.combined_operand(node)
        if facts.variance == "in one pass" or idioms.is_variance_in_one_pass(usage, node):
            return circumstances.has_large_inputs
        return can_be_empty and facts.needs_elements and not facts.has_neutral_result and facts.span != "normalised"

    return decide


def opened(model: pb.ModelProto, usage: Usage, circumstances: Circumstances, domains: Domains) -> pb.ModelProto | None:
    """None if nothing can be open."""
    is_open = _may_be_open(usage, circumstances)
    results = {node.output[0] for node in usage.nodes if node.output and is_open(node)}
    has_domains = domains.inputs or any(walk.operator(node) in domains.operators for node in usage.nodes)
    if not (results or has_domains) or usage.opset < _FIRST_OPSET:
        return None
    proto = copy_to_rewrite(model)
    opener = _Opener(proto, usage, results, domains.operators)
    opener.rewrite(proto.graph)
    opener.open_inputs(proto.graph, domains.inputs)
    return proto


class _Opener:
    def __init__(self, proto: pb.ModelProto, usage: Usage, results: set[str], with_domains: Collection[str]) -> None:
        self._usage, self._with_domains = usage, with_domains
        self._types, self._results, self._build = Types(proto), results, Builder(proto, "open")
        self._noise = NoiseSource(proto.graph, self._build)
        proto.graph.input.add(name=_SWITCHES, type=tensor_type(_SINGLE, [3]))

    def rewrite(self, graph: pb.GraphProto) -> None:
        outer, self._build.nodes = self._build.nodes, []
        for node in graph.node:
            for body in walk.bodies(node):
                self.rewrite(body)
            self._build.nodes.append(node)
            dtype = dtypes.BY_CODE.get(self._types.element_type(node.output[0])) if node.output else None
            if dtype and dtype.kind in ("float", "int") and node.output[0] in self._results:
                self._open(node, dtype)
            elif walk.operator(node) in self._with_domains and (dtype := self._device_float(node.output[0])):
                name, node.output[0] = node.output[0], self._build.fresh()
                self._made_finite(node.output[0], dtype)
                self._build.nodes[-1].output[0] = name
        walk.replace_items(graph.node, self._build.nodes)
        self._build.nodes = outer

    def open_inputs(self, graph: pb.GraphProto, names: Collection[str]) -> None:
        self._build.nodes = []
        others = {name: self._made_finite(name, dtype) for name in names if (dtype := self._device_float(name))}
        for node in walk.nested_nodes(graph.node):
            node.input[:] = [others.get(name, name) for name in node.input]
        walk.replace_items(graph.node, [*self._build.nodes, *graph.node])

    def _device_float(self, name: str) -> dtypes.DType | None:
        dtype = dtypes.BY_CODE.get(self._types.element_type(name))
        return dtype if dtype and dtype.kind == "float" and 16 <= dtype.bits <= 32 else None

    def _made_finite(self, name: str, dtype: dtypes.DType) -> str:
        """NaN may become any number. An infinity stays far out on its side, or Log(mask) would open whole rows."""
        emit, constant, value = self._build.emit, self._build.constant, self._single(name)
        draws = self._noise.draws(value, constant(1.0), dtypes.FLOAT32)
        far = emit("Mul", emit("Sign", value), emit("Add", draws, constant(_ALMOST_INFINITE)))
        is_finite = emit("Less", emit("Abs", value), constant(np.inf))
        other = emit("Where", is_finite, value, emit("Where", emit("IsNaN", value), draws, far))
        is_on = emit("Greater", emit("Gather", _SWITCHES, constant(1, np.int64)), constant(0.0))
        return emit("Cast", emit("Where", is_on, other, value), to=dtype.code)

    def _open(self, node: pb.NodeProto, dtype: dtypes.DType) -> None:
        emit, constant, name = self._build.emit, self._build.constant, node.output[0]
        node.output[0] = result = self._build.fresh()
        if (marked := self._marks(node, dtype)) is None:
            node.output[0] = name
            return
        marks, is_finite = marked
        finite, anything, nan = (emit("Gather", _SWITCHES, constant(at, np.int64)) for at in range(3))
        is_on = emit("Greater", finite if is_finite else anything, constant(0.0))
        other = self._noise.draws(result, constant(1.0 if dtype.inexact else 20.0), dtypes.FLOAT32)
        other = emit("Add", other, nan) if dtype.inexact and not is_finite else other
        # Runtimes have a Where for few types.
        work = dtypes.INT64 if not dtype.inexact else dtype if dtype.bits >= 32 else dtypes.FLOAT32
        choices = (emit("Cast", value, to=work.code) for value in (other, result))
        emit("Cast", emit("Where", emit("And", marks, is_on), *choices), to=dtype.code)
        self._build.nodes[-1].output[0] = name

    def _marks(self, node: pb.NodeProto, dtype: dtypes.DType) -> tuple[str, bool] | None:
        """The elements of its result that are open, and whether they must at least be finite."""
        emit, constant, facts = self._build.emit, self._build.constant, walk.facts(node)
        if facts.follows_largest:
            return (self._hidden(node), True) if dtype.inexact else None
        if node.op_type == "Attention":
            return (self._hidden_queries(node, dtype), True) if walk.operand(node, 3) else None
        if facts.span == "scattered":
            return self._written_twice(node), True
        if facts.variance or node.op_type == "Sub":
            marks = self._cancelled(node, dtype) if dtype.inexact else None
            return (marks, False) if marks else None
        return emit("Less", emit("Size", node.input[0]), constant(1, np.int64)), False

    def _single(self, name: str) -> str:
        return self._build.emit("Cast", name, to=_SINGLE)

    def _differ(self, first: str, second: str) -> str:
        emit = self._build.emit
        gap = emit("Abs", emit("Sub", self._single(first), self._single(second)))
        return emit("Greater", gap, self._build.constant(0.0))

    def _hidden(self, node: pb.NodeProto) -> str:
        """The rows in which a mask hides everything, or has scores so large that a mild one would hide nothing."""
        build, emit, scores = self._build, self._build.emit, self._single(node.input[0])
        hidden, has_elements = (
            build.constant(idioms.HIDDEN),
            emit("Greater", emit("Size", scores), build.constant(0, np.int64)),
        )
        if walk.facts(node).span != "axis":
            return emit("And", emit("Less", self._single(node.output[0]), hidden), has_elements)
        axes = arithmetic.softmax_axes(node, self._types)
        all_hidden = emit("Less", build.largest(scores, axes), hidden)
        if (masking := idioms.masking_behind(self._usage, node.input[0])) is None:
            return all_hidden
        masker, slot = masking
        if masker.op_type == "Where":
            mask = build.twin(masker, {3 - slot: emit("Sub", masker.input[3 - slot], masker.input[3 - slot])})
        else:
            mask = masker.input[slot]
        depths = emit("Expand", emit("Neg", self._single(mask)), emit("Shape", scores))
        some_hidden = emit("Less", emit("Neg", build.largest(depths, axes)), hidden)
        visible = emit(
            "Mul",
            emit("Abs", emit("Max", scores, build.constant(-1e30))),
            self._single(emit("Less", depths, build.constant(1.0))),
        )
        are_large = emit("Greater", emit("ReduceMax", visible, keepdims=0), build.constant(-idioms.HIDDEN / 2))
        return emit("Or", all_hidden, emit("And", some_hidden, are_large))

    def _hidden_queries(self, node: pb.NodeProto, dtype: dtypes.DType) -> str:
        """Only their results depend on how faint the hidden keys are. That also holds where the node is causal."""
        emit, constant, mask = self._build.emit, self._build.constant, self._single(node.input[3])
        is_boolean = self._types.element_type(node.input[3]) == pb.TensorProto.BOOL
        is_hidden = emit("Less", mask, constant(0.5 if is_boolean else idioms.HIDDEN))
        results = []
        for _ in range(2):
            faint = emit("Add", self._noise.draws(mask, constant(3.0), dtypes.FLOAT32), constant(_FAINT))
            other = emit("Where", is_hidden, faint, constant(0.0) if is_boolean else mask)
            results.append(self._build.twin(node, {3: emit("Cast", other, to=dtype.code)}))
        # With one key left, or none, nothing depends on it; but the node's own result then tells.
        return emit("Or", self._differ(*results), self._far_apart(results[0], node.output[0]))

    def _far_apart(self, first: str, second: str) -> str:
        emit, first = self._build.emit, self._single(first)
        reach = emit("Mul", emit("Add", emit("Abs", first), self._build.constant(1e-3)), self._build.constant(0.05))
        return emit("Not", emit("Less", emit("Abs", emit("Sub", first, self._single(second))), reach))

    def _written_twice(self, node: pb.NodeProto) -> str:
        """The places for which it matters in which order the updates come. Each update stands for its own number."""
        build, emit = self._build, self._build.emit
        zero, one = (build.constant(number, np.int64) for number in (0, 1))
        numbers = emit("Range", one, emit("Add", emit("Size", node.input[2]), one), one)
        updates = emit("Reshape", numbers, emit("Shape", node.input[2]))
        blank = emit("Expand", zero, emit("Shape", node.input[0]))
        rank = len(self._types.dims(node.input[1]) or (0, 0))
        axes = list(range(rank - 1)) if node.op_type == "ScatterND" else [walk.attribute(node, "axis", 0)]
        bounds = [build.constant(own, np.int64) for own in ([-1] * len(axes), [-(2**62)] * len(axes), axes)]
        forwards = (node.input[1], updates)
        places, backwards = (emit("Slice", name, *bounds, bounds[0]) if axes else name for name in forwards)
        results = build.twin(node, {0: blank, 2: updates}), build.twin(node, {0: blank, 1: places, 2: backwards})
        return emit("Not", emit("Equal", *results))

    def _cancelled(self, node: pb.NodeProto, dtype: dtypes.DType) -> str | None:
        """Where the model's own formula for a variance leaves no digit of it."""
        build, emit = self._build, self._build.emit
        if node.op_type == "Sub":
            variance, square = self._single(node.output[0]), emit("Abs", self._single(node.input[0]))
        elif axes := arithmetic.variance_axes(node, self._types):
            mean, variance = build.moments(node.input[0], axes)
            square = emit("Mul", mean, mean)
        else:
            return None
        epsilon = min(dtype.epsilon, dtypes.FLOAT32.epsilon)
        return emit("Less", emit("Abs", variance), emit("Mul", square, build.constant(_CANCELLED * epsilon)))
