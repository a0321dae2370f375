"""On the other machine: copies of the files that the calls need, fetched only if neither it nor the cache has them."""

from __future__ import annotations

import contextlib
import functools
import shutil
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from checkmodel.execution.cache import Cache
from checkmodel.execution.remote.messages import SENT, Offer, OfferedModel
from checkmodel.graph.model import Model, load
from checkmodel.system.cleanup import scratch_folder
from checkmodel.system.files import file_digest, naming, value_digest

_MOST_IDLE_FOLDERS = 6

Fetch = Callable[[str, int, str], tuple[int, Path]]  # by digest, given what is held: where the part starts, and it


@dataclass
class _Folder:
    lock: threading.Lock = field(default_factory=threading.Lock)
    digests: dict[str, str] = field(default_factory=dict)  # by name
    users: int = 0


class Mirror:
    """It lies in the working folder, which ends with the connection."""

    def __init__(self, cache: Cache) -> None:
        self._cache, self._lock = cache, threading.Lock()
        self._folders: dict[str, _Folder] = {}  # the least recently used first

    @contextlib.contextmanager
    def holding(self, offers: Sequence[Offer], fetch: Fetch) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for offer in offers:
                folder = stack.enter_context(self._using(offer.folder))
                with folder.lock:
                    if (held := folder.digests.pop(offer.name, "")) != offer.digest:
                        self._bring(offer, held, fetch)
                    folder.digests[offer.name] = offer.digest
            yield

    @contextlib.contextmanager
    def _using(self, name: str) -> Iterator[_Folder]:
        with self._lock:
            self._folders[name] = folder = self._folders.pop(name, None) or _Folder()
            folder.users += 1
        try:
            yield folder
        finally:
            with self._lock:
                folder.users -= 1
                for idle in [name for name, own in self._folders.items() if not own.users][:-_MOST_IDLE_FOLDERS]:
                    del self._folders[idle]
                    shutil.rmtree(Path(SENT, idle), ignore_errors=True)

    def _bring(self, offer: Offer, held: str, fetch: Fetch) -> None:
        key, place = value_digest(["sent", offer.digest]), offer.place
        place.parent.mkdir(parents=True, exist_ok=True)
        with scratch_folder() as staged:
            whole = staged / "contents"
            if not self._cache.get(key, staged):
                start, part = fetch(offer.digest, place.stat().st_size if held else 0, held)
                if start:
                    with naming(place), part.open("rb") as source, place.open("ab") as target:
                        shutil.copyfileobj(source, target)
                    part.unlink()
                if file_digest(place if start else part) != offer.digest:
                    raise OSError(f"{place} changed while it was sent")
                if start:
                    return
                part.rename(whole)
                if offer.lasts:
                    with contextlib.suppress(OSError):  # it is only sent again next time
                        self._cache.put(key, None, staged)
            whole.replace(place)


def model_of(offered: OfferedModel) -> Model:
    """While the mirror holds its files."""
    return _loaded(tuple(own._replace(lasts=False) for own in offered.files), offered.label, offered.origin)


@functools.lru_cache(maxsize=4)
def _loaded(files: tuple[Offer, ...], label: str, origin: Offer) -> Model:
    path = files[0].place
    return replace(load(path, path.with_name(files[0].digest), label), origin=origin.place.absolute())
