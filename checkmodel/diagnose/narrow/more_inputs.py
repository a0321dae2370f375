"""Input sets beyond those that failed: some for a search to go by, and some that it does not see."""

from __future__ import annotations

import itertools
from typing import NamedTuple

import numpy as np

from checkmodel.backends import choice
from checkmodel.backends.api import Backend
from checkmodel.checking.sources import recipes
from checkmodel.checking.sources.generated import GeneratedSource
from checkmodel.checking.trials import Trial
from checkmodel.diagnose.experiments.runs import Experiments
from checkmodel.diagnose.problem import Problem
from checkmodel.inputs.drawing import draw
from checkmodel.tensors.tensor import Tensor, Value, Values, tensors_in

_SEEN, _UNSEEN, _MOST_SAMPLES = 3, 12, 96
_NOISE = 0.05


class Sets(NamedTuple):
    """The check's own, then those for the search, then those that it does not see."""

    trials: list[Trial]  # with the reference's outputs
    own: int
    seen: int  # with the check's own
    groups: list[range]  # each must pass by itself

    def to_search_on(self, problem: Problem) -> Sets:
        """Without the check's own that passed. They only matter to the proof."""
        if problem.samples:
            return self
        passed = (all(own.result.passed for own in outputs) for outputs in problem.evidence.compared)
        own = [trial for trial, has_passed in zip(self.trials, passed, strict=False) if not has_passed]
        if not own or problem.evidence.yardstick.rules.required:  # a measure is taken over all sets together
            return self
        trials = own + self.trials[self.own : self.seen]
        return Sets(trials, len(own), len(trials), [range(len(trials))])


def _more_inputs(problem: Problem) -> tuple[list[Values], list[Values]]:
    """A data set's other samples; or other seeds; or for inputs that the user gave, those with a little noise."""
    plan, source, own = problem.plan, problem.evidence.source, problem.evidence.ran.batch.trials
    if samples := problem.samples:
        taken = {trial.name for trial in own}
        others = [index for index, name in enumerate(samples.names) if name not in taken]
        chosen = np.random.RandomState(plan.case.seed).permutation(others)[:_MOST_SAMPLES].tolist()
        sets = [trial.inputs for trial in samples.trials_at(chosen)]
        # A third of all that are at hand stay unseen.
        seen = max(0, len(sets) - (len(sets) + len(own) + 2) // 3)
        return sets[:seen], sets[seen:]
    if isinstance(source, GeneratedSource) and source.start.is_drawn:
        recipe = recipes.recipe_of(plan.case, plan.model, source.start.guess)
        seeds = ((plan.case.seed + 1000 + offset) % 2**32 for offset in range(_SEEN + _UNSEEN))
        sets = [draw(recipe, seed).values for seed in seeds]
    else:
        sets = _with_noise(own[0].inputs, plan.case.seed)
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
    experiments.budget.announce("running more inputs")
    seen, unseen = _more_inputs(problem)
    trials = problem.recorded_trials
    own = len(trials)
    if more := seen + unseen:
        outcome = experiments.run(_quickest_like(trusted, experiments, problem), problem.plan.model, more)
        if outcome.failure:
            return None
        pairs = enumerate(zip(more, outcome.outputs, strict=True), 1)
        trials += [Trial(f"fresh-{number}", inputs, {"reference": outputs}) for number, (inputs, outputs) in pairs]
    # A data set's worst samples need not pass by themselves.
    limits = sorted({0, 0 if problem.samples else own, own + len(seen), len(trials)})
    return Sets(trials, own, own + len(seen), list(itertools.starmap(range, itertools.pairwise(limits))))
