"""The flags of gcc and clang, and checkmodel's own --target."""

from __future__ import annotations

import os
import re

from checkmodel.backends.dialect import Dialect, Flag

_TAKE_A_PATH = ("include", "imacros", "isystem", "iquote", "idirafter", "isysroot", "I", "L", "B", "T")
_JOINED_PATH = re.compile(rf"-(?:{'|'.join(_TAKE_A_PATH)}|-?specs=|-sysroot=|fplugin=|fprofile-use=)(.+)")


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

    def opposite_of(self, flag: Flag) -> str | None:
        return None if flag.words[0].startswith("--") else super().opposite_of(flag)
