"""Providers that come as a library of their own. ONNX Runtime loads one for the life of its process."""

from __future__ import annotations

import functools
import importlib
import os
import sys
from pathlib import Path
from typing import Any, NamedTuple

import onnxruntime

from checkmodel.backends.ort import library
from checkmodel.system.files import file_digest, is_utf8
from checkmodel.system.packages import install_hint
from checkmodel.values.errors import UsageError

_WARNINGS, _ERRORS = 2, 3


class Plugin(NamedTuple):
    path: str
    sha256: str
    devices: list[Any]  # ONNX Runtime's, each of one provider. The processor comes last

    def mentions(self, word: str) -> bool:
        return library.file_mentions(Path(self.path), word)


def webgpu_library() -> str:
    """That of this Python, which may not be checkmodel's own."""
    try:
        return str(importlib.import_module("onnxruntime_ep_webgpu").get_library_path())
    except ImportError:
        cause = f"{sys.executable} has no onnxruntime-ep-webgpu"
        raise UsageError(f"--provider=webgpu: {cause}; {install_hint('webgpu')}") from None
    except RuntimeError as error:
        raise UsageError(f"--provider=webgpu: {error}") from None


def load(path: str) -> Plugin:
    if not os.path.isfile(path):  # noqa: PTH113 - never raises
        raise UsageError(f"--provider-library={path}: there is no such file")
    if not is_utf8(path):
        raise UsageError(f"ONNX Runtime cannot open {path}, which is not UTF-8")
    if not hasattr(onnxruntime, "register_execution_provider_library"):
        raise UsageError(f"ONNX Runtime {onnxruntime.__version__} is too old to load a provider such as {path}")
    return _registered(path)


@functools.cache  # a name can be registered only once
def _registered(path: str) -> Plugin:
    # Without this, WebGPU hides on a machine with no GPU. Reports say when it ran on a software renderer.
    os.environ.setdefault("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER", "1")
    onnxruntime.set_default_logger_severity(_ERRORS)  # it would warn of that, in the midst of a later failure
    try:
        digest, before = file_digest(Path(path)), {device.ep_name for device in onnxruntime.get_ep_devices()}
        onnxruntime.register_execution_provider_library(path, path)
    except Exception as error:
        cause = " ".join(str(error).split()).rpartition("with error: ")[2].removeprefix(f"{path}: ")
        raise UsageError(f"--provider-library={path} does not load: {cause[-300:]}") from None
    finally:
        onnxruntime.set_default_logger_severity(_WARNINGS)
    devices = [
        device
        for device in onnxruntime.get_ep_devices()
        if device.ep_name not in before or device.ep_metadata.get("library_path") == path
    ]
    return Plugin(path, digest, sorted(devices, key=lambda own: own.device.type.name == "CPU"))
