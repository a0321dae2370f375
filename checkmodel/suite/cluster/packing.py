"""A case packed with the files that it needs, for a machine that shares no disk with this one."""

from __future__ import annotations

import json
import os
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from checkmodel.checking import case_files
from checkmodel.checking.saving import not_saved_warning
from checkmodel.execution.processes import Processes
from checkmodel.execution.runner import Runner
from checkmodel.suite.local import run_case
from checkmodel.suite.tasks import Identities
from checkmodel.system.cleanup import scratch_folder
from checkmodel.system.files import atomic_file, write_text
from checkmodel.system.privacy import PUBLIC, Privacy
from checkmodel.tensors import layout, saved
from checkmodel.values import options
from checkmodel.values.case import PATH_FIELDS, REPORT_PATHS, Case
from checkmodel.values.errors import UsageError
from checkmodel.values.results import Result, from_plain

_WRITTEN = ("reproducer", "save_ref")
_THIS_MACHINE_ONLY: dict[str, Any] = dict.fromkeys(("cache_dir", "cache_ref_model", "cache_test_model", *REPORT_PATHS))

_THERE = "\0"  # in a flag, which can hold no such character, it stands for the other machine's folder

Files = dict[str, tuple[bytes, int]]  # contents and mode by path


class Answer(NamedTuple):
    result: dict[str, Any] | None  # as if it had run at home; None if the earlier one stands
    written: dict[str, Files]  # by option


class PackedCase(NamedTuple):
    case: Case
    places: dict[str, str]  # each path as the case spells it, and its absolute form
    files: Files
    taken: list[str]  # names in the folder for reproducers, which those that come back must not replace
    unchanged_if: Identities | None


def _contents(file: Path) -> tuple[bytes, int]:
    return file.read_bytes(), file.stat().st_mode & 0o777


def _absolute(path: str | Path) -> str:
    return os.path.abspath(path)  # noqa: PTH100 - `..` must go, and links must stay


def pack(case: Case, unchanged_if: Identities | None = None) -> PackedCase:
    named = (
        *case.paths_read,
        *case_files.named_in_flags(case),
        *filter(None, (getattr(case, name) for name in _WRITTEN)),
    )
    files = {_absolute(file): _contents(file) for file in case_files.read_by(case)}
    if isinstance(case.model, Path) and not options.names_data(case) and layout.has_test_data(case.model.parent):
        # Unused data stays here, but the warning about it must not.
        first = _absolute(case.model.with_name(layout.FIRST_DATA_SET))
        if not any(Path(name).is_relative_to(first) for name in files):
            files[first] = (b"", 0o644)
    taken = [path.name for path in case.reproducer.glob("*")] if case.reproducer else []
    flags: dict[str, Any] = {
        field: parsed.with_paths(lambda path: _THERE + _absolute(path) if _absolute(path) in files else path)
        for field, parsed in case_files.parsed_flags(case).items()
    }
    places = {str(path): _absolute(path) for path in named}
    return PackedCase(replace(case, **_THIS_MACHINE_ONLY, **flags), places, files, taken, unchanged_if)


def write_files(files: Files, root: str, privacy: Privacy = PUBLIC) -> None:
    for name, (data, mode) in files.items():
        with atomic_file(Path(root + name), privacy, mode) as stream:
            stream.write(data)


def files_under(folder: Path) -> Files:
    return {f"/{file.relative_to(folder)}": _contents(file) for file in case_files.files_in(folder)}


def opened(packed: PackedCase, folder: Path) -> Case:
    """Writes its files under `folder`, each at its own absolute path. The case's flags then name those."""
    write_files(packed.files, str(folder))
    flags: dict[str, Any] = {
        name: tuple(word.replace(_THERE, str(folder)) for word in words)
        for name in case_files.FLAG_FIELDS
        if (words := getattr(packed.case, name))
    }
    return replace(packed.case, **flags)


def run_packed(packed: PackedCase, processes: Processes) -> Answer:
    """On the other machine."""
    with scratch_folder() as folder:
        there = {spelling: f"{folder}{absolute}" for spelling, absolute in packed.places.items()}
        case = opened(packed, folder)
        changes: dict[str, Any] = {
            name: Path(there[str(value)])
            for name in PATH_FIELDS + _WRITTEN
            if isinstance(value := getattr(case, name), Path)
        }
        placeholders = [changes["reproducer"] / name for name in packed.taken]
        for path in placeholders:
            write_text(path, "")
        result = run_case(replace(case, **changes), Runner(processes), packed.unchanged_if)
        text = json.dumps(None if result is None else result.to_json())
        for path in placeholders:
            path.unlink()
        for spelling in sorted(there, key=lambda name: -len(there[name])):
            text = text.replace(json.dumps(there[spelling])[1:-1], json.dumps(spelling)[1:-1])
        written = {
            name: files_under(changes[name])
            for name in _WRITTEN
            if name in changes and not (name == "save_ref" and case.skip_ref)
        }
    return Answer(json.loads(text), written)


def unpack(case: Case, answer: Answer) -> Result | None:
    """Back at home."""
    if answer.result is None:
        return None
    result = from_plain(Result, answer.result)
    if files := answer.written.get("reproducer"):
        write_files(files, str(case.reproducer), case_files.privacy_of(case, with_settings=True))
    if (files := answer.written.get("save_ref")) and case.save_ref:
        try:
            contents = {name[1:]: data for name, (data, _) in files.items()}
            saved.install(case.save_ref, contents, case_files.privacy_of(case))
        except (OSError, UsageError) as error:
            return replace(result, saved_reference=None, warnings=[*result.warnings, not_saved_warning(error)])
    return result
