"""How a decoder's mask says which slots hold a token."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from checkmodel.graph.read.hiding import hides
from checkmodel.graph.read.usage import Usage
from checkmodel.inputs.recipe import element_type_of
from checkmodel.inputs.trait_values import HIDING
from checkmodel.tensors.dtypes import Array
from checkmodel.values.ports import Port


@dataclass(frozen=True)
class Mask:
    port: Port
    hidden: float  # what stands for a slot that may not be seen. If that is 0, the others are 1, and otherwise 0

    @property
    def form(self) -> tuple[str, str, int]:
        """Two masks that are declared alike must mean the same. A model that reads one otherwise is at fault."""
        return self.port.name, element_type_of(self.port).kind, len(self.port.dims or "BT")

    def values(self, seen: Array) -> Array:
        return np.where(seen, float(not self.hidden), self.hidden)

    def seen(self, values: Any) -> Any:
        """It takes an array or a framework's tensor."""
        return values == 0 if self.hidden else values != 0

    def made(self, live: Array, new: int) -> Array:
        """`live` marks the slots of each row, of which the last `new` are this run's."""
        dims, (rows, total) = self.port.dims or (None, None), live.shape
        # One of a fixed width covers the slots that are still to come as well.
        width = max(total, dims[-1] if isinstance(dims[-1], int) else 0)
        seen = np.pad(live, ((0, 0), (0, width - total)))
        if len(dims) > 2:
            slots, queries = np.arange(width), np.arange(total - (1 if dims[-2] == 1 else new), total)[:, None]
            seen = (seen[:, None] & (slots <= queries)) | (slots == queries)  # padding sees itself, lest it be NaN
            heads = [size if isinstance(size, int) else 1 for size in dims[1:-2]]
            seen = np.broadcast_to(seen.reshape(rows, *[1] * len(heads), -1, width), (rows, *heads, *seen.shape[1:]))
        return self.values(seen)

    def live(self, values: Any) -> Any:
        """The slots that each row's last token sees."""
        return self.seen(values.reshape(len(values), -1, values.shape[-1])[:, -1])


def mask_of(port: Port, usage: Usage | None) -> Mask:
    hidden = hiding_value(port, usage) if usage else None
    if hidden is None:  # in PyTorch, true hides
        hidden = float(element_type_of(port).kind == "bool" and "padding" in port.name)
    return Mask(port, hidden)


def hiding_value(port: Port, usage: Usage) -> float | None:
    """None if the graph does not show that it is a mask."""
    dtype = element_type_of(port)
    values = (False, True) if dtype.kind == "bool" else (0.0, HIDING, 1.0) if dtype.inexact else (0.0, 1.0)
    return next((float(value) for value in values if hides(usage, port.name, value)), None)
