"""Where a suite's models come from: files, patterns, test-data folders, the hub and ONNX's own cases."""

from __future__ import annotations

import fnmatch
import glob
import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from checkmodel.suite.operator_cases import TOLERANCES
from checkmodel.suite.suite_file import Source, beside
from checkmodel.values import options
from checkmodel.values.errors import UsageError

_OPERATORS = "onnx://"


class Found(NamedTuple):
    label: str
    model: Path | str
    golden: Path | None = None

    def own_tolerances(self) -> dict[str, Any]:
        """From the data.json that ONNX's layout allows. A suite's own settings override them."""
        path = self.golden and self.golden / TOLERANCES
        if not path or not path.is_file():
            return {}
        try:
            data = json.loads(path.read_bytes())
            return {name: options.tolerance(data[name]) for name in ("rtol", "atol") if name in data}
        except (ValueError, TypeError) as error:
            raise UsageError(f"{path}: {error}") from None


def _found(path: Path, label: str) -> Found | None:
    if not path.is_dir():
        return Found(label, path)
    if not (path / "model.onnx").is_file():
        return None
    return Found(label, path / "model.onnx", path if any(path.glob("test_data_set_*")) else None)


def _matches(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)


def _paths(source: Source) -> list[Path]:
    """A name that exists is never a pattern, whatever brackets it holds."""
    try:
        literal = beside(source.folder, source.text)
    except ValueError as error:
        raise UsageError(f"{source.where}: model: {error}") from None
    if literal.is_dir() and not (literal / "model.onnx").is_file():
        return sorted(path for path in literal.iterdir() if path.is_dir())
    if literal.exists():
        return [literal]
    # Unlike Path.glob, this takes absolute patterns and skips hidden files.
    names = glob.glob(str(options.path(source.text)), root_dir=source.folder, recursive=True)  # noqa: PTH207
    return [beside(source.folder, name) for name in sorted(names)]


def resolve(source: Source, root: Path, exclude: Sequence[str], operator_folder: Callable[[], Path]) -> list[Found]:
    """Labels are relative to `root`, so that a case has one name wherever the suite is run from."""
    text = source.text
    if text.startswith("hf://"):
        return [Found(text, text)]
    if text.startswith(_OPERATORS):
        patterns = [prefix + text.removeprefix(_OPERATORS) for prefix in ("", "test_")]
        found = [
            _found(path, path.name) for path in sorted(operator_folder().iterdir()) if _matches(path.name, patterns)
        ]
    else:
        absolute = Path(text).is_absolute()
        found = [_found(path, str(path) if absolute else os.path.relpath(path, root)) for path in _paths(source)]
    kept = [
        item
        for item in found
        if item and not (_matches(item.label, exclude) or _matches(Path(item.label).name, exclude))
    ]
    if not kept:
        is_pattern = found or text.startswith(_OPERATORS) or not set(text).isdisjoint("*?[")
        raise UsageError(f"{source.where}: model {text} " + ("matches no model" if is_pattern else "does not exist"))
    return kept
