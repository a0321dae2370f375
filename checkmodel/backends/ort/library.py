"""Which names an install of ONNX Runtime knows, from its binaries. It lists neither its keys nor its variables."""

from __future__ import annotations

import mmap
from pathlib import Path


def mentions(package: Path, name: str) -> bool:
    for path in package.glob("capi/*onnxruntime*.so*"):
        with path.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as contents:
            if contents.find(name.encode(errors="replace") + b"\0") >= 0:
                return True
    return False
