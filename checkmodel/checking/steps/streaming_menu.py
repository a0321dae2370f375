"""The chains of a model with state that is no decoder: a new frame at each step, from a state of zeros."""

from __future__ import annotations

import math
from dataclasses import replace

from checkmodel.checking.plan.plan import Plan
from checkmodel.checking.sources import recipes
from checkmodel.checking.sources.first_set import drawn_start, hints_for, search_for_start
from checkmodel.checking.sources.stored import StoredTrials
from checkmodel.checking.sources.validity import Validity
from checkmodel.checking.steps.chains import Chain, Streaming
from checkmodel.checking.steps.menu import Menu, given_samples, zeros
from checkmodel.inputs.drawing import PLAIN, draw
from checkmodel.inputs.fallbacks import Guess
from checkmodel.inputs.grammar import Fill, ShapeHints, parse_fills
from checkmodel.inputs.shapes import with_hints
from checkmodel.inputs.styles import Style
from checkmodel.tensors.tensor import Values, tensors_in
from checkmodel.values.courses import Course
from checkmodel.values.errors import UsageError
from checkmodel.values.results import Notice
from checkmodel.values.text import count

_STYLES = {"steps": PLAIN, "normal-steps": Style("realistic")}
# Silero's voice detector declares neither the length of a frame nor the rate that goes with it.
_SILERO_INPUTS, _SILERO_FRAME, _SILERO_RATE = {"input", "state", "sr"}, 576, 16000


class StreamingMenu(Menu):
    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self._fed = set(self.layout.state.values())
        self._is_silero = {port.name for port in plan.signature.inputs} == _SILERO_INPUTS
        self._guess: Guess | None = None  # unless the frames are given, or no others are of use
        self._taken: Guess | None = None  # in its place

    def chains(self) -> list[Chain]:
        plan = self.plan
        if plan.case.prompts is not None or plan.case.tokenizer:
            option = "--tokenizer" if plan.case.prompts is None else "--prompts"
            raise UsageError(f"{option} is for a decoder, and {plan.model.label} has no input of tokens")
        if frames := given_samples(self, self._fed):
            return [self._given(frames)]
        self._guess = Guess(recipes.first_sizing(plan.model, plan.signature, self._hints()))
        return [self._drawn(name, self._guess) for name in _STYLES]

    def _hints(self, rows: int = 1) -> ShapeHints:
        """A dimension of the state without a name is taken for the batch, and one that is named a past starts empty."""
        hints, guessed = hints_for(self.plan), {}
        for port in (port for port in self.plan.signature.inputs if port.dims and not port.containers):
            dims = [
                hints.by_symbol.get(size, size) if isinstance(size, str) else size for size in with_hints(port, hints)
            ]
            if port.name in self._fed:
                guessed[port.name] = tuple(
                    size if isinstance(size, int) else rows if size is None else 0 if "past" in size else -1
                    for size in dims
                )
            elif self._is_silero and port.name == "input" and port.name not in hints.by_input:
                guessed[port.name] = (-1, dims[1] if isinstance(dims[1], int) else _SILERO_FRAME)
        return ShapeHints(guessed).over(hints)

    def _given(self, frames: StoredTrials) -> Chain:
        """Each sample is a step. They come round again if there are more steps."""
        first, size, plan = frames.inputs(0), len(frames.data), self.plan
        shapes = {name: tensor.shape for name, value in first.items() for tensor in tensors_in(value)}
        rows = next((shape[0] for name, shape in shapes.items() if len(shape) > 1 and name not in self._fed), 1)
        sizing = recipes.first_sizing(plan.model, plan.signature, ShapeHints(shapes).over(self._hints(rows)))
        state = (port for port in sizing.ports if port.name in self._fed)
        start = {port.name: first.get(port.name) or zeros(port, sizing.shapes[port.name]) for port in state}
        steps = plan.case.steps or (size if size > 1 else self.steps)
        if steps < size:
            message = f"--steps {steps} leaves out {count(size - steps, 'sample')} of {frames.data.source}"
            self.warnings.append(Notice("unread-files", message))
        course = Course("steps", count(steps, "step"), "given", steps, is_drawn=False)
        return Streaming(self.layout, course, start, lambda run: frames.inputs(run % size))

    def _drawn(self, name: str, guess: Guess) -> Chain:
        case, sizing, style = self.plan.case, guess.sizing, _STYLES[name]
        recipe = recipes.recipe_of(case, self.plan.model, guess)
        if self._is_silero and "sr" not in recipe.fills:
            recipe = replace(recipe, fills={**recipe.fills, "sr": Fill(_SILERO_RATE, _SILERO_RATE)})
        first = draw(recipe, case.seed, PLAIN, guess.stream).values
        named = parse_fills(case.input_value, sizing.ports)
        start = {
            port.name: first[port.name] if port.name in named else zeros(port, sizing.shapes[port.name])
            for port in sizing.ports
            if port.name in self._fed
        }
        has_frames = any(math.prod(shape) > 1 for own, shape in sizing.shapes.items() if own not in start)
        settings = {own: first[own] for own, shape in sizing.shapes.items() if has_frames and math.prod(shape) == 1}
        recipe = replace(recipe, ports=[port for port in recipe.ports if port.name not in {*start, *settings}])

        def frame(run: int) -> Values:
            return draw(recipe, case.seed, style, stream=run + 1).values | settings

        sizes = ", ".join(filter(None, [str(sizing), count(self.steps, "step")]))
        course = Course(name, sizes, str(style), self.steps, is_added=style != PLAIN or not self.is_asked_for)
        return Streaming(self.layout, course, start, frame)

    def replacement(self, chain: Chain, validity: Validity, complaint: str) -> Chain | None:
        if self._guess is None:
            return None
        if self._taken is None:
            if (found := search_for_start(self.plan, drawn_start(self.plan, self._guess), validity, complaint)) is None:
                self._guess = None
                return None
            self._taken = found[0].guess
            self.warnings.append(found[1])
        return self._drawn(chain.course.name, self._taken)
