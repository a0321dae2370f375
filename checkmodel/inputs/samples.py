"""A data set: many samples of a model's inputs, each read only when it is wanted."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from checkmodel.inputs import given
from checkmodel.system.files import suffix_of
from checkmodel.tensors import datasets, layout
from checkmodel.tensors.datasets import Entry
from checkmodel.tensors.tensor import Values
from checkmodel.values.errors import UsageError
from checkmodel.values.ports import Signature


@dataclass(frozen=True)
class SampleSet:
    source: str
    names: Sequence[str]
    read: Callable[[int], Values]  # which raises a UsageError that names the sample
    unread: Sequence[Path] = ()

    def __len__(self) -> int:
        return len(self.names)


def sample_set(place: Any, signature: Signature, cast: bool) -> SampleSet | None:
    """None if `place` is a single sample, or no data at all."""

    def matched(entries: list[Entry], source: str) -> Values:
        return given.match_inputs(given.split_roles(entries, signature, "input")[0], signature, source, cast)

    if _is_list_of_samples(place, signature):

        def from_list(at: int) -> Values:
            try:
                entries = datasets.from_python(place[at], signature.inputs)
            except UsageError as error:
                raise UsageError(f"inputs[{at}]: {error}") from None
            return matched(entries, f"inputs[{at}]")

        return SampleSet("inputs", [f"inputs[{at}]" for at in range(len(place))], from_list)
    if not isinstance(place, Path) or not place.is_dir() or (place / layout.MANIFEST).exists():
        return None
    if not (names := _sample_names(place, signature)):
        return None
    taken = set(names)
    unread = [path for path in layout.visible(place) if path.name not in taken]
    return SampleSet(
        str(place), names, lambda at: matched(_entries(place / names[at], signature), str(place / names[at])), unread
    )


def _is_list_of_samples(place: Any, signature: Signature) -> bool:
    """For a model that takes a map, a dict in a list is that map, unless its keys are the inputs' names."""
    if not isinstance(place, (list, tuple)) or not place or not isinstance(place[0], Mapping):
        return False
    takes_map = any("map" in port.containers for port in signature.inputs[:1])
    return not takes_map or set(place[0]) == {port.name for port in signature.inputs}


def _entries(path: Path, signature: Signature) -> list[Entry]:
    if path.is_dir():
        return datasets.read_folder(path, signature)
    entries = datasets.read_file(path, signature)
    return [Entry("", entries[0].value)] if suffix_of(path) == ".npy" else entries


def _sample_names(folder: Path, signature: Signature) -> list[str]:
    sets, files = layout.data_sets_in(folder), datasets.data_files_in(folder)
    archives = [path for path in files if suffix_of(path) == ".npz"]
    arrays = [path for path in files if suffix_of(path) == ".npy"]
    if sets:
        samples = list({*sets, *archives}) if len(sets) > 1 else []
    elif not files:
        samples = [path for path in layout.visible(folder) if path.is_dir() and layout.looks_like_data(path)]
    elif len(archives) > 1 and not _are_parts_of_one(archives, signature):
        samples = archives
    else:
        samples = arrays if _are_samples_of_one_input(arrays, signature) and not archives else []
    return sorted((path.name for path in samples), key=natural_order)


def _are_parts_of_one(archives: list[Path], signature: Signature) -> bool:
    """As with inputs.npz beside outputs.npz: together they give no input twice."""
    ports = len(signature.inputs) + len(signature.defaulted)
    if len(archives) > ports + len(signature.outputs):
        return False
    entries = [entry for path in archives for entry in datasets.read_file(path, signature)]
    inputs = given.split_roles(entries, signature, "input")[0]
    return len({(entry.name, entry.position) for entry in inputs}) == len(inputs) <= ports


def _are_samples_of_one_input(arrays: list[Path], signature: Signature) -> bool:
    names = {port.name for port in signature.inputs + signature.defaulted + signature.outputs}
    has_roles = any(path.stem in names or path.stem.lower().startswith("output_") for path in arrays)
    return len(signature.inputs) == 1 and len(arrays) > 1 and not has_roles


def natural_order(name: str) -> list[tuple[int, str]]:
    """2.npz comes before 10.npz."""
    return [(len(part) if part.isdigit() else 0, part) for part in re.split("([0-9]+)", name)]
