"""onnx's C++ extension on its own. `import onnx` takes a second, nearly all of it for ml_dtypes."""

from __future__ import annotations

import functools
import importlib
import importlib.machinery
import importlib.util
import sys
import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any

from checkmodel.tensors.protos import pb

_NAME = "onnx.onnx_cpp2py_export"
_lock = threading.Lock()
_borrowed: list[Callable[[bytes], bytes]] = []


class _HandOver:
    """Gives a later `import onnx` the extension that is already loaded, since it cannot be initialised twice.

    Leaving it in `sys.modules` would not do: only an import makes it an attribute of its package.
    """

    def __init__(self, module: ModuleType) -> None:
        self._module = module

    def find_spec(self, name: str, *_: object) -> importlib.machinery.ModuleSpec | None:
        loader: Any = self
        return importlib.machinery.ModuleSpec(name, loader, origin=self._module.__file__) if name == _NAME else None

    def create_module(self, _: object) -> ModuleType:
        return self._module

    def exec_module(self, _: object) -> None:
        sys.meta_path.remove(self)


def _extension() -> Any:
    with _lock:
        return _load()


@functools.cache
def _load() -> ModuleType:
    package = None if "onnx" in sys.modules else importlib.util.find_spec("onnx")
    spec = package and importlib.machinery.PathFinder.find_spec(_NAME, package.submodule_search_locations)
    if not spec or not spec.loader:
        return importlib.import_module(_NAME)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    sys.modules.pop(_NAME, None)
    sys.meta_path.insert(0, _HandOver(module))
    return module


def borrow_inference(infer: Callable[[bytes], bytes]) -> None:
    """For a machine without onnx, from the one that has called it."""
    _borrowed.append(infer)


def infer_shapes(model: pb.ModelProto) -> pb.ModelProto:
    if _borrowed:
        return pb.ModelProto.FromString(_borrowed[0](model.SerializeToString()))
    try:
        inferred = _extension().shape_inference.infer_shapes(model.SerializeToString(), False, False, False)
    except (TypeError, AttributeError):  # the extension is private, and may change
        return pb.ModelProto.FromString(
            importlib.import_module("onnx.shape_inference").infer_shapes(model).SerializeToString()
        )
    return pb.ModelProto.FromString(inferred)


def to_text(model: pb.ModelProto) -> str:
    """Raises ImportError before onnx 1.13."""
    try:
        return str(_extension().printer.model_to_text(model.SerializeToString()))
    except (TypeError, AttributeError):
        return str(importlib.import_module("onnx.printer").to_text(model))
