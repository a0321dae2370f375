"""Record every intermediate value on a side that can be trusted, so that the model can be cut anywhere."""

from __future__ import annotations

import shlex
from collections.abc import Collection, Iterator
from dataclasses import replace

from checkmodel.backends import choice
from checkmodel.backends.api import Backend
from checkmodel.checking.trials import shapes_of
from checkmodel.diagnose.experiments.runs import Experiments
from checkmodel.diagnose.findings import Findings
from checkmodel.diagnose.kinds.classify import distance
from checkmodel.diagnose.problem import narrow_device_of
from checkmodel.diagnose.reduce.recording import Recording, Unrecordable
from checkmodel.execution.requests import Outcome
from checkmodel.graph.align.renaming import rename_inputs
from checkmodel.graph.index import needed_nodes
from checkmodel.graph.signature import pin_inputs
from checkmodel.tensors.protos import pb
from checkmodel.values.terms import Role


def record_values(experiments: Experiments, findings: Findings) -> Role | None:
    """Returns the side that the values show to be wrong, if that is not the suspect."""
    problem, whole = findings.problem, findings.problem.whole
    models = list(dict.fromkeys((whole.trusted.model(), whole.suspect.model())))
    if any(model.outline is None for model in models):
        findings.notes.append("no nodes are named: an .mlir model cannot be cut")
        return None
    protos = [experiments.files.adopt(model) for model in models]
    own, wanted = whole.suspect.inputs, whole.trusted.inputs
    if len(own) != len(wanted):
        findings.notes.append("no nodes are named: the two models take other inputs, so they cannot be cut alike")
        return None
    if own.keys() != wanted.keys():
        rename_inputs(protos[-1].graph, dict(zip(own, wanted, strict=True)))
    if problem.suspect.shape_information:
        for proto in protos:
            pin_inputs(proto.graph, shapes_of(wanted))
    rules = problem.evidence.yardstick.rules
    if rules.ignored:
        rules = replace(rules, ignored=_unjudged_values(protos[0].graph, rules.ignored))
    obstacle = ""
    for recorder, is_shortcut in _recorders(experiments, findings):
        experiments.budget.announce("recording every value")
        try:
            recording = Recording(experiments, rules, recorder, protos[0], protos[-1], wanted)
        except Unrecordable as error:
            if recorder is problem.other:
                obstacle = f"the trusted side fails with every value exposed: {error}"
            continue
        if _turns_on_the_reference(findings, recording):
            return "reference"
        if recorder is not problem.other:
            outputs = {name: recording.values.get(name) for name in whole.expected}
            seen = experiments.judge(whole.as_trusted(), Outcome([outputs]))
            if problem.other_ran and (seen.mismatches or (is_shortcut and seen.deviates)):
                continue
            if not is_shortcut:
                findings.notes.append(f"intermediate values come from {shlex.join([recorder.name, *recorder.flags])}")
        findings.recording = recording
        return None
    cause = "reproduces the stored outputs" if problem.other_ran else "can run the model"
    obstacle = obstacle or f"no backend here {cause}, so there is no side to record values from"
    findings.notes.append(f"no nodes are named: {obstacle}")
    return None


def _unjudged_values(graph: pb.GraphProto, ignored: Collection[str]) -> tuple[str, ...]:
    """Those that only ignored outputs need. Their nodes stay, since they may be what a fault elsewhere takes."""
    needed = needed_nodes(graph.node, [info.name for info in graph.output if info.name not in ignored])
    judged = {name for node in needed for name in node.output}
    return tuple(name for node in graph.node for name in node.output if name and name not in judged)


def _turns_on_the_reference(findings: Findings, recording: Recording) -> bool:
    """Whether the recorded outputs are the test side's. Exposing every value stops the reference's own fusions too."""
    problem, seen = findings.problem, findings.overall.observation
    is_impartial = recording.recorder is problem.other or recording.recorder.name != problem.suspect.name
    if not (problem.may_swap and is_impartial and seen.deviates) or seen.explained:
        return False
    rules, expected = problem.whole.rules, problem.whole.expected
    return all(
        10 * distance(recording.values, seen.outputs, name, rules) < distance(recording.values, expected, name, rules)
        for name in seen.failing_names
    )


def _recorders(experiments: Experiments, findings: Findings) -> Iterator[tuple[Backend, bool]]:
    """Each with whether it is only a shortcut, which must agree with the other side as closely as a part would."""
    problem, failure = findings.problem, findings.overall.observation.failure
    other = problem.other if problem.other_ran else None
    if other:
        # A part is taken to hang by how long the recording took, so that must be like for like.
        is_slow = other.has_builds and not narrow_device_of(other) and not (failure and failure.symptom == "timeout")
        if is_slow and (quick := experiments.backend(*choice.QUICK_EVALUATOR)):
            yield quick, True
        yield other, False
    lowest = experiments.variant(problem.suspect, problem.suspect.levels[:1])
    opinions = [experiments.backend(*opinion) for opinion in choice.SECOND_OPINIONS]
    backends = [opinions[0], lowest, *opinions[1:]] if problem.suspect.has_builds else [lowest, *opinions]
    distinct = {repr(backend.settings()): backend for backend in backends if backend}
    yield from (
        (backend, False) for backend in distinct.values() if not other or backend.settings() != other.settings()
    )
