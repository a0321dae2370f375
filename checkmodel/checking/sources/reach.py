"""Which of the sets for a model's traits a check can have, and why it cannot have the others."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator

from checkmodel.checking.plan.plan import Plan
from checkmodel.checking.yardstick import rounding
from checkmodel.graph import arithmetic, walk
from checkmodel.graph.read.needed_sizes import numbers_in
from checkmodel.graph.read.telling_sizes import exact_sizes
from checkmodel.graph.read.usage import Usage
from checkmodel.graph.read.work import Load, load_of
from checkmodel.inputs.named_sets import NamedSet, SetPlanner
from checkmodel.inputs.recipe import Recipe, element_type_of
from checkmodel.inputs.sizing import Sizes, Sizing
from checkmodel.inputs.styles import Style
from checkmodel.inputs.trait_sets import LONG_LENGTHS, TRAITS, TraitPlanner
from checkmodel.inputs.trait_values import is_mask
from checkmodel.tensors.protos import pb
from checkmodel.tolerance.rules import Rules
from checkmodel.values.ports import Traits

# In multiply-adds, for one set: in the default check, in a thorough one up to 4,096, and beyond that.
_CHEAP, _COSTLY, _COSTLY_IF_LONGER = 2**24, 2**36, 2**32
_LARGEST_VALUE, _LARGEST_PORTS = 2**27, 2**24  # in elements
# Elements that a scatter and a reduction need before threads share them, the most runs, and the work of those.
_SCATTERING, _REDUCING = (2**22, 200, 2**33), (2**18, 20, 2**29)
_WORK_IF_COMPILED, _MOST_GROWTH = 2**29, 2**22
_WIDE_INTEGERS, _MOST_VARIED = (31, 24), 4

_TOO_COSTLY = "too costly for this model"


class Reach:
    """`left_out` has the cause for each trait that gets no set."""

    def __init__(self, plan: Plan, usage: Usage, recipe_for: Callable[[Sizing], Recipe], first: Sizing) -> None:
        self._plan, self._usage, self._recipe_for, self._first = plan, usage, recipe_for, first
        self._recipe = recipe_for(first)
        self._devices = [device for side in plan.backends.by_role().values() if (device := side.describe_device())]
        self._loads: dict[str, Load] = {}
        self.left_out: dict[str, str] = {}

    def sets(self, planner: SetPlanner) -> list[NamedSet]:
        numbers = functools.partial(numbers_in, self._plan.model)
        varied = {key: self._first.sizes[key] for key in [*planner.lengths, *planner.batches][:_MOST_VARIED]}
        exact = exact_sizes(self._usage, self._first.ports, varied, self._sized) if varied else []
        traits = TraitPlanner(planner, self._recipe_for, exact, numbers)
        found = [own for own in traits.sets() if self._makes_sense(own) and self._is_allowed(own, self._obstacle(own))]
        suppresses = any(walk.facts(node).operand(0).role == "boxes" for node in self._usage.nodes)
        if suppresses and all(own.trait != TRAITS["overlaps"] for own in found):
            self.left_out.setdefault(TRAITS["overlaps"], "the boxes are not an input of their own")
        for group, keys in enumerate(traits.growing()):
            found += self._long_sets(traits.long_sets(keys, group))
        return [*found, *self._repeated(traits)]

    def wide_integers(self) -> str:
        """The trait that the set `large` reaches, if any."""
        recipe = self._recipe
        sizes = [
            self._traits(port.name).largest_integer
            for port in recipe.ports
            if element_type_of(port).kind == "int" and element_type_of(port).bits >= 32
            if not (recipe.valid(port) or recipe.is_hinted(port) or self._traits(port.name).sets_sizes)
        ]
        bits = next((bits for bits in _WIDE_INTEGERS if max(sizes, default=0) > 2**bits), None)
        if sizes and not bits:
            self.left_out[f"integers past 2^{_WIDE_INTEGERS[-1]}"] = "they might overflow"
        return f"integers past 2^{bits}" if bits else ""

    def _traits(self, name: str) -> Traits:
        return self._recipe.traits.get(name, Traits())

    def _sized(self, sizes: Sizes) -> Usage:
        return Usage(self._plan.model, self._first.changed(sizes).shapes)

    def _load(self, sizing: Sizing) -> Load:
        if (key := repr(sizing.shapes)) not in self._loads:
            self._loads[key] = load_of(Usage(self._plan.model, sizing.shapes), sizing.shapes)
        return self._loads[key]

    def _is_allowed(self, own: NamedSet, obstacle: str) -> bool:
        if obstacle and own.trait:
            self.left_out.setdefault(own.trait, obstacle)
        return not obstacle

    def _makes_sense(self, own: NamedSet) -> bool:
        """A window or a recurrence needs something to pass over, and so may an operator that ONNX does not know."""
        if all(own.sizing.sizes.values()):
            return True
        usage = Usage(self._plan.model, own.sizing.shapes)
        needed = ((node, axes) for node in usage.nodes if (axes := arithmetic.axes_that_need_elements(node)))
        return not any(0 in (usage.dims(node.input[0]) or ())[axes] for node, axes in needed)

    def _obstacle(self, own: NamedSet) -> str:
        kind = own.style.kind
        if kind in ("padded", "hidden") and (reader := self._unknown_masking()):
            return f"the mask goes into {reader}, which may not take it"
        if kind == "offset" and self._recipe.is_narrow:
            return "16 bits cannot hold them"
        is_empty = not all(own.sizing.sizes.values())
        if is_empty or kind in ("hidden", "idle", "offset"):  # sound builds differ on parts of these
            if self._plan.case.require:
                return "a measure would count what ONNX leaves open"
            if rounding.obstacle(self._plan) or self._plan.draws_seeded_numbers:
                return "random operators hide what ONNX leaves open"
        outputs = (port.name for port in self._plan.signature.outputs)
        if kind == "offset" and Rules.of(self._plan.case).for_added_sets_too(outputs):
            return "your tolerance was not made for them"
        if is_empty or kind == "idle":
            return next((f"{own.name} takes no empty tensor" for own in self._devices if not own.takes_empty), "")
        is_large = max(own.sizing.sizes.values(), default=0) > LONG_LENGTHS[0]
        return self._too_large(own.sizing, _COSTLY) if is_large else ""

    def _unknown_masking(self) -> str:
        recipe = self._recipe
        masks = (
            self._traits(port.name)
            for port in recipe.ports
            if is_mask(recipe.valid(port), self._traits(port.name), element_type_of(port), recipe.shapes[port.name])
        )
        return next((traits.unknown_masking for traits in masks if traits.unknown_masking), "")

    def _too_large(self, sizing: Sizing, most_work: int) -> str:
        if sizing.elements > _LARGEST_PORTS:
            return _TOO_COSTLY
        load = self._load(sizing)
        if load.total_work > most_work or load.largest > _LARGEST_VALUE or load.port_elements > _LARGEST_PORTS:
            return _TOO_COSTLY
        for device in self._devices:
            usual = self._load(self._first).shapes
            grown = (size for name, shape in load.shapes.items() for size in set(shape) - set(usual.get(name, ())))
            if max(grown, default=0) > device.largest_size:
                return f"{device.name} takes no size above {device.largest_size:,}"
        return ""

    def _long_sets(self, ladder: Iterator[NamedSet]) -> list[NamedSet]:
        """The default check has the longest that is cheap. Counting takes a while, so it counts only that far."""
        case, found, cheapest = self._plan.case, [], None
        may_be_cheap = self._plan.model.data_bytes < _CHEAP // LONG_LENGTHS[0] * 16
        for own in ladder:
            is_longer = max(own.sizing.sizes.values()) > 2 * LONG_LENGTHS[2] or not own.trait
            may_be_cheap = may_be_cheap and not is_longer and not self._too_large(own.sizing, _CHEAP)
            if may_be_cheap:
                cheapest = own
            elif not (case.thorough or case.trials):
                self._is_allowed(own, "left to --thorough")
                break
            elif not self._is_allowed(own, self._too_large(own.sizing, _COSTLY_IF_LONGER if is_longer else _COSTLY)):
                break
            found.append(own)
        found = found if case.thorough or case.trials else found[-1:]
        return [own._replace(is_costly=False, is_essential=True) if own is cheapest else own for own in found]

    def _repeated(self, traits: TraitPlanner) -> Iterator[NamedSet]:
        """Large enough for threads to share the work, with indices that collide, and run again and again."""
        racing = [(node, name) for node in self._usage.nodes if (name := arithmetic.combined_operand(node))]
        scattering = [(node, name) for node, name in racing if walk.facts(node).span == "scattered"]
        if not self._plan.case.thorough:
            self.left_out |= {"repeated runs": "left to --thorough"} if scattering else {}
        elif racing and not self._plan.draws_seeded_numbers and not self._plan.random_nodes:
            wanted, most_runs, work = _SCATTERING if scattering else _REDUCING
            work = min(work, _WORK_IF_COMPILED) if self._plan.backends.test.has_builds else work
            sizing = self._shared_by_threads(traits, scattering or racing, wanted, work // 16)
            runs = min(max(work // max(self._load(sizing).work, 1), 2), most_runs)
            own = NamedSet("repeated", Style("ties" if scattering else "realistic"), sizing, is_doubtful=True)
            yield own._replace(trait=f"{runs} repeated runs", is_costly=True, runs=runs)

    def _shared_by_threads(
        self, traits: TraitPlanner, racing: list[tuple[pb.NodeProto, str]], wanted: int, most_work: int
    ) -> Sizing:
        def combined(sizing: Sizing) -> int:
            return max(self._load(sizing).elements.get(name, 0) for _, name in racing)

        best, size = self._first, 64
        while combined(best) < wanted and size <= _MOST_GROWTH and self._load(best).total_work * 2 < most_work:
            grown = (traits.grown(keys, size + 3) for keys in traits.growing())
            fitting = [own for own in grown if not self._too_large(own, most_work)]
            if not fitting:
                break
            best, size = max([best, *fitting], key=combined), 2 * size
        return best
