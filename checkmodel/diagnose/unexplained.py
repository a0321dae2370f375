"""Which of the check's failures the culprits do not explain. A fault may show only on a later input set."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from checkmodel.diagnose.experiments.candidates import Build
from checkmodel.diagnose.experiments.runs import Experiments
from checkmodel.diagnose.findings import Finding, Findings
from checkmodel.diagnose.narrow.mixed_model import Mixer
from checkmodel.diagnose.problem import Problem, problem_of
from checkmodel.graph.index import Index
from checkmodel.values.text import listing


class Unexplained(NamedTuple):
    trial: int | None  # None for the samples of a data set that a diagnosis does not run
    outputs: list[str]


def title_of(problem: Problem, trial: int | None) -> str:
    if trial is None:
        return "other samples"
    return f"sample {problem.evidence.ran.batch.trials[trial].name}" if problem.data_set else f"trial {trial}"


def note_on(problem: Problem, left: Sequence[Unexplained]) -> str:
    first = {name: own.trial for own in reversed(left) for name in own.outputs}
    named = listing(f"{name} ({title_of(problem, trial)})" for name, trial in sorted(first.items()))
    return f"the culprits do not explain the failure of {named}"


def on_trial(problem: Problem, trial: int) -> Problem:
    """As if that input set were the first to fail."""
    evidence = problem.evidence
    outputs = [replace(own.result, trial=trial) for own in evidence.compared[trial]]
    evidence = replace(evidence, result=replace(evidence.result, outputs=outputs))
    return problem_of(problem.plan, evidence, False, problem.data_set, problem.steps)


def unexplained(experiments: Experiments, findings: Findings, culprits: Sequence[Finding]) -> list[Unexplained]:
    """The failing outputs that no culprit reaches, or that still fail once the test model is mended."""
    problem = findings.problem
    if not findings.found or problem.evidence.ran.batch.step or problem.evidence.result.failing_run:
        return []
    reached = {name for finding in culprits for name in outputs_after(findings, finding)}
    mended, left = _mended(experiments, findings, culprits), []
    for trial, failing in _failing(problem):
        still = _failing_when_mended(experiments, on_trial(problem, trial), mended) if mended else []
        if names := [name for name in failing if name not in reached or name in still]:
            left.append(Unexplained(trial, names))
    if problem.data_set and (samples := problem.data_set.result.samples):
        failed = (own.name for own in samples.outputs if not own.passed and own.name in problem.whole.expected)
        if names := [name for name in failed if name not in reached]:
            left.append(Unexplained(None, names))
    return left


def _failing(problem: Problem) -> Iterator[tuple[int, list[str]]]:
    for trial, compared in enumerate(problem.evidence.compared):
        names = [own.result.name for own in compared if not own.is_sound and own.result.name in problem.whole.expected]
        if names:
            yield trial, names


def _mended(experiments: Experiments, findings: Findings, culprits: Sequence[Finding]) -> Build | None:
    """The test model with the reference's nodes in the place of the culprits, if those are all where the two differ."""
    recording, whole = findings.recording, findings.problem.whole
    if recording is None or recording.is_converted or recording.recorder is not findings.problem.other:
        return None
    if not all(own.models_differ and not own.observation.failure for own in culprits):
        return None
    blamed = {name for finding in culprits for name in _top_level_names(finding)}
    units = [
        unit
        for unit in recording.units
        if any(node.name in blamed for node in recording.nodes_of([unit]))
        or any(recording.trusted.nodes[at].name in blamed for at in unit.trusted)
    ]
    experiments.budget.announce("running the mended test model on the other input sets")
    proto = Mixer(recording, recording.units, ()).with_floats(units)
    return Build(experiments.files.write(proto, whole.suspect.model()), {})


def _failing_when_mended(experiments: Experiments, problem: Problem, mended: Build) -> list[str]:
    assert problem.other
    outcome = experiments.run(problem.other, mended.model(), [problem.whole.suspect.inputs])
    return [result.name for result in experiments.judge(problem.whole, outcome).loose if not result.passed]


def _top_level_names(finding: Finding) -> set[str]:
    """A culprit inside a body is known by the node around it."""
    return set(finding.inside[:1]) or {node.name for site in finding.sites for node in site}


def outputs_after(findings: Findings, finding: Finding) -> set[str]:
    """The model's outputs that a culprit can spoil. Where that is not known, all of them."""
    recording, outputs = findings.recording, set(findings.problem.whole.expected)
    if recording is None or finding is findings.overall:
        return outputs
    blamed, reached = _top_level_names(finding), set[str]()
    for cutter in {recording.trusted, recording.suspect}:  # some culprits go by the trusted model's names
        made = [name for node in cutter.nodes if node.name in blamed for name in node.output]
        reached |= Index(cutter.model.graph).downstream(made, through_shapes=True)
    return outputs & reached if reached else outputs
