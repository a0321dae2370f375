"""Nodes that add noise to a value. They read it from an input, so a run chooses its seed and its strength."""

from __future__ import annotations

import functools
import random
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from checkmodel.graph.rewrite.new_nodes import Builder
from checkmodel.graph.signature import tensor_type
from checkmodel.tensors import dtypes
from checkmodel.tensors.dtypes import DType
from checkmodel.tensors.magnitudes import LEAST_MASK
from checkmodel.tensors.protos import pb
from checkmodel.tensors.tensor import Tensor, Values

_NOISE, _PHASE = "checkmodel/noise", "checkmodel/phase"
_PERIOD = 4099  # a prime, so that the noise does not line up with a tensor's rows
_BESIDE_ONE = 2.0  # for a function that is accurate beside 1
_GRIDS = ((4.0, 4), (1024.0, 256))  # steps in 1, and by what factor their count must stay below the format's
_SINE_PEAK = 3.0  # a sine has no tails, so its peak stands in for them
STRONG, _LEAST_STRONG_DRAW = 4.0, 0.4
_FIRST_OPSET_THAT_SLICES = 10
# Beyond these a value is a mask's. Noise would push it over its type's edge, and 0 times infinity is NaN.
_LARGEST_NOISY = {"float16": 60000.0, "bfloat16": 1e38, "float32": 1e38}
_SINGLE = dtypes.FLOAT32.code


@functools.lru_cache(maxsize=64)  # every measurement asks for the same few, and nobody changes them
def noise_inputs(seed: int, strength: float) -> Values:
    """The jittered model's own inputs. A strength of 1 is honest rounding, and its sign flips all the noise."""
    draws = np.random.RandomState(seed).standard_normal(_PERIOD)
    if abs(strength) > STRONG:  # weak noise is often rounded away, so this has to move every element
        draws = np.copysign(np.maximum(np.abs(draws), _LEAST_STRONG_DRAW), draws)
    draws = draws * strength + 0.0  # no zero has a sign
    phase = np.array([1e4 + 997 * seed, _SINE_PEAK * strength])
    return {_NOISE: Tensor.from_numpy(draws.astype(np.float32)), _PHASE: Tensor.from_numpy(phase.astype(np.float32))}


class Amount(NamedTuple):
    """What one value gets."""

    dtype: DType
    epsilon: float
    size: float | str  # in epsilons: a number, or a value that the graph computes
    spares_wholes: bool = False
    absolute: float = 0.0  # how much of it is also added beside 1, whatever the value's size
    gain: str = ""  # a float32 value that scales the noise of each element
    beside: str = ""  # a value of the same shape, in whose size the result may have been formed
    may_be_a_mask: bool = True
    frays_at_the_edges: bool = False  # of float32's range, where it may be flushed to 0 or overflow early
    made_from: Sequence[str] = ()  # a value is spared only if these are whole too, and else has become so by rounding
    key: str = ""  # a value of the same shape. Where that has equal elements, they get equal noise


class NoiseSource:
    def __init__(self, graph: pb.GraphProto, build: Builder) -> None:
        """This gives the graph its inputs for noise."""
        self._build, self._places = build, random.Random(0)
        self.formats: set[DType] = set()
        graph.input.add(name=_NOISE, type=tensor_type(_SINGLE, [_PERIOD]))
        graph.input.add(name=_PHASE, type=tensor_type(_SINGLE, [2]))

    def add_to(self, value: str, kind: Amount, output: str = "") -> str:
        emit, constant = self._build.emit, self._build.constant
        self.formats.add(kind.dtype)
        work = kind.dtype if kind.dtype.bits >= 32 else dtypes.FLOAT32
        wide = value if work == kind.dtype else emit("Cast", value, to=work.code)
        size = (
            emit("Mul", kind.size, constant(kind.epsilon))
            if isinstance(kind.size, str)
            else constant(kind.size * kind.epsilon)
        )
        draws = self._keyed_draws(kind.key, size, work) if kind.key else self.draws(wide, size, work)
        if kind.gain:
            draws = emit("Mul", draws, emit("Cast", kind.gain, to=work.code))
        if kind.spares_wholes:
            sources = (name if work == kind.dtype else emit("Cast", name, to=work.code) for name in kind.made_from)
            marks = (self._may_round(name, work, kind.epsilon) for name in (wide, *sources))
            may_round = functools.reduce(functools.partial(emit, "Or"), marks)
            draws = emit("Mul", draws, emit("Cast", may_round, to=work.code))
        if frays := kind.frays_at_the_edges and kind.dtype == dtypes.FLOAT32:
            draws = emit("Mul", draws, self._edge_gain(wide))
        elif kind.may_be_a_mask and kind.dtype.name in _LARGEST_NOISY:
            is_clear = emit("Less", emit("Abs", wide), constant(_LARGEST_NOISY[kind.dtype.name]))
            draws = emit("Mul", draws, emit("Cast", is_clear, to=_SINGLE))
        # As a factor, it leaves an infinity what it is.
        factor = emit("Add", draws, constant(1.0, work.storage))
        result = emit("Mul", wide, emit("Relu", factor) if frays else factor)  # some run then flushes it to 0
        if kind.absolute:
            result = emit("Add", result, emit("Mul", draws, constant(_BESIDE_ONE * kind.absolute, work.storage)))
        if kind.beside and self._build.opset >= _FIRST_OPSET_THAT_SLICES:
            sizes = emit("Min", emit("Abs", emit("Cast", kind.beside, to=_SINGLE)), constant(LEAST_MASK))
            result = emit("Add", result, emit("Mul", draws, emit("Cast", sizes, to=work.code)))
        if work != kind.dtype:
            result = emit("Cast", result, to=kind.dtype.code)
        self._build.nodes[-1].output[0] = output or result
        return output or result

    def draws(self, like: str, size: str, work: DType) -> str:
        """Noise of the shape of `like`."""
        emit, constant = self._build.emit, self._build.constant
        if self._build.opset >= _FIRST_OPSET_THAT_SLICES:
            start = constant([self._places.randrange(_PERIOD)], np.int64)
            end = emit("Add", emit("Size", like), start)
            repeats = emit("Add", emit("Div", end, constant(_PERIOD, np.int64)), constant(1, np.int64))
            flat = emit("Slice", emit("Tile", emit("Mul", _NOISE, size), repeats), start, end)
            keep_zeros: dict[str, Any] = {"allowzero": 1} if self._build.opset >= 14 else {}
            draws = emit("Reshape", flat, emit("Shape", like), **keep_zeros)
        else:  # the sine of a large multiple of a number is as good as random
            frequency, strength = (emit("Gather", _PHASE, constant(at, np.int64)) for at in (0, 1))
            modest = emit("Clip", emit("Cast", like, to=_SINGLE), min=-1e9, max=1e9)
            angle = emit("Add", emit("Mul", modest, frequency), constant(self._places.random() * 6))
            draws = emit("Mul", emit("Sin", angle), emit("Mul", strength, size))
        return draws if work.code == _SINGLE else emit("Cast", draws, to=work.code)

    def strength(self) -> str:
        """That of the run, with its sign."""
        emit, constant = self._build.emit, self._build.constant
        return emit("Div", emit("Gather", _PHASE, constant(1, np.int64)), constant(_SINE_PEAK))

    def wave(self) -> str:
        """One number from -1 to 1, which goes by the run's seed alone."""
        emit, constant = self._build.emit, self._build.constant
        return emit("Sin", emit("Mul", emit("Gather", _PHASE, constant(0, np.int64)), constant(self._places.random())))

    def _keyed_draws(self, key: str, size: str, work: DType) -> str:
        """In float64, so that keys which differ in their last digit get unlike noise."""
        emit, constant, double = self._build.emit, self._build.constant, dtypes.FLOAT64
        frequency, strength = (emit("Gather", _PHASE, constant(at, np.int64)) for at in (0, 1))
        modest = emit("Max", emit("Min", emit("Cast", key, to=_SINGLE), constant(1e6)), constant(-1e6))
        spread = emit("Mul", emit("Cast", modest, to=double.code), constant(1e5, np.float64))
        angle = emit("Add", spread, constant(self._places.random(), np.float64))
        wave = emit("Sin", emit("Mul", angle, emit("Cast", frequency, to=double.code)))
        return emit("Cast", emit("Mul", emit("Cast", wave, to=_SINGLE), emit("Mul", strength, size)), to=work.code)

    def _edge_gain(self, value: str) -> str:
        """It makes the noise as large as the value, for the last powers of two at either end."""
        emit, constant, size = self._build.emit, self._build.constant, self._build.emit("Abs", value)
        at_edge = emit("Or", emit("Less", size, constant(2e-38)), emit("Greater", size, constant(1e38)))
        at_edge = emit("And", at_edge, emit("Less", size, constant(np.inf)))
        return emit("Add", emit("Mul", emit("Cast", at_edge, to=_SINGLE), constant(1e7)), constant(1.0))

    def _may_round(self, value: str, work: DType, epsilon: float) -> str:
        """False where an element takes far fewer digits than its format has, as a mask's or a count's does."""
        emit, constant = self._build.emit, self._build.constant
        marks = []
        for parts, spare in _GRIDS:
            steps = emit("Mul", value, constant(parts, work.storage))
            is_large = emit("Greater", emit("Abs", steps), constant(1 / (spare * epsilon), work.storage))
            marks.append(emit("Or", emit("Greater", steps, emit("Floor", steps)), is_large))
        return emit("And", *marks)
