"""The files that a case reads."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from checkmodel.backends import choice, registry
from checkmodel.backends.dialect import ParsedFlags
from checkmodel.graph.model import external_locations
from checkmodel.system.files import suffix_of
from checkmodel.tensors import layout
from checkmodel.values.case import Case

PATH_FIELDS = ("model", "test_model", "inputs", "golden", "load_ref", "load_ref_from_numpy")
FLAG_FIELDS = ("ref", "test", "extra")


def parsed_flags(case: Case) -> dict[str, ParsedFlags]:
    """The flags that are given, by field, each in the dialect of its side."""
    ref_name, test_name = choice.names_for(case)
    return {
        field: registry.parse_flags(ref_name if field == "ref" else test_name, flags)
        for field in FLAG_FIELDS
        if (flags := getattr(case, field))
    }


def named_by(case: Case) -> list[Path]:
    """The files and folders that its options spell out, and the files that its flags do."""
    named = [value for name in PATH_FIELDS if isinstance(value := getattr(case, name), Path)]
    return named + [Path(path) for flags in parsed_flags(case).values() for path in flags.paths if Path(path).is_file()]


def files_in(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path] if path.is_file() else []
    # Unlike rglob, this follows a link to a data set.
    inner = (
        entry
        for entry in sorted(path.iterdir())
        if not entry.is_symlink() or entry.is_file() or layout.is_data_set(entry)
    )
    return [file for entry in inner for file in files_in(entry)]


def read_by(case: Case) -> Iterator[Path]:
    needed = named_by(case)
    if case.skip_ref and case.save_ref:
        needed.append(case.save_ref)
    if isinstance(case.golden, Path):
        needed += layout.tolerance_files(case.golden)
    beside = {
        name for side in choice.names_for(case) for name in registry.reader_of(side).flag_dialect.files_beside_model
    }
    for model in (case.model, case.test_model):
        if isinstance(model, Path) and model.is_file():
            locations = external_locations(model) if suffix_of(model) == ".onnx" else set()
            needed += [model.parent / name for name in sorted(beside | locations)]
    yield from dict.fromkeys(file for path in needed for file in files_in(path))
