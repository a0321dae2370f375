"""The variables that ONNX Runtime reads. Its kernels and providers add some in every release."""

from __future__ import annotations

from pathlib import Path

from checkmodel.backends import variables
from checkmodel.backends.ort import library

# With this one it drops a session's options, and so runs -O0 at its highest level. The loader unsets it.
OVERRULING = "ORT_LOAD_CONFIG_FROM_MODEL"
_OWN = r"(?!ORT_DISABLE_TELEMETRY$)(ORT|MLAS)_\w+"
_OTHERS = rf"ALLOW_RELEASED_ONNX_OPSET_ONLY|NVIDIA_TF32_OVERRIDE|{variables.OPENMP}"


def possibly_read() -> dict[str, str]:
    return variables.matching(f"{_OWN}|{_OTHERS}")


def surely_read(package: Path) -> dict[str, str]:
    """Only these may be shown: another program's ORT_PASSWORD has no place in a report."""
    own = variables.matching(_OWN)
    named = {name: value for name, value in own.items() if name != OVERRULING and library.mentions(package, name)}
    return named | variables.matching(_OTHERS)
