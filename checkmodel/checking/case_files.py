"""The files that a case reads, and who else can read them."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from checkmodel.backends import choice, registry
from checkmodel.backends.dialect import ParsedFlags
from checkmodel.checking.steps.tokenizing import tokenizer_beside
from checkmodel.execution.cache import is_in_cache
from checkmodel.graph.model import external_locations
from checkmodel.system.files import suffix_of
from checkmodel.system.privacy import OWNER_ONLY, Privacy
from checkmodel.tensors import layout
from checkmodel.values import options
from checkmodel.values.case import Case
from checkmodel.values.errors import UsageError

FLAG_FIELDS = ("ref", "test", "extra")


def parsed_flags(case: Case) -> dict[str, ParsedFlags]:
    """The flags that are given, by field, each in the dialect of its side."""
    ref_name, test_name = choice.names_for(case)
    return {
        field: registry.parse_flags(ref_name if field == "ref" else test_name, flags)
        for field in FLAG_FIELDS
        if (flags := getattr(case, field))
    }


def files_in(path: Path, above: tuple[Path, ...] = ()) -> list[Path]:
    """Unlike rglob, this follows a link to a folder of data, unless that leads in a circle."""
    if not path.is_dir():
        return [path] if path.is_file() else []
    if (real := path.resolve()) in above:
        return []
    inner = (
        entry
        for entry in sorted(path.iterdir())
        if not entry.is_symlink() or entry.is_file() or layout.is_data_set(entry) or layout.looks_like_data(entry)
    )
    return [file for entry in inner for file in files_in(entry, (*above, real))]


def named_in_flags(case: Case) -> list[Path]:
    return [Path(path) for flags in parsed_flags(case).values() for path in flags.paths if Path(path).is_file()]


def read_by(case: Case) -> list[Path]:
    return list(dict.fromkeys(_models_and_data(case) + _settings(case)))


def _models(case: Case) -> list[Path]:
    paths = (path for path in (case.model, case.test_model) if isinstance(path, Path))
    return [model for path in paths for model in (layout.models_in(path) if path.is_dir() else files_in(path))]


def _models_and_data(case: Case) -> list[Path]:
    models = _models(case)
    needed = list(models)
    for model in (model for model in models if suffix_of(model) == ".onnx"):
        needed += [model.parent / name for name in sorted(external_locations(model))]
    needed += case.data_paths
    if (case.asks_for_steps or case.require) and not case.tokenizer:
        needed += filter(None, map(tokenizer_beside, models))
    if isinstance(case.golden, Path):
        needed += layout.tolerance_files(case.golden)
    if isinstance(case.model, Path) and not options.names_data(case) and (sets := layout.own_data_sets(case.model)):
        needed += [*sets, *layout.tolerance_files(sets[0])]
    return [file for path in needed for file in files_in(path)]


def _settings(case: Case) -> list[Path]:
    """The files that its compilers read."""
    dialects = (registry.reader_of(side).flag_dialect for side in choice.names_for(case))
    names = sorted({name for dialect in dialects for name in dialect.files_beside_model})
    beside = (model.with_name(name) for model in _models(case) for name in names)
    return [*named_in_flags(case), *filter(Path.is_file, beside)]


def data_folders(case: Case) -> set[Path]:
    """Those that its inputs or its golden really lie in. No reference is saved there."""
    places = [path for path in (case.inputs, case.load_ref, case.golden) if isinstance(path, Path)]
    inner = (entry for place in places if place.is_dir() for entry in layout.visible(place))
    places += [entry for entry in inner if entry.is_file() or layout.is_data_set(entry)]
    return {place.resolve().parent if place.is_file() else place.resolve() for place in places}


def privacy_of(*cases: Case, more: Iterable[Path] = (), with_settings: bool = False) -> Privacy:
    """That of all they write, since even a report shows values. A reproducer also copies their settings."""
    try:
        files = [file for case in cases for file in (read_by(case) if with_settings else _models_and_data(case))]
        files += [file for path in more for file in files_in(path)]
    except (OSError, UsageError):
        return OWNER_ONLY
    return Privacy.of(file for file in files if not is_in_cache(file))  # ONNX's own cases are public
