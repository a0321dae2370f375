"""The case that a seed and an index stand for. Nothing that a hunt has seen so far changes it."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from random import Random

from checkmodel.hunt.generator.building import NORMAL, Built, build
from checkmodel.hunt.generator.mutators import attributes, context, input_sets, nodes, sources
from checkmodel.hunt.generator.mutators.edits import Edit, Mutator
from checkmodel.hunt.generator.sketch import Sketch, sketch_of
from checkmodel.hunt.generator.spelling import Idiom, spell
from checkmodel.hunt.generator.validity import Invalid
from checkmodel.inputs.styles import Style
from checkmodel.values.errors import UsageError

MUTATORS: dict[Mutator, float] = {
    sources.reshape: 6,
    sources.resize: 2,
    sources.open_a_size: 1,
    sources.change_value: 4,
    sources.change_length: 1,
    sources.change_role: 3,
    sources.change_one_type: 1,
    sources.change_type: 2,
    attributes.change_attribute: 5,
    nodes.swap_operands: 2,
    nodes.rewire: 0.7,
    nodes.own_input: 0.5,
    nodes.add_operand: 0.5,
    nodes.square: 1,
    nodes.change_optional_input: 3,
    nodes.use_optional_output: 1,
    nodes.change_operator: 0.7,
    nodes.skip_node: 0.3,
    nodes.insert_node: 0.5,
    context.expose: 2,
    context.add_reader: 2,
    context.add_twin: 1,
    context.surround: 1.5,
    context.move_into_if: 3,
    context.change_opset: 5,
    context.annotate: 0.2,
    input_sets.choose_values: 4,
    input_sets.choose_length: 1.5,
}
_EDITS = (0, *[1] * 14, 2, 2, 2, 2, 3)
_STYLES = (NORMAL, NORMAL, NORMAL, Style("ties"), Style("mixed"))
POSITIVE = Style("positive")
_SPELLINGS_TO_TRY = 24
_LEAST_SHARE, _LARGEST_SIZE = 3, 45


@dataclass(frozen=True)
class Draft:
    index: int
    idiom: str
    text: str  # the idiom as it is spelt here
    edits: tuple[Edit, ...]
    seed: int  # of its values
    style: Style
    opsets: Mapping[str, int]  # as it was drawn
    outline: str  # the operators of its spelling

    def sketch(self) -> Sketch:
        try:
            sketch = sketch_of(self.text)
            for edit in self.edits:
                edit.apply(sketch)
        except (LookupError, ValueError) as error:
            raise Invalid(str(error)) from None
        sketch.prune()
        return sketch

    def without(self, position: int) -> Draft:
        """With one edit undone. A later one of its sort no longer says what it replaced, which may be gone."""
        before, gone, after = self.edits[:position], self.edits[position], self.edits[position + 1 :]
        later = (
            edit._replace(text=edit.text.partition(", not ")[0]) if edit.aspect == gone.aspect else edit
            for edit in after
        )
        return replace(self, edits=(*before, *later))

    def build(self, sketch: Sketch | None = None) -> Built:
        return build(sketch or self.sketch(), self.seed, self.style)


def draft_of(idioms: Sequence[Idiom], seed: int, index: int) -> Draft:
    """Raises Invalid."""
    random = Random(f"{seed} {index}")
    (idiom,) = random.choices(idioms, cum_weights=_shares(tuple(idioms)))
    edits = []
    try:
        sketch = sketch_of(text := spell(idiom, random.choice))
        outline = " ".join(node.op_type for node in sketch.nodes)
        for _ in range(random.choice(_EDITS)):
            if edit := next_edit(sketch, random):
                edit.apply(sketch)
                sketch.prune()
                edits.append(edit)
    except (LookupError, ValueError) as error:
        raise Invalid(str(error)) from None
    values, style = random.getrandbits(32), random.choice(_STYLES)
    return Draft(index, idiom.name, text, tuple(edits), values, style, sketch.opsets, outline)


@functools.lru_cache(maxsize=1)
def _shares(idioms: tuple[Idiom, ...]) -> list[int]:
    """Added up. An idiom with more nodes and spellings has more near misses."""
    sizes = (len(re.findall(r"\b[A-Z]\w+ ?[(<|}]|\|", idiom.text.rpartition("=>")[2])) for idiom in idioms)
    return list(itertools.accumulate(_LEAST_SHARE + min(size, _LARGEST_SIZE) for size in sizes))


def next_edit(sketch: Sketch, random: Random) -> Edit | None:
    mutators = random.choices(list(MUTATORS), list(MUTATORS.values()), k=8) if sketch.nodes else []
    return next(filter(None, (mutator(sketch, random) for mutator in mutators)), None)


def mentions(idiom: Idiom, operators: Sequence[str]) -> bool:
    return any(re.search(rf"\b{re.escape(operator)}\b", idiom.text) for operator in operators)


def require_usable(idiom: Idiom) -> None:
    """Every spelling that is tried must parse, and at least one must be a valid model."""
    complaints = []
    for number in range(_SPELLINGS_TO_TRY):
        try:
            build(sketch_of(spell(idiom, Random(number).choice)), number)
        except Invalid as error:
            complaints.append(str(error))
        except (ValueError, RecursionError) as error:
            raise UsageError(f"--idioms {idiom.place}: {idiom.name} cannot be read: {str(error)[:300]}") from None
    if len(complaints) == _SPELLINGS_TO_TRY:
        raise UsageError(f"--idioms {idiom.place}: {idiom.name} is not a valid model: {complaints[0][:300]}")
