"""The passes whose absence cures a candidate."""

from __future__ import annotations

from collections.abc import Sequence

from checkmodel.backends import registry
from checkmodel.backends.api import Backend
from checkmodel.diagnose.experiments.candidates import Candidate
from checkmodel.diagnose.experiments.observations import Condition, Observation
from checkmodel.diagnose.experiments.questions import passes_of
from checkmodel.diagnose.experiments.runs import Experiments
from checkmodel.diagnose.minimise import minimise

_MOST_CURES = 3


def without(experiments: Experiments, backend: Backend, passes: Sequence[str]) -> Backend | None:
    added = tuple(backend.flags_to_disable(passes)) if passes else ()
    return experiments.variant(backend, backend.given_flags + added)


class CureSearch:
    def __init__(self, experiments: Experiments, candidate: Candidate, backend: Backend, fails: Condition) -> None:
        self._experiments, self._candidate, self._backend, self._fails = experiments, candidate, backend, fails

    def find(self, first: Sequence[str] = (), most: int = _MOST_CURES) -> list[list[str]]:
        """Sets of passes, each of which cures it and has none to spare. Those in `first` are preferred."""
        self._experiments.budget.announce("turning passes off")
        passes = list(dict.fromkeys([*first, *passes_of(self._experiments, self._backend, self._candidate)]))
        found: list[list[str]] = []
        while len(found) < most and (passes := self._dispensable([], passes)) and self.cures(passes):
            if not (cure := minimise(passes, self.cures)):
                break
            passes = [name for name in passes if name not in cure]
            found.append(self._down_to_patterns(cure))
        return found

    def cures(self, passes: list[str]) -> bool:
        seen = self._observe(passes)
        return seen is not None and not seen.failure and not self._fails(seen)

    def _observe(self, passes: list[str]) -> Observation | None:
        """None if the build is broken in a new way, or if its device is left without work."""
        variant = without(self._experiments, self._backend, passes)
        seen = self._experiments.observe(self._candidate, variant) if variant else None
        if seen is None or (seen.failure and not self._fails(seen)):
            return None
        before = self._experiments.observe(self._candidate, self._backend)
        return None if seen.device_is_idle and not before.device_is_idle else seen

    def _dispensable(self, off: list[str], passes: list[str]) -> list[str]:
        """Those of `passes` that the build can do without, when those in `off` are gone too."""
        if not passes or self._observe(off + passes):
            return passes
        if len(passes) == 1:
            return []
        early = self._dispensable(off, passes[: len(passes) // 2])
        return early + self._dispensable(off + early, passes[len(passes) // 2 :])

    def _down_to_patterns(self, cure: list[str]) -> list[str]:
        for name in list(cure):
            others = [other for other in cure if other != name]
            with registry.calling(type(self._backend)):
                parts = list(map(str, self._backend.list_parts(name)))
            if parts and self.cures(others + parts):
                cure = minimise(others + parts, self.cures)
        return cure
