"""Sizes for dynamic dimensions."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from checkmodel.inputs.grammar import ShapeHints
from checkmodel.values.errors import UsageError
from checkmodel.values.ports import Dim, Port, Shape

DEFAULT_SIZE = 16
_BATCH = re.compile(r"batch.*|.*_batch(_size)?|bs|b", re.IGNORECASE)
_NOT_BATCH = re.compile(r".*(seq|len|time|step|token|frame|num_|count).*|t|l", re.IGNORECASE)
_IMAGE_SIDE = re.compile(r"(.*_)?(height|width)", re.IGNORECASE)
# Exporters write "past + 1" for a mask that covers the cached tokens and however many new ones there are.
_PAST_AND_NEW = re.compile(r"total_sequence_length|past_\w*length \+ \w+")


def choose_shapes(
    ports: Sequence[Port], hints: ShapeHints, demanded: Mapping[tuple[str, int], int]
) -> dict[str, Shape]:
    """Sizes come from the user, then from the graph's demands, then from defaults. Equal symbols agree."""
    dims = {port.name: with_hints(port, hints) for port in ports}
    symbols = dict(hints.by_symbol)
    places = [
        (port, axis, size) for port in ports for axis, size in enumerate(port.dims or ()) if isinstance(size, str)
    ]
    for port, axis, symbol in places:
        if isinstance(given := dims[port.name][axis], int):
            symbols.setdefault(symbol, given)
    for port, axis, symbol in places:
        if (port.name, axis) in demanded:
            symbols.setdefault(symbol, demanded[port.name, axis])
    uses: dict[str, list[tuple[int, int]]] = {}
    for port, axis, symbol in places:
        if symbol not in symbols and not is_sum(symbol):
            uses.setdefault(symbol, []).append((axis, len(port.dims or ())))
    symbols |= {symbol: _default_size(symbol, own) for symbol, own in uses.items()}

    def resolve(name: str, axis: int, size: Dim) -> int:
        if size is None:
            return demanded.get((name, axis), 1 if axis == 0 and len(dims[name]) > 1 else DEFAULT_SIZE)
        return size if isinstance(size, int) else symbols[size] if size in symbols else _sum_size(size, symbols)

    return {name: tuple(resolve(name, *pair) for pair in enumerate(sizes)) for name, sizes in dims.items()}


def with_ranks(ports: Sequence[Port], ranks: Mapping[str, int]) -> list[Port]:
    """The inputs that `ranks` names get that many open dimensions."""
    return [replace(port, dims=(None,) * ranks[port.name]) if port.name in ranks else port for port in ports]


def with_hints(port: Port, hints: ShapeHints) -> tuple[Dim, ...]:
    given = hints.by_input.get(port.name, ())
    if port.dims is not None:
        return tuple(
            given[axis] if axis < len(given) and given[axis] >= 0 else size for axis, size in enumerate(port.dims)
        )
    if given:
        return tuple(None if size < 0 else size for size in given)
    if port.containers:
        return () if "map" in port.containers else (None,)
    raise UsageError(f"input {port.name!r} declares no shape; give one, as in --shape-info {port.name}:1x16")


def is_sum(symbol: str) -> bool:
    """Whether its name says that it follows from other dimensions."""
    return "+" in symbol or bool(_PAST_AND_NEW.fullmatch(symbol))


def is_batch(symbol: str, uses: Sequence[tuple[int, int]]) -> bool:
    """`uses` has the axis and the rank of each place where the dimension stands."""
    leads_a_matrix = all(axis == 0 for axis, _ in uses) and any(rank > 1 for _, rank in uses)
    is_other = _IMAGE_SIDE.fullmatch(symbol) or _NOT_BATCH.fullmatch(symbol)
    return bool(_BATCH.fullmatch(symbol)) or (leads_a_matrix and not is_other)


def _default_size(symbol: str, uses: list[tuple[int, int]]) -> int:
    return 1 if is_batch(symbol, uses) else 224 if _IMAGE_SIDE.fullmatch(symbol) else DEFAULT_SIZE


def _sum_size(expression: str, symbols: Mapping[str, int]) -> int:
    past = next((size for symbol, size in symbols.items() if symbol.startswith("past_")), 0)
    if _PAST_AND_NEW.fullmatch(expression) and "sequence_length" in symbols:
        return past + symbols["sequence_length"]
    terms = [term.strip() for term in expression.split("+")]
    return sum(int(term) if re.fullmatch("[0-9]{1,9}", term) else symbols.get(term, DEFAULT_SIZE) for term in terms)
