"""Which backend, compiler and flags each side gets."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from checkmodel.backends import choice, registry
from checkmodel.backends.api import Backend, Machine
from checkmodel.execution import digests
from checkmodel.execution.cache import Cache
from checkmodel.execution.requests import Outcome
from checkmodel.graph.model import Model
from checkmodel.tolerance.unmeasured import smallest_of
from checkmodel.values.case import Case, Flags
from checkmodel.values.errors import StageFailure
from checkmodel.values.results import DeviceFormat, Doubt, Failure, Notice, SideSummary
from checkmodel.values.terms import Role

if TYPE_CHECKING:
    from checkmodel.execution.remote.machine import FarMachine

Host = str | None  # None is this machine


class Backends(NamedTuple):
    reference: Backend | None  # None where stored outputs stand in
    test: Backend
    warnings: list[Notice]
    simulation: Case | None = None  # what to check instead, if `auto` chose a compiler that does not support the model
    stored: SideSummary | None = None  # the side that made the stored outputs

    def by_role(self) -> dict[Role, Backend]:
        return {"reference": self.reference, "test": self.test} if self.reference else {"test": self.test}


class SideFailed(Exception):
    """A side failed before the check had inputs: its plug-in raised, or a model that only it reads did not compile."""

    def __init__(self, failure: Failure, side: SideSummary) -> None:
        self.failure, self.side = failure, side


def choose_backends(case: Case, model: Model, test_model: Model, machines: Mapping[str, FarMachine]) -> Backends:
    """`machines` has one for each of the case's hosts."""
    autos = _choose_auto(case, test_model, machines)
    ref_name, test_name = _names(case, {host: auto.backend for host, auto in autos.items()})
    reference = None
    if case.builds_reference:
        kind = registry.find(ref_name)
        flags, machine = _reference_flags(case, kind), machines.get(case.ref_host or "")
        reference = _create("reference", kind, flags, case.ref_compiler, model, machine)
    kind = registry.find(test_name)
    if case.extra:
        flags = _reference_flags(case, kind) + case.extra
    else:
        flags = kind.levels[-1:] if case.test is None else case.test
    test = _create("test", kind, flags, case.test_compiler, test_model, machines.get(case.test_host or ""))
    warnings = [notice for host, auto in autos.items() for notice in _of_auto(case, host, auto, reference, test)]
    for side, folder, backend in (("ref", case.cache_ref_model, reference), ("test", case.cache_test_model, test)):
        if folder and not (backend and backend.has_builds):
            warnings.append(Notice("option-unused", f"--cache-{side}-model does nothing: that side builds no files"))
        elif folder and backend and backend.far_machine:
            cause = f"that side's builds stay on {backend.far_machine.name}"
            warnings.append(Notice("option-unused", f"--cache-{side}-model does nothing: {cause}"))
    if case.host_python and not (case.test_host or case.ref_host):
        warnings.append(Notice("option-unused", "--host-python does nothing without --test-host or --ref-host"))
    simulating = {host: choice.SIMULATOR if auto.may_simulate else auto.backend for host, auto in autos.items()}
    ref_name, test_name = _names(case, simulating)
    may_simulate = any(auto.may_simulate for auto in autos.values())
    simulation = replace(case, ref_backend=ref_name, test_backend=test_name) if may_simulate else None
    return Backends(reference, test, warnings, simulation)


def _of_auto(case: Case, host: Host, auto: choice.Auto, reference: Backend | None, test: Backend) -> Iterator[Notice]:
    """Only a backend knows all of its flags, since a file may add some."""
    if auto.notice:
        chosen = zip(choice.names_for(case), (case.ref_host, case.test_host), (reference, test), strict=True)
        sides = [side for name, own, side in chosen if side and name == choice.AUTO and own == host]
        flags = [side.hidden_flags + side.flags for side in sides]
        notice = auto.notice if isinstance(auto.notice, Doubt) else choice.doubt_of_flags(flags) or auto.notice
        yield choice.as_said_of(host, notice) if host else notice


def _names(case: Case, for_auto: Mapping[Host, str]) -> tuple[str, str]:
    chosen = zip(choice.names_for(case), (case.ref_host, case.test_host), strict=True)
    ref_name, test_name = (for_auto.get(host, name) if name == choice.AUTO else name for name, host in chosen)
    return ref_name, test_name


def _choose_auto(case: Case, test_model: Model, machines: Mapping[str, FarMachine]) -> dict[Host, choice.Auto]:
    """Each machine chooses for its own sides."""
    ref_name, test_name = choice.names_for(case)
    open_sides: dict[Host, list[tuple[str | None, Flags]]] = {}
    if ref_name == choice.AUTO and case.builds_reference:
        open_sides[case.ref_host] = [(case.ref_compiler, case.ref or ())]
    if test_name == choice.AUTO:
        flags = (*(case.ref or ()), *case.extra) if case.extra else case.test or ()
        open_sides.setdefault(case.test_host, []).append((case.test_compiler, flags))
    return {
        host: (machines[host].choose_auto if host else choice.choose_auto)(sides, test_model.outline is not None)
        for host, sides in open_sides.items()
    }


def _reference_flags(case: Case, kind: type[Backend]) -> Flags:
    return kind.levels[:1] if case.ref is None else case.ref


def _create(
    role: Role, kind: type[Backend], flags: Flags, compiler: str | None, model: Model, on: Machine | None
) -> Backend:
    try:
        return registry.create(kind, flags, compiler, model, on)
    except StageFailure as error:
        failure = Failure(role, "compile", error.symptom, error.message, error.unsupported)
        raise SideFailed(failure, SideSummary(kind.name, flags=list(flags), host=on.name if on else None)) from None


def summarise(backend: Backend, outcome: Outcome, cache: Cache) -> SideSummary:
    file, device = backend.compiler_file, backend.describe_device()
    return SideSummary(
        backend=backend.name,
        version=backend.version,
        flags=list(backend.flags),
        arch=backend.arch,
        simulated=backend.simulated,
        emulated=backend.emulated,
        cached=outcome.cached,
        hidden_flags=list(backend.hidden_flags),
        accelerator=outcome.accelerator,
        seconds=round(outcome.seconds, 3),
        compiler=str(file) if file else None,
        compiler_sha256=digests.of_compiler(backend, cache),
        identity=outcome.identity,
        timing=outcome.timing,
        precision=outcome.precision,
        device_format=device_format_of(backend),
        host=backend.far_machine.name if backend.far_machine else None,
        device=device.hardware if device else None,
    )


def device_format_of(backend: Backend) -> DeviceFormat | None:
    if not ((device := backend.describe_device()) and (own := device.number_format)):
        return None
    arithmetic = "by-call" if own.rounds_once else own.arithmetic or backend.narrow_arithmetic
    found = DeviceFormat(device.name, own.name, own.epsilon, own.smallest or smallest_of(own.name), arithmetic)
    if device.eight_bits and device.eight_bits.asks_for:
        return replace(found, float_products="symmetric" if device.eight_bits.is_symmetric else "asymmetric")
    return found
