"""When a result was made, and by which release."""

from __future__ import annotations

from dataclasses import replace
from datetime import datetime, timezone
from typing import TypeVar

from checkmodel.values.records import Run
from checkmodel.values.results import Result
from checkmodel.version import VERSION

_Made = TypeVar("_Made", Result, Run)


def now() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def stamped(made: _Made, started: str | None = None) -> _Made:
    return replace(made, started=started or now(), checkmodel_version=VERSION)


def moment(stamp: str | None) -> datetime | None:
    """In UTC. None for a result of a release that wrote no time, and for text that is no time."""
    try:
        found = datetime.fromisoformat((stamp or "").replace("Z", "+00:00"))
        return found.astimezone(timezone.utc) if found.tzinfo else found.replace(tzinfo=timezone.utc)
    except (ValueError, OverflowError):
        return None
