"""The steps of a diagnosis, in order."""

from __future__ import annotations

import contextlib
import signal
import time
from collections.abc import Callable
from pathlib import Path

from checkmodel.checking.checker import Evidence, excerpt_of
from checkmodel.diagnose.experiments.runs import Experiments, OutOfTime
from checkmodel.diagnose.findings import Findings, whole_failure
from checkmodel.diagnose.problem import problem_of, reference_is_suspect
from checkmodel.diagnose.reproducer.writer import write_reproducer
from checkmodel.diagnose.steps import (
    error_path,
    flags,
    half_model,
    nodes,
    passes,
    precision,
    repeatability,
    values,
    whole_model,
    wiring,
    workaround,
)
from checkmodel.execution.runner import Runner
from checkmodel.values.errors import UsageError, describe_error, describe_os_error
from checkmodel.values.results import Diagnosis
from checkmodel.values.text import round_up

STEPS: tuple[Callable[[Experiments, Findings], None], ...] = (
    repeatability.run_again,
    wiring.inspect,
    whole_model.judge,
    values.record,
    half_model.find_overflow,
    precision.rank_nodes,
    nodes.reduce,
    flags.search,
    passes.search,
    workaround.search,
    error_path.follow,
    repeatability.name_the_kind,
)
_GRACE_SECONDS = 10  # to check the reproducers of a diagnosis that was cut short


def diagnose(evidence: Evidence, runner: Runner, scratch: Path) -> Diagnosis:
    if (plan := evidence.plan) is None:
        return Diagnosis(notes=["it failed before the check had any inputs, so there is nothing to run again"])
    if evidence.no_diagnosis:
        return Diagnosis(notes=[evidence.no_diagnosis])
    started = time.monotonic()
    notes = []
    if plan.feed.samples:
        if isinstance(excerpt := _excerpt(evidence, runner, scratch, plan.case.budget), str):
            return Diagnosis(notes=[excerpt])
        assert excerpt.plan
        evidence, plan = excerpt, excerpt.plan
        notes.append(f"the sample that was examined is {plan.feed.names[evidence.result.failing_trial or 0]}")
    experiments = Experiments(plan, runner, scratch / "diagnosis", evidence.result.failing_run + 1)
    problem = problem_of(plan, evidence, reference_is_suspect(evidence))
    findings = Findings(problem, whole_failure(experiments, problem))
    may_finish = _take_steps(experiments, findings)
    if may_finish and plan.case.reproducer:
        experiments.allow_at_least(_GRACE_SECONDS)
        with contextlib.suppress(KeyboardInterrupt):
            _write_reproducers(experiments, findings, plan.case.reproducer)
    experiments.announce("")
    return Diagnosis(
        culprits=[finding.culprit() for finding in findings.culprits],
        workaround=findings.workaround,
        keep_on_cpu=findings.keep_on_cpu,
        keep_in_float=findings.keep_in_float,
        justified_atol=_justified_atol(findings),
        node_errors=findings.node_errors,
        notes=notes + findings.notes,
        runs=experiments.runs,
        seconds=round(time.monotonic() - started, 3),
    )


def _excerpt(evidence: Evidence, runner: Runner, scratch: Path, budget: float) -> Evidence | str:
    """Or why there is none. As after any step, the check's verdict stands."""
    runner = runner.quiet()
    runner.deadline = time.monotonic() + budget
    try:
        excerpt = excerpt_of(evidence, runner, scratch / "excerpt")
    except (KeyboardInterrupt, OSError, UsageError) as error:
        return f"it stopped: {describe_error(error)}"
    if time.monotonic() >= runner.deadline:
        return f"the budget of {budget:g} s ran out; --budget raises it"
    if excerpt.result.status != evidence.result.status:
        return "the worst samples do not fail in that way when they are run alone, so nothing was reduced"
    return excerpt


def _take_steps(experiments: Experiments, findings: Findings) -> bool:
    """False if the process was told to end. However the steps end, the check's verdict stands."""
    try:
        for step in STEPS:
            if not findings.is_complete:
                step(experiments, findings)
    except OutOfTime:
        findings.notes.append(f"the budget of {experiments.budget:g} s ran out; --budget raises it")
    except KeyboardInterrupt as interrupt:
        findings.notes.append("it was interrupted")
        return bool(getattr(interrupt, "signal", signal.SIGINT) == signal.SIGINT)
    except OSError as error:
        findings.notes.append(f"it stopped: {describe_os_error(error)}")
    except (Exception, SystemExit) as error:
        findings.notes.append(f"it stopped at a bug in checkmodel or a plug-in: {type(error).__name__}: {error}")
    return True


def _justified_atol(findings: Findings) -> float | None:
    judgements = [finding.judgement for finding in findings.culprits]
    if any(judgement.kind != "rounding" for judgement in judgements):
        return None
    evidence = findings.problem.evidence
    together = evidence.whole.samples if evidence.whole is not None else None
    needed = [output.tightest_atol or 0 for output in (together or evidence.result).outputs]
    return round_up(max(needed + [judgement.justified_atol or 0 for judgement in judgements]))


def _write_reproducers(experiments: Experiments, findings: Findings, root: Path) -> None:
    for number, finding in enumerate(findings.culprits, 1):
        try:
            finding.reproducer = write_reproducer(experiments, findings.problem, finding, root)
            cause = "it did not fail the same way when it was checked"
        except OutOfTime:
            cause = "the budget ran out before it could be checked"
        except (OSError, ImportError) as error:
            cause = describe_os_error(error) if isinstance(error, OSError) else "that needs onnx 1.13 or later"
        if finding.reproducer is None:
            findings.notes.append(f"culprit {number} has no reproducer: {cause}")
