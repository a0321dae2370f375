"""Does a float16 model overflow on one side only? The other then computes in a wider format, and neither is wrong."""

from __future__ import annotations

from checkmodel.diagnose.experiments.runs import Experiments
from checkmodel.diagnose.findings import Findings
from checkmodel.diagnose.narrow import overflow
from checkmodel.diagnose.reduce.recording import Recording
from checkmodel.graph import walk
from checkmodel.graph.rewrite.widen import widen_halves
from checkmodel.tensors import dtypes
from checkmodel.tensors.magnitudes import largest_size
from checkmodel.tensors.tensor import Tensor, Value, as_float_type


def blame_an_overflow(experiments: Experiments, findings: Findings, recording: Recording) -> bool:
    overall = findings.overall
    if recording.paired or not (names := overflow.first_infinite(recording)):
        return False
    experiments.budget.announce("evaluating in float32")
    model, proto = recording.candidate(recording.units).trusted.model(), walk.copy_of(recording.trusted.model)
    widen_halves(proto, model.read, experiments.files.constant)
    given = findings.problem.whole.trusted.inputs
    wide = recording.of_models(proto, proto, {name: _as_single(value) for name, value in given.items()})
    sizes = {name: largest_size(wide.values.get(name)) for name in names} if wide else {}
    name = next((name for name in sizes if sizes[name] > overflow.LARGEST), None)
    if wide is None or name is None:
        return False
    if not overflow.matters(experiments, wide, {name: _as_single(recording.values[name])}, overall.observation):
        return False
    overall.nodes = [recording.trusted.nodes[recording.trusted.producer[name]]]
    overall.judgement = overflow.judgement(f"{name} reaches {sizes[name]:.3g} where it is computed in float32")
    findings.blame_no_flag()
    return True


def _as_single(value: Value) -> Value:
    is_half = isinstance(value, Tensor) and value.dtype == dtypes.FLOAT16
    return as_float_type(value, dtypes.FLOAT32.code) if is_half else value
