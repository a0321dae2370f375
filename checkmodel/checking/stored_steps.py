"""The steps of two saved references, for `checkmodel compare`. Each of them has followed its own tokens."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from checkmodel.checking.steps.chains import Step
from checkmodel.checking.steps.layout import Layout
from checkmodel.checking.steps.recording import RecordedChain, recorded_chains
from checkmodel.checking.trials import Batch, Trial
from checkmodel.inputs.stored_data import StoredData
from checkmodel.tensors.tensor import Values, values_digest
from checkmodel.values.results import Doubt, InputSet, Notice
from checkmodel.values.text import listing

_ADVICE = "A check with --golden gives both sides the same inputs at every step"


class _Pair(NamedTuple):
    prefix: str  # of its names, which is the folder that it is in
    reference: RecordedChain
    test: RecordedChain

    def judged(self, chain: RecordedChain, run: int) -> Values:
        """Without the model, nothing says where the padding is. After the prompt, only the state has any."""
        outputs, course = chain.stored(run), self.reference.course
        if course.is_padded:
            outputs = {name: value for name, value in outputs.items() if run and name not in chain.layout.state}
        return {self.prefix + name: value for name, value in outputs.items()}


class StoredSteps:
    def __init__(self) -> None:
        self._pairs: list[_Pair] = []
        self.state: dict[str, str] = {}
        self.warnings: list[Notice] = []

    def add(self, reference: StoredData, test: StoredData, prefix: str) -> None:
        ours, theirs = ({own.course.name: own for own in _chains(side)} for side in (reference, test))
        self._pairs += [_Pair(prefix, chain, theirs[name]) for name, chain in ours.items() if name in theirs]
        if reference.steps and ours.keys() & theirs.keys():
            self.state |= {prefix + made: prefix + fed for made, fed in reference.steps.state.items()}
        # Plain files beside a saved reference stand for its input sets alone.
        is_needed = bool(test.manifest or (reference.steps and not reference.steps.follow_sets))
        for side, lone, kind in (
            (reference, ours.keys() - theirs.keys(), Doubt if is_needed else Notice),
            (test, theirs.keys() - ours.keys(), Notice),
        ):
            if lone:
                message = f"not compared: only {side.source} has the steps of {listing(sorted(lone))}"
                self.warnings.append(kind("unread-files", message))

    @property
    def input_sets(self) -> list[InputSet]:
        courses = ((pair.prefix, pair.reference.course) for pair in self._pairs)
        return [InputSet(course.sizes, course.values, [], prefix + course.name) for prefix, course in courses]

    def batches(self, start: int) -> Iterator[Batch]:
        """It warns of a chain whose sides part, and goes on to the next."""
        for at, pair in enumerate(self._pairs, start):
            course, name = pair.reference.course, pair.prefix + pair.reference.course.name
            for run in range(course.runs):
                if not _have_the_same_inputs(pair, run):
                    message = f"{name} is not compared from step {course.step(run)} on, where the inputs differ"
                    self.warnings.append(Doubt("unread-files", f"{message}. {_ADVICE}"))
                    break
                ours, theirs = pair.judged(pair.reference, run), pair.judged(pair.test, run)
                yield Batch([Trial(name, {}, {"reference": ours, "test": theirs}, step=Step(pair.reference, run))], at)


def _chains(data: StoredData) -> list[RecordedChain]:
    return recorded_chains(data, Layout(data.steps.state, None)) if data.steps else []


def _have_the_same_inputs(pair: _Pair, run: int) -> bool:
    if run >= pair.test.course.runs:
        return False
    ours, theirs = (dict(sorted(chain.inputs(run).items())) for chain in (pair.reference, pair.test))
    return values_digest([ours]) == values_digest([theirs])
