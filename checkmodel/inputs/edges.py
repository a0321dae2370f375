"""Values at the edges: of a model's thresholds, of a tree's leaves, and of the number format."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from checkmodel.tensors import dtypes
from checkmodel.tensors.dtypes import Array, DType
from checkmodel.values.ports import Shape, Traits

_MOST_SPECIAL_ROWS = 64
_SUBNORMALS = {dtypes.FLOAT16: 2.0**-20, dtypes.FLOAT64: 1e-310}


def sets_needed(traits: Traits, shape: Shape) -> int:
    """How many sets of this shape it takes to try each leaf, threshold and word of an input."""
    if traits.leaves:
        return math.ceil(len(traits.leaves) / max(1, math.prod(shape[:-1])))
    return math.ceil(max(3 * len(traits.thresholds), len(traits.words)) / max(1, math.prod(shape)))


def at_thresholds(traits: Traits, dtype: DType, shape: Shape, part: int, random: np.random.RandomState) -> Array:
    """Each threshold, and the nearest value on either side. Then rows that lead to each leaf of a tree."""
    pool, size = _with_neighbours(np.array(traits.thresholds or [0], np.float64), dtype), math.prod(shape)
    numbers = pool[(part * size + np.arange(size)) % len(pool)]
    if dtype.inexact:  # once each has been tried, values further off show which side a build has taken
        later = numbers[len(pool) :]
        distances = np.maximum(np.abs(later), 1) * random.choice([0, 0.02, 0.5], later.size)
        later += random.standard_normal(later.size) * distances
    rows = random.permutation(numbers).reshape(-1, shape[-1] if shape else 1)
    for at, row in enumerate(rows if traits.leaves else ()):
        for column, (low, high) in traits.leaves[(part * len(rows) + at) % len(traits.leaves)].items():
            if column < len(row):
                row[column] = _between(low, high, dtype, random)
    return rows.reshape(-1)


def _with_neighbours(thresholds: Array, dtype: DType) -> Array:
    if not dtype.inexact:
        return np.asarray(np.round(thresholds)[:, None] + [0, -1, 1]).reshape(-1)
    at = thresholds.astype(np.float32 if dtype.ml_name else dtype.storage)
    step = np.abs(at * dtype.epsilon if dtype.ml_name else np.spacing(at))
    step = np.where(at == 0, 1e-3, step)  # beside zero lie the subnormals, which are drawn only on request
    return np.stack([at, at - step, at + step], 1).astype(np.float64).reshape(-1)


def _between(low: float, high: float, dtype: DType, random: np.random.RandomState) -> float:
    """Often on the very edge, where `<` and `<=` part."""
    ends = [end for end in (low, high) if math.isfinite(end)] or [0.0]
    low = low if math.isfinite(low) else ends[0] - max(1, abs(ends[0]))
    high = high if math.isfinite(high) else ends[0] + max(1, abs(ends[0]))
    value = float(ends[random.randint(len(ends))] if random.randint(2) else random.uniform(low, high))
    return value if dtype.inexact else min(max(round(value), math.ceil(low)), math.floor(high))


def tiny_values(dtype: DType) -> list[float]:
    subnormal = _SUBNORMALS.get(dtype, 1e-39)
    return [-0.0, subnormal, -subnormal, 0.0]


def scatter(numbers: Array, shape: Shape, values: Sequence[float], share: float, random: np.random.RandomState) -> None:
    """One NaN can spoil all that is computed from its sample, so the first of several samples is left alone."""
    clean = numbers.size // shape[0] if len(shape) > 1 and shape[0] > 1 else 0
    room, width = numbers.size - clean, shape[-1] if shape else 1
    anywhere = random.choice(room, math.ceil(room * share), replace=False)
    # What becomes of such a value often depends on its place in a row.
    rows = np.arange(min(room // width, _MOST_SPECIAL_ROWS))
    places = clean + np.union1d(anywhere, rows * width + (rows + random.randint(width)) % width)
    numbers[places] = np.resize(random.permutation(values), len(places))
