"""Whether a path may be written. No output replaces a file that checkmodel did not write, or one that it reads."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from checkmodel.values.errors import UsageError

_DESCRIPTORS = re.compile(r"/dev/fd|/proc/[0-9]+(/task/[0-9]+)?/fd")


class Output(NamedTuple):
    """A file that a command writes. Without `is_ours` it is a folder, which only gets new entries."""

    option: str  # that asks for it
    path: Path
    is_ours: Callable[[Path], bool] | None = None  # judges the file that is there, by its contents


def is_stream(path: Path) -> bool:
    """A device, a pipe, or an open descriptor such as /dev/stdout, which may lead to somebody's log."""
    if not path.is_file():
        return path.exists() and not path.is_dir()
    while path.is_symlink() and not _DESCRIPTORS.fullmatch(os.path.realpath(path.parent)):
        path = path.parent / path.readlink()
    return bool(_DESCRIPTORS.fullmatch(os.path.realpath(path.parent)))


def _is_foreign(file: Path, is_ours: Callable[[Path], bool]) -> bool:
    with contextlib.suppress(FileNotFoundError):  # another shard has just set it aside
        return _holds_data(file) and not is_ours(file)
    return False


def _holds_data(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0


def _identity(path: Path) -> object:
    """The same for every name of a file, and for every spelling of one that is not there yet."""
    real = os.path.realpath(path)
    try:
        status = os.stat(real)  # noqa: PTH116
    except OSError:
        return real
    return status.st_dev, status.st_ino


def require_writable(outputs: Iterable[Output], inputs: Iterable[Path] = ()) -> None:
    """Raises UsageError for the first that may not be written."""
    outputs = [output for output in outputs if not (output.is_ours and is_stream(output.path))]
    if not outputs:
        return
    read, files = set(map(_identity, inputs)), dict[object, Output]()
    for output in outputs:
        if output.is_ours is None:
            continue
        option, path, key = output.option, output.path, _identity(output.path)
        real = Path(os.path.realpath(path))  # `new/../file` leads to a file only once `new` is made
        if real.is_dir():
            raise UsageError(f"{option} needs a file, and {path} is a folder")
        if key in read:
            raise UsageError(f"{option} would replace {path}, which this command reads")
        if _is_foreign(real, output.is_ours):
            raise UsageError(f"{option} would replace {path}, which checkmodel did not write; move it, or name another")
        if key in files:
            raise UsageError(f"{files[key].option} and {option} would both write {path}")
        files[key] = output
    for output in outputs:
        real = Path(os.path.realpath(output.path))
        for folder in real.parents if output.is_ours else (real, *real.parents):
            if folder.is_dir():
                break
            if _holds_data(folder) or _identity(folder) in files:
                raise UsageError(f"{output.option} needs a folder at {folder}, where there is a file")
