"""Where the guilty nodes and their neighbours go in a drawing.

Each gets a row, in the order of the graph, so that long names fit on a phone. An edge to the next row goes straight
down, and any other passes on the left, in a lane of its own.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from checkmodel.values.results import Neighbour, Neighbourhood
from checkmodel.values.text import count, printable, shortened

BOX_WIDTH, BOX_HEIGHT = 264, 36
_ROW, _LANE, _MOST_LANES, _MARGIN, _MOST_LETTERS = 54, 9, 6, 3, 34

Span = tuple[int, int]  # the rows at which an edge starts and ends


class Box(NamedTuple):
    y: int
    role: str
    operator: str
    name: str
    whole_name: str


class Edge(NamedTuple):
    line: str  # each is the data of an SVG path
    head: str


class Drawing(NamedTuple):
    width: int
    height: int
    left: int  # of the boxes
    boxes: list[Box]
    edges: list[Edge]


def of(neighbourhood: Neighbourhood) -> Drawing:
    nodes = neighbourhood.nodes
    spans = [(source, row) for row, node in enumerate(nodes) for source in node.reads if 0 <= source < row]
    lanes = _lanes([span for span in spans if span[1] > span[0] + 1])
    left = _MARGIN + (_LANE * (max(lanes.values()) + 2) if lanes else 0)
    edges = [_passing(span, left, lanes[span]) if span in lanes else _straight(span, left) for span in spans]
    height = _top(len(nodes) - 1) + BOX_HEIGHT + _MARGIN
    return Drawing(left + BOX_WIDTH + _MARGIN, height, left, [_box(*entry) for entry in enumerate(nodes)], edges)


def caption(neighbourhood: Neighbourhood, site: int, sites: int) -> str:
    more = {"more guilty node": neighbourhood.more_guilty, "more neighbour": neighbourhood.more_neighbours}
    hidden = " and ".join(count(number, noun) for noun, number in more.items() if number)
    sentences = [
        f"Site {site} of {sites}." if sites else "",
        f"In the {neighbourhood.model} side's model." if neighbourhood.model else "",
        f"Not drawn: {hidden}." if hidden else "",
    ]
    return " ".join(filter(None, sentences))


def _top(row: int) -> int:
    return _MARGIN + _ROW * row


def _box(row: int, node: Neighbour) -> Box:
    operator = shortened(printable(node.operator), _MOST_LETTERS - 10) or node.role
    name = printable(node.name)
    letters = _MOST_LETTERS if name.isascii() else _MOST_LETTERS // 2  # others can be twice as wide
    return Box(_top(row), node.role, operator, shortened(name, letters), node.name)


def _lanes(spans: Sequence[Span]) -> dict[Span, int]:
    """Short edges get the inner lanes. Those that start at one node share a lane."""
    lanes: dict[Span, int] = {}
    for start, end in sorted(spans, key=lambda span: span[1] - span[0]):
        taken = {lane for (first, last), lane in lanes.items() if first != start and first < end and start < last}
        lanes[start, end] = next((lane for lane in range(_MOST_LANES) if lane not in taken), _MOST_LANES)
    return lanes


def _straight(span: Span, left: int) -> Edge:
    x, start, end = left + BOX_WIDTH // 2, _top(span[0]) + BOX_HEIGHT, _top(span[1])
    return Edge(f"M{x} {start}V{end - 6}", f"M{x} {end}l-4 -7h8z")


def _passing(span: Span, left: int, lane: int) -> Edge:
    x, start, end = left - _LANE * (lane + 2), _top(span[0]) + BOX_HEIGHT - 10, _top(span[1]) + 10
    return Edge(f"M{left} {start}H{x + 5}q-5 0 -5 5V{end - 5}q0 5 5 5H{left - 6}", f"M{left} {end}l-7 -4v8z")
