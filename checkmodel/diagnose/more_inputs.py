"""Input sets beyond those that failed: some for a search to go by, and some that it does not see."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from checkmodel.checking import drawing, streaming
from checkmodel.checking.plan import Plan
from checkmodel.diagnose.experiments import Experiments
from checkmodel.inputs.generate import generate
from checkmodel.tensors.tensor import Tensor, Value, Values, tensors_in

_SEEN, _UNSEEN, _MOST_SAMPLES = 3, 12, 96
_NOISE = 0.05


class MoreInputs(NamedTuple):
    seen: list[Values]
    unseen: list[Values]


def more_inputs(experiments: Experiments, plan: Plan) -> MoreInputs:
    """A data set's other samples; or other seeds; or for inputs that the user gave, those with a little noise."""
    if samples := plan.feed.samples:
        others = [index for index, name in enumerate(samples.names) if name not in plan.feed.names]
        chosen = np.random.RandomState(plan.case.seed).permutation(others)[:_MOST_SAMPLES].tolist()
        sets = streaming.with_samples(plan, chosen, experiments.new_folder()).feed.sets
        seen = max(0, len(sets) - (len(sets) + len(plan.feed.sets) + 2) // 3)
        return MoreInputs(sets[:seen], sets[seen:])
    if plan.feed.drawn and plan.feed.guess:
        recipe = drawing.recipe_of(plan.case, plan.model, plan.feed.guess)
        seeds = ((plan.case.seed + 1000 + offset) % 2**32 for offset in range(_SEEN + _UNSEEN))
        sets = [generate(recipe, seed, [0])[0][0] for seed in seeds]
    else:
        sets = _with_noise(plan.feed.sets[0], plan.case.seed)
    return MoreInputs(sets[:_SEEN], sets[_SEEN:])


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
