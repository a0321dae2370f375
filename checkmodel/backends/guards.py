"""Running compiled code between guard pages, and saying what it touched. guards.c is the other end."""

from __future__ import annotations

import contextlib
import itertools
import os
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from checkmodel.backends.program import Remark
from checkmodel.tensors.tensor import Values
from checkmodel.values.errors import StageFailure
from checkmodel.values.memory import Access, Buffer, Guards, MemoryFault
from checkmodel.values.text import count

SOURCE = Path(__file__).with_suffix(".c")
POISON = 0x7F  # as in guards.c
COMPILE_FLAG = "-D_DEFAULT_SOURCE"  # a strict -std would hide mmap and signals
LINK_FLAG = "-Wl" + "".join(
    f",--wrap={name}" for name in ("malloc", "calloc", "realloc", "free", "memalign", "aligned_alloc", "posix_memalign")
)
_VARIABLE = "CHECKMODEL_GUARDS"
_GAVE_UP = "unguarded"
_SOME_UNGUARDED = Remark("not-guarded", "some allocations had no guard pages, since too many were in use at once")
_SMALLEST_PAGE = 4096
_FURTHEST_MEASURED, _SECONDS_TO_MEASURE = 2**24, 5


class Touch(NamedTuple):
    """An access outside a block."""

    access: Access
    port: int  # its place among the inputs and then the outputs; negative if the compiled code allocated it
    is_input: bool
    address: int  # of the block
    size: int
    alignment: int
    offset: int  # from the block's start

    @property
    def gap(self) -> int:
        """The bytes between that end of the block and its guard."""
        return 0 if self.offset < 0 else -self.size % self.alignment

    @property
    def least_distance(self) -> int:
        """IBM Z tells only the page of a fault."""
        if self.offset >= 0:
            return self.offset - self.size + 1
        return -self.offset - (0 if (self.address + self.offset) % _SMALLEST_PAGE else _SMALLEST_PAGE - 1)


class Watch:
    """What one process is told to guard, and the file in which it reports. That outlasts a crash."""

    def __init__(self, guards: Guards, is_at_start: bool, like: Touch | None = None, slack: int = 0) -> None:
        """With `like`, only blocks like that one are guarded, at a distance of `slack`."""
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 - it lives as long as this does
        self.descriptor = self._file.fileno()
        only = (like.port, like.size) if like else (0, 0)
        self.plan = " ".join(str(int(word)) for word in (self.descriptor, guards == "all", is_at_start, slack, *only))

    def __del__(self) -> None:
        self._file.close()

    def _lines(self) -> list[str]:
        return os.pread(self.descriptor, 2**12, 0).decode(errors="replace").splitlines()

    @property
    def gave_up(self) -> bool:
        return _GAVE_UP in self._lines()

    def touches(self) -> list[Touch]:
        """Every write is told as a read too, unless it lies in the gap before a guard."""
        return [
            Touch("write" if access == "write" else "read", int(port), is_input == "1", *map(int, numbers))
            for access, port, is_input, *numbers in (line.split() for line in self._lines() if line != _GAVE_UP)
        ]


def surroundings(watch: Watch | None) -> tuple[dict[str, str], tuple[int, ...]]:
    """The environment of a program that includes guards.c, and the descriptors to pass to it."""
    variables = {name: value for name, value in os.environ.items() if name != _VARIABLE}
    return (variables | {_VARIABLE: watch.plan}, (watch.descriptor,)) if watch else (variables, ())


def _worst(touches: list[Touch]) -> Touch:
    """A loop that runs away meets the next block from its other end, and all from there on is only a consequence."""
    own = itertools.takewhile(lambda touch: (touch.offset < 0) == (touches[0].offset < 0), touches)
    return max(own, key=lambda touch: (touch.access == "write", touch.is_input))


class Watched(Protocol):
    """A compiled model that runs under one `Watch`."""

    def run(self, inputs: Values) -> Mapping[str, Any]: ...

    def name_of(self, touch: Touch) -> str | None:
        """Of the input or output that the block held in the last run."""


class GuardedRuns:
    """A block can be flush with only one of its guards, so each input set runs twice.

    Each end has a process of its own. So a model that keeps state, as a random generator does, runs as it would alone.
    """

    def __init__(self, guards: Guards, start: Callable[[Watch], Watched], remarks: list[Remark]) -> None:
        self._guards, self._start, self._remarks = guards, start, remarks
        self._ends = [(watch, start(watch)) for watch in (Watch(guards, False), Watch(guards, True))]

    def run(self, inputs: Values) -> Mapping[str, Any]:
        """The outputs are those of the last run, whose inputs are aligned as usual."""
        outputs: Mapping[str, Any] = {}
        for watch, model in self._ends:
            try:
                outputs = model.run(inputs)
            except StageFailure:
                if not watch.touches():  # which may be why it failed
                    raise
            if touches := watch.touches():
                worst = _worst(touches)
                raise self._failure(worst, model.name_of(worst), inputs)
            if watch.gave_up:
                self._remarks.append(_SOME_UNGUARDED)
        return outputs

    def _failure(self, touch: Touch, name: str | None, inputs: Values) -> StageFailure:
        distance, is_all = self._reach(touch, inputs)
        buffer: Buffer = "input" if touch.is_input else "internal" if name is None else "output"
        fault = MemoryFault(touch.access, buffer, name, touch.size, "before" if touch.offset < 0 else "after", distance)
        holder = "its allocation has" if buffer == "output" else "it has"
        extent = f"by {'up to' if is_all else 'at least'} {count(distance, 'byte')}"
        return StageFailure(f"{fault.summary}, {extent}; {holder} {count(touch.size, 'byte')}", memory=fault)

    def _reach(self, touch: Touch, inputs: Values) -> tuple[int, bool]:
        """How far out the code goes, and whether that is all.

        A fault shows only where one access began, and unrolled code makes them in any order. So the guard is moved
        away, in steps that keep the block aligned, until the code no longer meets it.
        """
        if touch.least_distance <= touch.gap:
            return touch.least_distance, True
        step, deadline = touch.alignment, time.monotonic() + _SECONDS_TO_MEASURE
        if not self._recurs(touch, inputs, 0):  # it takes what earlier runs left behind
            return touch.least_distance, False
        met, clear = (touch.least_distance - touch.gap - 1) // step, None
        while clear is None or clear - met > 1:
            if time.monotonic() > deadline or met * step > _FURTHEST_MEASURED:
                return max(touch.least_distance, touch.gap + met * step + 1), False
            steps = 2 * met + 1 if clear is None else (met + clear) // 2
            met, clear = (steps, clear) if self._recurs(touch, inputs, steps * step) else (met, steps)
        return touch.gap + clear * step, True

    def _recurs(self, touch: Touch, inputs: Values, slack: int) -> bool:
        watch = Watch(self._guards, touch.offset < 0, touch, slack)
        with contextlib.suppress(StageFailure):
            self._start(watch).run(inputs)
        return any((own.access, own.offset < 0) == (touch.access, touch.offset < 0) for own in watch.touches())
