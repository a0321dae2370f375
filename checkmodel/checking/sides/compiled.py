"""A side that a backend builds and runs."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace

from checkmodel.backends.api import Backend
from checkmodel.checking.plan.backends import summarise
from checkmodel.checking.plan.plan import Plan
from checkmodel.checking.plan.setup import Setup
from checkmodel.checking.sides.other_model import inputs_for_test, misfit, paired_outputs
from checkmodel.checking.sides.side import Side
from checkmodel.checking.trials import Batch, Trial
from checkmodel.execution import digests
from checkmodel.execution.requests import LaterRun, Outcome, Pace, Runs
from checkmodel.execution.session import BuildSession, Progress
from checkmodel.graph.model import Model
from checkmodel.system.background import Background
from checkmodel.tensors.tensor import Values
from checkmodel.values.results import Accelerator, Notice, SideSummary, fullest

_OTHER_INTERFACE = "the test model does not declare the shapes that the model takes, so no compiler is at fault"
_QUICK_TO_LOAD = 2**20  # bytes
_RUNS_OF_AN_ADDED_SET = 2  # in a timed check that did not ask for sets


class CompiledSide(Side):
    def __init__(self, plan: Plan, session: BuildSession, stays_loaded: bool = False) -> None:
        """With `stays_loaded`, the session has more checks to serve after this one."""
        super().__init__(session.request.side)
        self._plan, self._session, self._stays_loaded = plan, session, stays_loaded
        self._backend, self._is_test = session.request.backend, self.role == "test"
        self.device = device_to_use(self._backend)
        self.runs_beside_another = not plan.case.is_timed
        self._guards = session.possible(plan.case.guards)
        self._so_far = Outcome()
        self._loading: Background[Outcome] | None = None
        self._results: list[LaterRun] = []  # of the batch that is running
        self._placement: Accelerator | None = None

    def start_loading(self, after: Background[Outcome] | None = None) -> Background[Outcome] | None:
        """A reference's compiler waits, since the cache may hold its outputs."""
        files = self._session.request.model.files
        is_large = sum(path.stat().st_size for path in files) > _QUICK_TO_LOAD
        is_worth_it = self._is_test if self._backend.has_builds else is_large
        is_here = self._backend.far_machine is None  # only such sides compete for memory

        def load() -> Outcome:
            if after and is_here:
                after.join()
            return replace(self._session.load(self._guards), identity=self._session.identity())

        if is_worth_it and self.runs_beside_another and not self._stays_loaded:
            self._loading = Background(load)
        return self._loading if is_here else None

    def _loaded(self) -> Outcome:
        """What came of `start_loading`."""
        loading, self._loading = self._loading, None
        if loading and self._reuses_outputs:
            digests.of_model(self._plan.model, self._plan.cache)  # which the run needs, and need not wait for
        return loading.result() if loading else Outcome()

    def finished(self) -> Outcome:
        results = list(self._results)
        first = {result.trial: result.outputs for result in results if not result.run}
        outputs = [first[trial] for trial in itertools.takewhile(first.__contains__, itertools.count())]
        return Outcome(outputs, accelerator=self._placement, later=[result for result in results if result.run])

    def _note(self, results: list[LaterRun], placement: Accelerator | None) -> None:
        self._placement = placement
        self._results += results

    def _pace(self, sets: int, trials: Sequence[Trial] = ()) -> Pace | None:
        plan, case, has_added_sets = self._plan, self._plan.case, any(own.is_added for own in trials)
        most_runs = _RUNS_OF_AN_ADDED_SET if has_added_sets and not (case.thorough or case.trials) else None
        least_runs = {at: own.runs for at, own in enumerate(trials) if self._is_test}
        return Pace(self._note, case.is_timed or plan.draws_seeded_numbers, most_runs, least_runs) if sets > 1 else None

    def paired(self, expected: Values, outputs: Values) -> Values:
        return paired_outputs(self._plan, expected, outputs)

    def summary(self) -> SideSummary:
        return replace(summarise(self._backend, self._so_far, self._plan.cache), guards=self._guards)

    def notices(self) -> list[Notice]:
        return [*super().notices(), *device_review(self._backend, self._session.request.model, self._so_far)]

    def _try(self, sets: list[Values]) -> Outcome:
        if (loaded := self._loaded()).failure:
            return loaded
        # Without guards: a set on which they fail would be dropped as invalid, and the fault with it.
        runs = Runs(sets, keep_going=True, reuse_outputs=self._reuses_outputs, pace=self._pace(len(sets)))
        return self._session.run(runs, keep=not self._plan.draws_seeded_numbers, identify=True)

    def _run(self, batch: Batch, tried: Outcome | None) -> Outcome:
        plan, case = self._plan, self._plan.case
        keep = (self._stays_loaded or not batch.is_last) and not plan.draws_seeded_numbers
        inputs = inputs_for_test(plan, batch) if self._is_test else batch.inputs
        self._results = []
        loaded = self._loaded()
        if self._is_test and (failure := misfit(plan, inputs)):
            outcome, self.no_diagnosis = Outcome(failure=failure), _OTHER_INTERFACE
        elif loaded.failure:
            outcome = loaded
        elif tried and (tried.failure or not (case.is_timed or self._guards)):
            outcome = tried
            if not keep:
                self._session.unload()
        else:
            if tried and not self._stays_loaded:  # or this side alone would be timed warm
                self._session.unload()
            pace = None if batch.samples else self._pace(len(inputs), batch.trials)
            runs = Runs(inputs, False, self._reuses_outputs, case.warmup, case.n_iteration or 1, pace)
            if batch.step:
                runs = runs._replace(reuse_outputs=False, state=list(batch.step.chain.layout.state))
            self._session.progress = _counting(plan.runner.progress, batch, runs)
            outcome = self._run_guarded(runs, keep)
            outcome = replace(outcome, seconds=loaded.seconds + outcome.seconds)
        self._so_far = outcome if batch.is_first else _joined(self._so_far, outcome)
        return as_fault(plan, outcome) if self._is_test else outcome

    def _run_guarded(self, runs: Runs, keep: bool) -> Outcome:
        """Guards would spoil a timing, so there they get a run of their own."""
        if not (self._guards and self._plan.case.is_timed):
            return self._session.run(runs._replace(guards=self._guards), keep, identify=True)
        guarded = self._session.run(Runs(runs.inputs, guards=self._guards), identify=True)
        if guarded.failure:
            return guarded
        timed = self._session.run(runs, keep, identify=True)
        warnings, remarks = guarded.warnings + timed.warnings, guarded.remarks + timed.remarks
        return replace(timed, warnings=warnings, remarks=remarks, seconds=guarded.seconds + timed.seconds)

    @property
    def _reuses_outputs(self) -> bool:
        plan = self._plan
        is_worth_it = plan.outlives_check and not (self._is_test or self._stays_loaded)
        return is_worth_it and not plan.case.is_timed and not plan.random_nodes


def device_to_use(backend: Backend) -> str | None:
    """The name of the one that has to get a node."""
    device = backend.describe_device()
    return device.name if device and device.needs_work else None


def device_review(backend: Backend, model: Model, outcome: Outcome) -> list[Notice]:
    device, placed = backend.describe_device(), outcome.accelerator
    return list(device.review(placed, model)) if device and placed and not outcome.failure else []


def as_fault(setup: Setup, test: Outcome) -> Outcome:
    """A compiler that has just run this model supports it, whatever it says under other flags."""
    if test.failure and test.reading.meaning == "unsupported" and setup.is_same_compiler:
        return replace(test, failure=replace(test.failure, unsupported=False))
    return test


def _joined(earlier: Outcome, later: Outcome) -> Outcome:
    return replace(
        later,
        accelerator=fullest([earlier.accelerator, later.accelerator]),
        seconds=earlier.seconds + later.seconds,
        timing=earlier.timing or later.timing,
    )


def _counting(progress: Progress, batch: Batch, runs: Runs) -> Progress:
    begun = itertools.count()

    def count_samples(task: str, step: str) -> None:
        if step == "run":
            step = f"sample {min(batch.start + next(begun) // runs.of_each + 1, batch.samples):,} of {batch.samples:,}"
        elif step:
            step = f"{step}, after {batch.start:,} of {batch.samples:,} samples"
        progress(task, step)

    return count_samples if batch.samples else progress
