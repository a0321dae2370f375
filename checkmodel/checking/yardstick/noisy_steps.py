"""The rounding of a step. Each noisy run gets back its own state, so the allowance follows that through the steps."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from checkmodel.backends.api import Backend
from checkmodel.checking.evaluators import evaluators, first_line, request_for
from checkmodel.checking.plan.placements import placements
from checkmodel.checking.plan.plan import Plan
from checkmodel.checking.steps.chains import Chain, Step
from checkmodel.checking.trials import Ran
from checkmodel.checking.yardstick.noisy_runs import Noise, Unmeasurable, by_strength, noises_for
from checkmodel.checking.yardstick.rounding import Measurement, NoisyModel
from checkmodel.execution.requests import Runs
from checkmodel.execution.session import BuildSession
from checkmodel.graph.rewrite.noise_nodes import noise_inputs
from checkmodel.system.cleanup import scratch_folder
from checkmodel.tensors.growing import kept_of
from checkmodel.tensors.tensor import Tensor, Value, Values
from checkmodel.tolerance.allowances import Allowance
from checkmodel.tolerance.rules import Rules


class NoisySteps:
    """It runs nothing until a step is in doubt, and then catches up. So no step of a chain runs twice."""

    def __init__(self, plan: Plan, ran: Ran) -> None:
        assert ran.batch.step
        self._plan, self._layout, self._stack = plan, ran.batch.step.chain.layout, contextlib.ExitStack()
        self._noisy = NoisyModel(plan, plan.model, placements(plan, ran), self._layout.state)
        self._model = self._noisy.written(self._stack.enter_context(scratch_folder()))
        self._sessions: dict[str, BuildSession] = {}
        self._useless: dict[str, str] = {}  # evaluators, with what each said
        self._at: tuple[BuildSession, Chain] | None = None
        self._next_run = 0
        self._states: dict[Noise, Values] = {}

    def close(self) -> None:
        self._stack.close()

    def measure(self, ran: Ran, rules: Rules, only_quick: bool) -> Measurement:
        step, expected = ran.batch.step, ran.reference.outputs[0]
        assert step
        if self._noisy.is_exact:
            return self._noisy.exact([expected])

        def measure_on(backend: Backend) -> tuple[list[dict[str, Allowance]], str]:
            if backend.name not in self._useless:
                try:
                    outputs = self._up_to(step, self._session(backend), expected)
                    runs = by_strength({noise: ran.view(values) for noise, values in outputs.items()})
                    return [self._noisy.allowances(expected, runs, rules)], ""
                except Unmeasurable as error:
                    self._useless[backend.name] = str(error)
            return [], self._useless[backend.name]

        return self._noisy.on_the_first(evaluators(self._plan, only_quick), measure_on)

    def _session(self, backend: Backend) -> BuildSession:
        if backend.name not in self._sessions:
            session = self._plan.runner.quiet().open(request_for(self._plan, backend, self._model))
            self._sessions[backend.name] = self._stack.enter_context(session)
        return self._sessions[backend.name]

    def _up_to(self, step: Step, session: BuildSession, expected: Values) -> dict[Noise, Values]:
        chain = step.chain
        if self._at != (session, chain) or self._next_run > step.run:
            self._at, self._next_run = (session, chain), 0
            self._states = dict.fromkeys(noises_for(self._model, {}, expected, self._noisy.strong), chain.start)
        for run in range(self._next_run, step.run + 1):
            self._plan.runner.progress("tolerance", f"measure step {chain.course.step(run)}")
            inputs = chain.inputs(run)
            sets = [inputs | state | noise_inputs(*noise) for noise, state in self._states.items()]
            outcome = session.run(Runs(sets, state=list(self._layout.state)), keep=True)
            if outcome.failure:
                raise Unmeasurable(first_line(outcome.failure.message))
            outputs = dict(zip(self._states, self._unblurred(outcome.outputs), strict=True))
            self._states = {noise: self._layout.next_state(own, outputs[noise]) for noise, own in self._states.items()}
            self._next_run = run + 1
        return outputs

    def _unblurred(self, outputs: Sequence[Values]) -> list[Values]:
        """What the run without noise only passes on is rounded once in any format, and not again at every step."""
        states, results = list(self._states.values()), [dict(own) for own in outputs]
        for name, fed in self._layout.state.items():
            for state, own in zip(states[1:], results[1:], strict=True):
                own[name] = _with_old_elements(states[0][fed], outputs[0].get(name), state[fed], own.get(name))
        return results


def _with_old_elements(plain_before: Value, plain_after: Value, before: Value, after: Value) -> Value:
    """`after`, with the elements of `before` wherever the plain run has kept its own."""
    if not (isinstance(plain_before, Tensor) and isinstance(plain_after, Tensor) and plain_before.size):
        return after
    if not (isinstance(before, Tensor) and isinstance(after, Tensor)):
        return after
    is_alike = (before.shape, after.shape) == (plain_before.shape, plain_after.shape)
    has_room = len(before.shape) == len(after.shape) and all(np.less_equal(before.shape, after.shape))
    if not (is_alike and has_room) or ((kept := kept_of(before, after)) and kept.length == before.shape[kept.axis]):
        return after
    old: Any = (*map(slice, before.shape), ...)
    # Two zeros of a Relu are equal by chance, and may well differ in a noisy run.
    is_kept = (plain_after.view()[old] == plain_before.view()) & (plain_before.view() != 0)
    if not is_kept.any():
        return after
    mixed = after.copied()
    np.copyto(mixed[old], before.view(), where=is_kept)
    return Tensor(after.dtype, after.shape, mixed)
