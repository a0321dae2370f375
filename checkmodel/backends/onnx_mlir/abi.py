"""onnx-mlir's C ABI, which has been stable since v0.4.0, for code in this process or under an emulator."""

from __future__ import annotations

import math
import os
import re
from typing import Any, Protocol

import numpy as np

from checkmodel.backends.changed_inputs import require_unchanged
from checkmodel.tensors import dtypes
from checkmodel.tensors.dtypes import Array
from checkmodel.tensors.tensor import Tensor, Value, Values, text_bytes
from checkmodel.values.errors import StageFailure

_TYPE_CODES = {
    **{"f32": 1, "ui8": 2, "i8": 3, "ui16": 4, "i16": 5, "i32": 6, "i64": 7, "string": 8},
    **{"i1": 9, "f16": 10, "f64": 11, "ui32": 12, "ui64": 13, "bf16": 16},
}
_LAST_SHARED_CODE = 19  # the ABI's codes from 20 up are not ONNX's
_LARGEST_RANK, _MOST_OUTPUTS = 64, 2**24
_ADDRESS, _SIZE = np.dtype(np.uint64), np.dtype(np.int64)
# A signature looks like JSON, but names are not escaped and some types are not quoted.
_PORT = re.compile(
    r'"type"\s*:\s*"?([^",\s]+)"?\s*,\s*"dims"\s*:\s*\[([^\]]*)\]'
    r'(?:\s*,\s*"name"\s*:\s*"(.*?)")?\s*\}(?=[\s}]*(?:,\s*\{|\]))',
    re.DOTALL,
)


class Code(Protocol):
    """A compiled model, loaded. Arrays are in this machine's byte order."""

    errno: int  # after the last call
    borrows_copies: bool  # if so, the worker cannot see what it does to an input

    def has(self, function: str) -> bool: ...

    def call(self, function: str, *arguments: int) -> int: ...

    def lend(self, array: Array, port: int | None = None) -> int:
        """An address at which the code finds the array, until `take_back`. An input has its position as `port`."""

    def take_back(self) -> None: ...

    def array_at(self, address: int, dtype: np.dtype[Any], size: int) -> Array: ...

    def text_at(self, address: int) -> bytes: ...


class Library:
    def __init__(self, code: Code) -> None:
        self._code, self._entry = code, "run_main_graph"
        if not code.has(self._entry):
            names = code.call("omQueryEntryPoints", 0)
            self._entry = code.text_at(int(code.array_at(names, _ADDRESS, 1)[0])).decode()
        self.signature = {"inputs": self._ports("input"), "outputs": self._ports("output")}
        self.output_addresses: dict[str, int] = {}  # of the last run

    def run(self, inputs: Values, output_names: list[str]) -> dict[str, Tensor]:
        code, names = self._code, output_names or [port["name"] for port in self.signature["outputs"]]
        self.output_addresses = {}
        lent = {name: self._lend_input(value, port) for port, (name, value) in enumerate(inputs.items())}
        tensors = np.array([self._wrap(*own) for own in lent.values()], _ADDRESS)
        arguments = code.call("omTensorListCreate", code.lend(tensors), len(inputs))
        if not (results := code.call(self._entry, arguments)):
            raise StageFailure(f"the compiled model returned no outputs: {os.strerror(code.errno)}")
        if (number := code.call("omTensorListGetSize", results)) > _MOST_OUTPUTS:
            raise StageFailure(f"the library returned a list of {number} outputs")
        outputs = {}
        for index in range(number):
            name = names[index] if index < len(names) else f"output_{index}"
            outputs[name] = self._copy(name, code.call("omTensorListGetOmtByIndex", results, index))
        for name, (given, address) in lent.items() if code.borrows_copies else ():
            if given.dtype.kind != "string":
                now = code.array_at(address, given.dtype.storage, given.size)
                require_unchanged(name, given, Tensor(given.dtype, given.shape, now))
        code.call("omTensorListDestroy", results)
        code.call("omTensorListDestroy", arguments)
        code.take_back()
        return outputs

    def _ports(self, role: str) -> list[dict[str, Any]]:
        address = self._code.call(f"om{role.title()}Signature", self._lend_text(self._entry))
        text = self._text(address).decode(errors="replace")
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

    def _lend_text(self, text: str) -> int:
        return self._code.lend(np.frombuffer(text_bytes(text) + b"\0", np.uint8))

    def _text(self, address: int) -> bytes:
        return self._code.text_at(address) if address else b""

    def _lend_input(self, value: Value, port: int) -> tuple[Tensor, int]:
        if not isinstance(value, Tensor) or value.dtype.code > _LAST_SHARED_CODE:
            raise StageFailure(f"the C ABI cannot pass {value!r:.60}", unsupported=True)
        data = value.stored()
        if value.dtype.kind == "string":
            data = np.array([self._lend_text(text) for text in data.flat], _ADDRESS)
        return value, self._code.lend(data, port)

    def _wrap(self, value: Tensor, address: int) -> int:
        """A tensor that borrows its data."""
        shape = self._code.lend(np.array(value.shape, _SIZE))
        return self._code.call("omTensorCreate", address, shape, len(value.shape), value.dtype.code)

    def _copy(self, name: str, tensor: int) -> Tensor:
        code = self._code
        kind, rank = code.call("omTensorGetDataType", tensor) & 0xFFFFFFFF, code.call("omTensorGetRank", tensor)
        if rank > _LARGEST_RANK:
            raise StageFailure(f"the library returned a tensor of rank {rank}")
        shape = tuple(code.array_at(code.call("omTensorGetShape", tensor), _SIZE, rank).tolist())
        if not 0 < kind <= _LAST_SHARED_CODE or min(shape, default=0) < 0:
            raise StageFailure(f"the library returned a tensor of type {kind} and shape {list(shape)}")
        dtype, size, address = dtypes.of_code(kind), math.prod(shape), code.call("omTensorGetDataPtr", tensor)
        self.output_addresses[name] = address
        if dtype.kind == "string":
            texts = [self._text(text) for text in code.array_at(address, _ADDRESS, size).tolist()]
            return Tensor.from_numpy(np.array(texts, object).reshape(shape))
        if dtype.kind == "bool":  # only the lowest bit of an i1 is defined
            return Tensor(dtype, shape, (code.array_at(address, np.dtype(np.uint8), size) & 1).astype(bool))
        return Tensor(dtype, shape, code.array_at(address, dtype.storage, size))
