"""What a side's loader has said of its input sets, as a few warnings."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from checkmodel.checking.trials import Batch
from checkmodel.execution.requests import SetRemark
from checkmodel.values.results import Doubt, Notice
from checkmodel.values.terms import Role
from checkmodel.values.text import listing

_MOST_OF_A_CODE = 3


class Remarks:
    def __init__(self, role: Role) -> None:
        self._role = role
        self._sets: dict[tuple[str, bool], dict[str, dict[str, None]]] = {}  # their names, by code and by message
        self._has_several = False

    def add(self, batch: Batch, remarks: Sequence[SetRemark]) -> None:
        if batch.is_first:  # it may replace one that had more sets
            self._sets.clear()
        self._has_several = len(batch.trials) > 1 or not batch.is_first
        for remark in remarks:
            messages = self._sets.setdefault((remark.code, remark.is_doubt), {})
            messages.setdefault(remark.message, {})[batch.trials[remark.trial].name] = None

    def notices(self) -> Iterator[Notice]:
        for (code, is_doubt), messages in self._sets.items():
            for message, names in itertools.islice(messages.items(), _MOST_OF_A_CODE):
                sets = f", for {listing(names, 3)}," if self._has_several else ""
                yield (Doubt if is_doubt else Notice)(code, f"on the {self._role} side{sets} {message}")
