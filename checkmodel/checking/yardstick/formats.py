"""The number formats that the sides compute in, where those are narrower than the reference model's types."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from checkmodel.backends.api import Backend
from checkmodel.checking.plan.setup import Setup
from checkmodel.graph import arithmetic, walk
from checkmodel.graph.model import Model
from checkmodel.graph.read.computed_types import mentioned_types
from checkmodel.graph.read.value_types import Types
from checkmodel.tensors import dtypes
from checkmodel.tensors.dtypes import DType

_HALVES = (dtypes.FLOAT16, dtypes.BY_NAME["bfloat16"])


class NarrowFormat(NamedTuple):
    name: str
    epsilon: float
    on_device: bool = False
    rounds_once: bool = False


def only_simulates(backend: Backend | None) -> bool:
    """Then it differs by its number format alone, and runs no compiler's code that could be wrong."""
    return backend is not None and backend.simulated and not backend.emulated


def narrow_format(setup: Setup) -> NarrowFormat | None:
    found = []
    for backend in setup.backends.by_role().values():
        device = backend.describe_device()
        if device and (number_format := device.number_format):
            found.append(NarrowFormat(number_format.name, number_format.epsilon, True, number_format.rounds_once))
    if setup.test_model is not setup.model and (converted := _conversion(setup.model, setup.test_model)):
        found = [narrow._replace(on_device=False, rounds_once=False) for narrow in found]
        found.append(NarrowFormat(converted.name, converted.epsilon))
    return max(found, key=lambda narrow: narrow.epsilon, default=None)


def mentions_halves(model: Model) -> bool:
    """Whether a 16-bit float type occurs in it."""
    return not _mentioned(model).isdisjoint(dtype.code for dtype in _HALVES)


def _mentioned(model: Model) -> set[int]:
    return set() if model.outline is None else mentioned_types(model.outline)


def _conversion(model: Model, test_model: Model) -> DType | None:
    """The narrower type that the test model was converted to. One narrow node among many is a fault, not a format."""
    if model.outline is None or _mentioned(test_model) <= _mentioned(model):
        return None
    wide, narrow = _main_type(model), _main_type(test_model)
    return narrow if wide and narrow and narrow.epsilon > wide.epsilon else None


def _main_type(model: Model) -> DType | None:
    types = Types(model.proto)
    nodes = [node for node in walk.all_nodes(model.proto) if node.output and node.op_type != "Cast"]
    computing = [node for node in nodes if arithmetic.rounds(node, None, None)] or nodes
    results = (dtypes.BY_CODE.get(types.element_type(node.output[0])) for node in computing)
    counts = Counter(dtype for dtype in results if dtype and dtype.kind == "float")
    return max(counts, key=lambda dtype: (counts[dtype], dtype.bits), default=None)
