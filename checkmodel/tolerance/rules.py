"""What an output has to meet: its tolerance, its requirements, and the freedom of its order."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from checkmodel.tensors.tensor import Value, Values
from checkmodel.tolerance import requirements, unmeasured
from checkmodel.tolerance.allowances import Allowance
from checkmodel.tolerance.limits import Broken, Tolerance
from checkmodel.tolerance.measures import MEASURES
from checkmodel.values.case import AUTO, Case, PerOutput, Requirement, names_matching
from checkmodel.values.errors import UsageError
from checkmodel.values.ports import OpenOrder
from checkmodel.values.terms import Rule
from checkmodel.values.text import listing, suggestion

_LOOSE_RTOL, _LOOSE_ATOL = 0.05, 0.01  # CheckONNXModel.py's


@dataclass(frozen=True)
class Rules:
    rtol: PerOutput = field(default_factory=PerOutput)
    atol: PerOutput = field(default_factory=PerOutput)
    int_atol: int = 0
    orders: tuple[OpenOrder, ...] = ()
    softmax_axis: int | None = None
    required: tuple[Requirement, ...] = ()
    given: tuple[PerOutput, ...] = ()  # the user's own tolerances, which a requirement does not replace
    ignored: tuple[str, ...] = ()
    holds_in_every_set: bool = (
        False  # whether the user asked for the added sets, so that a whole rule is meant for them
    )
    narrow_epsilon: float | None = None  # of a side's format, or 0 without one. None where there is no model either

    # Of one input set.
    is_added: bool = False
    excused_if: Broken | None = None  # checkmodel drew finite values that may be more than the model was made for
    rounding: Mapping[str, Allowance] = field(default_factory=dict)  # an output that is not here goes by its type
    last_positions: Mapping[str, Sequence[int]] = field(default_factory=dict)  # of logits, the rows that are ranked
    only_finite: Collection[str] = ()  # a state that is judged by its effect on the logits

    @staticmethod
    def of(case: Case) -> Rules:
        orders = tuple(OpenOrder(names) for names in case.unordered)
        requirements.require_possible(case.require)
        if case.verify_with_softmax is not None and any(wanted.measure == "kl" for wanted in case.require):
            raise UsageError("--require kl takes a softmax itself, so it excludes --verify-with-softmax")
        rules = Rules(case.rtol, case.atol, case.int_atol, orders, case.verify_with_softmax, case.require)
        asks_for_sets = bool(case.thorough or case.trials)
        return replace(
            rules, given=(case.rtol, case.atol), ignored=case.ignore_output, holds_in_every_set=asks_for_sets
        )

    @staticmethod
    def without_model(case: Case) -> Rules:
        for option, given in (("--atol", case.atol), ("--rtol", case.rtol)):
            if given.has_auto:
                raise UsageError(
                    f"{option} auto measures a model's rounding, and here there is no model; give a number"
                )
        return Rules.of(case)

    def with_orders(self, orders: list[OpenOrder]) -> Rules:
        """Add the orders that the model leaves open, for outputs that the user has not spoken for."""
        taken = {name for order in self.orders for name in order.names}
        return replace(self, orders=(*self.orders, *(order for order in orders if taken.isdisjoint(order.names))))

    def for_outputs(self, names: Collection[str]) -> Rules:
        """With these names in the place of patterns."""
        if not (self.rtol.by_name or self.atol.by_name or self.ignored):
            return self
        ignored = (name for pattern in self.ignored for name in names_matching(pattern, names))
        return replace(
            self,
            rtol=self.rtol.spelt_out(names),
            atol=self.atol.spelt_out(names),
            given=tuple(given.spelt_out(names) for given in self.given),
            ignored=tuple(dict.fromkeys(ignored)),
        )

    def judged(self, outputs: Values) -> Values:
        return {name: value for name, value in outputs.items() if name not in self.ignored}

    @property
    def has_tolerance(self) -> bool:
        return any(
            own not in (None, AUTO) for half in (self.rtol, self.atol) for own in (half.default, *half.by_name.values())
        )

    def by_rounding_alone(self) -> Rules:
        return replace(self, rtol=PerOutput(), atol=PerOutput())

    def halves(self, name: str) -> tuple[float | None, float | None]:
        """The rtol and the atol that were given."""
        rtol, atol = (None if (half := own.of(name)) == AUTO else half for own in (self.rtol, self.atol))
        return rtol, atol

    def with_state_by_effect(self, state: Collection[str]) -> Rules:
        """Apart from what a tolerance names."""
        named = {name for given in self.given for name in given.spelt_out(state).by_name}
        return replace(self, only_finite={name for name in state if name not in named})

    def rule(self, name: str) -> Rule:
        rtol, atol = self.halves(name)
        if rtol is None or atol is None:
            return "rounding" if rtol is atol else "given-plus-rounding"
        gives_way = self.is_added and not self.holds_in_every_set and bool(rtol or atol)
        return "given-or-rounding" if gives_way else "given"

    def for_added_sets_too(self, names: Iterable[str]) -> bool:
        """Whether the user's rule alone judges one of these outputs, even in a set that checkmodel has added."""
        outputs = list(names)
        return "given" in map(replace(self.for_outputs(outputs), is_added=True).rule, outputs)

    def tolerance(self, name: str, reference: Value) -> Tolerance:
        (rtol, atol), rule = self.halves(name), self.rule(name)
        tolerance = Tolerance(rtol or 0.0, atol or 0.0, self.int_atol, rule)
        if rule == "given":  # it is not about what ONNX leaves open, on inputs that checkmodel chose for that
            unsettled = self.rounding[name].unsettled if self.is_added and name in self.rounding else None
            return tolerance._replace(allowance=Allowance(unsettled=unsettled))
        allowance = self.rounding.get(name) or unmeasured.by_type(reference, self.narrow_epsilon)
        if rule != "given-plus-rounding" or self.is_added:
            return tolerance._replace(allowance=allowance, excused_if=self.excused_if)
        if self.narrow_epsilon is None:  # the type's own half stands for the one that is missing
            missing = allowance._replace(atol=0.0) if rtol is None else allowance._replace(relative=0.0)
            return tolerance._replace(allowance=missing)
        return tolerance._replace(allowance=allowance, cap=(_LOOSE_RTOL, 0.0) if rtol is None else (0.0, _LOOSE_ATOL))

    def gives_way(self, name: str, wanted: Sequence[Requirement], is_exact: bool) -> bool:
        """Whether these requirements replace the rule for elements. To count mismatches is to allow some."""
        if name in self.only_finite:
            return True
        has_tolerance = bool(self.int_atol) if is_exact else any(given.of(name) is not None for given in self.given)
        return any(MEASURES[own.measure].counts_elements or not has_tolerance for own in wanted)

    def require_names(self, outputs: Collection[str]) -> None:
        """A setting for an output that does not exist would be ignored in silence."""
        unordered = [name for order in self.orders for name in order.names]
        for option, names in (
            ("--rtol", self.rtol.by_name),
            ("--atol", self.atol.by_name),
            ("--unordered", unordered),
            ("--require", [wanted.output for wanted in self.required if wanted.output]),
            ("--ignore-output", self.ignored),
        ):
            for name in names:
                if name not in outputs and (option == "--unordered" or not names_matching(name, outputs)):
                    hint = suggestion(name, outputs) or f"; the outputs are {listing(outputs)}"
                    raise UsageError(f"{option}: there is no output {name!r}{hint}")
