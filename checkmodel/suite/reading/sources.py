"""Where a suite's models come from: files, patterns, test-data folders, the hub and ONNX's own cases."""

from __future__ import annotations

import fnmatch
import glob
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from checkmodel.execution.cache import holds_cache
from checkmodel.suite.reading.suite_file import Source, beside
from checkmodel.suite.results.folder import holds_reports
from checkmodel.system.files import suffix_of
from checkmodel.tensors import layout
from checkmodel.values import options
from checkmodel.values.errors import UsageError

_OPERATORS = "onnx://"


class Found(NamedTuple):
    label: str
    model: Path | str
    golden: Path | None = None


class LeftOut(NamedTuple):
    label: str
    reason: str


def _in_folder(folder: Path, label_of: Callable[[Path], str], seen: set[Path]) -> Iterator[Found | LeftOut]:
    """Every model at any depth, with the data sets beside it as its golden."""
    if folder.resolve() in seen:
        return
    seen.add(folder.resolve())
    entries, models = layout.visible(folder), layout.models_in(folder)
    golden = folder if any(map(layout.is_data_set, entries)) else None
    if golden and not models:
        models = [folder / "model.onnx"]  # whose absence then fails the case
    is_one_case = len(models) == 1 and (golden or models[0].name.lower() == "model.onnx")
    yield from (Found(label_of(folder if is_one_case else model), model, golden) for model in models)
    stems = {model.stem for model in models}
    for path in entries:
        if layout.is_data_set(path):
            continue
        if path.is_dir():
            if not holds_reports(path) and not holds_cache(path):  # their models are checkmodel's own
                yield from _in_folder(path, label_of, seen)
        elif suffix_of(path) in layout.PACKED_SUFFIXES:
            yield LeftOut(label_of(path), "it is not an ONNX model, and archives are not unpacked")
        elif suffix_of(path) in layout.MODEL_SUFFIXES and path.stem not in stems:
            yield LeftOut(label_of(path), "its folder's model is model.onnx")
        elif path.stem.lower() == "output_0" and not golden:
            yield LeftOut(label_of(folder), "its data is not in a test_data_set_N folder beside a model")


def _matches(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)


def _paths(source: Source) -> list[Path]:
    """A name that exists is never a pattern, whatever brackets it holds."""
    try:
        literal = beside(source.folder, source.text)
    except ValueError as error:
        raise UsageError(f"{source.where}: model: {error}") from None
    if literal.exists():
        return [literal]
    # Unlike Path.glob, this takes absolute patterns and skips hidden files.
    names = glob.glob(str(options.path(source.text)), root_dir=source.folder, recursive=True)  # noqa: PTH207
    return [beside(source.folder, name) for name in sorted(names)]


def _on_disk(source: Source, root: Path, exclude: Sequence[str]) -> Iterator[Found | LeftOut]:
    def label_of(path: Path) -> str:
        return str(path) if Path(source.text).is_absolute() else os.path.relpath(path, root)

    seen: set[Path] = set()
    taken: set[Path | str] = set()
    for path in _paths(source):
        for item in _in_folder(path, label_of, seen) if path.is_dir() else [Found(label_of(path), path)]:
            # A folder that is excluded takes with it all that was found inside.
            depth = len(Path(item.label).parts) - len(Path(label_of(path)).parts)
            places = [Path(item.label), *list(Path(item.label).parents)[:depth]]
            if any(_matches(name, exclude) for place in places for name in (str(place), place.name)):
                continue
            if isinstance(item, LeftOut):
                yield item
            elif item.model not in taken:  # a pattern can match both a folder and its model
                taken.add(item.model)
                yield item


def resolve(
    source: Source, root: Path, exclude: Sequence[str], operator_folder: Callable[[], Path]
) -> list[Found | LeftOut]:
    """Labels are relative to `root`, so that a case has one name wherever the suite is run from."""
    text = source.text
    if text.startswith("hf://"):
        return [Found(text, text)]
    items: list[Found | LeftOut]
    if text.startswith(_OPERATORS):
        patterns = [prefix + text.removeprefix(_OPERATORS) for prefix in ("", "test_")]
        folders = (path for path in sorted(operator_folder().iterdir()) if _matches(path.name, patterns))
        items = [Found(path.name, path / "model.onnx", path) for path in folders if not _matches(path.name, exclude)]
    else:
        items = list(_on_disk(source, root, exclude))
    if not any(isinstance(item, Found) for item in items):
        is_pattern = text.startswith(_OPERATORS) or not set(text).isdisjoint("*?[") or _paths(source)
        raise UsageError(f"{source.where}: model {text} " + ("matches no model" if is_pattern else "does not exist"))
    return items
