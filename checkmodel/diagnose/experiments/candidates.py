"""What an experiment runs: the whole model, or a part of it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace

from checkmodel.checking.steps.chains import Step
from checkmodel.graph.model import Model
from checkmodel.tensors.tensor import Values
from checkmodel.tolerance.rules import Rules
from checkmodel.tolerance.usual import Usual, usual_rules


@dataclass(frozen=True, eq=False)
class Build:
    """A model, and the inputs to run it on."""

    model: Callable[[], Model]  # written only if it is run
    inputs: Values
    step: Step | None = None  # if they are a step's that has to come after those before it, on the build's own state


@dataclass(frozen=True, eq=False)
class Candidate:
    """The whole model or a part, in the form that each side builds."""

    key: Hashable
    trusted: Build
    suspect: Build
    expected: Values
    rules: Rules  # the user's tolerances. They hold rounding only where that was measured for this candidate
    tight: Rules
    convert: Callable[[Values], Values]  # the suspect's outputs, in the names and types of `expected`
    is_whole: bool = False

    @property
    def has_two_models(self) -> bool:
        """A part's file is named after its contents, so two graphs that agree in a part have one model of it."""
        return self.trusted.model().path != self.suspect.model().path

    def as_trusted(self) -> Candidate:
        """With the trusted side's model in the suspect's place."""
        if not self.has_two_models:
            return self
        return replace(self, key=(self.key, "trusted"), suspect=self.trusted, convert=dict)


def tight_rules(usual: Mapping[str, Usual], like: Rules) -> Rules:
    """What rounding usually does, for the outputs that the other rules judge."""
    return replace(usual_rules(usual, like.orders), ignored=like.ignored)
