"""The switches by which an install of onnx-mlir turns passes and patterns off."""

from __future__ import annotations

import mmap
import re
from collections.abc import Sequence
from pathlib import Path

from checkmodel.backends.dialect import ParsedFlags
from checkmodel.system import probes
from checkmodel.values.case import Flags

CONSTANT_PROPAGATION = "constprop-onnx"
_PATTERN_FLAG = "--onnx-const-prop-disable-pattern"
# The passes that have a switch, the latest first: turning an early one off often just denies a later one its chance.
_PASSES = {
    "conv-opt-onnx": "--enable-conv-opt-pass=false",
    "recompose-onnx": "--disable-recompose",
    CONSTANT_PROPAGATION: "--disable-constant-prop",
    "onnx-hybrid-transform": "--onnx-hybrid-pass=false",
    "opt": "-Xopt=--opt-bisect-limit=0",
}
# These stand for themselves. Only switches that are known to keep a model's meaning are listed, since a name does not
# tell: --disable-count-include-pad, --disable-quantization-zero-point and --nnpa-disable-saturation ask for other
# results, and --nnpa-disable-shape-restriction drops a guard.
_SWITCHES = (
    "--disable-conv-to-matmul",
    "--disable-eliminate-write-only-alloc",
    "--disable-fused-op",
    "--disable-krnl-op-fusion",
    "--disable-simd",
)
_NNPA_SWITCHES = (
    "--disable-compiler-stick-unstick",
    "--disable-zhigh-decompose-stick-unstick",
    "--disable-zhigh-to-onnx",
    "--nnpa-disable-construct-sdpa-3d",
    "--nnpa-disable-expand-attention-mask",
    "--nnpa-disable-fusion-op-stick-unstick",
    "--nnpa-disable-hugepage-malloc",
)
# A wrong name is accepted in silence, and no option lists the names. So they are read from the binary.
_PATTERN_NAME = re.compile(
    rb"[A-Z][A-Za-z0-9]{0,60}?(?:[oO]fConsts?|ConstProp(?:Pattern)?|Const(?:Commutative|Associative)\d"
    rb"|(?:Zeros|Ones)On[LR]hs|ConstZero[LR]hs|ConstToNeg)(?=\0)"
)


def _name(flag: str) -> str:
    return flag.lstrip("-").partition("=")[0]


def passes(binary: Path, given: ParsedFlags, has_nnpa: bool) -> list[str]:
    usage = probes.answer(str(binary), "--help")
    offered = set(re.findall(r"^\s*--?([\w-]+)", usage, re.MULTILINE))
    unused = offered - {flag.name for flag in given if flag.name != "Xopt"}
    switches = (*_SWITCHES, *_NNPA_SWITCHES) if has_nnpa else _SWITCHES
    return [name for name in (*switches, *_PASSES) if _name(_PASSES.get(name, name)) in unused]


def patterns(binary: Path) -> list[str]:
    """Of constant propagation."""
    if _PATTERN_FLAG not in probes.answer(str(binary), "--help"):
        return []
    with binary.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as contents:
        # They lie together, and a regular expression would take seconds over the whole file.
        start = max(contents.find(b"\0AddConstProp\0"), 0)
        names = _PATTERN_NAME.findall(contents[max(start - 2**22, 0) : start + 2**22])
    return sorted({name.decode() for name in names})


def flags_to_disable(names: Sequence[str]) -> Flags:
    return tuple(_PASSES.get(name) or (name if name.startswith("-") else f"{_PATTERN_FLAG}={name}") for name in names)
