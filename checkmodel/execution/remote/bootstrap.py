"""The first program that runs on another machine. It gets a copy of checkmodel, unless one is cached, and starts it.

It arrives as text, so it imports only the standard library. Even an old Python must get as far as its complaint.
"""

import fcntl
import importlib.util
import io
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

MARK = "checkmodel-greeting "
_MOST_COPIES = 4  # of checkmodel: one for each release or checkout that has called


def _say(**facts: object) -> None:
    os.write(1, ("\n" + MARK + json.dumps(facts) + "\n").encode())


def _private_folder() -> Path:
    """Code is run from it, so nobody else may be able to write there."""
    caches = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    folder = Path(os.environ.get("CHECKMODEL_CACHE_DIR") or Path(caches, "checkmodel"), f"for-ssh-{os.getuid()}")
    folder.mkdir(0o700, parents=True, exist_ok=True)
    status = folder.lstat()
    if status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise PermissionError(f"{folder} must be a folder of this user's that nobody else can enter")
    return folder.resolve()


def _receive(target: Path) -> None:
    import zipfile  # which takes a while, and is seldom needed

    _say(state="send")
    archive = sys.stdin.buffer.read(int(sys.stdin.buffer.readline()))
    with tempfile.TemporaryDirectory(dir=target.parent) as staged:
        zipfile.ZipFile(io.BytesIO(archive)).extractall(Path(staged, "copy"))
        Path(staged, "copy").rename(target)


def _remove_old_copies(folder: Path) -> None:
    for copy in sorted(folder.iterdir(), key=lambda own: -own.stat().st_mtime)[_MOST_COPIES:]:
        descriptor = os.open(copy, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(copy)
        except BlockingIOError:  # it is in use
            pass
        finally:
            os.close(descriptor)


def _own_copy(folder: Path, digest: str) -> Path:
    """It stays locked until this process ends."""
    folder.mkdir(exist_ok=True)
    turn, copy = os.open(folder, os.O_RDONLY), folder / digest
    fcntl.flock(turn, fcntl.LOCK_EX)
    if not copy.is_dir():
        _receive(copy)
    os.utime(copy)
    fcntl.flock(os.open(copy, os.O_RDONLY), fcntl.LOCK_SH)
    _remove_old_copies(folder)
    os.close(turn)
    return copy


def main() -> None:
    greeting = json.loads(sys.stdin.buffer.readline())
    sys.path[:] = filter(None, sys.path)  # not the home folder, whatever lies there
    if tuple(sys.version_info) < (3, 10) or not importlib.util.find_spec("numpy"):
        found = f"{sys.executable} is Python {sys.version.split()[0]}"
        found += "" if importlib.util.find_spec("numpy") else " without NumPy"
        _say(error=f"{found}; --host-python must name Python 3.10 or later, with NumPy")
        return
    os.umask(0o077)
    try:
        folder = _private_folder()
        copy = _own_copy(folder / "code", greeting["digest"])
    except OSError as error:
        _say(error=f"checkmodel cannot keep its files there: {error}")
        return
    _say(state="ready")
    sys.dont_write_bytecode = False
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    sys.path.insert(0, str(copy))
    importlib.import_module("checkmodel.execution.remote.start_agent").main(greeting, folder)


if __name__ == "__main__":
    main()
