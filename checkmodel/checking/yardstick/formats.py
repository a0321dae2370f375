"""The number formats that the sides compute in, where those are narrower than the reference model's types."""

from __future__ import annotations

from typing import NamedTuple, get_args

from checkmodel.backends.api import Backend
from checkmodel.checking.plan.backends import device_format_of
from checkmodel.checking.plan.setup import Setup
from checkmodel.checking.sides.function import weight_types
from checkmodel.graph.model import Model
from checkmodel.graph.read.computed_types import mentioned_types
from checkmodel.graph.rewrite.eight_bits import EightBits
from checkmodel.tensors import dtypes
from checkmodel.tolerance.unmeasured import smallest_of
from checkmodel.values.results import SideSummary
from checkmodel.values.terms import NarrowArithmetic

_STEP_OF_A_BYTE = 2.0**-7
_HALVES = (dtypes.FLOAT16, dtypes.BY_NAME["bfloat16"])


class NarrowFormat(NamedTuple):
    name: str
    epsilon: float
    smallest: float
    arithmetic: NarrowArithmetic
    device: str = ""  # if it is a device's, only the nodes that this took are computed in it
    outputs: frozenset[str] | None = None  # those that are computed in it, if not all may be
    eight_bits: tuple[EightBits, ...] = ()  # of each side's device that has them

    @property
    def quantises(self) -> bool:
        return any(own.asks_for for own in self.eight_bits)

    @property
    def usual_epsilon(self) -> float:
        """For where rounding is estimated, and not measured."""
        return max(self.epsilon, _STEP_OF_A_BYTE * self.quantises)


def only_simulates(backend: Backend | None) -> bool:
    """Then it differs by its number format alone, and runs no compiler's code that could be wrong."""
    return backend is not None and backend.simulated and not backend.emulated


def narrow_format(setup: Setup) -> NarrowFormat | None:
    stored = setup.backends.stored
    formats = [*map(device_format_of, setup.backends.by_role().values()), stored.device_format if stored else None]
    found = [NarrowFormat(own.name, own.epsilon, own.smallest, own.arithmetic, own.device) for own in formats if own]
    if converted := _converted(setup) or _of_golden(setup):
        both = [narrow._replace(device="", outputs=None, arithmetic="stepwise") for narrow in (*found, converted)]
        found = both if found else [converted]
    devices = (backend.describe_device() for backend in setup.backends.by_role().values())
    eight_bits = tuple(device.eight_bits for device in devices if device and device.eight_bits)
    eight_bits = (*_stored_eight_bits(stored), *eight_bits)
    return max(found, key=lambda narrow: narrow.epsilon)._replace(eight_bits=eight_bits) if found else None


def _stored_eight_bits(side: SideSummary | None) -> list[EightBits]:
    if not (side and side.device_format and side.accelerator and (names := set(side.accelerator.quantised))):
        return []
    kind = side.device_format.float_products
    return [EightBits(lambda node: node.name in names, kind == "symmetric") if kind else EightBits()]


def half_arithmetic(setup: Setup) -> NarrowArithmetic:
    """Of the side that rounds a model's own 16-bit nodes most. Stored outputs may have come from anywhere."""
    kinds = [backend.narrow_arithmetic for backend in setup.backends.by_role().values()]
    return min(kinds if setup.backends.reference else [*kinds, "wide-products"], key=get_args(NarrowArithmetic).index)


def mentions_halves(model: Model) -> bool:
    """Whether a 16-bit float type occurs in it."""
    return not _mentioned(model).isdisjoint(dtype.code for dtype in _HALVES)


def _mentioned(model: Model) -> set[int]:
    return set() if model.outline is None else mentioned_types(model.outline)


def _of_golden(setup: Setup) -> NarrowFormat | None:
    """A module that was made 16-bit after its export computes in that type."""
    names = weight_types(setup.case.golden) if callable(setup.case.golden) else ()
    for dtype in _HALVES:
        if dtype.name in names and dtype.code not in _mentioned(setup.model):
            return NarrowFormat(dtype.name, dtype.epsilon, smallest_of(dtype.name), "wide-products")
    return None


def _converted(setup: Setup) -> NarrowFormat | None:
    model, other = setup.model, setup.test_model
    if other is model or model.outline is None or other.outline is None:
        return None
    if not (mentions_halves(other) or dtypes.FLOAT64.code in _mentioned(model)):
        return None
    from checkmodel.graph.read.conversion import conversion

    if (found := conversion(model.proto, other.proto)) is None:
        return None
    dtype, arithmetic = found.dtype, setup.backends.test.narrow_arithmetic
    return NarrowFormat(dtype.name, dtype.epsilon, smallest_of(dtype.name), arithmetic, outputs=found.outputs)
