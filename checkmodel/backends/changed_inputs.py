"""A run must leave its inputs as they were: they are the caller's."""

from __future__ import annotations

import numpy as np

from checkmodel.tensors.tensor import Tensor
from checkmodel.values.errors import StageFailure
from checkmodel.values.memory import MemoryFault
from checkmodel.values.text import count


def require_unchanged(name: str, given: Tensor, now: Tensor) -> None:
    """Bit for bit, so a NaN is equal to itself."""
    if given.dtype.kind == "string":
        return
    first, changed, start, width = 0, 0, 0, given.dtype.storage.itemsize
    for before, after in zip(given.chunks(), now.chunks(), strict=True):
        if (differs := before.view(np.uint8) != after.view(np.uint8)).any():
            places = np.flatnonzero(differs.reshape(-1, width).any(axis=1))
            first, changed = first if changed else start + int(places[0]), changed + len(places)
        start += len(before)
    if changed:
        fault = MemoryFault("write", "input", name, given.nbytes, "inside", 0)
        index = [int(at) for at in np.unravel_index(first, given.shape)]
        extent = f"{changed:,} of {count(given.size, 'element')}, the first at {index}"
        raise StageFailure(f"{fault.summary}: the run changed {extent}", memory=fault)
