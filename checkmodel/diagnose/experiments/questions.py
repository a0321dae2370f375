"""Experiments that run nothing: asking a compiler about a candidate."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from checkmodel.backends.api import Backend, Job
from checkmodel.backends.traces import Snapshot, Trace
from checkmodel.diagnose.experiments.candidates import Build, Candidate
from checkmodel.diagnose.experiments.runs import Experiments
from checkmodel.graph.model import Model
from checkmodel.values.errors import UsageError
from checkmodel.values.results import Accelerator


class Unanswered(Exception):
    """A backend failed when it was asked about a candidate, such as for its passes."""


def ask(experiments: Experiments, backend: Backend, build: Build, question: Callable[[Backend, Job], Any]) -> Any:
    try:
        outcome = experiments.plan.runner.ask(experiments.request(backend, build.model()), build.inputs, question)
    except UsageError as error:
        raise Unanswered(str(error)) from None
    experiments.budget.require_time()
    if outcome.failure:
        raise Unanswered(outcome.failure.message.partition("\n")[0])
    return outcome.answer


def passes_of(experiments: Experiments, backend: Backend, candidate: Candidate) -> list[str]:
    return list(ask(experiments, backend, candidate.suspect, lambda own, job: list(map(str, own.list_passes(job)))))


def trace_of(experiments: Experiments, backend: Backend, candidate: Candidate) -> Trace | None:
    def question(own: Backend, job: Job) -> Trace | None:
        found = own.trace(job, experiments.files.new_folder())
        return found and Trace([Snapshot(*snapshot) for snapshot in found.snapshots], found.failed_in)

    trace: Trace | None = ask(experiments, backend, candidate.suspect, question)
    return trace


def placement_of(experiments: Experiments, backend: Backend, model: Model) -> Accelerator | None:
    return experiments.plan.runner.describe(experiments.request(backend, model)).accelerator
