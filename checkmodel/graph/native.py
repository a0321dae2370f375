"""onnx's C++ extension on its own. `import onnx` takes a second, nearly all of it for ml_dtypes."""

from __future__ import annotations

import functools
import importlib
import importlib.machinery
import importlib.util
import sys
import threading
from typing import Any

from checkmodel.tensors.protos import pb

_NAME = "onnx.onnx_cpp2py_export"
_lock = threading.Lock()


@functools.cache
def _extension() -> Any:
    with _lock:
        package = None if "onnx" in sys.modules or _NAME in sys.modules else importlib.util.find_spec("onnx")
        spec = package and importlib.machinery.PathFinder.find_spec(_NAME, package.submodule_search_locations)
        if spec and spec.loader:
            # Under its own name, so that a later `import onnx` does not initialise it a second time.
            sys.modules[_NAME] = module = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
        return sys.modules.get(_NAME) or importlib.import_module(_NAME)


def infer_shapes(model: pb.ModelProto) -> pb.ModelProto:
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
