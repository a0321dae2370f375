"""What --require asks of an output, and whether it gets it."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence

from checkmodel.compare.measures import MEASURES, classes_of
from checkmodel.tensors.dtypes import Array
from checkmodel.tensors.tensor import Tensor
from checkmodel.values.case import Requirement
from checkmodel.values.errors import UsageError
from checkmodel.values.results import MeasureResult
from checkmodel.values.text import listing, suggestion

_SCORES = re.compile("logit|prob|score|class|softmax", re.IGNORECASE)
_STATES = re.compile("hidden|embed|feature|pool|state|present|past|cache|latent", re.IGNORECASE)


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


def applicable(requirements: Sequence[Requirement], name: str, tensors: Sequence[Tensor]) -> list[Requirement]:
    """Wide integers are labels or indices, so a measure of nearness judges them only if it names their output."""
    are_quantities = all(tensor.dtype.inexact or tensor.dtype.bits <= 8 for tensor in tensors)
    return [
        wanted
        for wanted in requirements
        if wanted.output == name or (not wanted.output and (are_quantities or MEASURES[wanted.measure].counts_elements))
        if all(map(MEASURES[wanted.measure].applies, tensors))
    ]


def looks_like_scores(name: str, tensors: Sequence[Tensor]) -> bool:
    """Whether top-1 is worth showing unasked. Of a hidden state it says nothing."""
    if not all(classes_of(tensor) and tensor.dtype.inexact for tensor in tensors):
        return False
    has_one_row_each = all(math.prod(tensor.shape[2:]) == 1 for tensor in tensors)
    return bool(_SCORES.search(name)) or (has_one_row_each and not _STATES.search(name))


def judged(name: str, requirements: Sequence[Requirement], sums: Mapping[str, Array]) -> list[MeasureResult]:
    values = {measure: MEASURES[measure].of(sums[measure]) for measure in sums}
    return [
        MeasureResult(name, wanted.measure, value, wanted.bound, wanted.holds(value), wanted.relation)
        for wanted in requirements
        if (value := values.get(wanted.measure)) is not None
    ]


def strain(result: MeasureResult) -> float:
    """The loss as a share of what the requirement allows. Above 1 it fails."""
    measure = MEASURES[result.name]
    if result.value is None or math.isnan(result.value):
        return math.inf
    loss, allowed = measure.loss(result.value), measure.loss(result.required)
    share = loss / allowed if allowed > 0 else loss * 1e9
    return min(share, 1.0) if result.passed else max(share, 1.0)
