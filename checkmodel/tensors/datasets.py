"""The values in a file, a folder or a Python collection, with whatever names they have."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from checkmodel.tensors import pb_files
from checkmodel.tensors.tensor import Value, to_value
from checkmodel.values.errors import UsageError
from checkmodel.values.ports import Port, Signature

_SUFFIXES = (".pb", ".npy", ".npz")
_NUMBERED = re.compile(r"(input|output|arr)_([0-9]+)")


class Entry(NamedTuple):
    name: str  # empty when the value has none
    value: Value
    role: str = ""  # "input" or "output", where the file's name says so
    position: int | None = None


def from_python(data: Any) -> list[Entry]:
    if isinstance(data, Mapping):
        return [Entry(str(name), to_value(item)) for name, item in data.items()]
    items = data if isinstance(data, (list, tuple)) else [data]
    return [Entry("", to_value(item), position=index) for index, item in enumerate(items)]


def container_of(ports: Sequence[Port], position: int) -> str:
    return ports[position].containers[0] if position < len(ports) and ports[position].containers else "tensor"


def _label(stem: str, signature: Signature | None) -> Entry:
    """What a file's or an array's name says: a tensor's name, or only a role and a position."""
    numbered = _NUMBERED.fullmatch(stem)
    if not numbered or (signature and any(port.name == stem for port in signature.inputs + signature.outputs)):
        return Entry(stem, None)
    return Entry("", None, "" if numbered[1] == "arr" else numbered[1], int(numbered[2]))


def read_file(path: Path, signature: Signature | None = None) -> list[Entry]:
    if path.suffix == ".pb":
        label, container = _label(path.stem, None), None
        if signature and label.role and label.position is not None:
            ports = signature.inputs if label.role == "input" else signature.outputs
            container = container_of(ports, label.position)
        name, value = pb_files.read(path, container)
        return [label._replace(name=name or label.name, value=value)]
    from checkmodel.tensors import numpy_files

    if path.suffix == ".npy":
        return [_label(path.stem, signature)._replace(value=numpy_files.read_npy(path))]
    if path.suffix == ".npz":
        return [_label(key, signature)._replace(value=value) for key, value in numpy_files.read_npz(path).items()]
    raise UsageError(f"{path} is not a .npy, .npz or .pb file, or a folder of them")


def read_folder(folder: Path, signature: Signature | None = None) -> list[Entry]:
    paths = [path for path in sorted(folder.iterdir()) if path.suffix in _SUFFIXES and path.name[0] != "."]
    if not paths:
        raise UsageError(f"{folder} is empty: it holds no .pb, .npy or .npz file")
    entries = [entry for path in paths for entry in read_file(path, signature)]
    return sorted(entries, key=lambda entry: (entry.role, entry.position or 0))


def pair_names(entries: Sequence[Entry], names: Sequence[str], source: str) -> dict[str, Value]:
    """Give each entry its own name, or else the name at its position."""
    named: dict[str, Value] = {}
    for index, entry in enumerate(entries):
        position = index if entry.position is None else entry.position
        name = entry.name or (names[position] if position < len(names) else f"{entry.role or 'arr'}_{position}")
        if name in named:
            raise UsageError(f"{source} holds two values for {name!r}")
        named[name] = entry.value
    return named
