"""Finding backends by name, and choosing one for `auto`."""

from __future__ import annotations

import importlib
import os
import shutil

from checkmodel.backends.api import Backend
from checkmodel.system import host
from checkmodel.values.errors import UsageError
from checkmodel.values.results import Notice
from checkmodel.values.text import suggestion

ENTRY_POINT_GROUP = "checkmodel.backends"
_BUILT_IN = {
    "ort": "checkmodel.backends.ort.backend:OrtBackend",
    "onnx-mlir": "checkmodel.backends.onnx_mlir.backend:OnnxMlirBackend",
    "c": "checkmodel.backends.c.backend:CBackend",
    "iree": "checkmodel.backends.iree.backend:IreeBackend",
    "reference": "checkmodel.backends.reference.backend:ReferenceBackend",
}


def available() -> dict[str, str]:
    """Every backend's name and `module:class`. A plug-in cannot take a built-in name."""
    from importlib import metadata

    plugins = {entry.name: entry.value for entry in metadata.entry_points(group=ENTRY_POINT_GROUP)}
    return {**_BUILT_IN, **{name: target for name, target in plugins.items() if name not in _BUILT_IN}}


def find(name: str) -> type[Backend]:
    known = _BUILT_IN if name in _BUILT_IN else available()
    if name not in known:
        raise UsageError(f"there is no backend {name!r}{suggestion(name, known)} (`checkmodel backends` lists them)")
    module, _, attribute = known[name].partition(":")
    try:
        backend = getattr(importlib.import_module(module), attribute)
    except Exception as error:
        if name in _BUILT_IN:
            raise
        raise UsageError(f"the plug-in for backend {name!r} did not load: {type(error).__name__}: {error}") from None
    if not (isinstance(backend, type) and issubclass(backend, Backend)):
        raise UsageError(f"the plug-in for backend {name!r} is not a subclass of checkmodel.Backend")
    return backend


def choose_auto(wants_nnpa: bool, onnx_mlir_implied: bool) -> tuple[str, Notice | None]:
    """One choice for both sides."""
    on_z = host.arch() == "s390x"
    if os.environ.get("ONNX_MLIR_HOME") or shutil.which("onnx-mlir") or onnx_mlir_implied:
        if on_z or not wants_nnpa or onnx_mlir_implied:
            return "onnx-mlir", None
        from checkmodel.backends.onnx_mlir.backend import locate

        locate(None)  # a broken install is an error, never a reason to fall back
        return "ort", Notice("backend-assumed", "only an IBM Z runs NNPA code, so ONNX Runtime is used, not onnx-mlir")
    if on_z and wants_nnpa:
        raise UsageError("onnx-mlir was not found: set ONNX_MLIR_HOME. On an IBM Z, only --backend ort simulates NNPA")
    return "ort", Notice("backend-assumed", "onnx-mlir was not found, so ONNX Runtime is used; --backend chooses")
