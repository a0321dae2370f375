"""Whether an error comes from values that a device's number format cannot hold."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from checkmodel.backends import choice
from checkmodel.backends.device import NumberFormat
from checkmodel.diagnose.experiments.format_rules import too_large
from checkmodel.diagnose.experiments.observations import agree
from checkmodel.diagnose.experiments.runs import Experiments
from checkmodel.diagnose.findings import Finding
from checkmodel.diagnose.reduce.recording import Recording
from checkmodel.graph import walk
from checkmodel.graph.model import Model
from checkmodel.graph.rewrite import narrow_range
from checkmodel.graph.writing import write_copy
from checkmodel.system.cleanup import scratch_folder
from checkmodel.tensors.dtypes import Array
from checkmodel.tensors.tensor import Tensor, Value, Values, tensors_in

_NEAR_THE_LARGEST_SINGLE = 1e38


def value_to_blame(
    experiments: Experiments, recording: Recording, finding: Finding, narrow: NumberFormat
) -> str | None:
    """A value beyond the range, if that explains the finding. It excuses only the elements that it reaches."""
    candidate, seen = finding.candidate, finding.observation
    values = dict(_values_of(candidate.trusted.model(), recording)) | candidate.trusted.inputs
    large = [name for name, value in values.items() if too_large(value, narrow).any()]
    outside = large or [name for name, value in values.items() if _has_tiny(value, narrow)]
    if not outside or not seen.explained:
        return None
    allowances = dict(seen.explained.rounding)
    for overflows in (True, False):
        if (outputs := _run_confined(experiments, recording, finding, narrow, overflows)) is None:
            return outside[0] if large else None
        for name, allowance in allowances.items():
            reached = _differing(candidate.expected[name], outputs.get(name), allowance.atol / 2)
            allowances[name] = allowance.excusing(reached)
    return outside[0] if agree(candidate.expected, seen.outputs, replace(seen.explained, rounding=allowances)) else None


def first_too_large(recording: Recording, narrow: NumberFormat) -> str | None:
    """A value that is NaN or infinite comes first: a mask is often too large, and seldom to blame."""
    large = [name for name, value in recording.values.items() if too_large(value, narrow).any()]
    unbounded = (name for name in large if too_large(recording.values[name], NumberFormat("")).any())
    return next(unbounded, large[0] if large else None)


def _values_of(model: Model, recording: Recording) -> Iterator[tuple[str, Value]]:
    for name, tensor in walk.constant_tensors(model.proto.graph).items():
        yield name, model.read(tensor)
    for name in (name for node in model.proto.graph.node for name in node.output if name in recording.values):
        yield name, recording.values[name]


def _has_tiny(value: Value, narrow: NumberFormat) -> bool:
    sizes = (np.abs(tensor.numbers()) for tensor in tensors_in(value) if tensor.dtype.kind == "float")
    return any(((size > 0) & (size < narrow.smallest)).any() for size in sizes)


def _run_confined(
    experiments: Experiments, recording: Recording, finding: Finding, narrow: NumberFormat, overflows: bool
) -> Values | None:
    build = finding.candidate.trusted
    limits = narrow_range.Range(narrow.smallest, min(narrow.largest, _NEAR_THE_LARGEST_SINGLE), narrow.saturates)
    backend = experiments.backend(*choice.QUICK_EVALUATOR) or recording.recorder
    with scratch_folder() as folder:
        proto = narrow_range.confined(build.model().proto, limits, overflows)
        outcome = experiments.run(backend, write_copy(proto, build.model(), folder / "confined.onnx"), [build.inputs])
    return None if outcome.failure else outcome.outputs[0]


def _differing(expected: Value, other: Value, atol: float) -> Array:
    """Marks elements, through all of the value's tensors."""

    def marks(ours: Tensor, theirs: Tensor | None) -> Array:
        if theirs is None or theirs.shape != ours.shape:
            return np.ones(ours.size, bool)
        left, right = ours.numbers().reshape(-1), theirs.numbers().reshape(-1)
        return np.asarray(~np.isclose(left, right, 0, atol) if ours.dtype.inexact else left != right)

    others = tensors_in(other)
    return np.concatenate([np.zeros(0, bool), *(marks(ours, next(others, None)) for ours in tensors_in(expected))])
