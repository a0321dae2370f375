"""Atomic writes, locks, content digests and file names."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from checkmodel.system.outputs import is_stream
from checkmodel.system.privacy import PUBLIC, Privacy, give_mode

BLOCK_BYTES = 2**20


def unique_name(prefix: str) -> str:
    return prefix + os.urandom(8).hex()


@contextlib.contextmanager
def naming(path: Path) -> Iterator[None]:
    """Make errors such as a full disk say which file was being written."""
    try:
        yield
    except OSError as error:
        error.filename = error.filename or str(path)
        raise


@contextlib.contextmanager
def atomic_file(path: Path, privacy: Privacy = PUBLIC, mode: int = 0o666) -> Iterator[BinaryIO]:
    """A file that appears whole at `path`, or not at all. `mode` is that of a new one, before the umask."""
    if is_stream(path):
        with naming(path), path.open("ab") as stream:
            yield stream
        return
    target = Path(os.path.realpath(path))
    target.parent.mkdir(parents=True, exist_ok=True)
    staged = target.with_name(unique_name(".checkmodel-part-"))
    # Whoever could open it even for a moment could go on reading it.
    mode = 0o600 if target.exists() else privacy.limit(mode, target, os.getegid())
    try:
        with os.fdopen(os.open(staged, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as stream:
            give_mode(staged, privacy, successor_of=target)
            yield stream
        staged.replace(target)
    except OSError as error:
        if error.filename in (None, str(staged)):
            error.filename, error.filename2 = str(path), None
        raise
    finally:
        staged.unlink(missing_ok=True)


def write_text(path: Path, text: str, privacy: Privacy = PUBLIC) -> None:
    with atomic_file(path, privacy) as stream:
        stream.write(text.encode("utf-8", "backslashreplace"))


@contextlib.contextmanager
def locked(path: Path, shared: bool = False, wait: bool = True) -> Iterator[None]:
    """Lock an existing file or folder. The kernel frees the lock when its holder dies."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
        fcntl.flock(descriptor, mode if wait else mode | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)


def file_digest(path: Path, copy_to: Path | None = None) -> str:
    """The file's SHA-256. A copy made in the same pass holds exactly the bytes that were hashed."""
    digest = hashlib.sha256()
    buffer = memoryview(bytearray(min(4 * BLOCK_BYTES, path.stat().st_size + 1)))
    with path.open("rb", buffering=0) as source, contextlib.ExitStack() as stack:
        if copy_to:
            stack.enter_context(naming(copy_to))
        copy = stack.enter_context(copy_to.open("wb")) if copy_to else None
        while size := source.readinto(buffer):
            digest.update(buffer[:size])
            if copy:
                copy.write(buffer[:size])
    return digest.hexdigest()


def value_digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def suffix_of(path: Path) -> str:
    """In lower case, since files from Windows and from mainframes often have it in capitals."""
    return path.suffix.lower()


def is_utf8(path: Path | str) -> bool:
    """Whether protobuf and native libraries can take this path. Python holds other bytes as surrogates."""
    return not any("\ud800" <= character <= "\udfff" for character in str(path))
