"""IREE's optimisations that have a switch, and the IR that it writes after each phase."""

from __future__ import annotations

import hashlib
import re
from pathlib import Path

from checkmodel.backends.traces import Snapshot, Trace
from checkmodel.system import probes

_PHASES = (
    *("input", "abi", "preprocessing", "global-optimization", "dispatch-creation", "flow", "stream"),
    *("executable-sources", "executable-configurations", "executable-targets", "hal", "vm"),
)
_GROUPS = ("llvmcpu", "dispatch-creation", "global-opt", "opt")  # the latest in the pipeline first
_NOT_AN_OPTIMISATION = re.compile("disable|link|list|debug|keep|instrument|warn|fail-on")


def switches(program: Path) -> list[str]:
    """Each is turned off by --NAME=false."""
    usage = probes.answer(str(program), "--help")
    found = (name for group in _GROUPS for name in re.findall(rf"^\s+--(iree-{group}-[\w-]+)\s", usage, re.MULTILINE))
    return [name for name in found if not _NOT_AN_OPTIMISATION.search(name)]


def read_trace(imported: Path, folder: Path, failed: bool) -> Trace:
    snapshots = [_snapshot("", imported)]
    for phase in _PHASES:
        path = next(folder.glob(f"*.{phase}.mlir"), None)
        if path is None:
            return Trace(snapshots, phase if failed else None)
        if (snapshot := _snapshot(phase, path)).digest != snapshots[-1].digest:
            snapshots.append(snapshot)
    return Trace(snapshots)


def _snapshot(phase: str, path: Path) -> Snapshot:
    return Snapshot(phase, path, hashlib.sha256(path.read_bytes()).hexdigest())
