"""A backend that was configured on another machine, and its device. They know its facts, and pass questions on."""

from __future__ import annotations

import functools
import os
import re
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from checkmodel.backends import choice
from checkmodel.backends.api import Backend, Job
from checkmodel.backends.device import Device, SaveFile
from checkmodel.backends.program import Program
from checkmodel.backends.traces import Interpretation, Snapshot, Trace
from checkmodel.execution.remote.facts import OF_A_BACKEND, OF_A_DEVICE
from checkmodel.execution.remote.messages import OfferedBackend, Sets
from checkmodel.execution.remote.parcel import Parcel
from checkmodel.graph.model import Model
from checkmodel.graph.rewrite.eight_bits import EightBits
from checkmodel.tensors.protos import pb
from checkmodel.tensors.tensor import Values
from checkmodel.values.case import Flags
from checkmodel.values.errors import HostError
from checkmodel.values.results import Accelerator, Doubt, Notice

if TYPE_CHECKING:
    from checkmodel.execution.remote.machine import FarMachine
    from checkmodel.execution.remote.session import RemoteSession

_PLAIN_NAME = re.compile(r"\w[\w.+-]{0,200}")
_HARMLESS_FLAG = re.compile(r"--?\w+(=\w+)?")  # it has no room for a path


def _plain(name: str, machine: FarMachine) -> str:
    if not _PLAIN_NAME.fullmatch(name):
        raise HostError(machine.name, f"it sent a file named {name!r}, which was not written")
    return name


class RemoteBackend(Backend):
    """What needs no machine, which is its dialect and reading IR, it inherits from the backend's own class."""

    far_machine: FarMachine

    def __init__(self, machine: FarMachine, flags: Flags, compiler: str | None, model: Model) -> None:
        self.far_machine, self.given_flags, self.compiler, self._model = machine, flags, compiler, model
        self.variables = ()  # those of that machine are no reproducer's business
        self.is_asked = functools.cache(lambda node: bool(self.ask("is_asked", node)))
        self.configure(model)

    def configure(self, model: Model) -> None:
        self.learn(self.ask("facts"))

    def learn(self, facts: dict[str, Any]) -> None:
        for name in OF_A_BACKEND:
            setattr(self, name, facts[name])
        self.compiler_file = facts["compiler_file"] and Path(facts["compiler_file"])
        self.compiler_sha256: str | None = facts["compiler_sha256"]
        self._settings, self._obstacle = facts["settings"], facts["obstacle_to_guards"]
        self._device = facts["device"] and RemoteDevice(self, facts["device"])
        for name, value in facts["flag_variables"].items():
            if (own := os.environ.get(name)) and own != value:
                message = f"{name} is set here, and does not reach {self.far_machine.name}"
                self.warnings.append(Doubt("option-unused", f"{message}; give it as flags, or set it there"))

    def offered(self, parcel: Parcel) -> OfferedBackend:
        flags, files = parcel.flags(self.given_flags, type(self))
        model = parcel.model(self._model, type(self))
        return OfferedBackend(
            f"{type(self).__module__}:{type(self).__name__}",
            flags,
            self.compiler,
            model,
            files,
            self.far_machine.caches,
        )

    def ask(self, name: str, *arguments: Any, parcel: Parcel | None = None, **handlers: Any) -> Any:
        parcel = parcel or Parcel(self.far_machine)
        return self.far_machine.ask(name, self.offered(parcel), *arguments, parcel=parcel, **handlers)

    def compile(self, job: Job) -> Program:
        raise NotImplementedError("only the agent compiles")

    def settings(self) -> object:
        return self._settings

    def obstacle_to_guards(self) -> str | None:
        return cast(str | None, self._obstacle)

    def describe_device(self) -> Device | None:
        return cast(Device | None, self._device)

    def flags_to_disable(self, passes: Sequence[str]) -> Flags:
        return tuple(self.ask("backend", "flags_to_disable", list(passes)))

    def list_parts(self, name: str) -> list[str]:
        return list(self.ask("backend", "list_parts", name))

    def family_of(self, name: str) -> str:
        return str(self.ask("backend", "family_of", name))

    def list_passes(self, job: Job) -> list[str]:
        with _session(job).question("list_passes") as passes:
            return list(passes)

    def applied_passes(self, job: Job) -> list[str] | None:
        with _session(job).question("applied_passes") as passes:
            return None if passes is None else list(passes)

    def trace(self, job: Job, folder: Path) -> Trace | None:
        with _session(job).question("trace") as answer:
            if answer is None:
                return None
            snapshots, failed_in, files = answer
            self._keep(files, folder)
            named = [Snapshot(after, folder / _plain(name, self.far_machine), own) for after, name, own in snapshots]
            return Trace(named, failed_in)

    def interpret(self, snapshot: Snapshot, inputs: Values, seconds: float) -> Interpretation | None:
        parcel = Parcel(self.far_machine)
        answer = self.ask("interpret", parcel.snapshot(snapshot), Sets([inputs]), seconds, parcel=parcel)
        if answer is None:
            return None
        (outputs, undefined), *rest = answer
        masks = [mask.numpy() for mask in undefined["all"]]
        return Interpretation(outputs["all"], masks, *rest)

    def standalone(self, job: Job, folder: Path) -> list[Flags]:
        with _session(job).question("standalone") as (commands, files):
            self._keep(files, folder)
            return list(map(tuple, commands))

    def _keep(self, files: dict[str, Path], folder: Path) -> None:
        """They replace nothing, and are no programs."""
        for name, received in files.items():
            target = folder.joinpath(*(_plain(part, self.far_machine) for part in name.split("/")))
            if isinstance(received, Path) and not target.exists():  # any text could name a file of this machine
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(received, target)


def _session(job: Job) -> RemoteSession:
    return cast("RemoteSession", job)


@functools.cache
def _remote_kind(kind: type[Backend]) -> type[RemoteBackend]:
    """Under the same name, by which the registry tells a plug-in."""
    return type(kind.__name__, (RemoteBackend, kind), {"__module__": kind.__module__})


def create(machine: FarMachine, kind: type[Backend], flags: Flags, compiler: str | None, model: Model) -> Backend:
    return _remote_kind(kind)(machine, flags, compiler, model)


class RemoteDevice(Device):
    def __init__(self, backend: RemoteBackend, facts: dict[str, Any]) -> None:
        self._backend, self._simulation = backend, facts["simulation"]
        for name in OF_A_DEVICE:
            setattr(self, name, facts[name])
        if facts["eight_bits"]:
            asks_for_floats, is_symmetric = facts["eight_bits"]
            self.eight_bits = EightBits(self._is_asked if asks_for_floats else None, is_symmetric)

    def _is_asked(self, node: pb.NodeProto) -> bool:
        return self._backend.is_asked(node.SerializeToString())

    def _about(self, model: Model, name: str, *arguments: Any, **handlers: Any) -> Any:
        parcel = Parcel(self._backend.far_machine)
        offered = parcel.model(model, type(self._backend))
        return self._backend.ask(name, offered, *arguments, parcel=parcel, **handlers)

    def _exempting(self, method: str, nodes: Sequence[pb.NodeProto], model: Model, save: SaveFile) -> Flags | None:
        def save_here(name: str, text: str) -> Path:
            return save(_plain(name, self._backend.far_machine), text)

        flags = self._about(model, "exempt", method, [node.SerializeToString() for node in nodes], save=save_here)
        return None if flags is None else tuple(flags)

    def keep_off(self, nodes: Sequence[pb.NodeProto], model: Model, save: SaveFile) -> Flags | None:
        return self._exempting("keep_off", nodes, model, save)

    def keep_unquantised(self, nodes: Sequence[pb.NodeProto], model: Model, save: SaveFile) -> Flags | None:
        return self._exempting("keep_unquantised", nodes, model, save)

    def review(self, placed: Accelerator, model: Model) -> Iterable[Notice]:
        return list(self._about(model, "review", placed))

    def simulation(self) -> tuple[str, Flags] | None:
        """It runs on this machine, so the other may choose neither the program nor any file."""
        name, flags = self._simulation or ("", ())
        is_harmless = all(word in self._backend.given_flags or _HARMLESS_FLAG.fullmatch(word) for word in flags)
        return (name, tuple(flags)) if name == choice.SIMULATOR and is_harmless else None
