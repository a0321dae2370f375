"""A choice of sizes for the dimensions that the model and the user leave open."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from checkmodel.inputs.grammar import ShapeHints
from checkmodel.inputs.shapes import choose_shapes, is_batch, is_sum, with_hints
from checkmodel.tensors import dtypes
from checkmodel.values.ports import DimKey, Extent, Port, Shape

Sizes = Mapping[DimKey, int]


def dimension_name(key: DimKey) -> str:
    return key if isinstance(key, str) else f"{key[0]}[{key[1]}]"


@dataclass(frozen=True, eq=False)
class Sizing:
    ports: Sequence[Port]  # each has a rank
    hints: ShapeHints
    sizes: Sizes = field(default_factory=dict)  # a dimension that is not here gets its default
    sums: Mapping[DimKey, tuple[DimKey, ...]] = field(default_factory=dict)  # dimensions that follow from others

    @staticmethod
    def of(ports: Sequence[Port], hints: ShapeHints, shapes: Mapping[str, Shape]) -> Sizing:
        """The sizing that gives these shapes, as far as the hints allow."""
        empty = Sizing(ports, hints)
        sizes = {
            key: shapes[name][axis] for key, [(name, axis), *_] in empty.places.items() if axis < len(shapes[name])
        }
        own = {key: size for key, size in sizes.items() if not (isinstance(key, str) and is_sum(key))}
        # A name such as "past + 1" is followed, unless these shapes belie it.
        named = replace(empty, sizes=own)
        others = {key: size for key, size in sizes.items() if named.size_of(key) != size or key in hints.ranges}
        return empty.changed(own | others)

    @functools.cached_property
    def dims(self) -> dict[str, tuple[int | DimKey, ...]]:
        """Each input's shape, in sizes and open dimensions."""
        hinted = {port.name: with_hints(port, self.hints) for port in self.ports}
        pinned = {
            symbol: size
            for port in reversed(self.ports)
            for symbol, size in zip(port.dims or (), hinted[port.name], strict=False)
            if isinstance(symbol, str) and isinstance(size, int)
        } | self.hints.by_symbol
        return {
            name: tuple(
                (name, axis) if size is None else pinned.get(size, size) if isinstance(size, str) else size
                for axis, size in enumerate(sizes)
            )
            for name, sizes in hinted.items()
        }

    @functools.cached_property
    def places(self) -> dict[DimKey, list[tuple[str, int]]]:
        """Where each open dimension stands."""
        found: dict[DimKey, list[tuple[str, int]]] = {}
        for name, dims in self.dims.items():
            for axis, key in enumerate(dims):
                if not isinstance(key, int):
                    found.setdefault(key, []).append((name, axis))
        return found

    @functools.cached_property
    def shapes(self) -> dict[str, Shape]:
        sizes = {**self.sizes, **{key: sum(self.sizes[term] for term in terms) for key, terms in self.sums.items()}}
        demanded = {place: size for key, size in sizes.items() for place in self.places[key]}
        return choose_shapes(self.ports, self.hints, demanded)

    @functools.cached_property
    def elements(self) -> int:
        return sum(map(math.prod, self.shapes.values()))

    @property
    def nbytes(self) -> int:
        sizes = {port.name: dtypes.BY_CODE.get(port.element_type, dtypes.INT64).storage.itemsize for port in self.ports}
        return sum(math.prod(shape) * sizes[name] for name, shape in self.shapes.items())

    @property
    def free(self) -> list[DimKey]:
        return [key for key in self.sizes if key not in self.sums]

    @property
    def batches(self) -> list[DimKey]:
        def uses(key: DimKey) -> list[tuple[int, int]]:
            return [(axis, len(self.dims[name])) for name, axis in self.places[key]]

        return [key for key in self.free if is_batch(key if isinstance(key, str) else "", uses(key))]

    @property
    def lengths(self) -> list[DimKey]:
        batches = set(self.batches)
        return [key for key in self.free if key not in batches]

    def changed(self, sizes: Sizes) -> Sizing:
        """With these sizes, or the nearest that the user's ranges allow."""
        allowed = {}
        for key, size in sizes.items():
            low, high = self.hints.ranges.get(key, (size, size))
            allowed[key] = min(max(size, low), high)
        other = replace(self, sizes={**self.sizes, **allowed})
        vars(other).update(dims=self.dims, places=self.places)  # which no size changes
        return other

    def within(self, extents: Sequence[Extent]) -> Sizing:
        """With the least change that keeps the model's own bounds."""
        sizing = self
        for extent in extents:
            for keys in [extent.dims] if extent.dims else [(key,) for key in self.lengths]:
                for key in sorted(set(keys) & set(sizing.free), key=lambda key: (-self.sizes[key], str(key))):
                    total = sum(sizing.size_of(term) for term in keys)
                    wanted = max(extent.least, total if extent.most is None else min(total, extent.most))
                    if wanted == total:
                        break
                    sizing = sizing.changed({key: max(min(1, sizing.sizes[key]), sizing.sizes[key] + wanted - total)})
        return sizing

    def at_most(self, elements: int, floors: Sizes) -> Sizing:
        """The costliest dimensions are halved until the inputs are small enough, or all are down to their floors."""
        sizing = self
        while sizing.elements > elements:
            # Dimensions of one size stay alike, since they may have to be.
            sizes = sorted({sizing.sizes[key] for key in floors}, reverse=True)
            halvings = [
                sizing.changed(
                    {key: min(size, max(floors[key], size // 2 | 1)) for key in floors if sizing.sizes[key] == size}
                )
                for size in sizes
            ]
            smallest = min(halvings, key=lambda halved: halved.elements, default=sizing)
            if smallest.elements >= sizing.elements:
                break
            sizing = smallest
        return sizing

    def size_of(self, key: DimKey) -> int:
        name, axis = self.places[key][0]
        return self.shapes[name][axis]

    def __str__(self) -> str:
        return ", ".join(f"{dimension_name(key)}={self.size_of(key)}" for key in self.places)
