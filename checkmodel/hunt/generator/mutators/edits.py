"""One change of a sketch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from random import Random
from typing import Literal, NamedTuple, get_args

from checkmodel.hunt.generator.sketch import Sketch

# What a change is about. Where a bug takes several, the earliest here is taken for what its pass fails to check:
# the later ones more often just lead a model to the pass.
Aspect = Literal[
    "scope",
    "attribute",
    "shape",
    "optional input",
    "sharing",
    "operands",
    "value",
    "inputs",
    "opset",
    "type",
    "constness",
    "form",
]
ASPECTS: tuple[Aspect, ...] = get_args(Aspect)


class Edit(NamedTuple):
    aspect: Aspect
    text: str  # how the model then differs, for people
    apply: Callable[[Sketch], None]  # raises LookupError if it needs an earlier edit that was undone
    detail: str = ""  # where a pass would need a check of its own for each: an attribute, or an operator's operands

    @property
    def topic(self) -> str:
        return self.detail or self.aspect


Mutator = Callable[[Sketch, Random], Edit | None]


def leading_edit(edits: Sequence[Edit]) -> Edit | None:
    return min(edits, key=lambda edit: ASPECTS.index(edit.aspect), default=None)
