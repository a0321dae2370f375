"""The kinds of operand that the table of operators is written in."""

from __future__ import annotations

from typing import Literal, NamedTuple

# What its values mean, where not every value is valid. `read/valid_values.py` has a rule for each.
Role = Literal[
    "index", "coordinates", "row", "embedding", "label", "class", "sequence length", "k", "count", "axes",
    "shape", "broadcast shape", "new shape", "sizes", "scales", "pads", "repeats", "split", "depth", "window length",
    "first", "limit", "start", "end", "step", "condition", "training mode", "ratio", "threshold", "shift",
    "scale", "variance", "divisor", "exponent", "subtrahend",
]  # fmt: skip


class Operand(NamedTuple):
    role: Role | None = None
    # The shape that it must have. A list has one dimension, whose length is a rank or is fixed, and so is no size.
    form: Literal["scalar", "one element", "list", "per channel", "broadcast to the result"] | None = None
    is_passed: bool = False  # its elements reach the result as they are
    is_outline: bool = False  # only its shape or its type is read
    is_setting: bool = False  # it says what the node is to do, so it must never be rounded
    sets_size: bool = False  # a large value makes the result huge, or the run endless

    @property
    def is_short(self) -> bool:
        return self.form in ("scalar", "one element", "list")


DATA = Operand()
PASSED = Operand(is_passed=True)
OUTLINE = Operand(is_outline=True)
PER_CHANNEL = Operand(form="per channel")
BROADCAST = Operand(form="broadcast to the result")
SCALAR = Operand(form="scalar")
LIST = Operand(form="list")
SETTING = Operand(form="scalar", is_setting=True)

INDEX = Operand("index")
COORDINATES = Operand("coordinates")
ROW = Operand("row")
EMBEDDING = Operand("embedding")
LENGTHS = Operand("sequence length")
AXES = Operand("axes", "list")
SCALE = Operand("scale")  # of a quantised value. Its zero point is the next operand
DIVISOR = Operand("divisor")

SIZE = Operand(sets_size=True)
SIZES = Operand(form="list", sets_size=True)
SIZE_SETTING = Operand(form="scalar", is_setting=True, sets_size=True)
SIZE_SETTINGS = Operand(form="list", is_setting=True, sets_size=True)


def meaning(role: Role, like: Operand) -> Operand:
    return like._replace(role=role)
