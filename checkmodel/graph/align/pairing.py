"""Pairs the values of two models: by how they are computed, and where that differs, by what one run gave."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping
from typing import NamedTuple

from checkmodel.graph import walk
from checkmodel.graph.align.flow import Flow
from checkmodel.graph.align.landmarks import Landmarks
from checkmodel.graph.align.likeness import Read, commutes
from checkmodel.graph.align.sketches import Sketch
from checkmodel.tensors.protos import pb

_MOST_COMPARED = 256  # of the values of one shape that are still unpaired
_NEARER, _AS_NEAR = 0.5, 1.05


class Seen(NamedTuple):
    """A model, and what is known of its values. That may be nothing."""

    flow: Flow
    sketches: Mapping[str, Sketch]


def ports(ours: Flow, theirs: Flow) -> dict[str, str]:
    """The pairs that the models' inputs and outputs give: for a value of theirs, ours."""
    inputs = {info.name for info in ours.graph.graph.input}
    pairs = {info.name: info.name for info in theirs.graph.graph.input if info.name in inputs}
    for name in (info.name for info in theirs.graph.graph.output if info.name in ours.graph.outputs):
        if ours.root(name) not in pairs.values():
            pairs.setdefault(theirs.root(name), ours.root(name))
    return pairs


class Pairing:
    """`partner` has, for a value of theirs, ours. Two values *agree* if they are no further apart than `limit`."""

    def __init__(
        self, ours: Seen, theirs: Seen, given: Mapping[str, str], limit: float = 0.0, landmarks: Landmarks | None = None
    ) -> None:
        self._landmarks = landmarks
        (self.ours, self._our_sketches), (self.theirs, self._their_sketches) = ours, theirs
        self.partner, self._taken, self.limit = dict(given), set(given.values()), limit
        self._by_recipe: dict[Hashable, list[str]] = defaultdict(list)
        for name in self.ours.values:
            self._by_recipe[self._our_recipe(name)].append(name)
        self._our_forms, self._their_forms = _by_form(ours), _by_form(theirs)
        self._forwards()
        self._backwards()

    def distance(self, theirs: str, ours: str | None = None) -> float | None:
        first, second = self._their_sketches.get(theirs), self._our_sketches.get(ours or self.partner.get(theirs, ""))
        return first.distance(second) if first and second else None

    def agrees(self, theirs: str, ours: str | None = None) -> bool:
        distance = self.distance(theirs, ours)
        return distance is not None and distance <= self.limit

    def fits(self, theirs: str, ours: str) -> bool:
        """Whether nothing is known against one standing for the other."""
        first, second = self._their_sketches.get(theirs), self._our_sketches.get(ours)
        if self._landmarks and self._landmarks.separate(theirs, ours) and not self.agrees(theirs, ours):
            return False
        return not (first and second) or first.form == second.form

    def are_twins(self, theirs: str, ours: str) -> bool:
        """Whether their nodes do the same, as far as that can be told."""
        if theirs not in self.theirs.position or ours not in self.ours.position:
            return False
        if self.theirs.role(theirs) != self.ours.role(ours):
            return False
        return self.ours.is_converted or self.theirs.fingerprint(theirs) == self.ours.fingerprint(ours)

    def is_made_alike(self, theirs: str) -> bool:
        """Whether the same operator makes it and its partner, from paired operands."""
        alike = self._by_recipe.get(self._their_recipe(theirs), ())
        return any(self.partner.get(theirs) in (own, self._with_what_is_folded(theirs, own)) for own in alike)

    def _our_recipe(self, name: str) -> Hashable:
        return self.ours.recipe(name, (self.ours.first_copies.get(own, own) for own in self.ours.operands(name)))

    def _their_recipe(self, name: str) -> Hashable:
        operands = (self.theirs.first_copies.get(own, own) for own in self.theirs.operands(name))
        partners = (self.partner.get(own, "") for own in operands)
        return self.theirs.recipe(name, (self.ours.first_copies.get(own, own) for own in partners))

    def _pair(self, theirs: str, ours: str) -> None:
        self.partner[theirs] = ours
        self._taken.add(ours)

    def _forwards(self) -> None:
        earlier: dict[str, int] = {}  # for a value of theirs, those of ours that must come before it
        for name in self.theirs.values:
            before = 0
            for operand in self.theirs.operands(name):
                before |= earlier.get(operand, 0)
            if name not in self.partner and (found := self._choose(name, before)):
                self._pair(name, found)
            earlier[name] = before | self.ours.ancestors.get(self.partner.get(name, ""), 0)

    def _choose(self, name: str, before: int) -> str | None:
        same_recipe = self._by_recipe.get(self._their_recipe(name), ())
        alike = [own for own in same_recipe if own not in self._taken and self.fits(name, own)]
        if name in self.theirs.graph.constants:  # a wrong one is found through the node that reads it
            return next((own for own in alike if self.agrees(name, own) and self.are_twins(name, own)), None)
        twin = None if self.ours.is_converted else next((own for own in alike if self.are_twins(name, own)), None)
        if twin and (len(alike) == 1 or self.agrees(name, twin) or not self._has_folded_operands(name)):
            # After a scale has moved to an earlier node, the same node makes what a later one of ours does.
            return twin if self.agrees(name, twin) else self._nearest(name, before) or twin
        alike = [self._with_what_is_folded(name, own) for own in alike if not self._has_twin_beside(name, own)]
        alike = [own for own in alike if own not in self._taken and not self._has_rival(name, own, _NEARER)]
        if len(alike) > 1:
            alike = sorted((own for own in alike if self.agrees(name, own)), key=lambda own: self._gap(name, own))
        nearest = self._nearest(name, before)
        if alike and not (nearest and self._gap(name, nearest) < _NEARER * self._gap(name, alike[0])):
            return alike[0]
        chosen = nearest and self._with_what_is_folded(name, nearest)
        return nearest if chosen in self._taken else chosen

    def _gap(self, theirs: str, ours: str) -> float:
        """The distance, but what rounding alone moves is never nearer than something else."""
        distance = self.distance(theirs, ours)
        return 1.0 if distance is None else distance + 1e-7

    def _has_folded_operands(self, name: str) -> bool:
        """A fingerprint does not see into those."""
        graph = self.theirs.graph
        return any(own in graph.constants and own not in graph.tensors for own in self.theirs.maker(name).input)

    def _has_twin_beside(self, name: str, ours: str) -> bool:
        """As the products for queries, keys and values read one operand, and only their weights tell them apart."""
        if self.ours.is_converted:
            return False
        others = (own for own in self.theirs.readers[self.theirs.operands(name)[0]] if own not in self.partner)
        recipe = self._their_recipe(name)
        return not self.are_twins(name, ours) and any(
            self._their_recipe(own) == recipe and self.are_twins(own, ours) for own in others
        )

    def _with_what_is_folded(self, name: str, ours: str) -> str:
        """A converter folds a BatchNormalization into the node before it, and a quantiser lets a rounding clamp."""
        while self.ours.is_converted and len(following := self.ours.readers[ours]) == 1:
            node, role = self.ours.maker(following[0]), self.ours.role(following[0])
            is_clamped = walk.facts(node).is_clamp and (self.theirs.rounded(name) or self.theirs.steps_of(name))
            is_kept = any(self.theirs.role(own) == role for own in self.theirs.readers[name])
            if is_kept or not (is_clamped or node.op_type == "BatchNormalization"):
                break
            ours = following[0]
        return ours

    def is_read_alike(self, theirs: str, ours: str) -> bool:
        roles = {self.ours.role(own) for own in self.ours.readers[ours]}
        return any(self.theirs.role(own) in roles for own in self.theirs.readers[theirs])

    def _nearest(self, name: str, before: int) -> str | None:
        sketch = self._their_sketches.get(name)
        if sketch is None or not sketch.is_telling:
            return None
        free = (own for own in self._our_forms.get(sketch.form, ()) if own not in self._taken)
        later = (own for own in free if not before >> self.ours.position[own] & 1)
        gaps = {own: self._gap(name, own) for own in itertools.islice(later, _MOST_COMPARED)}
        # A narrow format's error can hide a small step, such as a bias. What reads the value then decides.
        most = _AS_NEAR * min(gaps.values(), default=0)
        near = [own for own in gaps if gaps[own] <= most and self.agrees(name, own)]
        nearest = min(near, key=lambda own: (not self.is_read_alike(name, own), gaps[own]), default=None)
        return None if nearest is None or self._has_rival(name, nearest, 1 / _AS_NEAR) else nearest

    def _has_rival(self, name: str, ours: str, share: float) -> bool:
        """Whether a later value of theirs agrees with ours, and is at less than that share of this one's distance."""
        if (sketch := self._our_sketches.get(ours)) is None or not sketch.is_telling:
            return False
        start, gap = self.theirs.position[name], self._gap(name, ours)
        later = (own for own in self._their_forms.get(sketch.form, ()) if self.theirs.position[own] > start)
        free = itertools.islice((own for own in later if own not in self.partner), _MOST_COMPARED)
        return any(self._gap(own, ours) < min(share * gap, self.limit) for own in free)

    def _backwards(self) -> None:
        """Nodes that do the same, and make a pair, read pairs. That reaches back to a fault from the outputs."""
        for name in reversed(self.theirs.values):
            is_open = name in self.partner and any(own not in self.partner for own in self.theirs.operands(name))
            if is_open and self.are_twins(name, self.partner[name]):
                for theirs, ours in self._operand_pairs(name, self.partner[name]):
                    is_free = theirs not in self.partner and ours not in self._taken and ours in self.ours.position
                    if is_free and self.fits(theirs, ours):
                        self._pair(theirs, ours)

    def _operand_pairs(self, name: str, partner: str) -> Iterator[tuple[str, str]]:
        theirs, ours = self.theirs.operands(name), self.ours.operands(partner)
        if len(theirs) != len(ours):
            return
        if not commutes(self.theirs.maker(name)):
            yield from zip(theirs, ours, strict=True)
            return
        theirs = [own for own in dict.fromkeys(theirs) if own not in self.partner]
        ours = [own for own in dict.fromkeys(ours) if own not in self._taken]
        for own in list(theirs):
            twins = [other for other in ours if self.are_twins(own, other)]
            if len(twins) == 1 and sum(self.are_twins(other, twins[0]) for other in theirs) == 1:
                theirs.remove(own)
                ours.remove(twins[0])
                yield own, twins[0]
        if len(theirs) == len(ours) == 1:
            yield theirs[0], ours[0]

    def left_over(self, ends: Collection[str]) -> dict[str, float]:
        """For each value of theirs, how far off are the next pairs that agree or the `ends` that it reaches."""
        left: dict[str, float] = {}
        for name in reversed(self.theirs.values):
            distance = self.distance(name)
            here = [1.0 if distance is None else distance] if name in ends else []
            later = (
                (self.distance(own) or 0.0) if self.agrees(own) else left[own] for own in self.theirs.readers[name]
            )
            left[name] = max([*here, *later], default=0.0)
        return left


def by_structure(model: pb.ModelProto, read: Read, other: pb.ModelProto, read_other: Read) -> Pairing:
    """Without running either. Its `partner` has, for a value of the other model, that of the first."""
    ours, theirs = Flow(model, read, False), Flow(other, read_other, False)
    return Pairing(Seen(ours, {}), Seen(theirs, {}), ports(ours, theirs))


def _by_form(seen: Seen) -> dict[Hashable, list[str]]:
    groups: dict[Hashable, list[str]] = defaultdict(list)
    for name, sketch in seen.sketches.items():
        if name not in seen.flow.graph.constants:
            groups[sketch.form].append(name)
    return groups
