"""Noise for the products that a device computes in 8 bits."""

from __future__ import annotations

from checkmodel.graph import walk
from checkmodel.graph.read.value_types import Types
from checkmodel.graph.rewrite import eight_bits
from checkmodel.graph.rewrite.new_nodes import Builder
from checkmodel.graph.rewrite.noise_nodes import NoiseSource
from checkmodel.tensors import dtypes
from checkmodel.tensors.protos import pb

_STRETCH = 0.04  # enough to move all but the lowest levels by a step
_OF_AN_OFFSET, _OF_A_SUM, _OF_A_SCALED_SUM = 0.4, 0.25, 0.4  # standard deviations, in the float format's epsilons
_OF_A_STEP = 0.12  # a standard deviation
_SINGLE = dtypes.FLOAT32


class EightBitNoise:
    def __init__(self, build: Builder, noise: NoiseSource, types: Types, epsilon: float) -> None:
        """`epsilon` is that of the float format in which the device keeps scales and results."""
        self._build, self._noise, self._types, self._epsilon = build, noise, types, epsilon

    def quantise_operands(self, node: pb.NodeProto, is_symmetric: bool) -> None:
        """Each gets its real error on a grid that differs a little from run to run.

        Independent noise would miss that small values all become 0, and that equal values all err alike.
        """
        node.input[0] = self._with_error(node.input[0], is_symmetric)
        node.input[1] = self._with_error(node.input[1], is_symmetric=True)

    def _with_error(self, value: str, is_symmetric: bool) -> str:
        build, emit, constant = self._build, self._build.emit, self._build.constant
        stretch = emit("Add", emit("Mul", self._noise.wave(), constant(_STRETCH)), constant(1.0))
        step = eight_bits.step_of(build, value, is_symmetric)
        error = emit("Sub", eight_bits.on_the_grid(build, value, emit("Mul", step, stretch)), value)
        if not is_symmetric:  # the offset is taken out again by a term of its own, which is rounded too
            middle = emit("Add", *eight_bits.extremes(build, value))
            share = emit("Mul", self._noise.wave(), constant(_OF_AN_OFFSET * self._epsilon))
            error = emit("Add", error, emit("Mul", middle, share))
        # Errors that are alike in every run can cancel by chance, and one tipped level would then be an alarm.
        reach = emit("Min", emit("Abs", emit("Add", value, value)), step)
        scatter = emit("Mul", reach, self._noise.draws(value, constant(_OF_A_STEP), _SINGLE))
        return emit("Add", value, emit("Add", emit("Mul", error, self._noise.strength()), scatter))

    def requantise(self, quantiser: pb.NodeProto, results: list[str]) -> None:
        """The device rounds the scale before it uses it, which tips even values that its format holds exactly."""
        quantiser.output[0] = self._build.fresh()
        self._build.emit("QuantizeLinear", quantiser.input[0], *results[1:])
        self._build.nodes[-1].output[0] = results[0]

    def replace_integer_product(self, node: pb.NodeProto, is_dynamic: bool) -> None:
        """The float format holds whole numbers exactly only while they are small.

        After a dynamic quantisation, the device applies the scale before it rounds, so no sum is whole.
        """
        build, emit, constant = self._build, self._build.emit, self._build.constant
        is_scaled = walk.operator(node) == "QLinearMatMul"
        exact, size = eight_bits.integer_product(build, node, self._is_unsigned)
        if not is_scaled and is_dynamic:
            # Any one level may also tip, which moves a sum by its weight.
            weight = emit("ReduceMax", emit("Abs", emit("Cast", node.input[1], to=_SINGLE.code)), keepdims=0)
            size = emit("Add", size, emit("Mul", weight, constant(_OF_A_STEP / (_OF_A_SUM * self._epsilon))))
        elif not is_scaled:
            size = emit("Mul", size, emit("Cast", emit("Greater", size, constant(2 / self._epsilon)), to=_SINGLE.code))
        share = constant((_OF_A_SCALED_SUM if is_scaled else _OF_A_SUM) * self._epsilon)
        noisy = emit("Add", exact, emit("Mul", size, self._noise.draws(exact, share, _SINGLE)))
        result = dtypes.of_code(self._types.element_type(node.output[0]))
        least, most = (constant(float(edge)) for edge in result.integer_range())
        emit("Cast", emit("Min", emit("Max", eight_bits.nearest(build, noisy), least), most), to=result.code)
        build.nodes[-1].output[0] = node.output[0]

    def _is_unsigned(self, name: str) -> bool:
        return self._types.element_type(name) == pb.TensorProto.UINT8
