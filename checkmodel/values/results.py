"""What a check found, as plain values that convert to JSON and back."""

from __future__ import annotations

import dataclasses
import functools
import math
import types
import typing
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from checkmodel.values.errors import CheckFailed
from checkmodel.values.memory import Guards, MemoryFault
from checkmodel.values.terms import (
    BISECT_CODES,
    EXIT_CODES,
    INTERNAL_ERROR,
    BisectVerdict,
    Kind,
    NarrowArithmetic,
    Reason,
    Role,
    Rule,
    Stage,
    Status,
    Symptom,
    ToleranceSource,
    Vacuity,
)
from checkmodel.values.text import count

FORMAT = 1
UNBOUNDED_SHARE = 1e9  # in a node's error and in a margin, it stands for NaN and infinity, which JSON lacks

_Record = TypeVar("_Record")


@dataclass(frozen=True)
class Notice:
    """A warning. `code` is what --fail-on names."""

    code: str
    message: str


@dataclass(frozen=True)
class Doubt(Notice):
    """A warning that the check has shown nothing. It makes a pass inconclusive, unless --allow names its code."""


@dataclass(frozen=True)
class Accelerator:
    """Where a side placed the model's nodes, by their names: on its device, or off it."""

    name: str
    nodes_on: list[str]
    nodes_off: list[str]
    quantised: list[str] = field(default_factory=list)  # of `nodes_on`, those that multiply in 8 bits

    @property
    def share(self) -> str:
        in_8_bits = f", {len(self.quantised)} in 8 bits" if self.quantised else ""
        return f"{len(self.nodes_on)} of {count(len(self.nodes_on) + len(self.nodes_off), 'node')}{in_8_bits}"


def fullest(placements: Iterable[Accelerator | None]) -> Accelerator | None:
    """Of one build's, as its runs have shown them."""
    return max(filter(None, placements), key=lambda own: (len(own.nodes_on), len(own.quantised)), default=None)


@dataclass(frozen=True)
class Timing:
    """In seconds. The runs are those of the first input set, without the warm-up."""

    compile: float
    load: float
    run: float  # the median
    runs: int
    fastest: float
    lower_quartile: float
    upper_quartile: float
    slowest: float


@dataclass(frozen=True)
class Speedup:
    """How many times as fast the test side runs as the reference. One run has no spread."""

    median: float
    low: float | None
    high: float | None


@dataclass(frozen=True)
class DeviceFormat:
    """What a side's device computes in, where that is narrower than the model's types."""

    device: str
    name: str
    epsilon: float
    smallest: float
    arithmetic: NarrowArithmetic
    float_products: Literal["", "symmetric", "asymmetric"] = ""  # how activations are quantised, if flags ask for it


@dataclass(frozen=True)
class SideSummary:
    backend: str
    version: str = ""
    flags: list[str] = field(default_factory=list)
    arch: str = ""
    simulated: bool = False
    emulated: bool = False
    cached: bool = False
    hidden_flags: list[str] = field(default_factory=list)
    accelerator: Accelerator | None = None
    source: str | None = None  # the folder, where stored outputs stand in for a run
    seconds: float = 0.0
    compiler: str | None = None  # the file that was run
    compiler_sha256: str | None = None
    identity: str | None = None  # a digest of all that decides this side's outputs, apart from the model and inputs
    timing: Timing | None = None
    precision: dict[str, str] = field(default_factory=dict)  # the model's types, and what each was computed in
    guards: Guards | None = None  # what lay between guard pages
    device_format: DeviceFormat | None = None
    host: str | None = None  # the other machine that built and ran it
    device: str | None = None  # as its driver names it, such as a GPU or a software renderer

    @property
    def realism(self) -> str:
        """Emulation runs the compiler's own code, and a simulation does not."""
        return "emulation" if self.emulated else "simulation" if self.simulated else "hardware"


@dataclass(frozen=True)
class Failure:
    side: Role
    stage: Stage
    symptom: Symptom
    message: str
    unsupported: bool = False
    trial: int | None = None  # the input set that it was working on, if any
    run: int = 0  # with -n or -w, which run of that set, counted from 0 with the warm-up
    sample: str | None = None  # that set's name, in a data set
    memory: MemoryFault | None = None
    step: int | None = None  # if that set is one of steps


@dataclass(frozen=True)
class Element:
    index: list[int | str]
    reference: str
    test: str


@dataclass(frozen=True)
class Picture:
    """Where an output's errors are, in multiples of the tolerance."""

    histogram: list[int]  # exact; then a decade each from below 1e-4 to above 1e4; then non-finite
    heat: list[list[float]]
    rows: int
    columns: int


@dataclass(frozen=True)
class MeasureResult:
    """One requirement, for one output."""

    output: str
    name: str
    value: float | None  # None only in a file, where it stands for infinity
    required: float
    passed: bool
    relation: str = ">="
    loss: float = 0.0  # how far it is from the best value, on a scale on which twice as much is twice as bad
    missed_by: int = 0  # how many input sets miss it alone


@dataclass(frozen=True)
class OutputResult:
    name: str
    trial: int = 0
    passed: bool = True
    reason: Reason | None = None
    mismatched: int = 0
    total: int = 0
    max_abs: float | None = None
    max_rel: float | None = None
    type: str = ""
    detail: str | None = None
    exact: bool = False  # integers, booleans and strings: --atol and --rtol do not apply
    rtol: float | None = None
    atol: float | None = None
    tightest_atol: float | None = None
    cosine: float | None = None
    top1_agreement: float | None = None
    nan_share: float = 0.0
    vacuous: bool = False
    worst: list[Element] = field(default_factory=list)
    picture: Picture | None = None
    vacuity: Vacuity | None = None  # why it is vacuous
    softmax_skipped: bool = False  # its axis has one element, so it was compared as it is
    atol_source: ToleranceSource | None = None
    excused: int = 0  # elements beyond `atol` that rounding itself was seen to move that far
    run: int = 0  # with -n or -w, the first run that failed, counted from 0 with the warm-up
    sample: str | None = None  # the trial's name, in a data set
    measures: list[MeasureResult] = field(default_factory=list)  # of this trial alone
    by_measures: bool = False  # whether those replace the rule for elements
    rule: Rule = "given"  # how `rtol` and `atol` combine with rounding
    rounding: float | None = None  # the most that an element got for rounding
    step: int | None = None  # of a set of steps, the first that fails, or else the worst
    # If it fails, and its values were still at hand: how many elements the looser rules of 0.2 count as wrong.
    loosely_mismatched: int | None = field(default=None, compare=False)
    tolerance_used: float | None = None  # by its elements, alone and together; None where no tolerance judged them
    by_shortcut: bool = False  # what is surely rounding was enough, so a measured tolerance would be no smaller
    shortcut_used: float | None = None  # the share of that, also where it was not enough


@dataclass(frozen=True)
class Margin:
    """The largest share of its tolerance that an input set used, or that a requirement did. Above 1 it fails."""

    output: str
    used: float
    trial: int | None = None  # None for a whole data set, and for a requirement
    measure: str | None = None
    by_shortcut: bool = False  # as for an output
    shortcut_used: float | None = None


@dataclass(frozen=True)
class Spread:
    """How many input sets have which value of a figure, in equal steps from `low` to `high`."""

    output: str
    figure: str
    low: float
    high: float
    counts: list[int]


MOST_KEPT_SAMPLES = 100  # of a data set, for each output


@dataclass(frozen=True)
class Samples:
    """All the input sets of a check together."""

    source: str | None  # None unless they are a data set
    count: int
    failed: int  # how many would fail if they were checked alone
    worst: list[int]  # their trials, the worst first
    outputs: list[OutputResult]
    spreads: list[Spread]


@dataclass(frozen=True)
class InputSummary:
    name: str
    type: str
    origin: str


@dataclass(frozen=True)
class InputSet:
    """One of a check's several generated input sets. Its place in the list is its trial."""

    sizes: str  # of the dimensions that the model leaves open
    values: str
    inputs: list[InputSummary]
    name: str = ""  # the same in every check; results of 0.2 have none
    runs: int = 1  # on the test side, which a race needs


@dataclass(frozen=True)
class StepResult:
    """One step, over all the input sets that have it. A decoder's prompt is step 0."""

    index: int
    passed: bool
    max_abs: float | None  # None for an error without a bound, or where a side failed
    kl: float | None = None  # this and the rest are of a decoder's next token
    same_token: bool | None = None
    top1: float | None = None


@dataclass(frozen=True)
class Choice:
    """A side's next token."""

    id: int
    margin: float | None  # by how much this side's logit for it leads that for the other side's token
    text: str | None = None


@dataclass(frozen=True)
class OtherToken:
    step: int
    trial: int
    reference: Choice
    test: Choice


@dataclass(frozen=True)
class Generation:
    """What each side writes when it gets back its own tokens."""

    prompt: str
    reference: str
    test: str


@dataclass(frozen=True)
class Neighbour:
    name: str
    operator: str  # empty for an input or an output
    role: Literal["guilty", "node", "input", "output"]
    reads: list[int]  # the places of earlier ones in its neighbourhood


@dataclass(frozen=True)
class Neighbourhood:
    """The guilty nodes of one site among the nodes next to them, in the order of their graph."""

    nodes: list[Neighbour]
    model: Role | None = None  # which side's, if they have two
    more_guilty: int = 0  # how many there was no room for
    more_neighbours: int = 0


@dataclass(frozen=True)
class Culprit:
    nodes: list[str]
    flags: list[str]
    kind: Kind
    minimal: bool
    reproducer: str | None = None
    level: str | None = None
    operators: list[str] = field(default_factory=list)
    inside: list[str] = field(default_factory=list)
    evidence: str = ""
    passes: list[str] = field(default_factory=list)  # by the compiler's own names
    pass_evidence: str = ""  # why those, or why none
    cures: list[str] = field(default_factory=list)  # flags with which the reduced model is right; each does alone
    sites: list[list[str]] = field(default_factory=list)  # `nodes`, place by place, if there are several
    private_data: list[str] = field(default_factory=list)  # what its reproducer holds of the user's
    neighbourhoods: list[Neighbourhood] = field(default_factory=list)  # of its first few sites


@dataclass(frozen=True)
class NodeError:
    """Errors as a share of the largest reference value of the node's output."""

    node: str
    operator: str
    own: float | None
    accumulated: float | None


@dataclass(frozen=True)
class Diagnosis:
    culprits: list[Culprit] = field(default_factory=list)
    workaround: str | None = None
    keep_on_cpu: list[str] = field(default_factory=list)
    justified_atol: float | None = None
    node_errors: list[NodeError] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    runs: int = 0
    seconds: float = 0.0
    keep_in_float: list[str] = field(default_factory=list)
    step: int | None = None  # the one that was examined
    drifted: bool | None = None  # whether the failing step is right when it gets the reference's state


@dataclass(frozen=True, repr=False)
class Result:
    """The verdict of one check, with all that its reports show."""

    status: Status
    model: str = ""
    test_model: str | None = None
    message: str | None = None  # why it is an error, or inconclusive
    reference: SideSummary | None = None
    test: SideSummary | None = None
    inputs: list[InputSummary] = field(default_factory=list)
    outputs: list[OutputResult] = field(default_factory=list)
    failure: Failure | None = None
    warnings: list[Notice] = field(default_factory=list)
    diagnosis: Diagnosis | None = None
    command: str | None = None
    saved_reference: str | None = None
    internal_error: bool = False
    seconds: float = 0.0
    input_sets: list[InputSet] = field(default_factory=list)
    reached: list[str] = field(default_factory=list)  # the model's traits for which there was an input set
    not_reached: list[str] = field(default_factory=list)
    tolerance: str | None = None  # how rounding was measured
    form: str | None = None  # unless it is static
    timed: bool = False  # whether -n or -w was given
    speedup: Speedup | None = None
    bisect: BisectVerdict | None = None
    report: str = field(default="", compare=False)  # the text for people; JSON leaves it out
    measures: list[MeasureResult] = field(default_factory=list)
    samples: Samples | None = None
    thorough: bool = False
    ignored_outputs: list[str] = field(default_factory=list)
    passing_atol: dict[str, float] = field(default_factory=dict)  # by output, if a given one fails on mere rounding
    steps: list[StepResult] = field(default_factory=list)
    first_failing_step: int | None = None
    state: dict[str, str] = field(default_factory=dict)  # the outputs that were fed back, each with its input
    first_other_token: OtherToken | None = None
    generations: list[Generation] = field(default_factory=list)
    margins: list[Margin] = field(default_factory=list)
    tolerance_used: float | None = None  # the largest of those
    started: str | None = field(default=None, compare=False)  # in UTC, as ISO 8601 writes it
    checkmodel_version: str | None = None

    @property
    def passed(self) -> bool:
        return self.status == "pass"

    @property
    def data_set(self) -> Samples | None:
        return self.samples if self.samples and self.samples.source is not None else None

    @property
    def failing_trial(self) -> int | None:
        """The first input set on which it failed."""
        if self.failure:
            return self.failure.trial
        return next((output.trial for output in self.outputs if not output.passed), None)

    @property
    def failing_run(self) -> int:
        """With -n or -w, the first run on which that input set failed."""
        failed = (output for output in self.outputs if not output.passed and output.trial == self.failing_trial)
        return self.failure.run if self.failure else min((output.run for output in failed), default=0)

    @property
    def exit_code(self) -> int:
        if self.bisect:
            return BISECT_CODES[self.bisect]
        return INTERNAL_ERROR if self.internal_error else EXIT_CODES[self.status]

    def __bool__(self) -> bool:
        # Otherwise `assert check(...)` would always hold.
        return self.passed

    def __str__(self) -> str:
        return self.report or f"{self.status}: {self.model}"

    __repr__ = __str__

    def raise_for_status(self) -> None:
        """Raise an AssertionError that holds the report, unless the check passed."""
        __tracebackhide__ = True
        if not self.passed:
            raise CheckFailed(str(self))

    def to_json(self) -> dict[str, Any]:
        return {"format": FORMAT, **{key: value for key, value in to_plain(self).items() if key != "report"}}


def to_plain(value: Any) -> Any:
    """Strict JSON's values: a number that is not finite becomes null."""
    if value is None or isinstance(value, (str, int)):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, list):
        return [to_plain(item) for item in value]
    if isinstance(value, dict):
        return {key: to_plain(item) for key, item in value.items()}
    if dataclasses.is_dataclass(value):
        return {entry.name: to_plain(getattr(value, entry.name)) for entry in dataclasses.fields(value)}
    return value


def from_plain(kind: type[_Record], data: Any) -> _Record:
    """Rebuild a record. Unknown keys are skipped; a value of the wrong type is a TypeError."""
    return typing.cast(_Record, _convert(kind, data))


_field_types = functools.cache(typing.get_type_hints)


@functools.cache
def _parts(kind: Any) -> tuple[Any, tuple[Any, ...]]:
    return typing.get_origin(kind), typing.get_args(kind)


def _convert(kind: Any, data: Any) -> Any:
    if type(data) is kind or (kind is float and type(data) is int):
        return data
    origin, arguments = _parts(kind)
    if origin in (types.UnionType, typing.Union):
        return data if type(data) in arguments else _convert(arguments[0], data)
    if origin is typing.Literal:
        return _convert(str, data)  # a plug-in or a later release may have words of its own
    if origin is list and isinstance(data, list):
        return [_convert(arguments[0], item) for item in data]
    if origin is dict and isinstance(data, dict):
        return {key: _convert(arguments[1], item) for key, item in data.items()}
    if isinstance(kind, type) and dataclasses.is_dataclass(kind) and isinstance(data, dict):
        known = _field_types(kind)
        return kind(**{key: _convert(known[key], item) for key, item in data.items() if key in known})
    raise TypeError(f"expected {getattr(kind, '__name__', kind)}, found {str(data)[:40]!r}")
