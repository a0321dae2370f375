"""A diagnosis: its triage, the way that it then takes, and its reproducers."""

from __future__ import annotations

import contextlib
import signal
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from checkmodel.checking.checker import Checked
from checkmodel.checking.loop import Evidence
from checkmodel.checking.plan.plan import Plan
from checkmodel.checking.sources.samples import SampleSource
from checkmodel.checking.sources.steps import StepSource
from checkmodel.diagnose.experiments.budget import Budget, OutOfTime
from checkmodel.diagnose.experiments.rechecks import excerpt_of
from checkmodel.diagnose.experiments.runs import Experiments
from checkmodel.diagnose.findings import Finding, Findings, Way, whole_failure
from checkmodel.diagnose.problem import problem_of, reference_is_suspect
from checkmodel.diagnose.reproducer.privacy import with_drawn_values
from checkmodel.diagnose.reproducer.writer import write_reproducer
from checkmodel.diagnose.single_step import Narrowed, StepSearch, is_of_a_step
from checkmodel.diagnose.triage import triage
from checkmodel.diagnose.unexplained import note_on, on_trial, title_of, unexplained
from checkmodel.diagnose.ways import build_failure, drift, narrow_format, unsteady, wrong_code, wrong_reference
from checkmodel.values.errors import UsageError, describe_error, describe_os_error
from checkmodel.values.results import Diagnosis
from checkmodel.values.text import listing, round_up

# A way ends the diagnosis, or hands it on to another.
WAYS: dict[Way, Callable[[Experiments, Findings], Way | None]] = {
    "unsteady": unsteady.follow,
    "build-failure": build_failure.follow,
    "wrong-reference": wrong_reference.follow,
    "narrow-format": narrow_format.follow,
    "wrong-code": wrong_code.follow,
    "drift": drift.follow,
}
STOPPED = "it stopped: "  # starts the note of a diagnosis that, say, a full disk has cut short
_GRACE_SECONDS = 10  # to check the reproducers of a diagnosis that was cut short
_MOST_ROUNDS = 3


class _Round(NamedTuple):
    """The work on one input set."""

    experiments: Experiments
    findings: Findings


def diagnose(checked: Checked, scratch: Path, is_public: bool = False) -> Diagnosis:
    """`is_public` says that checkmodel drew the model and its inputs, so that a reproducer may hold them."""
    _, plan, evidence, no_diagnosis = checked
    if plan is None or evidence is None:
        return Diagnosis(notes=["it failed before the check had any inputs, so there is nothing to run again"])
    if no_diagnosis:
        return Diagnosis(notes=[no_diagnosis])
    started, budget, whole = time.monotonic(), Budget(plan.runner, plan.case.budget), evidence
    evidence, so_far = _narrowed(plan, whole, budget)
    if evidence is None:
        budget.announce("")
        return replace(so_far, runs=budget.runs, seconds=round(time.monotonic() - started, 3))
    data_set = whole if isinstance(whole.source, SampleSource) else None
    problem = problem_of(plan, evidence, reference_is_suspect(evidence), data_set, whole if whole.step else None)
    experiments = Experiments(problem, budget, scratch / "diagnosis")
    findings = Findings(problem, whole_failure(experiments, problem))
    rounds = [_Round(experiments, findings)]
    may_finish = _guarded(budget, findings.notes, lambda: _investigate(rounds, scratch))
    for own in (own for own in rounds if own.findings.is_unsteady):
        unsteady.name_the_kind(own.experiments, own.findings, may_finish)
    if may_finish and plan.case.reproducer:
        with contextlib.suppress(KeyboardInterrupt):
            _write_reproducers(rounds, plan.case.reproducer, is_public)
    budget.announce("")
    return replace(
        so_far,
        culprits=[finding.culprit() for own in rounds for finding in own.findings.culprits],
        workaround=findings.workaround,
        keep_on_cpu=findings.keep_on_cpu,
        keep_in_float=findings.keep_in_float,
        justified_atol=_justified_atol(findings) if len(rounds) == 1 else None,
        node_errors=findings.node_errors,
        notes=so_far.notes + findings.notes,
        runs=budget.runs,
        seconds=round(time.monotonic() - started, 3),
    )


def _narrowed(plan: Plan, whole: Evidence, budget: Budget) -> Narrowed:
    """To a check of a few input sets. Whatever happens here, the check's verdict stands."""
    try:
        if isinstance(whole.source, SampleSource):
            return _excerpt(plan, whole.source, whole, budget)
        if is_of_a_step(whole):
            return StepSearch(plan, whole, budget).run()
    except OutOfTime:
        return Narrowed(None, Diagnosis(notes=[_out_of_time(budget)]))
    except (KeyboardInterrupt, OSError, UsageError) as error:
        return Narrowed(None, Diagnosis(notes=[f"{STOPPED}{describe_error(error)}"]))
    sets = whole.source.sets if isinstance(whole.source, StepSource) else None
    return Narrowed(replace(whole, source=sets or whole.source), Diagnosis())


def _excerpt(plan: Plan, samples: SampleSource, whole: Evidence, budget: Budget) -> Narrowed:
    excerpt = excerpt_of(replace(plan, runner=budget.runner), samples, whole)
    budget.require_time()
    if excerpt.result.status != whole.result.status:
        cause = "the worst samples do not fail in that way when they are run alone, so nothing was reduced"
        return Narrowed(None, Diagnosis(notes=[cause]))
    examined = excerpt.ran.batch.trials[excerpt.result.failing_trial or 0]
    return Narrowed(excerpt, Diagnosis(notes=[f"the sample that was examined is {examined.name}"]))


def _out_of_time(budget: Budget) -> str:
    return f"the budget of {budget.seconds:g} s ran out; --budget raises it"


def _take_the_ways(experiments: Experiments, findings: Findings) -> None:
    way = triage(experiments, findings)
    while way:
        way = WAYS[way](experiments, findings)


def _investigate(rounds: list[_Round], scratch: Path) -> None:
    """Adds a round for each later input set on which further culprits are found."""
    experiments, first = rounds[0]
    _take_the_ways(experiments, first)
    budget, culprits, examined = experiments.budget, list(first.found), {first.problem.trial}
    left = unexplained(experiments, first, culprits)
    try:
        while len(examined) < _MOST_ROUNDS and not budget.is_half_spent:
            if (trial := next((own.trial for own in left if own.trial not in examined), None)) is None:
                break
            examined.add(trial)
            problem = on_trial(first.problem, trial)
            later = Experiments(problem, budget, scratch / f"diagnosis-{trial}")
            findings = Findings(problem, whole_failure(later, problem))
            _take_the_ways(later, findings)
            if findings.keep_only_those_beside(culprits):
                rounds.append(_Round(later, findings))
                culprits += findings.found
                names = listing(node.name for finding in findings.found for node in finding.nodes)
                first.notes.append(f"the fault at {names} was found with {title_of(problem, trial)}")
                left = []  # in case the budget ends before it is known anew
                left = unexplained(experiments, first, culprits)
    finally:
        first.notes += [note_on(first.problem, left)] if left else []


def _guarded(budget: Budget, notes: list[str], work: Callable[[], None]) -> bool:
    """False if the process was told to end. However this ends, the check's verdict stands."""
    try:
        work()
    except OutOfTime:
        notes.append(_out_of_time(budget))
    except KeyboardInterrupt as interrupt:
        notes.append("it was interrupted")
        return bool(getattr(interrupt, "signal", signal.SIGINT) == signal.SIGINT)
    except OSError as error:
        notes.append(f"{STOPPED}{describe_os_error(error)}")
    except (Exception, SystemExit) as error:
        notes.append(f"it stopped at a bug in checkmodel or a plug-in: {type(error).__name__}: {error}")
    return True


def _justified_atol(findings: Findings) -> float | None:
    judgements = [finding.judgement for finding in findings.culprits]
    if any(judgement.kind != "rounding" for judgement in judgements):
        return None
    problem = findings.problem
    result = (problem.data_set or problem.steps or problem.evidence).result
    needed = [output.tightest_atol or 0 for output in (result.samples or result).outputs]
    needed += result.passing_atol.values() if problem.steps else ()
    return round_up(max(needed + [judgement.justified_atol or 0 for judgement in judgements]))


def _write_reproducers(rounds: list[_Round], root: Path, is_public: bool) -> None:
    notes = rounds[0].findings.notes
    culprits = [(*own, finding) for own in rounds for finding in own.findings.culprits]
    for number, (experiments, findings, finding) in enumerate(culprits, 1):
        try:
            _write_least_private(experiments, findings, finding, root, is_public)
            cause = "it did not fail the same way when it was checked"
        except OutOfTime:
            cause = "the budget ran out before it could be checked"
        except (OSError, ImportError) as error:
            cause = describe_os_error(error) if isinstance(error, OSError) else "that needs onnx 1.13 or later"
        if finding.reproducer is None:
            notes.append(f"culprit {number} has no reproducer: {cause}")
        elif finding.private_data:
            notes.append(f"{finding.reproducer} holds private data: {'; '.join(finding.private_data)}")


def _write_least_private(
    experiments: Experiments, findings: Findings, finding: Finding, root: Path, is_public: bool
) -> None:
    experiments.budget.allow_at_least(_GRACE_SECONDS)
    for shown in [finding] if is_public else with_drawn_values(experiments, findings, finding):
        experiments.budget.allow_at_least(_GRACE_SECONDS)
        if folder := write_reproducer(experiments, findings.problem, shown, root):
            finding.reproducer, finding.private_data = folder, shown.private_data
            return
