"""One change of a sketch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from random import Random
from typing import Literal, NamedTuple, get_args

from checkmodel.hunt.generator.sketch import Sketch

# What a change is about. Where a bug takes several, the earliest here is taken for what its pass fails to check:
# the later ones more often just lead a model to the pass.
Aspect = Literal["scope", "sharing", "attribute", "type", "shape", "operands", "value", "constness", "form", "opset"]
ASPECTS: tuple[Aspect, ...] = get_args(Aspect)


class Edit(NamedTuple):
    aspect: Aspect
    text: str  # how the model then differs, for people
    apply: Callable[[Sketch], None]  # raises LookupError if it needs an earlier edit that was undone
    operator: str = ""  # the one that it concerns


Mutator = Callable[[Sketch, Random], Edit | None]


def leading_edit(edits: Sequence[Edit]) -> Edit | None:
    return min(edits, key=lambda edit: ASPECTS.index(edit.aspect), default=None)
