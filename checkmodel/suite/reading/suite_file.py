"""A suite file's keys, read into layers of settings."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, get_args

from checkmodel.backends import choice, registry
from checkmodel.suite.reading import yaml_file
from checkmodel.suite.reading.yaml_file import Item
from checkmodel.suite.tasks import Xfail
from checkmodel.system import host
from checkmodel.tolerance.requirements import require_possible
from checkmodel.values import options, script_options
from checkmodel.values.case import Flags
from checkmodel.values.errors import UsageError
from checkmodel.values.terms import Stage, Symptom
from checkmodel.values.text import suggestion

AXES = ("backend", "ref_backend", "test_backend", "ref", "test", "extra", "form")
ARCHITECTURES = ("amd64", "s390x", "ppc64le", "arm64")
_TOP_KEYS = ("name", "host", "include", "defaults", "cases")
_CASE_KEYS = ("name", "xfail", "skip", "allow-unsupported", "exclude", "arch")
_COMMAND_ONLY = ("print_input", "print_output", "log_level", "bisect_for")
_XFAIL_WORDS = {"status": ("mismatch", "test-failed"), "stage": get_args(Stage), "symptom": get_args(Symptom)}
_MOST_INCLUDES = 1000


@dataclass(frozen=True)
class Source:
    """An entry of `model`, which may be a pattern."""

    text: str
    folder: Path
    where: str


@dataclass(frozen=True)
class WrittenFlags:
    """Which of them name files is for their backend to say, and a nearer layer may still choose that."""

    flags: Flags
    folder: Path

    def for_backend(self, name: str) -> Flags:
        parsed = registry.parse_flags(name, self.flags)
        return parsed.with_paths(lambda path: str(beside(self.folder, path)), only_settings=True)


@dataclass(frozen=True)
class WrittenCompiler:
    """A path. A nearer layer may still put its side on another machine."""

    path: str
    folder: Path

    def on(self, other_host: str | None) -> str:
        return self.path if other_host else str(beside(self.folder, self.path).absolute())


@dataclass
class Layer:
    """Converted values by option field or case key. `model` and the axes hold lists."""

    where: str
    values: dict[str, Any] = field(default_factory=dict)
    by_arch: dict[str, dict[str, Any]] = field(default_factory=dict)


@dataclass(frozen=True)
class SuiteFile:
    name: str
    host: str | None
    cases: list[list[Layer]]  # each case's layers, the nearest last


def overlay(base: dict[str, Any], nearer: dict[str, Any]) -> dict[str, Any]:
    """A nearer setting also replaces those that it excludes, and tolerances combine by output."""
    replaced = {name for group in options.EXCLUSIVE if not nearer.keys().isdisjoint(group) for name in group}
    values = {name: value for name, value in base.items() if name not in replaced} | nearer
    for name in {"rtol", "atol"} & base.keys() & nearer.keys():
        values[name] = nearer[name].over(base[name])
    return values


def _unknown(key: str, item: Item, known: Sequence[str]) -> UsageError:
    return item.error(f"unknown key {key!r}{suggestion(key.replace('_', '-'), known)}")


def _architecture(name: str, item: Item) -> str:
    if (arch := host.canonical_arch(name)) not in (*ARCHITECTURES, host.arch()):
        raise item.error(f"unknown architecture {name!r}{suggestion(name, ARCHITECTURES)}")
    return arch


def beside(folder: Path, name: str | Path) -> Path:
    joined = folder / options.path(name)
    tidy = Path(os.path.normpath(joined))
    return tidy if tidy.resolve() == joined.resolve() else joined  # `..` after a link is not what it seems


def _option_value(option: options.Option, key: str, item: Item, folder: Path) -> Any:
    if any(entry.value is None for entry in item.items()) or item.value == []:
        raise item.error(f"{key} has no value")
    if option.field == "model":
        return [Source(entry.text(key), folder, entry.where) for entry in item.items()]
    if option.field in AXES and option.convert is options.flags:
        return [WrittenFlags(option.read(entry.plain(), f"{entry.where}: {key}"), folder) for entry in item.items()]
    if option.field == "form":
        return [option.read(entry.text(key), f"{entry.where}: {key}") for entry in item.items()]
    if option.field in AXES:
        for entry in (entry for entry in item.items() if entry.text(key) != choice.AUTO):
            try:
                registry.find(entry.value)
            except UsageError as error:
                raise entry.error(str(error)) from None
        return [entry.value for entry in item.items()]
    if not option.repeats:
        item.text(key)
    value = option.read(item.plain(), f"{item.where}: {key}")
    try:
        require_possible(value if option.field == "require" else ())
    except UsageError as error:
        raise item.error(str(error)) from None
    if option.field.endswith("_compiler") and os.sep in value:
        return WrittenCompiler(value, folder)
    return beside(folder, value) if isinstance(value, Path) else value


def _case_value(key: str, item: Item) -> Any:
    if key == "exclude":
        return [entry.text(key) for entry in item.items()]
    if key == "allow-unsupported":
        return options.read(options.switch, item.text(key), f"{item.where}: {key}")
    if key == "xfail" and isinstance(item.value, dict):
        return _xfail(item)
    text = item.text(key)
    if key != "name" and text.lower() in ("true", "yes", "on"):
        raise item.error(f"{key} needs a reason, such as `{key}: onnxruntime issue 30513`")
    if key != "name" and text.lower() in ("false", "no", "off"):
        return None
    return Xfail(text) if key == "xfail" else text


def _xfail(item: Item) -> Xfail:
    details = {}
    for key, entry in item.mapping("xfail").items():
        if key not in Xfail._fields:
            raise _unknown(key, entry, Xfail._fields)
        convert = options.one_of(*_XFAIL_WORDS[key]) if key in _XFAIL_WORDS else str
        details[key] = options.read(convert, entry.text(key), f"{entry.where}: {key}")
    if "reason" not in details:
        raise item.error("xfail needs a reason, such as `reason: onnxruntime issue 30513`")
    return Xfail(**details)


def _layer(item: Item, folder: Path, what: str) -> Layer:
    layer = Layer(item.where)
    for spelling, entry in item.mapping(what).items():
        key = spelling.replace("_", "-")
        option = options.BY_KEY.get(key)
        name = option.field if option else key
        if name in layer.values:
            raise entry.error(f"the key {spelling!r} repeats another spelling of the same option")
        if name in _COMMAND_ONLY or (
            what == "an architecture's settings"
            and name in ("model", "name", "arch", "exclude", "test_host", *AXES[:3])
        ):
            raise entry.error(f"{spelling} cannot be set in {what}")
        if option:
            layer.values[name] = _option_value(option, key, entry, folder)
        elif key == "arch":
            for arch, settings in entry.mapping(key).items():
                layer.by_arch[_architecture(arch, settings)] = _layer(
                    settings, folder, "an architecture's settings"
                ).values
        elif key in _CASE_KEYS:
            layer.values[name] = _case_value(key, entry)
        elif refusal := script_options.refusal([spelling], "suite"):
            raise entry.error(refusal)
        else:
            raise _unknown(spelling, entry, [*options.BY_KEY, *_CASE_KEYS])
    return layer


def load(path: Path) -> SuiteFile:
    top = _top(path)
    cases = list(_Reader().cases(path, top, [], ()))
    name = top["name"].text("name") if "name" in top else path.stem
    return SuiteFile(name, _architecture(top["host"].text("host"), top["host"]) if "host" in top else None, cases)


def _top(path: Path) -> dict[str, Item]:
    top = yaml_file.load(path).mapping("a suite file")
    for key, item in top.items():
        if key not in _TOP_KEYS:
            if key in options.BY_KEY:
                raise item.error(f"unknown key {key!r} at the top; put it under `defaults`")
            raise _unknown(key, item, _TOP_KEYS)
    return {key: item for key, item in top.items() if item.value is not None}


class _Reader:
    def __init__(self) -> None:
        self._includes = 0

    def _included(
        self, path: Path, top: dict[str, Item], chain: tuple[Path, ...]
    ) -> Iterator[tuple[Path, dict[str, Item]]]:
        for item in top["include"].items() if "include" in top else ():
            target = beside(path.parent, item.text("include"))
            if target.resolve() in [link.resolve() for link in (*chain, path)]:
                raise item.error(f"include cycle: {' > '.join(map(str, (*chain, path, target)))}")
            if not target.is_file():
                raise item.error(f"the included file {target} does not exist")
            self._includes += 1
            if self._includes > _MOST_INCLUDES or len(chain) > 50:
                raise item.error(f"more than {_MOST_INCLUDES} includes, or more than 50 deep")
            yield target, _top(target)

    def cases(
        self, path: Path, top: dict[str, Item], outer: list[Layer], chain: tuple[Path, ...]
    ) -> Iterator[list[Layer]]:
        """An included file's cases come first, with the defaults of their own file nearest.

        A file that holds nothing but defaults lends them to the file that includes it.
        """
        included = list(self._included(path, top, chain))
        lent = [(file, keys) for file, keys in included if keys.keys() == {"defaults"}]
        defaults = outer + [
            _layer(keys["defaults"], file.parent, "defaults")
            for file, keys in (*lent, (path, top))
            if "defaults" in keys
        ]
        for file, keys in included:
            yield from self.cases(file, keys, defaults, (*chain, path))
        if "cases" in top and not isinstance(top["cases"].value, list):
            raise top["cases"].error("cases must be a list, each item starting with `- `")
        for item in top["cases"].value if "cases" in top else ():
            case = Item({"model": item}, item.where) if isinstance(item.value, str) else item
            yield [*defaults, _layer(case, path.parent, "a case")]
