"""In a narrow format every node is a little off. This finds those that are off by more than the format explains."""

from __future__ import annotations

import math
import shlex
from collections import Counter

from checkmodel.backends.api import Backend
from checkmodel.backends.device import NumberFormat
from checkmodel.diagnose.experiments.observations import deviates
from checkmodel.diagnose.experiments.runs import Experiments
from checkmodel.diagnose.findings import Finding, Findings
from checkmodel.diagnose.guilty_flags import find_flags
from checkmodel.diagnose.kinds import on_device
from checkmodel.diagnose.kinds.classify import Judgement, distance
from checkmodel.diagnose.kinds.quantisation import moved_by_rounding
from checkmodel.diagnose.model_formats import QUANTISED
from checkmodel.diagnose.narrow import overflow
from checkmodel.diagnose.narrow.mixed_model import Mixer
from checkmodel.diagnose.narrow.other_function import computes_otherwise, vanished_functions
from checkmodel.diagnose.reduce import node_errors
from checkmodel.diagnose.reduce.changed_nodes import unaligned
from checkmodel.diagnose.reduce.missing_nodes import lacking, missing_node
from checkmodel.diagnose.reduce.recording import Recording, Unit
from checkmodel.graph import walk
from checkmodel.graph.rewrite.quantised import DEQUANTISE
from checkmodel.tensors import dtypes
from checkmodel.tensors.protos import pb
from checkmodel.values.text import listing

MOST_NAMED = 5
# A small unit has no roundings inside it, so what its steps explain can be worked out, and it is held to less.
_SMALL_UNIT, _SHARE_OF_SMALL = 3, 0.25
_LEVELS, _FEW_LEVELS = 127, 15  # of seven bits, which reduce_range gives, and of four
_MARGIN, _LEFT_OVER, _WORTH_A_LOOK = 3, 0.5, 0.02


def find_faults(
    experiments: Experiments,
    findings: Findings,
    recording: Recording,
    own: dict[Unit, float],
    narrow: NumberFormat,
    mixer: Mixer | None,
) -> list[Unit]:
    """Adds them to the findings. Returns the units whose own error is an overflow that does no harm."""
    harmless: list[Unit] = []
    is_quantised = narrow == QUANTISED
    saturating = _saturating(experiments, findings, recording, own) if is_quantised else []
    for unit, error in ((unit, error) for unit, error in own.items() if unit not in saturating):
        is_small = is_quantised and len(unit.trusted) <= _SMALL_UNIT and mixer is not None and unit in mixer.narrow
        limit = narrow._replace(worst_share=_SHARE_OF_SMALL) if is_small else narrow
        may_differ = is_quantised and error > _WORTH_A_LOOK
        gone = vanished_functions(recording, unit) if may_differ and error > _SHARE_OF_SMALL else []
        if gone or (may_differ and mixer and computes_otherwise(experiments, recording, mixer, unit)):
            limit = narrow._replace(worst_share=_WORTH_A_LOOK)
        elif error > limit.worst_share:
            if is_quantised and mixer and _steps_explain(experiments, findings, recording, mixer, unit):
                continue
            if narrow.name == "float16" and _leaves_the_range(experiments, findings, recording, unit, harmless):
                continue
        if fault := _own_fault(experiments, findings, recording, unit, error, limit):
            if gone:
                _doubt_about(gone, fault, recording, unit)
            findings.found.append(fault)
            findings.merged(fault)
        if len(findings.found) >= MOST_NAMED:
            break
    return harmless


def _doubt_about(gone: list[pb.NodeProto], fault: Finding, recording: Recording, unit: Unit) -> None:
    """The unit's main node may be innocent then. A rounding's range may be doing another function's work."""
    names = listing(node.name for node in gone)
    evidence = (
        f"The test model has no node in the place of {names}, and gives another result there. "
        "The nodes beside it may be innocent."
    )
    fault.nodes = [recording.trusted.nodes[at] for at in unit.trusted]
    fault.judgement, fault.minimal = Judgement("undetermined", evidence), False


def _without_saturation(experiments: Experiments, backend: Backend) -> Backend | None:
    added = backend.exact_integer_flags
    return experiments.variant(backend, (*backend.given_flags, *added)) if added else None


def _saturating(
    experiments: Experiments, findings: Findings, recording: Recording, own: dict[Unit, float]
) -> list[Unit]:
    """The units whose error comes mostly from a processor's quick way to multiply bytes."""
    suspect = findings.problem.suspect
    if (exact := _without_saturation(experiments, suspect)) is None:
        return []
    large = [unit for unit, error in own.items() if error > _WORTH_A_LOOK]
    units = [
        unit
        for unit, error in node_errors.own_errors(experiments, recording, large, exact)
        if error < _LEFT_OVER * own[unit]
    ]
    if units:
        names = listing((node_errors.main_node(recording, unit).name for unit in units), 3)
        remedy = f"add {shlex.join(suspect.exact_integer_flags)} to the test flags, or quantise with reduce_range"
        findings.notes.append(f"on this processor, the 8-bit products of {names} saturate; {remedy}")
    return units


def _steps_explain(
    experiments: Experiments, findings: Findings, recording: Recording, mixer: Mixer, unit: Unit
) -> bool:
    """Sound quantisation can be far off: by clipping, for inputs unlike the calibration's, or by one huge weight."""
    candidate = recording.candidate([unit])
    backend = _without_saturation(experiments, findings.problem.suspect) or findings.problem.suspect
    build, found = candidate.suspect, experiments.observe(candidate, backend).outputs
    if not found:
        return False
    model = experiments.files.write(mixer.with_only_roundings(unit, build.model().proto), build.model())()
    outcome = experiments.run(recording.recorder, model, [build.inputs])
    clipped = candidate.expected if outcome.failure else outcome.outputs[0]
    moved = moved_by_rounding(experiments, candidate, _FEW_LEVELS if _has_four_bits(build.model().proto) else _LEVELS)
    return all(
        distance(clipped, found, name)
        <= max(_MARGIN * moved.get(name, 0), _LEFT_OVER * distance(candidate.expected, found, name))
        for name in candidate.expected
    )


def _has_four_bits(model: pb.ModelProto) -> bool:
    is_packed = any(walk.attribute(node, "bits", 8) < 8 for node in walk.all_nodes(model))
    return is_packed or any(dtypes.of_code(tensor.data_type).bits < 8 for tensor in walk.all_tensors(model))


def _leaves_the_range(
    experiments: Experiments, findings: Findings, recording: Recording, unit: Unit, harmless: list[Unit]
) -> bool:
    """If so, an overflow that begins there and reaches the outputs is added to the findings."""
    candidate, overall = recording.candidate([unit]), findings.overall
    seen = experiments.observe(candidate, findings.problem.suspect)
    values = overflow.Range(recording, unit, candidate.trusted.model(), seen)
    if (what := values.overflow()) is None:
        return values.explains_error
    if not overflow.matters(experiments, recording, seen.outputs, overall.observation):
        harmless.append(unit)
    else:
        nodes = [node_errors.main_node(recording, unit)]
        finding = Finding(candidate, seen, overall.guilt, overflow.judgement(what), nodes, minimal=True)
        findings.found.append(finding)
        findings.merged(finding)
    return True


def _own_fault(
    experiments: Experiments, findings: Findings, recording: Recording, unit: Unit, error: float, narrow: NumberFormat
) -> Finding | None:
    """A node can be wrong although little of that reaches the outputs."""
    candidate, suspect = recording.candidate([unit]), findings.problem.suspect
    seen = experiments.observe(candidate, suspect)
    evidence = f"its own error is {error:.2g} of its output's size, more than {narrow.title} explains"
    finding = Finding(
        candidate,
        seen,
        findings.overall.guilt,
        Judgement("reference-wrong" if findings.problem.swapped else "wrong-code", evidence),
        [node_errors.main_node(recording, unit)] if narrow.name == QUANTISED.name else nodes_to_blame(recording, unit),
        fails=lambda seen: node_errors.shares(candidate, seen.loose, [unit]).get(unit, 0) > narrow.worst_share,
        minimal=True,
        models_differ=candidate.has_two_models and not findings.overall.guilt.flags,
    )
    if finding.models_differ and (doubt := unaligned(recording, candidate, [unit])):
        finding.judgement, finding.nodes, finding.minimal = doubt, recording.nodes_of([unit]), False
    if not seen.explained:
        return finding if error > narrow.worst_share else None
    if seen.deviates:
        finding.fails = deviates
        finding.guilt = find_flags(experiments, candidate, suspect, recording.recorder, deviates)
    finding.judgement = on_device.classify(experiments, findings.problem, recording, finding)
    return finding if is_fault(finding) else None


def nodes_to_blame(recording: Recording, unit: Unit) -> list[pb.NodeProto]:
    """The suspect's main node, and those that only its model has there, apart from a converter's casts."""
    main, spare = (
        node_errors.own_node(recording, unit),
        Counter(recording.trusted.nodes[at].op_type for at in unit.trusted),
    )
    spare[main.op_type] -= 1
    added = []
    for node in (node for node in recording.nodes_of([unit]) if node is not main):
        spare[node.op_type] -= 1
        if spare[node.op_type] < 0 and node.op_type not in ("Cast", "Constant"):
            added.append(node)
    return [main, *added]


def lacks_nodes(experiments: Experiments, findings: Findings, recording: Recording) -> bool:
    """A quantiser may drop a node whose work the next rounding does. So each is judged up to a rounding."""
    guilt = findings.overall.guilt
    for unit in (unit for unit in recording.units if lacking(recording, [unit])):
        experiments.budget.announce("looking for nodes that the test model lacks")
        is_rounded = recording.suspect.nodes[recording.suspect.producer[unit.outputs[0]]].op_type == DEQUANTISE
        candidate = recording.candidate([unit] if is_rounded else [unit, *recording.readers_of([unit])])
        seen = experiments.observe(candidate, guilt.backend)
        if math.isinf(seen.share):  # any finite result would seem to explain it
            continue
        if gone := missing_node(experiments, recording, [unit], candidate, seen):
            finding = Finding(candidate, seen, guilt, findings.overall.judgement, minimal=True)
            finding.blame_absence_of(gone)
            findings.found.append(finding)
            findings.merged(finding)
    return bool(findings.found)


def is_fault(finding: Finding) -> bool:
    return finding.judgement.kind not in ("precision-loss", "rounding")
