"""Content hashes of models and tools, remembered for as long as a file provably has not changed."""

from __future__ import annotations

import contextlib
import mmap
import os
import re
import subprocess
import threading
import time
import weakref
from pathlib import Path

from checkmodel.execution.cache import Cache
from checkmodel.graph.model import Model
from checkmodel.system import host
from checkmodel.system.files import file_digest, value_digest

_WORTH_STORING_BYTES = 2**22
_SETTLED_SECONDS = 2  # a younger file could change again within the clock's resolution
_BACK_END_TOOLS = rb"/(?:opt|llc|ld|lld|ld\.lld|cc|gcc|c\+\+|g\+\+|clang|clang\+\+)(?:-[0-9]+)?\x00"

_known_files: dict[str, str] = {}
_known_models: weakref.WeakKeyDictionary[Model, str] = weakref.WeakKeyDictionary()
_model_locks: weakref.WeakKeyDictionary[Model, threading.Lock] = weakref.WeakKeyDictionary()


def of_file(path: Path, cache: Cache) -> str:
    status = path.stat()
    # No program can set ctime back, as it can mtime.
    stamp = [status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]
    if status.st_size < _WORTH_STORING_BYTES or time.time() - status.st_ctime < _SETTLED_SECONDS:
        return file_digest(path)
    key = value_digest(["digest", os.uname().nodename, str(path.resolve()), stamp])
    if key not in _known_files:
        hit = cache.get(key)
        _known_files[key] = hit.info if hit else file_digest(path)
        if not hit:
            with contextlib.suppress(OSError):
                cache.put(key, _known_files[key])
    return _known_files[key]


def of_model(model: Model, cache: Cache) -> str:
    with _model_locks.setdefault(model, threading.Lock()):
        if model not in _known_models:
            digests = [of_file(path, cache) for path in model.files]
            _known_models[model] = value_digest(digests) if model.data_files else digests[0]
        return _known_models[model]


def of_tool(path: Path, cache: Cache, depth: int = 0) -> str:
    """A program, its shared libraries, and the programs that it names: a wrapper's target, a compiler's linker."""
    own = of_file(path, cache)
    key = value_digest(["needs", own, str(path), os.environ.get("LD_LIBRARY_PATH"), os.uname().nodename, host.arch()])
    hit = cache.get(key)
    libraries, tools = hit.info if hit else _needs(path)
    if not hit:
        with contextlib.suppress(OSError):
            cache.put(key, [libraries, tools])
    parts = [of_file(Path(name), cache) for name in libraries if Path(name).is_file()]
    if depth < 2:
        parts += [of_tool(Path(name), cache, depth + 1) for name in tools if os.path.isfile(name)]  # noqa: PTH113
    return value_digest([own, parts])


def _needs(path: Path) -> tuple[list[str], list[str]]:
    if not path.stat().st_size:
        return [], []
    with path.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as contents:
        if contents[:2] == b"#!":
            words = map(os.fsdecode, re.findall(rb"/[\w./+-]+", contents[: 2**16].partition(b"\n")[2]))
            return [], sorted({word for word in words if os.access(word, os.X_OK)})
        ends = [match.end() - 1 for match in re.finditer(_BACK_END_TOOLS, contents)]
        named = {os.fsdecode(contents[max(0, end - 1024) : end].rpartition(b"\0")[2]) for end in ends}
    try:
        listing = subprocess.run(["ldd", str(path)], capture_output=True, timeout=60, stdin=subprocess.DEVNULL).stdout
    except (OSError, subprocess.TimeoutExpired):
        listing = b""
    libraries = [os.fsdecode(name) for name in re.findall(rb"=> (/.*) \(0x", listing)]
    return libraries, sorted(name for name in named if name.startswith("/"))
