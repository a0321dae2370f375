"""Saved references: folders of input_N.pb and output_N.pb, with a manifest of hashes.

A writer stages all files in a subfolder, commits by replacing the manifest, then moves the files up.
A reader takes each file that the manifest lists from that subfolder while it is still there. So a
writer that is killed at any point leaves either the old reference or the new one.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import re
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from checkmodel.system.files import file_digest, locked, unique_name
from checkmodel.system.outputs import Output, require_writable
from checkmodel.system.privacy import PUBLIC, Privacy, give_mode
from checkmodel.tensors import datasets, pb_files
from checkmodel.tensors.datasets import Entry
from checkmodel.tensors.layout import MANIFEST
from checkmodel.tensors.tensor import OpenFile, Values
from checkmodel.values.courses import SavedSteps
from checkmodel.values.errors import UsageError
from checkmodel.values.ports import Signature
from checkmodel.values.results import InputSet, SideSummary, from_plain, to_plain

_FORMAT = 1
_STAGING = ".checkmodel-staging-"
TOLERANCES, STEPS = "checkmodel.tolerances", "checkmodel.steps"
_DATA_FILE = re.compile(r"(?:trial_([0-9]+)_)?(input|output)_([0-9]+)\.pb(\.data)?|checkmodel\.(?:tolerances|steps)")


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
    steps: SavedSteps | None = None


def save(
    folder: Path,
    model: tuple[str, str],
    side: SideSummary,
    signature: Signature,
    trials: list[tuple[Values, Values]],
    described: Sequence[InputSet] = (),
    thorough: bool = False,
    privacy: Privacy = PUBLIC,
    writers: Mapping[str, Callable[[Path], object]] | None = None,
    steps: SavedSteps | None = None,
) -> None:
    """Save each trial's inputs and outputs. `model` is its name and digest, and `writers` are of further files."""
    with _transaction(folder, privacy) as staging:
        files = _stage(staging, signature, trials)
        for name, write in (writers or {}).items():
            write(staging / name)
            files.append(SavedFile(name, file_digest(staging / name)))
        _write_manifest(staging, Manifest(_FORMAT, *model, side, staging.name, files, list(described), thorough, steps))


def install(folder: Path, files: Mapping[str, bytes], privacy: Privacy) -> None:
    """Save a reference that was made elsewhere."""
    with _transaction(folder, privacy) as staging:
        for name in filter(_DATA_FILE.fullmatch, files):
            (staging / name).write_bytes(files[name])
        _write_manifest(staging, replace(from_plain(Manifest, json.loads(files[MANIFEST])), staging=staging.name))


def _write_manifest(staging: Path, manifest: Manifest) -> None:
    (staging / MANIFEST).write_text(json.dumps(to_plain(manifest), indent=1))


def outputs_in(folder: Path) -> list[Output]:
    """The files that a save there would replace or remove, and those that it always writes."""
    is_ours = dict.fromkeys((MANIFEST, "input_0.pb", "output_0.pb"), True)
    if folder.is_dir():
        with locked(folder):  # so that all are judged at one moment, while other checks save there
            _settle(folder)
            names = sorted(path.name for path in folder.iterdir())
            ours = _ours_in(folder)
            is_ours |= {name: name in ours for name in names if name == MANIFEST or _DATA_FILE.fullmatch(name)}
    return [
        Output("--save-ref", folder / name, (lambda _: True) if own else (lambda _: False))
        for name, own in is_ours.items()
    ]


def _ours_in(folder: Path) -> set[str]:
    """What is as a manifest has it, and what CheckONNXModel.py saved, perhaps over that."""
    try:
        manifest = _read_manifest(folder)
    except UsageError:
        return set()
    hashes = {file.name: file.sha256 for file in manifest.files} if manifest else {}
    files = [path for path in folder.iterdir() if _DATA_FILE.fullmatch(path.name) and path.is_file()]
    ours = {path.name for path in files if path.name in hashes and file_digest(path) == hashes[path.name]}
    return {MANIFEST, *ours, *_of_checkonnxmodel(folder, ours)}


def _of_checkonnxmodel(folder: Path, others: set[str]) -> list[str]:
    """It leaves no mark, but it numbers its inputs and outputs from 0, and names none of them.

    ONNX's test data often looks the same, and is known by its folder's name.
    """
    found: list[str] = []
    for role in ("input", "output"):
        names = (f"{role}_{position}.pb" for position in itertools.count())
        found += itertools.takewhile(lambda name: name not in others and _is_unnamed(folder / name), names)
    is_whole = "output_0.pb" in found and ("input_0.pb" in found or not (folder / "input_0.pb").exists())
    is_test_data = any(path.name.lower().startswith("test_data") for path in (folder, folder.resolve()))
    return found if is_whole and not is_test_data else []


def _is_unnamed(path: Path) -> bool:
    with contextlib.suppress(UsageError):
        return path.is_file() and not pb_files.read(path)[0]
    return False


@contextlib.contextmanager
def _transaction(folder: Path, privacy: Privacy) -> Iterator[Path]:
    require_writable(outputs_in(folder))
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder):
        _settle(folder)
        staging = folder / unique_name(_STAGING)
        try:
            staging.mkdir(0o700)
            yield staging
            for path in staging.iterdir():
                give_mode(path, privacy, successor_of=folder / path.name)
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
        raise UsageError(f"{path} is damaged ({error}); remove the reference, and save it again") from None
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
            if parts and parts[2] and not parts[4]:
                name, value = pb_files.read(source, file.container)
                trials.setdefault(int(parts[1] or 0), []).append(Entry(name, value, parts[2], int(parts[3])))
        return manifest, list(trials.values()), edited


def trials_in(folder: Path) -> int:
    """How many it holds. A folder without a manifest counts as one."""
    manifest = _read_manifest(folder)
    names = (_DATA_FILE.fullmatch(file.name) for file in (manifest.files if manifest else ()))
    return 1 + max((int(parts[1] or 0) for parts in names if parts), default=0)


def open_file(folder: Path, manifest: Manifest, name: str) -> OpenFile | None:
    """None if it has no such file, or another reference has been saved there since the manifest was read."""
    with locked(folder, shared=True):
        if not any(file.name == name for file in manifest.files) or _read_manifest(folder) != manifest:
            return None
        staged = folder / manifest.staging / name
        return OpenFile(staged if staged.exists() else folder / name)
