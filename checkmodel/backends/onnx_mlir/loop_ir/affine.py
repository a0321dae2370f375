"""Affine expressions, which give the bounds of loops and the places of elements."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Mapping
from typing import Any

from checkmodel.backends.onnx_mlir.loop_ir.syntax import Unreadable
from checkmodel.backends.onnx_mlir.onnx_dialect import VALUE, split_list

Scope = dict[str, Any]  # the values, by their names in the IR
Expression = Callable[[Scope], Any]
_TOKEN = re.compile(r"%[\w.#-]+|\w+|\S")
_SUMS = {"+": operator.add, "-": operator.sub}
_PRODUCTS = {"*": operator.mul, "floordiv": operator.floordiv, "mod": operator.mod, "ceildiv": lambda a, b: -(-a // b)}


def expression(text: str, names: Mapping[str, str] | None = None) -> Expression:
    """`names` has the value that each of a map's dimensions and symbols stands for."""
    tokens = [(names or {}).get(token, token) for token in reversed(_TOKEN.findall(text)) if token != "symbol"]

    def chain(operators: Mapping[str, Callable[[int, int], int]], operand: Callable[[], Expression]) -> Expression:
        left = operand()
        while tokens and tokens[-1] in operators:
            left = _joined(operators[tokens.pop()], left, operand())
        return left

    def total() -> Expression:
        return chain(_SUMS, lambda: chain(_PRODUCTS, factor))

    def factor() -> Expression:
        token = tokens.pop()
        if token == "-":
            return _joined(operator.sub, lambda _: 0, factor())
        if token == "(":
            inner = total()
            tokens.pop()
            return inner
        if token.startswith("%"):
            return operator.itemgetter(token)
        number = int(token)
        return lambda _: number

    found = total()
    if tokens:
        raise Unreadable("it has an expression that checkmodel does not read")
    return found


def _joined(join: Callable[[int, int], int], left: Expression, right: Expression) -> Expression:
    return lambda scope: join(left(scope), right(scope))


def results(text: str, maps: Mapping[str, str]) -> list[Expression]:
    """Of a map with its operands, as in `#map(%0)[%1]`, or of a single value or number."""
    if not (name := re.match(r"#\w+", text)):
        return [expression(text)]
    formals, _, body = maps[name[0]].partition(" -> ")
    names = dict(zip(re.findall(r"\w+", formals), VALUE.findall(text), strict=True))
    return [expression(part, names) for part in split_list(body[1:-1])]


def extreme(choose: Callable[[list[int]], int], text: str, maps: Mapping[str, str]) -> Expression:
    """The least or the greatest of a map's results."""
    parts = results(re.sub("^(min|max) ", "", text.strip()), maps)
    return parts[0] if len(parts) == 1 else lambda scope: choose([part(scope) for part in parts])
