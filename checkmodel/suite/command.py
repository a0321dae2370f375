"""What one `checkmodel suite` command asks for."""

from __future__ import annotations

import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from checkmodel.suite.results.folder import ResultsFolder
from checkmodel.suite.results.known import KnownFile
from checkmodel.values import options
from checkmodel.values.case import Case
from checkmodel.values.errors import UsageError


@dataclass(frozen=True)
class SuiteCommand:
    suite_file: Path
    out: Path
    jobs: int | None
    shard: tuple[int, int]
    patterns: tuple[str, ...]
    only_list: bool
    rerun_failed: bool
    scheduler: str | None
    worker_wait: float
    overrides: dict[str, Any]  # options for every case
    known: KnownFile | None = None
    markdown: Path | None = None

    @property
    def choice_of_sides(self) -> str:
        """Runs that differ in this are not the same suite at another time. A compiler's path may change each night."""
        fields = (field for field in self.overrides if field.endswith(("backend", "_host")))
        return shlex.join(options.to_arguments(Case(**{field: self.overrides[field] for field in fields})) or ())

    @property
    def folder(self) -> ResultsFolder:
        inputs = [self.suite_file, self.known.path] if self.known else [self.suite_file]
        return ResultsFolder(self.out, inputs, self.shard, self.markdown)


def parse_shard(text: str) -> tuple[int, int]:
    parts = re.fullmatch(r"([0-9]{1,6})/([0-9]{1,6})", text)
    if not parts or not 1 <= int(parts[1]) <= int(parts[2]):
        raise UsageError(f"--shard: {text!r} is not I/N with I from 1 to N")
    return int(parts[1]), int(parts[2])
