"""Records kept on disk, so that a suite's memory does not grow with its results."""

from __future__ import annotations

import json
import pickle
from collections.abc import Iterator
from pathlib import Path

from checkmodel.system.files import naming
from checkmodel.values.records import Record


class Spool:
    """Records go in as they finish, and come out in the order of their positions. A later one replaces an earlier."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._offsets: dict[int, int] = {}
        path.touch()

    def add(self, position: int, record: Record) -> None:
        # What comes out is what results.json gives back. The reports read it often, and pickle is far quicker.
        saved = Record.from_json(json.loads(json.dumps(record.to_json())))
        with naming(self._path), self._path.open("ab") as stream:
            offset = stream.tell()
            stream.write(pickle.dumps(saved))
        self._offsets[position] = offset

    def __iter__(self) -> Iterator[Record]:
        with self._path.open("rb") as stream:
            for position in sorted(self._offsets):
                stream.seek(self._offsets[position])
                yield pickle.load(stream)
