"""An accelerator that a side asks for."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from checkmodel.graph.arithmetic import FunctionError
from checkmodel.graph.model import Model
from checkmodel.graph.rewrite.eight_bits import EightBits
from checkmodel.tensors import dtypes
from checkmodel.tensors.protos import pb
from checkmodel.values.case import Flags
from checkmodel.values.errors import UsageError
from checkmodel.values.results import Accelerator, Notice
from checkmodel.values.terms import NarrowArithmetic

SaveFile = Callable[[str, str], Path]  # takes a file's name and text, and returns where it was saved


class NumberFormat(NamedTuple):
    """A format that is narrower than the model's own."""

    name: str
    worst_share: float = 0.05  # the largest error that it explains in one node, as a share of the node's output
    epsilon: float = 0.0  # the gap above 1. A `Device` fills it in for a format that is named as an ONNX float type
    largest: float = sys.float_info.max  # beyond these two magnitudes, a diagnosis blames the format's range
    smallest: float = 0.0
    saturates: bool = False  # whether an operand that is too large is clamped
    rounds_once: bool = False  # whether each call is known to compute in a wider format, and round only its result
    quantises: bool = False  # whether the flags also have it round some products' operands to 8 bits
    arithmetic: NarrowArithmetic | None = (
        None  # what is rounded to it, if not as the backend's `narrow_arithmetic` says
    )

    @property
    def title(self) -> str:
        return f"{self.name} with 8-bit products" if self.quantises else self.name


# NVIDIA's tensor cores multiply float32 values with the digits of float16, and sum the products in float32.
TF32 = NumberFormat("TF32", 0.02, 2.0**-10, largest=3.4028235e38, smallest=2.0**-126, arithmetic="operands")


def _with_epsilon(given: NumberFormat) -> NumberFormat:
    dtype = dtypes.BY_NAME.get(given.name.lower())
    epsilon = given.epsilon or (dtype.epsilon if dtype and dtype.kind == "float" else 0.0)
    if not 0 < epsilon < math.inf:
        raise UsageError(
            f"the backend's NumberFormat {given.name!r} needs an epsilon above 0: the gap between 1 and its next number"
        )
    return given._replace(epsilon=float(epsilon))


class Device:
    """A check in which the device gets no node is inconclusive.

    With a `number_format`, a diagnosis expects every node on it to be a little off, and ranks them.
    """

    needs_work = True  # False for a format that the backend chose unasked, which a model may never meet
    # Its documented limits. checkmodel draws no input set that goes beyond them.
    takes_empty, largest_size = True, sys.maxsize
    eight_bits: EightBits | None = None  # if it has products of bytes
    # Flags with which it keeps what it compiled for earlier models. A hunt uses them, and confirms each alarm without.
    warm_flags: Flags = ()
    has_own_kernels = False  # a library of them, beside its runtime's for the CPU, as a GPU's provider has
    hardware: str | None = None  # what it turned out to be, as its driver names it
    # How it computes in the model's own types: the 16-bit nodes, if not as its backend does, and each operator
    # that may be further off than on a processor.
    half_arithmetic: NarrowArithmetic | None = None
    function_errors: Mapping[str, FunctionError] = {}

    def __init__(self, name: str, number_format: NumberFormat | None = None) -> None:
        self.name, self.number_format = name, number_format

    @property
    def number_format(self) -> NumberFormat | None:
        """Its `epsilon` is always above 0."""
        return self._number_format

    @number_format.setter
    def number_format(self, given: NumberFormat | None) -> None:
        self._number_format = _with_epsilon(given) if given else None

    def keep_off(self, nodes: Sequence[pb.NodeProto], model: Model, save: SaveFile) -> Flags | None:
        """Flags that, added to the side's own, keep these nodes on the CPU. None if there is no way to."""
        return None

    def keep_unquantised(self, nodes: Sequence[pb.NodeProto], model: Model, save: SaveFile) -> Flags | None:
        """Likewise, flags that keep these products out of 8 bits."""
        return None

    def review(self, placed: Accelerator, model: Model) -> Iterable[Notice]:
        """Warnings, where what it has run is not what the flags ask for."""
        return ()

    def simulation(self) -> tuple[str, Flags] | None:
        """A backend and its flags that round as this device does, and quickly. A search tries its ideas there."""
        return None
