"""What every way may do: run candidates on other builds within the budget, and never the same one twice."""

from __future__ import annotations

import contextlib
from collections.abc import Hashable, Iterator
from dataclasses import replace
from pathlib import Path

from checkmodel.backends import registry
from checkmodel.backends.api import Backend, Machine
from checkmodel.backends.traces import Snapshot
from checkmodel.checking.sides.compiled import CompiledSide
from checkmodel.checking.steps.chains import Step
from checkmodel.checking.trials import Batch, Trial
from checkmodel.checking.yardstick.formats import only_simulates
from checkmodel.diagnose.experiments.budget import Budget
from checkmodel.diagnose.experiments.candidates import Candidate
from checkmodel.diagnose.experiments.files import CandidateFiles
from checkmodel.diagnose.experiments.judge import Judge
from checkmodel.diagnose.experiments.observations import Observation
from checkmodel.diagnose.problem import Problem
from checkmodel.execution.cache import Cache
from checkmodel.execution.requests import Outcome, Request, Runs, as_of_run
from checkmodel.graph.model import Model
from checkmodel.tensors.tensor import Values
from checkmodel.values.case import Flags
from checkmodel.values.errors import UsageError
from checkmodel.values.memory import Guards
from checkmodel.values.results import Failure


class Experiments:
    def __init__(self, problem: Problem, budget: Budget, folder: Path) -> None:
        self.plan, self.budget = replace(problem.plan, runner=budget.runner), budget
        self.files = CandidateFiles(folder)
        self.judge = Judge(self.plan, budget, problem.measured_parts)
        # Each input set is run this often through one loaded build, and its last outputs count.
        self.repeats = problem.evidence.result.failing_run + 1
        # In a search for wrong values, a part's memory fault would only hide them.
        self.guards = self.plan.case.guards if problem.outcome.failure else None
        self._timeout = self.plan.case.timeout
        self._cache = Cache(folder / "cache")  # candidates would crowd real builds out of the user's cache
        self._seen: dict[Hashable, Observation] = {}
        self._backends: dict[object, Backend | None] = {}

    def backend(
        self, name: str, flags: Flags, compiler: str | None = None, on: Machine | None = None
    ) -> Backend | None:
        """None if it is not installed, or refuses these flags."""
        if (key := (name, flags, compiler, on)) not in self._backends:
            self._backends[key] = registry.create_if_usable(name, flags, compiler, self.plan.test_model, on)
        return self._backends[key]

    def variant(self, like: Backend, flags: Flags) -> Backend | None:
        return like if flags == like.given_flags else self.backend(like.name, flags, like.compiler, like.far_machine)

    def unsimulated(self, backend: Backend) -> Backend | None:
        """Without the flags that make it simulate a device's number format. None if it always does."""
        if not only_simulates(backend):
            return backend
        found = self.variant(backend, ())
        if found is None or only_simulates(found):
            return None
        for flag in backend.flags_in_dialect(backend.given_flags):
            if (more := self.variant(backend, (*found.given_flags, *flag.words))) and not only_simulates(more):
                found = more
        return found

    def suited_to(self, model: Model, backend: Backend) -> Backend:
        """Without flags that fix the whole model's shapes, if this is a part. It has them in its types instead."""
        if self._is_whole(model) or not backend.shape_information:
            return backend
        kept = backend.flags_in_dialect(backend.given_flags).words(lambda flag: not flag.fixes_shapes)
        return self.variant(backend, kept) or backend

    @contextlib.contextmanager
    def calling_it_a_hang_after(self, seconds: float | None) -> Iterator[None]:
        before = self._timeout
        self._timeout = min(before, seconds or before)
        try:
            yield
        finally:
            self._timeout = before

    @contextlib.contextmanager
    def guarding(self, guards: Guards) -> Iterator[None]:
        before, self.guards = self.guards, guards
        try:
            yield
        finally:
            self.guards = before

    def request(self, backend: Backend, model: Model, timeout: float | None = None) -> Request:
        self.budget.require_time()
        like = self.plan.request("test")
        return replace(
            like,
            backend=self.suited_to(model, backend),
            model=model,
            timeout=min(timeout or self._timeout, like.timeout),
            caches=like.caches._replace(builds=like.caches.main if self._is_whole(model) else self._cache),
        )

    def run(
        self,
        backend: Backend,
        model: Model,
        inputs: list[Values],
        timeout: float | None = None,
        resume: Snapshot | None = None,
        only_for_values: bool = False,
    ) -> Outcome:
        request = replace(self.request(backend, model, timeout), resume=resume)
        self.budget.count_run()
        runs = Runs(inputs, timed=self.repeats, guards=None if only_for_values else self.guards)
        try:
            outcome = self.plan.runner.run(request, runs)
        except UsageError as error:  # flags that make no sense apart, or for this part
            return Outcome(failure=Failure("test", "compile", "error", str(error), unsupported=True))
        self.budget.require_own_timeout(outcome.failure)
        return as_of_run(outcome, self.repeats)

    def observe(self, candidate: Candidate, backend: Backend, resume: Snapshot | None = None) -> Observation:
        """What the suspect's form of the candidate does on this backend, or what that makes of some IR of it."""
        if (key := _key(candidate, backend, resume)) not in self._seen:
            build = candidate.suspect
            if build.step:
                outcome = self._run_up_to(build.step, backend)
            else:
                outcome = self.run(backend, build.model(), [build.inputs], resume=resume)
            self._seen[key] = self.judge(candidate, outcome)
        return self._seen[key]

    def _run_up_to(self, last: Step, backend: Backend) -> Outcome:
        self.budget.count_run()
        chain, plan = last.chain, self.plan.with_test_backend(backend)
        with plan.runner.open(self.request(backend, plan.test_model)) as session:
            side = CompiledSide(plan, session)
            for step in (Step(chain, run) for run in range(last.run + 1)):
                trial = Trial(chain.course.name, step.inputs(chain.start, plan.signature), step=step)
                if (outcome := side.run(Batch([trial], is_followed=step != last))).failure:
                    break
        self.budget.require_own_timeout(outcome.failure)
        return outcome

    def remember(self, candidate: Candidate, backend: Backend, outcome: Outcome) -> Observation:
        observation = self._seen[_key(candidate, backend)] = self.judge(candidate, outcome)
        return observation

    def _is_whole(self, model: Model) -> bool:
        return model is self.plan.model or model is self.plan.test_model


def _key(candidate: Candidate, backend: Backend, resume: Snapshot | None = None) -> Hashable:
    return candidate.key, repr(backend.settings()), resume and resume.digest
