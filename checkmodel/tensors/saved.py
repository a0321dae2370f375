"""Saved references: folders of input_N.pb and output_N.pb, with a manifest of hashes.

A writer stages all files in a subfolder, commits by replacing the manifest, then moves the files up.
A reader takes each file that the manifest lists from that subfolder while it is still there. So a
writer that is killed at any point leaves either the old reference or the new one.
"""

from __future__ import annotations

import contextlib
import json
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from checkmodel.system.files import file_digest, locked, unique_name
from checkmodel.tensors import datasets, pb_files
from checkmodel.tensors.datasets import Entry
from checkmodel.tensors.layout import MANIFEST
from checkmodel.tensors.tensor import Values
from checkmodel.values.errors import UsageError
from checkmodel.values.ports import Signature
from checkmodel.values.results import InputSet, SideSummary, from_plain, to_plain

_FORMAT = 1
_STAGING = ".checkmodel-staging-"
_DATA_FILE = re.compile(r"(?:trial_([0-9]+)_)?(input|output)_([0-9]+)\.pb(\.data)?")


@dataclass(frozen=True)
class SavedFile:
    name: str
    sha256: str
    container: str = "tensor"


@dataclass(frozen=True)
class Manifest:
    format: int
    model: str
    model_sha256: str
    side: SideSummary
    staging: str
    files: list[SavedFile]
    input_sets: list[InputSet] = field(default_factory=list)  # if several were generated
    thorough: bool = True  # whether a check of those sets measures its tolerance unasked


def save(
    folder: Path,
    model: tuple[str, str],
    side: SideSummary,
    signature: Signature,
    trials: list[tuple[Values, Values]],
    described: Sequence[InputSet] = (),
    thorough: bool = False,
) -> None:
    """Save each trial's inputs and outputs. `model` is its name and digest."""
    with _transaction(folder) as staging:
        files = _stage(staging, signature, trials)
        _write_manifest(staging, Manifest(_FORMAT, *model, side, staging.name, files, list(described), thorough))


def install(folder: Path, files: Mapping[str, bytes]) -> None:
    """Save a reference that was made elsewhere."""
    with _transaction(folder) as staging:
        for name in filter(_DATA_FILE.fullmatch, files):
            (staging / name).write_bytes(files[name])
        _write_manifest(staging, replace(from_plain(Manifest, json.loads(files[MANIFEST])), staging=staging.name))


def _write_manifest(staging: Path, manifest: Manifest) -> None:
    (staging / MANIFEST).write_text(json.dumps(to_plain(manifest), indent=1))


@contextlib.contextmanager
def _transaction(folder: Path) -> Iterator[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder):
        _settle(folder)
        staging = folder / unique_name(_STAGING)
        try:
            staging.mkdir()
            yield staging
            (staging / MANIFEST).replace(folder / MANIFEST)
        except OSError as error:
            error.filename, error.filename2 = str(folder), None
            raise
        finally:
            _settle(folder)


def _stage(staging: Path, signature: Signature, trials: list[tuple[Values, Values]]) -> list[SavedFile]:
    files = []
    for trial, (inputs, outputs) in enumerate(trials):
        for role, values, ports in (
            ("input", inputs, signature.inputs),
            ("output", outputs, signature.outputs),
        ):
            for position, (name, value) in enumerate(values.items()):
                container = datasets.container_of(ports, position)
                path = staging / (f"trial_{trial}_{role}_{position}.pb" if trial else f"{role}_{position}.pb")
                written = pb_files.write(path, name, value, optional=container == "optional")
                files += [SavedFile(file.name, file_digest(file), container) for file in written]
    return files


def _settle(folder: Path) -> None:
    """Finish the save that the manifest has committed, and drop any that never got that far."""
    for staging in folder.glob(_STAGING + "*"):
        try:
            manifest = _read_manifest(folder)
        except UsageError:
            manifest = None
        if manifest and manifest.staging == staging.name:
            current = {file.name for file in manifest.files}
            for path in folder.iterdir():
                if _DATA_FILE.fullmatch(path.name) and path.name not in current:
                    path.unlink()
            for path in staging.iterdir():
                path.replace(folder / path.name)
        shutil.rmtree(staging)


def _read_manifest(folder: Path) -> Manifest | None:
    path = folder / MANIFEST
    if not path.exists():
        return None
    try:
        manifest = from_plain(Manifest, json.loads(path.read_bytes()))
        if "/" in manifest.staging or not all(_DATA_FILE.fullmatch(file.name) for file in manifest.files):
            raise ValueError("it lists a file that is no part of a reference")
    except (ValueError, TypeError) as error:
        raise UsageError(f"{path} is damaged ({error}); save the reference again") from None
    if manifest.format > _FORMAT:
        raise UsageError(f"{path} has format {manifest.format}, which needs a newer checkmodel")
    return manifest


def read(folder: Path) -> tuple[Manifest, list[list[Entry]], list[str]] | None:
    """With each trial's values, and the files that have been edited. None if the folder has no manifest."""
    with locked(folder, shared=True):
        if (manifest := _read_manifest(folder)) is None:
            return None
        trials: dict[int, list[Entry]] = {0: []}
        edited = []
        for file in manifest.files:
            staged = folder / manifest.staging / file.name
            source = staged if staged.exists() else folder / file.name
            if not source.exists():
                raise UsageError(f"{source} is missing from the saved reference; save it again")
            if file_digest(source) != file.sha256:
                edited.append(file.name)
            parts = _DATA_FILE.fullmatch(file.name)
            if parts and not parts[4]:
                name, value = pb_files.read(source, file.container)
                trials.setdefault(int(parts[1] or 0), []).append(Entry(name, value, parts[2], int(parts[3])))
        return manifest, list(trials.values()), edited
