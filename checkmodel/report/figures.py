"""The HTML report's pictures, as SVG files: Jenkins's default policy allows no script or inline style."""

from __future__ import annotations

import html
import math
from collections.abc import Callable, Collection, Iterator, Sequence

from checkmodel.report import provenance, samples
from checkmodel.report.margins import Course
from checkmodel.values.results import UNBOUNDED_SHARE, NodeError, Picture, Spread, StepResult
from checkmodel.values.text import printable

_WIDTH, _HEIGHT = 520, 220
_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 508, 34, 178
_INK, _FAINT, _BLUE, _RED, _PINK = "#344054", "#e4e7ec", "#4a86c5", "#d0342c", "#fde3e1"
_BINS = ("0", "<1e-4", "1e-3", "0.01", "0.1", "1", "10", "100", "1e3", "1e4", "more", "NaN")
_PASSING_BINS = 6
_HEAT = ((0, "#f2f4f7", "0"), (0.1, "#d3e3f4", "≤0.1"), (1, "#8db6e0", "≤1"), (3, "#fbc08a", "≤3"),
         (10, "#f07f4c", "≤10"), (100, _RED, "≤100"), (math.inf, "#73130f", "more"))  # fmt: skip


def _text(x: float, y: float, content: str, anchor: str = "middle", colour: str = _INK, size: int = 11) -> str:
    safe = html.escape(printable(content))
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" fill="{colour}" font-size="{size}">{safe}</text>'


def _box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}" fill="{colour}"/>'


def _svg(title: str, parts: Sequence[str]) -> str:
    return _document(_WIDTH, _HEIGHT, [_text(8, 16, title, "start", size=13), *parts])


def _document(width: int, height: int, parts: Sequence[str]) -> str:
    size = f'width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif">'
    return "\n".join([head, _box(0, 0, width, height, "#fff"), *parts, "</svg>\n"])


def histogram(picture: Picture) -> str:
    step, tallest = (_RIGHT - 12) / len(_BINS), math.log10(max(picture.histogram, default=0) + 1) or 1
    parts = [_box(12, _BOTTOM, _RIGHT - 12, 1, _INK)]
    for position, (label, elements) in enumerate(zip(_BINS, picture.histogram, strict=False)):
        x, height = 12 + position * step, (_BOTTOM - _TOP - 24) * math.log10(elements + 1) / tallest
        parts.append(_box(x + 3, _BOTTOM - height, step - 6, height, _BLUE if position < _PASSING_BINS else _RED))
        parts.append(_text(x + step / 2, _BOTTOM + 14, label))
        if elements:
            parts.append(
                _text(
                    x + step / 2,
                    _BOTTOM - height - 4,
                    f"{elements:,}" if elements < 1e5 else f"{elements:.1e}",
                    size=10,
                )
            )
    limit = 12 + _PASSING_BINS * step
    parts += [
        _box(limit - 0.5, _TOP - 8, 1, _BOTTOM - _TOP + 8, _INK),
        _text(limit + 5, _TOP, "tolerance", "start"),
    ]
    parts.append(_text(_WIDTH / 2, _HEIGHT - 8, "error ÷ tolerance, up to (heights are logarithmic)"))
    return _svg("How large the errors are", parts)


def spread(of: Spread) -> str:
    left, right = 36, _WIDTH - 36
    step, tallest = (right - left) / len(of.counts), max(of.counts)
    parts = [_box(left, _BOTTOM, right - left, 1, _INK), _text(_WIDTH / 2, _HEIGHT - 8, f"{of.figure} of one sample")]
    for position, number in enumerate(of.counts):
        if number:
            x, height = left + position * step, max((_BOTTOM - _TOP - 12) * number / tallest, 2)
            parts.append(_box(x + 2, _BOTTOM - height, step - 4, height, _BLUE))
            parts.append(_text(x + step / 2, _BOTTOM - height - 4, f"{number:,}", size=10))
    parts += [_text(left + 2 * at * step, _BOTTOM + 14, edge) for at, edge in enumerate(samples.edges(of)[::2])]
    return _svg(samples.spread_title(of), parts)


def heat_map(picture: Picture) -> str:
    width = (_RIGHT - 12) / max(map(len, picture.heat), default=1)
    height = min(36, (_BOTTOM - _TOP + 8) / max(len(picture.heat), 1))
    parts = [
        _box(
            12 + column * width,
            _TOP - 8 + row * height,
            width - 0.6,
            height - 0.6,
            next(c for top, c, _ in _HEAT if ratio <= top),
        )
        for row, line in enumerate(picture.heat)
        for column, ratio in enumerate(line)
    ]
    parts.append(_text(12, _HEIGHT - 16, "worst error ÷ tolerance", "start"))
    for position, (_, colour, label) in enumerate(_HEAT):
        parts += [
            _box(156 + 51 * position, _HEIGHT - 26, 12, 12, colour),
            _text(171 + 51 * position, _HEIGHT - 16, label, "start"),
        ]
    return _svg(f"Where they are: the output as {picture.rows:,} by {picture.columns:,}", parts)


def _grid(labels: dict[str, float]) -> list[str]:
    lines = (_box(_LEFT, y, _RIGHT - _LEFT, 1, _FAINT) for y in labels.values())
    return [*lines, *(_text(_LEFT - 6, y + 4, label, "end") for label, y in labels.items())]


def _logarithmic(values: Sequence[float]) -> tuple[Callable[[float | None], float], list[str]]:
    """The height of a value, and the grid. The values are finite and above 0."""
    high = min(math.ceil(math.log10(max(values, default=1))), 308)
    low = max(high - 8, min(high - 1, math.floor(math.log10(min(values, default=1e-8)))))

    def level(value: float | None) -> float:
        share = min(max(0.0, math.log10(value) - low) / (high - low), 1.0) if value else 0.0
        return _BOTTOM - (_BOTTOM - _TOP) * share

    return level, _grid({f"1e{power}": level(10.0**power) for power in range(low, high + 1)})


def _share(value: float | None) -> float:
    return _BOTTOM - (_BOTTOM - _TOP) * (value or 0)


def by_step(steps: Sequence[StepResult]) -> Iterator[tuple[str, str]]:
    """Each plot with its title."""
    errors = [math.inf if step.max_abs is None else step.max_abs for step in steps]
    plots: dict[str, Sequence[float | None]] = {
        "Largest absolute error": errors,
        "KL of the next token": [step.kl for step in steps],
    }
    for title, values in plots.items():
        level, grid = _logarithmic([value for value in values if value and math.isfinite(value)])
        if any(value is not None for value in values):
            title += "" if any(values) else ": 0 at every step"
            yield title, _over_steps(title, steps, [value and level(value) for value in values], grid * any(values))
    if any(step.top1 is not None for step in steps):
        title, grid = (
            "Share of prompts with the same next token",
            _grid({f"{own:g}": _share(own) for own in (0, 0.5, 1)}),
        )
        yield title, _over_steps(title, steps, [step.top1 and _share(step.top1) for step in steps], grid)


def _over_steps(title: str, steps: Sequence[StepResult], levels: Sequence[float | None], grid: list[str]) -> str:
    """A level of 0 stands for the foot of the plot."""
    width = (_RIGHT - _LEFT) / len(steps)
    parts = [
        _box(_LEFT + at * width, _TOP, width + 0.3, _BOTTOM - _TOP, _PINK)
        for at, own in enumerate(steps)
        if not own.passed
    ]
    points = [(_LEFT + (at + 0.5) * width, y or _BOTTOM) for at, y in enumerate(levels) if y is not None]
    line = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    parts += [*grid, f'<polyline points="{line}" fill="none" stroke="{_BLUE}" stroke-width="2"/>']
    parts += [_box(x - 2, y - 2, 4, 4, _BLUE) for x, y in points if width > 6]
    for at in range(0, len(steps), math.ceil(len(steps) / 8)):
        parts.append(_text(_LEFT + (at + 0.5) * width, _BOTTOM + 14, str(steps[at].index)))
    parts.append(_text((_LEFT + _RIGHT) / 2, _HEIGHT - 8, "step"))
    if not all(step.passed for step in steps):
        parts += [_box(_LEFT, _HEIGHT - 18, 12, 12, _PINK), _text(_LEFT + 16, _HEIGHT - 8, "fails", "start")]
    return _svg(title, parts)


def along_graph(errors: Sequence[NodeError], guilty: Collection[str]) -> str:
    level, parts = _logarithmic([value for entry in errors for value in (entry.own, entry.accumulated) if value])
    step = (_RIGHT - _LEFT) / len(errors)
    points = []
    for position, entry in enumerate(errors):
        x = _LEFT + position * step
        if entry.node in guilty:
            parts.append(_box(x, _TOP, max(step, 2), _BOTTOM - _TOP, _PINK))
        if entry.own:
            parts.append(_box(x + step * 0.15, level(entry.own), max(step * 0.7, 1), _BOTTOM - level(entry.own), _BLUE))
        if entry.accumulated is not None:
            points.append(f"{x + step / 2:.1f},{level(entry.accumulated):.1f}")
    parts.append(f'<polyline points="{" ".join(points)}" fill="none" stroke="{_RED}" stroke-width="2"/>')
    parts += [
        _text(_LEFT, _BOTTOM + 14, errors[0].node[-34:], "start"),
        _text(_RIGHT, _BOTTOM + 14, errors[-1].node[-34:], "end"),
    ]
    legend = [(_RED, "accumulated"), (_PINK, "blamed")]
    if any(entry.own for entry in errors):
        legend.append((_BLUE, "the node's own"))
    for position, (colour, label) in enumerate(legend):
        parts += [
            _box(_LEFT + 110 * position, _HEIGHT - 18, 12, 12, colour),
            _text(_LEFT + 16 + 110 * position, _HEIGHT - 8, label, "start"),
        ]
    return _svg("Error along the graph, as a share of each node's largest value", parts)


def over_time(course: Course) -> str:
    """Narrow, so that several fit in a row, and one on a phone. Runs lie at equal distances."""
    width, height, left, right, top, foot = 340, 190, 46, 328, 12, 140
    points, used = course.trend.points, [share.used for share in course.known if 0 < share.used < UNBOUNDED_SHARE]
    low = max(min(math.floor(math.log10(min(used, default=1))), -1), -4)
    high = min(max(math.log10(max(used, default=1)), 0) + 0.25, 2.25)

    def level(share: float) -> float:
        return foot - (foot - top) * (min(max(math.log10(share), low), high) - low) / (high - low) if share else foot

    def place(at: float) -> float:
        return left + (right - left) * (at + 0.5) / len(points)

    parts = [_box(left, top, right - left, level(1) - top, _PINK)]
    for power in range(low, math.floor(high) + 1):
        label = f"{10**power}x" if power > 0 else f"{100 * 10.0**power:g}%"
        y, colour = level(10.0**power), _FAINT if power else _RED
        parts += [_box(left, y, right - left, 1, colour), _text(left - 5, y + 4, label, "end")]
    for at in course.changes:
        parts.append(f'<path d="M{place(at - 0.5):.1f} {top}V{foot}" stroke="{_INK}" stroke-dasharray="2 3"/>')
    line = " ".join(f"{place(at):.1f},{level(share.used):.1f}" for at, share in enumerate(course.shares) if share)
    parts.append(f'<polyline points="{line}" fill="none" stroke="{_BLUE}" stroke-width="2"/>')
    for at, (point, share) in enumerate(zip(points, course.shares, strict=True)):
        colour = _BLUE if point.status == "pass" else _RED
        if share is None:
            parts.append(_text(place(at), top + 9, "\N{MULTIPLICATION SIGN}", colour=colour, size=15))
        else:
            look = (
                f'r="{3.5 if len(points) < 40 else 2}" stroke="{colour}" fill="{"#fff" if share.is_bound else colour}"'
            )
            parts.append(f'<circle cx="{place(at):.1f}" cy="{level(share.used):.1f}" {look} stroke-width="1.5"/>')
    first, last = (provenance.time_text(point.started).removesuffix(" UTC") for point in (points[0], points[-1]))
    parts += [_text(left, foot + 17, first, "start"), _text(right, foot + 17, last, "end")]
    parts.append(_text((left + right) / 2, height - 12, f"tolerance used in {len(points)} runs"))
    return _document(width, height, parts)
