"""What a compiler's IR looked like as its passes ran."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from checkmodel.tensors.dtypes import Array
from checkmodel.tensors.tensor import Tensor


class Snapshot(NamedTuple):
    after: str  # the pass that made it; empty for the model as it was imported
    path: Path
    digest: str  # equal for IR that is the same, whichever install printed it


class Interpretation(NamedTuple):
    """What some IR computes by its own meaning, with no later pass and no runtime."""

    outputs: list[Tensor]  # in the model's order
    undefined: Sequence[Array] = ()  # for each, the elements that come from memory which holds nothing of its own
    cause: str = ""  # of those, as in "reads past the end of the input 'b'"
    is_out_of_bounds: bool = False  # whether that is the cause
    strays: Mapping[str, str] = {}  # under "read" and "write", such words for an access where it has no right to be


class Trace(NamedTuple):
    snapshots: list[Snapshot]  # in order. A pass that changes nothing has none
    failed_in: str | None = None  # the pass that was running when the compiler failed
