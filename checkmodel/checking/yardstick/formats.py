"""The number formats that the sides compute in, where those are narrower than the reference model's types."""

from __future__ import annotations

from typing import NamedTuple, get_args

from checkmodel.backends import registry
from checkmodel.backends.api import Backend
from checkmodel.backends.device import TF32
from checkmodel.checking.plan.backends import device_format_of
from checkmodel.checking.plan.setup import Setup
from checkmodel.checking.sides.function import tf32_operators, weight_types
from checkmodel.graph import walk
from checkmodel.graph.arithmetic import FunctionError
from checkmodel.graph.model import Model
from checkmodel.graph.read.computed_types import mentioned_types
from checkmodel.graph.rewrite.eight_bits import EightBits
from checkmodel.graph.rewrite.noisy_model import OwnArithmetic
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
    operators: frozenset[str] | None = None  # where only operands are rounded, and not those of every product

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
        kind: NarrowArithmetic = "operands" if all(map(_rounds_only_operands, (*found, converted))) else "stepwise"
        both = [own._replace(device="", outputs=None, operators=None, arithmetic=kind) for own in (converted, *found)]
        found = both if found else [converted]
    devices = (backend.describe_device() for backend in setup.backends.by_role().values())
    eight_bits = tuple(device.eight_bits for device in devices if device and device.eight_bits)
    eight_bits = (*_stored_eight_bits(stored), *eight_bits)
    coarsest = max(found, key=lambda narrow: (narrow.epsilon, not _rounds_only_operands(narrow)), default=None)
    return coarsest and coarsest._replace(eight_bits=eight_bits)


def _rounds_only_operands(narrow: NarrowFormat) -> bool:
    return narrow.arithmetic == "operands"


def _stored_eight_bits(side: SideSummary | None) -> list[EightBits]:
    if not (side and side.device_format and side.accelerator and (names := set(side.accelerator.quantised))):
        return []
    kind = side.device_format.float_products
    return [EightBits(lambda node: node.name in names, kind == "symmetric") if kind else EightBits()]


def own_arithmetic(setup: Setup) -> OwnArithmetic:
    """Of the side that rounds most. Stored outputs may have come from anywhere."""
    kinds: list[NarrowArithmetic] = [] if setup.backends.reference else ["wide-products"]
    functions: dict[str, FunctionError] = {}
    for backend in _computing(setup):
        device = backend.describe_device()
        kinds.append((device and device.half_arithmetic) or backend.narrow_arithmetic)
        functions |= device.function_errors if device else {}
    return OwnArithmetic(min(kinds, key=get_args(NarrowArithmetic).index), functions)


def devices_with_liberties(setup: Setup) -> list[str]:
    """Those that compute in the model's own types otherwise than their backend does, each with how."""
    devices = filter(None, (backend.describe_device() for backend in _computing(setup)))
    return sorted(
        {f"{own.name} {own.half_arithmetic}" for own in devices if own.half_arithmetic or own.function_errors}
    )


def _computing(setup: Setup) -> list[Backend]:
    """The sides' backends, and that of a reference which was saved from a device."""
    backends, stored = list(setup.backends.by_role().values()), setup.backends.stored
    if stored and stored.device:
        backends += filter(None, [registry.create_if_usable(stored.backend, tuple(stored.flags), None, setup.model)])
    return backends


def mentions_halves(model: Model) -> bool:
    """Whether a 16-bit float type occurs in it."""
    return not _mentioned(model).isdisjoint(dtype.code for dtype in _HALVES)


def _mentioned(model: Model) -> set[int]:
    return set() if model.outline is None else mentioned_types(model.outline)


def _of_golden(setup: Setup) -> NarrowFormat | None:
    """A module that was made 16-bit after its export computes in that type, and one on a GPU may multiply in TF32."""
    if not callable(setup.case.golden):
        return None
    names, operators = weight_types(setup.case.golden), tf32_operators(setup.case.golden)
    for dtype in _HALVES:
        if dtype.name in names and dtype.code not in _mentioned(setup.model):
            return NarrowFormat(dtype.name, dtype.epsilon, smallest_of(dtype.name), "wide-products")
    nodes = walk.all_nodes(setup.model.outline) if operators and setup.model.outline is not None else ()
    if any(node.op_type in operators for node in nodes):
        return NarrowFormat(TF32.name, TF32.epsilon, TF32.smallest, "operands", operators=operators)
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
