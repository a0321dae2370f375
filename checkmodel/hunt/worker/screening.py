"""Running generated models on both sides, as cheaply as can be: many in one, where a compile is slow."""

from __future__ import annotations

import itertools
import re
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from checkmodel.backends import choice, registry
from checkmodel.backends.api import Backend
from checkmodel.checking.loop import replay
from checkmodel.checking.plan.setup import Setup
from checkmodel.checking.sides.compiled import as_fault
from checkmodel.checking.yardstick.formats import narrow_format
from checkmodel.diagnose.experiments.budget import OutOfTime
from checkmodel.execution.requests import Outcome, Request, Runs
from checkmodel.graph.signature import open_orders
from checkmodel.graph.writing import write_outline
from checkmodel.hunt.generator.building import Built, merged, prefix_of
from checkmodel.hunt.generator.drafts import POSITIVE, Draft
from checkmodel.tensors.protos import pb
from checkmodel.tensors.tensor import Values, tensors_in, values_digest
from checkmodel.tolerance.usual import Usual, usual_rules
from checkmodel.values.case import Flags
from checkmodel.values.errors import UsageError
from checkmodel.values.memory import Guards, MemoryFault
from checkmodel.values.results import Accelerator, Failure, Result
from checkmodel.values.terms import Status

_LEAST_SIZE = 0.1  # operands are about 1, so a smaller output is a difference of larger numbers
_LEAST_PATIENCE_SECONDS = 10

Ending = Literal["agrees", "alarm", "unsupported", "rejected"]
_ENDINGS: dict[Status, Ending] = {
    "mismatch": "alarm",
    "test-failed": "alarm",
    "reference-failed": "rejected",
    "error": "rejected",
}


@dataclass(frozen=True)
class Screened:
    draft: Draft
    built: Built
    ending: Ending
    failure: Failure | None = None
    expected: Values = field(default_factory=dict)
    actual: Values = field(default_factory=dict)
    error: float = 0.0  # the largest, as a share of its output's size
    is_on_device: bool = False
    is_quantised: bool = False  # whether the device ran a product of it in 8 bits

    @property
    def was_compared(self) -> bool:
        return self.ending in ("agrees", "alarm")

    @property
    def memory(self) -> MemoryFault | None:
        return self.failure.memory if self.failure else None


def sort_of(fault: MemoryFault) -> str:
    """One bug of a compiler's loops strikes in many operators, so this is all that tells memory faults apart."""
    return f"{fault.access} {fault.place} {'an input' if fault.buffer == 'input' else 'an allocation'}"


class Screen:
    def __init__(self, setup: Setup) -> None:
        self.setup, self.runner = setup, setup.runner
        self.reference, self.test = setup.backends.by_role()["reference"], setup.backends.test
        self.is_slow = self.reference.has_builds or self.test.has_builds
        self.has_device = any(side.describe_device() for side in (self.reference, self.test))
        self.is_guarded = self.test.obstacle_to_guards() is None
        self.known_faults: set[str] = set()  # sorts of memory faults, which no batch is split for
        self.splits = 0  # of batches whose failure named no graph
        # One model that a compiler rejects would cost a whole batch, so a quick backend sees each one first.
        self._vetter = self.backend(choice.QUICK_EVALUATOR) if self.reference.has_builds else self.reference
        warm_flags = device.warm_flags if (device := self.test.describe_device()) else ()
        self._warm_test = (self.variant(self.test.given_flags + warm_flags) if warm_flags else None) or self.test
        self._narrow = narrow = narrow_format(setup)
        self.has_8_bits, self.quantises = bool(narrow and narrow.eight_bits), bool(narrow and narrow.quantises)
        self._numbers = itertools.count()

    def backend(self, wanted: choice.Choice) -> Backend | None:
        return registry.create_if_usable(*wanted, None, self.setup.model)

    def variant(self, flags: Flags) -> Backend | None:
        """The test side, with these flags in the place of its own."""
        test = self.test
        return registry.create_if_usable(test.name, flags, test.compiler, self.setup.model, on=test.far_machine)

    def one(self, draft: Draft) -> Screened:
        """Raises Invalid."""
        return self.several([(draft, draft.build())])[0]

    def several(self, cases: Sequence[tuple[Draft, Built]]) -> list[Screened]:
        """They must have the same opsets."""
        vetted = [self._vetted(draft, built) for draft, built in cases]
        references = [outcome for _, _, outcome in vetted]
        models = [built for _, built, _ in vetted]
        if self._vetter is not self.reference:
            references = self._unless_failed(references, self.reference, models, [])
        builds: list[list[Built]] = []
        tests = self._unless_failed(references, self._warm_test, models, builds)
        screened = [
            self._confirmed(self._judged(draft, built, reference, test), reference)
            for (draft, built, _), reference, test in zip(vetted, references, tests, strict=True)
        ]
        # Values come first, or one common memory fault would hide every wrong answer.
        faults = {id(built): failure for built, failure in self._memory_faults(builds if self.is_guarded else [])}
        return [
            replace(seen, ending="alarm", failure=faults[id(seen.built)])
            if seen.ending == "agrees" and id(seen.built) in faults
            else seen
            for seen in screened
        ]

    def _confirmed(self, seen: Screened, reference: Outcome) -> Screened:
        """What an earlier model left on a device must not be blamed on this one."""
        if self._warm_test is self.test or seen.ending != "alarm":
            return seen
        return self._judged(seen.draft, seen.built, reference, self.run(self.test, seen.built.proto, seen.built.inputs))

    def _memory_faults(self, builds: list[list[Built]]) -> Iterator[tuple[Built, Failure]]:
        """One model for each new sort. The builds are in the cache, so only the search for that model compiles."""
        known = set(self.known_faults)

        def new_fault(models: list[Built]) -> Failure | None:
            failure = self.run(self.test, *_as_one(models), guards="all").failure
            return failure if failure and failure.memory and sort_of(failure.memory) not in known else None

        for models in builds:
            failure = new_fault(models)
            while failure and len(models) > 1:
                named, half = _named_in(failure, models), len(models) // 2
                first, models = ([models[named[0]]], []) if named else (models[:half], models[half:])
                if failure := new_fault(first):
                    models = first
                elif models:
                    failure = new_fault(models)
            if failure and failure.memory:
                known.add(sort_of(failure.memory))
                yield models[0], failure

    def _vetted(self, draft: Draft, built: Built) -> tuple[Draft, Built, Outcome]:
        """NaN would hide a difference, so a model that gives it gets other values."""
        outcome = self.run(self._vetter, built.proto, built.inputs) if self._vetter else Outcome([{}])
        if outcome.failure or draft.style == POSITIVE or not _has_nan(outcome.outputs[0]):
            return draft, built, outcome
        draft = replace(draft, style=POSITIVE)
        return self._vetted(draft, draft.build())

    def _unless_failed(
        self, earlier: list[Outcome], backend: Backend, models: list[Built], builds: list[list[Built]]
    ) -> list[Outcome]:
        sound = [built for built, outcome in zip(models, earlier, strict=True) if not outcome.failure]
        batches = [sound] if backend.has_builds else [[built] for built in sound]
        outcomes = (outcome for batch in batches for outcome in self._run_together(backend, batch, builds))
        return [outcome if outcome.failure else next(outcomes) for outcome in earlier]

    def _run_together(self, backend: Backend, models: list[Built], builds: list[list[Built]]) -> list[Outcome]:
        """`builds` gets the models of each build that ran."""
        if not models:
            return []
        whole = self.run(backend, *_as_one(models))
        builds += [] if whole.failure else [models]
        if len(models) == 1:
            return [whole]
        if not whole.failure:
            return [_part_of(whole, prefix_of(position)) for position in range(len(models))]
        if len(named := _named_in(whole.failure, models)) == 1:  # what the compiler declines needs no second look
            at = named[0]
            others = self._run_together(backend, [*models[:at], *models[at + 1 :]], builds)
            own = [whole] if whole.failure.unsupported else self._run_together(backend, [models[at]], builds)
            return [*others[:at], *own, *others[at:]]
        self.splits += 1
        half = len(models) // 2
        return self._run_together(backend, models[:half], builds) + self._run_together(backend, models[half:], builds)

    def run(self, backend: Backend, proto: pb.ModelProto, inputs: Values, guards: Guards | None = None) -> Outcome:
        return self._attempt(lambda request: self.runner.run(request, Runs([inputs], guards=guards)), backend, proto)

    def may_differ(self, built: Built) -> bool:
        """False if the sides are one compiler, which says that it leaves this model as it is."""
        if registry.install_of(self.reference) != registry.install_of(self.test):
            return True

        def ask(request: Request) -> Outcome:
            return self.runner.ask(request, built.inputs, lambda backend, job: backend.applied_passes(job))

        sides = (self.test, self.reference)
        return any(self._attempt(ask, side, built.proto).answer != [] for side in sides)

    def _attempt(self, work: Callable[[Request], Outcome], backend: Backend, proto: pb.ModelProto) -> Outcome:
        path = self.setup.scratch / f"{next(self._numbers)}.onnx"
        is_test = backend in (self.test, self._warm_test)
        like = self.setup.request("test" if is_test else "reference")
        if not is_test:  # a short --timeout is for hangs of the suspect, and not for a worker's start
            like = replace(like, timeout=max(like.timeout, _LEAST_PATIENCE_SECONDS))
        try:
            outcome = work(replace(like, backend=backend, model=write_outline(proto, path, like.model)))
        except UsageError as error:  # the survey has shown that the flags are good, so this is about the model
            outcome = Outcome(failure=Failure(like.side, "compile", "error", str(error), unsupported=True))
        path.unlink()
        if time.monotonic() >= self.runner.deadline:
            raise OutOfTime
        return outcome

    def _judged(self, draft: Draft, built: Built, reference: Outcome, test: Outcome) -> Screened:
        result, error = self._check(built, reference, as_fault(self.setup, test))
        failure, expected = result.failure, {} if reference.failure else reference.outputs[0]
        if failure:
            ending = "unsupported" if failure.unsupported else _ENDINGS[result.status]
            return Screened(draft, built, ending, failure, expected)
        is_on_device = any(side.accelerator and side.accelerator.nodes_on for side in (reference, test))
        ending = _ENDINGS.get(result.status, "agrees")
        return Screened(
            draft, built, ending, None, expected, test.outputs[0], error, is_on_device, _is_quantised(reference, test)
        )

    def differ(self, built: Built, expected: Values, actual: Values, slack: float) -> bool:
        return self._check(built, Outcome([expected]), Outcome([actual]), slack)[0].status == "mismatch"

    def _check(self, built: Built, reference: Outcome, test: Outcome, slack: float = 1) -> tuple[Result, float]:
        """By what rounding usually does. With the largest error as a share of its output's size, and at most 1."""
        if not (reference.failure or test.failure) and values_digest(reference.outputs) == values_digest(test.outputs):
            return Result("pass"), 0.0  # as most are, and this takes a fraction of the time
        usual, narrow = {}, self._narrow
        epsilon = 0.0 if narrow is None else narrow.usual_epsilon if _is_quantised(reference, test) else narrow.epsilon
        for name, value in ({} if reference.failure else reference.outputs[0]).items():
            own = Usual.of(value, epsilon)
            usual[name] = own._replace(size=max(own.size, _LEAST_SIZE), share=slack * own.share)
        result = replay(reference, test, usual_rules(usual, open_orders(built.proto.graph)))
        failing = (output for output in result.outputs if not output.passed)
        shares = ((own.max_abs or np.inf) / (usual[own.name].size if own.name in usual else 1) for own in failing)
        return result, min(1, max(shares, default=0))


def _is_quantised(*sides: Outcome) -> bool:
    return any(side.accelerator and side.accelerator.quantised for side in sides)


def _has_nan(values: Values) -> bool:
    return any(item.dtype.inexact and np.isnan(item.numbers()).any() for item in tensors_in(list(values.values())))


def _as_one(models: list[Built]) -> tuple[pb.ModelProto, Values]:
    return merged(models) if len(models) > 1 else (models[0].proto, models[0].inputs)


def _named_in(failure: Failure, models: list[Built]) -> list[int]:
    return [at for at in range(len(models)) if re.search(rf"\b{prefix_of(at)}", failure.message)]


def _part_of(whole: Outcome, prefix: str) -> Outcome:
    outputs = {name.removeprefix(prefix): value for name, value in whole.outputs[0].items() if name.startswith(prefix)}
    if (placed := whole.accelerator) is None:
        return Outcome([outputs])
    on, quantised = ([name for name in names if prefix in name] for names in (placed.nodes_on, placed.quantised))
    return Outcome([outputs], accelerator=Accelerator(placed.name, on, [], quantised))
