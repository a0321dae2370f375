"""The seam: what a backend says about itself, and what the runner gives it to work with.

Only `configure` and `compile` have no default. docs/plugins.md is the reference for the whole of it.
"""

from __future__ import annotations

import abc
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple, Protocol

from checkmodel.backends.device import Device
from checkmodel.backends.dialect import Dialect, ParsedFlags
from checkmodel.backends.program import Program
from checkmodel.backends.traces import Interpretation, Snapshot, Trace
from checkmodel.graph.model import Model
from checkmodel.system import host
from checkmodel.tensors.protos import pb
from checkmodel.tensors.tensor import Values
from checkmodel.values.case import Flags
from checkmodel.values.errors import StageFailure, UsageError
from checkmodel.values.memory import Guards
from checkmodel.values.ports import Shape
from checkmodel.values.results import Accelerator, Notice
from checkmodel.values.terms import NarrowArithmetic


class Reading(NamedTuple):
    """What a failure means. `words` are shown for a bad flag or too new a model, and as advice for a fault."""

    meaning: Literal["fault", "bad-flag", "unsupported", "too-new"] = "fault"
    words: str = ""


class Job(Protocol):
    """One compilation. A backend fills in `warnings` and `accelerator`, even if it then fails."""

    model: Model
    shapes: dict[str, Shape]  # of the tensors that the model will be run on
    folder: Path
    warnings: list[Notice]
    accelerator: Accelerator | None

    @property
    def fingerprint(self) -> object | None:
        """The backend's own `fingerprint`, computed once."""

    def run(self, command: Sequence[str], name: str | None = None) -> str:
        """Run a tool under the deadline and return what it printed. A failure raises StageFailure."""

    def describe(self, program: Program) -> Any:
        """What the loader's `describe(options)` returns in a child process."""

    def cached(self, key: object, build: Callable[[Path], Any], for_any_model: bool = False) -> tuple[Path, Any]:
        """A folder that `build` filled and the JSON that it returned, now or for the same model and key."""

    def digest(self, path: Path) -> str:
        """A hash of the file's contents."""

    def tool_digest(self, path: Path, mark: bytes = b"") -> str:
        """A hash of a program, with the libraries that it loads and the tools that it names.

        A script, or a binary in which the regular expression `mark` finds nothing, is a wrapper: it could run
        anything. From then on this job keeps nothing for later runs, unless the user gave --compiler-id.
        """


class Machine(Protocol):
    """Another one than this."""

    name: str

    def create(self, kind: type[Backend], flags: Flags, compiler: str | None, model: Model) -> Backend:
        """A backend that is configured there."""


class Backend(abc.ABC):
    """One compiler with one set of flags. The constructor refuses what it cannot honour with a UsageError."""

    name: ClassVar[str]
    levels: ClassVar[Flags] = ("-O0", "-O1", "-O2", "-O3")  # the first and last are the default flags
    default_level: ClassVar[str] = "-O0"  # what the compiler does without a level
    disable_flag: ClassVar[str | None] = None  # followed by names of passes, it turns them off
    exact_integer_flags: ClassVar[Flags] = ()  # without which 8-bit products may saturate, by design
    flag_dialect: ClassVar[Dialect] = Dialect()
    takes_compiler: ClassVar[bool] = False
    needs_output_types: ClassVar[bool] = True
    has_builds: ClassVar[bool] = True  # whether `compile` leaves anything to cache
    builds_for_fixed_shapes: ClassVar[bool] = False  # if so, it compiles once for each `job.shapes`
    follows_seeds: ClassVar[bool] = False  # whether a random operator's seed gives the same numbers under any flags
    narrow_arithmetic: ClassVar[NarrowArithmetic] = "stepwise"
    far_machine: Machine | None = None  # set by checkmodel, in its stand-in for a backend that runs there

    def __init__(self, flags: Flags, compiler: str | None, model: Model) -> None:
        if compiler and not self.takes_compiler:
            raise UsageError(f"the {self.name} backend has no other install to choose, so {compiler} cannot be used")
        self.given_flags, self.compiler = flags, compiler
        self.flags = flags
        self.hidden_flags: Flags = ()
        self.variables: tuple[str, ...] = ()  # of the environment, which a reproducer must set again
        self.flag_variables: tuple[str, ...] = ()  # those that it takes flags from, whether or not they are set
        self.version = ""
        self.compiler_file: Path | None = None  # reports name it by path and hash
        self.arch = host.arch()
        self.simulated = self.emulated = False
        self.shape_information: str | None = None  # input shapes that the flags fix
        self.warnings: list[Notice] = []
        self.configure(model)

    @abc.abstractmethod
    def configure(self, model: Model) -> None:
        """Read `flags` and `compiler`, find the tools, and set `version`."""

    @abc.abstractmethod
    def compile(self, job: Job) -> Program:
        """Build `job.model`, and say how to load it."""

    @classmethod
    def status(cls) -> tuple[bool, str]:
        """Whether it is usable here, with its version or how to get it."""
        return True, "from a plug-in"

    @classmethod
    def flags_in_dialect(cls, flags: Sequence[str]) -> ParsedFlags:
        """Any flags, as this backend reads them."""
        return cls.flag_dialect.parse(flags, cls.levels, cls.disable_flag)

    def settings(self) -> object:
        """JSON that is equal for two sides that are the same build."""
        return [self.name, self.version, self.compiler, self.flags, self.hidden_flags]

    def fingerprint(self, job: Job) -> object | None:
        """JSON for all else that decides the outputs: tools, files, variables.

        None means that this cannot be known, so its outputs are never cached and --rerun-failed keeps no pass.
        """
        return None

    def read_failure(self, failure: StageFailure) -> Reading:
        """Read the error itself, never the log around it: that also holds users' names and paths."""
        return Reading()

    def obstacle_to_guards(self) -> str | None:
        """Why its code cannot run between guard pages. None if `guarded` works."""
        return f"the {self.name} backend allocates its own memory"

    def guarded(self, job: Job, program: Program, guards: Guards) -> Program:
        """What `compile` or `compile_from` returned, to be run between guard pages. It must not compile that again."""
        raise NotImplementedError

    def precision(self, job: Job) -> dict[str, str]:
        """For types that `job.model` computes in, the type that was really used, by their names.

        It is asked once that model has run as a side of a check, and never of the many runs of a diagnosis or a hunt.
        """
        return {}

    def list_passes(self, job: Job) -> list[str]:
        """The passes that can be turned off for this model. Where several would cure a fault, the first is blamed."""
        return list(job.describe(self.compile(job))["passes"]) if self.disable_flag else []

    def flags_to_disable(self, passes: Sequence[str]) -> Flags:
        """Flags that, added to this side's own, turn those passes off."""
        return (f"{self.disable_flag}{','.join(passes)}",)

    def list_parts(self, name: str) -> list[str]:
        """The patterns inside a pass that `flags_to_disable` can turn off one by one."""
        return []

    def applied_passes(self, job: Job) -> list[str] | None:
        """Those that change this model, if it is quick to tell, and if without them all flags give the same code."""
        return None

    def family_of(self, name: str) -> str:
        """One name for a pass that the compiler runs under several, such as once at each level."""
        return name

    def trace(self, job: Job, folder: Path) -> Trace | None:
        """Compile the model, and keep its IR in `folder`. A compiler that fails on the way still has a trace."""
        return None

    def left_unlowered(self, trace: Trace) -> tuple[Snapshot, str] | None:
        """The IR of an earlier lowering, and an operation that it left there, if the pass that failed still met it."""
        return None

    def compile_from(self, job: Job, snapshot: Snapshot) -> Program:
        """Finish a build of `job.model` from IR that this backend wrote, under any flags and in any install."""
        raise StageFailure(f"the {self.name} backend cannot compile its own IR", unsupported=True)

    def as_onnx(self, snapshot: Snapshot) -> pb.ModelProto | None:
        """The IR as a model, if it still is one, with its inputs and outputs in the order of the original's."""
        return None

    def interpret(self, snapshot: Snapshot, inputs: Values, seconds: float) -> Interpretation | None:
        """What IR that is no longer ONNX computes. It runs no compiler. A StageFailure says why this IR cannot be."""
        return None

    def standalone(self, job: Job, folder: Path) -> list[Flags]:
        """The compiler's own commands, to be run in `folder`. That holds `job.model`, and gets what else they need."""
        return []

    def describe_device(self) -> Device | None:
        """The accelerator that the flags ask for, if any."""
        return None
