"""Noise for the functions that a device may compute less exactly than a processor does."""

from __future__ import annotations

from checkmodel.graph.arithmetic import FunctionError
from checkmodel.graph.rewrite.new_nodes import Builder
from checkmodel.graph.rewrite.noise_nodes import STRONG, NoiseSource
from checkmodel.tensors import dtypes
from checkmodel.tensors.dtypes import DType

_SHARE_OF_THE_BOUND = 1 / 6  # the least noise. An allowance is at least eight times the noise
_FIRST_OPSET_WITH_WHERE = 9
_TINY, _HUGE = 1e-30, 1e30
_WHOLE_SWING = 2.0  # of a sine
_SINGLE = dtypes.FLOAT32


class FunctionNoise:
    def __init__(self, build: Builder, noise: NoiseSource) -> None:
        self._build, self._noise = build, noise

    def add_to(self, value: str, operand: str, dtype: DType, error: FunctionError, output: str) -> None:
        """An approximation is off alike for like operands, so some noise is shared, and no sum evens it out."""
        emit, constant, noise = self._build.emit, self._build.constant, self._noise
        result = emit("Cast", value, to=_SINGLE.code)
        size = emit("Min", emit("Add", emit("Abs", result), constant(_TINY)), constant(_HUGE))
        sign, strength = self._sign(result), noise.strength()
        shared = emit("Mul", emit("Add", noise.wave(), emit("Mul", noise.wave(), sign)), strength)
        draws = emit("Add", noise.draws(result, constant(1.0), _SINGLE), shared)
        # The real error may be the whole bound at every element, so none may be left out by chance.
        draws = emit("Mul", self._sign(draws), emit("Max", emit("Abs", draws), emit("Abs", strength)))
        bound = emit("Min", self._bound(operand, result, size, dtype, error), constant(_HUGE))
        result = emit("Add", result, emit("Mul", draws, emit("Mul", bound, constant(_SHARE_OF_THE_BOUND))))
        if error.may_lose_nan and self._build.opset >= _FIRST_OPSET_WITH_WHERE:
            # This is for steps, in which `open_model` is not run.
            # Only in the strong runs, which show what may break. In the gentle ones it would widen every allowance.
            is_strong = emit("Greater", emit("Abs", strength), constant(STRONG))
            anything = noise.draws(result, constant(1.0), _SINGLE)
            result = emit("Where", emit("And", emit("IsNaN", result), is_strong), anything, result)
        emit("Cast", result, to=dtype.code)
        self._build.nodes[-1].output[0] = output

    def _sign(self, value: str) -> str:
        """1 or -1, in any opset."""
        emit, constant = self._build.emit, self._build.constant
        is_negative = emit("Cast", emit("Less", value, constant(0.0)), to=_SINGLE.code)
        return emit("Sub", constant(1.0), emit("Add", is_negative, is_negative))

    def _bound(self, operand: str, result: str, size: str, dtype: DType, error: FunctionError) -> str:
        emit, constant = self._build.emit, self._build.constant
        absolute = constant(error.absolute if dtype == _SINGLE else error.absolute_in_halves)
        if error.operand_steps:
            reach = emit("Abs", emit("Cast", operand, to=_SINGLE.code))
            shift = emit("Mul", reach, constant(error.operand_steps * dtype.epsilon))
            absolute = emit("Add", absolute, emit("Min", shift, constant(_WHOLE_SWING)))
        relative = error.steps * dtype.epsilon if dtype == _SINGLE else min(error.steps, 5) * dtype.epsilon
        bound = emit("Add", emit("Mul", size, constant(relative)), absolute)
        if error.growth == "slope":
            return emit("Add", bound, emit("Mul", emit("Mul", size, absolute), emit("Add", size, constant(1.0))))
        if error.growth == "exponent":
            return emit("Mul", bound, emit("Add", emit("Abs", emit("Log", size)), constant(1.0)))
        if error.growth == "cancellation":
            return emit("Add", bound, emit("Mul", emit("Exp", emit("Mul", result, constant(-2.0))), constant(relative)))
        return bound
