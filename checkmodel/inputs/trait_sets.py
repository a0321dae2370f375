"""The input sets that a model gets because of what it does: its branches, masks, counts, indices and sizes."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from checkmodel.inputs import patterns
from checkmodel.inputs.fallbacks import guesses
from checkmodel.inputs.named_sets import LONGEST, NamedSet, SetPlanner, Wish, numbered
from checkmodel.inputs.plain import GENERATORS
from checkmodel.inputs.recipe import Recipe, element_type_of
from checkmodel.inputs.sizing import Sizes, Sizing, dimension_name
from checkmodel.inputs.styles import Style
from checkmodel.inputs.trait_values import BY_INFINITY, TraitKind, drawing_of, reaches
from checkmodel.values.ports import DimKey, ExactSizes, Traits

LONG_LENGTHS = (1024, 2048, 4096, 2**15, 2**16)  # limits that are often built in
TRAITS: dict[TraitKind, str] = {
    "padded": "left padding",
    "hidden": "a wholly masked row",
    "wrapped": "negative indices",
    "close": "large integers that are close together",
    "idle": "counts of 0",
    "offset": "values far from zero",
    "overlaps": "overlaps at the threshold",
    "least scores": "scores at the threshold",
}
_PAST, _ALIGNED, _SHORT = 7, 128, 256  # beyond a limit; a multiple of any vector's width; cheap in any model
_MOST_SETTINGS, _MOST_ESSENTIAL_SETTINGS, _MOST_COMBINED = 24, 8, 2
_MOST_EMPTY, _MOST_EXACT, _MOST_LONG, _MOST_GUESSES = 4, 9, 3, 40
_COUNT = re.compile(
    r"proposal|box|roi|object|detection|candidate|anchor|point|edge|node|event|item|indices|update|nnz|(^|_)num|count",
    re.IGNORECASE,
)
_SAMPLES = re.compile(r"batch|image|sentence|sample|example|(^|_)seqs?$|sequences", re.IGNORECASE)
_UNTELLING = re.compile(r".{0,2}|[a-z]\d+|none|\?|.*(unk|dynamic|dim|axis|axes).*", re.IGNORECASE)
_SIDE = re.compile(r"(.*_)?(height|width)", re.IGNORECASE)

Settings = tuple[tuple[str, float], ...]


def trait_styles(recipe: Recipe) -> list[Style]:
    """Those that lay out some input's values for a trait. The recipe has the model's traits."""
    ports = [port for port in recipe.ports if not (port.containers or recipe.is_hinted(port))]
    drawings = [
        drawing_of(recipe, port, np.zeros(math.prod(recipe.shapes[port.name])), 0, GENERATORS.styled)
        for port in ports
        if recipe.valid(port) or _has_a_trait(recipe.traits.get(port.name, Traits()))
        if element_type_of(port).kind in ("bool", "int", "float") and all(recipe.shapes[port.name])
    ]
    styles = [Style(kind) for kind in TRAITS if any(reaches(kind, own) for own in drawings)]
    masks = [own for own in drawings if reaches("padded", own)]
    if any(own.traits.is_mask and math.prod(own.shape[:-1]) == 1 for own in masks):  # one row cannot hide both ways
        styles.append(Style("hidden", 1))
    if any(own.dtype.inexact and own.traits.is_added_to_scores for own in masks):
        styles += [Style("padded", BY_INFINITY), Style("hidden", BY_INFINITY)]
    return styles


def _has_a_trait(traits: Traits) -> bool:
    return traits.is_mask or traits.is_added_to_scores or traits.is_centred or traits.largest_integer > 0


class TraitPlanner:
    def __init__(
        self,
        planner: SetPlanner,
        recipe_for: Callable[[Sizing], Recipe],
        exact: Sequence[ExactSizes],
        numbers: Callable[[], Sequence[int]],
    ) -> None:
        """`numbers` gives the sizes that the graph mentions."""
        self._planner, self._first, self._exact, self._numbers = planner, planner.first, exact, numbers
        self._recipe_for, self._recipe = recipe_for, recipe_for(planner.first)
        self._counts = [key for key in planner.batches if self._is_count(key)]
        self._settings = self._all_settings()

    def sets(self) -> list[NamedSet]:
        return [*self._branches(), *self._styled(), *self._empty(), *self._fitting()]

    def _small(self, name: str, style: Style, trait: str, length: int = 7) -> NamedSet:
        like = self._planner.named_set(Wish(name, style.kind, 3, length, 3, is_essential=True))
        return like._replace(style=style, trait=trait)

    def _styled(self) -> Iterator[NamedSet]:
        for style in trait_styles(self._recipe_for(self._small("", Style("realistic"), "").sizing)):
            trait = next(text for kind, text in TRAITS.items() if kind == style.kind)
            length = patterns.BOXES if style.kind in ("overlaps", "least scores") else 7
            name = numbered(style.kind.replace(" ", "-"), style.part)
            for settings in self._settings[:_MOST_COMBINED] or [()]:  # the trait may lie in one branch alone
                own = self._small(_named(settings, name), style._replace(settings=settings), trait, length)
                fallbacks = self._any_sizes_after(own.fallbacks) if settings else own.fallbacks
                yield own._replace(is_doubtful=True, fallbacks=tuple if style.kind == "idle" else fallbacks)
        if any(traits.meets_ties for traits in self._recipe.traits.values()):
            yield self._small("tied", Style("ties"), "ties")._replace(is_doubtful=True)

    def _all_settings(self) -> list[Settings]:
        """Every combination, or where those are too many, each value at least once."""
        choices = [
            [(port.name, value) for value in traits.settings if not traits.sets_sizes or abs(value) <= LONG_LENGTHS[-1]]
            for port in self._recipe.ports
            if (traits := self._recipe.traits.get(port.name)) and not self._recipe.is_hinted(port)
        ]
        choices = list(filter(None, choices))
        if math.prod(map(len, choices)) <= _MOST_SETTINGS:
            return list(itertools.product(*choices)) if choices else []
        longest = max(map(len, choices))
        turns = itertools.product(range(2), range(longest))
        found = (tuple(own[(at + mix * place) % len(own)] for place, own in enumerate(choices)) for mix, at in turns)
        return list(dict.fromkeys(found))[:_MOST_SETTINGS]

    def _branches(self) -> Iterator[NamedSet]:
        """Each with the sizes that its branch needs, which may take a search."""
        thresholds = [own.sizes for own in self._exact if own.is_threshold][:2]
        for number, (sizes, settings) in enumerate(itertools.product([{}, *thresholds], self._settings)):
            own = self._small(_named(settings), Style("realistic", settings=settings), _named(settings))
            own = own._replace(is_essential=number < _MOST_ESSENTIAL_SETTINGS, is_doubtful=True)
            if sizes:
                fitting = self._fitted(sizes)
                yield own._replace(
                    name=_named(settings, fitting.name), sizing=fitting.sizing, fallbacks=fitting.fallbacks
                )
            else:
                yield own._replace(fallbacks=self._any_sizes_after(own.fallbacks))

    def _any_sizes_after(self, nearest: Callable[[], Sequence[Sizing]]) -> Callable[[], Sequence[Sizing]]:
        found: list[Sizing] = []

        def fallbacks() -> Sequence[Sizing]:
            if not found and self._first.free:
                first, lengths = self._first, self._planner.lengths
                scaled = [int(first.sizes[key] * factor) for key in lengths[:1] for factor in (2, 0.5, 3, 6)]
                others = (guess.sizing for guess in guesses(first, [*scaled, *self._numbers()], ()))
                alone = [first.changed({key: size}) for size in (0, 1) for key in lengths]  # a cache, or one token
                sizings = [first, *alone, *nearest(), *itertools.islice(others, _MOST_GUESSES)]
                found.extend({repr(own.shapes): own for own in sizings}.values())
            return found

        return fallbacks

    def _is_count(self, key: DimKey) -> bool:
        """Of things that a first axis lists, other than images or sentences."""
        names = [key] if isinstance(key, str) and not _UNTELLING.fullmatch(key) else []
        ports = [port for port in self._recipe.ports if port.name in dict(self._first.places[key])]
        if self._is_never_empty(key):
            return False
        if any(map(_COUNT.search, names)):
            return True
        if any(len(port.dims or ()) > 3 for port in ports):
            return False
        valids = filter(None, map(self._recipe.valid, ports))
        return bool(names) or any(valid.are_coordinates for valid in valids)

    def _is_never_empty(self, key: DimKey) -> bool:
        """A batch has a sample, a sentence a token, and an image a pixel."""
        places, name = self._first.places[key], key if isinstance(key, str) else ""
        valids = (self._recipe.valid_values.get(port) for port, _ in places)
        counts_samples = _SAMPLES.search(name) and any(axis == 0 for _, axis in places)
        return bool(counts_samples or _SIDE.fullmatch(name)) or any(valid and valid.is_text for valid in valids)

    def _empty(self) -> Iterator[NamedSet]:
        """Each branch gets each size of 0, such as an empty cache."""
        lengths = [key for key in self._planner.lengths if not self._is_never_empty(key)]
        together: dict[object, list[DimKey]] = {}  # unnamed dimensions at one axis are likely to be one and the same
        for key in (*self._counts, *lengths):
            together.setdefault(key if isinstance(key, str) else self._planner.groups.get(key), []).append(key)
        small = self._planner.named_set(Wish("", "realistic", 2, 3, 2)).sizing if together else self._first
        groups = list(together.values())[:_MOST_EMPTY]
        groups += [[key for keys in groups for key in keys]] if len(groups) > 1 else []
        choices = itertools.product(groups, self._settings[:_MOST_COMBINED] or [()])
        for number, (keys, settings) in enumerate(choices):
            zeros = dict.fromkeys(keys, 0)
            sizing, other = self._planner.exactly({**small.sizes, **zeros}), self._planner.exactly(zeros)
            if not any(sizing.sizes[key] for key in keys):
                trait = " and ".join(f"{dimension_name(key)}=0" for key in keys[:_MOST_EMPTY])
                own = NamedSet(numbered("empty", number), Style("realistic", settings=settings), sizing, _just(other))
                yield own._replace(trait=trait, is_essential=True, is_doubtful=True)

    def _fitted(self, sizes: Sizes) -> NamedSet:
        """Where the model does not take one length alone, all get its size."""
        planner = self._planner
        alike = planner.exactly({**dict.fromkeys(planner.lengths, max(sizes.values())), **sizes})
        places = (planner.first.free.index(key) for key in sizes)
        name = "fits-" + "x".join(map(str, sizes.values()))
        name = numbered(name, min(places) if len(planner.lengths) > 1 and len(sizes) == 1 else 0)
        return NamedSet(name, Style("realistic"), planner.exactly(sizes), _just(alike), is_doubtful=True)

    def _fitting(self) -> Iterator[NamedSet]:
        found = {}
        for sizes in (own.sizes for own in self._exact[:_MOST_EXACT]):
            if (own := self._fitted(sizes)).sizing.sizes.items() >= sizes.items():
                trait = " and ".join(f"{dimension_name(key)}={size}" for key, size in sizes.items())
                found[own.name] = own._replace(trait=trait, is_essential=max(sizes.values()) <= _SHORT)
        yield from found.values()
        if self._planner.lengths:
            sizing = self._planner.exactly(dict.fromkeys(self._planner.lengths, _ALIGNED))
            yield NamedSet("aligned", Style("realistic"), sizing, is_doubtful=True)

    def growing(self) -> list[list[DimKey]]:
        """The first few dimensions that may grow, each with those that are likely to be the same one."""
        planner = self._planner
        numbers = dict.fromkeys(planner.groups.values())
        groups = [[key for key, own in planner.groups.items() if own == number] for number in numbers]
        return list(filter(None, [*groups, self._counts] if groups or self._counts else [planner.batches]))[:_MOST_LONG]

    def grown(self, keys: Sequence[DimKey], size: int) -> Sizing:
        return self._planner.exactly(dict.fromkeys(keys, size))

    def long_sets(self, keys: Sequence[DimKey], group: int) -> Iterator[NamedSet]:
        """Ever longer. The last may end with a table of positions, short of its limit. A large batch is no trait."""
        before, name = LONGEST, dimension_name(keys[0])
        is_batch = keys[0] in self._planner.batches and keys[0] not in self._counts
        for limit in LONG_LENGTHS:
            sizing = self.grown(keys, limit + _PAST)
            if (size := sizing.sizes[keys[0]]) > before:
                trait = "" if is_batch else f"{name} past {limit:,}" if size > limit else f"{name}={size}"
                own = NamedSet(numbered(f"past-{limit}", group), Style("realistic"), sizing, is_doubtful=True)
                yield own._replace(trait=trait, is_costly=True)
            before = max(before, size)


def _named(settings: Settings, *others: str) -> str:
    return ",".join([*(f"{name}={value:g}" for name, value in settings), *others])


def _just(*sizings: Sizing) -> Callable[[], Sequence[Sizing]]:
    return lambda: sizings
