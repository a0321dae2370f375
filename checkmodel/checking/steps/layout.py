"""How a model lays out its state, and what the other inputs of a decoder mean."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from checkmodel.checking.steps.masks import Mask, hiding_value, mask_of
from checkmodel.graph import walk
from checkmodel.graph.model import Model
from checkmodel.graph.read.size_limits import table_rows
from checkmodel.graph.read.state import is_cache, state_of, words_of
from checkmodel.graph.read.usage import Usage
from checkmodel.tensors import dtypes
from checkmodel.tensors.growing import replaces_the_state
from checkmodel.tensors.tensor import Values
from checkmodel.values.case import Requirement, names_matching
from checkmodel.values.ports import Port, Signature

Meaning = Literal["mask", "positions", "slots", "has past", "past length", "last slot", "length", "zeros"]

_TOKENS = ("decoder_input_ids", "input_ids", "tokens", "token_ids", "ids", "idx", "inputs_embeds", "input_embeds")
_MEANINGS: dict[Meaning, str] = {
    "mask": "(attention_|attn_|causal_|key_padding_|padding_)?mask",
    "positions": "position_ids|positions?|pos",
    "slots": "cache_position|input_pos",
    "has past": "use_cache(_branch)?",
    "past length": "past_seq(uence)?_len(gth)?|offset|start_pos",
    "last slot": "seqlens_k",
    "length": "total_seq(uence)?_len(gth)?",
    "zeros": "token_type_ids",
}
_GROUPED = "com.microsoft.GroupQueryAttention"


@dataclass(frozen=True)
class Decoder:
    tokens: Port  # ids, or their embeddings
    derived: Mapping[Port, Meaning]  # the inputs that follow from the tokens so far
    mask: Mask | None
    caches: Mapping[str, int]  # the inputs that grow, each with its axis
    logits: str | None
    vocabulary: int | None
    pads_right: bool
    takes_one_token: bool

    @property
    def convention(self) -> object:
        """It is the same for two exports that take the same inputs."""
        return {port.name for port in self.derived}, self.mask and self.mask.form, self.pads_right

    def input_meaning(self, meaning: Meaning) -> Port | None:
        return next((port for port, own in self.derived.items() if own == meaning), None)

    def is_measured_by(self, requirements: Sequence[Requirement]) -> bool:
        """Whether one of them is on the logits."""
        return any(names_matching(own.output or "*", [self.logits]) for own in requirements if self.logits)


@dataclass(frozen=True)
class Layout:
    state: Mapping[str, str]  # each output that is fed back, with its input
    decoder: Decoder | None

    def hiding_with(self, hidden: float) -> Layout:
        """For steps that were made for another model's reading of the mask."""
        if not (self.decoder and self.decoder.mask):
            return self
        return replace(self, decoder=replace(self.decoder, mask=replace(self.decoder.mask, hidden=hidden)))

    def next_state(self, state: Values, outputs: Values) -> Values:
        made = ((fed, outputs[name]) for name, fed in self.state.items() if name in outputs)
        return state | {fed: value for fed, value in made if replaces_the_state(value)}


def layout_of(model: Model, signature: Signature, patterns: tuple[str, ...]) -> Layout | None:
    """`patterns` are those of --state."""
    state = state_of(model, signature, patterns)
    return Layout(state, _decoder(model, signature, state)) if state else None


def is_of_the_encoder(name: str) -> bool:
    return not {"encoder", "cross"}.isdisjoint(words_of(name))


def _decoder(model: Model, signature: Signature, state: Mapping[str, str]) -> Decoder | None:
    others = [port for port in signature.inputs if port.name not in state.values() and not port.containers]
    if (tokens := _token_port(others)) is None:
        return None
    usage = None if model.outline is None else Usage(model, {})
    derived = _meanings([port for port in others if port != tokens], tokens, usage)
    inputs, outputs = ({port.name: port for port in ports} for ports in (signature.inputs, signature.outputs))
    axes = {fed: _growing_axis(inputs[fed], outputs[name], tokens) for name, fed in state.items()}
    rows = table_rows(usage, tokens.name) if usage else None
    logits = _logits([port for port in signature.outputs if port.name not in state], tokens, rows)
    caches = {fed: axis for fed, axis in axes.items() if axis is not None}
    if not (caches or derived or (logits and tokens.name in _TOKENS)):
        return None
    width = logits.dims[-1] if logits and logits.dims else None
    # Such a decoder cannot make the encoder's cache, so it was exported for the steps after the first.
    is_for_later = any(is_cache(port.name) and is_of_the_encoder(port.name) for port in others)
    return Decoder(
        tokens,
        derived,
        next((mask_of(port, usage) for port, meaning in derived.items() if meaning == "mask"), None),
        caches,
        logits.name if logits else None,
        min((size for size in (rows, width) if isinstance(size, int)), default=None),
        pads_right=usage is not None and any(walk.operator(node) == _GROUPED for node in usage.nodes),
        takes_one_token=is_for_later or (tokens.dims or "BS")[1] == 1,
    )


def _meanings(ports: list[Port], tokens: Port, usage: Usage | None) -> dict[Port, Meaning]:
    """By their names. A mask of another name is known by its use, unless it may be an encoder's."""
    prefix = "decoder_" if tokens.name.startswith("decoder_") else ""
    named = {
        port: meaning
        for port in ports
        for meaning, names in _MEANINGS.items()
        if re.fullmatch(f"{prefix if meaning == 'mask' else f'(?:{prefix})?'}(?:{names})", port.name)
    }
    masks = [port for port, meaning in named.items() if meaning == "mask"]
    unknown = [port for port in ports if port not in named and len(port.dims or ()) >= 2]
    if usage and not (masks or prefix) and len(unknown) == 1 and not is_of_the_encoder(unknown[0].name):
        masks = [port for port in unknown if hiding_value(port, usage) is not None]
    meanings = {port: meaning for port, meaning in named.items() if meaning != "mask"}
    return meanings | {port: "mask" for port in masks[:1] if len(port.dims or "BT") >= 2}


def _token_port(ports: list[Port]) -> Port | None:
    def is_whole(port: Port) -> bool:
        return port.element_type in dtypes.BY_CODE and dtypes.of_code(port.element_type).kind == "int"

    fitting = {port.name: port for port in ports if len(port.dims or ()) == (2 if is_whole(port) else 3)}
    unknown = [
        port for port in fitting.values() if is_whole(port) and not re.search("|".join(_MEANINGS.values()), port.name)
    ]
    return next((fitting[name] for name in _TOKENS if name in fitting), unknown[0] if len(unknown) == 1 else None)


def _logits(ports: list[Port], tokens: Port, rows: int | None) -> Port | None:
    """By its name, or by a width near the table of embeddings, which may have been padded."""

    def scores_tokens(port: Port) -> bool:
        width = port.dims[-1] if port.dims else None
        if isinstance(width, int) and rows:
            return width == rows or ("logit" in port.name.lower() and 2 * width > rows)
        ends_with_positions = not isinstance(width, int) and width in (tokens.dims or ())[1:2] and width is not None
        return "logit" in port.name.lower() and not ends_with_positions

    found = [port for port in ports if scores_tokens(port) and len(port.dims or "BS") in (2, 3) and not port.containers]
    return next((port for port in found if "logit" in port.name.lower()), found[0] if found else None)


def _growing_axis(fed: Port, made: Port, tokens: Port) -> int | None:
    """Names of dimensions mislead, so they only choose among the open ones."""
    dims = fed.dims or ()
    if is_of_the_encoder(fed.name) or fed.containers:
        return None
    axes = [axis for axis, size in enumerate(dims) if not isinstance(size, int)]
    if named := [axis for axis in axes if "past" in str(dims[axis])]:
        return named[0]
    has_open_batch = not isinstance((tokens.dims or "B")[0], int)
    axes = axes[has_open_batch:] if is_cache(fed.name) else []
    changed = [axis for axis in axes if made.dims and made.dims[axis] != dims[axis]]
    return next(iter([*changed, *axes]), None)


def head_sizes(model: Model, signature: Signature) -> dict[str, int]:
    """By the name of the dimension. onnxruntime-genai leaves it open, and the width of the queries implies it."""
    last = ((port.dims[-1], port.name) for port in signature.inputs if port.dims and is_cache(port.name))
    caches = {symbol: name for symbol, name in last if isinstance(symbol, str)}
    if not caches or model.outline is None:
        return {}
    usage = Usage(model, {})
    return {symbol: size for symbol, name in caches.items() if (size := _head_size(usage, name))}


def _head_size(usage: Usage, cache: str) -> int | None:
    for node in usage.reading_nodes(cache):
        if walk.operator(node) == _GROUPED:
            is_packed = not walk.operand(node, 1)
            heads = walk.attribute(node, "num_heads", 1) + 2 * is_packed * walk.attribute(node, "kv_num_heads", 0)
            maker, declared = usage.maker(node.input[0]), usage.declared_dims(node.input[0]) or (None,)
            width = declared[-1] or (maker and walk.attribute(maker, "N"))
            width = width if isinstance(width, int) else usage.size(node.input[0], -1)
            return width and int(width // heads)
    return None
