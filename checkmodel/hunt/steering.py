"""Steering away from what wastes time: what a backend lacks, what its device leaves alone, and known bugs.

A case has features. Each earns credit for a model that was compared, and is charged with the time that was wasted.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from checkmodel.graph import walk
from checkmodel.hunt.generator.building import Built, types_in
from checkmodel.hunt.generator.drafts import Draft
from checkmodel.hunt.generator.mutators.edits import Edit, leading_edit
from checkmodel.tensors import dtypes

_STRONGEST, _WEAKEST = 0.98, 0.2  # nothing is ruled out: a second change may turn a known error into a silent bug
_BENEFIT_OF_THE_DOUBT = 4
_MOST_FEATURES = 100_000
_OF_AN_IDIOM = " | "


def of_draft(draft: Draft) -> list[str]:
    return [feature for edit in draft.edits for feature in _of_edit(draft.idiom, edit)]


def _of_edit(idiom: str, edit: Edit) -> list[str]:
    """Its aspect and its words in this idiom, and its words in any."""
    return [_OF_AN_IDIOM.join(parts) for parts in ((idiom, edit.aspect), (idiom, edit.text), ("", edit.text))]


def of_model(draft: Draft, built: Built) -> list[str]:
    """Its spelling, and what a backend may lack: its opset, each operator with its type, and that type."""
    types, found = types_in(built.flat), [f"opset {walk.opset(built.proto)}"]
    for node in walk.all_nodes(built.proto):
        dtype = dtypes.BY_CODE.get(types[node.output[0]].tensor_type.elem_type if node.output[0] in types else 0)
        found.append(f"{node.op_type} in {dtype.name}" if dtype and node.op_type != "If" else node.op_type)
        found += [f"{_OF_AN_IDIOM}{dtype.name}"] if dtype else []
    operators = " ".join(node.op_type for node in built.flat.graph.node)
    return [f"{draft.idiom}{_OF_AN_IDIOM}{operators}", *dict.fromkeys(found)]


def of_case(draft: Draft, built: Built) -> list[str]:
    return [*of_draft(draft), *of_model(draft, built)]


def of_alarm(draft: Draft, built: Built) -> list[str]:
    """What is to blame for an alarm whose needless edits have been undone."""
    edit = leading_edit(draft.edits)
    if edit is None:
        return of_model(draft, built)[:1]
    return _of_edit(draft.idiom, edit)


def add(tally: dict[str, float], features: Iterable[str], amount: float) -> None:
    for name in features:
        tally[name] = tally.get(name, 0) + amount


class Steering:
    def __init__(self) -> None:
        self._useful: dict[str, float] = {}
        self._wasted: dict[str, float] = {}
        self._lacking: set[str] = set()
        self.aversions: dict[str, float] = {}

    def learn(self, useful: Mapping[str, float], wasted: Mapping[str, float], lacking: Iterable[str] = ()) -> None:
        self._lacking.update(name for name in lacking if _OF_AN_IDIOM not in name)
        if len(self._useful) + len(self._wasted) > _MOST_FEATURES:
            for tally in (self._useful, self._wasted, self.aversions):
                for name in [name for name in tally if _OF_AN_IDIOM in name]:
                    del tally[name]
        for tally, more in ((self._useful, useful), (self._wasted, wasted)):
            for name, amount in more.items():
                add(tally, [name], amount)
        for name in {*useful, *wasted} & self._wasted.keys():
            bad, good = self._wasted[name], self._useful.get(name, 0)
            self.aversions[name] = round(min(bad / (bad + 2 * good + _BENEFIT_OF_THE_DOUBT), _STRONGEST), 2)
            if self.aversions[name] < _WEAKEST:
                del self.aversions[name]

    def avoided(self) -> list[str]:
        """The operators and opsets that have been in unsupported models, and in no other."""
        return sorted(name for name in self._lacking if self.aversions.get(name, 0) > 0.5 and name not in self._useful)
