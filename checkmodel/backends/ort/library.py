"""Which names an install of ONNX Runtime knows, from its binaries. It lists neither its keys nor its variables."""

from __future__ import annotations

import mmap
from pathlib import Path


def short_name(provider: str) -> str:
    return provider.lower().removesuffix("executionprovider")


def mentions(package: Path, name: str) -> bool:
    return any(file_mentions(path, name) for path in package.glob("capi/*onnxruntime*.so*"))


def file_mentions(path: Path, name: str) -> bool:
    with path.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as contents:
        return contents.find(name.encode(errors="replace") + b"\0") >= 0
