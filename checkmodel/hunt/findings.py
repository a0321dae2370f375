"""What a hunt has found so far: one record and one reproducer for each signature."""

from __future__ import annotations

import base64
import os
import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from checkmodel.diagnose.reproducer.writer import free_paths
from checkmodel.hunt.messages import Examination
from checkmodel.hunt.worker.signatures import folder_name
from checkmodel.report import hunts
from checkmodel.system.files import atomic_file, unique_name
from checkmodel.system.privacy import Privacy
from checkmodel.values.records import Label, Record, Sighting


class Findings:
    def __init__(
        self, folder: Path, privacy: Privacy, like: Label, seed: int, replay_command: Callable[[int], str]
    ) -> None:
        """`like` has what the labels of all findings share."""
        self._folder, self._like, self._seed, self._replay_command = folder, like, seed, replay_command
        self._privacy = privacy
        self._records: dict[str, Record] = {}

    def __contains__(self, signature: str) -> bool:
        return signature in self._records

    def records(self) -> list[Record]:
        """Silent wrong answers first, and loss by design last."""
        return sorted(self._records.values(), key=lambda record: (_rank(record), record.label.name))

    def count(self, signature: str, hits: int) -> None:
        record = self._records[signature]
        assert record.sighting
        self._records[signature] = replace(record, sighting=replace(record.sighting, hits=record.sighting.hits + hits))

    def enter(self, index: int, found: Examination) -> Record | None:
        """The record, if it is new, or shows a known bug in a worse way than the one that it replaces."""
        assert found.result is not None and found.result.diagnosis
        (culprit,), before = found.result.diagnosis.culprits, self._records.get(found.signature)
        label = replace(self._like, name=found.signature, row=found.signature)
        if culprit.kind == "precision-loss":
            label = replace(label, outcome="expected-failure", reason=hunts.LOSS)
        hits = before.sighting.hits if before and before.sighting else 0
        sighting = Sighting(found.signature, hits, self._seed, index, found.idiom, found.differences)
        if before and _rank(Record(label, found.result, sighting)) >= _rank(before):
            return None
        culprit = replace(culprit, reproducer=str(self._save(found)))
        result = replace(
            found.result,
            model=f"case {index} of seed {self._seed}",
            command=self._replay_command(index),
            diagnosis=replace(found.result.diagnosis, culprits=[culprit]),
        )
        self._records[found.signature] = record = Record(label, result, sighting)
        return record

    def _save(self, found: Examination) -> Path:
        """Beside what an earlier hunt left there."""
        root = self._folder / folder_name(found.signature)
        staged = root / unique_name(".checkmodel-part-")
        try:
            for name, text in found.files.items():
                with atomic_file(staged / name, self._privacy, 0o777 if name.endswith(".sh") else 0o666) as stream:
                    stream.write(base64.b64decode(text))
            return staged.rename(next(path for path in free_paths(root) if not os.path.lexists(path)))
        finally:
            shutil.rmtree(staged, ignore_errors=True)


def _rank(record: Record) -> int:
    return hunts.SYMPTOMS.index(hunts.symptom_of(record))
