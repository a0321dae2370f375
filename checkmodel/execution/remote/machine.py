"""Another machine, as one check sees it: calls to its agent, and the files that those may fetch."""

from __future__ import annotations

import contextlib
import functools
import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from checkmodel.backends import choice
from checkmodel.backends.api import Backend
from checkmodel.execution import digests
from checkmodel.execution.cache import Cache
from checkmodel.execution.processes import Processes
from checkmodel.execution.remote.channels import Closed
from checkmodel.execution.remote.messages import SENT, Attached, Line, Nonsense, Offer, OfferedModel
from checkmodel.graph import native
from checkmodel.graph.model import Model
from checkmodel.system import host
from checkmodel.system.cleanup import scratch_place
from checkmodel.system.files import BLOCK_BYTES, value_digest
from checkmodel.tensors.protos import pb
from checkmodel.values.case import Address, Flags
from checkmodel.values.errors import HostError, StageFailure, UsageError

Handlers = Mapping[str, Callable[..., Any]]


class Parcel:
    """The files that go with a call. The agent can fetch no others."""

    def __init__(self, machine: FarMachine) -> None:
        self._machine, self.lasts = machine, machine.caches
        self.paths: dict[str, Path] = {}  # by digest

    def file(self, path: Path, beside: Path | None = None) -> Offer:
        """In a copy of its own folder, or of the one above it that is `beside`."""
        folder = beside or path.parent
        return self._offer(path, self._machine.name_for(folder), str(path.relative_to(folder)))

    def _offer(self, path: Path, folder: str | None, name: str) -> Offer:
        self.paths[digest := digests.of_file(path, self._machine.cache)] = path
        return Offer(folder or digest[:16], name, digest, self.lasts)

    def model(self, model: Model, kind: type[Backend]) -> OfferedModel:
        beside = (model.origin.with_name(name) for name in kind.flag_dialect.files_beside_model)
        files = [self.file(path, model.path.parent) for path in model.files]
        files += map(self.file, filter(Path.is_file, beside))
        origin = Offer(self._machine.name_for(model.origin.parent), model.origin.name, "", False)
        return OfferedModel(files, model.label, origin)

    def flags(self, flags: Flags, kind: type[Backend]) -> tuple[Flags, list[Offer]]:
        """They name each file by its contents, so that a build's key there is the same in every run."""
        files = []

        def move(spelling: str) -> str:
            if not self._travels(path := Path(spelling)):
                return spelling
            files.append(offer := self._offer(path, None, path.name))
            self._machine.spellings[str(offer.place)] = spelling
            return str(offer.place)

        return kind.flags_in_dialect(flags).with_paths(move), files

    def _travels(self, path: Path) -> bool:
        """Any other path is one of that machine's own. Machine code from here is of no use on another architecture."""
        if not path.is_file():
            return False
        with path.open("rb") as stream:
            return stream.read(4) != b"\x7fELF" or self._machine.arch == host.arch()


def _missing_part(path: Path, held_size: int, held_digest: str) -> Attached:
    """A diagnosis appends to its one file of weights, and then only the new end has to travel."""
    digest, left = hashlib.sha256(), held_size
    with path.open("rb") as stream:
        while left > 0 and (block := stream.read(min(left, BLOCK_BYTES))):
            digest.update(block)
            left -= len(block)
    return Attached(path, held_size if digest.hexdigest() == held_digest and not left else 0)


def _infer_shapes(model: bytes) -> bytes:
    return native.infer_shapes(pb.ModelProto.FromString(model)).SerializeToString()


class Dialogue:
    """Calls that follow each other, for which the agent keeps a thread."""

    def __init__(self, machine: FarMachine) -> None:
        self._machine = machine
        self._connection = machine.processes.hosts.connection(machine.address)
        self._line = Line(self._connection.channel(), machine.reword)

    @property
    def is_open(self) -> bool:
        return not self._line.channel.is_closed

    def close(self) -> None:
        self._line.channel.close()

    @contextlib.contextmanager
    def call(self, name: str, *arguments: Any, parcel: Parcel | None = None, **handlers: Any) -> Iterator[Any]:
        """The answer, whose files last as long as the context. `handlers` take what the agent asks or tells."""
        paths = parcel.paths if parcel else {}

        def fetch(digest: str, held_size: int, held_digest: str) -> tuple[int, Attached]:
            part = _missing_part(paths[digest], held_size, held_digest)
            return part.start, part

        with scratch_place() as inbox:
            try:
                self._line.send(name, *arguments)
                answer = self._follow(inbox, {"fetch": fetch, "infer_shapes": _infer_shapes, **handlers})
            except BaseException as error:
                self.close()  # it may be in the middle of a message
                self._machine.processes.require_open()
                if isinstance(error, Closed):
                    raise self._connection.loss() from None
                if isinstance(error, Nonsense):
                    raise HostError(self._machine.name, f"its answer makes no sense: {error}") from None
                raise
            yield answer

    def _follow(self, inbox: Path, handlers: Handlers) -> Any:
        while True:
            match self._line.receive(inbox):
                case ["done", answer]:
                    return answer
                case ["tell", str(name), *arguments] if name in handlers:
                    handlers[name](*arguments)
                case ["ask", str(name), *arguments] if name in handlers:
                    try:
                        self._line.send("answer", handlers[name](*arguments))
                    except (KeyError, TypeError):
                        raise Nonsense(f"it asks to {name} what it was not offered") from None
                case ["usage", str(message)]:
                    raise UsageError(f"{self._machine.name}: {message}")
                case ["machine", str(message)]:
                    raise HostError(self._machine.name, message)
                case ["failure", str(message), symptom, unsupported]:
                    raise StageFailure(message, symptom, unsupported)
                case ["bug", str(trace)]:
                    raise RuntimeError(f"on {self._machine.name}: {trace}")
                case other:
                    raise Nonsense(str(other)[:80])


class FarMachine:
    def __init__(self, address: Address, processes: Processes, cache: Cache, caches: bool) -> None:
        """`cache` is this machine's. Without `caches`, no model and no build stays on the other."""
        self.address, self.name, self.processes = address, address.host, processes
        self.cache, self.caches = cache, caches
        self.spellings: dict[str, str] = {}  # of the files and folders that were sent, by their places there

    def ask(self, name: str, *arguments: Any, parcel: Parcel | None = None, **handlers: Any) -> Any:
        dialogue = Dialogue(self)
        with contextlib.closing(dialogue), dialogue.call(name, *arguments, parcel=parcel, **handlers) as answer:
            return answer

    @functools.cached_property
    def arch(self) -> str:
        return str(self.ask("arch"))

    def choose_auto(self, sides: Sequence[tuple[str | None, Flags]], is_onnx: bool) -> choice.Auto:
        return choice.Auto(*self.ask("choose_auto", list(sides), is_onnx))

    def create(self, kind: type[Backend], flags: Flags, compiler: str | None, model: Model) -> Backend:
        from checkmodel.execution.remote.backend import create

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
