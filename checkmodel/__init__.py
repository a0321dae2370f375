"""Does this ONNX model still compute the same thing under these compiler flags?"""

from __future__ import annotations

import importlib

from checkmodel.version import VERSION as __version__

TYPE_CHECKING = False
if TYPE_CHECKING:
    from checkmodel.api import assert_close, check
    from checkmodel.backends.api import Backend, Job, Program
    from checkmodel.values.errors import CheckFailed, StageFailure, UsageError
    from checkmodel.values.results import Result

__all__ = [
    "Backend",
    "CheckFailed",
    "Job",
    "Program",
    "Result",
    "StageFailure",
    "UsageError",
    "__version__",
    "assert_close",
    "check",
]

_HOMES = {
    "api": ("check", "assert_close"),
    "backends.api": ("Backend", "Job", "Program"),
    "values.errors": ("CheckFailed", "StageFailure", "UsageError"),
    "values.results": ("Result",),
}


def __getattr__(name: str) -> object:
    # Lazily, so that --help and the workers do not pay for NumPy and protobuf.
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"checkmodel.{module}"), name)
    raise AttributeError(f"module 'checkmodel' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
