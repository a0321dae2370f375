"""Running a jittered model: each input set without noise, with gentle noise and with strong."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from checkmodel.checking.evaluators import first_line
from checkmodel.checking.trials import byte_count
from checkmodel.execution.requests import Outcome
from checkmodel.graph import walk
from checkmodel.graph.model import Model
from checkmodel.graph.rewrite.noise_nodes import noise_inputs
from checkmodel.tensors.tensor import Values, values_digest
from checkmodel.tolerance.measuring import GENTLE

# A small model is cheap to run often. In a large one, many elements make up for few runs.
SMALL_BYTES, _HUGE_OUTPUTS = 2**21, 2**25
_RUNS_OF_SMALL, _RUNS_OF_LARGE, _RUNS_OF_HUGE = (16, 8), (6, 4), (3, 2)  # gentle and strong
_BYTES_AT_ONCE = 2**30  # of outputs, which wait on the disk
LARGEST_OUTPUTS = 2**29


class Unmeasurable(Exception):
    """This evaluator is of no use for this model."""


class Noise(NamedTuple):
    seed: int
    strength: float


_NONE, _NONE_AGAIN = Noise(0, 0.0), Noise(1, 0.0)


class SetRuns(NamedTuple):
    plain: Values
    gentle: list[Values]
    strong: list[Values]


def noises_for(model: Model, inputs: Values, expected: Values, strong_noise: float) -> list[Noise]:
    """The first is none."""
    # An element of an input or an output stands for more work than a weight does.
    size = model.data_bytes + 4 * (byte_count(inputs) + byte_count(expected))
    gentle, strong = _RUNS_OF_SMALL if size < SMALL_BYTES else _RUNS_OF_LARGE
    if byte_count(expected) > _HUGE_OUTPUTS:
        gentle, strong = _RUNS_OF_HUGE
    return [
        _NONE,
        *(Noise(seed, GENTLE) for seed in range(gentle)),
        # In opposite pairs, so that a value near a threshold is pushed to both sides of it.
        *(Noise(100 + run // 2, strong_noise * (-1) ** run) for run in range(strong)),
    ]


def by_strength(outputs: Mapping[Noise, Values]) -> SetRuns:
    noisy = {noise: values for noise, values in outputs.items() if noise.strength}
    gentle = [values for noise, values in noisy.items() if noise.strength == GENTLE]
    return SetRuns(outputs[_NONE], gentle, [values for noise, values in noisy.items() if noise.strength != GENTLE])


class NoisyRuns:
    def __init__(
        self,
        model: Model,
        sets: Sequence[Values],
        expected: Sequence[Values],
        strong: float,
        run: Callable[[list[Values]], Outcome],
    ) -> None:
        """`strong` is the noise of the strong runs."""
        self._model, self._sets, self._expected, self._strong, self._run = model, sets, expected, strong, run
        self.complaint = ""  # about the first set that did not run

    def by_trial(self) -> Iterator[tuple[int, SetRuns]]:
        noises = {trial: self._noises(trial) for trial in range(len(self._sets))}
        for group in self._groups(noises):
            outputs = self._outputs({trial: noises[trial] for trial in group})
            twice = [outputs[0, noise] for noise in (_NONE, _NONE_AGAIN) if (0, noise) in outputs]
            if len({values_digest([found]) for found in twice}) > 1:
                raise Unmeasurable("two runs without noise disagree")
            for trial in (trial for trial in group if (trial, _NONE) in outputs):
                yield trial, by_strength({own: outputs[trial, own] for own in noises[trial] if (trial, own) in outputs})

    def _noises(self, trial: int) -> list[Noise]:
        noises = noises_for(self._model, self._sets[trial], self._expected[trial], self._strong)
        return noises if trial else [_NONE, _NONE_AGAIN, *noises[1:]]

    def _groups(self, noises: dict[int, list[Noise]]) -> list[list[int]]:
        groups: list[list[int]] = []
        room = 0
        for trial, expected in enumerate(self._expected):
            if (size := byte_count(expected)) > LARGEST_OUTPUTS:
                continue
            if (room := room - size * len(noises[trial])) < 0 or not groups:
                groups.append([])
                room = _BYTES_AT_ONCE - size * len(noises[trial])
            groups[-1].append(trial)
        return groups

    def _outputs(self, noises: dict[int, list[Noise]]) -> dict[tuple[int, Noise], Values]:
        batches = [[(trial, noise) for trial in noises for noise in noises[trial]]]
        if walk.has_seeded_nodes(self._model.proto):
            # A generator goes on from run to run, and starts again with each load. So each noise gets a load.
            kinds = dict.fromkeys(noise for _, noise in batches[0])
            batches = [[(trial, noise) for trial in range(max(noises) + 1)] for noise in kinds]
        outputs = {}
        for batch in batches:
            outcome = self._run([self._sets[trial] | noise_inputs(*noise) for trial, noise in batch])
            if outcome.failure:
                raise Unmeasurable(first_line(outcome.failure.message))
            self.complaint = self.complaint or first_line(next(iter(outcome.rejected.values()), ""))
            outputs.update({job: outcome.outputs[at] for at, job in enumerate(batch) if at not in outcome.rejected})
        return outputs
