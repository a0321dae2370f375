"""A chain is an input set of many steps. It can give any step's inputs again, so nobody has to keep them."""

from __future__ import annotations

import abc
import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from checkmodel.checking.steps import feeds
from checkmodel.checking.steps.layout import Decoder, Layout
from checkmodel.tensors.dtypes import Array
from checkmodel.tensors.tensor import Tensor, Values
from checkmodel.tolerance.measures import last_rows
from checkmodel.values.courses import Course
from checkmodel.values.ports import Signature


class Chain(abc.ABC):
    def __init__(self, layout: Layout, course: Course, start: Values) -> None:
        """`start` is the state before its first run."""
        self.layout, self.course, self.start = layout, course, start

    @abc.abstractmethod
    def inputs(self, run: int) -> Values:
        """Without the state. It has followed the runs before this one."""

    def follow(self, run: int, outputs: Values) -> None:  # noqa: B027
        """Told what the leading side made of a run."""

    def stored(self, run: int) -> Values | None:
        """The reference's outputs, if they were saved. They are asked for in order."""
        return None

    def up_to(self, run: int) -> Chain:
        shorter = copy.copy(self)
        shorter.course = replace(self.course, runs=run + 1)
        return shorter


class Step(NamedTuple):
    chain: Chain
    run: int

    @property
    def number(self) -> int:
        return self.chain.course.step(self.run)

    def inputs(self, state: Values, signature: Signature) -> Values:
        """All of them, in the model's order."""
        values = self.chain.inputs(self.run) | state
        return {port.name: values[port.name] for port in signature.inputs + signature.defaulted if port.name in values}


class Streaming(Chain):
    """Its inputs owe nothing to its outputs."""

    def __init__(self, layout: Layout, course: Course, start: Values, frame: Callable[[int], Values]) -> None:
        super().__init__(layout, course, start)
        self._frame = frame

    def inputs(self, run: int) -> Values:
        return {name: value for name, value in self._frame(run).items() if name not in self.start}


class Decoding(Chain):
    """Prompts on an empty past, and then the likeliest next tokens. `fixed` are the inputs that never change."""

    def __init__(
        self, layout: Layout, course: Course, start: Values, prompts: Sequence[Sequence[int]], fixed: Values
    ) -> None:
        super().__init__(layout, course, start)
        assert layout.decoder
        self._decoder: Decoder = layout.decoder
        self.prompts, self._fixed = prompts, fixed
        self._lengths = np.array([[len(prompt)] for prompt in prompts])
        self._width = int(self._lengths.max())
        self.generated: list[Array] = []  # by step, and then by row

    def inputs(self, run: int) -> Values:
        step = self.course.step(run)
        mask = self._mask(step)
        if step:
            ids = self.generated[step - 1][:, None]
        else:
            ids = np.zeros(mask.shape, np.int64)
            ids[mask] = np.concatenate(self.prompts)
            if self.course.prompt_runs > 1:
                ids, mask = ids[:, run : run + 1], mask[:, : run + 1]
        return feeds.feed(self._decoder, ids, mask) | self._fixed

    def _mask(self, step: int) -> Array:
        slots = np.arange(self._width + step)
        is_live = slots < self._lengths + step if self._decoder.pads_right else slots >= self._width - self._lengths
        return np.asarray(is_live)

    def follow(self, run: int, outputs: Values) -> None:
        decoder, step = self._decoder, self.course.step(run)
        logits = outputs.get(decoder.logits or "")
        rows = (
            last_rows(logits, feeds.last_positions(decoder, self.inputs(run))) if isinstance(logits, Tensor) else None
        )
        if rows is None:  # nothing says what comes next, so the prompt comes again
            tokens = np.array([prompt[step % len(prompt)] for prompt in self.prompts])
        else:
            tokens = rows.numbers()[:, : decoder.vocabulary].argmax(1)
        self.generated[step : step + 1] = [tokens]

    def anew(self, steps: int) -> Decoding:
        """One that can follow another side."""
        course = replace(self.course, runs=self.course.prompt_runs + steps - 1)
        return Decoding(self.layout, course, self.start, self.prompts, self._fixed)
