"""What an experiment runs: the whole model, or a part of it."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass

from checkmodel.compare.outputs import Rules
from checkmodel.graph.model import Model
from checkmodel.tensors.tensor import Values


@dataclass(frozen=True, eq=False)
class Build:
    """A model, and the inputs to run it on."""

    model: Callable[[], Model]  # written only if it is run
    inputs: Values


@dataclass(frozen=True, eq=False)
class Candidate:
    """The whole model or a part, in the form that each side builds."""

    key: Hashable
    trusted: Build
    suspect: Build
    expected: Values
    rules: Rules  # the user's tolerances
    tight: Rules
    convert: Callable[[Values], Values]  # the suspect's outputs, in the names and types of `expected`
