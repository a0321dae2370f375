"""The steps of a diagnosis, in order."""

from __future__ import annotations

import contextlib
import signal
import time
from dataclasses import replace
from pathlib import Path

from checkmodel.checking.check import Evidence
from checkmodel.diagnose import node_errors, symptoms
from checkmodel.diagnose.experiments import Lab, OutOfTime
from checkmodel.diagnose.findings import Finding
from checkmodel.diagnose.kinds import Kind, classify
from checkmodel.diagnose.problem import Inquiry
from checkmodel.diagnose.reduce.culprits import Hunt, symptom_of
from checkmodel.diagnose.reduce.recording import Specimen
from checkmodel.diagnose.reduce.trivial import failing_idle_model
from checkmodel.diagnose.reproducer import write_reproducer
from checkmodel.diagnose.steps import precision
from checkmodel.diagnose.steps.flags import Guilt, find_flags, find_workaround
from checkmodel.execution.runner import Runner
from checkmodel.graph import walk
from checkmodel.graph.names import named_copy
from checkmodel.values.errors import describe_os_error
from checkmodel.values.results import Diagnosis
from checkmodel.values.text import round_up

_GRACE_SECONDS = 10  # to check the reproducers of a diagnosis that was cut short


def diagnose(evidence: Evidence, runner: Runner, scratch: Path) -> Diagnosis:
    if evidence.plan is None:
        return Diagnosis(notes=["the model did not compile, and an .mlir model cannot be reduced"])
    started = time.monotonic()
    lab = Lab(evidence.plan, runner, scratch / "diagnosis")
    inquiry = Inquiry(lab, evidence)
    findings, finish = inquiry.findings, True
    try:
        _investigate(inquiry)
    except OutOfTime:
        findings.notes.append(f"the budget of {lab.plan.case.budget:g} s ran out; --budget raises it")
    except KeyboardInterrupt as interrupt:
        findings.notes.append("it was interrupted")
        finish = getattr(interrupt, "signal", signal.SIGINT) == signal.SIGINT
    except OSError as error:  # a diagnosis never changes the check's verdict
        findings.notes.append(f"it stopped: {describe_os_error(error)}")
    except Exception as error:
        findings.notes.append(f"it stopped at a bug in checkmodel: {type(error).__name__}: {error}")
    found = findings.found or [inquiry.overall]
    lab.deadline = max(lab.deadline, time.monotonic() + _GRACE_SECONDS)
    if finish and lab.plan.case.reproducer:
        _write_reproducers(inquiry, found, lab.plan.case.reproducer)
    lab.step("")
    rounding = [finding.kind.justified_atol or 0 for finding in found if finding.kind.name == "rounding"]
    needed = [output.tightest_atol or 0 for output in evidence.result.outputs]
    return Diagnosis(
        culprits=[finding.culprit() for finding in found],
        workaround=findings.workaround,
        keep_on_cpu=findings.keep_on_cpu,
        justified_atol=round_up(max(rounding + needed)) if len(rounding) == len(found) else None,
        node_errors=findings.node_errors,
        notes=findings.notes,
        runs=lab.runs,
        seconds=round(time.monotonic() - started, 3),
    )


def _investigate(inquiry: Inquiry) -> None:
    lab, seen = inquiry.lab, inquiry.overall.observation
    if not seen.failure and not inquiry.suspect.wants_accelerator and lab.backend("reference", ()):
        lab.processes.warm_up("checkmodel.backends.reference.loader")
    if _is_nondeterministic(inquiry):
        return
    _judge_whole_model(inquiry)
    overall = inquiry.overall
    symptom = symptom_of(overall.observation)
    # Flags are judged as the check judged them; nodes by whether they deviate at all.
    flag_symptom = symptom if overall.observation.failure else symptoms.mismatches
    overall.guilt = find_flags(lab, inquiry.whole, inquiry.suspect, inquiry.other, flag_symptom)
    if overall.kind.name == "rounding":
        overall.minimal = True
        return
    if (specimen := inquiry.specimen()) is None:
        _find_workaround(inquiry)
    elif narrow := precision.narrower_format(inquiry, specimen):
        precision.rank(inquiry, specimen, narrow)
    else:
        _reduce(inquiry, specimen)


def _is_nondeterministic(inquiry: Inquiry) -> bool:
    """Whether the suspect disagrees with itself. A hang is not waited for twice."""
    first = inquiry.overall.observation
    if first.failure and first.failure.symptom == "timeout":
        return False
    inquiry.lab.step("running it again")
    again = inquiry.lab.run(inquiry.suspect, inquiry.whole.suspect.model(), [inquiry.whole.suspect.inputs])
    if first.failure:
        steady = inquiry.lab.judge(inquiry.whole, again).signature == first.signature
    else:
        itself = inquiry.lab.judge(replace(inquiry.whole, expected=first.outputs), again)
        steady = not itself.failure and not itself.mismatches and inquiry.lab.judge(inquiry.whole, again).mismatches
    if not steady or (inquiry.plan.is_random and not first.failure):
        outline = inquiry.whole.suspect.model().outline
        nodes = [] if outline is None else walk.unseeded_random_nodes(named_copy(outline))
        cause = (
            "it has random operators without a seed; add --pin-random"
            if nodes
            else "two runs of one build on the same inputs disagree"
        )
        inquiry.overall.kind, inquiry.overall.nodes = Kind("nondeterministic", cause), nodes
        inquiry.overall.guilt, inquiry.overall.minimal = Guilt(inquiry.suspect, None, []), bool(nodes)
    return inquiry.overall.kind.name == "nondeterministic"


def _judge_whole_model(inquiry: Inquiry) -> None:
    """Reducing mere rounding blames many innocent nodes, slowly. A large error is classified once it is small."""
    seen, other = inquiry.overall.observation, inquiry.other
    if seen.failure or inquiry.suspect.wants_accelerator or inquiry.plan.model.outline is None:
        return
    optimised = other is None or other.given_flags != other.levels[:1]
    if seen.deviates and not optimised:
        return
    inquiry.overall.kind = kind = classify(inquiry.lab, inquiry.whole, seen)
    if kind.name == "reference-wrong" and other and inquiry.plan.test_model is inquiry.plan.model:
        inquiry.take_sides(swapped=True)
        inquiry.overall.kind = kind


def _reduce(inquiry: Inquiry, specimen: Specimen) -> None:
    lab, overall = inquiry.lab, inquiry.overall
    failure = overall.observation.failure
    if failure and failure.symptom == "timeout":
        # Each candidate that hangs costs a whole deadline, so judge by how long the sound side took.
        lab.timeout = min(lab.timeout, 2 + 10 * specimen.recording_seconds)
    symptom = symptom_of(overall.observation)
    idle = failing_idle_model(lab, specimen, overall.guilt.backend, symptom) if failure else None
    hunt = Hunt(lab, inquiry.findings, inquiry.suspect, specimen.recorder)
    found = [] if idle else hunt.run(specimen, symptom, overall.guilt)
    lab.timeout = inquiry.plan.case.timeout
    if idle:
        overall.piece, overall.observation, overall.minimal = idle, lab.observe(idle, overall.guilt.backend), True
        inquiry.findings.notes.append("no node is guilty: a trivial model with the same opsets fails the same way")
    elif not found:
        inquiry.findings.notes.append("no nodes are named: no part of the graph fails the way that the whole does")
        if not overall.kind.evidence:
            overall.kind = classify(lab, inquiry.whole, overall.observation)
    if inquiry.swapped and not failure:
        for finding in found:
            finding.kind = overall.kind
    _find_workaround(inquiry)
    if found and not failure:
        made = {name for finding in found for node in finding.nodes for name in node.output}
        inner = made - {name for finding in found for name in finding.piece.expected}
        accumulated = node_errors.accumulated_errors(lab, specimen, specimen.units, found[0].guilt.backend, inner)
        inquiry.findings.node_errors = node_errors.node_errors(specimen, specimen.units, {}, accumulated)


def _find_workaround(inquiry: Inquiry) -> None:
    if inquiry.swapped:
        return
    found = inquiry.findings.found or [inquiry.overall]
    passes = list(dict.fromkeys(name for finding in found for name in finding.passes))
    guilt = [finding.guilt for finding in found]
    inquiry.findings.workaround = find_workaround(
        inquiry.lab, inquiry.whole, inquiry.suspect, guilt, passes, inquiry.check_passes
    )


def _write_reproducers(inquiry: Inquiry, found: list[Finding], root: Path) -> None:
    other = inquiry.other if inquiry.other_ran or not inquiry.swapped else inquiry.plan.sides.test
    with contextlib.suppress(KeyboardInterrupt):
        for number, finding in enumerate(found, 1):
            try:
                finding.reproducer = write_reproducer(inquiry.lab, finding, other, inquiry.swapped, root)
                cause = "it did not fail the same way when it was checked"
            except (OSError, ImportError) as error:
                cause = describe_os_error(error) if isinstance(error, OSError) else "that needs onnx 1.13 or later"
            if finding.reproducer is None:
                inquiry.findings.notes.append(f"culprit {number} has no reproducer: {cause}")
