"""Resolving and checking a tensor's external data."""

from __future__ import annotations

import math
from pathlib import Path
from typing import NamedTuple

from checkmodel.tensors import dtypes
from checkmodel.tensors.protos import pb
from checkmodel.values.errors import UsageError

LFS_POINTER = b"version https://git-lfs"


class Extent(NamedTuple):
    location: str
    offset: int
    length: int


def is_external(tensor: pb.TensorProto) -> bool:
    return tensor.data_location == pb.TensorProto.EXTERNAL


def reject_placeholder(path: Path, what: str) -> None:
    """Name the usual reasons why a file holds no data."""
    if not path.is_file():
        raise UsageError(f"{what} {path} " + ("is not a file" if path.exists() else "does not exist"))
    with path.open("rb") as stream:
        start = stream.read(len(LFS_POINTER))
    if not start:
        raise UsageError(f"{what} {path} is empty")
    if start == LFS_POINTER:
        raise UsageError(f"{what} {path} is a Git LFS pointer, not the data: run `git lfs pull`")


def extent_of(tensor: pb.TensorProto) -> Extent:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    needed = dtypes.packed_size(dtypes.of_code(tensor.data_type), math.prod(tensor.dims))
    try:
        extent = Extent(entries["location"], int(entries.get("offset", 0)), int(entries.get("length", needed)))
    except (KeyError, ValueError):
        raise UsageError(f"tensor {tensor.name!r} has a bad external data entry: {entries}") from None
    if extent.length != needed or extent.offset < 0:
        raise UsageError(
            f"tensor {tensor.name!r} needs {needed:,} bytes for its shape, but "
            f"{extent.location} gives it {extent.length:,} at offset {extent.offset}"
        )
    return extent


def escapes(location: str) -> bool:
    return "\0" in location or Path(location).is_absolute() or ".." in Path(location).parts


def _homes(owner: Path) -> list[Path]:
    """Where a file's data may lie: beside it, or in the store that it is a link into.

    Hugging Face's cache links a snapshot's files into the repository's `blobs`, or into one that all share.
    """
    repositories = [folder.parent for folder in owner.parent.resolve().parents if folder.name == "snapshots"]
    stores = [(root / "blobs").resolve() for repository in repositories for root in (repository, repository.parent)]
    stores += [folder for folder in owner.resolve().parents if folder.name == "blobs" and owner.is_symlink()]
    return [owner.parent.resolve(), owner.resolve().parent, *stores]


def locate(owner: Path, location: str, end: int) -> Path:
    """The data file, which must lie in its owner's folder and hold `end` bytes."""
    folder = owner.parent
    path = folder / location
    if escapes(location):
        raise UsageError(f"{owner}: external data {location!r} points outside its folder")
    if not any(map(path.resolve().is_relative_to, _homes(owner))):
        raise UsageError(f"{owner}: external data {location!r} is a link to a file outside its folder")
    if end or not path.is_file():
        reject_placeholder(path, f"{owner}: external data file")
    if path.stat().st_size < end:
        raise UsageError(f"{owner}: external data file {path} is truncated: {path.stat().st_size:,} of {end:,} bytes")
    return path
