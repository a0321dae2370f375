"""Which files and folders below a folder are a data set's samples."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from checkmodel.inputs.given import check_value
from checkmodel.system.files import suffix_of
from checkmodel.tensors import datasets, layout
from checkmodel.tensors.datasets import Entry
from checkmodel.values.case import DEFAULT_REFERENCE_FOLDER
from checkmodel.values.errors import UsageError
from checkmodel.values.ports import Signature

Content = Literal["input", "output"]  # what a value is taken for, if nothing says which it is


@dataclass(frozen=True)
class SampleSearch:
    """For the inputs or the outputs of a model."""

    signature: Signature
    content: Content

    def samples_below(self, folder: Path) -> list[Path]:
        """None if its own files are the parts of the only one."""
        found = self._walk(folder, {folder.resolve()}, is_choosy=False)
        is_lone_file = len(found) == 1 and found == datasets.data_files_in(folder) and not layout.is_data_set(found[0])
        return [] if is_lone_file or found == [folder] else found

    def _walk(self, folder: Path, seen: set[Path], is_choosy: bool) -> list[Path]:
        """In a tree of mere folders, all data is taken for samples, so that a bad one is named.

        Below other samples it may be anything, such as labels, and is taken only if it is for this model.
        """
        inner = [path for path in layout.inner_folders(folder, seen) if not layout.is_data_set(path)]
        if not (inner or is_choosy):
            return self._own_samples(folder)
        has_own = bool(layout.data_sets_in(folder)) or self.holds_any(datasets.data_files_in(folder))
        if is_choosy := is_choosy or has_own:
            inner = [path for path in inner if not is_a_case_of_its_own(path)]
        inner = [path for path in inner if path.name != DEFAULT_REFERENCE_FOLDER.name]
        below = [sample for path in inner for sample in self._walk(path, seen, is_choosy)]
        return self._own_samples(folder) + below if has_own or not (below or is_choosy) else below

    def _own_samples(self, folder: Path) -> list[Path]:
        sets, files = layout.data_sets_in(folder), datasets.data_files_in(folder)
        archives = [path for path in files if suffix_of(path) == ".npz" and path not in sets]
        if sets:
            return [*sets, *(path for path in archives if len(sets) > 1 and self.holds_any([path]))]
        if are_samples(archives, self.signature) or (archives == files and len(files) < 2):
            return archives
        arrays = [path for path in files if suffix_of(path) == ".npy"]
        arrays = arrays if len(arrays) > 1 else files
        return arrays if not archives and self._are_of_the_only_input(arrays) else [folder]

    def _are_of_the_only_input(self, files: list[Path]) -> bool:
        """Whether each is a sample with a name of its own, such as cat_17.npy."""
        signature = self.signature
        if self.content != "input" or len(signature.inputs) != 1:
            return False
        others = {port.name for port in signature.defaulted + signature.outputs}
        if any(
            path.stem in {*others, signature.inputs[0].name} or layout.role_by_name(path) == "output" for path in files
        ):
            return False
        protos = (path for path in files if suffix_of(path) == ".pb")
        return not any(layout.role_by_name(path) or _names_in(path, signature) & others for path in protos)

    def holds_any(self, files: Iterable[Path]) -> bool:
        """Whether one has a value that is searched for."""
        return any(map(self._holds_one, files))

    def _holds_one(self, file: Path) -> bool:
        if layout.role_by_name(file) == self.content:
            return True
        if suffix_of(file) not in layout.DATA_SUFFIXES:
            return False
        try:
            return any(map(self._is_wanted, datasets.read_file(file, self.signature)))
        except (UsageError, OSError):  # an archive may have been a sample, but any program writes .pb files
            return suffix_of(file) == ".npz"

    def _is_wanted(self, entry: Entry) -> bool:
        ports = self.signature.inputs if self.content == "input" else self.signature.outputs
        if entry.role or not entry.name:
            return entry.role in (self.content, "")
        names = {port.name for port in self.signature.inputs + self.signature.outputs}
        if entry.name in names or self.content == "output" or len(ports) != 1:
            return any(port.name == entry.name for port in ports)
        with contextlib.suppress(UsageError):
            check_value(ports[0], entry.value, "")
            return True
        return False


def is_a_case_of_its_own(folder: Path) -> bool:
    """A saved reference or another model's folder, such as a reproducer, is no part of the data around it."""
    return folder.is_dir() and ((folder / layout.MANIFEST).exists() or bool(layout.models_in(folder)))


def are_samples(archives: list[Path], signature: Signature | None) -> bool:
    """They are if they repeat a value, unlike inputs.npz beside outputs.npz."""
    seen: set[tuple[str, str, int | None]] = set()
    for archive in archives if len(archives) > 1 else ():
        labels = {(entry.name, entry.role, entry.position) for entry in datasets.read_file(archive, signature)}
        if seen & labels:
            return True
        seen |= labels
    return False


def _names_in(file: Path, signature: Signature) -> set[str]:
    return {entry.name for entry in datasets.read_file(file, signature)}
