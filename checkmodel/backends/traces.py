"""What a compiler's IR looked like as its passes ran."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple


class Snapshot(NamedTuple):
    after: str  # the pass that made it; empty for the model as it was imported
    path: Path
    digest: str  # equal for IR that is the same, whichever install printed it


class Trace(NamedTuple):
    snapshots: list[Snapshot]  # in order. A pass that changes nothing has none
    failed_in: str | None = None  # the pass that was running when the compiler failed
