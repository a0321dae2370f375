"""ONNX's protobuf classes without `import onnx`, which alone takes longer than a small check."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from google.protobuf.internal import api_implementation
from google.protobuf.message import DecodeError

__all__ = ["DecodeError", "pb"]


def _load() -> ModuleType:
    package = None if "onnx" in sys.modules else importlib.util.find_spec("onnx")
    # Only upb is known to hand back the same classes when onnx later loads the file again.
    if package and package.origin and api_implementation.Type() == "upb":
        path = Path(package.origin).with_name("onnx_ml_pb2.py")
        spec = importlib.util.spec_from_file_location("onnx.onnx_ml_pb2", path)
        if path.is_file() and spec and spec.loader:
            module = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
            return module
    return importlib.import_module("onnx")


if TYPE_CHECKING:
    import onnx as pb
else:
    pb = _load()
