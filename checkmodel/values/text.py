"""Turning users' text and numbers into something safe and short to print."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence

# Control codes, bidirectional overrides, and what XML or UTF-8 cannot hold.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*[mK]")


def printable(text: str) -> str:
    """One line in which every control character is spelt out."""
    return _UNPRINTABLE.sub(lambda match: ascii(match.group())[1:-1], text)


def printable_lines(text: str) -> list[str]:
    """A program's output as safe lines, without its colours."""
    plain = _COLOUR_CODE.sub("", text).replace("\r\n", "\n").expandtabs(4)
    return [printable(line) for line in plain.rstrip().split("\n")]


def shortened(name: str, most: int = 120) -> str:
    """It loses its middle, since the names that exporters make differ at their ends."""
    return name if len(name) <= most else f"{name[: most // 4]}…{name[most // 4 + 1 - most :]}"


def code_span(text: str) -> str:
    """Users' text as Markdown code, whatever backticks it holds."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {printable(text)} {fence}" if "`" in text else f"`{printable(text)}`"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "s")


def listing(items: Iterable[str], most: int = 6) -> str:
    names = list(items)
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def shape_text(shape: Sequence[int | str | None]) -> str:
    return "x".join("?" if size is None else str(size) for size in shape) or "scalar"


def byte_size(size: float) -> str:
    for unit in ("bytes", "KiB", "MiB", "GiB", "TiB"):
        if size < 1000 or unit == "TiB":
            break
        size /= 1024
    return f"{size:.3g} {unit}"


def round_up(value: float) -> float:
    """The next number with two significant digits, so that a printed tolerance really passes."""
    if value <= 0 or not math.isfinite(value):
        return value
    mantissa, exponent = f"{value:.1e}".split("e")
    nearest = float(f"{mantissa}e{exponent}")
    return nearest if nearest >= value else float(f"{float(mantissa) + 0.1:.1f}e{exponent}")


def suggestion(word: str, choices: Iterable[str]) -> str:
    """'; did you mean X?' for the nearest choice, or nothing."""
    import difflib

    by_lower = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(word.lower(), by_lower, n=1, cutoff=0.5)
    return f"; did you mean {by_lower[nearest[0]]}?" if nearest else ""
