"""What --require asks of an output, and whether it gets it."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence

from checkmodel.tensors.dtypes import Array
from checkmodel.tensors.tensor import Tensor, Values, tensors_in
from checkmodel.tolerance.measures import MEASURES, Measure, classes_of
from checkmodel.values.case import Requirement
from checkmodel.values.errors import UsageError
from checkmodel.values.results import MeasureResult
from checkmodel.values.text import listing, suggestion

_MOST_LOSS = 1e99  # JSON has no infinity
_SCORES = re.compile("logit|prob|score|class|softmax", re.IGNORECASE)
_STATES = re.compile("hidden|embed|feature|pool|state|present|past|cache|latent|box|coord|offset|point", re.IGNORECASE)


def require_possible(requirements: Sequence[Requirement]) -> None:
    for wanted in requirements:
        if wanted.measure not in MEASURES:
            hint = suggestion(wanted.measure, MEASURES) or f"; the measures are {listing(MEASURES)}"
            raise UsageError(f"--require {wanted}: there is no measure {wanted.measure!r}{hint}")
        low, high = sorted((MEASURES[wanted.measure].best, MEASURES[wanted.measure].worst))
        if not (wanted.holds(low) or wanted.holds(high)):
            raise UsageError(f"--require {wanted} can never hold: {wanted.measure} lies from {low:g} to {high:g}")


def passes_the_worst(wanted: Requirement) -> bool:
    return wanted.holds(MEASURES[wanted.measure].worst)


def applicable(requirements: Sequence[Requirement], name: str, outputs: Values) -> list[Requirement]:
    tensors = list(tensors_in(outputs.get(name)))
    return [
        wanted
        for wanted in requirements
        if wanted.output == name or (not wanted.output and _is_meant(MEASURES[wanted.measure], name, outputs))
        if all(map(MEASURES[wanted.measure].applies, tensors))
    ]


def _is_meant(measure: Measure, name: str, outputs: Values) -> bool:
    """By a requirement without a name. It replaces the rule for elements, so it must not fall on what it cannot see."""

    def are_scores(name: str) -> bool:
        tensors = list(tensors_in(outputs.get(name)))
        return looks_like_scores(name, tensors) and all(len(tensor.shape) > 1 for tensor in tensors)

    if measure.ranks_classes and not are_scores(name) and any(map(are_scores, outputs)):
        return False
    # Wide integers are labels or indices.
    return measure.counts_elements or all(
        own.dtype.inexact or own.dtype.bits <= 8 for own in tensors_in(outputs.get(name))
    )


def looks_like_scores(name: str, tensors: Sequence[Tensor]) -> bool:
    """Whether top-1 is worth showing unasked. Of a hidden state it says nothing."""
    if not tensors or not all(classes_of(own) and (own.dtype.inexact or own.dtype.bits == 8) for own in tensors):
        return False
    has_one_row_each = all(math.prod(tensor.shape[2:]) == 1 for tensor in tensors)
    return bool(_SCORES.search(name)) or (has_one_row_each and not _STATES.search(name))


def judged(name: str, requirements: Sequence[Requirement], sums: Mapping[str, Array]) -> list[MeasureResult]:
    results = []
    for wanted in (wanted for wanted in requirements if wanted.measure in sums):
        measure = MEASURES[wanted.measure]
        value = measure.of(sums[wanted.measure])
        loss = _MOST_LOSS if math.isnan(value) else min(measure.loss(value), _MOST_LOSS)
        results.append(
            MeasureResult(name, wanted.measure, value, wanted.bound, wanted.holds(value), wanted.relation, loss)
        )
    return results


def strain(result: MeasureResult) -> float:
    """The loss as a share of what the requirement allows. Above 1 it fails."""
    loss, allowed = result.loss, MEASURES[result.name].loss(result.required)
    share = loss / allowed if allowed > 0 else loss * 1e9
    return min(share, 1.0) if result.passed else max(share, 1.0)
