"""Weights that each model reads once. They show where a layer is, even after others were added or taken away."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from checkmodel.graph.align.flow import Flow
from checkmodel.tensors.tensor import values_digest

_MANY = 4  # distinct numbers among the first of a weight; fewer may be a setting, or be equal by chance
_FIRST = 256


class Landmarks:
    """Those whose order differs between the models have been moved, and show nothing."""

    def __init__(self, ours: Flow, theirs: Flow) -> None:
        our_readers, their_readers = _only_readers(ours), _only_readers(theirs)
        shared = [digest for digest in our_readers if digest in their_readers]
        self._ours = _Order(ours, [our_readers[digest] for digest in shared])
        self._theirs = _Order(theirs, [their_readers[digest] for digest in shared])
        crossed = {
            at: self._ours.before[our_readers[digest]] & self._theirs.after[their_readers[digest]]
            | self._ours.after[our_readers[digest]] & self._theirs.before[their_readers[digest]]
            for at, digest in enumerate(shared)
        }
        self._kept = (1 << len(shared)) - 1
        # One that has moved crosses all that it has passed, and those cross only it.
        while counts := {at: count for at, own in crossed.items() if (count := (own & self._kept).bit_count())}:
            most = max(counts.values())
            for at in (at for at, count in counts.items() if count == most):
                self._kept &= ~(1 << at)
                del crossed[at]

    def separate(self, theirs: str, ours: str) -> bool:
        """Whether one value is computed from a weight that the other has yet to meet."""
        first, second = self._theirs, self._ours
        return bool(self._kept & (first.met(theirs) & second.after[ours] | second.met(ours) & first.after[theirs]))


class _Order:
    """For each value, as bits: the landmarks that are read on the way to it, by its own node, and later."""

    def __init__(self, flow: Flow, readers: Sequence[str]) -> None:
        self.before: dict[str, int] = defaultdict(int)
        self._own: dict[str, int] = defaultdict(int)
        self.after: dict[str, int] = defaultdict(int)
        for at, name in enumerate(readers):
            self._own[name] |= 1 << at
        for name in flow.values:
            for operand in flow.operands(name):
                self.before[name] |= self.met(operand)
        for name in reversed(flow.values):
            for operand in flow.operands(name):
                self.after[operand] |= self.after[name] | self._own[name]

    def met(self, name: str) -> int:
        return self.before[name] | self._own[name]


def _only_readers(flow: Flow) -> dict[str, str]:
    """By a weight's digest, the value that is made with it."""
    readers: dict[str, list[str]] = defaultdict(list)
    for name, proto in flow.graph.tensors.items():
        tensor = flow.read(proto)
        if tensor.dtype.kind == "float" and len(np.unique(tensor.stored().reshape(-1)[:_FIRST])) >= _MANY:
            readers[values_digest([{"": tensor}])] += [
                next(filter(None, node.output), "") for node in flow.graph.reading_nodes(name)
            ]
    return {digest: names[0] for digest, names in readers.items() if len(names) == 1}
