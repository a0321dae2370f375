"""Values that are laid out, and not only drawn: masks, places that differ, and boxes that overlap by a set share."""

from __future__ import annotations

import math

import numpy as np

from checkmodel.tensors.dtypes import Array
from checkmodel.values.ports import Shape, ValidValues

Random = np.random.RandomState
BOXES = 9  # that it takes to try an overlap at a threshold and on either side
_BOX_WIDTH, _BOX_HEIGHT, _BOX_PITCH = 128, 16, 160


def _rows(shape: Shape) -> tuple[int, int]:
    """How many there are, and their length. Axes of 1 at the end are there only to broadcast."""
    length = next((size for size in reversed(shape[1:]) if size > 1), shape[-1] if shape else 1)
    return math.prod(shape) // length, length


def right_padded(shape: Shape, has_full_row: bool, random: Random) -> Array:
    """The rows differ. Of several, one is full."""
    length, rows = (shape[-1] if shape else 1), math.prod(shape[:-1])
    full = [length] if rows > 1 or has_full_row else []
    kept = np.resize([*full, *(1 + random.permutation(max(1, length - 1)))], rows)
    return np.asarray(np.arange(length) < random.permutation(kept)[:, None]).reshape(-1)


def left_padded(shape: Shape, random: Random) -> Array:
    """In turn: padding on the left and a hole; a hole alone; padding on the left alone. No row hides everything."""
    rows, length = _rows(shape)
    places, kinds = np.arange(length), np.arange(rows)[:, None] % 3
    padding = random.randint(1, max(2, length // 2), (rows, 1)) * (kinds != 1)
    holes = np.where(kinds == 2, -1, random.randint(length // 2, max(length // 2 + 1, length - 1), (rows, 1)))
    return np.asarray(((places >= padding) & (places != holes)) | (places == length - 1)).reshape(-1)


def with_hidden_row(shape: Shape, is_inverted: bool, random: Random) -> Array:
    """The last row is all zeros and the first all ones, since in some masks it is the ones that hide."""
    mask = left_padded(shape, random).reshape(_rows(shape))
    mask[0] = not is_inverted
    mask[-1] = is_inverted
    return mask.reshape(-1)


def places(valid: ValidValues, shape: Shape, random: Random) -> Array:
    """Indices or coordinates from all over their table. They differ if they have to, as far as there is room."""
    sizes, total = np.array(sizes_of(valid, shape)), math.prod(shape)
    if valid.distinct_along is None:
        return np.asarray(random.randint(0, 2**62, (total // len(sizes), len(sizes))) % sizes).reshape(-1)
    wanted = total // len(sizes) if valid.are_coordinates else shape[valid.distinct_along]
    room = math.prod(map(int, sizes))
    order = np.resize(random.permutation(min(room, 4 * wanted)) * max(1, room // (4 * wanted)), wanted)
    if valid.are_coordinates:
        return np.stack(np.unravel_index(order, tuple(sizes)), -1).reshape(-1)
    starts = random.randint(0, room, (*np.delete(shape, valid.distinct_along), 1))
    return np.asarray(np.moveaxis((starts + order) % room, -1, valid.distinct_along)).reshape(-1)


def sizes_of(valid: ValidValues, shape: Shape) -> tuple[int, ...]:
    columns = shape[-1] if valid.are_coordinates and valid.distinct_along is not None else 1
    return valid.sizes or (int(valid.high or 0) + 1,) * columns


def from_the_end(valid: ValidValues, shape: Shape, random: Random) -> Array:
    """Most of them negative, with both ends of the table among those."""
    sizes = np.array(sizes_of(valid, shape))
    rows = places(valid, shape, random).reshape(-1, len(sizes))
    if valid.distinct_along is None and len(rows) > 1:
        rows[0], rows[-1] = sizes - 1, 0
    elif valid.distinct_along is None:
        rows[0] = sizes // 2 + sizes // 4  # not the first, which a build that clamps would get right
    is_negative = random.rand(*rows.shape) < 0.7
    is_negative[[0, -1]] = True
    return np.asarray(rows - sizes * is_negative).reshape(-1)


def boxes(valid: ValidValues, shape: Shape, in_pairs: bool) -> Array:
    """Far apart, or in pairs whose overlap is the threshold, and just above and below it. No corner is rounded."""
    count, at_edge = math.prod(shape[-2:-1]), (valid.edge or 0.0) * _BOX_WIDTH
    widths = np.array([math.floor(at_edge), math.floor(at_edge) + 1, math.ceil(at_edge) - 1]).clip(1, _BOX_WIDTH)
    numbers = np.arange(count)
    left = _BOX_PITCH * (numbers // 2 if in_pairs else numbers)
    width = np.where(numbers % 2 * in_pairs, widths[numbers // 2 % 3], _BOX_WIDTH)
    columns: list[Array | float]
    if valid.role == "centred boxes":
        columns = [left + width / 2, _BOX_HEIGHT / 2, width, _BOX_HEIGHT]
    else:
        columns = [0, left, _BOX_HEIGHT, left + width]
    return np.resize(np.stack(np.broadcast_arrays(*columns), -1), math.prod(shape)).astype(np.float64)


def scores(valid: ValidValues, shape: Shape, at_the_edge: bool) -> Array:
    """Falling along each row: all above the threshold, or else from just above it, with the third right on it."""
    edge, count = np.float32(valid.edge or 0.0), shape[-1] if shape else 1
    row = edge + np.linspace(0.5, 0.1, count)
    if at_the_edge:
        step = max(float(np.spacing(np.abs(edge))), 1e-9)
        row = np.resize([edge + 0.1, edge + step, edge, edge - step, *(edge - np.linspace(0.01, 0.1, count))], count)
    return np.resize(row, math.prod(shape)).astype(np.float64)


def untied(numbers: Array, random: Random) -> Array:
    """Each value stays only where it first stands."""
    nudges = random.uniform(0.01, 0.4, numbers.size)
    nudges[np.unique(numbers, return_index=True)[1]] = 0
    return np.asarray(numbers + nudges)
