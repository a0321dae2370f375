"""Content hashes of models and tools, remembered for as long as a file provably has not changed."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import mmap
import os
import re
import shutil
import sys
import threading
import time
import weakref
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, cast

from checkmodel.backends import registry
from checkmodel.backends.api import Backend
from checkmodel.execution import own_code
from checkmodel.execution.cache import Cache
from checkmodel.graph.model import Model
from checkmodel.system import host, probes
from checkmodel.system.files import file_digest, value_digest
from checkmodel.version import VERSION

if TYPE_CHECKING:
    from checkmodel.execution.remote.backend import RemoteBackend

_WORTH_STORING_BYTES = 2**22
_SETTLED_SECONDS = 2  # a younger file could change again within the clock's resolution
_BACK_END_TOOLS = rb"/(?:opt|llc|ld|lld|ld\.lld|cc|gcc|c\+\+|g\+\+|clang|clang\+\+)(?:-[0-9]+)?\x00"

_File = tuple[str, tuple[int, ...]]  # its path and its stamp
_known_files: dict[_File, str] = {}
_file_locks: dict[_File, threading.Lock] = {}
_known_models: weakref.WeakKeyDictionary[Model, str] = weakref.WeakKeyDictionary()
_model_locks: weakref.WeakKeyDictionary[Model, threading.Lock] = weakref.WeakKeyDictionary()


def of_file(path: Path, cache: Cache) -> str:
    status = path.stat()
    # No program can set ctime back, as it can mtime.
    stamp = (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    if status.st_size < _WORTH_STORING_BYTES or time.time() - status.st_ctime < _SETTLED_SECONDS:
        return file_digest(path)
    file = (str(path), stamp)
    with _file_locks.setdefault(file, threading.Lock()):  # both sides ask at once
        if file not in _known_files:
            key = value_digest(["digest", os.uname().nodename, str(path.resolve()), stamp])
            hit = cache.get(key)
            _known_files[file] = hit.info if hit else file_digest(path)
            if not hit:
                with contextlib.suppress(OSError):
                    cache.put(key, _known_files[file])
        return _known_files[file]


def of_model(model: Model, cache: Cache) -> str:
    with _model_locks.setdefault(model, threading.Lock()):
        if model not in _known_models:
            digests = [of_file(path, cache) for path in model.files]
            _known_models[model] = value_digest(digests) if model.data_files else digests[0]
        return _known_models[model]


def of_compiler(backend: Backend, cache: Cache) -> str | None:
    """Of the file that reports name."""
    if backend.far_machine:
        return cast("RemoteBackend", backend).compiler_sha256
    return of_file(file, cache) if (file := backend.compiler_file) and file.is_file() else None


class Tool(NamedTuple):
    digest: str
    wrapper: Path | None  # it, or a tool that it names, if that could run anything


def of_tool(path: Path, cache: Cache, mark: bytes = b"", depth: int = 0) -> Tool:
    """A program, its shared libraries, and the programs that it names: a script's target, a compiler's linker."""
    own = of_file(path, cache)
    place = [str(path), os.environ.get("LD_LIBRARY_PATH"), os.uname().nodename, host.arch()]
    key = value_digest(["inspection", _of_this_module(), own, mark.hex(), place])
    hit = cache.get(key)
    found = _Inspection(*hit.info) if hit else _inspect(path, mark)
    if not hit:
        with contextlib.suppress(OSError):
            cache.put(key, found)
    libraries = [of_file(Path(name), cache) for name in found.libraries if Path(name).is_file()]
    named = filter(os.path.isfile, found.tools if depth < 2 else ())
    tools = [of_tool(Path(name), cache, depth=depth + 1) for name in named]
    wrapper = path if found.is_wrapper else next(filter(None, (tool.wrapper for tool in tools)), None)
    return Tool(value_digest([own, libraries, [tool.digest for tool in tools]]), wrapper)


class _Inspection(NamedTuple):
    is_wrapper: bool
    libraries: list[str]
    tools: list[str]


def _inspect(path: Path, mark: bytes) -> _Inspection:
    if not path.stat().st_size:
        return _Inspection(True, [], [])
    with path.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as contents:
        if contents[:4] != b"\x7fELF":
            words = map(os.fsdecode, re.findall(rb"/[\w./+-]+", contents[: 2**16].partition(b"\n")[2]))
            return _Inspection(True, [], sorted({word for word in words if os.access(word, os.X_OK)}))
        is_wrapper = not re.search(mark, contents)
        ends = [match.end() - 1 for match in re.finditer(_BACK_END_TOOLS, contents)]
        named = {os.fsdecode(contents[max(0, end - 1024) : end].rpartition(b"\0")[2]) for end in ends}
    listing = probes.ask("ldd", str(path), patience=60) if shutil.which("ldd") else []
    libraries = re.findall(r"=> (/.*) \(0x", "\n".join(listing))
    return _Inspection(is_wrapper, libraries, sorted(name for name in named if name.startswith("/")))


@functools.cache
def _of_this_module() -> str:
    return file_digest(Path(__file__))


def of_backend(kind: type[Backend], cache: Cache) -> object:
    """The code that makes its builds and outputs. A version is not enough: a checkout changes under one number."""
    modules = [sys.modules.get(base.__module__) for base in kind.__mro__]
    files = [Path(name) for module in modules if (name := getattr(module, "__file__", None))]
    if not registry.is_plugin(kind):
        return [VERSION, _of_code_used_by(files[0].parent)]
    # Nothing shows which backends' loaders a plug-in borrows.
    return [VERSION, _of_code_used_by(own_code.BACKENDS), [of_file(path, cache) for path in files if path.is_file()]]


@functools.cache
def _of_code_used_by(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted(own_code.used_by(folder)):
        digest.update(path.read_bytes())
    return digest.hexdigest()
