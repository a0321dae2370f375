"""Which of checkmodel's own files can change a backend's builds and outputs.

They are found in the text and not among the loaded modules, which lack loaders and whatever is imported late.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from pathlib import Path

_PACKAGE = Path(__file__).parent.parent
BACKENDS = _PACKAGE / "backends"
# In an import or in a string, such as a loader's name. What is imported from it may be modules too.
_MODULE = re.compile(r"checkmodel\.(\w+(?:\.\w+)*)(?: import (\([^)]*\)|.*))?")


def used_by(folder: Path) -> set[Path]:
    """That folder's files and the runner's, the modules that those name, and so on. Also the C files beside them."""
    found = {path for start in (folder, Path(__file__).parent) for path in start.rglob("*.py") if path.is_file()}
    backends = tuple(f"backends/{entry.name}/" for entry in BACKENDS.iterdir() if entry.is_dir())
    pending, tried = list(found), set[str]()
    while pending:
        path = pending.pop()
        names = set(_files_named_in(path)) - tried
        if not str(path).removeprefix(f"{_PACKAGE}/").startswith(backends):
            # The registry and `auto` name backends only to choose among them.
            names = {name for name in names if not name.startswith(backends)}
        tried |= names
        new = {file for name in names if (file := _PACKAGE / name).is_file()} - found
        found |= new
        pending += new
    return found | {source for place in {path.parent for path in found} for source in place.glob("*.[ch]")}


def _files_named_in(path: Path) -> Iterator[str]:
    """All that it could mean, by their paths in the package."""
    for module, imported in _MODULE.findall(path.read_text(encoding="utf-8", errors="replace")):
        stems = list(itertools.accumulate(module.split("."), "{}/{}".format))
        stems += [f"{stems[-1]}/{name}" for name in re.findall(r"\w+", imported)]
        for stem in stems:
            yield from (f"{stem}.py", f"{stem}/__init__.py")
