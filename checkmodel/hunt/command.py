"""What one `checkmodel hunt` command asks for."""

from __future__ import annotations

import contextlib
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from checkmodel.report import json_file
from checkmodel.suite.results.folder import ResultsFolder
from checkmodel.suite.results.known import KnownFile
from checkmodel.values import options
from checkmodel.values.case import Case
from checkmodel.values.errors import UsageError


@dataclass(frozen=True)
class HuntCommand:
    sides: dict[str, Any]  # options of a check, by field
    out: Path
    budget: float = 300.0
    seed: int = Case.seed
    jobs: int | None = None
    near: Any = None
    shape_info: str | None = None
    operators: tuple[str, ...] = ()
    idioms: tuple[Path, ...] = ()
    only_given: bool = False
    models: int | None = None
    replay: int | None = None
    scheduler: str | None = None
    worker_wait: float = 30.0
    known: KnownFile | None = None

    def replaying(self, index: int) -> str:
        words = ["checkmodel", "hunt", *(options.to_arguments(Case(**self.sides)) or ())]
        given = {"--near": self.near, "--shape-info": self.shape_info, "--ops": ",".join(self.operators)}
        words += [word for name, value in given.items() if value for word in (name, str(value))]
        words += [word for path in self.idioms for word in ("--idioms", str(path))]
        words += ["--only-given"] if self.only_given else []
        return shlex.join([*words, "--seed", str(self.seed), "--replay", str(index)])


def replay_folder(out: Path) -> Path:
    """A replay replaces only another replay's results. Beside any others it gets a folder of its own."""
    if (file := ResultsFolder(out).last_results()) is None:
        return out
    with contextlib.suppress(UsageError):
        runs = json_file.read_summary(file)[1]
        if len(runs) == 1 and runs[0].hunt and runs[0].hunt.replay is not None:
            return out
    return out / "replay"
