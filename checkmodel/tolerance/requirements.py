"""What --require asks of an output, and whether it gets it."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence

import numpy as np

from checkmodel.tensors.dtypes import Array
from checkmodel.tensors.tensor import Tensor, Values, tensors_in
from checkmodel.tolerance.measures import MEASURES, Measure, classes_of
from checkmodel.values.case import Requirement, names_matching
from checkmodel.values.errors import UsageError
from checkmodel.values.results import MeasureResult
from checkmodel.values.text import listing, suggestion

_MOST_LOSS = 1e99  # JSON has no infinity
_SCORES = re.compile("logit|prob|score|class|softmax", re.IGNORECASE)
_OTHERS = re.compile(
    "hidden|embed|feature|pool|state|present|past|cache|latent|box|coord|offset|point|regress|delta|price|forecast",
    re.IGNORECASE,
)
_NEARLY_ONE = 0.02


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
    """One that has the output's very name replaces a pattern's of the same measure."""
    tensors, named = list(tensors_in(outputs.get(name))), {own.measure for own in requirements if own.output == name}

    def is_meant(wanted: Requirement) -> bool:
        if not wanted.output:
            return _is_meant(MEASURES[wanted.measure], name, outputs)
        return wanted.output == name or (wanted.measure not in named and name in names_matching(wanted.output, outputs))

    return [own for own in filter(is_meant, requirements) if all(map(MEASURES[own.measure].applies, tensors))]


def _is_meant(measure: Measure, name: str, outputs: Values) -> bool:
    """By a requirement without a name. It replaces the rule for elements, so it must not fall on what it cannot see."""
    if measure.ranks_classes:
        return name in _holding_classes(outputs)
    # Wide integers are labels or indices.
    return measure.counts_elements or all(
        own.dtype.inexact or own.dtype.bits <= 8 for own in tensors_in(outputs.get(name))
    )


def _holding_classes(outputs: Values) -> list[str]:
    """Those whose names or values say so, or else the only one that could."""
    rows = {name: tensors for name, value in outputs.items() if _has_rows(tensors := list(tensors_in(value)))}
    if len(rows) > 1:  # a vector beside a table has a score for each of its rows
        rows = {name: own for name, own in rows.items() if all(len(tensor.shape) > 1 for tensor in own)} or rows
    unsaid = [name for name in rows if _says_classes(name) is None]
    sure = [name for name in rows if _says_classes(name) or (name in unsaid and all(map(_sums_to_one, rows[name])))]
    return sure or (unsaid if len(unsaid) == 1 else [])


def _has_rows(tensors: Sequence[Tensor]) -> bool:
    return bool(tensors) and all(classes_of(own) and (own.dtype.inexact or own.dtype.bits == 8) for own in tensors)


def _says_classes(name: str) -> bool | None:
    """The last telling word decides, as in class_embedding and pooled_logits."""
    scores, others = (max((word.end() for word in kind.finditer(name)), default=0) for kind in (_SCORES, _OTHERS))
    return scores > others if scores or others else None


def _sums_to_one(tensor: Tensor) -> bool:
    """Whether its first row holds probabilities, or their logarithms."""
    row = next(map(tensor.dtype.decode, tensor.chunks(classes_of(tensor))), np.zeros(1)).astype(np.float64)
    shares = row if row.min() >= 0 else np.exp(np.minimum(row, 1))
    return bool(abs(shares.sum() - 1) < _NEARLY_ONE)


def looks_like_scores(name: str, tensors: Sequence[Tensor]) -> bool:
    """Whether top-1 is worth showing unasked. Of a hidden state it says nothing."""
    says = _says_classes(name)
    return _has_rows(tensors) and (all(math.prod(own.shape[2:]) == 1 for own in tensors) if says is None else says)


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
    return agreeing_with(result.passed, share)


def agreeing_with(passed: bool, share: float) -> float:
    """A share of what is allowed, on the verdict's side of 1, whatever its own division has rounded."""
    return min(max(share, 0.0), 1.0) if passed else max(share, math.nextafter(1.0, 2.0))
