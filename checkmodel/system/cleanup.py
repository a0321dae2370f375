"""Cleans up after this process, however it ends.

SIGKILL runs no Python. So a tiny shell is told which process groups are alive; when its input closes,
because this process is gone, it kills them and removes the scratch folder.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

_SCRIPT = """
while read -r line; do groups=$line; done
for group in $groups; do kill -9 "-$group"; done
rm -rf -- "$1" || { sleep 1; rm -rf -- "$1"; }
"""


class _Watcher:
    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="checkmodel-")).absolute()
        self._groups: set[int] = set()
        self._shell = subprocess.Popen(
            ["/bin/sh", "-c", _SCRIPT, "checkmodel-cleanup", str(self.folder)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            env={"PATH": os.defpath},
            start_new_session=True,
        )

    def update(self, group: int, alive: bool) -> None:
        (self._groups.add if alive else self._groups.discard)(group)
        assert self._shell.stdin
        with contextlib.suppress(BrokenPipeError, ValueError):
            self._shell.stdin.write(" ".join(map(str, self._groups)).encode() + b"\n")

    def release(self) -> None:
        assert self._shell.stdin
        self._shell.stdin.close()

    def finish(self) -> None:
        self.release()
        self._shell.wait()


_lock = threading.RLock()
_current: _Watcher | None = None


def _watcher() -> _Watcher:
    global _current
    with _lock:
        _current = _current or _Watcher()
        return _current


def start() -> None:
    _watcher()


def track(group: int, alive: bool) -> None:
    with _lock:
        _watcher().update(group, alive)


@contextlib.contextmanager
def scratch_place() -> Iterator[Path]:
    """The path of a scratch folder, for whoever needs it to make. A folder costs as much as a small model's run."""
    root = _watcher().folder
    if not root.is_dir():  # a cleaner of /tmp may have taken it
        root.mkdir(mode=0o700, exist_ok=True)
    place = root / f"tmp{os.urandom(6).hex()}"
    try:
        yield place
    finally:
        if os.access(place, os.F_OK):
            shutil.rmtree(place, ignore_errors=True)


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    with scratch_place() as folder:
        folder.mkdir(mode=0o700)
        yield folder


def _forget_after_fork() -> None:
    global _current, _lock
    if _current:
        _current.release()
    _current, _lock = None, threading.RLock()


@atexit.register
def finish() -> None:
    global _current
    if _current:
        _current.finish()
        _current = None


os.register_at_fork(after_in_child=_forget_after_fork)
