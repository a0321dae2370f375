"""Measuring how far honest rounding moves the reference model's outputs. The test side's outputs play no part."""

from __future__ import annotations

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from checkmodel.backends.api import Backend
from checkmodel.checking.evaluators import evaluate, evaluators
from checkmodel.checking.plan.plan import Plan
from checkmodel.checking.yardstick.formats import NarrowFormat, only_simulates
from checkmodel.checking.yardstick.noisy_runs import LARGEST_OUTPUTS, NoisyRuns, SetRuns, Unmeasurable
from checkmodel.execution.requests import Outcome
from checkmodel.graph import walk
from checkmodel.graph.model import Model
from checkmodel.graph.names import named_copy
from checkmodel.graph.rewrite import noisy_model
from checkmodel.graph.writing import write_copy
from checkmodel.system.cleanup import scratch_folder
from checkmodel.tensors.tensor import Tensor, Values, tensors_in
from checkmodel.tolerance.allowances import Allowance, OutputRuns, allowance_of
from checkmodel.tolerance.comparison import aligned, as_compared
from checkmodel.tolerance.rules import Rules
from checkmodel.values.errors import UsageError
from checkmodel.values.ports import Exposure
from checkmodel.values.results import Accelerator
from checkmodel.values.text import byte_size

_UNSTEADY_OR_LARGE = f"rounding changes its shape, or the outputs are over {byte_size(LARGEST_OUTPUTS)}"


class Subject(NamedTuple):
    """A model, with input sets and what the reference made of them."""

    model: Model
    sets: Sequence[Values]
    expected: Sequence[Values]
    rules: Rules


@dataclass(frozen=True)
class Measurement:
    allowances: list[dict[str, Allowance]] = field(default_factory=list)  # by input set, then by output
    method: str = ""
    obstacle: str = ""  # why some output has none


def is_beyond_judging(plan: Plan) -> str:
    """Why rounding is no yardstick for this check at all, if it is not."""
    if any(map(only_simulates, plan.backends.by_role().values())):
        return "a simulation differs by its number format alone, so judging it by that format would be circular"
    if plan.model.outline is not None and walk.unseeded_random_nodes(plan.model.outline):
        return "random operators without a seed move the outputs more than rounding does"
    return ""


def measure(plan: Plan, subject: Subject, placed: Sequence[Accelerator] = (), only_quick: bool = False) -> Measurement:
    """`placed` says which nodes a narrow device took, where that is known."""
    if obstacle := is_beyond_judging(plan):
        return Measurement(obstacle=obstacle)
    if subject.model.outline is None:
        return Measurement(obstacle="an .mlir model cannot be rewritten to measure its rounding")
    narrow = plan.narrow_format
    noisy = noisy_model.jittered(subject.model.proto, _narrowing(narrow, subject.model, placed))
    if all(exposure == Exposure() for exposure in noisy.exposures.values()):
        exact = dict.fromkeys(noisy.exposures, Allowance())
        return Measurement([exact for _ in subject.sets], "nothing in this model rounds, so outputs must be equal")
    formats = " and ".join([narrow.name] if narrow else sorted(dtype.name for dtype in noisy.formats)) or "its"
    obstacles = []
    with scratch_folder() as folder:
        model = write_copy(noisy.proto, subject.model, folder / "jittered.onnx")
        for backend in evaluators(plan, only_quick):
            found, complaint = _measure_on(backend, plan, subject._replace(model=model), noisy.exposures)
            if complaint:
                obstacles.append(f"{backend.name} cannot run the model with noise added: {complaint}")
            if any(found):
                where = shlex.join([backend.name, *backend.flags])
                method = f"measured on {where}, from how far {formats} rounding moves the reference model"
                return Measurement(found, method, obstacles[-1] if complaint else _UNSTEADY_OR_LARGE)
    return Measurement(obstacle=next(iter(obstacles), _UNSTEADY_OR_LARGE))


def _measure_on(
    backend: Backend, plan: Plan, jittered: Subject, exposures: Mapping[str, Exposure]
) -> tuple[list[dict[str, Allowance]], str]:
    """Each set's allowances, and what the backend said if it failed."""

    quiet = replace(plan, runner=plan.runner.quiet())

    def run(sets: list[Values]) -> Outcome:
        return evaluate(quiet, backend, jittered.model, sets)

    decides = any(exposure.decisions for exposure in exposures.values())
    runs = NoisyRuns(jittered.model, jittered.sets, jittered.expected, decides, run)
    found: list[dict[str, Allowance]] = [{} for _ in jittered.sets]
    try:
        for trial, outputs in runs.by_trial():
            found[trial] = _allowances(jittered.expected[trial], outputs, jittered.rules, exposures)
    except (Unmeasurable, UsageError) as error:
        return [], str(error)
    return found, runs.complaint


def _narrowing(
    narrow: NarrowFormat | None, model: Model, placed: Sequence[Accelerator]
) -> noisy_model.Narrowing | None:
    if narrow is None:
        return None
    on_device = {name for accelerator in placed for name in accelerator.nodes_on}
    known = {node.name for node in walk.all_nodes(named_copy(model.proto))}
    nodes = on_device if narrow.on_device and on_device and on_device <= known else None
    return noisy_model.Narrowing(narrow.epsilon, nodes, narrow.rounds_once)


def _allowances(
    expected: Values, outputs: SetRuns, rules: Rules, exposures: Mapping[str, Exposure]
) -> dict[str, Allowance]:
    plain = aligned(expected, outputs.plain, rules)
    gentle, strong = ([aligned(expected, run, rules) for run in kind] for kind in (outputs.gentle, outputs.strong))

    def tensors(values: Values, name: str) -> list[Tensor]:
        return [as_compared(tensor, rules) for tensor in tensors_in(values.get(name))]

    found = {}
    for name in expected.keys() & exposures.keys():
        tipping = strong if exposures[name].decisions else []
        runs = OutputRuns(tensors(plain, name), *([tensors(run, name) for run in kind] for kind in (gentle, tipping)))
        if allowance := allowance_of(runs, exposures[name]):
            same_layout = repr(runs.plain) == repr(tensors(expected, name))
            found[name] = allowance if same_layout else allowance._replace(loose=None)
    return found
