"""A data set goes through both sides in batches, so that neither memory nor scratch space grows with it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence

from checkmodel.checking.sides.side import Side
from checkmodel.checking.sources.source import Source
from checkmodel.checking.sources.stored import StoredTrials
from checkmodel.checking.trials import Batch, Ran, Trial, byte_count
from checkmodel.system.cleanup import scratch_place
from checkmodel.tensors import wire
from checkmodel.tensors.tensor import Values
from checkmodel.values.ports import Signature
from checkmodel.values.results import Notice

_BATCH_BYTES, _BATCH_SAMPLES = 2**28, 1000  # a batch's inputs and outputs wait on the disk
_LIKELY_LENGTH = 256


class SampleSource(Source):
    """It stops at a sample on which a side fails."""

    has_several = True

    def __init__(self, samples: StoredTrials, warnings: Sequence[Notice] = ()) -> None:
        super().__init__(samples.trial(0), warnings)
        self.samples, self.names, self.data_set = samples, samples.data.names, samples.data.source
        self.origins = dict.fromkeys(self.first.inputs, f"as in {self.first.name}")
        self._done, self._output_bytes = 0, _likely_bytes(samples.plan.signature)

    def next_batch(self, reference: Side) -> Batch | None:
        if self._done == 0:
            self._require_readable()
        if not (left := range(self._done, len(self.names))):
            return None
        return Batch(self.trials_at(left, self._output_bytes), self._done, len(self.names))

    def review(self, ran: Ran) -> Ran:
        self._done = len(self.names) if ran.failure else self._done + len(ran.batch.trials)
        self._output_bytes = max(map(byte_count, ran.reference.outputs), default=0)
        return ran

    def trials_at(self, indices: Sequence[int], output_bytes: int = 0) -> list[Trial]:
        """These samples, or as many of the first of them as make a batch."""

        def affordable() -> Iterator[Values]:
            room = _BATCH_BYTES
            for index in indices[:_BATCH_SAMPLES]:
                trial = self.samples.trial(index)
                yield from (trial.inputs, trial.stored.get("reference", {}))
                if (room := room - byte_count(trial.inputs) - output_bytes) <= 0:
                    return

        sets = in_one_file(affordable())
        samples = zip(indices, sets[::2], sets[1::2], strict=False)
        return [Trial(self.names[index], inputs, {"reference": outputs}) for index, inputs, outputs in samples]

    def _require_readable(self) -> None:
        """By their headers, so that a bad sample does not end the check after an hour."""
        progress = self.samples.plan.runner.progress
        for index in range(len(self.names)):
            progress("data set", f"reading sample {index + 1:,} of {len(self.names):,}")
            self.samples.trial(index)
        progress("data set", "")


def in_one_file(sets: Iterable[Values]) -> list[Values]:
    """Every sample's own would stay open."""
    with scratch_place() as folder:
        wire.write(folder / "samples.json", sets)
        return wire.read(folder / "samples.json")


def _likely_bytes(signature: Signature) -> int:
    """Of one sample's outputs, before any has been seen."""
    shapes = (port.dims if port.dims is not None else (None,) * 3 for port in signature.outputs)
    return sum(
        4
        * math.prod(size if isinstance(size, int) else _LIKELY_LENGTH if axis else 1 for axis, size in enumerate(dims))
        for dims in shapes
    )
