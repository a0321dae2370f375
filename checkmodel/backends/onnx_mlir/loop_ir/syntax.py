"""Printed IR as a tree of operations."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from checkmodel.backends.onnx_mlir.onnx_dialect import OPERATION, VALUE, result_names


class Unreadable(Exception):
    """The interpreter cannot say what this IR computes. The message is the reason."""


class Operation(NamedTuple):
    name: str
    results: list[str]
    text: str  # all after its name
    regions: list[list[Operation]]

    @property
    def operands(self) -> list[str]:
        return VALUE.findall(self.text)

    @property
    def types(self) -> list[str]:
        """Those of numbers, in the order in which they follow its operands."""
        return re.findall(r"\b(?:index|[su]?i\d+|b?f\d+)\b", self.text.rpartition(" : ")[2])


class Module(NamedTuple):
    maps: dict[str, str]  # the affine ones, by name
    function: Operation


def read_module(lines: Iterator[str]) -> Module:
    maps = {}
    for line in lines:
        if found := re.match(r"(#\w+) = affine_map<(.*)>$", line.strip()):
            maps[found[1]] = found[2]
        elif line.lstrip().startswith("func.func @main_graph("):
            return Module(maps, Operation("func.func", [], line, _regions(lines)))
    raise Unreadable("it is in LLVM's dialect, or in a form that checkmodel does not read")


def _regions(lines: Iterator[str]) -> list[list[Operation]]:
    regions: list[list[Operation]] = [[]]
    for line in map(str.strip, lines):
        if line == "} else {":
            regions.append([])
        elif line.startswith("}"):
            return regions
        elif found := OPERATION.match(line):
            if "vector<" in line:
                raise Unreadable("it has vector code")
            inner = _regions(lines) if line.endswith("{") else []
            regions[-1].append(Operation(found[2], result_names(found[1] or ""), found[3], inner))
        else:
            raise Unreadable("it has branches between blocks")
    raise Unreadable("it is cut off")
