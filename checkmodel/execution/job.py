"""The `Job` that a backend is handed: its tools, its folder and its cache."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from checkmodel.backends import registry
from checkmodel.backends.program import Program
from checkmodel.execution import digests
from checkmodel.execution.cache import Cache
from checkmodel.execution.conversation import describe
from checkmodel.execution.processes import Processes
from checkmodel.execution.requests import Request
from checkmodel.system import host
from checkmodel.system.files import unique_name, value_digest
from checkmodel.values.errors import StageFailure, describe_os_error
from checkmodel.values.memory import Guards
from checkmodel.values.ports import Shape
from checkmodel.values.results import Accelerator, Notice
from checkmodel.values.terms import Stage


def _fit_to_travel(program: Program, method: str) -> Program:
    """What cannot travel to a worker fails here, where it is the backend's fault."""
    if not isinstance(program, Program):
        raise TypeError(f"{method} returned {program!r}, which is not a checkmodel.Program")
    return replace(program, options=json.loads(json.dumps(dict(program.options))))


class LocalJob:
    """A `Job` on this machine."""

    def __init__(
        self, request: Request, processes: Processes, place: Path, on_stage: Callable[[Stage], None], deadline: float
    ) -> None:
        """No tool and no stage goes on past `deadline`, whatever is left of its own timeout."""
        self._deadline = deadline
        self._request, self._processes, self._report_stage = request, processes, on_stage
        self._kind = type(request.backend)
        self._wrapper: Path | None = None
        self._fingerprint: list[object] = []
        self._build_digest: str | None = None
        self.model = request.model
        self.place = place  # of `folder`, which most small models never need
        self.shapes: dict[str, Shape] = {}
        self.warnings: list[Notice] = []
        self.accelerator: Accelerator | None = None
        self.hits = self.misses = 0
        self.stage: Stage = "compile"
        self.compile_seconds = 0.0

    @property
    def folder(self) -> Path:
        self.place.mkdir(parents=True, exist_ok=True)
        return self.place

    @folder.setter
    def folder(self, folder: Path) -> None:
        self.place = folder

    @property
    def timeout(self) -> float:
        return min(self._request.timeout, max(self._deadline - time.monotonic(), 0.01))

    def enter(self, stage: Stage) -> float:
        """Returns the time that the stage has."""
        self.stage = stage
        self._report_stage(stage)
        return self.timeout

    def compile(self) -> Program:
        self.enter("compile")
        started, backend, resume = time.monotonic(), self._request.backend, self._request.resume
        with registry.calling(self._kind):
            try:
                program = backend.compile_from(self, resume) if resume else backend.compile(self)
            finally:
                self.compile_seconds += time.monotonic() - started
                # Emptied first, so that nonsense from a plug-in is gone even when checking it raises.
                warnings, placed, self.warnings, self.accelerator = self.warnings, self.accelerator, [], None
                self.warnings, self.accelerator = registry.checked_notices(warnings), registry.checked_placement(placed)
            return _fit_to_travel(program, "compile")

    def guarded(self, program: Program, guards: Guards) -> Program:
        """Whether the build came from the cache does not depend on what its guards need."""
        of_the_build = self.hits, self.misses
        try:
            with registry.calling(self._kind):
                return _fit_to_travel(self._request.backend.guarded(self, program, guards), "guarded")
        finally:
            self.hits, self.misses = of_the_build

    def precision(self) -> dict[str, str]:
        """What the backend really computed in. The outputs stand, whatever becomes of this question."""
        backend, of_the_run = self._request.backend, (self.hits, self.misses, self.accelerator)
        try:
            with registry.calling(self._kind):
                return {str(declared): str(used) for declared, used in backend.precision(self).items()}
        except StageFailure as error:
            cause = error.message.partition("\n")[0].replace(f"{self.place}/", "")[:200]
            message = f"the {self._request.side} side did not say which formats it computed in: {cause}"
            self.warnings.append(Notice("compiler-warning", message))
            return {}
        finally:
            self.hits, self.misses, self.accelerator = of_the_run

    def describe(self, program: Program) -> Any:
        return describe(self._processes, program, self._request.side, self.enter)

    def run(self, command: Sequence[str], name: str | None = None) -> str:
        request, words = self._request, list(map(os.fspath, command))
        return self._processes.run_tool(words, name or Path(words[0]).name, request.side, self.timeout, self.folder)

    def digest(self, path: Path) -> str:
        return digests.of_file(path, self._request.caches.main)

    def tool_digest(self, path: Path, mark: bytes = b"") -> str:
        tool = digests.of_tool(path, self._request.caches.main, mark)
        if not self._request.compiler_id:
            self._wrapper = self._wrapper or tool.wrapper
        return tool.digest

    # Not functools.cached_property: before Python 3.12 its one lock would make the two sides take turns.
    @property
    def fingerprint(self) -> object | None:
        if not self._fingerprint:
            with registry.calling(self._kind):
                self._fingerprint.append(self._request.backend.fingerprint(self))
        return self._fingerprint[0]

    def build_digest(self) -> str | None:
        """All that decides the outputs, apart from the model and its inputs. None if the backend cannot tell."""
        if self._build_digest is None and self.fingerprint is not None:
            with registry.calling(self._kind):
                settings = self._request.backend.settings()
                self._build_digest = value_digest([self._code(), settings, self.fingerprint, host.cpu()])
        return self._build_digest

    def identity(self) -> str | None:
        """The same, if it can be trusted in a later run."""
        digest = self.build_digest()
        return None if self._wrapper else digest

    def _code(self) -> object:
        code = digests.of_backend(self._kind, self._request.caches.main)
        return [code, self._request.backend.name, self._request.compiler_id]

    def cached(self, key: object, build: Callable[[Path], Any], for_any_model: bool = False) -> tuple[Path, Any]:
        caches = self._request.caches

        def build_in(folder: Path) -> Any:
            folder.mkdir(parents=True, exist_ok=True)
            return build(folder)

        folder = self.place / unique_name("tmp")
        info = self.cached_in(caches.main if for_any_model else caches.builds, key, folder, build_in, for_any_model)
        folder.mkdir(parents=True, exist_ok=True)
        return folder, info

    def cached_in(
        self, cache: Cache, key: object, folder: Path, build: Callable[[Path], Any], for_any_model: bool = False
    ) -> Any:
        """The folder is made by whoever puts a file in it."""
        request = self._request
        if self._wrapper and cache is not request.caches.temporary:
            cache = request.caches.temporary
            message = f"{self._wrapper} is a wrapper, so its builds are not cached; --compiler-id vouches for it"
            self.warnings.append(Notice("not-saved", message))
        model = None if for_any_model else digests.of_model(self.model, request.caches.main)
        name = value_digest([self._code(), model, key])
        with cache.turn(name, self.timeout, self._processes.require_open):
            if hit := cache.get(name, folder):
                self.hits += 1
                return hit.info
            self.misses += 1
            info = build(folder)
            try:
                cache.put(name, info, folder)
            except OSError as error:
                cause = error.strerror or describe_os_error(error)
                self.warnings.append(Notice("not-saved", f"nothing was cached in {cache.folder}: {cause}"))
        return info
