"""A reproducer is made to be posted, so drawn values replace the private ones wherever they show the same fault."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import NamedTuple

from checkmodel.checking.sources.generated import GeneratedSource
from checkmodel.checking.trials import shapes_of
from checkmodel.diagnose.experiments.budget import OutOfTime
from checkmodel.diagnose.experiments.candidates import Build, Candidate, tight_rules
from checkmodel.diagnose.experiments.observations import Observation, as_large_as, same_failure_as
from checkmodel.diagnose.experiments.runs import Experiments
from checkmodel.diagnose.findings import Finding, Findings
from checkmodel.diagnose.minimise import minimise
from checkmodel.diagnose.passes.cures import CureSearch
from checkmodel.diagnose.reproducer.lookalikes import SPREADS, Lookalikes, Spread, says_something
from checkmodel.diagnose.reproducer.weights import weights_of
from checkmodel.graph import walk
from checkmodel.graph.index import Index
from checkmodel.graph.signature import pin_inputs
from checkmodel.graph.writing import WeightFile, write_copy
from checkmodel.tensors.tensor import Tensor, Value, Values, tensors_in
from checkmodel.tolerance.usual import Usual
from checkmodel.values import options
from checkmodel.values.text import listing

_MOST_TRIES = 10
_WEIGHTS, _INPUTS, _COMPUTED = "the model's own weights", "your own inputs", "values that the real model computed"
_OF_A_STEP = "a step's tokens or state"
_MLIR = "the whole .mlir model with its weights"


class _Private(NamedTuple):
    number: int  # among the look-alikes
    what: str
    name: str


def with_drawn_values(experiments: Experiments, findings: Findings, finding: Finding) -> list[Finding]:
    """The ways to show a finding, with the least private data first. The last is the finding as it is."""
    with experiments.calling_it_a_hang_after(findings.hang_seconds):
        return _Search(experiments, findings, finding).run()


class _Origins(NamedTuple):
    """Of the whole model's values. Any other, such as one from inside a function, may owe something to either."""

    public: set[str]  # their elements owe nothing to a weight or to the user's data
    private: dict[str, str]  # with what each is


def _origins(findings: Findings) -> _Origins:
    problem, recording = findings.problem, findings.recording
    is_given = any(options.is_set(problem.plan.case, field) for field in options.GIVING)
    inputs = {*problem.whole.trusted.inputs, *problem.whole.suspect.inputs, *problem.plan.built_in}
    is_generated = isinstance(problem.evidence.source, GeneratedSource) and not is_given
    private = {} if is_generated else dict.fromkeys(inputs, _INPUTS if is_given or not problem.steps else _OF_A_STEP)
    if recording is None:
        return _Origins(inputs - private.keys(), private)
    model = problem.whole.trusted.model()
    private = {weight.name: _WEIGHTS for weight in weights_of(model.proto, model)} | private
    if not private:
        return _Origins(inputs | recording.values.keys(), private)
    private = dict.fromkeys(Index(model.proto.graph, nested=True).downstream(private), _COMPUTED) | private
    made = {name for graph in walk.graphs(model.proto.graph) for name in walk.defined_names(graph)}
    # Names inside a function say nothing of where its results go.
    return _Origins((inputs if model.proto.functions else inputs | made) - private.keys(), private)


def _mapped(value: Value, change: Callable[[Tensor], Tensor]) -> Value:
    if isinstance(value, list):
        return [_mapped(item, change) for item in value]
    if isinstance(value, dict):
        keys = change(Tensor.from_numpy(list(value))).stored().tolist() if _has_words(value) else value
        return {key: _mapped(item, change) for key, item in zip(keys, value.values(), strict=True)}
    return None if value is None else change(value)


def _has_words(keys: Collection[int | str]) -> bool:
    return any(isinstance(key, str) for key in keys)


def _tensors(value: Value) -> list[Tensor]:
    """With a map's keys, where those are words."""
    keys = [Tensor.from_numpy(list(value))] if isinstance(value, dict) and _has_words(value) else []
    return [*keys, *tensors_in(value)]


class _Search:
    def __init__(self, experiments: Experiments, findings: Findings, finding: Finding) -> None:
        self._experiments, self._problem, self._finding = experiments, findings.problem, finding
        self._lookalikes, candidate = Lookalikes(), finding.candidate
        self._builds = [candidate.trusted, candidate.suspect] if candidate.has_two_models else [candidate.suspect]
        self._recorder = self._problem.other
        if findings.recording and not (candidate.is_whole and self._recorder):
            self._recorder = findings.recording.recorder
        self._public, self._derived = _origins(findings)
        weights = [self._weights(build) for build in self._builds]
        inputs = [item for build in self._builds for item in self._inputs(build)]
        self._private = [*(item for own in weights for item in own), *inputs]
        # Where each model has weights of its own, as after a fusion, no draw would keep the two in agreement.
        first, last = ({item.number for item in own} for own in (weights[0], weights[-1]))
        self._bound = first ^ last if first - last and last - first else set()
        self._tried: dict[frozenset[int], Finding | None] = {}

    def run(self) -> list[Finding]:
        free = list(dict.fromkeys(item.number for item in self._private if item.number not in self._bound))
        candidate = self._finding.candidate
        real = replace(self._finding, private_data=self._described({*free, *self._bound}))
        self._tried[frozenset(free)] = real
        if (self._recorder or not candidate.expected) and not candidate.suspect.step:
            with contextlib.suppress(OutOfTime):
                # Most faults need no real value, and most of the others need only the weights or only the inputs.
                weights = {item.number for item in self._private if item.what == _WEIGHTS}
                kinds = ([own for own in free if own in weights], [own for own in free if own not in weights])
                minimise(next((kept for kept in ([], *kinds) if self._shows(kept)), free), self._shows)
        found = [(len(kept), shown) for kept, shown in self._tried.items() if shown and shown is not real]
        return [*(shown for _, shown in sorted(found, key=lambda pair: pair[0])), real]

    def _weights(self, build: Build) -> list[_Private]:
        model = build.model()
        weights = weights_of(model.outline, model, self._derived) if model.outline else ()
        return [
            _Private(self._lookalikes.number_of(value), self._derived.get(name, _WEIGHTS), name)
            for name, value, _ in weights
        ]

    def _inputs(self, build: Build) -> list[_Private]:
        return [
            _Private(self._lookalikes.number_of(tensor), self._derived.get(name, _COMPUTED), name)
            for name, value in build.inputs.items()
            for tensor in _tensors(value)
            if name not in self._public and says_something(tensor)
        ]

    def _described(self, real: Collection[int]) -> list[str]:
        names: dict[str, dict[str, None]] = {}
        for item in (item for item in self._private if item.number in real):
            names.setdefault(item.what, {})[item.name] = None
        is_mlir = any(build.model().outline is None for build in self._builds)
        return [_MLIR] * is_mlir + [f"{what} ({listing(own)})" for what, own in names.items()]

    def _shows(self, kept: list[int]) -> bool:
        """Whether the fault shows when all but these are drawn."""
        if (key := frozenset(kept)) not in self._tried and len(self._tried) <= _MOST_TRIES:
            real = key | self._bound
            self._tried[key] = next(filter(None, (self._try(real, spread) for spread in SPREADS)), None)
        return self._tried.get(key) is not None

    def _try(self, real: Collection[int], spread: Spread) -> Finding | None:
        self._experiments.budget.announce("trying drawn values in the reproducer")
        builds = [self._redrawn(build, real, spread) for build in self._builds]
        if (expected := self._expected(builds[0])) is None:
            return None
        before = self._finding.candidate
        rules = replace(before.rules, rounding={})
        tight = tight_rules({name: Usual.of(value) for name, value in expected.items()}, rules)
        candidate = replace(
            before, key=object(), trusted=builds[0], suspect=builds[-1], expected=expected, rules=rules, tight=tight
        )
        if before.rules.rounding and (measured := self._experiments.judge.rounding_of(candidate)):
            candidate = replace(candidate, rules=replace(rules, rounding=measured.rounding))
        seen = self._experiments.observe(candidate, self._finding.guilt.backend)
        if not self._is_the_same_fault(candidate, seen):
            return None
        return replace(self._finding, candidate=candidate, observation=seen, private_data=self._described(real))

    def _redrawn(self, build: Build, real: Collection[int], spread: Spread) -> Build:
        drawn = {item.number for item in self._private if item.number not in real}

        def draw(tensor: Tensor) -> Tensor:
            return self._lookalikes.draw(tensor, spread) if self._lookalikes.number_of(tensor) in drawn else tensor

        inputs = {name: own if name in self._public else _mapped(own, draw) for name, own in build.inputs.items()}
        if (model := build.model()).outline is None:
            return Build(build.model, inputs)
        proto, path = walk.copy_of(model.proto), self._experiments.files.new_folder() / "model.onnx"
        file = WeightFile.apart_from(model, path.parent)
        for weight in list(weights_of(proto, model, self._derived)):
            weight.overwrite(draw(weight.value), file)
        # Flags that fix shapes are dropped for any model but the user's own.
        if self._finding.candidate.is_whole and self._problem.suspect.shape_information:
            pin_inputs(proto.graph, shapes_of(inputs))
        copy = write_copy(proto, model, path)
        return Build(lambda: copy, inputs)

    def _expected(self, trusted: Build) -> Values | None:
        names = self._finding.candidate.expected
        if not names or self._recorder is None:
            return {}
        outcome = self._experiments.run(self._recorder, trusted.model(), [trusted.inputs], only_for_values=True)
        if outcome.failure or not names.keys() <= outcome.outputs[0].keys():
            return None
        return {name: outcome.outputs[0][name] for name in names}

    def _is_the_same_fault(self, candidate: Candidate, seen: Observation) -> bool:
        first, backend = self._finding.observation, self._finding.guilt.backend
        fails = same_failure_as(first)
        if not as_large_as(first, fails)(seen) or (first.mismatches and not seen.mismatches):
            return False
        # Drawn weights can also set two models apart in a way that the real ones do not.
        if candidate.has_two_models and not as_large_as(seen, fails)(first):
            return False
        cure = self._finding.best_cure
        return not cure or CureSearch(self._experiments, candidate, backend, self._finding.fails or fails).cures(cure)
