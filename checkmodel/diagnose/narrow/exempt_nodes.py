"""A small set of nodes to exempt from a narrow format, so that the check passes: off a device, or in float.

Rounding errors add up almost linearly. So under a rule for elements, each node is exempted once, to measure what it
contributes to the outputs' error; sets are chosen on those vectors; and only a promising set is run. A measure
is no rule for elements, so there the nodes are ordered by the error that each causes alone, and the shortest start
of that order is thinned out. Where a device has a simulation, that is searched first, since a compiler is far slower.
"""

from __future__ import annotations

import bisect
import functools
import itertools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from checkmodel.backends.api import Backend
from checkmodel.checking.plan.plan import Plan
from checkmodel.checking.sides.other_model import paired_outputs
from checkmodel.diagnose.experiments.rechecks import passes_all_steps, passes_on_all_samples, recheck
from checkmodel.diagnose.experiments.runs import Experiments
from checkmodel.diagnose.minimise import minimise
from checkmodel.diagnose.narrow.more_inputs import Sets, gather
from checkmodel.diagnose.problem import Problem
from checkmodel.system.background import two_at_a_time
from checkmodel.tensors.dtypes import Array
from checkmodel.tensors.protos import pb
from checkmodel.tensors.tensor import Tensor, Value, tensors_in
from checkmodel.tolerance.comparison import Compared
from checkmodel.tolerance.limits import Limits
from checkmodel.tolerance.requirements import strain
from checkmodel.tolerance.rules import Rules
from checkmodel.tolerance.totals import Figures, Totals
from checkmodel.values.text import count

_MARGIN = 0.9  # of the tolerance: a set that barely passes on one input fails on the next
_MOST_MEASURED, _LARGEST_PREDICTED, _BEAM, _MOST_ELEMENTS = 48, 12, 24, 2**15
_SETS_FOR_EFFECTS = 8
_MOST_FROM_SIMULATION, _SHARE_OF_BUDGET = 4, 0.2
_HUGE = 1e6

Nodes = list[pb.NodeProto]
Exempting = Callable[[Sequence[pb.NodeProto]], Plan | None]  # the check with these nodes exempt, if that can be had


class Exempt(NamedTuple):
    nodes: Nodes
    proof: str  # what it was verified on


class _Attempt(NamedTuple):
    passes_well: bool
    ratios: Array  # each float's signed error, as a share of what it may have
    power: float = math.inf  # of the error, as a share of the outputs'


class _Search:
    def __init__(self, experiments: Experiments, problem: Problem, exempting: Exempting, sets: Sets) -> None:
        self._experiments, self._problem, self._exempting, self._sets = experiments, problem, exempting, sets
        self._searched = sets.to_search_on(problem)
        self._attempts: dict[tuple[frozenset[str], int, bool], _Attempt] = {}

    def attempt(self, nodes: Sequence[pb.NodeProto], sets: int, is_proof: bool = False) -> _Attempt:
        """With `nodes` exempt, on the first `sets` input sets."""
        if (key := (frozenset(node.name for node in nodes), sets, is_proof)) not in self._attempts:
            self._attempts[key] = self._run(nodes, sets, is_proof)
        return self._attempts[key]

    def holds_everywhere(self, nodes: Nodes) -> bool:
        return self.attempt(nodes, len(self._sets.trials), is_proof=True).passes_well

    def verify_in_time(self, nodes: Nodes) -> int:
        """On how many input sets it passes, or 0. Under emulation, nodes on the CPU can take a minute for each."""
        started, least = time.monotonic(), self._sets.own
        first = self.attempt(nodes, least, is_proof=True)
        if not first.passes_well and self._sets.groups[0].stop == least:
            return 0
        affordable = int(least * _SHARE_OF_BUDGET * self._experiments.budget.seconds / (time.monotonic() - started))
        sets = max(least, min(affordable, len(self._sets.trials)))
        return sets if self.attempt(nodes, sets, is_proof=True).passes_well else 0

    def predicted(self, nodes: Nodes) -> Iterator[Nodes]:
        sets = min(self._searched.seen, max(self._searched.own, _SETS_FOR_EFFECTS))
        start = self.attempt([], sets).ratios
        attempts = self._each([[node] for node in nodes] if start.size else [], sets, "exempting one node at a time")
        effects = [start - own.ratios if own.ratios.shape == start.shape else np.zeros_like(start) for own in attempts]
        for chosen in _predicted_sets(start, effects) if effects else ():
            yield [nodes[index] for index in chosen]

    def by_error_alone(self, ranked: Nodes, measured: Nodes) -> Nodes:
        """The `measured` ones first, by the outputs' error when only that node is not exempt."""
        others = [[other for other in ranked if other is not node] for node in measured]
        attempts = self._each(
            others, min(self._searched.seen, _SETS_FOR_EFFECTS), "measuring each node's part in the error"
        )
        powers = {node.name: attempt.power for node, attempt in zip(measured, attempts, strict=True)}
        return sorted(ranked, key=lambda node: -powers.get(node.name, -1))

    def ever_larger(self, order: Nodes, is_telling: bool) -> Iterator[Nodes]:
        """A set that holds on the inputs that the search sees, and then that with more and more of the order."""

        def holds(nodes: Nodes) -> bool:
            return bool(nodes) and self.attempt(nodes, self._searched.seen).passes_well

        # One node has to stay, or nothing is left of the narrow format.
        sizes = sorted({size for size in (1, 4, 16, 64, len(order) - 1) if 0 < size < len(order)})
        if (enough := next((size for size in sizes if holds(order[:size])), None)) is None:
            return
        if is_telling:
            nodes = order[: bisect.bisect_left(range(enough), True, key=lambda size: holds(order[:size]))]
            for node in reversed(nodes[:-1]):
                fewer = [other for other in nodes if other is not node]
                nodes = fewer if not self._experiments.budget.is_half_spent and holds(fewer) else nodes
        else:
            nodes = minimise(order[:enough], holds)
        rest = [node for node in order if node not in nodes][:-1]
        for more in sorted({0, len(rest), *(2**power for power in range(len(rest).bit_length()))}):
            yield nodes + rest[:more]

    def _each(self, choices: list[Nodes], sets: int, activity: str) -> list[_Attempt]:
        attempts: list[_Attempt] = []
        for attempt in two_at_a_time(functools.partial(self.attempt, nodes, sets) for nodes in choices):
            attempts.append(attempt)
            self._experiments.budget.announce(f"{activity}: {len(attempts)} of {len(choices)}")
        self._experiments.budget.announce("verifying sets of nodes")
        return attempts

    def _run(self, nodes: Sequence[pb.NodeProto], sets: int, is_proof: bool) -> _Attempt:
        if (plan := self._exempting(nodes)) is None:
            return _Attempt(False, np.zeros(0))
        among = self._sets if is_proof else self._searched
        evidence = recheck(self._experiments, self._problem, plan, among.trials[:sets], is_proof)
        if evidence.result.status not in ("pass", "mismatch"):
            return _Attempt(False, np.zeros(0))
        outcome, compared, rules = evidence.ran.test, evidence.compared, evidence.yardstick.rules
        expected = evidence.ran.reference.outputs
        groups = [_figures_of(rules, compared[group.start : group.stop]) for group in among.groups]
        passed = all(own.passed and all(strain(measure) <= _MARGIN for measure in own.measures) for own in groups)
        parts, power = [np.zeros(0)], 0.0
        for result in (own.result for outputs in compared for own in outputs):
            if result.reason in (None, "values") and not result.exact:
                actual = paired_outputs(plan, expected[result.trial], outcome.outputs[result.trial])
                reference, errors = _errors(expected[result.trial][result.name], actual[result.name])
                with np.errstate(all="ignore"):
                    power += float(np.square(errors).sum() / (np.square(reference).sum() or 1))
                    if not result.by_measures:
                        own = evidence.yardstick.rules_for(
                            evidence.ran.batch.trials[result.trial], expected[result.trial]
                        )
                        ratios = errors / _allowed(own, result.name, expected[result.trial][result.name], reference)
                        parts.append(np.where(errors == 0, 0, ratios).clip(-_HUGE, _HUGE))
        ratios = np.concatenate(parts).astype(np.float32)
        if passed and (rules.softmax_axis is not None or rules.orders):  # which judge other elements
            ratios = np.zeros_like(ratios)
        passes_well = passed and float(np.abs(ratios).max(initial=0)) <= _MARGIN
        return _Attempt(passes_well, ratios if sets <= max(among.own, _SETS_FOR_EFFECTS) else np.zeros(0), power)


def _allowed(rules: Rules, name: str, value: Value, elements: Array) -> Array:
    limits, sizes = Limits(rules.tolerance(name, value), Tensor.from_numpy(elements)), np.abs(elements)
    allowed, loose = limits.of(0, sizes).allowed, limits.loose(0, sizes.size, sizes)
    return allowed if loose is None else np.maximum(allowed, loose)


def _figures_of(rules: Rules, compared: Sequence[list[Compared]]) -> Figures:
    totals = Totals(rules)
    for outputs in compared:
        totals.add(outputs)
    return totals.figures()


def _errors(expected: Value, actual: Value) -> tuple[Array, Array]:
    """The reference's elements, and the test's distance from them. Those that are not finite there count as 0."""
    left, right = (
        np.concatenate([np.zeros(0), *(np.real(tensor.numbers()).ravel() for tensor in tensors_in(side))])
        for side in (expected, actual)
    )
    with np.errstate(all="ignore"):
        finite = np.isfinite(left)
        return np.where(finite, left, 0), np.where(finite, np.nan_to_num(right - left, nan=1e30).clip(-1e30, 1e30), 0)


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


def find_nodes_to_exempt(
    experiments: Experiments,
    problem: Problem,
    trusted: Backend,
    ranked: Nodes,
    likely: Nodes,
    exempting: Exempting,
    simulating: Exempting | None = None,
    may_be_all: bool = False,
) -> Exempt | None:
    """`ranked` are the narrow nodes, the largest own error first. The `likely` ones among them are measured."""
    if (sets := gather(experiments, problem, trusted)) is None:
        return None
    measured, everything = likely[:_MOST_MEASURED], len(sets.trials)

    def candidates(search: _Search, is_quick: bool) -> Iterator[Nodes]:
        if not problem.evidence.yardstick.rules.required:
            yield from search.predicted(measured)
        # The errors may not add up, as with an overflow, or many nodes must be exempt.
        yield from search.ever_larger(search.by_error_alone(ranked, measured) if is_quick else ranked, is_quick)
        yield from [ranked] if may_be_all else ()

    def verified(nodes: Nodes, tried: int) -> Exempt | None:
        plan = exempting(nodes)
        proof = plan and _proof(experiments, problem, plan, sets, tried)
        return Exempt(nodes, proof) if proof else None

    search = _Search(experiments, problem, exempting, sets)
    if may_be_all and not search.attempt(ranked, sets.own, is_proof=True).passes_well:
        return None
    if simulating:
        simulated = _Search(experiments, problem, simulating, sets)
        for nodes in itertools.islice(
            filter(simulated.holds_everywhere, candidates(simulated, True)), _MOST_FROM_SIMULATION
        ):
            if (tried := search.verify_in_time(nodes)) and (found := verified(nodes, tried)):
                if tried == everything or problem.samples:
                    return found
                more = f"which is all that there was time for, and on {everything - sets.own} in the simulation"
                return found._replace(proof=f"{found.proof}, {more}")
    passing = filter(search.holds_everywhere, candidates(search, not problem.suspect.has_builds))
    return next(filter(None, (verified(nodes, everything) for nodes in passing)), None)


def _proof(experiments: Experiments, problem: Problem, plan: Plan, sets: Sets, tried: int) -> str | None:
    """What can be said of a plan that passed on the first `tried` sets. None if its whole data set then fails."""
    unseen = max(0, tried - sets.seen)
    if problem.steps:
        return "the check passes, with all its steps" if passes_all_steps(experiments, problem, plan) else None
    if problem.samples is None:
        if len(sets.trials) == sets.own:
            return "the check passes, but there were no other samples to verify that on; --inputs takes a folder"
        return f"the check also passes on {count(tried - sets.own, 'fresh input set')}"
    samples = problem.samples.names
    if tried < len(samples) and not experiments.budget.has_time_for(problem.check_seconds):
        proof = f"the check passes on {tried:,} of the {len(samples):,} samples, which is all that there was time for"
    elif passes_on_all_samples(experiments, problem, plan):
        proof = f"the check passes on all {count(len(samples), 'sample')}"
    else:
        return None
    return f"{proof}, and by themselves on the {unseen:,} that the search did not see" if unseen else proof
