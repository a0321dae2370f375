"""Importing NumPy and the layers above it, which is much of a small check's time."""

from __future__ import annotations

import contextlib
import gc
import os
from collections.abc import Iterator

_BLAS_PATIENCE = "OPENBLAS_THREAD_TIMEOUT"


@contextlib.contextmanager
def quick_imports() -> Iterator[None]:
    """Imports leave no garbage to collect. And new BLAS threads would spin on the cores that the workers need."""
    is_unset, collects = _BLAS_PATIENCE not in os.environ, gc.isenabled()
    os.environ.setdefault(_BLAS_PATIENCE, "4")  # read once, when NumPy loads
    gc.disable()
    try:
        yield
    finally:
        if is_unset:
            del os.environ[_BLAS_PATIENCE]
        gc.freeze()
        if collects:
            gc.enable()
