"""Runs an onnx-mlir library through its C ABI, which has been stable since v0.4.0."""

from __future__ import annotations

import ctypes
import math
import os
import re
from collections.abc import Callable
from ctypes import POINTER, c_char_p, c_int, c_int64, c_void_p
from pathlib import Path
from typing import Any

import numpy as np

from checkmodel.tensors import dtypes
from checkmodel.tensors.tensor import Tensor, Value, Values, text_bytes
from checkmodel.values.errors import StageFailure

_FUNCTIONS: dict[str, tuple[Any, list[Any]]] = {
    "omQueryEntryPoints": (POINTER(c_char_p), [c_void_p]),
    "omInputSignature": (c_char_p, [c_char_p]),
    "omOutputSignature": (c_char_p, [c_char_p]),
    "omTensorCreate": (c_void_p, [c_void_p, POINTER(c_int64), c_int64, c_int]),
    "omTensorGetDataPtr": (c_void_p, [c_void_p]),
    "omTensorGetDataType": (c_int, [c_void_p]),
    "omTensorGetShape": (POINTER(c_int64), [c_void_p]),
    "omTensorGetRank": (c_int64, [c_void_p]),
    "omTensorListCreate": (c_void_p, [POINTER(c_void_p), c_int64]),
    "omTensorListGetSize": (c_int64, [c_void_p]),
    "omTensorListGetOmtByIndex": (c_void_p, [c_void_p, c_int64]),
    "omTensorListDestroy": (None, [c_void_p]),
}
_TYPE_CODES = {
    **{"f32": 1, "ui8": 2, "i8": 3, "ui16": 4, "i16": 5, "i32": 6, "i64": 7, "string": 8},
    **{"i1": 9, "f16": 10, "f64": 11, "ui32": 12, "ui64": 13, "bf16": 16},
}
_LAST_SHARED_CODE = 19  # the ABI's codes from 20 up are not ONNX's
# A signature looks like JSON, but names are not escaped and some types are not quoted.
_PORT = re.compile(
    r'"type"\s*:\s*"?([^",\s]+)"?\s*,\s*"dims"\s*:\s*\[([^\]]*)\]'
    r'(?:\s*,\s*"name"\s*:\s*"(.*?)")?\s*\}(?=[\s}]*(?:,\s*\{|\]))',
    re.DOTALL,
)


class _Library:
    def __init__(self, path: str) -> None:
        os.environ["OM_CONSTANT_PATH"] = str(Path(path).parent)
        try:
            self.calls = ctypes.CDLL(path, use_errno=True)
            for name, (result, arguments) in _FUNCTIONS.items():
                function = getattr(self.calls, name)
                function.restype, function.argtypes = result, arguments
        except (OSError, AttributeError) as error:
            raise StageFailure(f"cannot load the compiled library: {error}") from None
        self._entry_name = b"run_main_graph"
        if not hasattr(self.calls, "run_main_graph"):
            self._entry_name = self.calls.omQueryEntryPoints(None)[0]
        self.entry = getattr(self.calls, self._entry_name.decode())
        self.entry.restype, self.entry.argtypes = c_void_p, [c_void_p]

    def ports(self, role: str) -> list[dict[str, Any]]:
        function = self.calls.omInputSignature if role == "input" else self.calls.omOutputSignature
        text = (function(self._entry_name) or b"").decode(errors="replace")
        if re.search(r'\{\s*"seq"\s*:', text):
            raise StageFailure(f"the C ABI cannot pass a sequence as an {role}", unsupported=True)
        return [
            {
                "name": name or f"{role}_{position}",
                "type": _TYPE_CODES.get(kind, 0),
                "dims": [int(size) for size in dims.split(",") if size.strip()],
            }
            for position, (kind, dims, name) in enumerate(_PORT.findall(text))
        ]

    def wrap(self, value: Value, keep: list[Any]) -> int:
        """A tensor that borrows its data, which stays alive in `keep`."""
        if not isinstance(value, Tensor) or value.dtype.code > _LAST_SHARED_CODE:
            raise StageFailure(f"the C ABI cannot pass {value!r:.60}", unsupported=True)
        if value.dtype.kind == "string":
            texts = [text_bytes(text) for text in value.stored().flat]
            keep.append((c_char_p * max(len(texts), 1))(*texts))
            address = ctypes.addressof(keep[-1])
        else:
            keep.append(np.require(value.stored(), requirements=["C", "A", "W"]))
            address = keep[-1].ctypes.data
        shape = (c_int64 * max(len(value.shape), 1))(*value.shape)
        return int(self.calls.omTensorCreate(address, shape, len(value.shape), value.dtype.code))

    def copy(self, tensor: int) -> Tensor:
        code, address = self.calls.omTensorGetDataType(tensor), self.calls.omTensorGetDataPtr(tensor)
        shape = tuple(self.calls.omTensorGetShape(tensor)[: self.calls.omTensorGetRank(tensor)])
        if not 0 < code <= _LAST_SHARED_CODE or min(shape, default=0) < 0:
            raise StageFailure(f"the library returned a tensor of type {code} and shape {list(shape)}")
        dtype, size = dtypes.of_code(code), math.prod(shape)
        if dtype.kind == "string":
            texts = ctypes.cast(address, POINTER(c_char_p))[:size] if size else []
            return Tensor.from_numpy(np.array([text or b"" for text in texts], object).reshape(shape))
        data = np.empty(size, np.uint8 if dtype.kind == "bool" else dtype.storage)
        ctypes.memmove(data.ctypes.data, address, data.nbytes)
        # Only the lowest bit of an i1 is defined.
        return Tensor(dtype, shape, (data & 1).astype(bool) if dtype.kind == "bool" else data)


def describe(options: dict[str, Any]) -> dict[str, Any]:
    library = _Library(options["library"])
    return {"inputs": library.ports("input"), "outputs": library.ports("output")}


def load(options: dict[str, Any]) -> Callable[[Values], dict[str, Any]]:
    library = _Library(options["library"])
    library.ports("input")
    own_names = [port["name"] for port in library.ports("output")]
    names, calls = options["outputs"] or own_names, library.calls

    def run(inputs: Values) -> dict[str, Any]:
        keep: list[Any] = []
        tensors = (c_void_p * max(len(inputs), 1))(*(library.wrap(value, keep) for value in inputs.values()))
        arguments = calls.omTensorListCreate(tensors, len(inputs))
        ctypes.set_errno(0)
        results = library.entry(arguments)
        if not results:
            cause = os.strerror(ctypes.get_errno())
            ctypes.CDLL(None).fflush(None)  # its own message may still be buffered
            raise StageFailure(f"the compiled model returned no outputs: {cause}")
        outputs = {
            names[index] if index < len(names) else f"output_{index}": library.copy(
                calls.omTensorListGetOmtByIndex(results, index)
            )
            for index in range(calls.omTensorListGetSize(results))
        }
        calls.omTensorListDestroy(results)
        calls.omTensorListDestroy(arguments)
        return outputs

    return run
