"""ONNX's test-data layout, as its own runner, ONNX Runtime's and the model zoo use it.

A folder holds a model, its data sets, and perhaps its tolerances.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from checkmodel.system.files import suffix_of
from checkmodel.values import options
from checkmodel.values.case import PerOutput
from checkmodel.values.errors import UsageError
from checkmodel.values.results import Notice

ONNX_TOLERANCES, RUNNER_TOLERANCES = "data.json", "config.txt"
MANIFEST = "checkmodel.json"  # of a saved reference
DATA_SUFFIXES = (".pb", ".npy", ".npz")
MODEL_SUFFIXES = (".onnx", ".onnxtext", ".onnxtxt", ".mlir")
PACKED_SUFFIXES = (".gz", ".tgz", ".tar", ".zip", ".xz", ".bz2", ".ort")  # which may hold a model too
ZOO_ARCHIVE = re.compile(r"test_data_[0-9]+\.npz", re.IGNORECASE)
_DATA_FOLDER = re.compile(r"test_data_(set.*|[0-9]+)", re.IGNORECASE)
FIRST_DATA_SET = "test_data_set_0"
_FIRST_DATA_SETS = (FIRST_DATA_SET, "test_data_set_1", "test_data_0.npz", "test_data_1.npz", "test_data/output_0.pb")
_RUNNER_KEYS = {"per_sample_tolerance": "atol", "relative_per_sample_tolerance": "rtol"}


def visible(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not path.name.startswith("."))


def is_data_set(path: Path) -> bool:
    return bool(ZOO_ARCHIVE.fullmatch(path.name) or (_DATA_FOLDER.fullmatch(path.name) and not path.is_file()))


def data_sets_in(folder: Path) -> list[Path]:
    return sorted(filter(is_data_set, visible(folder)), key=lambda path: (len(path.name), path.name))


def has_test_data(folder: Path) -> bool:
    """Without listing the folder, which may hold thousands of models. A saved reference is checkmodel's own."""
    loose = (folder / "output_0.pb").exists() and not (folder / MANIFEST).exists()
    return loose or any(os.path.lexists(folder / name) for name in _FIRST_DATA_SETS)


def models_in(folder: Path) -> list[Path]:
    """model.onnx if there is one, and else every model. One in text form may only be a printed copy."""
    found = [path for path in visible(folder) if suffix_of(path) in MODEL_SUFFIXES and not path.is_dir()]
    binary = {path.stem for path in found if suffix_of(path) == ".onnx"}
    found = [path for path in found if suffix_of(path) == ".onnx" or path.stem not in binary]
    return [path for path in found if path.name.lower() == "model.onnx"] or found


def own_data_sets(model: Path) -> list[Path]:
    """Those beside a model, or in its folder, unless the folder's own model is another."""
    folder = model if model.is_dir() else model.parent
    if not (model.is_dir() or model.name.lower() == "model.onnx" or has_test_data(folder)):
        return []
    return data_sets_in(folder) if model.is_dir() or models_in(folder) == [model] else []


def is_link_up(path: Path) -> bool:
    """Whether it leads to a folder that it lies in."""
    return path.is_symlink() and path.is_dir() and path.parent.resolve().is_relative_to(path.resolve())


def inner_folders(folder: Path, seen: set[Path]) -> list[Path]:
    """Those that a walk has not `seen` yet. Links are followed, but never in a circle."""
    found = []
    for path in sorted((path for path in visible(folder) if path.is_dir()), key=Path.is_symlink):
        if not is_link_up(path) and (real := path.resolve()) not in seen:
            seen.add(real)
            found.append(path)
    return sorted(found)


def files_below(path: Path, seen: set[Path] | None = None) -> Iterator[Path]:
    """At any depth. A file is all that lies below itself."""
    if not path.is_dir():
        yield path
    elif not is_link_up(path):
        seen = {path.resolve()} if seen is None else seen
        yield from (inner for inner in visible(path) if not inner.is_dir())
        for folder in inner_folders(path, seen):
            yield from files_below(folder, seen)


def role_by_name(file: Path) -> str | None:
    """Whether it is named like an input or an output, whatever its format."""
    found = re.match(r"(input|output)_?[0-9]", file.name.lower())
    return found[1] if found else None


def looks_like_data(path: Path) -> bool:
    return any(suffix_of(file) in DATA_SUFFIXES or role_by_name(file) for file in files_below(path))


def tolerance_files(data: Path) -> list[Path]:
    """Those that speak for a data set, or for a folder of data sets."""
    # A set is known by its name, which `.` and a link both hide.
    folder = next((path.parent for path in (data.absolute(), data.resolve()) if is_data_set(path)), data)
    return [path for name in (ONNX_TOLERANCES, RUNNER_TOLERANCES) if (path := folder / name).is_file()]


class Tolerances(NamedTuple):
    by_option: dict[str, PerOutput]  # "rtol" and "atol", where a file sets them
    warnings: list[Notice]


def tolerances_for(data: Path) -> Tolerances:
    """Where both files set one, the tighter holds."""
    found = Tolerances({}, [])
    for path in tolerance_files(data):
        try:
            stated = _from_json(path) if path.name == ONNX_TOLERANCES else _from_lines(path, found.warnings)
            for option, value in stated.items():
                choices = [options.tolerance(value), *filter(None, [found.by_option.get(option)])]
                found.by_option[option] = min(choices, key=lambda choice: choice.default or 0)
        except (ValueError, RecursionError) as error:
            raise UsageError(f"{path}: {error}") from None
    return found


def _from_json(path: Path) -> dict[str, object]:
    data = json.loads(path.read_bytes())
    return {option: data[option] for option in ("rtol", "atol") if isinstance(data, dict) and option in data}


def _from_lines(path: Path, warnings: list[Notice]) -> dict[str, object]:
    stated: dict[str, object] = {}
    for number, line in enumerate(path.read_text(encoding="utf-8-sig").splitlines(), 1):
        key, _, value = (part.strip() for part in line.partition("#")[0].partition(":"))
        if key in _RUNNER_KEYS:
            stated[_RUNNER_KEYS[key]] = value
        elif key:
            message = f"{path}:{number} is not read: checkmodel knows only {' and '.join(_RUNNER_KEYS)}, as KEY:VALUE"
            warnings.append(Notice("unread-files", message))
    return stated
