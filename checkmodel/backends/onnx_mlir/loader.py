"""Runs an onnx-mlir library in this process."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from checkmodel.backends.guards import POISON
from checkmodel.backends.onnx_mlir.abi import Library
from checkmodel.tensors.dtypes import Array
from checkmodel.tensors.tensor import Tensor, Values
from checkmodel.values.errors import StageFailure

_M_PERTURB = -6  # with this setting glibc fills fresh memory with a byte's complement, and that needs no C compiler


class _NativeCode:
    borrows_copies = False

    def __init__(self, path: str) -> None:
        os.environ["OM_CONSTANT_PATH"] = str(Path(path).parent)
        try:
            self._library = ctypes.CDLL(path, use_errno=True)
        except OSError as error:
            raise StageFailure(f"cannot load the compiled library: {error}") from None
        libc = ctypes.CDLL(None)
        self._flush, self._set_malloc = libc.fflush, getattr(libc, "mallopt", lambda *_: None)
        self._lent: list[Array] = []
        self.errno = 0

    def has(self, function: str) -> bool:
        return hasattr(self._library, function)

    def call(self, function: str, *arguments: int) -> int:
        if not self.has(function):
            raise StageFailure(f"the compiled library has no function {function}")
        native = getattr(self._library, function)
        native.restype = ctypes.c_uint64
        self._set_malloc(_M_PERTURB, POISON ^ 0xFF)
        ctypes.set_errno(0)
        result = int(native(*map(ctypes.c_uint64, arguments)))
        self.errno = ctypes.get_errno()
        self._set_malloc(_M_PERTURB, 0)
        self._flush(None)  # its own message about a failure may still be buffered
        return result

    def lend(self, array: Array, port: int | None = None) -> int:
        self._lent.append(np.require(array, requirements=["C", "A", "W"]))
        return int(self._lent[-1].ctypes.data)

    def take_back(self) -> None:
        self._lent.clear()

    def array_at(self, address: int, dtype: np.dtype[Any], size: int) -> Array:
        array = np.empty(size, dtype)
        ctypes.memmove(array.ctypes.data, address, array.nbytes)
        return array

    def text_at(self, address: int) -> bytes:
        return ctypes.string_at(address)


def describe(options: dict[str, Any]) -> dict[str, Any]:
    return Library(_NativeCode(options["library"])).signature


def load(options: dict[str, Any]) -> Callable[[Values], dict[str, Tensor]]:
    library = Library(_NativeCode(options["library"]))
    return lambda inputs: library.run(inputs, options["outputs"])
