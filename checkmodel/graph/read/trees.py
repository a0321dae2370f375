"""The splits of a tree ensemble, and the values that lead to each of its leaves."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np

from checkmodel.graph import walk
from checkmodel.tensors.protos import pb
from checkmodel.values.ports import Leaf

_MODES = ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")  # as TreeEnsemble numbers them
_MOST_LEAVES = 20_000

Read = Callable[[pb.TensorProto], list[Any]]


class Split(NamedTuple):
    column: int
    mode: str
    value: float
    yes: Hashable  # a key of another split, or else a leaf
    no: Hashable


def splits_of(node: pb.NodeProto, read: Read) -> dict[Hashable, Split]:
    def column(name: str) -> list[Any]:
        found = walk.attribute(node, f"nodes_{name}", walk.attribute(node, f"nodes_{name}_as_tensor", []))
        return found if isinstance(found, list) else read(found)

    if node.op_type == "TreeEnsemble":
        names = ("featureids", "modes", "splits", "truenodeids", "trueleafs", "falsenodeids", "falseleafs")
        return {
            key: Split(feature, _MODES[mode], value, None if yes_ends else yes, None if no_ends else no)
            for key, (feature, mode, value, yes, yes_ends, no, no_ends) in enumerate(
                zip(*map(column, names), strict=False)
            )
            if mode < len(_MODES)
        }
    names = ("treeids", "nodeids", "featureids", "modes", "values", "truenodeids", "falsenodeids")
    return {
        (tree, key): Split(
            feature, mode.decode(errors="replace").removeprefix("BRANCH_"), value, (tree, yes), (tree, no)
        )
        for tree, key, feature, mode, value, yes, no in zip(*map(column, names), strict=False)
        if mode != b"LEAF"
    }


def routes_missing_values(node: pb.NodeProto) -> bool:
    return any(walk.attribute(node, "nodes_missing_value_tracks_true", ()))


def leaves_of(splits: dict[Hashable, Split]) -> list[Leaf]:
    """Those that some value reaches."""
    children = {child for split in splits.values() for child in (split.yes, split.no)}
    pending: list[tuple[Hashable, Leaf]] = [(key, {}) for key in splits if key not in children]
    leaves: list[Leaf] = []
    seen = set()
    while pending and len(leaves) < _MOST_LEAVES:
        key, bounds = pending.pop()
        if key not in splits:
            leaves.append(bounds)
        elif key not in seen:  # a damaged tree may have a cycle
            seen.add(key)
            pending += _children(splits[key], bounds)
    return leaves


def _children(split: Split, bounds: Leaf) -> Iterator[tuple[Hashable, Leaf]]:
    with np.errstate(over="ignore"):
        at = np.float32(split.value)
    below, above = (float(np.nextafter(at, np.float32(way))) for way in (-math.inf, math.inf))
    value, everything = float(at), (-math.inf, math.inf)
    at_most, at_least = [(-math.inf, value), (above, math.inf)], [(value, math.inf), (-math.inf, below)]
    ranges = {
        "LEQ": at_most,
        "GT": at_most[::-1],
        "GTE": at_least,
        "LT": at_least[::-1],
        "EQ": [(value, value), everything],
        "NEQ": [everything, (value, value)],
    }.get(split.mode, [everything] * 2)
    low, high = bounds.get(split.column, everything)
    for child, (least, most) in zip((split.yes, split.no), ranges, strict=True):
        if max(low, least) <= min(high, most):
            yield child, {**bounds, split.column: (max(low, least), min(high, most))}
