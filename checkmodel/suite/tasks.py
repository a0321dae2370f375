"""From a config to named cases, and the selection among them."""

from __future__ import annotations

import fnmatch
import functools
import itertools
import math
import re
import shlex
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from checkmodel.backends.dialect import last_value
from checkmodel.suite import case_files, sources
from checkmodel.suite.sources import Found
from checkmodel.suite.suite_file import AXES, Config, Layer, overlay
from checkmodel.system import host, limits
from checkmodel.system.files import value_digest
from checkmodel.values import options
from checkmodel.values.case import Case
from checkmodel.values.errors import UsageError
from checkmodel.values.records import Label, Record
from checkmodel.values.results import Result

_DROPPED_BY_GOLDEN = (*options.EXCLUDED_BY_GOLDEN, *options.DRAWING)
_BESIDE_THE_VERDICT = ("diagnose", "budget", "reproducer", "timeout", "cache_dir", "no_cache")


@dataclass(frozen=True)
class Task:
    label: Label  # its outcome is "skipped" until it has run
    case: Case
    skip: str | None = None
    xfail: str | None = None
    allow_unsupported: bool = False

    @property
    def slug(self) -> str:
        """A folder name of its own."""
        return f"{re.sub(r'[^A-Za-z0-9_]+', '-', self.label.name).strip('-')[-60:]}-{value_digest(self.label.name)[:8]}"

    def defined(self) -> Task:
        """With its label's `definition`. That stays empty if its files cannot be read."""
        asked = replace(self.case, **{name: getattr(Case, name) for name in _BESIDE_THE_VERDICT})
        try:
            stamps = [((status := file.stat()).st_size, status.st_mtime_ns) for file in case_files.read_by(self.case)]
        except (UsageError, OSError):
            return self
        digest = value_digest([options.to_arguments(asked), self.xfail, self.allow_unsupported, stamps])
        return replace(self, label=replace(self.label, definition=digest[:16]))

    def record(self, result: Result) -> Record:
        if result.failure and result.failure.unsupported and result.status != "inconclusive":
            outcome = "allowed-unsupported" if self.allow_unsupported else "unsupported"
        elif result.passed:
            outcome = "unexpected-pass" if self.xfail else "passed"
        else:
            outcome = "expected-failure" if self.xfail and result.status in ("mismatch", "test-failed") else "failed"
        return Record(replace(self.label, outcome=outcome, reason=self.xfail), result)

    def skipped(self) -> Record:
        return Record(replace(self.label, reason=self.skip), Result("skipped", str(self.case.model), message=self.skip))


def _combinations(values: dict[str, Any]) -> Iterator[dict[str, Any]]:
    axes = [axis for axis in AXES if axis in values]
    for chosen in itertools.product(*(values[axis] for axis in axes)):
        yield dict(zip(axes, chosen, strict=True))


def _shown(value: Any) -> str:
    return value if isinstance(value, str) else shlex.join(value) or "no flags"


def _column(case: Case) -> str:
    ref_backend, test_backend = (own or case.backend for own in (case.ref_backend, case.test_backend))
    flags = f"+ {_shown(case.extra)}" if case.extra else None if case.test is None else _shown(case.test)
    reference = [ref_backend if ref_backend != test_backend else None, None if case.ref is None else _shown(case.ref)]
    against = "stored outputs" if case.golden else " ".join(filter(None, reference))
    return " ".join(filter(None, [test_backend, flags, against and f"vs {against}"])) or "default flags"


class _Expansion:
    def __init__(self, suite: str, host_arch: str, overrides: dict[str, Any]) -> None:
        self._suite, self._host_arch, self._overrides = suite, host_arch, overrides
        self._uses: Counter[str] = Counter()

    def merged(self, layers: list[Layer], arch: str | None) -> dict[str, Any]:
        """An architecture's settings beat the general ones of their own layer, but not a nearer layer's."""
        parts = [part for layer in layers for part in (layer.values, layer.by_arch.get(arch or "", {}))]
        return functools.reduce(overlay, parts, {})

    def tasks(self, layers: list[Layer], models: list[Found]) -> Iterator[Task]:
        general = self.merged(layers, self._host_arch)
        varying = [axis for axis in AXES if len(general.get(axis, ())) > 1]
        own_tolerances = functools.lru_cache(1)(Found.own_tolerances)  # read once for all of a model's variants
        for found, chosen in itertools.product(models, _combinations(general)):
            flags = chosen.get("test", (*chosen.get("ref", ()), *chosen["extra"]) if "extra" in chosen else ())
            arch = host.canonical_arch(last_value(flags, "target") or self._host_arch)
            values = overlay(own_tolerances(found), self.merged(layers, arch))
            values = {key: value for key, value in values.items() if key not in AXES} | chosen | {"model": found.model}
            try:
                case = self._case(values, found, layers[-1])
            except UsageError as error:
                raise UsageError(f"{layers[-1].where}: {error}") from None
            name = values.get("name")
            row = f"{name}/{found.label}" if name and len(models) > 1 else name or found.label
            variant = ", ".join(_shown(chosen[axis]) for axis in varying)
            column = _column(case)
            unique = self._unique(f"{row} [{variant}]" if variant else row, f"{row} [{column}]")
            label = Label(unique, "skipped", self._suite, self._host_arch, arch, row, column)
            yield Task(label, case, values.get("skip"), values.get("xfail"), values.get("allow-unsupported", False))

    def _case(self, values: dict[str, Any], found: Found, own: Layer) -> Case:
        values = {key: value for key, value in values.items() if key in options.OPTIONS}
        if found.golden and "golden" not in values:
            if own.values.keys().isdisjoint(("ref", "ref_backend", "ref_compiler")):
                values["golden"] = found.golden
            elif values.keys().isdisjoint((*options.GIVING, "shape_info")):
                values["inputs"] = min(found.golden.glob("test_data_set_*"))
        if "golden" in values:
            if values.get("extra") and "ref" in values:
                values["test"] = values.pop("ref") + values.pop("extra")
            values = {key: value for key, value in values.items() if key not in _DROPPED_BY_GOLDEN or key in own.values}
        return options.make_case(values | self._overrides)

    def _unique(self, *names: str) -> str:
        name = next((name for name in names if not self._uses[name]), names[-1])
        self._uses[name] += 1
        return name if self._uses[name] == 1 else self._unique(f"{name} #{self._uses[name]}")


def expand(
    config: Config, root: Path, host_arch: str, overrides: dict[str, Any], operator_folder: Callable[[], Path]
) -> list[Task]:
    expansion, total, planned = _Expansion(config.name, host_arch, overrides), 0, []
    for layers in config.cases:
        values, where = expansion.merged(layers, host_arch), layers[-1].where
        if "model" not in values:
            raise UsageError(f"{where}: the case has no model")
        variants = math.prod(len(values[axis]) for axis in AXES if axis in values)
        limits.SUITE_CASES.enforce(total + variants * len(values["model"]), f"{where}: the number of cases")
        models = [
            found
            for source in values["model"]
            for found in sources.resolve(source, root, values.get("exclude", ()), operator_folder)
        ]
        total += variants * len(models)
        limits.SUITE_CASES.enforce(total, f"{where}: the number of cases")
        planned.append((layers, models))
    tasks = [task for layers, models in planned for task in expansion.tasks(layers, models)]
    shared = Counter(task.case.save_ref for task in tasks)
    # Cases that name one folder for their reference each get their own inside it.
    return [
        replace(task, case=replace(task.case, save_ref=folder / task.slug))
        if (folder := task.case.save_ref) and shared[folder] > 1
        else task
        for task in tasks
    ]


def select(tasks: list[Task], patterns: Sequence[str]) -> list[Task]:
    def matches(name: str) -> bool:
        # Names hold brackets, so only * and ? are wildcards.
        return any(fnmatch.fnmatchcase(name, f"*{pattern.replace('[', '[[]')}*") for pattern in patterns)

    return [task for task in tasks if not patterns or matches(task.label.name)]


def parse_shard(text: str) -> tuple[int, int]:
    parts = re.fullmatch(r"([0-9]{1,6})/([0-9]{1,6})", text)
    if not parts or not 1 <= int(parts[1]) <= int(parts[2]):
        raise UsageError(f"--shard: {text!r} is not I/N with I from 1 to N")
    return int(parts[1]), int(parts[2])


def in_shard(task: Task, shard: int, shards: int) -> bool:
    """By a hash of the name alone, so that adding a case moves no other."""
    return int(value_digest(task.label.name), 16) % shards == shard - 1
