"""A copy of a model that adds noise wherever the model rounds, to show how far rounding moves its outputs.

The noise is an input, so one loaded build runs with none, with a little and with much. Its size at each node
follows the error of the plainest right implementation: a sum of n terms, taken in order, is off by about
0.2 * epsilon * sqrt(n) times the size of its partial sums.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from checkmodel.graph import arithmetic, walk
from checkmodel.graph.arithmetic import FunctionError, Terms
from checkmodel.graph.index import Index
from checkmodel.graph.names import named_copy, with_later_calls
from checkmodel.graph.read.ties import tied_values
from checkmodel.graph.read.value_types import Types
from checkmodel.graph.rewrite.eight_bit_noise import EightBitNoise
from checkmodel.graph.rewrite.eight_bits import INTEGER_PRODUCTS, EightBits
from checkmodel.graph.rewrite.function_noise import FunctionNoise
from checkmodel.graph.rewrite.new_nodes import Builder, copy_to_rewrite
from checkmodel.graph.rewrite.noise_gains import ONE_ROUNDING, PER_ROOT_TERM, Gains
from checkmodel.graph.rewrite.noise_nodes import Amount, NoiseSource
from checkmodel.graph.signature import signature_of
from checkmodel.tensors import dtypes, external, pb_files
from checkmodel.tensors.dtypes import DType
from checkmodel.tensors.protos import pb
from checkmodel.values.ports import Exposure
from checkmodel.values.terms import NarrowArithmetic

_FIRST_OPSET_WITH_WHERE = 9
# Standard deviations, in epsilons.
_FUNCTION = 0.7
_TO_NEAREST = 0.21  # of one correct rounding, over all mantissas
_LEFT_BY_FUSION = 0.6  # of the noise, where most steps are not rounded, and nobody says which
_OF_A_GATE = 0.5
_THRESHOLD_STEPS = 128
_FEW_ELEMENTS = 16  # of a constant that may well be exact in any format, as 1 and 0.5 are
_DEVICE_TERMS = 64  # a narrow device sums in a wider format, or in blocks
_HALF_EPSILON = dtypes.FLOAT16.epsilon


class Narrowing(NamedTuple):
    """A format that a side computes in, whatever the model's types say."""

    epsilon: float
    nodes: Collection[str] | None = None  # None: all of them
    arithmetic: NarrowArithmetic = "stepwise"
    eight_bits: Sequence[EightBits] = ()  # of each side that has them
    quantised: Collection[str] | None = None  # the nodes that ran so. None: all that may have


class OwnArithmetic(NamedTuple):
    """How the sides compute in the model's own types."""

    halves: NarrowArithmetic = "stepwise"  # the 16-bit nodes
    functions: Mapping[str, FunctionError] = {}  # by operator, where a device is less exact than a processor

    @property
    def losing_nan(self) -> frozenset[str]:
        """The operators that may give a number where a processor gives NaN or an infinity."""
        return frozenset(name for name, error in self.functions.items() if error.may_lose_nan)


class Jittered(NamedTuple):
    proto: pb.ModelProto
    exposures: dict[str, Exposure]  # by output
    formats: set[DType]


def jittered(
    model: pb.ModelProto,
    narrowing: Narrowing | None = None,
    own: OwnArithmetic | None = None,
    state: Mapping[str, str] | None = None,
) -> Jittered:
    """`state` has the outputs that come back as inputs."""
    proto = copy_to_rewrite(model)
    if narrowing and model.functions:
        named, chosen = named_copy(model), (narrowing.nodes, narrowing.quantised)
        nodes, quantised = (names and with_later_calls(names, named, proto) for names in chosen)
        narrowing = narrowing._replace(nodes=nodes, quantised=quantised)
    rewriter = _Rewriter(proto, narrowing, own or OwnArithmetic())
    rewriter.take_as_rounded((state or {}).values())
    rewriter.rewrite(proto.graph)
    exposures = {info.name: rewriter.exposure_of([info.name]) for info in proto.graph.output}
    if earlier := max((exposures[name].decisions for name in state or ()), default=0):  # a step's tip the next one's
        exposures = {name: own._replace(decisions=own.decisions + earlier) for name, own in exposures.items()}
    return Jittered(proto, exposures, rewriter.noise.formats)


def _exposure(rounded: bool, decisions: int, epsilon: float, quantised: int = 0) -> Exposure:
    return Exposure(rounded, decisions, epsilon, quantised=quantised) if rounded or decisions else Exposure()


class _Rewriter:
    def __init__(self, proto: pb.ModelProto, narrowing: Narrowing | None, own: OwnArithmetic) -> None:
        self._types, self._narrowing, self._own = Types(proto), narrowing, own
        self._build = Builder(proto, "jitter")
        self._gains = Gains(self._build, self._types)
        index = Index(proto.graph, nested=True)
        self._varying = index.downstream(port.name for port in signature_of(proto.graph).inputs)
        self._constants = index.tensors
        self._guessed: dict[str, DType | None] = {}
        self._exposures: dict[str, Exposure] = {}
        self._blurred: set[str] = set()  # these are not whole numbers by anything but chance
        self._narrowed: dict[str, str] = {}  # each value as it stands in the narrow format
        self.noise = NoiseSource(proto.graph, self._build)
        self._eight_bits = EightBitNoise(self._build, self.noise, self._types, narrowing.epsilon if narrowing else 0.0)
        self._functions = FunctionNoise(self._build, self.noise)
        self._quantised: set[str] = set()
        self._made_bytes = {node.output[0] for node in index.nodes if node.op_type == "DynamicQuantizeLinear"}
        # Sizes are often computed in floats, and Floor(size * 2.0) must stay what it is.
        settings = [
            name
            for node in index.nodes
            for name in (node.input if self._chooses(node) else arithmetic.settings_of(node))
        ]
        self._untouched = index.upstream(settings, stops=self._varying)
        self._tied = tied_values(index, self._types)

    def _dtype(self, name: str) -> DType | None:
        return dtypes.BY_CODE.get(self._types.element_type(name)) or self._guessed.get(name)

    def _float_type(self, name: str) -> DType | None:
        dtype = self._dtype(name)
        return dtype if dtype and dtype.kind == "float" and dtype.bits >= 16 else None

    def _chooses(self, node: pb.NodeProto) -> bool:
        return bool(node.output) and arithmetic.only_chooses(node, self._dtype(node.output[0]))

    def exposure_of(self, names: Collection[str]) -> Exposure:
        found = [self._exposures[name] for name in names if name in self._exposures]
        return Exposure(*map(max, zip(Exposure(), *found, strict=True))) if found else Exposure()

    def take_as_rounded(self, inputs: Collection[str]) -> None:
        for name in inputs:
            if dtype := self._float_type(name):
                self._exposures[name] = Exposure(True, 0, dtype.epsilon)
                self._blurred.add(name)

    def rewrite(self, graph: pb.GraphProto) -> None:
        outer, self._build.nodes, narrowed_outside = self._build.nodes, [], dict(self._narrowed)
        for node in graph.node:
            if bodies := list(walk.bodies(node)):
                self._rewrite_bodies(node, bodies)
            elif node.output and self._untouched.isdisjoint(node.output):
                self._rewrite_node(node)
            else:
                self._build.nodes.append(node)
        walk.replace_items(graph.node, self._build.nodes)
        self._build.nodes, self._narrowed = outer, narrowed_outside

    def _rewrite_bodies(self, node: pb.NodeProto, bodies: list[pb.GraphProto]) -> None:
        exposure, repeats = self.exposure_of(walk.reads(node)), node.op_type != "If"
        for body in bodies:
            for info in body.input:  # a later round reads what an earlier one rounded
                self._exposures[info.name] = exposure._replace(rounded=True)
                self._blurred.add(info.name)
            self.rewrite(body)
        inner = self.exposure_of([*walk.reads(node), *(info.name for body in bodies for info in body.output)])
        compounds = repeats and inner.decisions > exposure.decisions
        self._exposures.update(dict.fromkeys(node.output, inner._replace(decisions=inner.decisions + compounds)))
        self._blurred.update(node.output)
        self._build.nodes.append(node)

    def _rewrite_node(self, node: pb.NodeProto) -> None:
        facts, outputs, before = walk.facts(node), list(node.output), self.exposure_of(node.input)
        operands = list(node.input)
        self._guess_type(node)
        narrow = self._narrow_epsilon(node)
        rounds = arithmetic.rounds(node, self._dtype(walk.operand(node, 0)), self._dtype(outputs[0]))
        rounds = rounds and not self._scales_exactly(node)
        chooses, is_blurred = self._chooses(node), not self._blurred.isdisjoint(node.input)
        has_floats = any(map(self._float_type, (*node.input, *outputs)))
        if walk.operator(node) in INTEGER_PRODUCTS and self._devices_in_8_bits(node):
            self._replace_integer_product(node, before, narrow)
            return
        if facts.action == "measures":
            self._exposures[outputs[0]] = _exposure(False, before.decisions, before.epsilon)
        if facts.action == "measures" or not (has_floats or before != Exposure()):
            self._build.nodes.append(node)
            return
        is_noisy = has_floats and (rounds or (narrow > 0 and not self._varying.isdisjoint(outputs)))
        spares_wholes = not is_blurred and (facts.is_exact_on_wholes or not rounds or self._overlaps_exactly(node))
        is_undefined = chooses and facts.action == "casts" and self._blur_undefined(node)
        if walk.operator(node) == "Equal" and before.rounded and self._float_type(node.input[0]):
            self._add_near_equality(node, before.epsilon)
        elif is_noisy and self._arithmetic(node, narrow) == "operands" and facts.span == "products":
            self._round_operands(node, narrow, slots=2)  # a bias is added in float32
            self._add_noise(node, 0.0, rounds, spares_wholes)
        elif is_noisy and self._arithmetic(node, narrow) in ("by-call", "fused", "operands"):
            self._add_roundings(node, narrow, rounds, spares_wholes)
        elif is_noisy:
            self._add_noise(node, narrow, rounds, spares_wholes)
        else:
            self._build.nodes.append(node)
        self._loosen(node, operands, outputs[0])
        if narrow and self._narrowing and self._narrowing.eight_bits and node.op_type == "DynamicQuantizeLinear":
            self._eight_bits.requantise(node, outputs)
        rounded = before.rounded or is_noisy
        decides = (chooses and rounded) or is_undefined or (has_floats and arithmetic.computes_a_choice(node))
        types = filter(None, map(self._float_type, (*operands, *outputs)) if is_noisy else ())
        epsilon = max(before.epsilon, narrow * is_noisy, *(dtype.epsilon for dtype in types))
        quantised = before.quantised + (node.name in self._quantised)
        for name in outputs:
            # What a choice gives is exact again, unless it passes values on, as TopK does.
            is_exact = facts.gives_wholes or self._is_whole(name)
            if before.is_rough and self._is_a_wide_quantity(node, name):
                self._exposures[name] = before
                continue
            self._exposures[name] = _exposure(rounded and not is_exact, before.decisions + decides, epsilon, quantised)
            if not is_exact and (is_blurred or (is_noisy and not spares_wholes)):
                self._blurred.add(name)

    def _loosen(self, node: pb.NodeProto, operands: Sequence[str], result: str) -> None:
        """If a device's function may be further off. The latest node has made `result`."""
        error, dtype = self._own.functions.get(walk.operator(node)), self._float_type(result)
        if error and dtype and dtype.bits <= 32:
            self._build.nodes[-1].output[0] = closer = self._build.fresh()
            self._functions.add_to(closer, next(iter(operands), closer), dtype, error, result)

    def _devices_in_8_bits(self, node: pb.NodeProto) -> Sequence[EightBits]:
        narrowing = self._narrowing
        has_run_so = narrowing and (narrowing.quantised is None or node.name in narrowing.quantised)
        return narrowing.eight_bits if narrowing and has_run_so else ()

    def _replace_integer_product(self, node: pb.NodeProto, before: Exposure, narrow: float) -> None:
        """A sum is then a rough quantity, as a float is. Rounding that to a byte is a decision."""
        is_sum = walk.operator(node) == "MatMulInteger"
        self._eight_bits.replace_integer_product(node, is_dynamic=node.input[0] in self._made_bytes)
        decisions, epsilon = before.decisions + (not is_sum), max(before.epsilon, narrow)
        self._exposures[node.output[0]] = Exposure(is_sum, decisions, epsilon, is_rough=is_sum)
        self._blurred.add(node.output[0])

    def _is_a_wide_quantity(self, node: pb.NodeProto, result: str) -> bool:
        dtype, facts = self._dtype(result), walk.facts(node)
        is_wide = dtype is not None and dtype.kind == "int" and dtype.bits >= 32
        return is_wide and not facts.gives_integers and facts.action not in ("compares", "chooses")

    def _scales_exactly(self, node: pb.NodeProto) -> bool:
        """By a power of two. A tie is then a tie in any arithmetic, and ONNX says where it goes."""
        facts, scale = walk.facts(node), self._constants.get(walk.operand(node, 1))
        if not (facts.is_quantised and facts.is_conversion) or scale is None or external.is_external(scale):
            return False
        return bool((np.frexp(pb_files.from_proto(scale).numbers())[0] == 0.5).all())

    def _overlaps_exactly(self, node: pb.NodeProto) -> bool:
        """Boxes with whole corners that overlap by a threshold of few digits do so in any arithmetic."""
        if walk.facts(node).operand(0).role != "boxes":
            return False
        threshold = self._constants.get(walk.operand(node, 3))
        return threshold is None or not (pb_files.from_proto(threshold).numbers() * _THRESHOLD_STEPS % 1).any()

    def _blur_undefined(self, node: pb.NodeProto) -> bool:
        """ONNX does not say what a float becomes in an integer type that cannot hold it, so any result will do."""
        source, target = self._float_type(node.input[0]), self._dtype(node.output[0])
        if not source or not target or target.kind != "int" or self._build.opset < _FIRST_OPSET_WITH_WHERE:
            return False
        emit, constant, (least, most) = self._build.emit, self._build.constant, target.integer_range()
        value = emit("Cast", node.input[0], to=dtypes.FLOAT64.code)
        above, below = (
            emit(op, value, constant(float(edge), np.float64))
            for op, edge in (("Greater", least - 1), ("Less", most + 1))
        )
        anything = emit("Abs", self.noise.draws(value, constant(1.0), dtypes.FLOAT64))
        node.input[0] = emit("Where", emit("And", above, below), value, anything)
        return True

    def _add_near_equality(self, node: pb.NodeProto, epsilon: float) -> None:
        """Rounding makes near values equal, which noise never does."""
        emit, result = self._build.emit, node.output[0]
        left, right = (emit("Cast", name, to=dtypes.FLOAT64.code) for name in node.input)
        gap = emit("Abs", emit("Sub", left, right))
        reach = emit("Abs", emit("Mul", left, self.noise.draws(gap, self._build.constant(epsilon / 2), dtypes.FLOAT64)))
        node.output[0] = self._build.fresh()
        self._build.nodes.append(node)
        emit("Or", node.output[0], emit("Less", gap, reach))
        self._build.nodes[-1].output[0] = result

    def _is_whole(self, name: str) -> bool:
        dtype = self._dtype(name)
        return dtype is not None and not dtype.inexact

    def _guess_type(self, node: pb.NodeProto) -> None:
        """ONNX knows nothing of other domains' operators, nor then of what follows them."""
        result = node.output[0]
        is_known = self._types.element_type(result) or self._types.is_container(result)
        if is_known or self._chooses(node) or not arithmetic.keeps_float_type(node):
            return
        operands = [name for name, operand in walk.operands(node) if operand.is_passed] or node.input
        self._guessed[result] = next(filter(None, map(self._float_type, operands)), None)

    def _narrow_epsilon(self, node: pb.NodeProto) -> float:
        narrowing = self._narrowing
        if narrowing and narrowing.arithmetic == "operands" and self._dtype(walk.operand(node, 0)) != dtypes.FLOAT32:
            return 0.0
        return narrowing.epsilon if narrowing and (narrowing.nodes is None or node.name in narrowing.nodes) else 0.0

    def _add_noise(self, node: pb.NodeProto, narrow: float, rounds: bool, spares_wholes: bool) -> None:
        facts = walk.facts(node)
        terms = arithmetic.terms_of(node, self._types) if rounds else 0
        if facts.span == "products" and self._arithmetic(node, narrow) == "wide-products":
            terms = 1
        if narrow:
            terms = min(terms, _DEVICE_TERMS) if isinstance(terms, int) else _DEVICE_TERMS
        is_simple = not rounds or facts.is_basic or facts.action == "casts" or facts.span == "products"
        own = ONE_ROUNDING if is_simple else _FUNCTION
        slots = range(min(facts.erring_operands, len(node.input))) if rounds else range(0)
        size = (
            self._gains.size_for(node, terms)
            if isinstance(terms, Terms)
            else math.hypot(own, PER_ROOT_TERM * terms**0.5)
        )
        gain, names = (
            self._gains.cancellation(node)
            or self._gains.lost_terms(node, self._float_type(walk.operand(node, 0)), size),
            list(node.input),
        )
        key = self._tied.get(node.output[0], "")
        if narrow:
            self._round_operands(node, narrow)
        for slot in slots:
            is_new = terms or not (narrow or self.exposure_of([names[slot]]).rounded)
            if is_new and (dtype := self._float_type(names[slot])):
                epsilon = max(narrow, dtype.epsilon)
                is_whole = spares_wholes or (facts.is_basic and self._may_be_whole(names[slot]))
                # A recurrence's gates err beside 1 at every step, and only its input reaches every step from outside.
                amount = Amount(dtype, epsilon, size, is_whole, absolute=facts.span == "recurrence" and not slot)
                node.input[slot] = self.noise.add_to(node.input[slot], amount._replace(key=key and names[slot]))
        self._add_with_results(node, narrow, size, spares_wholes, arithmetic.has_absolute_error(node), gain, key)

    def _arithmetic(self, node: pb.NodeProto, narrow: float) -> NarrowArithmetic:
        if narrow and self._narrowing:
            return self._narrowing.arithmetic
        result = self._float_type(node.output[0])
        return self._own.halves if result and result.bits == 16 else "stepwise"

    def _add_roundings(self, node: pb.NodeProto, narrow: float, rounds: bool, spares_wholes: bool) -> None:
        """A device may put several calls, or a near relation, in an operator's place."""
        self._round_operands(node, narrow)
        facts, is_fused = walk.facts(node), self._arithmetic(node, narrow) != "by-call"
        if is_fused:
            times = 1.0 if facts.span in ("products", "recurrence") or facts.action == "casts" else _LEFT_BY_FUSION
        else:
            times = 3.0 if facts.takes_several_calls else 1.0
        absolute = float(not is_fused and arithmetic.is_approximated_on_devices(node))
        if facts.span == "recurrence":  # its gates' sums are rounded, and then cancel
            absolute = _OF_A_GATE / times
        elif not absolute and arithmetic.has_absolute_error(node):  # that of float32, in which the function is computed
            absolute = _FUNCTION * dtypes.FLOAT32.epsilon / (_TO_NEAREST * _LEFT_BY_FUSION * (narrow or _HALF_EPSILON))
        self._add_with_results(node, narrow, _TO_NEAREST * times * rounds, spares_wholes, absolute)

    def _round_operands(self, node: pb.NodeProto, narrow: float, slots: int | None = None) -> None:
        """Each value once. Weights get noise too: their error is alike at every position, so no mean evens it out."""
        is_of_singles = walk.facts(node).span == "products" and self._dtype(node.input[0]) == dtypes.FLOAT32
        has_weights = is_of_singles and walk.operand(node, 1) not in self._varying
        settings = arithmetic.settings_of(node)
        for slot, name in enumerate(node.input[:slots]):
            if name in settings or not (dtype := self._float_type(name)):
                continue
            if name not in self._narrowed:
                amount = Amount(dtype, max(narrow, dtype.epsilon), _TO_NEAREST, self._may_be_whole(name))
                amount = amount._replace(may_be_a_mask=walk.facts(node).span != "products")
                self._narrowed[name] = self.noise.add_to(name, amount)
            node.input[slot] = self._narrowed[name]
        for device in self._devices_in_8_bits(node) if has_weights else ():
            if device.is_asked(node):
                self._eight_bits.quantise_operands(node, device.is_symmetric)
                self._quantised.add(node.name)

    def _may_be_whole(self, name: str) -> bool:
        if name in self._varying:
            return name not in self._blurred
        return math.prod(size if isinstance(size, int) else 1 for size in self._types.dims(name) or ()) <= _FEW_ELEMENTS

    def _add_with_results(
        self,
        node: pb.NodeProto,
        narrow: float,
        size: float | str,
        spares_wholes: bool,
        absolute: float,
        gain: str = "",
        key: str = "",
    ) -> None:
        facts = walk.facts(node)
        made_from = list(node.input) if facts.is_basic else []
        beside = self._gains.formed_beside(node)
        self._build.nodes.append(node)
        for slot, name in enumerate(node.output):
            if not (dtype := self._float_type(name)):
                continue
            is_coarsest = self._narrowing is None or dtype.epsilon >= self._narrowing.epsilon
            if narrow or (dtype.bits == 16 and is_coarsest):
                self._narrowed[name] = name
            if size:
                node.output[slot] = self._build.fresh()
                amount = Amount(
                    dtype,
                    max(narrow, dtype.epsilon),
                    size,
                    spares_wholes,
                    absolute,
                    gain="" if slot else gain,
                    beside=beside,
                    may_be_a_mask=facts.span != "products",
                    frays_at_the_edges=facts.is_exponential and not narrow,
                    made_from=made_from,
                    key=key,
                )
                self.noise.add_to(node.output[slot], amount, name)
