"""What is guarded, and what compiled code did to memory that was not its own."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

Guards = Literal["inputs", "all"]  # which buffers lie between guard pages
Access = Literal["read", "write"]
Buffer = Literal["input", "output", "internal"]
Place = Literal["before", "inside", "after"]

_PLACES = {"before": "before the start of", "inside": "into", "after": "past the end of"}


@dataclass(frozen=True)
class MemoryFault:
    """An access out of bounds, or a write inside an input."""

    access: Access
    buffer: Buffer
    name: str | None  # of the input or output
    size: int  # in bytes, with an allocation's own padding
    place: Place
    distance: int  # how many bytes out it was seen to go

    @property
    def summary(self) -> str:
        """Without the figures, which change with the sizes of the inputs."""
        buffer = "an internal buffer" if self.buffer == "internal" else f"the {self.buffer} {self.name!r}"
        return f"a {self.access} {_PLACES[self.place]} {buffer}"
