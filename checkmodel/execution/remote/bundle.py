"""The code that another machine is sent: checkmodel's lower layers, and what they need to read a model."""

from __future__ import annotations

import functools
import hashlib
import io
import os
from collections.abc import Collection, Iterator
from importlib.util import find_spec
from pathlib import Path

LENT = "lent"  # the folder of the libraries for a machine without onnx
_PACKAGE = Path(__file__).parents[2]
_UPPER_LAYERS = ("cli", "hunt", "suite", "api", "report", "diagnose", "checking")


def _sources(folder: Path, place: str, without: Collection[str] = ()) -> Iterator[tuple[str, bytes]]:
    for entry in os.scandir(folder):
        if entry.is_dir() and entry.name not in ("__pycache__", *without):
            yield from _sources(Path(entry), f"{place}/{entry.name}")
        elif entry.name.endswith((".py", ".c", ".h", ".abi3.so")):
            yield f"{place}/{entry.name}", Path(entry).read_bytes()


def _folder_of(module: str) -> Path:
    spec = find_spec(module)
    assert spec and spec.origin
    return Path(spec.origin).parent


@functools.cache
def _files() -> list[tuple[str, bytes]]:
    files = dict(_sources(_PACKAGE, "checkmodel", _UPPER_LAYERS))
    # Where protobuf's native part does not load, as on another architecture, it works in pure Python.
    google = _folder_of("google.protobuf").parent
    for part in filter(Path.is_dir, (google / "protobuf", google / "_upb")):
        files.update(_sources(part, f"{LENT}/google/{part.name}"))
    files[f"{LENT}/google/__init__.py"] = b""
    files[f"{LENT}/onnx/__init__.py"] = (_folder_of("onnx") / "onnx_ml_pb2.py").read_bytes()
    return sorted(files.items())


def digest() -> str:
    found = hashlib.sha256()
    for name, contents in _files():
        found.update(f"{name} {len(contents)}".encode() + contents)
    return found.hexdigest()


def archive() -> bytes:
    import zipfile

    with zipfile.ZipFile(stream := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as zipped:
        for name, contents in _files():
            zipped.writestr(name, contents)
    return stream.getvalue()
