"""Measuring how far honest rounding moves the reference model's outputs. The test side's outputs play no part."""

from __future__ import annotations

import functools
import shlex
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from checkmodel.backends.api import Backend
from checkmodel.checking.evaluators import evaluate, evaluators
from checkmodel.checking.plan.plan import Plan
from checkmodel.checking.yardstick.formats import NarrowFormat, own_arithmetic
from checkmodel.checking.yardstick.noisy_runs import LARGEST_OUTPUTS, NoisyRuns, SetRuns, Unmeasurable
from checkmodel.checking.yardstick.open_runs import with_open_results
from checkmodel.graph import arithmetic, walk
from checkmodel.graph.index import needed_nodes
from checkmodel.graph.model import Model
from checkmodel.graph.names import named_copy
from checkmodel.graph.read.output_origins import OutputOrigins
from checkmodel.graph.rewrite import noisy_model
from checkmodel.graph.rewrite.open_model import Domains
from checkmodel.graph.writing import write_copy
from checkmodel.system.cleanup import scratch_folder
from checkmodel.tensors import dtypes
from checkmodel.tensors.dtypes import DType
from checkmodel.tensors.tensor import Tensor, Values, tensors_in
from checkmodel.tolerance.allowances import Allowance
from checkmodel.tolerance.comparison import aligned, as_compared
from checkmodel.tolerance.measuring import Coarseness, OutputRuns, allowance_of, strong_noise
from checkmodel.tolerance.rules import Rules
from checkmodel.tolerance.unmeasured import smallest_of, surely_rounding
from checkmodel.values.errors import UsageError
from checkmodel.values.ports import Exposure
from checkmodel.values.results import Accelerator
from checkmodel.values.text import byte_size

_MULTIPLYING = ("products", "recurrence", "long", "unknown")
_BROKEN_OR_LARGE = f"the runs with noise have no finite value, or the outputs are over {byte_size(LARGEST_OUTPUTS)}"


_Attempt = tuple[list[dict[str, Allowance]], str]  # each set's allowances, and what the backend said if it failed


class Subject(NamedTuple):
    """A model, with input sets and what the reference made of them."""

    model: Model
    sets: Sequence[Values]
    expected: Sequence[Values]
    rules: Rules
    open_inputs: Collection[str] = ()  # of a part: a device may have had numbers where these are not finite


@dataclass(frozen=True)
class Measurement:
    allowances: list[dict[str, Allowance]] = field(default_factory=list)  # by input set, then by output
    method: str = ""
    obstacle: str = ""  # why some output has none


def obstacle(plan: Plan) -> str:
    """Why nothing can be measured in this check, if it cannot."""
    if plan.model.outline is None:
        return "an .mlir model cannot be rewritten to measure its rounding"
    return "random operators without a seed move the outputs more than rounding does" if plan.random_nodes else ""


def sure(origins: OutputOrigins, expected: Values) -> dict[str, Allowance]:
    return {name: surely_rounding(value, origins.rounding_nodes(name)) for name, value in expected.items()}


def measure(plan: Plan, subject: Subject, placed: Sequence[Accelerator] = (), only_quick: bool = False) -> Measurement:
    """`placed` says which nodes a narrow device took, where that is known."""
    if cause := obstacle(plan):
        return Measurement(obstacle=cause)
    found = _rounding(plan, subject, placed, only_quick)
    sets = list(zip(subject.sets, subject.expected, strict=True))
    domains = Domains(own_arithmetic(plan).losing_nan, subject.open_inputs)
    allowances = with_open_results(plan, subject.model, sets, found.allowances, domains, only_quick)
    return replace(found, allowances=allowances)


class NoisyModel:
    """A copy with noise in the place of rounding, and what its runs say of the outputs."""

    def __init__(
        self, plan: Plan, model: Model, placed: Sequence[Accelerator], state: Mapping[str, str] | None = None
    ) -> None:
        self._narrow, self._origins, self._like = plan.narrow_format, OutputOrigins(model.proto), model
        narrowing = _narrowing(self._narrow, model, placed)
        self._jittered = noisy_model.jittered(model.proto, narrowing, own_arithmetic(plan), state)
        exposures = self._jittered.exposures.values()
        self.is_exact = all(exposure == Exposure() for exposure in exposures)
        self.strong = strong_noise(max((exposure.epsilon for exposure in exposures), default=0))

    def written(self, folder: Path) -> Model:
        return write_copy(self._jittered.proto, self._like, folder / "jittered.onnx")

    def exact(self, expected: Sequence[Values]) -> Measurement:
        exact = [sure(self._origins, own) for own in expected]
        return Measurement(exact, "nothing in this model rounds, so outputs must be equal")

    def allowances(self, expected: Values, outputs: SetRuns, rules: Rules) -> dict[str, Allowance]:
        found, exposures = {}, self._jittered.exposures
        for name, own in _by_output(expected, outputs, rules, exposures):
            exposure, least = exposures[name], sure(self._origins, {name: expected[name]})[name]
            coarseness = _coarseness(exposure.epsilon, self._narrow, self._jittered.formats, self.strong)
            if allowance := allowance_of(own, exposure, coarseness, least):
                found[name] = allowance
        return found

    def on_the_first(self, backends: Iterable[Backend], measure_on: Callable[[Backend], _Attempt]) -> Measurement:
        """Of these, that is of any use."""
        names = [self._narrow.name] if self._narrow else sorted(dtype.name for dtype in self._jittered.formats)
        names += ["8-bit"] * any(own.quantised for own in self._jittered.exposures.values())
        obstacles = []
        for backend in backends:
            try:
                found, complaint = measure_on(backend)
            except (Unmeasurable, UsageError) as error:
                found, complaint = [], str(error)
            if complaint:
                obstacles.append(f"{backend.name} cannot run the model with noise added: {complaint}")
            if any(found):
                where, formats = shlex.join([backend.name, *backend.flags]), " and ".join(names) or "its"
                method = f"measured on {where}, from how far {formats} rounding moves the reference model"
                return Measurement(found, method, obstacles[-1] if complaint else _BROKEN_OR_LARGE)
        return Measurement(obstacle=next(iter(obstacles), _BROKEN_OR_LARGE))


def _rounding(plan: Plan, subject: Subject, placed: Sequence[Accelerator], only_quick: bool) -> Measurement:
    noisy, quiet = NoisyModel(plan, subject.model, placed), replace(plan, runner=plan.runner.quiet())
    if noisy.is_exact:
        return noisy.exact(subject.expected)

    def measure_on(backend: Backend) -> _Attempt:
        run = functools.partial(evaluate, quiet, backend, model)
        runs = NoisyRuns(model, subject.sets, subject.expected, noisy.strong, run)
        found: list[dict[str, Allowance]] = [{} for _ in subject.sets]
        for trial, outputs in runs.by_trial():
            found[trial] = noisy.allowances(subject.expected[trial], outputs, subject.rules)
        return found, runs.complaint

    with scratch_folder() as folder:
        model = noisy.written(folder)
        return noisy.on_the_first(evaluators(plan, only_quick), measure_on)


def _coarseness(epsilon: float, narrow: NarrowFormat | None, types: Iterable[DType], strong: float) -> Coarseness:
    if narrow and narrow.epsilon == epsilon:  # TF32 has the digits of float16, and a wider range
        alike = (smallest_of(dtype.name) for dtype in types if dtype.epsilon == epsilon)
        return Coarseness(epsilon, max([narrow.smallest, *alike]), strong)
    name = next((dtype.name for dtype in dtypes.ALL if dtype.kind == "float" and dtype.epsilon == epsilon), "")
    return Coarseness(epsilon, smallest_of(name), strong)


def _narrowing(
    narrow: NarrowFormat | None, model: Model, placed: Sequence[Accelerator]
) -> noisy_model.Narrowing | None:
    if narrow is None:
        return None
    named, nodes = named_copy(model.proto), None
    known, outputs = {node.name for node in walk.all_nodes(named)}, {info.name for info in named.graph.output}
    # That some other device is idle says nothing of this one.
    placed = [accelerator for accelerator in placed if accelerator.nodes_on or accelerator.name == narrow.device]
    on_device = {name for accelerator in placed for name in accelerator.nodes_on}
    if narrow.arithmetic == "operands":
        products = filter(arithmetic.multiplies_matrices, walk.all_nodes(named))
        nodes = {node.name for node in products if narrow.operators is None or node.op_type in narrow.operators}
    elif narrow.device and placed and on_device <= known:
        # A fused kernel may multiply in the narrow format without saying so.
        summing = (node.name for node in walk.all_nodes(named) if walk.facts(node).span in _MULTIPLYING)
        nodes = on_device.union(summing if narrow.arithmetic == "fused" else ())
    elif narrow.outputs and narrow.outputs < outputs and not named.functions:
        nodes = {node.name for node in walk.nested_nodes(needed_nodes(named.graph.node, narrow.outputs))}
    quantised = {name for accelerator in placed for name in accelerator.quantised} if placed else None
    return noisy_model.Narrowing(narrow.epsilon, nodes, narrow.arithmetic, narrow.eight_bits, quantised)


def _by_output(
    expected: Values, outputs: SetRuns, rules: Rules, names: Collection[str]
) -> Iterator[tuple[str, OutputRuns]]:
    plain = aligned(expected, outputs.plain, rules)
    gentle, strong = ([aligned(expected, run, rules) for run in kind] for kind in (outputs.gentle, outputs.strong))

    def tensors(values: Values, name: str) -> list[Tensor]:
        return [as_compared(tensor, rules) for tensor in tensors_in(values.get(name))]

    for name in (name for name in expected if name in names):
        noisy = ([tensors(run, name) for run in kind] for kind in (gentle, strong))
        yield name, OutputRuns(tensors(expected, name), tensors(plain, name), *noisy)
