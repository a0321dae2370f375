"""What a backend is, and what the runner gives it to work with."""

from __future__ import annotations

import abc
import contextlib
import functools
import importlib.util
import os
import signal
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Protocol

from checkmodel.graph.model import Model
from checkmodel.system import cleanup, host
from checkmodel.values.case import Flags
from checkmodel.values.errors import UsageError
from checkmodel.values.ports import Shape
from checkmodel.values.results import Accelerator, Notice

_PATIENCE = 5  # seconds


@dataclass(frozen=True)
class Program:
    """A compiled model: the module that loads it in a child process, and what to tell that module."""

    loader: str
    options: Mapping[str, Any] = field(default_factory=dict)
    python: str | None = None
    fresh_process: bool = True  # False lets one child serve many programs


class Job(Protocol):
    """One compilation. A backend fills in `warnings` and `accelerator`, even if it then fails."""

    model: Model
    shapes: dict[str, Shape]  # of the tensors that the model will be run on
    folder: Path
    warnings: list[Notice]
    accelerator: Accelerator | None

    def run(self, command: Sequence[str], name: str | None = None) -> str:
        """Run a tool under the deadline and return what it printed. A failure raises StageFailure."""

    def cached(self, key: object, build: Callable[[Path], Any]) -> tuple[Path, Any]:
        """A folder that `build` filled and the JSON that it returned, now or for the same model and key."""

    def digest(self, path: Path) -> str:
        """A hash of the file's contents."""

    def tool_digest(self, path: Path) -> str:
        """A hash of a program, with the libraries that it loads and the tools that it names."""


class Backend(abc.ABC):
    """One compiler with one set of flags. The constructor refuses what it cannot honour with a UsageError."""

    name: ClassVar[str]
    levels: ClassVar[Flags] = ("-O0", "-O1", "-O2", "-O3")  # the first and last are the default flags
    default_level: ClassVar[str] = "-O0"  # what the compiler does without a level
    disable_flag: ClassVar[str | None] = None  # followed by names from the loader's `describe`, it turns passes off
    takes_compiler: ClassVar[bool] = False
    needs_output_types: ClassVar[bool] = True
    has_builds: ClassVar[bool] = True  # whether `compile` leaves anything to cache

    def __init__(self, flags: Flags, compiler: str | None, model: Model) -> None:
        if compiler and not self.takes_compiler:
            raise UsageError(f"the {self.name} backend has no other install to choose, so {compiler} cannot be used")
        self.given_flags, self.compiler = flags, compiler
        self.flags = flags
        self.hidden_flags: Flags = ()
        self.variables: tuple[str, ...] = ()  # of the environment, which a reproducer must set again
        self.version = ""
        self.arch = host.arch()
        self.simulated = self.emulated = self.wants_accelerator = False
        self.shape_information: str | None = None  # input shapes that the flags fix
        self.warnings: list[Notice] = []
        self.configure(model)

    @abc.abstractmethod
    def configure(self, model: Model) -> None:
        """Read `flags` and `compiler`, find the tools, and set `version`."""

    @abc.abstractmethod
    def compile(self, job: Job) -> Program: ...

    @classmethod
    def status(cls) -> tuple[bool, str]:
        """Whether it is usable here, with its version or how to get it."""
        return True, "from a plug-in"

    def settings(self) -> object:
        """Equal for two sides that are the same build."""
        return [self.name, self.version, self.compiler, self.flags, self.hidden_flags]

    def fingerprint(self, job: Job) -> object | None:
        """JSON for all else that decides the outputs: tools, files, variables. None: never cache them."""
        return None


def package_version(distribution: str) -> str | None:
    from importlib import metadata

    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


def package_folder(module: str) -> Path | None:
    try:
        spec = importlib.util.find_spec(module)
    except ImportError:
        return None
    return Path(spec.origin).parent if spec and spec.origin else None


def probe(*command: str) -> list[str]:
    """The lines that a quick question to a tool prints; none if it does not answer in time."""
    cleanup.start()
    with tempfile.TemporaryFile() as answer:
        try:
            quiet = subprocess.DEVNULL
            process = subprocess.Popen(command, stdin=quiet, stdout=answer, stderr=quiet, start_new_session=True)
        except OSError as error:
            raise UsageError(f"cannot start {command[0]}: {error.strerror}") from None
        try:
            cleanup.track(process.pid, alive=True)
            process.wait(_PATIENCE)
        except subprocess.TimeoutExpired:
            return []
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            cleanup.track(process.pid, alive=False)
            process.wait()
        answer.seek(0)
        return answer.read(4096).decode(errors="replace").strip().splitlines()


def first_line_of(program: str, question: str) -> str:
    """A tool's answer to an option such as --version. It is asked again only when the file has changed."""
    return _first_line(program, question, Path(program).stat().st_ctime_ns)


@functools.lru_cache(maxsize=256)
def _first_line(program: str, question: str, _changed: int) -> str:
    return next(iter(probe(program, question)), "")


def install_hint(extra: str) -> str:
    return f"install checkmodel with its `{extra}` extra: pip install '.[{extra}]' in a checkout"
