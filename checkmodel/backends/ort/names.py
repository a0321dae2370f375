"""The pass names and config keys of the loaded ONNX Runtime, which ignores any others in silence."""

from __future__ import annotations

import functools
import os
import re
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import onnxruntime

from checkmodel.backends.ort import library

# Rewrite rules can be disabled by name, but the log does not list them.
REWRITE_RULES = """
    CastChainElimination CastElimination ClipQuantRewrite ConvAddFusion ConvBNFusion ConvMulFusion DivMulFusion
    EliminateDropout EliminateIdentity EliminateSlice ExpandElimination FuseReluClip GemmSumFusion
    GemmTransposeFusion LabelEncoderFusion MatMul_BatchNormalization_Fusion NoopElimination NotWhereFusion
    Pad_Fusion PreShapeNodeElimination ReluQuantRewrite UnsqueezeElimination
""".split()  # noqa: SIM905
# These run whatever is disabled.
_MANDATORY = ("CastFloat16Transformer", "MemcpyTransformer", "RemoveDuplicateCastTransformer")
# A model of one Relu in opset 13, serialised: the worker's Python may have no onnx package.
PROBE_MODEL = bytes.fromhex(
    "08073a270a0c0a0178120179220452656c751201675a090a017812040a02080162090a017912040a0208014202100d"
)


def logged_passes(model: str | bytes, settings: Any, disabled: Iterable[str] = ()) -> list[tuple[str, bool]]:
    """The passes that a session runs, in order, and whether each changed the model. This changes `settings`."""
    settings.log_severity_level, settings.intra_op_num_threads = 1, 1
    standard_error = os.dup(2)
    with tempfile.TemporaryFile() as log:
        os.dup2(log.fileno(), 2)
        try:
            onnxruntime.InferenceSession(model, settings, ["CPUExecutionProvider"], disabled_optimizers=set(disabled))
        finally:
            os.dup2(standard_error, 2)
            os.close(standard_error)
        log.seek(0)
        found = re.findall(r"GraphTransformer (\S+) modified: (\d)", log.read().decode(errors="replace"))
    return [(name, changed == "1") for name, changed in found if name not in _MANDATORY]


@functools.cache
def passes(config: tuple[tuple[str, str], ...]) -> list[str]:
    """Read from the log of a tiny session, because some passes exist only under some config."""
    settings = onnxruntime.SessionOptions()
    for key, value in config:
        settings.add_session_config_entry(key, value)
    logged = [name for name, _ in logged_passes(PROBE_MODEL, settings)]
    # The latest first: if turning off either of two cures a fault, the earlier one's work alone was right.
    return list(dict.fromkeys([*reversed(logged), *REWRITE_RULES]))


@functools.cache
def library_mentions(key: str) -> bool:
    return library.mentions(Path(onnxruntime.__file__).parent, key)
