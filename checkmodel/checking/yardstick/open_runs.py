"""Finding the elements of the reference's outputs that ONNX leaves open, by running it with other answers there."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from checkmodel.checking.evaluators import evaluators, request_for
from checkmodel.checking.plan.plan import Plan
from checkmodel.execution.requests import Runs
from checkmodel.execution.session import BuildSession
from checkmodel.graph.model import Model
from checkmodel.graph.read import idioms
from checkmodel.graph.read.usage import Usage
from checkmodel.graph.rewrite.open_model import Circumstances, Domains, open_inputs, opened
from checkmodel.graph.writing import write_copy
from checkmodel.system.cleanup import scratch_folder
from checkmodel.tensors.dtypes import Array
from checkmodel.tensors.tensor import Value, Values, element_count, tensors_in, values_digest
from checkmodel.tolerance.allowances import ANY_FINITE, ANYTHING, Allowance, Lengths
from checkmodel.values.ports import Shape

_RUNS = 6  # of each kind, since one other answer may change nothing behind a Relu or an ArgMax
_FAR_FROM_ZERO = 1000

Allowances = dict[str, Allowance]


def with_open_results(
    plan: Plan,
    model: Model,
    sets: Sequence[tuple[Values, Values]],
    found: list[Allowances],
    domains: Domains,
    only_quick: bool,
) -> list[Allowances]:
    """For each set's inputs and outputs, its allowances. Where the copy does not run, nothing is excused."""
    if not (found or domains.operators) or plan.draws_seeded_numbers:
        return found
    proto = opened(model.proto, Usage(model, {}), _circumstances([inputs for inputs, _ in sets]), domains)
    if proto is None:
        return found
    with scratch_folder() as folder:
        copy = write_copy(proto, model, folder / "opened.onnx")
        for backend in evaluators(plan, only_quick):
            with plan.runner.quiet().open(request_for(plan, backend, copy)) as session:
                if not session.load().failure:
                    each = zip(found or [{} for _ in sets], sets, strict=True)
                    result = [_opened(own, *pair, session) for own, pair in each]
                    return result if any(result) else found
    return found


def _circumstances(sets: Sequence[Values]) -> Circumstances:
    tensors = [tensor for values in sets for tensor in tensors_in(list(values.values()))]
    floats = [tensor.numbers() for tensor in tensors if tensor.size and tensor.dtype.kind == "float"]
    return Circumstances(
        has_empty_inputs=any(not tensor.size for tensor in tensors),
        has_hiding_inputs=any((numbers < idioms.HIDDEN).any() for numbers in floats),
        has_large_inputs=any((numbers > _FAR_FROM_ZERO).all() for numbers in floats),
    )


def _opened(allowances: Allowances, inputs: Values, expected: Values, session: BuildSession) -> Allowances:
    def run(*switches: Values) -> list[Values]:
        runs = Runs([inputs | own for own in switches], keep_going=True)
        return session.run(runs, keep=True).outputs or [{} for _ in switches]

    plain, changed = run(open_inputs(0), open_inputs(0, finite=True, anything=True, nan=True))
    if not plain or values_digest([plain]) == values_digest([changed]):
        return allowances
    finite = run(*(open_inputs(seed, finite=True) for seed in range(_RUNS)))
    mirrored = open_inputs(1, anything=True, sign=-1)  # so that every element has had both signs
    anything = run(*(open_inputs(seed, anything=True, nan=not seed) for seed in range(_RUNS)), mirrored)
    result = {}
    for name in (name for name in expected if name in allowances or name in plain):
        allowance = allowances.get(name, Allowance())
        unsettled = np.zeros(element_count(expected[name]), np.int8)
        for openness, runs in ((ANY_FINITE, finite), (ANYTHING, anything)):
            for other in (values[name] for values in runs if name in values):
                if _layout(other) == _layout(plain[name]) == _layout(expected[name]):
                    unsettled[np.concatenate([np.zeros(0, bool), *_moved(plain[name], other)])] = openness
                elif _layout(other) != _layout(plain[name]):
                    allowance = allowance._replace(lengths=Lengths(2**62, math.inf, is_restless=True))
        # An output with no finite value has no measured rounding, and needs none if all of it is open.
        if name in allowances or (unsettled.size and (unsettled == ANYTHING).all()):
            result[name] = allowance._replace(unsettled=unsettled) if unsettled.any() else allowance
    return result


def _layout(value: Value) -> list[Shape]:
    return [tensor.shape for tensor in tensors_in(value)]


def _moved(plain: Value, other: Value) -> Iterator[Array]:
    for first, second in zip(tensors_in(plain), tensors_in(other), strict=True):
        before, after = first.numbers().reshape(-1), second.numbers().reshape(-1)
        yield np.asarray((before != after) & ((before == before) | (after == after)), bool)  # NaN stays NaN
