"""Shared by the backends that run a compiler: its flags and what they reach, its warnings, and its errors."""

from __future__ import annotations

import itertools
import os
import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from checkmodel.backends.api import Backend, Job, Reading
from checkmodel.backends.dialect import Flag
from checkmodel.graph.model import Model
from checkmodel.graph.signature import signature_of
from checkmodel.system import host
from checkmodel.system.files import unique_name
from checkmodel.tensors import dtypes
from checkmodel.values.errors import StageFailure, UsageError
from checkmodel.values.ports import Signature
from checkmodel.values.results import Notice
from checkmodel.values.text import printable_lines, suggestion

_WARNING = re.compile(r"\bwarning\b", re.IGNORECASE)
_MOST_WARNINGS = 5
_BUILT_WITH = re.compile(r"\.(h|inc|a|o|so[.0-9]*)$|^(as|ld|cc1)$")
_MOST_LISTED = 50_000


def warnings_in(output: str) -> list[str]:
    found = list(dict.fromkeys(line.strip()[:400] for line in printable_lines(output) if _WARNING.search(line)))
    if len(found) > _MOST_WARNINGS:
        return [*found[:_MOST_WARNINGS], f"and {len(found) - _MOST_WARNINGS} more; -l debug shows them"]
    return found


def replay_warnings(job: Job, warnings: Sequence[str]) -> None:
    job.warnings += [Notice("compiler-warning", line) for line in warnings]


def require_known_flag(backend: str, flag: Flag, known: Mapping[str, str]) -> None:
    """`known` has each flag's name, and a regular expression for its value."""
    text = shlex.join(flag.words)
    if flag.name not in known:
        hint = suggestion(flag.words[0].split("=")[0], (f"--{name}" for name in known))
        raise UsageError(f"the {backend} backend does not understand {text}{hint}")
    if not re.fullmatch(known[flag.name], flag.value or ""):
        raise UsageError(f"the {backend} backend does not understand the value in {text}")


def plain_signature(backend: Backend, job: Job, can_pass: Callable[[dtypes.DType], bool]) -> Signature:
    """For a compiler that takes and gives only tensors, and makes a constant of every initialiser."""
    signature = signature_of(job.model.proto.graph)
    for port in signature.inputs + signature.outputs:
        dtype = dtypes.BY_CODE.get(port.element_type)
        if port.containers or not (can_pass(dtype) if dtype else not backend.needs_output_types):
            raise StageFailure(f"the {backend.name} backend cannot pass the type of {port.name!r}", unsupported=True)
    if given := [port.name for port in signature.defaulted if port.name in job.shapes]:
        raise StageFailure(f"the {backend.name} backend compiles in the initialiser {given[0]!r}", unsupported=True)
    return signature


def has_data_elsewhere(model: Model) -> bool:
    """Runtimes follow no link out of the model's folder, and Hugging Face's cache has such links."""
    folders = (model.path.parent.resolve(), model.path.resolve().parent) if model.data_files else ()
    return not all(any(map(file.resolve().is_relative_to, folders)) for file in model.data_files)


def remembered(backend: Backend, job: Job, topic: str, find_out: Callable[[], Any]) -> Any:
    """JSON about this build of the model, which is as costly to learn as the build and is cached like it."""
    if job.fingerprint is None:
        return find_out()
    shapes = job.shapes if backend.builds_for_fixed_shapes else None
    return job.cached([topic, backend.settings(), job.fingerprint, host.cpu(), shapes], lambda _: find_out())[1]


def rejected_flag(failure: StageFailure, complaint: re.Pattern[str]) -> Reading | None:
    """A typo is the user's error: as a failed compile, an `xfail` would excuse it. `complaint` starts a line."""
    line = next(filter(complaint.match, printable_lines(failure.output)), None) if failure.tool else None
    return Reading("bad-flag", f"{failure.tool} does not understand a flag: {line.strip()}") if line else None


def surroundings(job: Job, flags: Sequence[str], variables: Sequence[str]) -> object:
    """What flags depend on besides their own text, for a cache key."""
    values = {name: os.environ.get(name) for name in variables}
    searched = [part for name, value in values.items() if name.endswith("PATH") for part in (value or "").split(":")]
    paths = _possible_paths([*flags, *(f"-L{folder}" for folder in searched if folder)])
    files = {name: _digest(job, path) if path.is_file() else _stamps(job, path) for name, path in paths}
    native = host.cpu() if any(re.search(r"=(native|host)\b", word) for word in flags) else None
    return [files, native, values]


def _possible_paths(flags: Sequence[str]) -> Iterator[tuple[str, Path]]:
    """Whatever a flag could name, inside @files too. One too many only costs a cache miss, so this needs no dialect."""
    words, seen = list(flags), set()
    for word in words:
        spellings = [word.removeprefix("@"), word.partition("=")[2], *word.split(",")[1:]]
        spellings += re.findall(r"^-(?:[ILBT]|include|imacros|isystem|iquote)(.+)", word)
        for spelling in spellings:
            if spelling and spelling not in seen and os.path.exists(spelling):  # noqa: PTH110 - never raises
                seen.add(spelling)
                yield spelling, Path(spelling)
                if word.startswith("@") and Path(spelling).is_file():
                    words += Path(spelling).read_text(errors="replace").split()


def _digest(job: Job, path: Path) -> str:
    with path.open("rb") as stream:
        is_script = stream.read(2) == b"#!"
    return job.tool_digest(path) if is_script else job.digest(path)


def _stamps(job: Job, folder: Path) -> object:
    """When a folder's headers and libraries last changed. One that is too large to list never matches a key."""
    paths = list(itertools.islice(folder.rglob("*"), _MOST_LISTED))
    if len(paths) == _MOST_LISTED:
        return unique_name("")
    used = sorted(path for path in paths if _BUILT_WITH.search(path.name) and path.is_file())
    return [(str(path), path.stat().st_ctime_ns if path.suffix else job.tool_digest(path)) for path in used]
