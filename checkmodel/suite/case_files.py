"""The files that a case reads."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from checkmodel.backends.dialect import named_paths
from checkmodel.graph.model import external_locations
from checkmodel.values.case import Case

PATH_FIELDS = ("model", "test_model", "inputs", "golden", "load_ref", "load_ref_from_numpy")
FLAG_FIELDS = ("ref", "test", "extra")


def named_by(case: Case) -> list[Path]:
    """The files and folders that its options and flags spell out."""
    named = [value for name in PATH_FIELDS if isinstance(value := getattr(case, name), Path)]
    return named + [
        path for name in FLAG_FIELDS for _, path in named_paths(getattr(case, name) or ()) if path.is_file()
    ]


def files_in(path: Path) -> list[Path]:
    return [file for file in (sorted(path.rglob("*")) if path.is_dir() else [path]) if file.is_file()]


def read_by(case: Case) -> Iterator[Path]:
    needed = [*named_by(case), *([case.save_ref] if case.skip_ref and case.save_ref else [])]
    for model in (case.model, case.test_model):
        if isinstance(model, Path) and model.is_file():
            locations = external_locations(model) if model.suffix == ".onnx" else set()
            needed += [model.parent / name for name in ("omconfig.json", *sorted(locations))]
    for path in needed:
        yield from files_in(path)
