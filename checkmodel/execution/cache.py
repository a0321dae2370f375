"""A store of folders by key, bounded in size, that any number of processes may share.

An entry is written aside and renamed into place. It is read by copying it out while checking its hashes,
so a reader needs no lock, and a damaged or half-evicted entry is just a miss. An entry without files is
its record alone, since a folder costs more to make and remove than a small model does to run.
Only its owner can read an entry: it holds weights and outputs, and a key does not say whose they are.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from checkmodel.system import limits
from checkmodel.system.files import file_digest, locked, unique_name, value_digest

_ROOT = "checkmodel-cache-1"
_RECORD = "entry.json"
_KEY = re.compile("[0-9a-f]{64}")
_STAGED = "staged-"
_BLOCK = 4096
_KEPT_SHARE = 0.8  # evict well below the limit, so that eviction is rare


class Hit(NamedTuple):
    info: Any


def default_folder() -> Path:
    if named := os.environ.get("CHECKMODEL_CACHE_DIR"):
        return Path(named)
    from platformdirs import user_cache_dir

    return Path(user_cache_dir("checkmodel"))


def holds_cache(folder: Path) -> bool:
    return (folder / _ROOT).is_dir()


def is_in_cache(path: Path) -> bool:
    return _ROOT in path.parts


def _record(key: str, info: Any, files: dict[str, tuple[str, int]]) -> bytes:
    body = json.loads(json.dumps({"info": info, "files": files}))
    return json.dumps({"digest": value_digest([key, body]), "body": body}).encode()


def _delete(path: Path) -> None:
    shutil.rmtree(path) if path.is_dir() else path.unlink()


def _size_of(entry: Path) -> int:
    if not entry.is_dir():
        return max(_BLOCK, entry.stat().st_size)
    return _BLOCK + sum(path.stat().st_size for path in entry.glob("files/**/*") if path.is_file())


class Cache:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        self._root = self.folder / _ROOT
        self._entries, self._work = self._root / "entries", self._root / "work"

    def get(self, key: str, target: Path | None = None) -> Hit | None:
        """Copy the entry's files into the folder `target`, which is made if there are any."""
        entry = self._entries / key
        if not os.access(entry, os.F_OK):
            return None
        try:
            record = json.loads((entry / _RECORD if entry.is_dir() else entry).read_bytes())
            body = record["body"]
            intact = record["digest"] == value_digest([key, body])
            for name, (digest, mode) in body["files"].items() if intact and target else ():
                assert target
                (target / name).parent.mkdir(parents=True, exist_ok=True)
                intact &= file_digest(entry / "files" / name, copy_to=target / name) == digest
                (target / name).chmod(mode)
        except (OSError, ValueError, KeyError, TypeError):
            intact = False
        if not intact:
            self._remove(entry)
            for leftover in target.iterdir() if target and target.is_dir() else ():
                _delete(leftover)
            return None
        with contextlib.suppress(OSError):
            os.utime(entry)
        return Hit(body["info"])

    def put(self, key: str, info: Any, source: Path | None = None) -> None:
        paths = [path for path in source.rglob("*") if path.is_file()] if source and source.is_dir() else []
        record = b"" if paths else _record(key, info, {})
        size = max(_BLOCK, len(record)) + sum(path.stat().st_size for path in paths)
        if size > limits.CACHE_BYTES.value:
            return
        for folder in (self._entries, self._work):
            if not folder.is_dir():
                folder.mkdir(parents=True, exist_ok=True)
        entry, staged = self._entries / key, self._work / unique_name(_STAGED)
        try:
            with contextlib.ExitStack() as stack:
                # The sweep takes this lock too, so it never sees a staged entry that is not locked yet.
                with locked(self._work):
                    self._sweep()
                    staged.mkdir(0o700) if paths else staged.touch(0o600)
                    stack.enter_context(locked(staged))
                files = {}
                for path in paths:
                    name = str(path.relative_to(source or ""))
                    (staged / "files" / name).parent.mkdir(parents=True, exist_ok=True)
                    files[name] = (
                        file_digest(path, copy_to=staged / "files" / name),
                        path.stat().st_mode & 0o777,
                    )
                if paths:
                    (staged / _RECORD).write_bytes(_record(key, info, files))
                else:
                    with staged.open("ab") as stream:  # truncating a file makes ext4 flush it
                        stream.write(record)
                if not entry.exists():
                    self._account(size)
                    with contextlib.suppress(OSError):  # another job got there first
                        staged.rename(entry)
        finally:
            with contextlib.suppress(OSError):
                _delete(staged)

    @contextlib.contextmanager
    def turn(self, key: str, patience: float, poll: Callable[[], None]) -> Iterator[None]:
        """Let one job at a time make an entry. This only saves work, so failing to lock is harmless."""
        path, deadline = self._work / f"{key}.lock", time.monotonic() + patience
        with contextlib.ExitStack() as stack:
            while time.monotonic() < deadline:
                try:
                    if not self._work.is_dir():
                        self._work.mkdir(parents=True, exist_ok=True)
                    path.touch()
                    stack.enter_context(locked(path, wait=False))
                    stack.callback(path.unlink, missing_ok=True)
                    break
                except (BlockingIOError, FileNotFoundError):
                    poll()
                    time.sleep(0.005)
                except OSError:
                    break
            yield

    def keepsakes(self, name: str, mode: int = 0o700) -> Path:
        """A folder for files that are used in place, and so are never evicted. `clear` removes it."""
        (folder := self._root / "kept" / name).mkdir(mode, parents=True, exist_ok=True)
        return folder

    def _sweep(self) -> None:
        """Remove what killed jobs left. A live job holds the lock of its own."""
        for path in self._work.iterdir():
            if path.name.startswith(_STAGED):
                with contextlib.suppress(OSError), locked(path, wait=False):
                    _delete(path)

    def _remove(self, entry: Path) -> None:
        with contextlib.suppress(OSError):
            self._work.mkdir(exist_ok=True)
            _delete(entry.rename(self._work / unique_name(_STAGED)))

    def _account(self, added: int) -> None:
        """Keep a running total, so that only an eviction has to list the entries."""
        with locked(self._entries):
            counter = self._root / "size"
            try:
                total = int(counter.read_text())
            except (OSError, ValueError):
                total = sum(size for _, size in self.entries())
            if total + added > limits.CACHE_BYTES.value:
                entries = self.entries()
                total = sum(size for _, size in entries)
                for entry, size in entries:
                    if total + added <= _KEPT_SHARE * limits.CACHE_BYTES.value:
                        break
                    self._remove(entry)
                    total -= size
            # Written in place at a fixed width: truncating a file makes ext4 flush it, which is slow.
            with os.fdopen(os.open(counter, os.O_WRONLY | os.O_CREAT, 0o666), "w") as stream:
                stream.write(f"{total + added:<24}")

    def entries(self) -> list[tuple[Path, int]]:
        """Each entry with its size, the least recently used first."""
        found = []
        for entry in self._entries.iterdir() if self._entries.is_dir() else ():
            with contextlib.suppress(OSError):
                if _KEY.fullmatch(entry.name):
                    found.append((entry.stat().st_mtime_ns, entry, _size_of(entry)))
        return [(entry, size) for _, entry, size in sorted(found)]

    def clear(self) -> None:
        for entry, _ in self.entries():
            self._remove(entry)
        if self._work.is_dir():
            with locked(self._work):
                self._sweep()
            for lock in self._work.glob("*.lock"):
                lock.unlink(missing_ok=True)
        shutil.rmtree(self._root / "kept", ignore_errors=True)
        (self._root / "size").unlink(missing_ok=True)
