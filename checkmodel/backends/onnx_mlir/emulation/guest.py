"""A guest, under qemu-user or on this machine, as the host sees it. guest.c is the other end."""

from __future__ import annotations

import os
import re
import struct
import subprocess
import weakref
from io import FileIO
from pathlib import Path
from typing import Any, Literal, NamedTuple, NoReturn

import numpy as np

from checkmodel.backends import guards
from checkmodel.backends.onnx_mlir.emulation.call_log import CallLog
from checkmodel.nnpa.emulation import zdnn
from checkmodel.system.host import describe_exit
from checkmodel.tensors.dtypes import Array
from checkmodel.values.errors import StageFailure

_READ, _WRITE, _CALL, _RESUME, _FIND = range(5)
_RETURNED, _ASKS, _ILLEGAL = range(3)
_MARK = 0x636865636B6D646C
_COMMAND_WORDS, _MESSAGE_WORDS = 6, 16
_LARGEST_READ = 2**36
_DISASSEMBLED = re.compile(r"^ *[0-9a-f]+:\t((?:[0-9a-f]{2} )+) *\t(\S+)", re.MULTILINE)


class Image(NamedTuple):
    """A linked guest, and how to run it."""

    command: list[str]
    byte_order: Literal["<", ">"]
    functions: dict[str, int] | None = None  # their addresses, unless it loads a library and has to be asked
    nnpa_level: int = 0
    disassembler: str = ""


def _stop(process: subprocess.Popen[bytes], *pipes: FileIO) -> None:
    process.kill()
    process.wait()
    for pipe in pipes:
        pipe.close()


class Guest:
    """A `Code` for the ABI, and a `Memory` for zDNN. It stays in its worker's process group, so a deadline ends it."""

    borrows_copies = True

    def __init__(self, image: Image, watch: guards.Watch | None = None) -> None:
        self._image, self._program = image, Path(image.command[-1])
        self._functions = dict(image.functions or {})
        self._calls = {self._functions[name]: name for name in zdnn.SYMBOLS if name in self._functions}
        self._lent: list[int] = []
        self._serving = ""
        self.errno, self.call_log = 0, CallLog(image.nnpa_level)
        (its_commands, commands), (replies, its_replies) = os.pipe(), os.pipe()
        self._commands, self._replies = FileIO(commands, "w"), FileIO(replies)
        variables, descriptors = guards.surroundings(watch)
        with FileIO(its_commands), FileIO(its_replies, "w"):
            self._process = subprocess.Popen(
                [*image.command, str(its_commands), str(its_replies)],
                pass_fds=(its_commands, its_replies, *descriptors),
                env={**variables, "OM_CONSTANT_PATH": str(self._program.parent)},
            )
        self.stop = weakref.finalize(self, _stop, self._process, self._commands, self._replies)

    def has(self, function: str) -> bool:
        if self._image.functions is None and function not in self._functions:
            self._command(_FIND, len(name := function.encode() + b"\0"))
            self._send(name)
            self._functions[function] = self._await_result()
        return bool(self._functions.get(function))

    def call(self, function: str, *arguments: int) -> int:
        if not self.has(function):
            raise StageFailure(f"the compiled object has no function {function}")
        self._command(_CALL, self._functions[function], *arguments)
        return self._await_result()

    def _await_result(self) -> int:
        while True:
            mark, kind, *words = self._unpack(self._receive(8 * _MESSAGE_WORDS))
            if (mark, kind) == (_MARK, _RETURNED):
                self.errno = words[1]
                return words[0]
            if (mark, kind) == (_MARK, _ASKS) and words[0] in self._calls:
                self._answer(self._calls[words[0]], words[1], words[2:])
            elif (mark, kind) == (_MARK, _ILLEGAL):
                self._fail_at_instruction(words[0])
            else:
                raise StageFailure("the compiled model sent nonsense, so it has probably overwritten memory", "crash")

    def read(self, address: int, size: int) -> bytearray:
        if size > _LARGEST_READ:
            raise StageFailure(f"the compiled model claims to have a tensor of {size:,} bytes")
        self._command(_READ, address, size)
        return self._receive(size)

    def write(self, address: int, data: bytes | memoryview) -> None:
        self._command(_WRITE, address, len(data))
        self._send(data)

    def lend(self, array: Array, port: int | None = None) -> int:
        if port is None:
            self._lent.append(self.call("guest_allocate", array.nbytes))
        else:
            self._lent.append(self.call("guest_input", array.nbytes, array.itemsize, port))
        ordered = np.ascontiguousarray(array, array.dtype.newbyteorder(self._image.byte_order))
        self.write(self._lent[-1], ordered.reshape(-1).view(np.uint8).data)
        return self._lent[-1]

    def take_back(self) -> None:
        self.call("guard_check")
        while self._lent:
            self.call("guest_free", self._lent.pop())

    def array_at(self, address: int, dtype: np.dtype[Any], size: int) -> Array:
        data = self.read(address, size * dtype.itemsize)
        return np.frombuffer(data, dtype.newbyteorder(self._image.byte_order)).astype(dtype)

    def text_at(self, address: int) -> bytes:
        return bytes(self.read(address, self.call("guest_length", address)))

    def _answer(self, symbol: str, float_bits: int, arguments: list[int]) -> None:
        (number,) = struct.unpack("<f", struct.pack("<I", float_bits & 0xFFFFFFFF))
        self._serving = f" in {symbol}"
        self._command(_RESUME, self.call_log.answer(self, symbol, arguments, number) % 2**64)
        self._serving = ""

    def _unpack(self, data: bytearray) -> tuple[int, ...]:
        return struct.unpack(f"{self._image.byte_order}{len(data) // 8}Q", data)

    def _command(self, *words: int) -> None:
        filled = (*words, *[0] * (_COMMAND_WORDS - len(words)))
        self._send(struct.pack(f"{self._image.byte_order}{_COMMAND_WORDS}Q", *filled))

    def _send(self, data: bytes | memoryview) -> None:
        rest = memoryview(data)
        try:
            while rest:
                rest = rest[self._commands.write(rest) :]
        except BrokenPipeError:
            self._fail_as_ended()

    def _receive(self, size: int) -> bytearray:
        data = bytearray()
        while len(data) < size:  # it grows with what arrives, since the size may be nonsense
            data += self._replies.read(min(size - len(data), 2**20)) or self._fail_as_ended()
        return data

    def _fail_as_ended(self) -> NoReturn:
        raise StageFailure(f"the compiled model {describe_exit(self._process.wait())}{self._serving}", "crash")

    def _fail_at_instruction(self, address: int) -> NoReturn:
        """A compiler's own trap, or a jump into data, is a crash. Any other instruction is one that qemu lacks."""
        span = [f"--start-address={address}", f"--stop-address={address + 8}"]
        listing = subprocess.run([self._image.disassembler, "-d", *span, self._program], capture_output=True, text=True)
        found = _DISASSEMBLED.search(listing.stdout)
        if not found or (found[2].startswith(".") and found[1].startswith("00")):
            raise StageFailure("the compiled model ran into an illegal instruction", "crash")
        name = found[1].replace(" ", "") if found[2].startswith(".") else f"{found[2]} ({found[1].replace(' ', '')})"
        raise StageFailure(f"the instruction {name} is not emulated", unsupported=True)
