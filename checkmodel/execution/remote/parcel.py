"""The files that go with a call to another machine. Its agent can fetch no others."""

from __future__ import annotations

import hashlib
from pathlib import Path
from typing import TYPE_CHECKING

from checkmodel.backends.api import Backend
from checkmodel.backends.traces import Snapshot
from checkmodel.execution import digests
from checkmodel.execution.remote.messages import Attached, Offer, OfferedModel, OfferedSnapshot
from checkmodel.graph.model import Model
from checkmodel.system import host
from checkmodel.system.files import BLOCK_BYTES
from checkmodel.values.case import Flags

if TYPE_CHECKING:
    from checkmodel.execution.remote.machine import FarMachine


class Parcel:
    def __init__(self, machine: FarMachine) -> None:
        self._machine, self.lasts = machine, machine.caches
        self._paths: dict[str, Path] = {}  # by digest

    def file(self, path: Path, beside: Path | None = None) -> Offer:
        """In a copy of its own folder, or of the one above it that is `beside`."""
        folder = beside or path.parent
        return self._offer(path, self._machine.name_for(folder), str(path.relative_to(folder)))

    def _offer(self, path: Path, folder: str | None, name: str) -> Offer:
        self._paths[digest := digests.of_file(path, self._machine.cache)] = path
        return Offer(folder or digest[:16], name, digest, self.lasts)

    def model(self, model: Model, kind: type[Backend]) -> OfferedModel:
        beside = (model.origin.with_name(name) for name in kind.flag_dialect.files_beside_model)
        files = [self.file(path, model.path.parent) for path in model.files]
        files += map(self.file, filter(Path.is_file, beside))
        origin = Offer(self._machine.name_for(model.origin.parent), model.origin.name, "", False)
        return OfferedModel(files, model.label, origin)

    def snapshot(self, snapshot: Snapshot) -> OfferedSnapshot:
        return OfferedSnapshot(snapshot.after, self.file(snapshot.path)._replace(lasts=False), snapshot.digest)

    def flags(self, flags: Flags, kind: type[Backend]) -> tuple[Flags, list[Offer]]:
        """They name each file by its contents, so that a build's key there is the same in every run."""
        files = []

        def move(spelling: str) -> str:
            if not self._travels(path := Path(spelling)):
                return spelling
            files.append(offer := self._offer(path, None, path.name))
            self._machine.spellings[str(offer.place)] = spelling
            return str(offer.place)

        return kind.flags_in_dialect(flags).with_paths(move), files

    def _travels(self, path: Path) -> bool:
        """Any other path is one of that machine's own. Machine code from here is of no use on another architecture."""
        if not path.is_file():
            return False
        with path.open("rb") as stream:
            return stream.read(4) != b"\x7fELF" or self._machine.arch == host.arch()

    def fetch(self, digest: str, held_size: int, held_digest: str) -> tuple[int, Attached]:
        """Where the part that the agent lacks starts, and that part. A diagnosis appends to its one file of weights."""
        path, start, left = self._paths[digest], hashlib.sha256(), held_size
        with path.open("rb") as stream:
            while left > 0 and (block := stream.read(min(left, BLOCK_BYTES))):
                start.update(block)
                left -= len(block)
        offset = held_size if start.hexdigest() == held_digest and not left else 0
        return offset, Attached(path, offset)
