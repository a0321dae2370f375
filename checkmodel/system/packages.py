"""Finding installed Python packages without importing them."""

from __future__ import annotations

import functools
import importlib.util
import sys
from pathlib import Path


def package_version(distribution: str) -> str | None:
    from importlib import metadata

    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


@functools.cache
def package_folder(module: str) -> Path | None:
    """It is remembered until `probes.forget`."""
    try:
        spec = importlib.util.find_spec(module)
    except ImportError:
        return None
    return Path(spec.origin).parent if spec and spec.origin else None


def install_hint(extra: str) -> str:
    if package_version("onnx-checkmodel") is None:  # as on another machine, which needs no checkmodel
        return f"install the packages of checkmodel's `{extra}` extra for {sys.executable}"
    return f"install checkmodel with its `{extra}` extra: pip install '.[{extra}]' in a checkout"
