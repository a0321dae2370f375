"""Which chains a decoder gets: each prompt alone, and then some of them in a padded batch."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from checkmodel.checking.plan.plan import Plan
from checkmodel.checking.sources import recipes
from checkmodel.checking.sources.first_set import hints_for
from checkmodel.checking.steps import feeds, prompts
from checkmodel.checking.steps.chains import Chain, Decoding
from checkmodel.checking.steps.given_ids import rows_of, samples_for
from checkmodel.checking.steps.layout import Decoder, is_of_the_encoder
from checkmodel.checking.steps.masks import mask_of
from checkmodel.checking.steps.menu import FEW_STEPS, STEPS_IF_ASKED, Menu, Obstacle, zeros
from checkmodel.checking.steps.prompts import Prompt
from checkmodel.checking.steps.tokenizing import Tokenizer, find_tokenizer
from checkmodel.graph.read.size_limits import most_positions
from checkmodel.graph.read.usage import Usage
from checkmodel.inputs.drawing import draw
from checkmodel.inputs.fallbacks import Guess
from checkmodel.inputs.recipe import element_type_of
from checkmodel.inputs.shapes import DEFAULT_SIZE, with_ranks
from checkmodel.inputs.sizing import Sizing
from checkmodel.inputs.styles import Style
from checkmodel.system import limits
from checkmodel.tensors.tensor import Tensor, Values
from checkmodel.values.courses import Course
from checkmodel.values.errors import UsageError
from checkmodel.values.ports import Port, Shape
from checkmodel.values.results import Notice
from checkmodel.values.text import count

_SEVERAL, _LONG, _FOR_A_MEASURE = 7, 131, (7, 16, 12, 9)  # tokens of drawn prompts
_MOST_TWINS, _PADDING = 2, 3
_UNKNOWN_VOCABULARY = 16


class DecodingMenu(Menu):
    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        assert self.layout.decoder
        self._decoder: Decoder = self.layout.decoder
        unranked = {port.name: 1 for port in plan.signature.inputs if port.dims is None}
        self._sizing = Sizing(with_ranks(plan.signature.inputs, unranked), hints_for(plan))
        rows, length = self._sizing.dims[self._decoder.tokens.name][:2]
        self._rows = rows if isinstance(rows, int) else None
        self._length = length if isinstance(length, int) and not self._decoder.takes_one_token else None
        self._has_fixed_builds = any(side.builds_for_fixed_shapes for side in plan.backends.by_role().values())
        self._known_room = 0
        self._long_text: Prompt | None = None

    def chains(self) -> list[Chain]:
        self._require_open_lengths()
        chains = list(self._asked_for() if self.is_asked_for else self._by_default())
        if self._has_fixed_builds and self._decoder.caches:
            shapes = {shape for chain in chains for shape in _shapes_run_by(chain)}
            limits.STEP_BUILDS.enforce(len(shapes), "the builds for these steps, on a backend with fixed shapes")
        return list(chains)

    def _require_open_lengths(self) -> None:
        decoder, dims = self._decoder, self._sizing.dims
        if any(isinstance(dims[name][axis], int) for name, axis in decoder.caches.items()):
            raise Obstacle("--shape-info or a flag fixes the length of the past")
        is_in_flags = any(side.shape_information for side in self.plan.backends.by_role().values())
        if self._length and (is_in_flags or isinstance((decoder.tokens.dims or ())[1], int) or not self.is_asked_for):
            raise Obstacle(f"the length of {decoder.tokens.name} is fixed at {self._length}")

    def _by_default(self) -> Iterator[Decoding]:
        steps = min(self.steps, FEW_STEPS) if self._has_fixed_builds else self.steps
        yield (first := self._drawn_chain("steps", _SEVERAL, steps))
        yield from self._padded([first], steps)
        yield from self._of_other_lengths(steps)

    def _of_other_lengths(self, steps: int) -> Iterator[Decoding]:
        """A window or a block shows only in a long prompt, and a single token often has a path of its own."""
        if self._has_fixed_builds or self._decoder.takes_one_token or self._length:
            return
        long, lone = self._drawn_chain("long-steps", _LONG, steps), self._drawn_chain("one-token", 1, 1)
        if text := self._long_text:  # drawn ids would skew a measure
            long = self._chain(replace(long.course, values=text.origin), [text.ids[: len(long.prompts[0])]])
        long.course = replace(long.course, is_added=True)
        lone.course = replace(lone.course, is_added=True, is_numbered=False, values="a drawn token on an empty past")
        yield from [long] if self._decoder.is_measured_by(self.plan.case.require) else [long, lone]

    def _drawn_chain(self, name: str, length: int, steps: int) -> Decoding:
        """It gives way to the model's positions, as far as nobody has asked for its sizes."""
        room = self._room(length + steps - 1)
        if self.plan.case.steps is None:
            steps = min(steps, max(room - length + 1, min(room, FEW_STEPS)))
        length = self._length or max(1, min(length, room - steps + 1))
        prompt = prompts.drawn(length, self._decoder.vocabulary or _UNKNOWN_VOCABULARY, self.plan.case.seed)
        return self._chain(Course(name, "", prompt.origin, steps, is_added=not self.is_asked_for), [prompt.ids])

    def _asked_for(self) -> Iterator[Decoding]:
        case, decoder = self.plan.case, self._decoder
        samples = self._samples
        if given := self._prompts(has_ids=bool(samples) and decoder.tokens.name in samples[0]):
            fixed = itertools.cycle(samples or [{}])
            alone = [self._prompted(f"prompt-{at}", own, [own.ids], next(fixed)) for at, own in enumerate(given, 1)]
        elif samples and decoder.tokens.name in samples[0]:
            given_ids = Prompt([], "given ids")
            alone = [
                self._prompted(f"given-{at}", given_ids, rows_of(own, decoder), own)
                for at, own in enumerate(samples, 1)
            ]
        else:
            lengths = _FOR_A_MEASURE if case.require and not (self._length or self._has_fixed_builds) else [_SEVERAL]
            names = ["steps", *(f"steps-{at}" for at in range(2, len(lengths) + 1))]
            alone = [self._drawn_chain(name, length, self.steps) for name, length in zip(names, lengths, strict=True)]
        yield from alone
        if not samples:
            yield from self._padded(
                alone, min(self.steps, FEW_STEPS if self._has_fixed_builds else self.steps_afforded)
            )
        if case.prompts is None and not (samples and decoder.tokens.name in samples[0]):
            yield from self._of_other_lengths(min(self.steps, STEPS_IF_ASKED))

    def _prompted(self, name: str, prompt: Prompt, rows: list[list[int]], given: Values) -> Decoding:
        steps, longest = self.steps, max(map(len, rows))
        if self.plan.case.steps is None:
            steps = max(1, self._room(longest + steps - 1) - longest + 1)
        is_ours = self.plan.case.prompts is None and bool(prompt.ids)
        return self._chain(Course(name, "", prompt.origin, steps, is_drawn=is_ours), rows, given)

    @functools.cached_property
    def _samples(self) -> list[Values]:
        return samples_for(self, self._decoder)

    def _prompts(self, has_ids: bool) -> list[Prompt]:
        """None where they are to be drawn. A tokenizer that nobody named or needs must not stop the check."""
        case, vocabulary = self.plan.case, self._decoder.vocabulary
        label, items = ("", []) if case.prompts is None else prompts.read(case.prompts)
        if len(self._decoder.tokens.dims or ()) == 3:
            if items or case.tokenizer:
                raise UsageError(
                    f"the model takes {self._decoder.tokens.name}, and no ids, so it has no use for prompts"
                )
            return []
        try:
            path = find_tokenizer(case)
            self.tokenizer = Tokenizer(path, vocabulary) if path else None
            if self.tokenizer and not (items or has_ids or self._length):
                ours = prompts.encoded(prompts.OUR_OWN, "the prompts of checkmodel", self.tokenizer, vocabulary)
                self._long_text = ours.pop()
                return ours
        except UsageError as error:
            if case.tokenizer or any(isinstance(item, str) for item in items):
                raise
            self.warnings.append(Notice("unread-files", f"{error}; so no text is used or shown"))
        return prompts.encoded(items, label, self.tokenizer, vocabulary)

    def _padded(self, alone: Sequence[Decoding], steps: int) -> Iterator[Decoding]:
        """Its last row is longer than the others, so that all of those are padded."""
        twins = sorted(alone, key=lambda chain: len(chain.prompts[0]))[: (self._rows or 1 + _MOST_TWINS) - 1]
        rows = [list(chain.prompts[0]) for chain in twins]
        longest = max(map(len, rows), default=0)
        spare = self._room(longest + _PADDING + steps - 1) - longest - 1
        if cause := self._obstacle_to_padding() or ("" if spare >= 0 else "the prompts fill the model's positions"):
            self.not_reached.append(f"steps of a padded batch ({cause})")
            return
        steps = min(steps, spare + 1, *(chain.course.steps for chain in twins))
        rows.append((rows[-1] * (1 + _PADDING))[: longest + min(_PADDING, spare + 2 - steps)])
        side = "right" if self._decoder.pads_right else "left"
        course = Course("padded-steps", "", f"padded on the {side}", steps, is_added=True)
        yield self._chain(replace(course, twins=[chain.course.name for chain in twins]), rows)

    def _obstacle_to_padding(self) -> str:
        decoder, other = self._decoder, self.plan.test_decoder or self._decoder
        lasting = [name for name in self.layout.state.values() if not is_of_the_encoder(name)]
        causes = {
            "the batch is fixed at 1": 1 in (self._rows, (other.tokens.dims or ())[0]),
            "the model takes no mask for its tokens": decoder.mask is None,
            "it takes one token at a time": decoder.takes_one_token,
            "padding would enter a state of a fixed size": len(lasting) > len(decoder.caches),
            "the sides pad at opposite ends": decoder.pads_right != other.pads_right
            or (decoder.pads_right and callable(self.plan.case.golden)),
        }
        return next((cause for cause, holds in causes.items() if holds), "")

    def _room(self, wanted: int) -> int:
        """As many positions as are wanted, unless the reference model has fewer."""
        decoder, model = self._decoder, self.plan.model
        positions, dims = decoder.input_meaning("positions"), decoder.mask and decoder.mask.port.dims
        if dims and isinstance(dims[-1], int) and not decoder.caches:
            wanted = min(wanted, dims[-1])
        if model.outline is None:
            return wanted
        if wanted > self._known_room:
            self._known_room = most_positions(Usage(model, {}), positions.name if positions else None, wanted)
        return min(wanted, self._known_room)

    def _chain(self, course: Course, rows: list[list[int]], given: Values | None = None) -> Decoding:
        """`course` counts steps for runs, and has yet to get its sizes."""
        decoder, longest, steps = self._decoder, max(map(len, rows)), course.runs
        if (room := self._room(needed := longest + steps - 1)) < needed:
            raise UsageError(
                f"{count(steps, 'step')} after a prompt of {count(longest, 'token')} ({course.name}) take {needed:,} "
                f"positions, and {self.plan.model.label} has {room:,}; lower --steps, or shorten the prompt"
            )
        rows = list(itertools.islice(itertools.cycle(rows), self._rows or len(rows)))
        given = given or next(iter(self._samples), {})
        shapes = {port.name: self._shape(port, len(rows), given) for port in self._sizing.ports}
        state = [port for port in self._sizing.ports if port.name in self.layout.state.values()]
        self._require_affordable(state, shapes, len(rows) * longest, needed)
        start = {port.name: given.get(port.name) or zeros(port, shapes[port.name]) for port in state}
        prompt_runs = longest if decoder.takes_one_token else 1
        lengths = "/".join(str(len(row)) for row in rows[:4])
        sizes = f"{lengths} token{'s' * (lengths != '1')}, {count(steps, 'step')}"
        runs, is_padded = prompt_runs + steps - 1, min(map(len, rows)) < longest
        course = replace(course, sizes=sizes, runs=runs, prompt_runs=prompt_runs, is_padded=is_padded)
        return Decoding(self.layout, course, start, rows, self._fixed(shapes, given))

    def _require_affordable(self, state: list[Port], shapes: dict[str, Shape], tokens: int, positions: int) -> None:
        size = sum(
            element_type_of(port).storage.itemsize * math.prod(own or positions for own in shapes[port.name])
            for port in state
        )
        limits.INPUT_BYTES.enforce(size, f"the state after {count(positions, 'token')}")
        limits.INPUT_BYTES.enforce(
            4 * tokens * (self._decoder.vocabulary or 1), f"the logits of {count(tokens, 'token')}"
        )

    def _shape(self, port: Port, rows: int, given: Values) -> Shape:
        """Before the first step. The first open dimension is the batch."""
        dims, cache_axis = self._sizing.dims[port.name], self._decoder.caches.get(port.name)
        axes = [axis for axis, size in enumerate(dims) if not isinstance(size, int) and axis != cache_axis]
        sizes = {} if cache_axis is None else {cache_axis: 0}
        if axes and not self._rows:
            sizes[axes.pop(0)] = rows
        if axes and is_of_the_encoder(port.name):
            sizes[axes.pop(0)] = self._encoder_length(given)
        return tuple(size if isinstance(size, int) else sizes.get(axis, DEFAULT_SIZE) for axis, size in enumerate(dims))

    def _encoder_length(self, given: Values) -> int:
        """Exporters give it several names."""
        for port in self._sizing.ports:
            if is_of_the_encoder(port.name) and len(dims := self._sizing.dims[port.name]) in (2, 3):
                length = value.shape[1] if isinstance(value := given.get(port.name), Tensor) else dims[1]
                if isinstance(length, int):
                    return length
        return DEFAULT_SIZE

    def _fixed(self, shapes: dict[str, Shape], given: Values) -> Values:
        """Such as what an encoder made. They are drawn once for each chain."""
        decoder, case = self._decoder, self.plan.case
        changing = {decoder.tokens.name, *self.layout.state.values(), *(port.name for port in decoder.derived)}
        names = [name for name in shapes if name not in changing]
        if all(name in given for name in names):
            return {name: given[name] for name in names}
        pinned = replace(self._sizing.hints, by_input=shapes, ranges={})
        recipe = recipes.recipe_of(case, self.plan.model, Guess(Sizing(self._sizing.ports, pinned)))
        values = draw(recipe, case.seed, Style("realistic"), stream=1).values
        for port in (port for port in recipe.ports if port.name in names and self.plan.model.outline):
            if (valid := recipe.valid(port)) and valid.mask and isinstance(ones := values[port.name], Tensor):
                mask = mask_of(port, Usage(self.plan.model, {}))
                values[port.name] = feeds.typed(port, mask.values(ones.numbers() != 0))
        return {name: given.get(name) or values[name] for name in names}


def _shapes_run_by(chain: Decoding) -> Iterator[tuple[int, int, int]]:
    """The rows, the new tokens and all tokens of each run."""
    course, longest = chain.course, max(map(len, chain.prompts))
    first = longest // course.prompt_runs
    return ((len(chain.prompts), 1 if run else first, first + run) for run in range(course.runs))
