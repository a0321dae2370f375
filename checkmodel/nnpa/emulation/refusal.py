"""A call that zDNN would answer with an error status."""

from __future__ import annotations


class Refusal(Exception):
    """Its text names the limit."""


def require(holds: object, complaint: str) -> None:
    if not holds:
        raise Refusal(complaint)


def at_most(what: str, value: int, limit: int) -> None:
    require(value <= limit, f"its {what} is {value}, and the limit is {limit}")


def one_of(what: str, value: int, *allowed: int) -> None:
    require(value in allowed, f"its {what} is {value}, and must be {' or '.join(map(str, allowed))}")
