"""Whether a check can have the guard pages that it asks for."""

from __future__ import annotations

from checkmodel.checking.plan.backends import Backends
from checkmodel.values.case import Case
from checkmodel.values.errors import UsageError
from checkmodel.values.results import Notice


def unguarded_sides(case: Case, backends: Backends) -> list[Notice]:
    """A reference that cannot be guarded is usual, and so is any such side in a thorough check."""
    if not case.check_memory:
        return []
    obstacles = {role: backend.obstacle_to_guards() for role, backend in backends.by_role().items()}
    if all(obstacles.values()):
        causes = "; ".join(dict.fromkeys(filter(None, obstacles.values())))
        raise UsageError(f"--check-memory can guard neither side: {causes}")
    cause = obstacles["test"]
    return [Notice("not-guarded", f"only the reference was guarded: {cause}")] if cause else []
