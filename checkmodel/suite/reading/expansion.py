"""From a suite file to named cases."""

from __future__ import annotations

import functools
import itertools
import math
import shlex
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from checkmodel.backends import choice, registry
from checkmodel.checking.case_files import FLAG_FIELDS
from checkmodel.suite.reading import sources
from checkmodel.suite.reading.sources import Found, LeftOut
from checkmodel.suite.reading.suite_file import AXES, Layer, SuiteFile, WrittenCompiler, overlay
from checkmodel.suite.tasks import Task
from checkmodel.system import limits
from checkmodel.tensors import layout
from checkmodel.values import options
from checkmodel.values.case import Address, Case
from checkmodel.values.errors import UsageError
from checkmodel.values.records import Label

_DROPPED_BY_GOLDEN = (*options.EXCLUDED_BY_GOLDEN, *options.DRAWING)
_BACKEND_AXES = ("backend", "ref_backend", "test_backend")
_OF_THE_REFERENCE = ("ref_backend", "ref_compiler", "ref_host")

Settings = dict[str, Any]


class Expanded(NamedTuple):
    tasks: list[Task]
    left_out: list[str]


class _Variant(NamedTuple):
    arch: str
    chosen: Settings  # one item of each axis
    name: str  # the items that tell it from the case's other variants


def _merged(layers: list[Layer], arch: str) -> Settings:
    """An architecture's settings beat the general ones of their own layer, but not a nearer layer's."""
    return functools.reduce(overlay, [part for layer in layers for part in (layer.values, layer.by_arch.get(arch, {}))])


def _combinations(values: Settings) -> Iterator[Settings]:
    axes = [axis for axis in AXES if axis in values]
    for chosen in itertools.product(*(values[axis] for axis in axes)):
        yield dict(zip(axes, chosen, strict=True))


def _read_flags(written: Settings, emulating_host: str | None) -> tuple[Settings, str | None]:
    """The choice with its flags as their backends read them, and the architecture that the test side's flags name."""
    ref_name, test_name = choice.names_for(Case(**{axis: written[axis] for axis in written.keys() - FLAG_FIELDS}))
    chosen = written | {
        axis: written[axis].for_backend(ref_name if axis == "ref" else test_name)
        for axis in FLAG_FIELDS
        if axis in written
    }
    flags = chosen.get("test", (*chosen.get("ref", ()), *chosen["extra"]) if "extra" in chosen else ())
    if not flags:
        return chosen, None
    parsed = registry.parse_flags(test_name, flags)
    if parsed.target or not emulating_host or test_name == choice.AUTO:  # which may turn out to be a simulation
        return chosen, parsed.target
    return chosen, registry.reader_of(test_name).flag_dialect.emulated_target(parsed, emulating_host)


def _variants(layers: list[Layer], host_arch: str) -> list[_Variant]:
    """The test flags choose the architecture. The flags in that architecture's block then replace the general ones."""
    general, variants = _merged(layers, host_arch), []
    # A suite may already say what this machine is to do instead of running another's code.
    has_own_rule = any(key in layer.by_arch.get(host_arch, {}) for layer in layers for key in ("skip", "test", "extra"))
    emulating_host = None if has_own_rule else host_arch
    for first in _combinations(general):
        arch = _read_flags(first, emulating_host)[1] or host_arch
        merged, blocks = _merged(layers, arch), [layer.by_arch.get(arch, {}) for layer in layers]
        own = {axis: block[axis] for block in blocks for axis in FLAG_FIELDS if block.get(axis, ()) is merged.get(axis)}
        own = {} if arch == host_arch else own
        varying = [axis for axis in AXES if max(len(general.get(axis, ())), len(own.get(axis, ()))) > 1]
        for second in _combinations(own):
            chosen, target = _read_flags(overlay(first, second), emulating_host)
            if (target or host_arch) != arch:
                raise UsageError(
                    f"the flags under arch: {arch} replace those that chose {arch}, so they must choose it too"
                )
            variant = _Variant(arch, chosen, ", ".join(_shown(chosen[axis]) for axis in varying if axis in chosen))
            if not second or variant not in variants:
                variants.append(variant)
    return variants


def _shown(value: Any) -> str:
    return value if isinstance(value, str) else shlex.join(value) or "no flags"


def _column(case: Case) -> str:
    ref_backend, test_backend = (own or case.backend for own in (case.ref_backend, case.test_backend))
    flags = f"+ {_shown(case.extra)}" if case.extra else None if case.test is None else _shown(case.test)
    reference = [ref_backend if ref_backend != test_backend else None, None if case.ref is None else _shown(case.ref)]
    against = "stored outputs" if case.golden else " ".join(filter(None, reference))
    text = " ".join(filter(None, [test_backend, flags, against and f"vs {against}"])) or "default flags"
    return text if case.form == "static" else f"{text}, {case.form}"


def _with_backends(layers: list[Layer], overrides: Settings) -> list[Layer]:
    """The command line's backends replace the file's before anything is multiplied. --backend sets both sides."""
    chosen = {axis: [overrides[axis]] for axis in _BACKEND_AXES if axis in overrides}
    replaced = _BACKEND_AXES if "backend" in chosen else chosen.keys()
    kept = [
        replace(layer, values={key: value for key, value in layer.values.items() if key not in replaced})
        for layer in layers
    ]
    return [Layer("the command line", chosen), *kept]


class _Expansion:
    def __init__(self, suite: str, host_arch: str, overrides: Settings) -> None:
        self._suite, self._host_arch, self._overrides = suite, host_arch, overrides
        self._uses: Counter[str] = Counter()
        self.left_out: list[LeftOut] = []

    def tasks(self, layers: list[Layer], models: list[Found], machine_arch: str) -> Iterator[Task]:
        """`machine_arch` is that of the machine that runs their test side."""
        variants, own = _variants(layers, machine_arch), layers[-1]
        for found in models:
            tolerances = layout.tolerances_for(found.golden).by_option if found.golden else {}
            for arch, chosen, variant in variants:
                values = overlay(tolerances, _merged(layers, arch))
                values = {key: value for key, value in values.items() if key not in AXES} | chosen
                case = self._case(values | {"model": found.model}, found, {*own.values, *own.by_arch.get(arch, ())})
                name, column = values.get("name"), _column(case)
                row = f"{name}/{found.label}" if name and len(models) > 1 else name or found.label
                unique = self._unique(f"{row} [{variant}]" if variant else row, f"{row} [{column}]")
                label = Label(unique, "skipped", self._suite, self._host_arch, arch, row, column)
                yield Task(label, case, values.get("skip"), values.get("xfail"), values.get("allow-unsupported", False))

    def _case(self, values: Settings, found: Found, own_keys: set[str]) -> Case:
        """`own_keys` are those that the case sets itself, and does not take from defaults."""
        values = {key: value for key, value in values.items() if key in options.OPTIONS} | self._overrides
        for side in ("ref", "test"):
            if isinstance(compiler := values.get(f"{side}_compiler"), WrittenCompiler):
                values[f"{side}_compiler"] = compiler.on(values.get(f"{side}_host"))
        overridden = [key for key in _OF_THE_REFERENCE if key in self._overrides]
        if found.golden and "golden" not in values:
            if own_keys.isdisjoint(("ref", *_OF_THE_REFERENCE)) and not overridden:
                values["golden"] = found.golden
            elif values.keys().isdisjoint((*options.GIVING, "shape_info")):
                first, *others = layout.data_sets_in(found.golden)
                is_one = not others or any(key in values for key in ("thorough", "trials"))
                values["inputs"] = first if is_one else found.golden
                if others and is_one:
                    reason = "with trials or thorough, only the first data set's inputs are taken"
                    self.left_out.append(LeftOut(found.label, reason))
        if "golden" in values:
            for option in (options.OPTIONS[key].long for key in overridden):
                self.left_out.append(LeftOut(found.label, f"it keeps its golden, so {option} does not apply to it"))
            if values.get("extra") and "ref" in values:
                values["test"] = values.pop("ref") + values.pop("extra")
            values = {key: value for key, value in values.items() if key not in _DROPPED_BY_GOLDEN or key in own_keys}
        return options.make_case(values)

    def _unique(self, *names: str) -> str:
        name = next((name for name in names if not self._uses[name]), names[-1])
        self._uses[name] += 1
        return name if self._uses[name] == 1 else self._unique(f"{name} #{self._uses[name]}")


def host_of_the_test_side(layers: list[Layer], overrides: Settings) -> Address | None:
    values = _merged(layers, "") | overrides
    case = Case(test_host=values.get("test_host"), host_python=values.get("host_python"))
    return case.address_of(case.test_host) if case.test_host else None


def expand(
    suite: SuiteFile,
    root: Path,
    host_arch: str,
    overrides: Settings,
    operator_folder: Callable[[], Path],
    other_archs: Mapping[Address | None, str] = {},
) -> Expanded:
    for name in (overrides[axis] for axis in _BACKEND_AXES if overrides.get(axis, choice.AUTO) != choice.AUTO):
        registry.find(name)
    expansion, total, planned = _Expansion(suite.name, host_arch, overrides), 0, []
    for layers in (_with_backends(layers, overrides) for layers in suite.cases):
        arch = other_archs.get(host_of_the_test_side(layers, overrides), host_arch)
        values, where = _merged(layers, arch), layers[-1].where
        if "model" not in values:
            raise UsageError(f"{where}: the case has no model")
        variants = math.prod(len(values[axis]) for axis in AXES if axis in values)
        limits.SUITE_CASES.enforce(total + variants * len(values["model"]), f"{where}: the number of cases")
        exclude = values.get("exclude", ())
        items = [item for source in values["model"] for item in sources.resolve(source, root, exclude, operator_folder)]
        models = [item for item in items if isinstance(item, Found)]
        expansion.left_out += [item for item in items if isinstance(item, LeftOut)]
        total += variants * len(models)
        limits.SUITE_CASES.enforce(total, f"{where}: the number of cases")
        planned.append((layers, models, arch))
    tasks: list[Task] = []
    for layers, models, arch in planned:
        try:
            tasks += expansion.tasks(layers, models, arch)
        except UsageError as error:
            raise UsageError(f"{layers[-1].where}: {error}") from None
    shared = Counter(task.case.save_ref for task in tasks)
    # Cases that name one folder for their reference each get their own inside it.
    tasks = [
        replace(task, case=replace(task.case, save_ref=folder / task.slug))
        if (folder := task.case.save_ref) and shared[folder] > 1
        else task
        for task in tasks
    ]
    return Expanded(tasks, [f"{item.label}: {item.reason}" for item in dict.fromkeys(expansion.left_out)])
