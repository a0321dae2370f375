"""How values cross processes: a JSON manifest beside one file of raw little-endian elements.

.npy would lose bfloat16, pickle would run code, and the two ends may differ in byte order.
"""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from checkmodel.system.files import naming
from checkmodel.tensors import dtypes
from checkmodel.tensors.tensor import OpenFile, Stored, Tensor, Value, Values
from checkmodel.values.errors import UsageError

_MAX_RANK, _SHARED_TENSORS = 32, 4096


def write(manifest: Path, sets: Iterable[Values]) -> None:
    data = manifest.with_suffix(".bin")
    with naming(data), data.open("wb") as stream:
        # Sets may share a tensor, which is then written once.
        write_once = functools.lru_cache(_SHARED_TENSORS if isinstance(sets, list) else 0)(
            functools.partial(_write_tensor, stream=stream)
        )
        entries = [{name: _write_value(value, write_once) for name, value in values.items()} for values in sets]
    with naming(manifest):
        manifest.write_text(json.dumps(entries))


def _write_value(value: Value, write_tensor: Callable[[Tensor], Any]) -> Any:
    if value is None:
        return None
    if isinstance(value, list):
        return {"sequence": [_write_value(item, write_tensor) for item in value]}
    if isinstance(value, dict):
        return {"map": [[key, _write_value(item, write_tensor)] for key, item in value.items()]}
    return write_tensor(value)


def _write_tensor(value: Tensor, stream: BinaryIO) -> Any:
    entry: dict[str, Any] = {"type": value.dtype.name, "shape": list(value.shape)}
    if value.dtype.kind == "string":
        return {**entry, "strings": value.stored().reshape(-1).tolist()}
    entry["offset"] = stream.tell()
    stream.writelines(value.little_endian())
    return entry


def read(manifest: Path) -> list[Values]:
    try:
        data = OpenFile(manifest.with_suffix(".bin"))
        entries = json.loads(manifest.read_bytes())
        if not isinstance(entries, list):
            raise TypeError("not a list")
        return [{name: _read_value(entry, data) for name, entry in values.items()} for values in entries]
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError, FileNotFoundError) as error:
        raise UsageError(f"{manifest} is not a valid manifest of tensors: {error}") from None


def _read_value(entry: Any, data: OpenFile) -> Value:
    if entry is None:
        return None
    if "sequence" in entry:
        return [_read_value(item, data) for item in entry["sequence"]]
    if "map" in entry:
        return {key: _read_value(item, data) for key, item in entry["map"]}
    dtype, shape = dtypes.BY_NAME[entry["type"]], tuple(entry["shape"])
    if len(shape) > _MAX_RANK or not all(type(size) is int and 0 <= size < 2**48 for size in shape):
        raise ValueError(f"bad shape {shape}")
    if dtype.kind == "string":
        return Tensor.from_numpy(np.array(entry["strings"], dtype=object).reshape(shape))
    offset = entry["offset"]
    tensor = Tensor(dtype, shape, Stored.at(data, offset))
    if type(offset) is not int or not 0 <= offset <= data.size - tensor.nbytes:
        raise ValueError(f"{tensor} lies outside the data file")
    return tensor
