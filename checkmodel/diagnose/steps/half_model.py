"""Does a float16 model overflow on one side only? The other then computes in a wider format, and neither is wrong."""

from __future__ import annotations

from checkmodel.diagnose.experiments.runs import Experiments
from checkmodel.diagnose.findings import Findings
from checkmodel.diagnose.flag_search import GuiltyFlags
from checkmodel.diagnose.narrow import overflow
from checkmodel.graph import walk
from checkmodel.graph.rewrite.widen import widen_halves
from checkmodel.tensors import dtypes
from checkmodel.tensors.tensor import Tensor, Value, as_float_type


def find_overflow(experiments: Experiments, findings: Findings) -> None:
    recording, overall = findings.recording, findings.overall
    if recording is None or recording.paired or overall.observation.failure:
        return
    if not (names := overflow.first_infinite(recording)):
        return
    experiments.announce("evaluating in float32")
    model, proto = recording.candidate(recording.units).trusted.model(), walk.copy_of(recording.trusted.model)
    widen_halves(proto, model.read, experiments.constant)
    given = findings.problem.whole.trusted.inputs
    wide = recording.of_models(proto, proto, {name: _as_single(value) for name, value in given.items()})
    sizes = {name: overflow.largest_in(wide.values.get(name)) for name in names} if wide else {}
    name = next((name for name in sizes if sizes[name] > overflow.LARGEST), None)
    if wide is None or name is None:
        return
    if overflow.matters(experiments, wide, {name: _as_single(recording.values[name])}, overall.observation):
        overall.nodes = [recording.trusted.nodes[recording.trusted.producer[name]]]
        overall.judgement = overflow.judgement(f"{name} reaches {sizes[name]:.3g} where it is computed in float32")
        overall.guilt = GuiltyFlags(findings.problem.suspect, None, [])
        overall.minimal = findings.is_complete = True


def _as_single(value: Value) -> Value:
    is_half = isinstance(value, Tensor) and value.dtype == dtypes.FLOAT16
    return as_float_type(value, dtypes.FLOAT32.code) if is_half else value
