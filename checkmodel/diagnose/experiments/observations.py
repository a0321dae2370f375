"""What a candidate did, and whether that is the same failure."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace

from checkmodel.graph import operators
from checkmodel.tensors.tensor import Values
from checkmodel.tolerance.comparison import compare_outputs
from checkmodel.tolerance.rules import Rules
from checkmodel.values.results import Failure, OutputResult

_SMALLER = 30
_QUOTED = re.compile(r"'[^']*'|\"[^\"]*\"")
_VARYING = re.compile(r"\{[^{}]*\}|\[[^\[\]]*\]|<[^<>]*>|\([^\s()]*\)|\S*([/0-9]|[a-z]_)\S*")
_CAUSE = re.compile("error|assert|fatal|unreachable", re.IGNORECASE)
# An error inside a body is reported through each node around it.
_ENCLOSING = {name for name, facts in operators.TABLE.items() if facts.action == "encloses"}


@dataclass(frozen=True)
class Observation:
    failure: Failure | None
    signature: tuple[str, ...] | None
    loose: Sequence[OutputResult] = ()  # at the user's tolerance
    tight: Sequence[OutputResult] = ()
    outputs: Values = field(default_factory=dict)
    explained: Rules | None = None  # what a device's number format explains, if `tight` is by that
    shares: dict[str, float] = field(default_factory=dict)  # each failing output's worst error, over its size
    device_is_idle: bool = False
    is_measured: bool = False  # whether `tight` is by the candidate's own rounding, as a check would judge it

    @property
    def share(self) -> float:
        return max(self.shares.values(), default=0.0)

    def of(self, names: Collection[str]) -> Observation:
        """Only what concerns these outputs."""
        loose, tight = ([result for result in own if result.name in names] for own in (self.loose, self.tight))
        shares = {name: share for name, share in self.shares.items() if name in names}
        return replace(self, loose=loose, tight=tight, shares=shares)

    @property
    def mismatches(self) -> bool:
        return not all(result.passed for result in self.loose)

    @property
    def deviates(self) -> bool:
        """By more than rounding usually does, in the format that it was computed in."""
        return not all(result.passed for result in self.tight)

    @property
    def failing_names(self) -> list[str]:
        return list(dict.fromkeys(result.name for result in (*self.loose, *self.tight) if not result.passed))


def agree(expected: Values, outputs: Values, rules: Rules) -> bool:
    return all(result.passed for result in compare_outputs(expected, outputs, rules))


def unexcused_error(result: OutputResult) -> float:
    """The largest error of a failing output, apart from the elements that a tipped decision may move."""
    if result.excused and result.worst and not result.exact:
        gaps = [abs(complex(element.reference) - complex(element.test)) for element in result.worst]
        return max(gaps) if all(map(math.isfinite, gaps)) else math.inf
    return result.max_abs or math.inf


Condition = Callable[[Observation], bool]  # what a candidate must do to count as failing


def mismatches(observation: Observation) -> bool:
    return observation.mismatches


def deviates(observation: Observation) -> bool:
    return observation.deviates


def same_failure_as(first: Observation) -> Condition:
    if first.failure:
        return lambda observation: observation.signature == first.signature
    return deviates if first.deviates else mismatches


def as_large_as(first: Observation, fails: Condition) -> Condition:
    """A far smaller error is another one."""
    least = min(first.share, 1) / _SMALLER
    return lambda observation: fails(observation) and observation.share >= least


def failure_signature(failure: Failure, names: Collection[str]) -> tuple[str, ...]:
    """The stage, and the message without the names and numbers that change from one candidate to the next."""
    first, *rest = failure.message.splitlines() or [""]
    if failure.memory:  # of any buffer, since a cut turns an internal one into an input or an output
        return failure.stage, failure.symptom, failure.memory.access, failure.memory.place
    if failure.symptom != "error":
        return failure.stage, failure.symptom
    # A tool's first line only says that it failed.
    cause = next(filter(_CAUSE.search, rest), "") if " exited with code " in first else ""
    steady = _VARYING.sub(" ", _QUOTED.sub(" ", f"{first} {cause}"))
    words = set(re.findall(r"[\w.]+", steady)) - _ENCLOSING
    return (failure.stage, failure.symptom, *sorted(word for word in words if word.rstrip(".") not in names))
