"""Finding backends by name, and keeping a plug-in's errors to its own side."""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import UnionType

from checkmodel.backends import choice
from checkmodel.backends.api import Backend, Machine
from checkmodel.backends.device import Device
from checkmodel.backends.dialect import ParsedFlags
from checkmodel.graph.model import Model
from checkmodel.values.case import Flags
from checkmodel.values.errors import Cancelled, StageFailure, UsageError, is_of_the_machine
from checkmodel.values.results import Accelerator, Doubt, Notice
from checkmodel.values.text import suggestion

ENTRY_POINT_GROUP = "checkmodel.backends"
BUILT_IN = {
    "ort": "checkmodel.backends.ort.backend:OrtBackend",
    "onnx-mlir": "checkmodel.backends.onnx_mlir.backend:OnnxMlirBackend",
    "c": "checkmodel.backends.c.backend:CBackend",
    "iree": "checkmodel.backends.iree.backend:IreeBackend",
    "openvino": "checkmodel.backends.openvino.backend:OpenVinoBackend",
    "tvm": "checkmodel.backends.tvm.backend:TvmBackend",
    "reference": "checkmodel.backends.reference.backend:ReferenceBackend",
}


def available() -> dict[str, str]:
    """Every backend's name and `module:class`. A plug-in cannot take a built-in name."""
    from importlib import metadata

    plugins = {entry.name: entry.value for entry in metadata.entry_points(group=ENTRY_POINT_GROUP)}
    return {**BUILT_IN, **{name: target for name, target in plugins.items() if name not in BUILT_IN}}


@functools.cache
def find(name: str) -> type[Backend]:
    known = BUILT_IN if name in BUILT_IN else available()
    if name not in known:
        raise UsageError(f"there is no backend {name!r}{suggestion(name, known)} (`checkmodel backends` lists them)")
    module, _, attribute = known[name].partition(":")
    try:
        backend = getattr(importlib.import_module(module), attribute)
    except (Exception, SystemExit) as error:
        if name in BUILT_IN:
            raise
        raise UsageError(f"the plug-in for backend {name!r} did not load: {type(error).__name__}: {error}") from None
    if not (isinstance(backend, type) and issubclass(backend, Backend)):
        raise UsageError(f"the plug-in for backend {name!r} is not a subclass of checkmodel.Backend")
    if not isinstance(getattr(backend, "name", None), str):
        raise UsageError(f"the plug-in for backend {name!r} has no `name`")
    return backend


def is_plugin(kind: type[Backend]) -> bool:
    return f"{kind.__module__}:{kind.__name__}" not in BUILT_IN.values()


@contextlib.contextmanager
def calling(kind: type[Backend]) -> Iterator[None]:
    """Around a call of a backend. What a plug-in raises is its side's failure; what ours raise is our bug."""
    try:
        yield
    except (UsageError, StageFailure, KeyboardInterrupt, Cancelled):
        raise
    except BaseException as error:
        if not is_plugin(kind) or is_of_the_machine(error):
            raise
        what = f"called sys.exit({error.code!r})" if isinstance(error, SystemExit) else f"raised {error!r}"
        raise StageFailure(f"the {kind.name} plug-in {what}") from None


def create(kind: type[Backend], flags: Flags, compiler: str | None, model: Model, on: Machine | None = None) -> Backend:
    """A backend that has been asked once about itself, so that a plug-in which cannot answer fails here."""
    if on:
        return on.create(kind, flags, compiler, model)
    with calling(kind):
        backend = kind(flags, compiler, model)
        backend.version, backend.warnings = str(backend.version), checked_notices(backend.warnings)
        backend.flags, backend.hidden_flags = (
            tuple(map(os.fspath, own)) for own in (backend.flags, backend.hidden_flags)
        )
        backend.compiler_file = Path(backend.compiler_file) if backend.compiler_file else None
        _require("arch", backend.arch, str)
        _require("shape_information", backend.shape_information, str | None)
        _require("the device", backend.describe_device(), Device | None)
        backend.flags_in_dialect(flags)
        backend.settings()
    return backend


def _require(what: str, value: object, kind: type | UnionType) -> None:
    if not isinstance(value, kind):
        raise TypeError(f"{what} cannot be {value!r}")


def checked_notices(notices: Iterable[Notice]) -> list[Notice]:
    """This and the next raise for what no report could hold."""
    return [(Doubt if isinstance(own, Doubt) else Notice)(str(own.code), str(own.message)) for own in notices]


def checked_placement(placed: Accelerator | None) -> Accelerator | None:
    if placed is None:
        return None
    for nodes in (lists := (placed.nodes_on, placed.nodes_off, placed.quantised)):
        _require("a list of nodes", nodes, list | tuple | set)
    return Accelerator(str(placed.name), *(list(map(str, nodes)) for nodes in lists))


def reader_of(name: str, flags: Flags = ()) -> type[Backend]:
    """For those who read a side's flags before it runs. If its backend is missing, the side itself will say so."""
    try:
        return find(choice.flag_reader(name, flags))
    except UsageError:
        return Backend


def parse_flags(name: str, flags: Flags) -> ParsedFlags:
    """If the backend's dialect raises, that side fails when it runs."""
    with contextlib.suppress(StageFailure, UsageError), calling(kind := reader_of(name, flags)):
        return kind.flags_in_dialect(flags)
    return Backend.flags_in_dialect(flags)


def status_of(name: str) -> tuple[bool, str]:
    try:
        with calling(kind := find(name)):
            return kind.status()
    except (UsageError, StageFailure) as error:
        return False, str(error)


def install_of(backend: Backend) -> object:
    """Equal for two that differ in nothing but their flags."""
    return backend.name, backend.compiler, backend.far_machine


def create_if_usable(
    name: str, flags: Flags, compiler: str | None, model: Model, on: Machine | None = None
) -> Backend | None:
    """None if it is not installed, or refuses these flags."""
    try:
        return create(find(name), flags, compiler, model, on)
    except (UsageError, StageFailure):
        return None
