"""What kind of difference it is, where a side computes on a device with a narrow format."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from checkmodel.backends import choice
from checkmodel.backends.device import NumberFormat
from checkmodel.compare.outputs import compare_outputs
from checkmodel.diagnose.experiments import Experiments
from checkmodel.diagnose.findings import Finding
from checkmodel.diagnose.format_rules import too_large
from checkmodel.diagnose.kinds import Judgement, evaluate
from checkmodel.diagnose.problem import Problem
from checkmodel.diagnose.reduce.recording import Recording
from checkmodel.graph import walk
from checkmodel.tensors.tensor import Tensor, Value, Values, typical_size, values_digest
from checkmodel.values.terms import Kind


def classify(experiments: Experiments, problem: Problem, recording: Recording, finding: Finding) -> Judgement:
    """For a finding whose observation was judged by the format."""
    narrow, seen = experiments.device_format, finding.observation
    assert narrow
    worst = next((result for result in seen.tight if not result.passed), None)
    if worst is None:
        return Judgement("precision-loss", f"the error is within the reach of {narrow.name}")
    if name := _value_out_of_range(experiments, recording, finding, narrow):
        return Judgement("precision-loss", f"{name} leaves the range of {narrow.name}")
    if worst.reason == "values":
        error = f"off by {worst.max_abs:.2g}" if worst.max_abs and np.isfinite(worst.max_abs) else "not a number"
        evidence = f"{worst.name} is {error}, and {narrow.name} explains at most {worst.atol:.2g}."
    else:
        evidence = f"In {worst.name}, {worst.detail or worst.reason}, which no number format explains."
    kind, witness = _who_is_wrong(experiments, problem, recording, finding)
    if problem.swapped and kind != "undetermined":
        kind = "reference-wrong" if kind == "wrong-code" else "wrong-code"
    return Judgement(kind, f"{evidence} {witness}")


def _who_is_wrong(
    experiments: Experiments, problem: Problem, recording: Recording, finding: Finding
) -> tuple[Kind, str]:
    """By a witness that shares no code with the side that it agrees with."""
    candidate, seen, trusted = finding.candidate, finding.observation, recording.recorder.name
    own, others = ("reference", "test") if problem.swapped else ("test", "reference")
    cured = f"Without the guilty flags, the same compiler agrees with the {others}."
    if finding.guilt.flags and trusted != problem.suspect.name:
        return "wrong-code", cured
    for witness in (other for other in choice.SECOND_OPINIONS if other.backend != trusted):
        outputs = evaluate(experiments, candidate, witness)
        if isinstance(outputs, str):
            continue
        if _is_explained(finding, outputs):
            return "wrong-code", f"{_title(witness)} agrees with the {others}."
        assert seen.explained
        if witness.backend != problem.suspect.name and all(
            result.passed for result in compare_outputs(outputs, seen.outputs, seen.explained)
        ):
            return "reference-wrong", f"{_title(witness)} agrees with the {own}."
    return ("wrong-code", cured) if finding.guilt.flags else ("undetermined", "No other backend agrees with either.")


def _title(witness: choice.Choice) -> str:
    return choice.ORACLE_TITLE if witness == choice.ORACLE else f"The {witness.backend} backend"


def _is_explained(finding: Finding, outputs: Values) -> bool:
    assert finding.observation.explained
    results = compare_outputs(finding.candidate.expected, outputs, finding.observation.explained)
    return all(result.passed for result in results)


def _value_out_of_range(
    experiments: Experiments, recording: Recording, finding: Finding, narrow: NumberFormat
) -> str | None:
    """An input counts only if clamping it does harm: a mask of -3e38 is as good when it is clamped."""
    for name, value in _own_values(recording, finding):
        if too_large(value, narrow).any() or 0 < typical_size(value) * (narrow.epsilon or 1) < narrow.smallest:
            return name
    build = finding.candidate.trusted
    held = {name: _clamped(value, narrow) for name, value in build.inputs.items()}
    changed = [name for name in held if values_digest([{"": held[name]}]) != values_digest([{"": build.inputs[name]}])]
    if not changed:
        return None
    outcome = experiments.run(recording.recorder, build.model(), [held])
    return None if not outcome.failure and _is_explained(finding, outcome.outputs[0]) else changed[0]


def _own_values(recording: Recording, finding: Finding) -> Iterator[tuple[str, Value]]:
    """The candidate's constants, and what it computes without showing it."""
    model = finding.candidate.trusted.model()
    for name, tensor in walk.constant_tensors(model.proto.graph).items():
        yield name, model.read(tensor)
    for name in (name for node in model.proto.graph.node for name in node.output):
        if name in recording.values and name not in finding.candidate.expected:
            yield name, recording.values[name]


def _clamped(value: Value, narrow: NumberFormat) -> Value:
    if not isinstance(value, Tensor) or value.dtype.kind != "float":
        return value
    numbers = value.numbers().astype(np.float64)
    held = np.nan_to_num(numbers, nan=narrow.largest).clip(-narrow.largest, narrow.largest)
    with np.errstate(over="ignore"):
        flushed = np.where(np.abs(numbers) < narrow.smallest, numbers * 0, held)
        return Tensor(value.dtype, value.shape, value.dtype.encode(flushed))
