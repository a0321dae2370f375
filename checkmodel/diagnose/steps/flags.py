"""Which flags are guilty, and which would cure the failure."""

from __future__ import annotations

import functools
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from checkmodel.backends import dialect as flag_reader
from checkmodel.backends.api import Backend
from checkmodel.diagnose.experiments import Lab, Piece
from checkmodel.diagnose.minimise import minimise
from checkmodel.diagnose.symptoms import Symptom, mismatches
from checkmodel.values.case import Flags

# Disabling one of these often cures a fault only because it prepares the ground for the guilty pass.
_PREPARING_PASS = re.compile(
    "ConstantFolding|ConstantSharing|CommonSubexpression|EliminateIdentity|EnsureUnique|FreeDimension"
)


class Guilt(NamedTuple):
    backend: Backend  # the lowest level and the fewest flags that still fail
    level: str | None
    flags: list[str]


def _groups(flags: Flags) -> list[Flags]:
    """Flags with their values, which only make sense together."""
    groups: list[Flags] = []
    for flag in flag_reader.parse(flags):
        if groups and groups[-1] in (("-mllvm",), ("-Xlinker",), ("-Xclang",)):
            groups[-1] += flag.words
        else:
            groups.append(flag.words)
    return groups


def find_flags(lab: Lab, piece: Piece, suspect: Backend, trusted: Backend | None, symptom: Symptom) -> Guilt:
    lab.step("searching the flags")
    groups, levels = _groups(suspect.given_flags), suspect.levels
    asked = [group[0] for group in groups if len(group) == 1 and group[0] in levels] or [suspect.default_level]
    others = [group for group in groups if len(group) > 1 or group[0] not in levels]
    alike = trusted and (trusted.name, trusted.compiler) == (suspect.name, suspect.compiler)
    shared = _groups(trusted.given_flags) if trusted and alike else []
    free = [
        group
        for group in others
        if group not in shared and not group[0].startswith((suspect.disable_flag or "\0").rstrip("="))
    ]

    def build(level: str | None, chosen: Sequence[Flags]) -> Backend | None:
        kept = [word for group in others if group in chosen or group not in free for word in group]
        return lab.variant(suspect, (*filter(None, [level]), *kept))

    def fails(level: str | None, chosen: Sequence[Flags]) -> bool:
        backend = build(level, chosen)
        return backend is not None and symptom(lab.observe(piece, backend))

    ladder: Sequence[str | None] = levels[: levels.index(asked[-1]) + 1] if asked[-1] in levels else [None]
    for level in ladder:
        if fails(level, free):
            guilty = minimise(free, functools.partial(fails, level))
            names = [*filter(None, [level if level != ladder[0] else None]), *map(shlex.join, guilty)]
            return Guilt(build(level, guilty) or suspect, level, names)
    return Guilt(suspect, None, list(suspect.given_flags))  # their order matters


def _ranked_passes(lab: Lab, backend: Backend, piece: Piece, first: Sequence[str] = ()) -> list[str]:
    if not backend.disable_flag:
        return []
    passes = [name for name in lab.passes_of(backend, piece) if "RuleBased" not in name]
    return sorted(passes, key=lambda name: (name not in first, bool(_PREPARING_PASS.match(name))))


def _disabling(backend: Backend, passes: Sequence[str]) -> Flags:
    return (f"{backend.disable_flag}{','.join(passes)}",) if passes else ()


def find_passes(lab: Lab, piece: Piece, backend: Backend, symptom: Symptom, first: Sequence[str] = ()) -> list[str]:
    """The fewest passes that, disabled together, cure the piece."""
    lab.step("searching the optimiser's passes")

    def cures(passes: list[str]) -> bool:
        variant = lab.variant(backend, backend.given_flags + _disabling(backend, passes))
        observation = lab.observe(piece, variant) if variant else None
        return bool(observation and not observation.failure and not symptom(observation))

    passes = _ranked_passes(lab, backend, piece, first)
    return minimise(passes, cures) if passes and cures(passes) else []


def find_workaround(
    lab: Lab,
    whole: Piece,
    suspect: Backend,
    guilt: Sequence[Guilt],
    passes: Sequence[str],
    verify: Callable[[Backend], bool],
) -> str | None:
    """Flags to add to those that were asked for. There, a later pass may commit the same fault."""

    def candidates() -> Iterator[Flags]:
        yield _disabling(suspect, passes)
        if passes:
            yield _disabling(suspect, find_passes(lab, whole, suspect, mismatches, passes))
        guilty = [flag for entry in guilt for flag in entry.flags if flag not in suspect.levels]
        yield tuple(dict.fromkeys(filter(None, map(_negation, guilty))))
        lowest = min((suspect.levels.index(entry.level) for entry in guilt if entry.level), default=0)
        yield suspect.levels[:lowest][-1:]

    for added in filter(None, candidates()):
        lab.step("verifying a workaround")
        backend = lab.variant(suspect, suspect.given_flags + added)
        if backend and verify(backend):
            return shlex.join(added)
    return None


def _negation(flag: str) -> str | None:
    if switch := re.fullmatch(r"-([fm])(no-)?([\w-]+)", flag):
        return f"-{switch[1]}{'' if switch[2] else 'no-'}{switch[3]}"
    if setting := re.fullmatch(r"(--[\w-]+)(?:=true)?|(--config=.+)=1", flag):
        return f"{setting[1]}=false" if setting[1] else f"{setting[2]}=0"
    return None
