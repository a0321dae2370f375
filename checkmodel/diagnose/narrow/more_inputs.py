"""Input sets beyond those that failed: some for a search to go by, and some that it does not see."""

from __future__ import annotations

import itertools
from typing import NamedTuple

import numpy as np

from checkmodel.backends import choice
from checkmodel.backends.api import Backend
from checkmodel.checking.plan.plan import Plan
from checkmodel.checking.sources import recipes
from checkmodel.checking.sources import samples as streaming
from checkmodel.diagnose.experiments.runs import Experiments
from checkmodel.diagnose.problem import Problem
from checkmodel.inputs.generate import generate
from checkmodel.tensors.tensor import Tensor, Value, Values, tensors_in

_SEEN, _UNSEEN, _MOST_SAMPLES = 3, 12, 96
_NOISE = 0.05


class Sets(NamedTuple):
    """The check's own, then those for the search, then those that it does not see."""

    inputs: list[Values]
    expected: list[Values]
    own: int
    seen: int  # with the check's own
    groups: list[range]  # each must pass by itself


def _more_inputs(experiments: Experiments, plan: Plan) -> tuple[list[Values], list[Values]]:
    """A data set's other samples; or other seeds; or for inputs that the user gave, those with a little noise."""
    if samples := plan.feed.samples:
        others = [index for index, name in enumerate(samples.names) if name not in plan.feed.names]
        chosen = np.random.RandomState(plan.case.seed).permutation(others)[:_MOST_SAMPLES].tolist()
        sets = streaming.with_samples(plan, chosen, experiments.new_folder()).feed.sets
        # A third of all that are at hand stay unseen.
        seen = max(0, len(sets) - (len(sets) + len(plan.feed.sets) + 2) // 3)
        return sets[:seen], sets[seen:]
    if plan.feed.drawn and plan.feed.guess:
        recipe = recipes.recipe_of(plan.case, plan.model, plan.feed.guess)
        seeds = ((plan.case.seed + 1000 + offset) % 2**32 for offset in range(_SEEN + _UNSEEN))
        sets = [generate(recipe, seed, [0])[0][0] for seed in seeds]
    else:
        sets = _with_noise(plan.feed.sets[0], plan.case.seed)
    return sets[:_SEEN], sets[_SEEN:]


def _with_noise(given: Values, seed: int) -> list[Values]:
    """None for tokens, which would only be the same again."""
    random = np.random.RandomState(seed)

    def noisy(value: Value) -> Value:
        if not isinstance(value, Tensor) or value.dtype.kind != "float":
            return value
        numbers = value.numbers() * (1 + _NOISE * random.standard_normal(value.shape))
        return Tensor(value.dtype, value.shape, value.dtype.encode(np.asarray(numbers)))

    has_floats = any(tensor.dtype.kind == "float" for tensor in tensors_in(list(given.values())))
    return [{name: noisy(value) for name, value in given.items()} for _ in range(_SEEN + _UNSEEN) if has_floats]


def _quickest_like(trusted: Backend, experiments: Experiments, problem: Problem) -> Backend:
    """Unoptimised code can take minutes for the fresh inputs. Another backend will do if it gives the same outputs."""
    quick, whole = experiments.backend(*choice.QUICK_EVALUATOR), problem.whole
    if quick is None or not trusted.has_builds:
        return trusted
    seen = experiments.judge(whole, experiments.run(quick, whole.trusted.model(), [whole.trusted.inputs]))
    return trusted if seen.failure or seen.deviates or seen.mismatches else quick


def gather(experiments: Experiments, problem: Problem, trusted: Backend) -> Sets | None:
    plan = problem.plan
    experiments.announce("running more inputs")
    seen, unseen = _more_inputs(experiments, plan)
    inputs, expected = plan.feed.sets + seen + unseen, list(problem.reference_outputs)
    if seen or unseen:
        outcome = experiments.run(_quickest_like(trusted, experiments, problem), plan.model, seen + unseen)
        if outcome.failure:
            return None
        expected += outcome.outputs
    own = len(plan.feed.sets)
    # A data set's worst samples need not pass by themselves.
    limits = sorted({0, 0 if plan.feed.samples else own, own + len(seen), len(inputs)})
    return Sets(inputs, expected, own, own + len(seen), list(itertools.starmap(range, itertools.pairwise(limits))))
