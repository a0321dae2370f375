"""The flags of the openvino backend. They are checkmodel's own, and become a device and its properties."""

from __future__ import annotations

import shlex
from typing import NamedTuple

from checkmodel.backends.dialect import Dialect, Flag, ParsedFlags
from checkmodel.backends.tools import require_known_flag
from checkmodel.values.case import Flags
from checkmodel.values.errors import UsageError
from checkmodel.values.text import listing, suggestion

CPU = "CPU"
PRECISION = "INFERENCE_PRECISION_HINT"
PLAIN, ACCURACY, PERFORMANCE = MODES = ("--mode=plain", "--mode=accuracy", "--mode=performance")
# The CPU's optimisations that have a switch, and the property that turns each off.
PASSES = {
    "DynamicQuantization": {"DYNAMIC_QUANTIZATION_GROUP_SIZE": "0"},
    "Snippets": {"SNIPPETS_MODE": "DISABLE"},
    "LowPrecisionTransformations": {"LP_TRANSFORMS_MODE": "NO"},
}
_PRECISIONS = ("f32", "f16", "bf16")
_FLAGS = {"mode": ".+", "device": ".+", "precision": ".+", "config": "[^=]+=.*", "disable": "[^,]+(,[^,]+)*"}


class OpenVinoDialect(Dialect):
    takes_value = tuple(_FLAGS)
    forwards = settings_flags = ()
    shapes_flag = target_flag = None

    def level_of(self, flag: Flag, levels: Flags) -> str | None:
        return level if (level := f"--{flag.name}={flag.value}") in levels else None

    def paths_in(self, flag: Flag) -> tuple[str, ...]:
        return ()

    def opposite_of(self, flag: Flag) -> str | None:
        return "--precision=f32" if flag.name == "precision" and flag.value != "f32" else None


class Wishes(NamedTuple):
    device: str
    properties: dict[str, str]
    given: dict[str, str]  # those of the properties that --config names


def read(flags: ParsedFlags) -> Wishes:
    for flag in flags:
        _require_known(flag)
    device, mode = (flags.value_of("device") or CPU).upper(), flags.level or PERFORMANCE
    disabled = flags.names_in("disable")
    for name in disabled:
        if name not in PASSES:
            hint = suggestion(name, PASSES) or f"; it has {listing(PASSES)}"
            raise UsageError(f"--disable={name}: the openvino backend has no such pass{hint}")
        if device != CPU:
            raise UsageError(f"--disable={name}: only OpenVINO's CPU device has that switch")
    properties = {"EXECUTION_MODE_HINT": "PERFORMANCE" if mode == PERFORMANCE else "ACCURACY"}
    properties.update(given := flags.entries("config"))
    for name in PASSES if mode == PLAIN and device == CPU else disabled:
        if clash := next((key for key in PASSES[name] if key in given), None):
            raise UsageError(f"--config={clash} would be ignored, since these flags turn {name} off")
        properties.update(PASSES[name])
    if precision := flags.value_of("precision"):
        if given.get(PRECISION, precision) != precision:
            raise UsageError(f"--config={PRECISION} would be ignored, since --precision={precision} sets it")
        properties[PRECISION] = precision
    if properties.get(PRECISION, "f32") not in _PRECISIONS:
        raise UsageError(f"the openvino backend has no precision {properties[PRECISION]}; use {listing(_PRECISIONS)}")
    return Wishes(device, properties, given)


def _require_known(flag: Flag) -> None:
    if not flag.level and (flag.name == "mode" or flag.name.startswith("O")):
        raise UsageError(f"{shlex.join(flag.words)} means nothing to OpenVINO, whose levels are {listing(MODES)}")
    require_known_flag("openvino", flag, _FLAGS)
