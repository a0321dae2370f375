"""State that grows from step to step, as a decoder's cache does. Only its new part has to travel, or be compared."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from checkmodel.tensors.dtypes import Array
from checkmodel.tensors.tensor import Tensor, Value, Values, element_count


class Kept(NamedTuple):
    """So many places along an axis are as they were a step before."""

    axis: int
    length: int

    def old(self, tensor: Tensor) -> Array:
        return tensor.view()[(*[slice(None)] * self.axis, slice(self.length))]

    def new(self, tensor: Tensor) -> Tensor:
        part = tensor.view()[(*[slice(None)] * self.axis, slice(self.length, None))]
        return Tensor(tensor.dtype, part.shape, np.ascontiguousarray(part))


def kept_of(before: Value, after: Value) -> Kept | None:
    """Bit for bit. None unless it has grown along one axis."""
    if not (isinstance(before, Tensor) and isinstance(after, Tensor) and before.size and before.dtype == after.dtype):
        return None
    if len(before.shape) != len(after.shape) or after.dtype.kind not in ("float", "int", "bool"):
        return None
    axes = [axis for axis, size in enumerate(before.shape) if after.shape[axis] != size]
    if len(axes) != 1 or after.size < before.size:
        return None
    kept = Kept(axes[0], before.shape[axes[0]])
    bits = f"u{after.dtype.storage.itemsize}"
    ours, theirs = before.view(), kept.old(after)
    is_shared = ours.base is not None and ours.base is theirs.base and ours.strides == theirs.strides
    if is_shared and ours.ctypes.data == theirs.ctypes.data:
        return kept
    if not (differs := ours.view(bits) != theirs.view(bits)).any():
        return kept
    others = tuple(axis for axis in range(differs.ndim) if axis != kept.axis)
    return kept._replace(length=int(differs.any(others).argmax()))


def replaces_the_state(output: Value) -> bool:
    """A merged decoder returns an empty tensor for the encoder's cache, which it has left as it was."""
    return not isinstance(output, Tensor) or element_count(output) > 0


def shortened(outputs: Values, before: Values) -> Values:
    """Each tensor that has grown becomes a map of where its new part starts, and that part."""
    grown = {name: kept for name in before if (kept := kept_of(before[name], outputs.get(name)))}
    return {
        name: {"kept": Tensor.from_numpy(grown[name]), "new": grown[name].new(value)}
        if name in grown and isinstance(value, Tensor)
        else value
        for name, value in outputs.items()
    }


class Restorer:
    """The other end of `shortened`. It appends in place, so a step costs only what is new."""

    def __init__(self) -> None:
        self.latest: dict[str, Tensor] = {}
        self._rooms: dict[str, Array] = {}  # of which the latest are views

    def restored(self, outputs: Values, state: Sequence[str], is_latest: bool = True) -> Values:
        """`state` names the outputs that may be short. Without `is_latest`, nothing will build on them."""
        whole = dict(outputs)
        for name in (name for name in state if name in outputs):
            value, room = outputs[name], None
            if isinstance(value, dict) and name in self.latest:
                value, room = self._joined(name, value, is_latest)
            elif isinstance(value, Tensor):
                value = Tensor(value.dtype, value.shape, value.stored())  # its file need not stay open
            if is_latest and isinstance(value, Tensor) and replaces_the_state(value):
                self.latest[name] = value
                self._rooms[name] = value.view() if room is None else room
            whole[name] = value
        return whole

    def _joined(self, name: str, short: dict[int | str, Value], may_append: bool) -> tuple[Tensor, Array]:
        place, new, before, room = short["kept"], short["new"], self.latest[name], self._rooms[name]
        assert isinstance(place, Tensor) and isinstance(new, Tensor)
        kept = Kept(*place.stored().tolist())
        lead, length = [slice(None)] * kept.axis, kept.length + new.shape[kept.axis]
        shape = (*new.shape[: kept.axis], length, *new.shape[kept.axis + 1 :])
        # Earlier steps' tensors are views of the room too, and must stay as they are.
        if not may_append or kept.length < before.shape[kept.axis] or length > room.shape[kept.axis]:
            room = np.empty((*shape[: kept.axis], length + length // 2, *shape[kept.axis + 1 :]), room.dtype)
            room[(*lead, slice(kept.length))] = kept.old(before)
        room[(*lead, slice(kept.length, length))] = new.stored()
        return Tensor(new.dtype, shape, room[tuple(map(slice, shape))]), room
