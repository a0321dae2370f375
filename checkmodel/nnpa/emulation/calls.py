"""One call of zDNN: where it was made, and what became of it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, Protocol

from checkmodel.nnpa.emulation import descriptors
from checkmodel.nnpa.emulation.descriptors import Descriptor
from checkmodel.nnpa.emulation.refusal import require

OK, RANGE_VIOLATION, CONVERT_FAILURE = 0, 0x20001, 0x100003  # the statuses of calls that write their result

Place = Literal["operand", "result"]
# onnx-mlir's layer over zDNN, which splits large tensors. Its releases up to v0.5.0 have the older one.
Wrapper = Literal["none", "older", "current"]


class Memory(Protocol):
    def read(self, address: int, size: int) -> bytearray: ...

    def write(self, address: int, data: bytes | memoryview) -> None: ...


@dataclass
class Call:
    memory: Memory
    level: int  # 16 or 17
    wrapper: Wrapper
    returned: int = OK
    out_of_range: Place | None = None  # where it first met a value that DLFloat16 cannot hold
    status_if_out_of_range: int = RANGE_VIOLATION
    left_undone: str = ""  # what it therefore did not compute
    aborts: bool = False  # whether the program then ends
    excess: str = ""  # how it is beyond NNPA's limits, if only some wrappers would split it

    def descriptor_at(self, address: int) -> Descriptor:
        return Descriptor.from_bytes(self.memory.read(address, descriptors.SIZE))

    def require_level(self, level: int) -> None:
        require(self.level >= level, f"it needs a z{level}, and the code is for z{self.level}")

    def leaves_the_range(self, place: Place) -> None:
        self.out_of_range = self.out_of_range or place
