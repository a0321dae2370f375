"""The flags of gcc and clang, and checkmodel's own --target."""

from __future__ import annotations

import os
import re

from checkmodel.backends.dialect import Dialect, Flag
from checkmodel.values.case import Flags

_TAKE_A_PATH = ("include", "imacros", "isystem", "iquote", "idirafter", "isysroot", "I", "L", "B", "T")
_JOINED_PATH = re.compile(rf"-(?:{'|'.join(_TAKE_A_PATH)}|-?specs=|-sysroot=|fplugin=|fprofile-use=)(.+)")
# Other -f flags may overrule each other in ways that their names do not show, as -fsigned-zeros does -ffast-math.
_SELF_CONTAINED = re.compile("unroll|vectorize|inline|frame-pointer|strict-aliasing|lto")
_FOR_DIAGNOSTICS = re.compile(r"-W[\w=+-]*|-w|-pipe|-v")


class CDialect(Dialect):
    takes_value = (*_TAKE_A_PATH, "target", "wrapper", "param", "D", "U", "l", "u", "x", "z")
    forwards = ("mllvm", "Xassembler", "Xclang", "Xlinker", "Xpreprocessor")
    settings_flags = ()
    shapes_flag = None

    def paths_in(self, flag: Flag) -> tuple[str, ...]:
        last = flag.words[-1]
        if not flag.name or flag.name in _TAKE_A_PATH:  # a word without a dash is a source, an object or a library
            names = [last]
        elif last.startswith("-Wl,") or flag.name == "Xlinker":
            names = [part for part in re.split("[,=]", last) if re.search("[./]", part)]
        else:
            names = _JOINED_PATH.findall(last)[:1]
        return tuple(name for name in names if os.path.exists(name))  # noqa: PTH110 - never raises

    def group_of(self, flag: Flag) -> str:
        if flag.name.startswith("f") and (topic := _SELF_CONTAINED.search(flag.name)):
            return topic[0]
        return "m" if flag.name.startswith("m") and flag.name not in self.forwards else ""

    def meaning_of(self, flag: Flag) -> str | None:
        if flag.target or _FOR_DIAGNOSTICS.fullmatch(flag.words[0]):
            return None
        return ("" if len(flag.name) == 1 else " ").join(flag.words)  # -D NAME is -DNAME

    def level_of(self, flag: Flag, levels: Flags) -> str | None:
        return "-O1" if flag.words == ("-O",) else super().level_of(flag, levels)

    def opposite_of(self, flag: Flag) -> str | None:
        return None if flag.words[0].startswith("--") else super().opposite_of(flag)
