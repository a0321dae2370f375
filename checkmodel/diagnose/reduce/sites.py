"""The other places in a graph at which a culprit's nodes occur, and at which of them they fail too."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from checkmodel.backends.api import Backend
from checkmodel.diagnose.experiments.observations import Observation
from checkmodel.diagnose.experiments.runs import Experiments
from checkmodel.diagnose.reduce.recording import Recording, Unit

Site = tuple[Unit, ...]  # in the order of the culprit's own units


class _Matcher:
    def __init__(self, recording: Recording, pattern: Sequence[Unit]) -> None:
        self._recording = recording
        # Each unit after the first is reached from an earlier one, as its reader or as its writer.
        self._order, self._links = [pattern[0]], [(0, True)]
        for position, unit in enumerate(self._order):
            for is_reader in (True, False):
                for other in self._beside(unit, is_reader):
                    if other in pattern and other not in self._order:
                        self._order.append(other)
                        self._links.append((position, is_reader))
        self._positions = [self._order.index(unit) for unit in pattern if unit in self._order]
        self.is_connected = len(self._order) == len(pattern)

    def at(self, start: Unit) -> Iterator[Site]:
        if self._is_like(start, self._order[0]):
            yield from self._extend([start])

    def _extend(self, chosen: list[Unit]) -> Iterator[Site]:
        if len(chosen) == len(self._order):
            yield tuple(chosen[position] for position in self._positions)
            return
        position, is_reader = self._links[len(chosen)]
        for unit in self._beside(chosen[position], is_reader):
            if unit not in chosen and self._is_like(unit, self._order[len(chosen)]):
                yield from self._extend([*chosen, unit])

    def _beside(self, unit: Unit, is_reader: bool) -> list[Unit]:
        return self._recording.readers_of([unit]) if is_reader else self._recording.writers_of(unit)

    def _is_like(self, first: Unit, second: Unit) -> bool:
        ours, theirs = ([node.op_type for node in self._recording.nodes_of([unit])] for unit in (first, second))
        return ours == theirs


def lookalikes(
    recording: Recording, pattern: Sequence[Unit], blamed: Collection[Unit], free: Collection[Unit]
) -> list[Site]:
    """The same operators, connected alike. Their counterparts of the `blamed` units are `free`, and shared by none."""
    matcher, free, found = _Matcher(recording, pattern), set(free) - set(blamed), []
    for start in recording.units if matcher.is_connected else ():
        for site in matcher.at(start):
            if (own := set(counterparts(site, pattern, blamed))) <= free:
                found.append(site)
                free -= own
                break
    return found


def counterparts(site: Site, pattern: Sequence[Unit], blamed: Collection[Unit]) -> list[Unit]:
    return [unit for unit, original in zip(site, pattern, strict=True) if original in blamed]


def observe_sites(
    experiments: Experiments, recording: Recording, sites: Sequence[Site], expose: str, backend: Backend, alone: bool
) -> Iterator[tuple[Site, Observation]]:
    """Sites that do not touch are run as one model, since a compile can be slow. A crash needs each `alone`."""
    for batch in [[site] for site in sites] if alone else _batches(recording, sites):
        experiments.budget.announce("looking for the same fault elsewhere")
        candidate = recording.candidate([unit for site in batch for unit in site], expose)
        if candidate.expected:
            seen = experiments.observe(candidate, backend)
            yield from ((site, seen.of({name for unit in site for name in unit.outputs})) for site in batch)


def _batches(recording: Recording, sites: Sequence[Site]) -> list[list[Site]]:
    batches: list[tuple[list[Site], set[Unit], set[Unit]]] = []  # each with its units, and the readers of those
    for site in sites:
        readers = set(recording.readers_of(site))
        for members, units, their_readers in batches:
            if units.isdisjoint([*site, *readers]) and their_readers.isdisjoint(site):
                members.append(site)
                units.update(site)
                their_readers.update(readers)
                break
        else:
            batches.append(([site], set(site), readers))
    return [members for members, _, _ in batches]
