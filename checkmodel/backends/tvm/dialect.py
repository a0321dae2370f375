"""The flags of the tvm backend. TVM has no command, so they are checkmodel's own."""

from __future__ import annotations

import shlex
from typing import Any

from checkmodel.backends.dialect import Dialect, Flag, ParsedFlags
from checkmodel.backends.tools import require_known_flag
from checkmodel.values.errors import UsageError
from checkmodel.values.text import listing, suggestion

# Rewrites of the graph that TVM ships and leaves to its users to call, in the order in which -O3 calls them.
# CombineParallelMatmul is left out, since it fails on any product whose first operand is a constant.
_REWRITES = ("CanonicalizeBindings", "EliminateCommonSubexpr", "AdjustMatmulOrder")
_FUSING = ("FoldConstant", "FuseOps")
_ALWAYS = (
    *("RewriteDataflowReshape", "StaticPlanBlockMemory", "KillAfterLastUse", "s_tir.CompactBufferAllocation"),
    *("tirx.NarrowDataType", "s_tir.LoopPartition", "tirx.StorageRewrite", "s_tir.HoistIfThenElse"),
    *("tirx.UnrollLoop", "s_tir.RenormalizeSplitPattern", "tirx.CommonSubexprElim"),
)
# Those that can be turned off at each level. Without any other, there is no program.
PASSES = {"-O0": _ALWAYS, "-O1": _ALWAYS, "-O2": _FUSING + _ALWAYS, "-O3": _REWRITES + _FUSING + _ALWAYS}
DEFAULT_LEVEL = "-O1"  # a bare tvm.compile
_VALUES = {"disable": "[^,]+(,[^,]+)*", "target": ".+", "mcpu": r"[\w.-]+"}
_SWITCHES = {"fast-math": "|true|false", **{level[1:]: "" for level in PASSES}}


class TvmDialect(Dialect):
    takes_value = tuple(_VALUES)
    forwards = settings_flags = ()
    shapes_flag = target_flag = None

    def paths_in(self, flag: Flag) -> tuple[str, ...]:
        return ()

    def opposite_of(self, flag: Flag) -> str | None:
        return "--fast-math=false" if flag.name == "fast-math" and flag.value != "false" else None


def read(flags: ParsedFlags) -> dict[str, Any]:
    """The settings that `standalone.build` takes."""
    for flag in flags:
        _require_known(flag)
    level, disabled = flags.level or DEFAULT_LEVEL, flags.names_in("disable")
    for name in disabled:
        if name not in (known := PASSES["-O3"]):
            raise UsageError(f"--disable={name}: the tvm backend has no such pass to turn off{suggestion(name, known)}")
    target: dict[str, Any] = {"kind": "llvm"}
    if level == "-O0":
        target["opt-level"] = 0
    if processor := flags.value_of("mcpu"):
        target["mcpu"] = processor
    if [False, *(flag.value != "false" for flag in flags if flag.name == "fast-math")][-1]:
        target["fast-math"] = True
    return {
        "target": target,
        "rewrites": [name for name in _REWRITES if name in PASSES[level]],
        "fuses": _FUSING[0] in PASSES[level],
        "disable": [name for name in PASSES[level] if name in disabled],
    }


def _require_known(flag: Flag) -> None:
    if flag.name.startswith("O") and not flag.level:
        raise UsageError(f"{shlex.join(flag.words)} means nothing to the tvm backend, which has {listing(PASSES)}")
    require_known_flag("tvm", flag, {**_VALUES, **_SWITCHES})
    if flag.name == "target" and flag.value != "llvm":
        raise UsageError(f"{shlex.join(flag.words)}: the tvm backend has only llvm; --mcpu chooses the processor")
