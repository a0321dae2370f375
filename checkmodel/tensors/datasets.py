"""The values in a file, a folder or a Python collection, with whatever names they have."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from checkmodel.system.files import suffix_of
from checkmodel.tensors import layout, nested, pb_files
from checkmodel.tensors.tensor import Tensor, Value, to_value
from checkmodel.values.errors import UsageError
from checkmodel.values.ports import Port, Signature

_NUMBERED = re.compile(r"(input|output|arr)_([0-9]+)", re.IGNORECASE)


class Entry(NamedTuple):
    name: str  # empty when the value has none
    value: Value
    role: str = ""  # "input" or "output", where the file's name says so
    position: int | None = None


def from_python(data: Any, ports: Sequence[Port] | None = None, has_own_keys: bool = False) -> list[Entry]:
    """With the ports that they are meant for, nested values are laid out as those."""
    if ports is not None:
        items = nested.laid_out(data, ports, has_own_keys)
        return [Entry(item.name, to_value(item.thing), position=item.position) for item in items]
    if isinstance(data, Mapping):
        return [Entry(str(name), to_value(item)) for name, item in data.items()]
    things = data if isinstance(data, (list, tuple)) else [data]
    return [Entry("", to_value(item), position=index) for index, item in enumerate(things)]


def container_of(ports: Sequence[Port], position: int) -> str:
    return ports[position].containers[0] if position < len(ports) and ports[position].containers else "tensor"


def _label(stem: str, signature: Signature | None) -> Entry:
    """What a file's or an array's name says: a tensor's name, or only a role and a position."""
    numbered = _NUMBERED.fullmatch(stem)
    if not numbered or (signature and any(port.name == stem for port in signature.inputs + signature.outputs)):
        return Entry(stem, None)
    role = numbered[1].lower()
    return Entry("", None, "" if role == "arr" else role, int(numbered[2]))


def read_file(path: Path, signature: Signature | None = None) -> list[Entry]:
    if suffix_of(path) == ".pb":
        label, container = _label(path.stem, None), None
        if signature and label.role and label.position is not None:
            ports = signature.inputs if label.role == "input" else signature.outputs
            container = container_of(ports, label.position)
        name, value = pb_files.read(path, container)
        return [label._replace(name=name or label.name, value=value)]
    from checkmodel.tensors import numpy_files

    if suffix_of(path) == ".npy":
        return [_label(path.stem, signature)._replace(value=numpy_files.read_npy(path))]
    if suffix_of(path) == ".npz":
        arrays = numpy_files.read_npz(path)
        if layout.ZOO_ARCHIVE.fullmatch(path.name) and _is_stacked(arrays, signature):
            return [entry for role in ("input", "output") for entry in _unstacked(arrays[f"{role}s"], role)]
        return [_label(key, signature)._replace(value=value) for key, value in arrays.items()]
    raise UsageError(f"{path} is not a .npy, .npz or .pb file, or a folder of them")


def _is_stacked(arrays: Mapping[str, Tensor], signature: Signature | None) -> bool:
    """The zoo's older form: `inputs` and `outputs`, each a list saved as one array. A model may use those names."""
    if arrays.keys() != {"inputs", "outputs"} or not all(array.shape for array in arrays.values()):
        return False
    ports = signature.inputs if signature else ()
    return not any(port.name == "inputs" and len(port.dims or ()) == len(arrays["inputs"].shape) for port in ports)


def _unstacked(stack: Tensor, role: str) -> list[Entry]:
    parts = (stack.stored()[position, ...] for position in range(stack.shape[0]))
    return [Entry("", Tensor(stack.dtype, part.shape, part), role, position) for position, part in enumerate(parts)]


def data_files_in(folder: Path) -> list[Path]:
    return [path for path in layout.visible(folder) if suffix_of(path) in layout.DATA_SUFFIXES and not path.is_dir()]


def read_folder(folder: Path, signature: Signature | None = None) -> list[Entry]:
    paths = data_files_in(folder)
    if not paths:
        raise UsageError(f"{folder} is empty: it holds no .pb, .npy or .npz file")
    entries = [entry for path in paths for entry in read_file(path, signature)]
    return sorted(entries, key=lambda entry: (entry.role, entry.position or 0))


def without_old_names(entries: Sequence[Entry], names: Sequence[str], others: Collection[str] = ()) -> list[Entry]:
    """Numbered files often carry the names of an earlier form of the model, and ONNX's runner goes by the numbers.

    If a name that the model has stands at another position, the numbers cannot be trusted, and all names stay.
    """
    at = {entry.name: entry.position for entry in entries}
    if None in at.values() or any(at.get(name, position) != position for position, name in enumerate(names)):
        return list(entries)
    known = {*names, *others}
    return [
        entry._replace(name="") if entry.name not in known and (entry.position or 0) < len(names) else entry
        for entry in entries
    ]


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
