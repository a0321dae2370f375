"""A config for a copy of the model in which every node has a name, so that its rules match the same nodes there."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from checkmodel.backends import mlir
from checkmodel.backends.onnx_mlir.zhigh import STRING, unescape
from checkmodel.nnpa import config

_NAME_KEY = "onnx_node_name"
_NAME = re.compile(rf"{_NAME_KEY} = {STRING}")


def names_in(path: Path) -> list[str]:
    """Of the operations in ONNX IR, in their order. The compiler has made up those that the model lacks."""
    return [unescape(found[1]) for line in mlir.line_starts(path) if (found := _NAME.search(line))]


def for_the_copy(settings: dict[str, Any], own_names: list[str], copys_names: list[str]) -> dict[str, Any]:
    def translated(entry: Any) -> list[Any]:
        try:
            match = entry["pattern"]["match"] if "pattern" in entry else entry
            pattern = config.compiled(match[_NAME_KEY])
        except config.UNREADABLE:  # it is no rule, or goes by no name
            return [entry]
        meant = [new for own, new in zip(own_names, copys_names, strict=True) if pattern.fullmatch(own)]
        if meant == list(filter(pattern.fullmatch, copys_names)):
            return [entry]
        matches = [{**match, _NAME_KEY: config.literal(name)} for name in meant]
        return [{"pattern": {**entry["pattern"], "match": own}} for own in matches] if "pattern" in entry else matches

    return {
        key: [new for entry in value for new in translated(entry)] if isinstance(value, list) else value
        for key, value in settings.items()
    }
