"""What --inputs gives a decoder's steps: ids as their prompt, and the inputs that never change."""

from __future__ import annotations

import numpy as np

from checkmodel.checking.steps import feeds, prompts
from checkmodel.checking.steps.layout import Decoder
from checkmodel.checking.steps.masks import Mask
from checkmodel.checking.steps.menu import Menu, given_samples
from checkmodel.tensors.dtypes import Array
from checkmodel.tensors.tensor import Tensor, Values
from checkmodel.values.errors import UsageError

_ADVICE = "leave it out of --inputs, or check those inputs without steps"


def samples_for(menu: Menu, decoder: Decoder) -> list[Values]:
    plan, tokens, has_prompts = menu.plan, decoder.tokens.name, menu.plan.case.prompts is not None
    optional = {*menu.layout.state.values(), *(port.name for port in decoder.derived)}
    needs_ids = not has_prompts and len(optional) + 1 == len(plan.signature.inputs)
    if (data := given_samples(menu, optional | (set() if needs_ids else {tokens}))) is None:
        return []
    samples, source = [data.inputs(at) for at in range(len(data.data))], data.data.source
    if any(isinstance(past := own.get(name), Tensor) and past.size for own in samples for name in decoder.caches):
        raise UsageError(f"steps start on an empty past, and {source} holds one that is not")
    if has_prompts and tokens in samples[0]:
        raise UsageError(f"{source} holds {tokens}, so it excludes --prompts")
    if strays := [port.name for own in samples for port in decoder.derived if port.name in own and tokens not in own]:
        raise UsageError(f"{source} holds {strays[0]}, which steps work out from their tokens, and no {tokens}")
    return samples


def rows_of(sample: Values, decoder: Decoder) -> list[list[int]]:
    """Without their padding, which is then put on the side that the layout expects."""
    name = decoder.tokens.name
    if not (isinstance(ids := sample[name], Tensor) and ids.dtype.kind == "int" and ids.size):
        raise UsageError(f"steps take ids as their prompt, and the given {name} is {ids}")
    real = np.ones(ids.shape, bool)
    if decoder.mask and isinstance(mask := sample.get(decoder.mask.port.name), Tensor):
        if mask.shape != decoder.mask.made(real, ids.shape[1]).shape:
            raise UsageError(f"steps start on an empty past, where the given mask, {mask}, does not fit {name}, {ids}")
        real = _real_tokens(decoder.mask, mask.numbers(), ids.shape[1])
    _require_as_worked_out(sample, decoder, ids.numbers(), real)
    rows = [row[own].tolist() for row, own in zip(ids.numbers(), real, strict=True)]
    return [own.ids for own in prompts.encoded(rows, f"the given {name}", None, decoder.vocabulary)]


def _real_tokens(mask: Mask, given: Array, length: int) -> Array:
    real: Array = mask.live(given)[:, :length]
    if given.ndim > 2 and given.shape[-2] > 1:
        shape = (len(real), -1, length, given.shape[-1])
        seen, causal = (mask.seen(own).reshape(shape) for own in (given, mask.made(real, length)))
        # Exporters let padding see nothing, or everything. Tokens that see a part of it are a packed sequence.
        is_wrong = np.where(real[:, None], (seen != causal).any(-1), (seen & ~causal).any(-1) & ~seen.all(-1))
        if is_wrong.any():
            raise UsageError(f"steps take a causal mask, and the given {mask.port.name} is not one; {_ADVICE}")
    return real


def _require_as_worked_out(sample: Values, decoder: Decoder, ids: Array, real: Array) -> None:
    """Otherwise the steps would quietly run something else than was given."""
    worked_out = feeds.feed(decoder, ids, real)
    for port, meaning in decoder.derived.items():
        given, ours = sample.get(port.name), worked_out[port.name]
        if meaning == "mask" or not (isinstance(given, Tensor) and isinstance(ours, Tensor)):
            continue
        counts = real if ours.shape[-2:] == real.shape else True
        if given.shape != ours.shape or ((given.numbers() != ours.numbers()) & counts).any():
            raise UsageError(f"steps work out {port.name} for an empty past, and the given one differs; {_ADVICE}")
