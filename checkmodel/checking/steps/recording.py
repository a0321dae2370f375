"""The reference's steps in one file, for a saved reference. Of a state that grows, it holds each part once."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from checkmodel.checking.steps.chains import Chain, Step
from checkmodel.checking.steps.layout import Layout
from checkmodel.inputs.stored_data import StoredData
from checkmodel.system.files import naming
from checkmodel.tensors import saved, wire
from checkmodel.tensors.growing import Restorer, replaces_the_state, shortened
from checkmodel.tensors.tensor import OpenFile, Tensor, Values
from checkmodel.values.courses import Course
from checkmodel.values.errors import UsageError


class Recorder:
    """For each chain it writes the first state, and then each run's other inputs and its outputs."""

    def __init__(self, path: Path | None, most_bytes: float = float("inf")) -> None:
        """Without a path it does nothing, and so it does once the file has grown too large."""
        self.path, self._most_bytes = path, most_bytes
        self.offsets: dict[str, int] = {}  # by chain
        self._runs: dict[str, int] = {}
        self._before: Values = {}

    def add(self, step: Step, inputs: Values, outputs: Values) -> None:
        if self.path is None:
            return
        chain, name = step.chain, step.chain.course.name
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with naming(self.path), self.path.open("ab") as stream:
            if not step.run:
                self.offsets[name], self._before = stream.tell(), {}
                wire.append(stream, chain.start)
            wire.append(stream, {own: value for own, value in inputs.items() if own not in chain.start})
            wire.append(stream, shortened(outputs, self._before))
            is_full = stream.tell() > self._most_bytes
        state = ((own, outputs[own]) for own in chain.layout.state)
        self._before |= {own: value for own, value in state if isinstance(value, Tensor) and replaces_the_state(value)}
        self._runs[name] = step.run + 1
        if is_full:
            self.path.unlink()
            self.path = None

    def lacking(self, chains: Sequence[Chain]) -> list[Chain]:
        """Those that it does not have to their ends."""
        return [chain for chain in chains if self._runs.get(chain.course.name) != chain.course.runs]


class RecordedChain(Chain):
    def __init__(self, layout: Layout, course: Course, file: OpenFile, offset: int) -> None:
        start, end = wire.read_record(file, offset)
        super().__init__(layout, course, start)
        self._file, self._offsets, self._restorer = file, [end], Restorer()

    def _record(self, number: int) -> Values:
        for _ in range(len(self._offsets), number + 1):
            self._offsets.append(wire.read_record(self._file, self._offsets[-1])[1])
        values, end = wire.read_record(self._file, self._offsets[number])
        self._offsets[number + 1 : number + 2] = [end]
        return values

    def inputs(self, run: int) -> Values:
        return self._record(2 * run)

    def stored(self, run: int) -> Values:
        self._restorer = self._restorer if run else Restorer()
        return self._restorer.restored(self._record(2 * run + 1), list(self.layout.state))


def recorded_chains(data: StoredData, layout: Layout) -> list[RecordedChain]:
    """Those of a saved reference that has steps."""
    steps = data.steps
    assert data.manifest and steps
    if (file := saved.open_file(Path(data.source), data.manifest, saved.STEPS)) is None:
        raise UsageError(f"{data.source} has lost its steps, or is being saved again")
    return [RecordedChain(layout, own, file, offset) for own, offset in zip(steps.courses, steps.offsets, strict=True)]
