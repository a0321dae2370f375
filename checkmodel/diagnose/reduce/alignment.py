"""Which values of the suspect's model correspond to the trusted one's.

After a fault no values agree, and after a fusion no nodes do. So the suspect's model is run again, with one of its
wrong values replaced by the trusted one that it may stand for. If more values then agree, it does stand for that.
"""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from checkmodel.diagnose.model_formats import QUANTISED, formats_of, narrower_format
from checkmodel.graph import walk
from checkmodel.graph.align import renaming
from checkmodel.graph.align.flow import Flow
from checkmodel.graph.align.landmarks import Landmarks
from checkmodel.graph.align.likeness import Read
from checkmodel.graph.align.pairing import Pairing, Seen, ports
from checkmodel.graph.align.sketches import sketches_of
from checkmodel.graph.signature import type_of
from checkmodel.tensors.protos import pb
from checkmodel.tensors.tensor import Tensor, Value, Values, as_float_type

# How far apart two values may be and still agree, by the narrowest format in either model.
_SINGLE, _HALF, _BY_FORMAT = 1e-4, 0.01, {"bfloat16": 0.05, QUANTISED.name: 0.25}
_MOST_RUNS, _MOST_MISSES = 48, 12
_MOST_GUESSED = 64  # of each model's values, the earliest that are wrong
_GROSS, _HEALED = 0.01, 0.1

Record = Callable[[pb.ModelProto, Values], Values | None]  # every value of a model, unless it cannot be run
_Guess = tuple[str, str]  # a value of the suspect's model, and the trusted one that it may stand for


class Alignment(NamedTuple):
    model: pb.ModelProto  # the suspect's, in which a value has a name of the trusted model's only if it stands for that
    names: Mapping[str, str]  # the new ones, by the old
    agreeing: frozenset[str]  # the values that it was seen to compute rightly
    detours: frozenset[str] = frozenset()  # its own values on the way from a pair to a copy of that


def align(
    trusted: pb.ModelProto,
    suspect: pb.ModelProto,
    read: Read,
    values: Values,
    record: Record,
    may_go_on: Callable[[], bool],
) -> Alignment:
    """`values` are the trusted model's, with its inputs."""
    formats = [formats_of(model) for model in (trusted, suspect)]
    ours, theirs = (Flow(model, read, formats[0] != formats[1]) for model in (trusted, suspect))
    limits = [_BY_FORMAT.get(own.name, _HALF) for own in formats[0] ^ formats[1]]
    search = _Search(ours, theirs, values, record, max([*limits, _HALF if any(formats) else _SINGLE]))
    search.run(may_go_on)
    partner = search.pairs()
    names = renaming.new_names(ours, theirs, partner)
    return Alignment(
        renaming.aligned(ours, theirs, partner, narrower_format(trusted, suspect) == QUANTISED),
        names,
        frozenset(other for name, other in partner.items() if search.pairing.agrees(name)),
        frozenset(names.get(name, name) for name in _detours(search.pairing, partner)),
    )


def _detours(pairing: Pairing, partner: Mapping[str, str]) -> set[str]:
    """Such as an Identity, or a Transpose and the one that undoes it."""
    found: set[str] = set()
    ways: dict[str, list[str]] = {}  # to an unpaired value, from the paired one that it alone is computed from
    for name in (name for name in pairing.theirs.values if name not in partner):
        operands = pairing.theirs.operands(name)
        if len(operands) == 1 and (before := [operands[0]] if operands[0] in partner else ways.get(operands[0])):
            start, *_ = ways[name] = [*before, name]
            if pairing.agrees(name, partner[start]):
                found.update(ways[name][1:])
    return found


class _Search:
    def __init__(self, ours: Flow, theirs: Flow, values: Values, record: Record, limit: float) -> None:
        self._ours, self._theirs, self._values, self._record, self._limit = ours, theirs, values, record, limit
        self._ports, self._seen = ports(ours, theirs), Seen(ours, sketches_of(ours, values))
        self._replaced: dict[str, str] = {}
        self._refuted: set[_Guess] = set()
        self._own: Values = {}  # the suspect's values as it is
        self.pairing = Pairing(self._seen, Seen(theirs, {}), self._ports, limit)
        is_wired_alike = len(ours.values) == len(theirs.values) and all(map(self.pairing.is_made_alike, theirs.values))
        # Where only weights and settings differ, a value stands for the one in its place, or for none.
        self._places = self.pairing.partner if is_wired_alike and not theirs.is_converted else {}
        self._landmarks = None if is_wired_alike or theirs.is_converted else Landmarks(ours, theirs)

    def run(self, may_go_on: Callable[[], bool]) -> None:
        if self._is_all_twins() or (first := self._pairing_with({})) is None:
            return
        self.pairing, runs, misses = first, 0, 0
        while runs < _MOST_RUNS and misses < _MOST_MISSES and may_go_on() and (rivals := self._next_rivals()):
            name, gains = rivals[0][0], []
            for guess in rivals:
                tried = self._pairing_with(self._replaced | dict([guess]))
                if tried and (gain := _agreeing(tried, name) - _agreeing(self.pairing, name)) > 0:
                    gains.append((gain, guess, tried))
                else:
                    self._refuted.add(guess)
            runs, misses = runs + len(rivals), 0 if gains else misses + 1
            if gains:
                _, guess, self.pairing = max(gains, key=lambda own: own[0])
                self._replaced |= dict([guess])

    def _next_rivals(self) -> list[_Guess]:
        """The likeliest guess, with those for the same value that its place and its weights suggest.

        One activation agrees after any guess among like layers, so the first to gain something need not be right.
        Of those that gain as much, the first is taken, and that is the one in the same place.
        """
        pairing, guesses = self.pairing, [guess for guess in self._guesses() if guess not in self._refuted]
        if not guesses:
            return []
        name = guesses[0][0]
        others = [other for own, other in guesses if own == name]
        in_place = [other for other in others if pairing.partner.get(name) == other and pairing.is_made_alike(name)]
        twins = [other for other in others if not self._theirs.is_converted and pairing.are_twins(name, other)]
        return [(name, other) for other in dict.fromkeys([*in_place, others[0], *twins[:1]])]

    def pairs(self) -> dict[str, str]:
        """Without those that only structure suggests and the values speak against."""
        pairing, left = self.pairing, self._left_over()

        def is_doubtful(name: str, other: str) -> bool:
            distance = pairing.distance(name)
            if name in self._ports or name in self._replaced or distance is None or pairing.agrees(name):
                return False
            # A later node makes up for it, as when a tool has moved a scale. So the value means something else.
            is_healed = distance > _GROSS and left[name] <= min(self._limit, _HEALED * distance)
            has_support = any(map(pairing.is_made_alike, self._theirs.readers[name]))
            return is_healed or ((name, other) in self._refuted and not has_support)

        return {name: other for name, other in pairing.partner.items() if not is_doubtful(name, other)}

    def _is_all_twins(self) -> bool:
        """Then one model is the other under new names, and no run could say more."""
        pairing, theirs = self.pairing, self._theirs
        return not theirs.is_converted and all(
            pairing.is_made_alike(name) and pairing.are_twins(name, pairing.partner[name]) for name in theirs.values
        )

    def _left_over(self) -> dict[str, float]:
        return self.pairing.left_over({*self._ports, *self._replaced})

    def _pairing_with(self, replaced: Mapping[str, str]) -> Pairing | None:
        proto, inputs = walk.copy_of(self._theirs.graph.model), {}
        for name, other in replaced.items():
            node = proto.graph.node[self._theirs.graph.producer[name]]
            node.output[list(node.output).index(name)] = f"{name}/replaced"
            inputs[name] = self._in_place_of(name, self._values[other])
            proto.graph.input.add(name=name, type=type_of(inputs[name]))
        for infos in (proto.graph.value_info, proto.graph.output):
            for info in (info for info in infos if info.name in replaced):
                info.name += "/replaced"
        if (found := self._record(proto, inputs)) is None:
            return None
        self._own = self._own or found
        # A replaced value is judged as the model made it.
        found = found | {self._theirs.rounded(name) or name: found.get(f"{name}/replaced") for name in replaced}
        seen = Seen(self._theirs, sketches_of(self._theirs, found))
        return Pairing(self._seen, seen, self._ports | dict(replaced), self._limit, self._landmarks)

    def _in_place_of(self, name: str, value: Value) -> Value:
        like = self._own[name]
        assert isinstance(like, Tensor) and isinstance(value, Tensor)
        if like.dtype.kind == "float" or value.dtype.kind != "float" or not (steps := self._theirs.steps_of(name)):
            return as_float_type(value, like.dtype.code)
        scale, zero = (float(own.numbers().reshape(-1)[0]) for own in steps)
        room = np.iinfo(like.dtype.storage)
        whole = np.nan_to_num(np.round(value.numbers() / scale) + zero).clip(room.min, room.max)
        return Tensor(like.dtype, like.shape, np.asarray(whole).astype(like.dtype.storage))

    def _guesses(self) -> Iterator[_Guess]:
        """The likeliest first: early in both models, near in value, and made or read by the same operators."""
        pairing, ours, theirs, left = self.pairing, self._ours, self._theirs, self._left_over()
        wrong = [name for name in theirs.values if left[name] > self._limit and not pairing.agrees(name)]
        settled = {other for name, other in pairing.partner.items() if pairing.agrees(name)}
        ends = {pairing.partner[name] for name in (*self._ports, *self._replaced)}
        our_depths = _depths(ours, _leading_to(ours, ends - settled, settled), set(self._replaced.values()))
        ranked = []
        for name, depth in _depths(theirs, wrong, set(self._replaced)).items():
            for other, our_depth in our_depths.items():
                if self._places.get(name, other) != other or not self._keeps_the_order(name, other):
                    continue
                distance = pairing.distance(name, other)
                is_port = name in self._ports or other in ends
                if distance is None or not pairing.fits(name, other) or (is_port and self._ports.get(name) != other):
                    continue
                readers = list(itertools.product(theirs.readers[name], ours.readers[other]))
                hints = (
                    pairing.partner.get(name) == other,
                    theirs.role(name) == ours.role(other),
                    pairing.are_twins(name, other),
                    pairing.is_read_alike(name, other),
                    any(itertools.starmap(pairing.are_twins, readers)),
                )
                if readers:
                    cost = distance + 0.2 * depth + 0.01 * our_depth - 0.2 * sum(hints)
                    ranked.append((cost, theirs.position[name], ours.position[other]))
        return ((theirs.values[at], ours.values[our_at]) for _, at, our_at in sorted(ranked))

    def _keeps_the_order(self, name: str, other: str) -> bool:
        """A value cannot come after a replaced one in one model, and before it in the other."""
        ours, theirs = self._ours, self._theirs
        return not any(
            (theirs.leads_to(own, name) and ours.leads_to(other, partner))
            or (theirs.leads_to(name, own) and ours.leads_to(partner, other))
            for own, partner in self._replaced.items()
        )


def _agreeing(pairing: Pairing, but: str) -> int:
    return sum(pairing.agrees(name) for name in pairing.partner if name != but)


def _leading_to(flow: Flow, ends: set[str], stops: set[str]) -> list[str]:
    found = set(ends)
    for name in reversed(flow.values):
        if name in found:
            found.update(own for own in flow.operands(name) if own not in stops)
    return [name for name in flow.values if name in found]


def _depths(flow: Flow, names: list[str], replaced: set[str]) -> dict[str, int]:
    """The earliest of these values, each with how many of them lie in a row before it."""
    depths: dict[str, int] = {}
    for name in (name for name in names if name not in replaced):
        depths[name] = max((depths[own] + 1 for own in flow.operands(name) if own in depths), default=0)
    return {name: depths[name] for name in heapq.nsmallest(_MOST_GUESSED, depths, key=depths.__getitem__)}
