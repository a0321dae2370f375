"""What became of each step, over all chains, and which one a diagnosis should look at."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from checkmodel.checking.steps import feeds
from checkmodel.checking.steps.chains import Step
from checkmodel.checking.trials import Ran
from checkmodel.tensors.dtypes import Array
from checkmodel.tensors.tensor import Tensor
from checkmodel.tolerance.comparison import Compared
from checkmodel.tolerance.measures import divergences, last_rows
from checkmodel.values.results import Choice, Failure, OtherToken, StepResult

# A padded row is the same work as its prompt alone, so its KL is about the same.
_TIMES_THE_TWINS, _KL_OF_ANY_ROW = 8, 0.01


@dataclass
class _Sums:
    is_sound: bool = True
    meets_alone: bool = True
    max_abs: float = 0.0
    rows: int = 0
    same_tokens: int = 0
    divergence: float = 0.0

    def result(self, index: int, meets_all: bool) -> StepResult:
        passed = self.is_sound and (meets_all or self.meets_alone)
        if not self.rows:
            return StepResult(index, passed, self.max_abs)
        kl, top1 = self.divergence / self.rows, self.same_tokens / self.rows
        return StepResult(index, passed, self.max_abs, kl, top1 == 1, top1)


class StepLog:
    def __init__(self) -> None:
        self._sums: dict[int, _Sums] = defaultdict(_Sums)
        self._alone: dict[str, dict[int, float]] = defaultdict(dict)  # each chain's KL, by step
        self._rank: tuple[float, ...] = ()
        self._first_unsound = math.inf
        self.most_telling: Ran | None = None
        self.first_other_token: OtherToken | None = None
        self.with_other_tokens: set[str] = set()  # the names of chains

    def has_failed_before(self, step: Step) -> bool:
        return self._first_unsound < step.number

    def add(self, ran: Ran, outputs: list[Compared]) -> list[Compared]:
        """`ran` has the whole outputs. Returns those for the totals, to which a padded batch adds no measure."""
        step = ran.batch.step
        assert step
        course, rows = step.chain.course, _next_token_scores(ran, outputs)
        kl = divergences(*rows) if rows else []
        if course.twins:
            outputs = [self._against_its_twins(own, step, kl) for own in outputs]
        is_sound = all(own.is_sound for own in outputs)
        strain = max((own.badness[1] for own in outputs), default=0.0)
        rank = (0, strain, sum(kl)) if is_sound else (1, course.is_numbered and not course.twins, -step.number)
        if rank > self._rank:
            self._rank, self.most_telling = rank, ran
        if not course.is_numbered:
            return outputs
        sums = self._sums[step.number]
        sums.is_sound &= is_sound
        sums.meets_alone &= all(own.result.passed for own in outputs)
        sums.max_abs = max([sums.max_abs, *(own.result.max_abs or 0.0 for own in outputs)])
        self._first_unsound = min(self._first_unsound, math.inf if is_sound else step.number)
        if rows and not (course.twins and is_sound):  # a padded batch repeats its prompts, unless it goes wrong
            self._alone[course.name][step.number] = kl[0]
            sums.rows, sums.divergence = sums.rows + len(kl), sums.divergence + sum(kl)
            sums.same_tokens += self._compare_tokens(step, ran.batch.start, *rows)
        return outputs

    def _compare_tokens(self, step: Step, trial: int, reference: Array, test: Array) -> int:
        """Returns how many are the same."""
        ours, theirs = reference.argmax(1), test.argmax(1)
        if not (same := ours == theirs).all():
            self.with_other_tokens.add(step.chain.course.name)
            if self.first_other_token is None or step.number < self.first_other_token.step:
                row = int(same.argmin())
                first, second = int(ours[row]), int(theirs[row])
                choices = _choice(reference[row], first, second), _choice(test[row], second, first)
                self.first_other_token = OtherToken(step.number, trial, *choices)
        return int(same.sum())

    def _against_its_twins(self, compared: Compared, step: Step, kl: Sequence[float]) -> Compared:
        """Its rows are too few for a requirement. It fails one only if it is also far worse than they were alone."""
        if not compared.wanted:
            return compared
        twins = step.chain.course.twins
        padded, alone = sum(kl[: len(twins)]), sum(self._alone[name].get(step.number, math.inf) for name in twins)
        is_worse = not padded <= _TIMES_THE_TWINS * alone + _KL_OF_ANY_ROW * len(twins)
        apart = compared._replace(sums={}).renamed(measures=[])
        if compared.is_sound and is_worse and not compared.result.passed:
            detail = (
                f"a padded batch has a KL of {padded / len(twins):.3g}, and its prompts alone {alone / len(twins):.3g}"
            )
            return apart._replace(is_sound=False).renamed(detail=detail)
        return apart.renamed(passed=True, reason=None) if compared.is_sound else apart

    def results(self, meets_all: bool, failure: Failure | None) -> list[StepResult]:
        """A step that misses a requirement alone fails only if the whole misses one."""
        found = {index: sums.result(index, meets_all) for index, sums in self._sums.items()}
        if failure and failure.step is not None:
            found[failure.step] = StepResult(failure.step, False, None)
        return [found[index] for index in sorted(found)]


def _choice(scores: Array, own: int, other: int) -> Choice:
    return Choice(own, float(scores[own]) - float(scores[other]))


def _next_token_scores(ran: Ran, outputs: list[Compared]) -> tuple[Array, Array] | None:
    """The reference's and the test's, by row."""
    step = ran.batch.step
    decoder = step.chain.layout.decoder if step else None
    if not (decoder and any(own.result.name == decoder.logits for own in outputs)):
        return None
    positions = feeds.last_positions(decoder, ran.batch.inputs[0])
    logits = (side.outputs[0].get(decoder.logits or "") for side in (ran.reference, ran.test))
    ours, theirs = (last_rows(own, positions) if isinstance(own, Tensor) else None for own in logits)
    return (ours.numbers(), theirs.numbers()) if ours and theirs and ours.shape == theirs.shape else None
