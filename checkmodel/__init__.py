"""Does this ONNX model still compute the same thing under these compiler flags?"""

from __future__ import annotations

import importlib

from checkmodel.version import VERSION as __version__

TYPE_CHECKING = False
if TYPE_CHECKING:
    from checkmodel.api.assertions import assert_close
    from checkmodel.api.one_check import check
    from checkmodel.api.session import Session
    from checkmodel.backends.api import Backend, Job, Reading
    from checkmodel.backends.device import Device, NumberFormat
    from checkmodel.backends.dialect import Dialect, Flag, ParsedFlags
    from checkmodel.backends.program import Loaded, Program, Remark
    from checkmodel.backends.traces import Interpretation, Snapshot, Trace
    from checkmodel.graph.arithmetic import FunctionError
    from checkmodel.graph.model import Model
    from checkmodel.graph.rewrite.eight_bits import EightBits
    from checkmodel.tensors.tensor import Tensor
    from checkmodel.values.errors import CheckFailed, StageFailure, UsageError
    from checkmodel.values.results import Accelerator, Notice, Result

__all__ = [
    "Accelerator",
    "Backend",
    "CheckFailed",
    "Device",
    "Dialect",
    "EightBits",
    "Flag",
    "FunctionError",
    "Interpretation",
    "Job",
    "Loaded",
    "Model",
    "Notice",
    "NumberFormat",
    "ParsedFlags",
    "Program",
    "Reading",
    "Remark",
    "Result",
    "Session",
    "Snapshot",
    "StageFailure",
    "Tensor",
    "Trace",
    "UsageError",
    "__version__",
    "assert_close",
    "check",
]

_HOMES = {
    "api.assertions": ("assert_close",),
    "api.one_check": ("check",),
    "api.session": ("Session",),
    "backends.api": ("Backend", "Job", "Reading"),
    "backends.device": ("Device", "NumberFormat"),
    "backends.dialect": ("Dialect", "Flag", "ParsedFlags"),
    "backends.program": ("Loaded", "Program", "Remark"),
    "backends.traces": ("Interpretation", "Snapshot", "Trace"),
    "graph.rewrite.eight_bits": ("EightBits",),
    "graph.arithmetic": ("FunctionError",),
    "graph.model": ("Model",),
    "tensors.tensor": ("Tensor",),
    "values.errors": ("CheckFailed", "StageFailure", "UsageError"),
    "values.results": ("Accelerator", "Notice", "Result"),
}


def __getattr__(name: str) -> object:
    # Lazily, so that --help and the workers do not pay for NumPy and protobuf.
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"checkmodel.{module}"), name)
    raise AttributeError(f"module 'checkmodel' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
