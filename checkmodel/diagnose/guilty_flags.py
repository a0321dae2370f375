"""The lowest level and the fewest flags with which a candidate still fails."""

from __future__ import annotations

import functools
import shlex
from collections.abc import Sequence
from typing import NamedTuple

from checkmodel.backends.api import Backend
from checkmodel.backends.dialect import Flag
from checkmodel.backends.registry import install_of
from checkmodel.diagnose.experiments.candidates import Candidate
from checkmodel.diagnose.experiments.observations import Condition
from checkmodel.diagnose.experiments.runs import Experiments
from checkmodel.diagnose.minimise import minimise


class GuiltyFlags(NamedTuple):
    backend: Backend  # with just those flags
    level: str | None
    flags: list[str]  # as reports show them: with the level, unless the lowest one fails too
    opposites: tuple[str, ...] = ()

    @staticmethod
    def all_of(backend: Backend) -> GuiltyFlags:
        flags = list(backend.flags_in_dialect(backend.given_flags))
        return GuiltyFlags(backend, None, list(backend.given_flags), _opposites(flags))


def _opposites(flags: Sequence[Flag]) -> tuple[str, ...]:
    return tuple(flag.opposite for flag in flags if flag.opposite and not flag.level)


def is_cheap_to_search(backend: Backend) -> bool:
    """Whether to lower the level before reducing. It keeps passes that never met the whole model away from its parts,
    but where there is a compile, it would cost one of the whole model for every flag."""
    return not backend.has_builds


def find_flags(
    experiments: Experiments, candidate: Candidate, suspect: Backend, trusted: Backend | None, fails: Condition
) -> GuiltyFlags:
    experiments.budget.announce("searching the flags")
    given, levels = suspect.flags_in_dialect(suspect.given_flags), suspect.levels
    others = [flag for flag in given if not flag.level]
    alike = trusted and install_of(trusted) == install_of(suspect)
    shared = list(trusted.flags_in_dialect(trusted.given_flags)) if trusted and alike else []
    free = [flag for flag in others if flag not in shared and not flag.disables_passes]

    def build(level: str | None, chosen: Sequence[Flag]) -> Backend | None:
        kept = [word for flag in others if flag in chosen or flag not in free for word in flag.words]
        return experiments.variant(suspect, (level, *kept) if level else tuple(kept))

    def fails_with(level: str | None, chosen: Sequence[Flag]) -> bool:
        backend = build(level, chosen)
        return backend is not None and fails(experiments.observe(candidate, backend))

    def is_broken(level: str | None) -> bool:
        backend = build(level, free)
        return backend is not None and experiments.observe(candidate, backend).failure is not None

    asked = given.level or suspect.default_level
    ladder: Sequence[str | None] = levels[: levels.index(asked) + 1] if asked in levels else [None]
    for place, first in enumerate(ladder):
        if fails_with(first, free):
            guilty = minimise(free, functools.partial(fails_with, first))
            # At a lower level, an innocent flag may have crashed the build, and so hidden the fault.
            level = next((own for own in ladder[:place] if is_broken(own) and fails_with(own, guilty)), first)
            names = [shlex.join(flag.words) for flag in guilty]
            if level and level != ladder[0]:
                names.insert(0, level)
            return GuiltyFlags(build(level, guilty) or suspect, level, names, _opposites(guilty))
    return GuiltyFlags.all_of(suspect)  # their order matters
