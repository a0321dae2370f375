"""What PyTorch's users have in hand, as plain arrays. PyTorch is imported only by whoever gave them."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from checkmodel.tensors import dtypes
from checkmodel.tensors.dtypes import Array, DType


def loaded_torch() -> Any:
    """None unless it has been imported. A process that must not import it has None under its name."""
    return sys.modules.get("torch")


def is_torch_tensor(thing: Any) -> bool:
    return isinstance(thing, getattr(loaded_torch(), "Tensor", ()))


def from_torch(tensor: Any) -> tuple[DType | None, Array]:
    """A copy of its elements. With a type that NumPy lacks, that type and the bit patterns."""
    name = str(tensor.dtype).removeprefix("torch.")
    narrow = next((dtype for dtype in dtypes.ALL if dtype.ml_name == name and dtype.kind == "float"), None)
    dense = tensor.detach().to_dense().cpu()
    if narrow is None:
        return None, np.array(dense.numpy(force=True))
    bits = dense.view(getattr(loaded_torch(), f"int{narrow.bits}"))
    return narrow, np.array(bits.numpy()).view(narrow.storage)


def to_torch(dtype: DType, stored: Array) -> Any:
    """A copy, since a module may change its input in place."""
    torch = loaded_torch()
    if dtype.kind == "float" and dtype.ml_name:
        return torch.from_numpy(stored.view(f"int{dtype.bits}").copy()).view(getattr(torch, dtype.ml_name))
    return torch.from_numpy(stored.copy())


def is_cache(thing: Any) -> bool:
    """One of transformers' caches of keys and values."""
    return any(kind.__name__ == "Cache" and kind.__module__.startswith("transformers") for kind in type(thing).__mro__)


def cache_layers(cache: Any) -> list[list[Any]]:
    """Each layer's keys and values, and in a decoder with an encoder also those of its cross-attention."""
    return [[part for part in layer if is_torch_tensor(part) and part.dim()] for layer in cache]


def members(thing: Any) -> Any:
    """A cache as a list and a data class as a dict. Anything else stays as it is."""
    if is_cache(thing):
        return cache_layers(thing)
    if dataclasses.is_dataclass(thing) and not isinstance(thing, (Mapping, type)):
        return {entry.name: getattr(thing, entry.name) for entry in dataclasses.fields(thing)}
    return thing


def is_nest(thing: Any) -> bool:
    return isinstance(members(thing), (Mapping, list, tuple))


def leaves(thing: Any) -> Iterator[Any]:
    """In the order in which an exporter makes outputs of them. It makes none of None."""
    if is_nest(thing := members(thing)):
        for item in thing.values() if isinstance(thing, Mapping) else thing:
            yield from leaves(item)
    elif thing is not None:
        yield thing
