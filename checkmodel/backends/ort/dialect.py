"""The flags of the ort backend. They are checkmodel's own, with onnx-mlir's for the NNPA simulation."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence

from checkmodel.backends.dialect import Dialect, Flag, ParsedFlags
from checkmodel.backends.nnpa_device import wants_nnpa
from checkmodel.nnpa import quantisation
from checkmodel.nnpa.config import LEVELS, NO_SATURATION
from checkmodel.values.errors import UsageError
from checkmodel.values.text import suggestion

LIBRARY_FLAG, PLUGIN_FLAG = "custom-op-library", "provider-library"
FILE_FLAGS = (LIBRARY_FLAG, PLUGIN_FLAG)
_VALUES = {
    "disable": "[^,]+(,[^,]+)*",
    "provider": ".+",
    "provider-option": "[^=]+=.*",
    PLUGIN_FLAG: ".+",
    LIBRARY_FLAG: ".+",
    "threads": "[0-9]{1,4}",
    "config": "[^=]+=.*",
    "maccel": "NNPA|NONE",
    "march": ".+",
    "mcpu": ".+",
    "config-file": ".+",
    "shapeInformation": ".+",
}
_LEVELS = ("O0", "O1", "O2", "O3")


class OrtDialect(Dialect):
    takes_value = tuple(_VALUES)
    forwards = ()
    target_flag = None

    def paths_in(self, flag: Flag) -> tuple[str, ...]:
        return (flag.value,) if flag.name in FILE_FLAGS and flag.value else ()

    def opposite_of(self, flag: Flag) -> str | None:
        if flag.name == "config" and (flag.value or "").endswith("=1"):
            return f"--config={(flag.value or '')[:-1]}0"
        return f"--{NO_SATURATION}=false" if flag.name == NO_SATURATION else None


def is_own(flag: Flag) -> bool:
    """Whether onnx-mlir would not understand it. That knows inputs only by their positions."""
    if flag.name == "shapeInformation":
        return not re.fullmatch(r"([-0-9]+:[-0-9x]+(,|$))+", flag.value or "")
    return flag.name in ("disable", "provider", "provider-option", *FILE_FLAGS, "threads", "config")


def only_for_a_compiler(sides: Sequence[ParsedFlags]) -> list[str]:
    """The machines that the flags name, but for one whose NNPA a side simulates."""
    simulated = LEVELS if any(map(wants_nnpa, sides)) else {}
    machines = ((name, flags.value_of(name)) for flags in sides for name in ("march", "mcpu"))
    return list(dict.fromkeys(f"--{name}={value}" for name, value in machines if value and value not in simulated))


def require_known(flag: Flag) -> None:
    text = shlex.join(flag.words)
    if flag.name in quantisation.FLAGS:  # they make the check inconclusive, whatever their values
        return
    if flag.name in _VALUES:
        valid = bool(re.fullmatch(_VALUES[flag.name], flag.value or ""))
    elif flag.name in _LEVELS:
        valid = flag.value is None
    elif flag.name == NO_SATURATION:
        valid = (flag.value or "").lower() in ("", "true", "false", "1", "0")
    else:
        known = [*(f"--{name}" for name in (*_VALUES, NO_SATURATION)), *(f"-{name}" for name in _LEVELS)]
        raise UsageError(f"the ort backend does not understand {text}{suggestion(flag.words[0].split('=')[0], known)}")
    if not valid:
        raise UsageError(f"the ort backend does not understand the value in {text}")
