"""Finding and opening a model's tokenizer."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Sequence
from pathlib import Path

from checkmodel.checking.plan import models
from checkmodel.system.packages import install_hint
from checkmodel.values.case import Case
from checkmodel.values.errors import UsageError

_NAME = "tokenizer.json"
# A model's table may be longer than its tokenizer's: by a few unused tokens, or rounded up for the hardware.
_FEW, _ROUNDED_TO, _MOST_ROUNDING, _SHARE_ROUNDED = 4, 8, 128, 32


def tokenizer_beside(model: Path) -> Path | None:
    """Repositories on the hub keep their models in a folder below it."""
    folder = (model if model.is_dir() else model.parent).resolve()
    return next((path for own in (folder, folder.parent) if (path := own / _NAME).is_file()), None)


def find_tokenizer(case: Case) -> Path | None:
    named = case.tokenizer
    if isinstance(named, str):
        return models.download(named if ".json" in named else f"{named.rstrip('/')}/{_NAME}")
    if named:
        return named / _NAME if named.is_dir() else named
    for model in (case.model, case.test_model):
        if isinstance(model, Path) and (found := tokenizer_beside(model)):
            return found
        folder = models.folder_of(model) if isinstance(model, str) else None
        for own in dict.fromkeys([folder, folder.parent] if folder else ()):
            with contextlib.suppress(UsageError):
                return models.download(model, str(own / _NAME))
    return None


class Tokenizer:
    def __init__(self, path: Path, vocabulary: int | None) -> None:
        """`vocabulary` is the size of the model's."""
        try:
            library = importlib.import_module("tokenizers")
        except ImportError:
            raise UsageError(f"the tokenizer {path} needs the tokenizers library: {install_hint('hf')}") from None
        if not library.__version__.startswith("0."):
            raise UsageError(f"the tokenizer {path} needs tokenizers before version 1: {install_hint('hf')}")
        try:
            self._tokenizer = library.Tokenizer.from_str(path.read_text(encoding="utf-8-sig"))
        except Exception as error:  # the library has no class of its own for them
            cause = error.strerror if isinstance(error, OSError) else error
            raise UsageError(f"the tokenizer {path} cannot be read as a {_NAME}: {cause}") from None
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self._path = path
        least, size = (self._tokenizer.get_vocab_size(with_added_tokens=added) for added in (False, True))
        if vocabulary and not (least <= vocabulary <= size + _slack(vocabulary) and 2 * size > vocabulary):
            raise UsageError(
                f"the tokenizer {path} is of another vocabulary: it has {size:,} tokens, and the model {vocabulary:,}"
            )

    def encode(self, text: str) -> list[int]:
        try:
            return list(self._tokenizer.encode(text).ids)
        except Exception as error:
            raise UsageError(f"the tokenizer {self._path} cannot encode {text[:40]!r}: {error}") from None

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._tokenizer.decode(list(ids), skip_special_tokens=False))

    def continuation(self, prompt: Sequence[int], ids: Sequence[int]) -> str:
        """Decoded alone, its first token might lose the space before it."""
        before, whole = self.decode(prompt), self.decode([*prompt, *ids])
        return whole[len(before) :] if whole.startswith(before) else self.decode(ids)


def _slack(vocabulary: int) -> int:
    return _FEW if vocabulary % _ROUNDED_TO else max(_MOST_ROUNDING, vocabulary // _SHARE_ROUNDED)
