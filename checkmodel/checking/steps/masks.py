"""How a decoder's mask says which slots hold a token."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from checkmodel.graph.read import idioms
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
    def form(self) -> tuple[float, int]:
        return self.hidden, len(self.port.dims or "BT")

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
        return np.where(seen, float(not self.hidden), self.hidden)

    def live(self, values: Any) -> Any:
        """The slots that each row's last token sees. It takes an array or a framework's tensor."""
        last = values.reshape(len(values), -1, values.shape[-1])[:, -1]
        return last == 0 if self.hidden else last != 0


def mask_of(port: Port, usage: Usage | None) -> Mask:
    dtype = element_type_of(port)
    if usage and dtype.inexact and idioms.is_added_to_scores(usage, port.name):
        return Mask(port, HIDING)
    is_inverted = next(_hiding_choices(port, usage), None) if usage else None
    if is_inverted is None:
        is_inverted = dtype.kind == "bool" and "padding" in port.name  # as in PyTorch
    return Mask(port, float(is_inverted))


def _hiding_choices(port: Port, usage: Usage) -> Iterator[bool]:
    """For each Where that hides by it, whether it does so where the mask is true."""
    for node, slot, *_ in usage.reached_by(port.name):
        sentinels = [idioms.is_sentinel(usage, name) for name in node.input[1:]]
        if node.op_type == "Where" and slot == 0 and any(sentinels):
            yield sentinels[0]


def acts_as_a_mask(port: Port, usage: Usage) -> bool:
    if element_type_of(port).inexact:
        return idioms.is_added_to_scores(usage, port.name) or port.name in idioms.scaled_masks(usage)
    return port.name in usage.upstream(idioms.masking_values(usage))
