"""A causal language model of transformers, called with the flat inputs of its export."""

from __future__ import annotations

import importlib
import inspect
from collections.abc import Callable
from typing import Any

from checkmodel.checking.steps.layout import Layout
from checkmodel.graph.read.state import words_of
from checkmodel.tensors import frameworks

_KEYWORDS = {"positions": "position_ids", "zeros": "token_type_ids"}
_STACKED_RANK = 5  # an older export has a layer's keys and values in one tensor


def is_causal_model(golden: Any) -> bool:
    kinds = type(golden).__mro__
    generates = any(kind.__name__ == "GenerationMixin" and kind.__module__.startswith("transformers") for kind in kinds)
    return generates and not golden.config.is_encoder_decoder


def _place(name: str) -> tuple[list[int], bool]:
    words = words_of(name)
    return [int(word) for word in words if word.isdigit()], not {"value", "values", "v"}.isdisjoint(words)


def with_flat_cache(model: Any, layout: Layout) -> Callable[[dict[str, Any]], dict[str, Any]]:
    """It keeps nothing between calls, so it gets back its own state as any other side does."""
    decoder, outputs = layout.decoder, sorted(layout.state, key=lambda name: _place(layout.state[name]))
    assert decoder
    # The keyword was renamed within version 5 of transformers.
    keyword = "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"

    def call(inputs: dict[str, Any]) -> dict[str, Any]:
        past = [inputs[layout.state[name]] for name in outputs]
        is_stacked = past[0].dim() == _STACKED_RANK
        layers = past if is_stacked else zip(past[::2], past[1::2], strict=True)
        cache = importlib.import_module("transformers").DynamicCache()
        for number, (keys, values) in enumerate(layers if past[0].numel() else ()):
            cache.update(keys, values, number)
        tokens = inputs[decoder.tokens.name]
        named = {_KEYWORDS[own]: inputs[port.name].long() for port, own in decoder.derived.items() if own in _KEYWORDS}
        if decoder.mask:
            named["attention_mask"] = decoder.mask.live(inputs[decoder.mask.port.name]).long()
        named |= {"inputs_embeds": tokens} if tokens.is_floating_point() else {"input_ids": tokens.long()}
        found = model(**named, **{keyword: cache}, use_cache=True, return_dict=True)
        made = [layer[:2] for layer in frameworks.cache_layers(cache)]
        present = map(frameworks.loaded_torch().stack, made) if is_stacked else (own for pair in made for own in pair)
        return {decoder.logits or "logits": found.logits, **dict(zip(outputs, present, strict=True))}

    return call
