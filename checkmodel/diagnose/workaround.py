"""Flags to add to those that were asked for, with which the whole check passes."""

from __future__ import annotations

import contextlib
import shlex
from collections.abc import Iterator

from checkmodel.backends.api import Backend
from checkmodel.diagnose.experiments.observations import mismatches
from checkmodel.diagnose.experiments.questions import Unanswered
from checkmodel.diagnose.experiments.rechecks import passes_all_steps, passes_on_all_samples, recheck
from checkmodel.diagnose.experiments.runs import Experiments
from checkmodel.diagnose.findings import Findings
from checkmodel.diagnose.narrow import device_flags
from checkmodel.diagnose.passes.cures import CureSearch
from checkmodel.diagnose.problem import Problem
from checkmodel.values.case import Flags


def find_workaround(experiments: Experiments, findings: Findings) -> None:
    problem = findings.problem
    if problem.swapped:
        return
    for added in filter(None, _proposals(experiments, findings)):
        experiments.budget.announce("verifying a workaround")
        backend = experiments.variant(problem.suspect, problem.suspect.given_flags + added)
        if backend and _check_passes(experiments, problem, backend):
            findings.workaround = shlex.join(added)
            return
    _exempt_the_culprits(experiments, findings)


def _exempt_the_culprits(experiments: Experiments, findings: Findings) -> None:
    """From 8 bits, or else from the device."""
    problem = findings.problem
    device, placed = problem.suspect.describe_device(), problem.outcome.accelerator
    on_device = set(placed.nodes_on) if placed else set()
    nodes = [node for finding in findings.found for site in finding.sites for node in site if node.name in on_device]
    for how, chosen, names in (
        (device_flags.unquantised, device_flags.quantised_among(problem, nodes), findings.keep_in_float),
        (device_flags.on_the_cpu, nodes, findings.keep_on_cpu),
    ):
        backend = device_flags.treating(experiments, problem.suspect, how, chosen) if chosen else None
        if device and backend and _check_passes(experiments, problem, backend):
            names[:] = [node.name for node in chosen]
            findings.workaround = device_flags.lasting_flags(problem.plan, device, how, chosen)
            return


def _proposals(experiments: Experiments, findings: Findings) -> Iterator[Flags]:
    """The least drastic first."""
    suspect, culprits = findings.problem.suspect, findings.culprits
    if passes := list(dict.fromkeys(name for finding in culprits for name in finding.best_cure)):
        yield tuple(suspect.flags_to_disable(passes))
        # At the level that was asked for, a later pass may commit the same fault.
        with contextlib.suppress(Unanswered):
            whole = findings.problem.whole
            for cure in (
                () if suspect.has_builds else CureSearch(experiments, whole, suspect, mismatches).find(passes, 1)
            ):
                yield tuple(suspect.flags_to_disable(cure))
        every = dict.fromkeys(name for finding in culprits for cure in finding.cures or () for name in cure)
        yield tuple(suspect.flags_to_disable(list(every)))
    yield tuple(dict.fromkeys(flag for finding in culprits for flag in finding.guilt.opposites))
    levels = [suspect.levels.index(finding.guilt.level) for finding in culprits if finding.guilt.level]
    yield suspect.levels[: min(levels, default=0)][-1:]


def _check_passes(experiments: Experiments, problem: Problem, backend: Backend) -> bool:
    plan = problem.plan.with_test_backend(backend)
    if not passes_all_steps(experiments, problem, plan):
        return False
    if problem.whole.suspect.step:
        return True
    if problem.samples:
        return passes_on_all_samples(experiments, problem, plan)
    rules = problem.whole.rules
    is_settled = not problem.narrow_device and all(
        name in rules.rounding or rules.rule(name) == "given" for name in problem.whole.expected
    )
    if is_settled and len(problem.evidence.ran.batch.trials) == 1 and backend.describe_device() is None:
        seen = experiments.observe(problem.whole, backend)  # the search for flags or cures has often run it
        return not seen.failure and not seen.mismatches
    return recheck(experiments, problem, plan, problem.recorded_trials).result.passed
