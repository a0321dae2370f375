"""A decoder's inputs for some new tokens, and which of its results belong to padding."""

from __future__ import annotations

import numpy as np

from checkmodel.checking.steps.layout import Decoder, Meaning
from checkmodel.inputs.recipe import element_type_of
from checkmodel.tensors.dtypes import Array
from checkmodel.tensors.tensor import Tensor, Value, Values
from checkmodel.values.ports import Port

_EMBEDDING_SCALE = 0.1


def feed(decoder: Decoder, ids: Array, mask: Array) -> Values:
    """`mask` marks the slots that hold a token, of the past and of these ids together."""
    tokens, width = decoder.tokens, (decoder.tokens.dims or ())[-1]
    if len(tokens.dims or ()) == 3:  # each id stands for a drawn embedding
        rows = [np.random.RandomState(own).standard_normal(width if isinstance(width, int) else 1) for own in ids.flat]
        ids = _EMBEDDING_SCALE * np.reshape(rows, (*ids.shape, -1))
    derived = {port.name: _derived(decoder, port, mask, ids.shape[1]) for port in decoder.derived}
    return {tokens.name: typed(tokens, ids), **derived}


def typed(port: Port, numbers: Array) -> Tensor:
    dtype = element_type_of(port)
    return Tensor(dtype, numbers.shape, dtype.encode(numbers))


def _derived(decoder: Decoder, port: Port, mask: Array, new: int) -> Tensor:
    (rows, total), meaning, dims = mask.shape, decoder.derived[port], port.dims or ()
    if decoder.mask and meaning == "mask":
        return typed(port, decoder.mask.made(mask, new))
    values: dict[Meaning, Array] = {
        "positions": np.maximum(mask.cumsum(1)[:, total - new :] - 1, 0),
        "slots": np.arange(total - new, total),
        "has past": np.array(total > new),
        "past length": np.array(total - new),
        "last slot": mask.sum(1) - 1,
        "length": np.array(total),
        "zeros": np.zeros((rows, new)),
    }
    numbers = values[meaning]
    extra = len(dims) - numbers.ndim if port.dims is not None else 0
    if extra < 0 or meaning == "last slot":
        return typed(port, numbers.reshape(-1, *[1] * (len(dims) - 1)) if dims else numbers.reshape(-1)[0, ...])
    leading = [size if isinstance(size, int) else 1 for size in dims[:extra]]
    return typed(port, np.broadcast_to(numbers, (*leading, *numbers.shape)).copy())


def _numbers(value: Value) -> Array:
    assert isinstance(value, Tensor)
    return value.numbers()


def adapted(inputs: Values, ours: Decoder, theirs: Decoder) -> Values:
    """For another export of the same decoder, which may not take the same masks and positions."""
    unwanted = {port.name for port in ours.derived} - {port.name for port in theirs.derived}
    if ours.mask and theirs.mask and ours.mask.form != theirs.mask.form:
        unwanted.add(ours.mask.port.name)
    values = {name: value for name, value in inputs.items() if name not in unwanted}
    if lacking := [port for port in theirs.derived if port.name not in values]:
        rows, new = _numbers(inputs[ours.tokens.name]).shape[:2]
        pasts = (own.shape[axis] for name, axis in ours.caches.items() if isinstance(own := inputs[name], Tensor))
        mask = live_slots(ours, inputs)
        mask = np.ones((rows, next(pasts, 0) + new), bool) if mask is None else mask
        values |= {port.name: _derived(theirs, port, mask, new) for port in lacking}
    return values


def live_slots(decoder: Decoder, inputs: Values) -> Array | None:
    """By row. None where nothing is padded."""
    if decoder.mask is None or not decoder.caches:
        return None
    mask: Array = decoder.mask.live(_numbers(inputs[decoder.mask.port.name]))
    return None if mask.all() else mask


def real_tokens(decoder: Decoder, inputs: Values) -> Array:
    """Marks the new tokens that are no padding."""
    rows, new = _numbers(inputs[decoder.tokens.name]).shape[:2]
    live = live_slots(decoder, inputs)
    # With padding on the right, a row's next token goes into its first free slot, and not into the last.
    if live is None or (decoder.pads_right and live.shape[1] > new):
        return np.ones((rows, new), bool)
    return live[:, -new:]


def last_positions(decoder: Decoder, inputs: Values) -> list[int]:
    """Of each row, counted from the end. They choose the next tokens."""
    return [-1 - int(row[::-1].argmax()) for row in real_tokens(decoder, inputs)]
