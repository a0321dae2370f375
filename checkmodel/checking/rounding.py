"""Measuring how far honest rounding moves the reference model's outputs. The test side's outputs play no part."""

from __future__ import annotations

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from checkmodel.backends.api import Backend
from checkmodel.checking.evaluators import evaluators, request_for
from checkmodel.checking.formats import NarrowFormat, narrow_format
from checkmodel.checking.setup import Setup
from checkmodel.compare.outputs import Rules, aligned, as_compared
from checkmodel.compare.spread import GENTLE, STRONG, Allowance, Runs, allowance_of
from checkmodel.execution.runner import Runner
from checkmodel.graph import jitter, walk
from checkmodel.graph.model import Model
from checkmodel.graph.names import named_copy
from checkmodel.graph.writing import write_copy
from checkmodel.system.cleanup import scratch_folder
from checkmodel.tensors.tensor import Tensor, Values, tensors_in, values_digest
from checkmodel.values.errors import UsageError
from checkmodel.values.ports import Exposure
from checkmodel.values.results import Accelerator

# A small model is cheap to run often. In a large one, many elements make up for few runs.
_SMALL_BYTES, _MANY_ELEMENTS = 2**21, 256
_RUNS_OF_SMALL, _RUNS_OF_LARGE, _RUNS_FOR_FEW_ELEMENTS = 8, 2, 4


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


def is_beyond_judging(setup: Setup) -> str:
    """Why rounding is no yardstick for this check at all, if it is not."""
    if any(backend.simulated and not backend.emulated for backend in setup.sides.by_role().values()):
        return "a simulation differs by its number format alone, so judging it by that format would be circular"
    if setup.model.outline is not None and walk.unseeded_random_nodes(setup.model.outline):
        return "random operators without a seed move the outputs more than rounding does"
    narrow = narrow_format(setup)
    return f"the backend does not say how precise {narrow.name} is" if narrow and not narrow.epsilon else ""


def measure(
    setup: Setup, runner: Runner, subject: Subject, placed: Sequence[Accelerator] = (), only_quick: bool = False
) -> Measurement:
    """`placed` says which nodes a narrow device took, where that is known."""
    if obstacle := is_beyond_judging(setup):
        return Measurement(obstacle=obstacle)
    if subject.model.outline is None:
        return Measurement(obstacle="an .mlir model cannot be rewritten to measure its rounding")
    narrow = narrow_format(setup)
    noisy = jitter.jittered(subject.model.proto, _narrowing(narrow, subject.model, placed))
    if all(exposure == Exposure() for exposure in noisy.exposures.values()):
        exact = dict.fromkeys(noisy.exposures, Allowance())
        return Measurement([exact for _ in subject.sets], "nothing in this model rounds, so outputs must be equal")
    formats = " and ".join([narrow.name] if narrow else sorted(dtype.name for dtype in noisy.formats)) or "its"
    obstacles = []
    with scratch_folder() as folder:
        model = write_copy(noisy.proto, subject.model, folder / "jittered.onnx")
        for backend in evaluators(setup, only_quick):
            runs, complaint = _run(setup, runner, backend, model, subject, noisy.exposures)
            obstacles.append(complaint and f"{backend.name} cannot run the model with noise added: {complaint}")
            if runs:
                found = [
                    _allowances(expected, *runs[trial], subject.rules, noisy.exposures) if trial in runs else {}
                    for trial, expected in enumerate(subject.expected)
                ]
                where = shlex.join([backend.name, *backend.flags])
                method = f"measured on {where}, from how far {formats} rounding moves the reference model"
                return Measurement(found, method, obstacles[-1] or "rounding changes its shape")
    return Measurement(obstacle=next(filter(None, obstacles), "no backend here can run the model with noise added"))


def _narrowing(narrow: NarrowFormat | None, model: Model, placed: Sequence[Accelerator]) -> jitter.Narrowing | None:
    if narrow is None or narrow.epsilon is None:
        return None
    on_device = {name for accelerator in placed for name in accelerator.nodes_on}
    known = {node.name for node in walk.all_nodes(named_copy(model.proto))}
    return jitter.Narrowing(
        narrow.epsilon, on_device if narrow.on_device and on_device and on_device <= known else None
    )


def _noises(model: Model, subject: Subject, trial: int, exposures: Mapping[str, Exposure]) -> tuple[int, int]:
    """How many gentle and strong runs one input set gets."""
    values = [*subject.sets[trial].values(), *subject.expected[trial].values()]
    size = sum(file.stat().st_size for file in model.data_files)
    size += 4 * sum(tensor.nbytes for value in values for tensor in tensors_in(value))  # each element costs much work
    fewest = min(sum(tensor.size for tensor in tensors_in(value)) for value in subject.expected[trial].values())
    gentle = (
        _RUNS_OF_SMALL
        if size < _SMALL_BYTES
        else _RUNS_OF_LARGE
        if fewest >= _MANY_ELEMENTS
        else _RUNS_FOR_FEW_ELEMENTS
    )
    decides = any(exposure.decisions for exposure in exposures.values())
    return gentle, max(gentle, 4) if decides else 0


def _run(
    setup: Setup,
    runner: Runner,
    backend: Backend,
    model: Model,
    subject: Subject,
    exposures: Mapping[str, Exposure],
) -> tuple[dict[int, tuple[Values, list[Values], list[Values]]], str]:
    """Each set's outputs with no noise, with gentle noise and with strong; and why a set has none."""
    trials = range(len(subject.sets))
    jobs = [(0, 1, 0.0)]  # the trial, the seed, the strength. This one shows whether runs repeat at all
    for trial in trials:
        gentle, strong = _noises(model, subject, trial, exposures)
        jobs += [(trial, 0, 0.0), *((trial, seed, GENTLE) for seed in range(gentle))]
        # In opposite pairs, so that a value near a threshold is pushed to both sides of it.
        jobs += [(trial, gentle + seed // 2, STRONG * (-1) ** seed) for seed in range(strong)]
    batches = [jobs]
    if walk.has_seeded_nodes(model.proto):  # a generator goes on from run to run, and starts again with each load
        noises = dict.fromkeys(job[1:] for job in jobs)
        batches = [[(trial, *noise) for trial in trials] for noise in noises]
    outputs: dict[tuple[int, int, float], Values] = {}
    obstacle = ""
    for batch in batches:
        sets = [subject.sets[trial] | jitter.noise(seed, strength) for trial, seed, strength in batch]
        try:
            outcome = Runner(runner.processes).run(request_for(setup, backend, model, sets))
        except UsageError as error:
            return {}, str(error)
        if outcome.failure:
            return {}, outcome.failure.message.partition("\n")[0][:200]
        obstacle = obstacle or next(iter(outcome.rejected.values()), "").partition("\n")[0][:200]
        outputs.update((job, outcome.outputs[at]) for at, job in enumerate(batch) if at not in outcome.rejected)

    twice = [values_digest([outputs[job]]) for job in ((0, 0, 0.0), (0, 1, 0.0)) if job in outputs]
    if len(set(twice)) > 1:
        return {}, "two runs without noise disagree"

    def of_strength(trial: int, wanted: float) -> list[Values]:
        return [found for job, found in outputs.items() if job[0] == trial and abs(job[2]) == wanted]

    ran = [trial for trial in trials if (trial, 0, 0.0) in outputs]
    return {t: (outputs[t, 0, 0.0], of_strength(t, GENTLE), of_strength(t, STRONG)) for t in ran}, obstacle


def _allowances(
    expected: Values,
    plain: Values,
    gentle: list[Values],
    strong: list[Values],
    rules: Rules,
    exposures: Mapping[str, Exposure],
) -> dict[str, Allowance]:
    plain = aligned(expected, plain, rules)
    gentle, strong = ([aligned(expected, run, rules) for run in kind] for kind in (gentle, strong))

    def tensors(values: Values, name: str) -> list[Tensor]:
        return [as_compared(tensor, rules) for tensor in tensors_in(values.get(name))]

    found = {}
    for name in expected.keys() & exposures.keys():
        tipping = strong if exposures[name].decisions else []
        runs = Runs(tensors(plain, name), *([tensors(run, name) for run in kind] for kind in (gentle, tipping)))
        if allowance := allowance_of(runs, exposures[name]):
            same_layout = repr(runs.plain) == repr(tensors(expected, name))
            found[name] = allowance if same_layout else allowance._replace(loose=None)
    return found
