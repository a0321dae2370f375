"""A small set of nodes to keep on the CPU, so that a check with a narrow device passes.

Rounding errors add up almost linearly. So each candidate is moved to the CPU once, to measure what it
contributes to the outputs' error; sets are chosen on those vectors; and only a promising set is run. Where the
device has a simulation, that measures the vectors first, since a compiler takes far longer.
"""

from __future__ import annotations

import functools
import itertools
import shlex
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from checkmodel.backends import choice
from checkmodel.backends.api import Backend
from checkmodel.backends.device import Device
from checkmodel.checking import drawing, feeding
from checkmodel.checking.check import compare_trials
from checkmodel.checking.plan import Plan
from checkmodel.diagnose.experiments import Experiments
from checkmodel.diagnose.minimise import minimise
from checkmodel.diagnose.problem import Problem
from checkmodel.diagnose.reproducer.writer import free_paths
from checkmodel.execution.runner import two_at_a_time
from checkmodel.graph.model import Model
from checkmodel.inputs.generate import generate
from checkmodel.system.files import write_text
from checkmodel.tensors.dtypes import Array
from checkmodel.tensors.protos import pb
from checkmodel.tensors.tensor import Tensor, Value, Values, tensors_in

_SEARCH_SETS, _HELD_OUT_SETS = 3, 12
_MARGIN = 0.9  # of the tolerance: a set that barely passes on one input fails on the next
_MOST_MEASURED, _LARGEST_PREDICTED, _BEAM, _MOST_ELEMENTS = 48, 12, 24, 2**15
_HEAVY = ("Conv", "MatMul", "Gemm", "LSTM", "GRU")
_MOST_FROM_SIMULATION, _SHARE_OF_BUDGET = 4, 0.2
_NOISE = 0.05


class KeptOff(NamedTuple):
    nodes: list[pb.NodeProto]
    fresh_sets: int
    simulated_sets: int = 0  # the fresh ones on which it passes in the simulation


class _Trial(NamedTuple):
    passed: bool
    ratios: Array  # each float's signed error, as a share of what it may have

    @property
    def passes_well(self) -> bool:
        return self.passed and float(np.abs(self.ratios).max(initial=0)) <= _MARGIN


def _fresh_inputs(plan: Plan, number: int) -> list[Values]:
    """Other seeds; or for inputs that the user gave, those with a little noise."""
    first = plan.feed.sets[0]
    if plan.feed.drawn and plan.feed.guess:
        recipe = drawing.recipe_of(plan.case, plan.model, plan.feed.guess)
        return [generate(recipe, (plan.case.seed + 1000 + offset) % 2**32, [0])[0][0] for offset in range(number)]
    random = np.random.RandomState(plan.case.seed)

    def noisy(value: Value) -> Value:
        if not isinstance(value, Tensor) or value.dtype.kind != "float":
            return value
        numbers = value.numbers() * (1 + _NOISE * random.standard_normal(value.shape))
        return Tensor(value.dtype, value.shape, value.dtype.encode(np.asarray(numbers)))

    return [{name: noisy(value) for name, value in first.items()} for _ in range(number)]


def keeping_off(
    experiments: Experiments, backend: Backend, model: Model, nodes: Sequence[pb.NodeProto]
) -> Backend | None:
    """The same side with these nodes on the CPU. None if it has no way to keep them there."""
    if not nodes:
        return backend
    device = backend.describe_device()
    added = device.keep_off(nodes, model, experiments.save_file) if device else None
    return experiments.variant(backend, (*backend.given_flags, *added)) if added else None


class _Search:
    def __init__(
        self, experiments: Experiments, plan: Plan, backend: Backend, inputs: list[Values], expected: list[Values]
    ) -> None:
        self._experiments, self._plan, self._backend, self._expected = experiments, plan, backend, expected
        self._inputs = feeding.feed_for(replace(plan.feed, sets=inputs), plan.signature, plan.test_signature, "")
        self._trials: dict[tuple[frozenset[str], int], _Trial] = {}

    def trial(self, nodes: Sequence[pb.NodeProto], sets: int) -> _Trial:
        """With `nodes` on the CPU, on the first `sets` input sets."""
        if (key := (frozenset(node.name for node in nodes), sets)) not in self._trials:
            self._trials[key] = self._run(nodes, sets)
        return self._trials[key]

    def verify_in_time(self, nodes: list[pb.NodeProto], least: int) -> int:
        """On how many input sets it passes, or 0. Under emulation, nodes on the CPU can take a minute for each."""
        started = time.monotonic()
        if not self.trial(nodes, least).passes_well:
            return 0
        affordable = int(least * _SHARE_OF_BUDGET * self._experiments.budget / (time.monotonic() - started))
        sets = max(least, min(affordable, len(self._inputs)))
        return sets if self.trial(nodes, sets).passes_well else 0

    def promising_sets(self, nodes: list[pb.NodeProto], sets: int) -> Iterator[list[pb.NodeProto]]:
        start, effects = self.trial([], sets).ratios, list[Array]()
        for trial in two_at_a_time(functools.partial(self.trial, [node], sets) for node in nodes if start.size):
            effects.append(start - trial.ratios if trial.ratios.shape == start.shape else np.zeros_like(start))
            self._experiments.announce(f"moving one node at a time to the CPU: {len(effects)} of {len(nodes)}")
        self._experiments.announce("verifying sets of nodes on the CPU")
        for chosen in _predicted_sets(start, effects) if effects else ():
            yield [nodes[index] for index in chosen]

    def _run(self, nodes: Sequence[pb.NodeProto], sets: int) -> _Trial:
        experiments, plan, expected = self._experiments, self._plan, self._expected[:sets]
        backend = keeping_off(experiments, self._backend, plan.test_model, nodes)
        outcome = experiments.run(backend, plan.test_model, self._inputs[:sets]) if backend else None
        # With nothing left on the device, the check would be inconclusive.
        if outcome is None or outcome.failure or not (outcome.accelerator and outcome.accelerator.nodes_on):
            return _Trial(False, np.zeros(0))
        results = compare_trials(plan, expected, outcome.outputs)
        parts: list[Array] = [np.zeros(0)]
        for result in (result for result in results if result.reason in (None, "values") and not result.exact):
            sides = (tensors_in(side[result.trial][result.name]) for side in (expected, outcome.outputs))
            for reference, test in zip(*sides, strict=True):
                left, right = (np.real(side.numbers()).astype(np.float64).ravel() for side in (reference, test))
                with np.errstate(all="ignore"):
                    ratios = (right - left) / ((result.atol or 0) + (result.rtol or 0) * np.abs(left))
                parts.append(
                    np.where(np.isfinite(left) & (left != right), np.nan_to_num(ratios, nan=1e6).clip(-1e6, 1e6), 0)
                )
        judged_as_is = plan.rules.softmax_axis is None and not plan.rules.orders
        ratios = np.concatenate(parts).astype(np.float32)
        passed = all(result.passed for result in results)
        return _Trial(passed, ratios if judged_as_is or not passed else np.zeros_like(ratios))


def _predicted_sets(start: Array, effects: list[Array]) -> Iterator[tuple[int, ...]]:
    """By beam search, the sets of each size that the measured effects say will pass."""
    kept = np.argsort(-np.abs(start) - sum(map(np.abs, effects)))[:_MOST_ELEMENTS]
    start, table = start[kept], np.stack(effects)[:, kept]
    beam: list[tuple[int, ...]] = [()]
    for _ in range(min(_LARGEST_PREDICTED, len(effects))):
        scores = {}
        for chosen in beam:
            worst = np.abs(start - table[list(chosen)].sum(0) - table).max(1)
            scores.update(
                {
                    tuple(sorted((*chosen, index))): float(worst[index])
                    for index in range(len(effects))
                    if index not in chosen
                }
            )
        beam = sorted(scores, key=scores.__getitem__)[:_BEAM]
        yield from (chosen for chosen in beam[:3] if scores[chosen] <= 1)


def _quickest_like(trusted: Backend, experiments: Experiments, problem: Problem) -> Backend:
    """Unoptimised code can take minutes for the fresh inputs. Another backend will do if it gives the same outputs."""
    quick, whole = experiments.backend(*choice.QUICK_EVALUATOR), problem.whole
    if quick is None or not trusted.has_builds:
        return trusted
    seen = experiments.judge(whole, experiments.run(quick, whole.trusted.model(), [whole.trusted.inputs]))
    return trusted if seen.failure or seen.deviates or seen.mismatches else quick


def immovable(
    experiments: Experiments, problem: Problem, device: Device, nodes: list[pb.NodeProto]
) -> list[pb.NodeProto]:
    """Those that the compiler places whatever it is told. Its simulation would not know, and would propose them."""
    if not device.simulation():
        return []
    model = problem.plan.test_model
    backend = keeping_off(experiments, problem.suspect, model, nodes)
    placed = experiments.placement(backend, model) if backend else None
    return [node for node in nodes if placed and node.name in placed.nodes_on]


def find_nodes_to_keep_off(
    experiments: Experiments, problem: Problem, device: Device, trusted: Backend, ranked: list[pb.NodeProto]
) -> KeptOff | None:
    """`ranked` are the placed nodes, the largest own error first."""
    plan, expected = problem.plan, problem.reference_outputs
    experiments.announce("running fresh inputs")
    fresh = _fresh_inputs(plan, _SEARCH_SETS + _HELD_OUT_SETS)
    outcome = experiments.run(_quickest_like(trusted, experiments, problem), plan.model, fresh)
    if outcome.failure:
        return None
    inputs, outputs = plan.feed.sets + fresh, expected + outcome.outputs
    search = _Search(experiments, plan, problem.suspect, inputs, outputs)
    few, everything = len(expected) + _SEARCH_SETS, len(inputs)
    measured = ([node for node in ranked if node.op_type in _HEAVY] or ranked)[:_MOST_MEASURED]

    if (named := device.simulation()) and (simulator := experiments.backend(*named)):
        simulated = _Search(experiments, plan, simulator, inputs, outputs)
        sets = simulated.promising_sets(measured, few)
        passing = (nodes for nodes in sets if simulated.trial(nodes, everything).passes_well)
        for nodes in itertools.islice(passing, _MOST_FROM_SIMULATION):
            if verified := search.verify_in_time(nodes, len(expected)):
                return KeptOff(nodes, verified - len(expected), len(fresh))
    for nodes in search.promising_sets(measured, few):
        if search.trial(nodes, everything).passes_well:
            return KeptOff(nodes, len(fresh))

    def holds(nodes: list[pb.NodeProto]) -> bool:
        return bool(nodes) and search.trial(nodes, everything).passes_well

    # The errors do not add up, as with an overflow, or many nodes must move. One has to stay on the device.
    for most in (ranked[:size] for size in sorted({1, 4, 16, 64, len(ranked) - 1}) if size < len(ranked)):
        if holds(most):
            return KeptOff(minimise(most, holds), len(fresh))
    return None


def lasting_flags(plan: Plan, device: Device, nodes: Sequence[pb.NodeProto]) -> str | None:
    """Flags that keep the nodes off the device, by a file that outlives the diagnosis, if one may be written."""

    def save(name: str, text: str) -> Path:
        folder = plan.case.reproducer or plan.cache.keepsakes("device-configs")
        paths = free_paths(folder, Path(name).stem, Path(name).suffix)
        path = next(path for path in paths if not path.exists() or path.read_bytes() == text.encode())
        write_text(path, text)
        return path

    may_write = plan.case.reproducer or not plan.case.no_cache
    return shlex.join(device.keep_off(nodes, plan.test_model, save) or ()) if may_write else None
