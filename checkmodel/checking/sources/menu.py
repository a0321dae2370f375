"""Which named sets the default check runs, and which are left to --thorough. Nothing here runs the model."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Collection, Sequence
from dataclasses import replace

from checkmodel.checking.evaluators import evaluators
from checkmodel.checking.plan.interface import paired_ports
from checkmodel.checking.plan.plan import Plan
from checkmodel.checking.sources import recipes
from checkmodel.checking.sources.endless import deciding_inputs
from checkmodel.checking.sources.reach import Reach
from checkmodel.checking.yardstick.formats import mentions_halves
from checkmodel.graph import walk
from checkmodel.graph.read.needed_sizes import settled_sizes
from checkmodel.graph.read.size_limits import extents_of
from checkmodel.graph.read.traits import traits_of
from checkmodel.graph.read.usage import Usage
from checkmodel.graph.read.work import work_of
from checkmodel.inputs.fallbacks import Guess
from checkmodel.inputs.named_sets import NamedSet, SetPlanner
from checkmodel.inputs.recipe import Recipe
from checkmodel.inputs.sizing import Sizing
from checkmodel.system import limits
from checkmodel.tensors import dtypes

# In multiply-adds, for all sets together. Unoptimised code does about 10^8 in a second.
_BUDGET, _PER_NODE = 2**29, 2**12
_MOST_DOUBTFUL = 4

Place = tuple[str, int]  # an input and an axis


class Menu:
    """`usual` are the sets that follow the first, and --thorough adds the `costly` ones."""

    def __init__(self, plan: Plan, guess: Guess) -> None:
        first, model = guess.sizing, plan.model
        self._plan, self._guess, self._first = plan, guess, first
        self.is_narrow = mentions_halves(model) or plan.narrow_format is not None
        self._recipes: dict[str, Recipe] = {}  # by their shapes
        self.usage = None if model.outline is None else Usage(model, {})
        self.traits = traits_of(self.usage, first.ports) if self.usage else {}
        self._is_open = self.usage is not None and bool(first.free)
        self._settled = settled_sizes(model, first.ports, first.shapes) if self._is_open else set()
        self._extents = extents_of(model, first.dims, lambda _: True) if self._is_open else []
        self._planner = SetPlanner(first, self._settled, self._extents)
        self._works: dict[str, int] = {}
        self._reach = Reach(plan, self.usage, self.recipe, first) if self.usage and first.ports else None
        self.left_out = self._reach.left_out if self._reach else {}  # for each trait that has no set, the cause
        self.usual, self.costly = self._choose() if first.ports else ([], [])

    def recipe(self, sizing: Sizing) -> Recipe:
        if (key := repr(sizing.shapes)) not in self._recipes:
            recipe = recipes.recipe_of(self._plan.case, self._plan.model, self._guess._replace(sizing=sizing))
            self._recipes[key] = replace(recipe, traits=self.traits, is_narrow=self.is_narrow)
        return self._recipes[key]

    @property
    def thresholds_left_out(self) -> tuple[int, int] | None:
        """The sets that it takes to try them all, and the fewer that the check has."""
        tried = sum(own.style.kind == "thresholds" for own in (*self.usual, *self.costly))
        needed = self._planner.sets_for_thresholds
        return (needed, tried) if tried < needed else None

    @functools.cached_property
    def held(self) -> frozenset[str]:
        """The settings that may make a loop endless. Without a graph, any integers may, or may be indices."""
        ports = self._first.ports
        if self.usage:
            deciding = deciding_inputs(self._plan)
            is_watched = bool(deciding) and any(evaluators(self._plan, only_quick=True))
            return frozenset(name for name in deciding if not is_watched or math.prod(self._first.shapes[name]) == 1)
        return frozenset(port.name for port in ports if dtypes.of_code(port.element_type).kind == "int")

    def runs_afforded(self) -> int:
        """How many more sets like the first a search may try."""
        return _BUDGET // self._cost(self._first)

    def _choose(self) -> tuple[list[NamedSet], list[NamedSet]]:
        case = self._plan.case
        listed = self._sets_of(self._planner)
        if callable(case.golden):
            listed = self._for_a_callable(listed)
        usual = self._affordable((not case.trials and self._cautious_sets()) or listed)
        taken = {own.name for own in usual}
        costly = [own for own in listed if own.name not in taken]
        if case.trials:
            endless = itertools.chain(usual, costly, self._planner.at_random(case.seed))
            usual = list(itertools.islice(endless, case.trials - 1))
        costly = costly if case.thorough and not case.trials else []
        had = {own.trait for own in (*usual, *costly)}
        cause = "too few --trials" if case.trials else "left to --thorough"
        self.left_out |= {own.trait: cause for own in listed if own.trait and own.trait not in had}
        return usual, costly

    def _sets_of(self, planner: SetPlanner, for_traits: bool = True) -> list[NamedSet]:
        reach = self._reach if for_traits else None
        sets = planner.named_sets(self.traits, self._plan.case.special_values, reach.sets(planner) if reach else [])
        return [own._replace(trait=reach.wide_integers()) if reach and own.name == "large" else own for own in sets]

    def _for_a_callable(self, listed: list[NamedSet]) -> list[NamedSet]:
        """An export may have baked in the very size that its graph seems to need. Only the callable knows."""
        outline = self._plan.model.outline
        bounded = {own.name: own.sizing.shapes for own in listed}
        unbounded = self._sets_of(SetPlanner(self._first, (), ()), for_traits=False) if self._is_open else []
        beyond = [own for own in unbounded if own.sizing.shapes != bounded.get(own.name)][:_MOST_DOUBTFUL]
        beyond = [own._replace(name=f"{own.name}-unbounded", is_doubtful=True) for own in beyond]
        listed = [*listed[:1], *beyond, *listed[1:]]
        if outline and any(node.op_type == "TopK" for node in walk.all_nodes(outline)):
            # ONNX says which of equal elements comes first, and frameworks do not.
            return [own for own in listed if own.style.kind not in ("ties", "zeros")]
        return listed

    def _cautious_sets(self) -> list[NamedSet]:
        """Sets that keep some sizes and values as in the first, where a sound pair might fail on others."""
        first, held = self._first, self.held
        pinned = set(self._fixed_by_the_test_model())
        if self.usage is None:  # nothing says which lengths belong together
            pinned.update(place for key in first.lengths for place in first.places[key])
        pinned.update(place for places in first.places.values() for place in places if place[0] in held)
        if not (pinned or held):
            return []
        sets = self._sets_of(SetPlanner(first, self._settled | pinned, self._extents))
        held_in = {"idle": frozenset[str]()}  # which sets just those inputs to 0
        return [own._replace(name=f"{own.name}-pinned", held=held_in.get(own.style.kind, held)) for own in sets]

    def _fixed_by_the_test_model(self) -> Collection[Place]:
        return [
            (own.name, axis)
            for own, other in paired_ports(self._plan.signature.inputs, self._plan.test_signature.inputs)
            for axis, (ours, theirs) in enumerate(zip(self._first.dims[own.name], other.dims or (), strict=False))
            if isinstance(theirs, int) and not isinstance(ours, int)
        ]

    def _affordable(self, listed: Sequence[NamedSet]) -> list[NamedSet]:
        """The essential ones, and then in their order those for which there is work left."""
        work = _BUDGET - self._cost(self._first)
        room, taken = limits.INPUT_BYTES.value, set()
        for own in sorted((own for own in listed if not own.is_costly), key=lambda own: not own.is_essential):
            if own.sizing.nbytes <= room and (own.is_essential or (work > 0 and self._cost(own.sizing) <= work)):
                # The sets for traits come on top, so that they displace none of the others.
                work -= 0 if own.is_essential and own.is_doubtful else self._cost(own.sizing)
                room -= own.sizing.nbytes
                taken.add(own.name)
        return [own for own in listed if own.name in taken]

    def _cost(self, sizing: Sizing) -> int:
        """Counting takes a walk of the graph, which is spared where the first set's count says enough."""
        growth = sizing.elements / max(1, self._first.elements)
        scaled = int(self._work(self._first) * growth)
        work = scaled if growth <= 1 or scaled > _BUDGET // 8 else self._work(sizing)
        return work + self._overhead

    @functools.cached_property
    def _overhead(self) -> int:
        return _PER_NODE * (1 + (len(self.usage.nodes) if self.usage else 0))

    def _work(self, sizing: Sizing) -> int:
        if self.usage is None:  # of an .mlir model only the file's size is known
            return self._plan.model.path.stat().st_size + 2**12 * sizing.elements
        if (key := repr(sizing.shapes)) not in self._works:
            self._works[key] = work_of(self.usage, sizing.shapes)
        return self._works[key]
