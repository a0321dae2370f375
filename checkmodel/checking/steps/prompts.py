"""Prompts as lists of ids: the user's, a few of our own, or drawn ones."""

from __future__ import annotations

import json
import operator
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from checkmodel.checking.steps.tokenizing import Tokenizer
from checkmodel.system.files import suffix_of
from checkmodel.values.errors import UsageError

OUR_OWN = (
    "The lighthouse keeper climbed the stairs one last time, and",
    "To sort a list of numbers in Python, you can",
    "Water boils at a lower temperature on a mountain because",
    "Question: What is 17 plus 25?\nAnswer:",
    # The last is the long one.
    "The village had one bridge, and every spring the river tried to take it. The miller, who lived nearest, kept a "
    "book in which he wrote down the height of the water each morning, and the weather in the hills the day before. "
    "For thirty years nobody else opened it. Then came a winter with more snow than anyone could remember, and the "
    "council met in the school to decide whether the market should be moved to the other bank. Some said that the "
    "bridge had always held, and others that it had never been tried like this. The miller's daughter carried the book "
    "in, laid it on the table, and turned to a page near the beginning. She read out the figures for one week in "
    "April, and then those of the week that had just ended. The room fell quiet, because",
)
_FORMS = "a list of texts, or of lists of ids"


class Prompt(NamedTuple):
    ids: list[int]
    origin: str  # as reports show it


def read(source: Any) -> tuple[str, list[str | list[int]]]:
    """What errors call it, and its prompts. `source` is a path or a Python list."""
    label = f"--prompts {source}" if isinstance(source, Path) else "prompts"
    items = _read_file(source, label) if isinstance(source, Path) else source
    items = items.tolist() if hasattr(items, "tolist") else items
    if not isinstance(items, (list, tuple)):
        raise UsageError(f"{label} must hold {_FORMS}")
    if not items:
        raise UsageError(f"{label} is empty: it holds no prompt")
    return label, [_as_prompt(item, f"{label}: prompt {number}") for number, item in enumerate(items, 1)]


def _read_file(path: Path, label: str) -> Any:
    try:
        text = path.read_text(encoding="utf-8-sig")
        if "\0" in text:
            raise UnicodeError
    except UnicodeError:
        raise UsageError(f"{label} is not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise UsageError(f"{label}: {error.strerror}") from None
    if suffix_of(path) != ".json" or not text.strip():
        return [line.strip() for line in text.split("\n") if line.strip()]
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{label} is not valid JSON: {error}") from None


def _as_prompt(item: Any, label: str) -> str | list[int]:
    try:
        if isinstance(item, str):
            prompt: str | list[int] = item.encode().decode()
        elif isinstance(item, dict) or any(isinstance(own, bool) for own in item):
            raise TypeError
        else:
            prompt = list(map(operator.index, item))
    except (TypeError, UnicodeError):
        raise UsageError(f"{label} is neither a text nor a list of ids; it takes {_FORMS}") from None
    if not prompt:
        raise UsageError(f"{label} is empty")
    return prompt


def encoded(
    items: Sequence[str | list[int]], label: str, tokenizer: Tokenizer | None, vocabulary: int | None
) -> list[Prompt]:
    """Only ids can do without a tokenizer."""
    prompts = []
    for number, item in enumerate(items, 1):
        if not isinstance(item, str):
            ids = item
        elif tokenizer:
            ids = tokenizer.encode(item)
        else:
            raise UsageError(
                f"{label} holds text, and there is no tokenizer.json beside the model or above it; "
                "name one with --tokenizer, or give lists of ids in a .json file"
            )
        if not ids:
            raise UsageError(f"{label}: prompt {number} has no tokens")
        if wrong := [own for own in ids if not 0 <= own < (vocabulary or 2**31)]:
            size = f" of {vocabulary:,}" if vocabulary else ""
            raise UsageError(f"{label}: prompt {number} has the id {wrong[0]}, outside the model's vocabulary{size}")
        prompts.append(
            Prompt(ids, repr(item[:40] + "..." * (len(item) > 40)) if isinstance(item, str) else "given ids")
        )
    return prompts


def drawn(length: int, vocabulary: int, seed: int) -> Prompt:
    return Prompt(np.random.RandomState([seed, length]).randint(vocabulary, size=length).tolist(), "drawn tokens")
