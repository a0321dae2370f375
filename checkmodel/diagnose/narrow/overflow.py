"""Where a value first grows beyond float16, and whether that is what the check saw."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from checkmodel.diagnose.experiments.observations import Observation
from checkmodel.diagnose.experiments.runs import Experiments
from checkmodel.diagnose.kinds.classify import Judgement, distance
from checkmodel.diagnose.reduce.reach import outputs_given
from checkmodel.diagnose.reduce.recording import Recording, Unit
from checkmodel.graph import walk
from checkmodel.graph.model import Model
from checkmodel.tensors import dtypes
from checkmodel.tensors.dtypes import Array
from checkmodel.tensors.magnitudes import largest_size, typical_size
from checkmodel.tensors.tensor import Tensor, Value, Values, tensors_in

LARGEST, _SMALLEST, _SMALLEST_NORMAL = dtypes.LARGEST_FLOAT16, 2.0**-24, 2.0**-14
_NOTICEABLE = 0.01  # as a share of an output's size


def _floats(value: Value) -> Array:
    parts = (tensor.numbers().ravel() for tensor in tensors_in(value) if tensor.dtype.kind == "float")
    return np.concatenate([np.zeros(0), *parts])


class Range:
    """How one unit's values, as the float model has them, lie in the range of float16."""

    def __init__(self, recording: Recording, unit: Unit, part: Model, seen: Observation) -> None:
        """`part` is the unit in the float model, and `seen` what the narrow one made of it."""
        self._recording, self._unit, self._seen = recording, unit, seen
        self._hidden = {walk.facts(recording.trusted.nodes[index]).hides for index in unit.trusted}
        self._constants = {name: part.read(tensor) for name, tensor in walk.constant_tensors(part.proto.graph).items()}
        names = (info.name for info in part.proto.graph.input)
        self._operands = {name: recording.values[name] for name in names if name in recording.values}
        self._is_unbounded = any(result.max_abs == math.inf for result in seen.loose)

    def overflow(self) -> str | None:
        """What is too large, if that begins here."""
        if self._reads_an_overflow:
            return None
        return next(self._excesses(), None)

    def _excesses(self) -> Iterator[str]:
        for name, value in (self._operands | self._constants).items():
            if (size := largest_size(value, self._is_unbounded and name in self._constants)) > LARGEST:
                yield f"{name} holds {size:.3g}"
        for name in self._unit.outputs if self._is_unbounded else ():
            sound, narrow = _floats(self._recording.values[name]), _floats(self._seen.outputs.get(name))
            if sound.shape == narrow.shape:
                # A sum may pass the limit on its way, or by rounding. An infinity of the other sign is no overflow.
                is_due = np.isinf(narrow) & (sound * np.sign(narrow) > LARGEST / 2) & np.isfinite(sound)
                if is_due.any():
                    yield f"{name} reaches {np.abs(sound[is_due]).max():.3g}"
        for name, value in self._operands.items():
            sizes = np.abs(_floats(value))
            if self._is_unbounded and "sum" in self._hidden and sizes.sum() > LARGEST:
                yield f"the sum over {name} overflows"
            if "squares" in self._hidden and sizes.max(initial=0) ** 2 > LARGEST:
                yield f"the squares of {name} reach {sizes.max() ** 2:.3g}"

    @property
    def _reads_an_overflow(self) -> bool:
        computed = (value for name, value in self._operands.items() if name in self._recording.trusted.producer)
        return any(largest_size(value) > LARGEST for value in computed)

    @property
    def explains_error(self) -> bool:
        """Whether its operands are too large or too small for it to be right."""
        values = [*self._operands.values(), *self._constants.values()]
        results = [self._recording.values[name] for name in self._unit.outputs]
        sizes = np.abs(np.concatenate([np.zeros(0), *map(_floats, values)]))
        vanishes = self._is_unbounded and bool(((sizes > 0) & (sizes < _SMALLEST)).any())
        is_tiny = any(0 < largest_size(value) < _SMALLEST_NORMAL for value in [*self._operands.values(), *results])
        return self._reads_an_overflow or vanishes or is_tiny

    @property
    def has_tiny_constant(self) -> bool:
        """One that float16 holds to few digits or none, such as a normalisation's epsilon."""
        return any(0 < largest_size(value) < _SMALLEST_NORMAL for value in self._constants.values())


def judgement(what: str) -> Judgement:
    return Judgement("overflow", f"{what}, and float16 ends at {LARGEST:g}")


def matters(experiments: Experiments, recording: Recording, wrong: Values, whole: Observation) -> bool:
    """Whether these values spoil the outputs as the check saw. A mask that becomes infinite does not.

    A backend that computes in a wider format never meets the overflow, and then the check's error is far smaller.
    """
    sound, spoilt = recording.values, outputs_given(experiments, recording, wrong)
    if spoilt is None:
        return True
    for result in (result for result in whole.loose if not result.passed and result.name in spoilt):
        moved = distance(sound, spoilt, result.name)
        if _NOTICEABLE * typical_size(sound[result.name]) < moved <= 10 * (result.max_abs or 0):
            return True
    return False


def first_infinite(recording: Recording) -> list[str]:
    """In a float16 model: the values that are infinite, although all that they are computed from is finite."""

    def is_infinite(name: str) -> bool:
        value = recording.values.get(name)
        return isinstance(value, Tensor) and value.dtype == dtypes.FLOAT16 and not np.isfinite(value.numbers()).all()

    cutter = recording.trusted
    return [
        name
        for name, at in cutter.producer.items()
        if is_infinite(name) and not any(map(is_infinite, cutter.reads[at]))
    ]
