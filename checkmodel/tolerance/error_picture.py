"""A histogram and a heat map of one output's errors, small enough to keep in a result."""

from __future__ import annotations

import math

import numpy as np

from checkmodel.tensors.dtypes import Array
from checkmodel.tensors.tensor import Tensor
from checkmodel.tolerance.elements import CHUNK, careful_gaps, integer_gaps, widened
from checkmodel.tolerance.limits import Limits
from checkmodel.values.results import Picture

_EDGES = np.array([0.0, *(10.0**power for power in range(-4, 5)), 1e300])
_MOST_ROWS, _MOST_COLUMNS = 16, 48
_HOTTEST = 1e9


def _ratios(tensor: Tensor, left: Array, right: Array, limits: Limits, start: int) -> Array:
    """Each element's error as a multiple of what it may have. Above 1 fails."""
    if tensor.dtype.kind == "string":
        return np.where(left != right, 2.0, 0.0)
    if not tensor.dtype.inexact:
        return np.asarray(integer_gaps(left, right) / (limits.tolerance.int_atol * (tensor.dtype.kind == "int") or 0.5))
    gap, magnitude, scale = careful_gaps(widened(tensor, left), widened(tensor, right))
    ratios = np.minimum(gap / scale / limits.of(start, magnitude / scale).allowed, 1e299)
    return np.where(np.isinf(gap), np.inf, np.where(gap == 0, 0.0, ratios))


def draw(reference: Tensor, test: Tensor, limits: Limits) -> Picture:
    """The map's columns are the last axis and its rows the others; a single row is wrapped."""
    columns = next((size for size in reversed(reference.shape) if size > 1), 1)
    if columns == reference.size > _MOST_COLUMNS:
        columns = _MOST_COLUMNS * math.ceil(columns / (_MOST_COLUMNS * _MOST_ROWS))
    rows = math.ceil(reference.size / columns)
    height, width = min(rows, _MOST_ROWS), min(columns, _MOST_COLUMNS)
    heat, histogram = np.zeros(height * width), np.zeros(len(_EDGES) + 1, np.int64)
    with np.errstate(all="ignore"):
        for number, (left, right) in enumerate(zip(reference.chunks(CHUNK), test.chunks(CHUNK), strict=True)):
            ratios = _ratios(reference, left, right, limits, number * CHUNK)
            histogram += np.bincount(np.searchsorted(_EDGES, ratios), minlength=len(histogram))
            row, column = np.divmod(np.arange(len(ratios)) + number * CHUNK, columns)
            np.maximum.at(heat, row * height // rows * width + column * width // columns, ratios)
    cells = np.minimum(heat, _HOTTEST).reshape(height, width).tolist()
    return Picture(histogram.tolist(), [[float(f"{cell:.3g}") for cell in line] for line in cells], rows, columns)
