"""Giving a model's weights the target's byte order.

onnx-mlir writes a large constant as raw bytes in its own machine's order. Those go to a file, where they are swapped.
Swapping them inside the object would come too late: LLVM may already have folded the wrong bytes into the code.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, NoReturn

import numpy as np

from checkmodel.backends import mlir
from checkmodel.values.errors import StageFailure

# Each is added unless the user has set it.
FLAGS = ("--store-constants-to-file", "--constants-to-file-total-threshold=0", "--preserveLLVMIR")
_IN_FILE = re.compile(r'@"?om_external_constant_offset_([^\s"]+)"? = .*\bi64 (\d+)')
_RAW = re.compile(r'@"?(?!om[_.]|[_.0-9])([^\s"]+)"? = [\w ]*\[\d+ x i8\]')  # the others are texts of its own
_DECLARED = re.compile(r'krnl\.global.*?\bname = "([^"]+)".*-> memref<((?:\d+x)*)([^,>]+)')
_BITS = re.compile(r"(?:[su]?i|b?f)(\d+)\w*")
_CHUNK_BYTES = 2**24


class _Constant(NamedTuple):
    name: str
    element: str
    size: int  # in elements

    @property
    def width(self) -> int:
        if not (bits := _BITS.fullmatch("i64" if self.element == "index" else self.element)):
            _refuse(self.name, f"its elements are of the type {self.element}")
        return math.ceil(int(bits[1]) / 8)


def _refuse(name: str, cause: str) -> NoReturn:
    raise StageFailure(f"the constant {name} cannot be given the target's byte order: {cause}", unsupported=True)


def swap(base: Path, emit_declarations: Callable[[], Path]) -> None:
    """`base` is what the object was compiled to. Only the Krnl IR, from a second compile, has the constants' types."""
    file, llvm_ir = Path(f"{base}.constants.bin"), base.with_suffix(".ll")
    if not llvm_ir.is_file():
        raise StageFailure("onnx-mlir kept no LLVM IR, so the weights cannot be given the target's byte order")
    lines = [line[:1000] for line in mlir.line_starts(llvm_ir) if line.startswith("@")]
    offsets = {found[1]: int(found[2]) for found in map(_IN_FILE.match, lines) if found}
    raw = [found[1] for found in map(_RAW.match, lines) if found]
    if not (raw or offsets or file.exists()):
        return
    declared = _read_declarations(emit_declarations())
    for constant in (_find(symbol, declared) for symbol in raw):
        if constant.width > 1:
            _refuse(constant.name, "it is in the object file, and only those that --store-constants-to-file moves can")
    _swap_file(file, sorted((offset, _find(symbol, declared)) for symbol, offset in offsets.items()))


def _read_declarations(krnl_ir: Path) -> dict[str, _Constant]:
    return {
        found[1]: _Constant(found[1], found[3], math.prod(int(size) for size in found[2].split("x") if size))
        for found in map(_DECLARED.search, mlir.line_starts(krnl_ir))
        if found
    }


def _find(symbol: str, declared: dict[str, _Constant]) -> _Constant:
    """A symbol is a constant's name, perhaps followed by `_` and the model's tag."""
    name = symbol
    while name and name not in declared:
        name = name.rpartition("_")[0]
    return declared[name] if name else _refuse(symbol, "the compiler does not say what its type is")


def _swap_file(file: Path, constants: list[tuple[int, _Constant]]) -> None:
    """Every byte must be accounted for, as a constant's or as a zero between two."""
    size = file.stat().st_size if file.exists() else 0
    if size and (not constants or constants[0][0]):
        _refuse(f"at the start of {file.name}", "the compiler does not say what it is")
    ends = [*(offset for offset, _ in constants[1:]), size]
    for (start, constant), end in zip(constants, ends, strict=False):
        stop = start + constant.size * constant.width
        if not stop <= end <= size or np.fromfile(file, np.uint8, end - stop, offset=stop).any():
            _refuse(constant.name, f"its {stop - start} bytes are not what {file.name} holds at {start}")
        with file.open("r+b") as stream:
            for position in range(start, stop, _CHUNK_BYTES):
                stream.seek(position)
                elements = np.frombuffer(stream.read(min(_CHUNK_BYTES, stop - position)), f"u{constant.width}")
                stream.seek(position)
                stream.write(elements.byteswap().data)
