"""Having onnx-mlir print its IR around every pass, and reading what it printed."""

from __future__ import annotations

import json
import re
import sys
from pathlib import Path

from checkmodel.backends.onnx_mlir import messages, split_dumps
from checkmodel.backends.traces import Snapshot, Trace
from checkmodel.graph import walk
from checkmodel.graph.model import Model
from checkmodel.tensors import external
from checkmodel.values.errors import StageFailure
from checkmodel.values.text import byte_size

FLAGS = (
    "--mlir-print-ir-before-all",
    "--mlir-print-ir-after-all",
    "--mlir-print-ir-module-scope",
    "--mlir-disable-threading",
)
_LARGEST_WEIGHTS = 2**24
_LOWERING = "convert-onnx-to-krnl"  # it passes over a node that it has no code for, in silence
_ONNX_OPERATION = re.compile(r'^\s*%[^=\n]*= "?(onnx\.(?!NoValue)\w+)', re.MULTILINE)


def require_small(model: Model) -> None:
    tensors = [] if model.outline is None else filter(external.is_external, walk.all_tensors(model.outline))
    size = sum(external.extent_of(tensor).length for tensor in tensors)
    if max(size, model.path.stat().st_size) > _LARGEST_WEIGHTS:
        raise StageFailure(f"the IR of a model of over {byte_size(_LARGEST_WEIGHTS)} is too large to print")


def launcher(folder: Path) -> list[str]:
    """The words that go before the compiler's command."""
    return [sys.executable, "-I", split_dumps.__file__, str(folder)]


def read(folder: Path, failure: StageFailure | None) -> Trace:
    snapshots: list[Snapshot] = []
    running: list[str] = []  # a pass may run a pipeline of others
    events = folder / split_dumps.EVENTS
    for event, name, file in map(json.loads, events.read_text().splitlines() if events.exists() else ()):
        if event == "Failed":
            return Trace(snapshots, name)
        if not snapshots or snapshots[-1].digest != file:
            snapshots.append(Snapshot(running[-1] if running else "", folder / file, file))
        running = [*running, name] if event == "Before" else running[:-1]
    if failure is None:
        return Trace(snapshots)
    return Trace(snapshots, running[-1] if running else messages.failing_tool(failure))


def left_unlowered(trace: Trace) -> tuple[Snapshot, str] | None:
    lowered = next((snapshot for snapshot in trace.snapshots if snapshot.after == _LOWERING), None)
    found = lowered and _ONNX_OPERATION.search(trace.snapshots[-1].path.read_text(errors="replace"))
    return (lowered, found[1]) if lowered and found else None
