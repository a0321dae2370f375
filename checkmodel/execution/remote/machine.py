"""Another machine, as one check sees it."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from checkmodel.backends import choice
from checkmodel.backends.api import Backend
from checkmodel.execution.cache import Cache
from checkmodel.execution.processes import Processes
from checkmodel.execution.remote.backend import create
from checkmodel.execution.remote.dialogue import Dialogue, arch_of
from checkmodel.execution.remote.messages import SENT
from checkmodel.execution.remote.parcel import Parcel
from checkmodel.graph.model import Model
from checkmodel.system.files import value_digest
from checkmodel.values.case import Address, Flags


class FarMachine:
    def __init__(self, address: Address, processes: Processes, cache: Cache, caches: bool) -> None:
        """`cache` is this machine's. Without `caches`, no model and no build stays on the other."""
        self.address, self.name, self.processes = address, address.host, processes
        self.cache, self.caches = cache, caches
        self.spellings: dict[str, str] = {}  # of the files and folders that were sent, by their places there

    def ask(self, name: str, *arguments: Any, parcel: Parcel | None = None, **handlers: Any) -> Any:
        return self.dialogue().only(name, *arguments, parcel=parcel, **handlers)

    def dialogue(self) -> Dialogue:
        return Dialogue(self.address, self.processes, self.reword)

    @functools.cached_property
    def arch(self) -> str:
        return arch_of(self.address, self.processes)

    def choose_auto(self, sides: Sequence[tuple[str | None, Flags]], is_onnx: bool) -> choice.Auto:
        return choice.Auto(*self.ask("choose_auto", list(sides), is_onnx))

    def create(self, kind: type[Backend], flags: Flags, compiler: str | None, model: Model) -> Backend:
        return create(self, kind, flags, compiler, model)

    def name_for(self, folder: Path) -> str:
        self.spellings[f"{SENT}/{(name := value_digest(str(folder))[:16])}"] = str(folder)
        return name

    def reword(self, text: str) -> str:
        """With the paths that the user knows."""
        if SENT in text:
            for place, spelling in list(self.spellings.items()):
                text = text.replace(place, spelling)
        return text
