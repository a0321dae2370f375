"""The single optimisations that a level, or a flag such as -ffast-math, turns on."""

from __future__ import annotations

import re

from checkmodel.system import probes
from checkmodel.values.case import Flags

# clang lists none. Those that change arithmetic come first, and any that also sets others comes after those.
_USUAL = (
    "-ffinite-math-only",
    "-fassociative-math",
    "-freciprocal-math",
    "-fno-signed-zeros",
    "-fapprox-func",
    "-ffp-contract=fast",
    "-fno-math-errno",
    "-fvectorize",
    "-fslp-vectorize",
    "-funroll-loops",
    "-fstrict-aliasing",
    "-finline-functions",
    "-fbuiltin",
    "-funsafe-math-optimizations",
)
_NOT_LISTED_BY_GCC = ("-ffp-contract=fast",)


def turned_on(compiler: str, flags: Flags) -> list[str]:
    """Each as the flag that asks for it."""
    plain, asked = (_states(compiler, chosen) for chosen in (("-O0",), flags))
    if not plain:
        return list(_USUAL)
    # gcc lists most passes as enabled even at -O0, where none runs.
    is_optimising = asked.get("-fdefer-pop") == "enabled"
    found = [name for name, state in asked.items() if state == "enabled" and (is_optimising or plain[name] != state)]
    found = [name for name in found if plain[name] != "enabled" or re.match("-f(tree|ipa|dce|dse|ivopts|aggr)", name)]
    found += [opposite(name) for name, state in asked.items() if state == "disabled" and plain[name] != state]
    found += _NOT_LISTED_BY_GCC
    first, last = ([name for name in names if name in found] for names in (_USUAL[:-1], _USUAL[-1:]))
    return [*first, *(name for name in found if name not in _USUAL), *last]


def _states(compiler: str, flags: Flags) -> dict[str, str]:
    listed = "\n".join(probes.ask(compiler, *flags, "-Q", "--help=optimizers"))
    return dict(re.findall(r"^\s+(-f[\w-]+)\s+\[(enabled|disabled)\]", listed, re.MULTILINE))


def opposite(name: str) -> str:
    if name == "-ffp-contract=fast":
        return "-ffp-contract=off"
    return f"-f{name.removeprefix('-fno-')}" if name.startswith("-fno-") else f"-fno-{name.removeprefix('-f')}"
