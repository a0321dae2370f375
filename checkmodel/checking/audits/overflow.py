"""Whether a side got its outputs only because it computed float16 values in a wider format."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from checkmodel.checking.evaluators import evaluate, evaluators, request_for
from checkmodel.checking.plan.plan import Plan
from checkmodel.checking.sides.other_model import inputs_for_test
from checkmodel.checking.trials import Ran
from checkmodel.execution.requests import Runs
from checkmodel.execution.session import BuildSession
from checkmodel.graph.model import Model
from checkmodel.graph.read.computed_types import mentioned_types
from checkmodel.graph.rewrite import half_range
from checkmodel.graph.writing import WeightFile, write_outline
from checkmodel.system.files import unique_name
from checkmodel.tensors import dtypes
from checkmodel.tensors.dtypes import Array
from checkmodel.tensors.magnitudes import NEAR_A_MASK, SURE_MASK
from checkmodel.tensors.tensor import Value, Values, as_float_type, tensors_in
from checkmodel.tolerance.rules import Rules
from checkmodel.tolerance.usual import Usual
from checkmodel.values.results import Doubt
from checkmodel.values.terms import Role


class Probes:
    """A checker's copies of its float16 models, in which an overflow can be turned on and off."""

    def __init__(self, scratch: Path, stays_loaded: bool) -> None:
        self._scratch, self._stays_loaded = scratch, stays_loaded
        self._sessions: dict[Model, BuildSession | None] = {}

    def close(self) -> None:
        for session in filter(None, self._sessions.values()):
            session.close()

    def hidden_overflow(self, plan: Plan, ran: Ran, rules: Rules) -> Doubt | None:
        """With one model, the test side stands for both, since they agree."""
        sides: list[tuple[Role, Model]] = [("test", plan.test_model)]
        if plan.backends.reference and plan.model is not plan.test_model:
            sides.append(("reference", plan.model))
        for role, model in sides:
            if (session := self._session(plan, model)) is None:
                continue
            sets = inputs_for_test(plan, ran.batch) if role == "test" else ran.batch.inputs
            outputs = list(map(rules.judged, (ran.test if role == "test" else ran.reference).outputs))
            if found := next(self._spoilt_outputs(session, sets, outputs), None):
                at, output = found
                excess = self._first_excess(plan, model, session, sets[at])
                message = (
                    f"the {role} side computed in a wider format than float16, which would have overflowed: "
                    f"on the input set {ran.batch.trials[at].name!r}, {excess}, and that changes {output}"
                )
                return Doubt("precision-widened", message)
        return None

    def _session(self, plan: Plan, model: Model) -> BuildSession | None:
        if model not in self._sessions:
            has_halves = model.outline is not None and dtypes.FLOAT16.code in mentioned_types(model.outline)
            backend = next(evaluators(plan, only_quick=True), None) if has_halves else None
            self._sessions[model] = None
            if backend:
                request = request_for(plan, backend, self._written(model, with_peaks=False))
                self._sessions[model] = plan.runner.quiet().open(request)
        return self._sessions[model]

    def _written(self, model: Model, with_peaks: bool) -> Model:
        folder = self._scratch / unique_name("half-range-")
        weights = WeightFile.apart_from(model, folder)
        proto = half_range.overflowing(model.proto, model.read, weights.add, with_peaks)
        weights.adopt(proto, model)
        return write_outline(proto, folder / "model.onnx", model)

    def _spoilt_outputs(
        self, session: BuildSession, sets: Sequence[Values], outputs: Sequence[Values]
    ) -> Iterator[tuple[int, str]]:
        """Those that an overflow changes, and that the side gave unchanged. A mask that becomes -inf changes none."""

        def run(wanted: Sequence[Values], overflows: bool) -> list[Values]:
            runs = Runs([_fed(inputs, overflows) for inputs in wanted], keep_going=True)
            return session.run(runs, keep=self._stays_loaded).outputs or [{} for _ in wanted]

        narrow = run(sets, overflows=True)
        suspects = [
            at for at, own in enumerate(outputs) if any(_far(own[name], narrow[at].get(name)).any() for name in own)
        ]
        wide = run([sets[at] for at in suspects], overflows=False) if suspects else []
        for at, unspoilt in zip(suspects, wide, strict=True):
            for name in (name for name in outputs[at] if name in narrow[at] and name in unspoilt):
                given = outputs[at][name]
                changed, is_wrong = _far(unspoilt[name], narrow[at][name]), _far(given, unspoilt[name])
                if changed.any() and (changed.shape != is_wrong.shape or (changed & ~is_wrong).any()):
                    yield at, name

    def _first_excess(self, plan: Plan, model: Model, session: BuildSession, inputs: Values) -> str:
        exposed = self._written(model, with_peaks=True)
        outcome = evaluate(plan, session.request.backend, exposed, [_fed(inputs, overflows=False)])
        peaks = {
            name: float(tensor.numbers().max(initial=0))
            for name, value in next(iter(outcome.outputs), {}).items()
            for tensor in tensors_in(value)
            if name.startswith(half_range.PEAK_OF)
        }
        large = (name for name, peak in peaks.items() if dtypes.LARGEST_FLOAT16 < peak < np.inf)
        name = next(large, None)
        return f"{name.removeprefix(half_range.PEAK_OF)} reaches {peaks[name]:.3g}" if name else "a value is too large"


def _fed(inputs: Values, overflows: bool) -> Values:
    def widened(value: Value) -> Value:
        is_half = any(tensor.dtype == dtypes.FLOAT16 for tensor in tensors_in(value))
        return as_float_type(value, dtypes.FLOAT32.code) if is_half else value

    return {name: widened(value) for name, value in inputs.items()} | half_range.switch(overflows)


def _with_one_sentinel(numbers: Array) -> Array:
    """An output's own mask may be about -65504 in one run, and -inf or float32's lowest in another."""
    lowest = -dtypes.LARGEST_FLOAT16
    is_mask = np.isclose(numbers, lowest, NEAR_A_MASK) | (numbers <= -SURE_MASK)
    return np.where(is_mask, lowest, numbers)


def _far(ours: Value, theirs: Value) -> Array:
    """Marks the elements that differ by more than float16 usually rounds. Other shapes are one difference."""
    if theirs is None:
        return np.zeros(0, bool)
    left, right = (
        np.concatenate(
            [np.zeros(0), *(own.numbers().ravel() for own in tensors_in(value) if own.dtype.kind != "string")]
        )
        for value in (ours, theirs)
    )
    if left.shape != right.shape:
        return np.ones(1, bool)
    left, right = _with_one_sentinel(left.real), _with_one_sentinel(right.real)
    is_inexact = any(tensor.dtype.inexact for tensor in tensors_in(ours))
    usual = Usual.of(ours, dtypes.FLOAT16.epsilon if is_inexact else 0.0)
    return np.asarray(~np.isclose(left, right, usual.share, usual.seldom_rounding, equal_nan=True))
