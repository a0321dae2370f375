"""What to check, as frozen values. `options` builds them from a command line, YAML or Python."""

from __future__ import annotations

import fnmatch
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from checkmodel.values.memory import Guards

Flags = tuple[str, ...]
_DATA_FIELDS = ("inputs", "golden", "load_ref", "load_ref_from_numpy", "prompts", "tokenizer")
PATH_FIELDS = ("model", "test_model", *_DATA_FIELDS)
REPORT_PATHS = ("json", "junit", "html", "markdown")
AUTO = -1.0  # stands for `auto` in a PerOutput; no real tolerance is negative


def names_matching(pattern: str, names: Collection[str]) -> list[str]:
    """As a shell matches them, unless one has that very name."""
    return [pattern] if pattern in names else [name for name in names if fnmatch.fnmatchcase(name, pattern)]


@dataclass(frozen=True)
class PerOutput:
    """A tolerance for all outputs, with exceptions by name."""

    default: float | None = None
    by_name: Mapping[str, float] = field(default_factory=dict)

    def of(self, name: str) -> float | None:
        return self.by_name.get(name, self.default)

    def spelt_out(self, names: Collection[str]) -> PerOutput:
        """With these names in the place of patterns. An exact name wins, and then the last pattern."""
        matched = {name: own for pattern, own in self.by_name.items() for name in names_matching(pattern, names)}
        return PerOutput(self.default, matched | {name: own for name, own in self.by_name.items() if name in names})

    def __bool__(self) -> bool:
        return self.default is not None or bool(self.by_name)

    @property
    def has_auto(self) -> bool:
        return AUTO in (self.default, *self.by_name.values())

    def over(self, base: PerOutput) -> PerOutput:
        """This one, with `base` wherever it is silent."""
        return PerOutput(base.default if self.default is None else self.default, {**base.by_name, **self.by_name})


class Requirement(NamedTuple):
    """One --require."""

    output: str  # empty for every output that the measure applies to
    measure: str
    relation: str  # ">=" or "<="
    bound: float

    def holds(self, value: float) -> bool:
        return value >= self.bound if self.relation == ">=" else value <= self.bound

    def __str__(self) -> str:
        return f"{self.output}{':' * bool(self.output)}{self.measure}{self.relation}{self.bound:.15g}"


class Address(NamedTuple):
    """Another machine."""

    host: str  # as ssh takes it
    python: str


@dataclass(frozen=True)
class Case:
    """One check. The fields are the long options; None means that one was not given."""

    model: Any = None  # a Path, an hf:// address or a ModelProto
    test_model: Any = None
    ref: Flags | None = None
    test: Flags | None = None
    extra: Flags | None = None
    backend: str | None = None
    ref_backend: str | None = None
    test_backend: str | None = None
    ref_compiler: str | None = None
    test_compiler: str | None = None
    compiler_id: str | None = None
    ref_host: str | None = None
    test_host: str | None = None
    host_python: str | None = None
    timeout: float = 3600.0

    inputs: Any = None  # a Path, arrays in a dict or list, or a list of such dicts
    golden: Any = None  # a Path, arrays, or a callable
    load_ref: Path | None = None
    load_ref_from_numpy: Path | None = None
    shape_info: str | None = None
    input_value: str | None = None
    lower_bound: str | None = None
    upper_bound: str | None = None
    seed: int = 42
    trials: int | None = None
    thorough: bool = False
    special_values: bool = False
    pin_random: bool = False
    check_memory: bool = False

    steps: int | None = None
    state: tuple[str, ...] = ()  # each is OUT=IN
    prompts: Any = None  # a Path, or a list of texts or of lists of ids
    tokenizer: Path | str | None = None  # text is an hf:// address

    rtol: PerOutput = PerOutput()
    atol: PerOutput = PerOutput()
    int_atol: int = 0
    unordered: tuple[tuple[str, ...], ...] = ()
    verify_with_softmax: int | None = None
    fail_on: tuple[str, ...] = ()
    allow: tuple[str, ...] = ()
    ignore_output: tuple[str, ...] = ()

    save_ref: Path | None = None
    no_save_ref: bool = False
    skip_ref: bool = False
    cache_dir: Path | None = None
    no_cache: bool = False
    cache_ref_model: Path | None = None
    cache_test_model: Path | None = None

    diagnose: bool = False
    budget: float = 600.0
    reproducer: Path | None = None

    json: Path | None = None
    junit: Path | None = None
    html: Path | None = None
    markdown: Path | None = None
    print_input: bool = False
    print_output: bool = False
    log_level: str = "info"

    form: str = "static"
    n_iteration: int | None = None
    warmup: int = 0
    bisect_for: Path | None = None
    require: tuple[Requirement, ...] = ()
    cast_io: bool = False

    @property
    def builds_reference(self) -> bool:
        """Otherwise stored outputs or a callable stand in for it."""
        return self.golden is None and not self.skip_ref

    @property
    def hosts(self) -> list[str]:
        """The other machines that its sides run on."""
        return list(dict.fromkeys(filter(None, (self.test_host, self.ref_host if self.builds_reference else None))))

    def address_of(self, host: str) -> Address:
        return Address(host, self.host_python or "python3")

    @property
    def is_timed(self) -> bool:
        return bool(self.n_iteration or self.warmup)

    @property
    def asks_for_steps(self) -> bool:
        """In the place of the drawn sets."""
        return self.steps is not None or self.prompts is not None or self.tokenizer is not None

    @property
    def guards(self) -> Guards | None:
        """For the sides that can be guarded. Only a read past an input can crash a caller."""
        return "all" if self.check_memory else "inputs" if self.thorough else None

    @property
    def has_reports(self) -> bool:
        return any(getattr(self, name) for name in REPORT_PATHS)

    @property
    def data_paths(self) -> list[Path]:
        named = [value for name in _DATA_FIELDS if isinstance(value := getattr(self, name), Path)]
        return [*named, self.save_ref or DEFAULT_REFERENCE_FOLDER] if self.skip_ref else named

    @property
    def paths_read(self) -> list[Path]:
        """The files and folders that its options name as models or data."""
        return [path for path in (self.model, self.test_model) if isinstance(path, Path)] + self.data_paths


def label_of(source: Any) -> str:
    return str(source) if isinstance(source, (str, Path)) else "model in memory"


ONNX_RTOL, ONNX_ATOL = 1e-3, 1e-7  # of its own tests
DEFAULT_REFERENCE_FOLDER = Path("check-ref")
DEFAULT_REPRODUCER_FOLDER = Path("check-repro")
DEFAULT_RESULTS_FOLDER = Path("check-results")
RESULTS, PAGE, STYLESHEET = "results.json", "index.html", "checkmodel.css"
