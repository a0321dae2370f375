"""What the two ends say to each other: JSON, followed by the files that it refers to.

Reading a message builds only the plain records that are named here, and its files get numbers and never their names.
"""

from __future__ import annotations

import binascii
import dataclasses
import json
import struct
import sys
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from checkmodel.backends import api, choice, device
from checkmodel.execution import requests
from checkmodel.execution.remote.channels import FRAME_BYTES, Channel
from checkmodel.graph import arithmetic
from checkmodel.system.cleanup import scratch_place
from checkmodel.system.files import naming, unique_name
from checkmodel.tensors import wire
from checkmodel.tensors.tensor import Values
from checkmodel.values import memory, results
from checkmodel.values.case import Flags
from checkmodel.values.terms import Role

SENT = "checkmodel-sent"  # the folder, in the agent's working folder, of the files that it was sent
_LENGTH = struct.Struct("<Q")
_LONGEST_TEXT = 2**29


Key = tuple[int, int]  # of a result: its trial, and its run of that


class Nonsense(Exception):
    """A message that cannot be read."""


class Sets(NamedTuple):
    values: list[Values]


class Attached(NamedTuple):
    """A file from `start` on. It arrives as the path of a file of its own."""

    path: Path
    start: int = 0


class Offer(NamedTuple):
    """A file that the agent fetches if it lacks it."""

    folder: str
    name: str
    digest: str
    lasts: bool  # whether it is worth caching

    @property
    def place(self) -> Path:
        return Path(SENT, self.folder, self.name)


class OfferedModel(NamedTuple):
    files: list[Offer]  # the model first
    label: str
    origin: Offer  # only its place counts


class OfferedSnapshot(NamedTuple):
    after: str
    file: Offer
    digest: str


class OfferedBackend(NamedTuple):
    kind: str  # module:class
    flags: Flags
    compiler: str | None
    model: OfferedModel
    files: list[Offer]  # that the flags name
    caches: bool


class OfferedRequest(NamedTuple):
    side: Role
    backend: OfferedBackend
    model: OfferedModel
    timeout: float
    seconds_left: float
    caches_builds: bool
    compiler_id: str | None
    resume: OfferedSnapshot | None


def _is_record(kind: object) -> bool:
    return isinstance(kind, type) and (dataclasses.is_dataclass(kind) or hasattr(kind, "_fields"))


_RECORDS: dict[str, Any] = {
    name: kind
    for module in (api, arithmetic, choice, device, memory, requests, results, sys.modules[__name__])
    for name, kind in vars(module).items()
    if _is_record(kind) and kind.__module__ == module.__name__ and kind not in (Sets, Attached)
}


class _Packer:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.files: list[Attached] = []

    def pack(self, value: Any) -> Any:
        if value is None or isinstance(value, (str, int, float)):
            return value
        if isinstance(value, Path):
            return str(value)
        if isinstance(value, bytes):
            return {"bytes": binascii.b2a_base64(value).decode()}
        if isinstance(value, Attached):
            self.files.append(value)
            return {"file": len(self.files) - 1}
        if isinstance(value, Sets):
            manifest = self._folder / f"{len(self.files)}.json"
            message = wire.write(manifest, value.values, as_message=True)
            files = [] if message else [Attached(manifest), Attached(manifest.with_suffix(".bin"))]
            return {"sets": message, "files": self.pack(files)}
        if _RECORDS.get(type(value).__name__) is type(value):
            fields = vars(value) if dataclasses.is_dataclass(value) else value._asdict()
            return {"record": type(value).__name__, "fields": {name: self.pack(own) for name, own in fields.items()}}
        if isinstance(value, Mapping):
            return {"pairs": [[self.pack(key), self.pack(own)] for key, own in value.items()]}
        items = [self.pack(item) for item in value]
        return items if isinstance(value, list) else {"tuple": items}


class _Unpacker:
    def __init__(self, files: list[Path], reword: Callable[[str], str]) -> None:
        self._files, self._reword = files, reword

    def unpack(self, data: Any) -> Any:
        if isinstance(data, list):
            return [self.unpack(item) for item in data]
        if not isinstance(data, dict):
            return self._reword(data) if isinstance(data, str) else data
        if "bytes" in data:
            return binascii.a2b_base64(data["bytes"])
        if "file" in data:
            return self._files[data["file"]]
        if "sets" in data:
            return self._sets(data["sets"], [self._files[own["file"]] for own in data["files"]])
        if "record" in data:
            return _RECORDS[data["record"]](**{name: self.unpack(own) for name, own in data["fields"].items()})
        return dict(self.unpack(data["pairs"])) if "pairs" in data else tuple(self.unpack(data["tuple"]))

    @staticmethod
    def _sets(message: str, files: list[Path]) -> list[Values]:
        if message.partition("\n")[2]:
            return wire.read(Path("message"), message)
        manifest, elements = files
        elements.rename(manifest.with_suffix(".bin"))
        return wire.read(manifest)


class Line:
    """Any thread may send. One receives."""

    def __init__(self, channel: Channel, reword: Callable[[str], str] = str) -> None:
        self.channel, self._reword, self._lock = channel, reword, threading.Lock()

    def send(self, *message: Any) -> None:
        with scratch_place() as folder:
            packer = _Packer(folder)
            body = packer.pack(list(message))
            sizes = [own.path.stat().st_size - own.start for own in packer.files]
            text = json.dumps([body, sizes]).encode()
            with self._lock:
                self.channel.write(_LENGTH.pack(len(text)) + text)
                for attached, size in zip(packer.files, sizes, strict=True):
                    self._send_file(attached, size)

    def _send_file(self, attached: Attached, size: int) -> None:
        with attached.path.open("rb") as stream:
            stream.seek(attached.start)
            while size and not self.channel.is_closed:
                if not (data := stream.read(min(size, FRAME_BYTES))):
                    raise OSError(f"{attached.path} changed while it was sent")
                self.channel.write(data)
                size -= len(data)

    def receive(self, inbox: Path) -> list[Any]:
        """Its files go into the folder `inbox`, which is made if there are any."""
        try:
            (length,) = _LENGTH.unpack(self._read(_LENGTH.size))
            if length > _LONGEST_TEXT:
                raise ValueError("it is too long")
            body, sizes = json.loads(self._read(length))
            files = [self._receive_file(inbox, size) for size in sizes]
            kind, *rest = _Unpacker(files, self._reword).unpack(body)
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
            raise Nonsense(str(error)) from None
        return [kind, *rest]

    def _read(self, size: int) -> bytes:
        data = bytearray()
        while len(data) < size:
            data += self.channel.read(size - len(data))
        return bytes(data)

    def _receive_file(self, inbox: Path, size: int) -> Path:
        inbox.mkdir(exist_ok=True)
        with naming(path := inbox / unique_name("")), path.open("xb") as stream:
            while size > 0:
                size -= stream.write(self.channel.read(size))
        return path
