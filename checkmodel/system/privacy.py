"""The mode of what is written: a copy is no more readable than its source, and a rewritten file keeps its mode."""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple


class _Barrier(NamedTuple):
    """What keeps other users from a source."""

    folder: Path | None  # that they cannot enter; None if it is the file's own mode
    group: int | None  # whose members get past it


class Privacy(NamedTuple):
    """Who can read all the sources of a copy."""

    barriers: frozenset[_Barrier] = frozenset()

    @staticmethod
    def of(sources: Iterable[Path]) -> Privacy:
        files = {Path(os.path.realpath(source)) for source in sources}
        folders = {folder for parent in {file.parent for file in files} for folder in (parent, *parent.parents)}
        barriers = set()
        for path in files | folders:
            with contextlib.suppress(OSError):  # whoever reads it reports that
                status = path.stat()
                needed = stat.S_IXOTH if path in folders else stat.S_IROTH
                group_may, others_may = status.st_mode >> 3 & needed, status.st_mode & needed
                if not (group_may and others_may):
                    barriers.add(_Barrier(path if path in folders else None, status.st_gid if group_may else None))
        return Privacy(frozenset(barriers))

    def limit(self, mode: int, copy: Path, group: int) -> int:
        """A folder that holds both the source and the copy already guards both."""
        for barrier in self.barriers:
            if not (barrier.folder and copy.resolve().is_relative_to(barrier.folder)):
                mode &= ~stat.S_IRWXO if barrier.group == group else ~(stat.S_IRWXG | stat.S_IRWXO)
        return mode


PUBLIC = Privacy()
OWNER_ONLY = Privacy(frozenset([_Barrier(None, None)]))


def give_mode(new: Path, privacy: Privacy, successor_of: Path | None = None) -> None:
    """The umask has had its say. If `new` will replace a file, it takes that one's mode, group and owner instead."""
    old = successor_of.stat() if successor_of and successor_of.exists() else None
    for owner, group in ((-1, old.st_gid), (old.st_uid, -1)) if old else ():
        with contextlib.suppress(OSError):  # it takes a member of the group, or root
            os.chown(new, owner, group)
    status = new.stat()
    mode = privacy.limit(stat.S_IMODE((old or status).st_mode), new, status.st_gid)
    if mode != stat.S_IMODE(status.st_mode):
        new.chmod(mode)
