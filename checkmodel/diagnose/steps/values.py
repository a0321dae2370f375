"""Record every intermediate value on a side that can be trusted, so that the model can be cut anywhere."""

from __future__ import annotations

import shlex
from collections.abc import Iterator

from checkmodel.backends import choice
from checkmodel.backends.api import Backend
from checkmodel.checking.feeding import shapes_of
from checkmodel.diagnose.experiments import Experiments
from checkmodel.diagnose.findings import Findings
from checkmodel.diagnose.problem import Problem
from checkmodel.diagnose.reduce.recording import Recording, Unrecordable
from checkmodel.graph import inline
from checkmodel.graph.signature import pin_inputs


def record(experiments: Experiments, findings: Findings) -> None:
    problem, whole = findings.problem, findings.problem.whole
    models = list(dict.fromkeys((whole.trusted.model(), whole.suspect.model())))
    if any(model.outline is None for model in models):
        findings.notes.append("no nodes are named: an .mlir model cannot be cut")
        return
    protos = [experiments.adopt(model) for model in models]
    own, wanted = whole.suspect.inputs, whole.trusted.inputs
    if own.keys() != wanted.keys():
        renamed = dict(zip(own, wanted, strict=True))
        inline.rename_graph(protos[-1].graph, lambda name: renamed.get(name, name))
    if problem.suspect.shape_information:
        for proto in protos:
            pin_inputs(proto.graph, shapes_of(wanted))
    obstacle = ""
    for recorder in _recorders(experiments, problem):
        experiments.announce("recording every value")
        try:
            findings.recording = Recording(experiments, problem.plan, recorder, protos[0], protos[-1], wanted)
        except Unrecordable as error:
            obstacle = obstacle or f"the trusted side fails with every value exposed: {error}"
            continue
        if recorder is not problem.other:
            findings.notes.append(f"intermediate values come from {shlex.join([recorder.name, *recorder.flags])}")
        return
    cause = "reproduces the stored outputs" if problem.other_ran else "can run the model"
    obstacle = obstacle or f"no backend here {cause}, so there is no side to record values from"
    findings.notes.append(f"no nodes are named: {obstacle}")


def _recorders(experiments: Experiments, problem: Problem) -> Iterator[Backend]:
    """The other side, and then the backends that agree with it."""
    whole = problem.whole
    if problem.other and problem.other_ran:
        yield problem.other
    experiments.announce("looking for a side to trust")
    lowest = experiments.variant(problem.suspect, problem.suspect.levels[:1])
    for backend in filter(None, [lowest, *(experiments.backend(*other) for other in choice.SECOND_OPINIONS)]):
        if problem.other and problem.other_ran and backend.settings() == problem.other.settings():
            continue
        outcome = experiments.run(backend, whole.trusted.model(), [whole.trusted.inputs])
        if not outcome.failure and not (problem.other_ran and experiments.judge(whole, outcome).mismatches):
            yield backend
