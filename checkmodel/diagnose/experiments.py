"""Running candidates within the budget, and never the same one twice."""

from __future__ import annotations

import functools
import hashlib
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from pathlib import Path

from checkmodel.backends import dialect as flag_reader
from checkmodel.backends import registry
from checkmodel.backends.api import Backend
from checkmodel.checking.plan import Plan
from checkmodel.compare.outputs import Rules, compare_outputs
from checkmodel.diagnose.symptoms import Observation, signature_of
from checkmodel.execution.cache import Cache
from checkmodel.execution.runner import Outcome, Request, Runner
from checkmodel.graph.model import Model
from checkmodel.graph.writing import WeightFile, write_outline
from checkmodel.tensors.protos import pb
from checkmodel.tensors.tensor import Values
from checkmodel.values.case import Flags
from checkmodel.values.errors import UsageError
from checkmodel.values.results import Failure


class OutOfTime(Exception):
    """The budget is spent."""


@dataclass(frozen=True, eq=False)
class Build:
    """A model, and the inputs to run it on."""

    model: Callable[[], Model]  # written only if it is run
    inputs: Values


@dataclass(frozen=True, eq=False)
class Piece:
    """A candidate: the whole model or a part, in the form that each side builds."""

    key: Hashable
    trusted: Build
    suspect: Build
    expected: Values
    rules: Rules  # the user's tolerances
    tight: Rules
    convert: Callable[[Values], Values]  # the suspect's outputs, in the names and types of `expected`


class Lab:
    def __init__(self, plan: Plan, runner: Runner, folder: Path) -> None:
        self.plan, self.folder, self.processes = plan, folder, runner.processes
        self.weights = WeightFile(folder, "diagnosis.weights")
        self.deadline = time.monotonic() + plan.case.budget
        self.timeout = plan.case.timeout
        self.names: set[str] = set()  # of nodes and values, which error messages are compared without
        self.runs = 0
        self.runner = Runner(runner.processes)
        self._progress, self._step = runner.progress, ""
        self._cache = Cache(folder / "cache")  # candidates would crowd real builds out of the user's cache
        self._seen: dict[Hashable, Observation] = {}
        self._backends: dict[Hashable, Backend | None] = {}
        self._passes: dict[str, list[str]] = {}

    def step(self, text: str) -> None:
        self._step = text
        self._progress("diagnosis", text and f"{text}, {self.runs} runs so far")

    def backend(self, name: str, flags: Flags, compiler: str | None = None) -> Backend | None:
        """None if it is not installed, or refuses these flags."""
        if (key := (name, flags, compiler)) not in self._backends:
            try:
                self._backends[key] = registry.find(name)(flags, compiler, self.plan.test_model)
            except UsageError:
                self._backends[key] = None
        return self._backends[key]

    def variant(self, like: Backend, flags: Flags) -> Backend | None:
        return like if flags == like.given_flags else self.backend(like.name, flags, like.compiler)

    def is_whole(self, model: Model) -> bool:
        return model is self.plan.model or model is self.plan.test_model

    def suited_to(self, model: Model, backend: Backend) -> Backend:
        """--shapeInformation speaks of the whole model's inputs. A part has those shapes in its types instead."""
        if self.is_whole(model) or not backend.shape_information:
            return backend
        flags = flag_reader.parse(backend.given_flags, ["shapeInformation"])
        kept = tuple(word for flag in flags if flag.name != "shapeInformation" for word in flag.words)
        return self.variant(backend, kept) or backend

    def write(self, proto: pb.ModelProto, like: Model) -> Callable[[], Model]:
        @functools.cache
        def model() -> Model:
            name = hashlib.sha256(proto.SerializeToString()).hexdigest()[:16]
            return write_outline(proto, self.folder / f"{name}.onnx", like)

        return model

    def _request(self, backend: Backend, model: Model, inputs: list[Values], timeout: float | None) -> Request:
        left = self.deadline - time.monotonic()
        if left <= 0:
            raise OutOfTime
        self.runs += 1
        self.step(self._step)
        timeout, builds = min(timeout or self.timeout, left), None if self.is_whole(model) else self._cache
        return Request("test", self.suited_to(model, backend), model, inputs, timeout, self.plan.cache, builds)

    def run(self, backend: Backend, model: Model, inputs: list[Values], timeout: float | None = None) -> Outcome:
        try:
            outcome = self.runner.run(self._request(backend, model, inputs, timeout))
        except UsageError as error:  # flags that make no sense apart, or for this part
            return Outcome(failure=Failure("test", "compile", "error", str(error), unsupported=True))
        if outcome.failure and outcome.failure.symptom == "timeout" and time.monotonic() >= self.deadline:
            raise OutOfTime
        return outcome

    def passes_of(self, backend: Backend, piece: Piece) -> list[str]:
        if not self._passes.get(key := repr(backend.settings())):
            description = self.runner.describe(self._request(backend, piece.suspect.model(), [], None)).description
            self._passes[key] = description["passes"] if description else []
        return self._passes[key]

    def observe(self, piece: Piece, backend: Backend) -> Observation:
        """What the suspect's form of the piece does on this backend."""
        if (key := self._key(piece, backend)) not in self._seen:
            self.remember(piece, backend, self.run(backend, piece.suspect.model(), [piece.suspect.inputs]))
        return self._seen[key]

    def remember(self, piece: Piece, backend: Backend, outcome: Outcome) -> Observation:
        observation = self._seen[self._key(piece, backend)] = self.judge(piece, outcome)
        return observation

    @staticmethod
    def _key(piece: Piece, backend: Backend) -> Hashable:
        return piece.key, repr(backend.settings())

    def judge(self, piece: Piece, outcome: Outcome) -> Observation:
        if outcome.failure:
            return Observation(outcome.failure, signature_of(outcome.failure, self.names))
        outputs = piece.convert(outcome.outputs[0])
        loose, tight = (compare_outputs(piece.expected, outputs, rules) for rules in (piece.rules, piece.tight))
        failing = not all(result.passed for result in loose + tight)
        # Outputs hold files open, so only those that a classification may want are kept.
        return Observation(None, None, loose, tight, outputs if failing else {})
