"""The one reader of test data: a file, a folder, a saved reference or Python's values, as one sample or as many."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from checkmodel.inputs.sample_search import Content, SampleSearch
from checkmodel.system.files import suffix_of
from checkmodel.tensors import datasets, layout, saved
from checkmodel.tensors.datasets import Entry
from checkmodel.tensors.saved import Manifest
from checkmodel.values.courses import SavedSteps
from checkmodel.values.errors import UsageError
from checkmodel.values.ports import Signature


@dataclass(frozen=True)
class StoredData:
    """A sample is read only when it is wanted."""

    source: str
    read: Callable[[int], list[Entry]]
    names: Sequence[str] = ()  # of its samples; none if it is just one
    is_numbered: bool = False  # whether they are a check's trials, as ONNX's layout and a saved reference number them
    manifest: Manifest | None = None
    edited: Sequence[str] = ()  # the files that are not as the manifest has them
    unread: Sequence[Path] = ()  # the other files and folders beside those that are read
    hidden: Sequence[Path] = ()  # and those whose names start with a dot

    def __len__(self) -> int:
        return max(1, len(self.names))

    @property
    def steps(self) -> SavedSteps | None:
        return self.manifest.steps if self.manifest else None

    @staticmethod
    def of(source: str, entries: list[Entry]) -> StoredData:
        return StoredData(source, lambda _: entries)


def open_data(place: Any, signature: Signature | None = None, content: Content = "output") -> StoredData:
    """`place` is a path, or with a signature also Python's values."""
    if not isinstance(place, Path):
        assert signature
        return _in_memory(place, signature, content)
    if not place.exists():
        raise UsageError(f"{place} does not exist")
    if not place.is_dir():
        return StoredData.of(str(place), _entries(place, signature, content))
    if stored := saved.read(place):
        manifest, trials, edited = stored
        names = [about.name for about in manifest.input_sets]
        names = names if any(names) else [f"trial {at}" for at in range(len(trials))]
        files = [place / name for name in (layout.MANIFEST, *(file.name for file in manifest.files))]
        return StoredData(str(place), trials.__getitem__, names, True, manifest, edited, _beside(files, [place]))
    samples = SampleSearch(signature, content).samples_below(place) if signature else layout.data_sets_in(place)
    samples.sort(key=lambda path: natural_order(str(path)))
    files = [
        file for path in samples or [place] for file in (datasets.data_files_in(path) if path.is_dir() else [path])
    ]
    folders = sorted({place / above for file in files for above in file.relative_to(place).parents} | {place})
    unread, hidden = (
        _beside([*samples, *files, *folders], folders),
        [path for own in folders for path in own.glob(".*")],
    )
    if not samples:
        return replace(StoredData.of(str(place), datasets.read_folder(place, signature)), unread=unread, hidden=hidden)
    # A saved reference among them stands for all of its trials, and its steps are no samples.
    unread += [path / saved.STEPS for path in samples if (path / saved.STEPS).is_file()]
    counts = {path: saved.trials_in(path) if path.is_dir() else 1 for path in samples}
    labels = dict(zip(samples, _sample_names([path.relative_to(place) for path in samples]), strict=True))
    places = [(path, trial) for path in samples for trial in range(counts[path])]
    opened = functools.lru_cache(maxsize=1)(open_data)

    def read(at: int) -> list[Entry]:
        path, trial = places[at]
        return opened(path).read(trial) if counts[path] > 1 else _entries(path, signature, content)

    return StoredData(
        str(place),
        read,
        [f"{labels[path]}/trial_{trial}" if trial else labels[path] for path, trial in places],
        is_numbered=all(layout.is_data_set(path) and path.parent == place for path in samples),
        unread=unread,
        hidden=hidden,
    )


def _sample_names(samples: list[Path]) -> list[str]:
    """Where each has a folder to itself, that is its name."""
    folders = [path.parts[0] for path in samples if len(path.parts) == (2 if path.suffix else 1)]
    return folders if len(set(folders)) == len(samples) else list(map(str, samples))


def _in_memory(place: Any, signature: Signature, content: Content) -> StoredData:
    inputs = signature.inputs + signature.defaulted
    if content == "output":  # a dict may hold the inputs too
        has_inputs = isinstance(place, Mapping) and any(port.name in place for port in inputs)
        return StoredData.of("the data", datasets.from_python(place, None if has_inputs else signature.outputs))
    if not _is_list_of_samples(place, signature):
        return StoredData.of("inputs", datasets.from_python(place, inputs))

    def read(at: int) -> list[Entry]:
        try:
            return datasets.from_python(place[at], signature.inputs)
        except UsageError as error:
            raise UsageError(f"inputs[{at}]: {error}") from None

    return StoredData("inputs", read, [f"inputs[{at}]" for at in range(len(place))])


def _entries(path: Path, signature: Signature | None, content: Content) -> list[Entry]:
    if path.is_dir():
        return datasets.read_folder(path, signature)
    entries = datasets.read_file(path, signature)
    is_the_input = content == "input" and signature and len(signature.inputs) == 1 and suffix_of(path) != ".npz"
    return [Entry("", entries[0].value, position=0)] if is_the_input else entries


def _is_list_of_samples(place: Any, signature: Signature) -> bool:
    """For a model that takes a map, a dict in a list is that map, unless its keys are the inputs' names."""
    if not isinstance(place, (list, tuple)) or not place or not isinstance(place[0], Mapping):
        return False
    takes_map = any("map" in port.containers for port in signature.inputs[:1])
    return not takes_map or set(place[0]) == {port.name for port in signature.inputs}


def natural_order(name: str) -> list[tuple[int, str]]:
    """2.npz comes before 10.npz."""
    return [(len(part) if part.isdigit() else 0, part) for part in re.split("([0-9]+)", name)]


def _beside(read: list[Path], folders: list[Path]) -> list[Path]:
    taken = {*read, *(path.with_name(f"{path.name}.data") for path in read if path.name)}
    return [path for folder in dict.fromkeys(folders) for path in layout.visible(folder) if path not in taken]
