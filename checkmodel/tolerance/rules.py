"""What an output has to meet: its tolerance, its requirements, and the freedom of its order."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from checkmodel.tolerance import requirements
from checkmodel.tolerance.allowances import Allowance
from checkmodel.tolerance.elements import Tolerance
from checkmodel.tolerance.measures import MEASURES
from checkmodel.values.case import AUTO_ATOL, DEFAULT_ATOL, DEFAULT_RTOL, Case, PerOutput, Requirement
from checkmodel.values.errors import UsageError
from checkmodel.values.ports import OpenOrder
from checkmodel.values.terms import ToleranceSource
from checkmodel.values.text import listing, suggestion


@dataclass(frozen=True)
class Rules:
    rtol: PerOutput = field(default_factory=PerOutput)
    atol: PerOutput = field(default_factory=PerOutput)
    int_atol: int = 0
    orders: tuple[OpenOrder, ...] = ()
    softmax_axis: int | None = None
    measured: Mapping[str, Allowance] = field(default_factory=dict)  # for one input set, where `atol` is auto
    required: tuple[Requirement, ...] = ()
    given: tuple[PerOutput, ...] = ()  # the user's own tolerances, which a requirement does not replace

    @staticmethod
    def of(case: Case) -> Rules:
        orders = tuple(OpenOrder(names) for names in case.unordered)
        requirements.require_possible(case.require)
        if case.verify_with_softmax is not None and any(wanted.measure == "kl" for wanted in case.require):
            raise UsageError("--require kl takes a softmax itself, so it excludes --verify-with-softmax")
        rules = Rules(case.rtol, case.atol, case.int_atol, orders, case.verify_with_softmax)
        return replace(rules, required=case.require, given=(case.rtol, case.atol))

    @staticmethod
    def without_model(case: Case) -> Rules:
        if case.atol.has_auto:
            raise UsageError("--atol auto measures a model's rounding, and here there is no model; give a number")
        return Rules.of(case)

    def with_orders(self, orders: list[OpenOrder]) -> Rules:
        """Add the orders that the model leaves open, for outputs that the user has not spoken for."""
        taken = {name for order in self.orders for name in order.names}
        return replace(self, orders=(*self.orders, *(order for order in orders if taken.isdisjoint(order.names))))

    def source(self, name: str) -> ToleranceSource:
        atol = self.atol.by_name.get(name, self.atol.default)
        if atol == AUTO_ATOL:
            return "measured" if name in self.measured else "unmeasured"
        return "default" if atol is None else "given"

    def allowance(self, name: str) -> Allowance | None:
        return self.measured[name] if self.source(name) == "measured" else None

    def tolerance(self, name: str) -> Tolerance:
        if allowance := self.allowance(name):
            return Tolerance(self.rtol.of(name, 0.0), allowance.atol, self.int_atol)
        atol = self.atol.of(name, DEFAULT_ATOL)
        return Tolerance(self.rtol.of(name, DEFAULT_RTOL), DEFAULT_ATOL if atol == AUTO_ATOL else atol, self.int_atol)

    def gives_way(self, name: str, wanted: Sequence[Requirement], is_exact: bool) -> bool:
        """Whether these requirements replace the rule for elements. To count mismatches is to allow some."""
        named = any(given.default is not None or name in given.by_name for given in self.given)
        has_tolerance = bool(self.int_atol) if is_exact else named
        return any(MEASURES[own.measure].counts_elements or not has_tolerance for own in wanted)

    def require_names(self, outputs: Collection[str]) -> None:
        """A setting for an output that does not exist would be ignored in silence."""
        unordered = [name for order in self.orders for name in order.names]
        for option, names in (
            ("--rtol", self.rtol.by_name),
            ("--atol", self.atol.by_name),
            ("--unordered", unordered),
            ("--require", [wanted.output for wanted in self.required if wanted.output]),
        ):
            for name in names:
                if name not in outputs:
                    hint = suggestion(name, outputs) or f"; the outputs are {listing(outputs)}"
                    raise UsageError(f"{option}: there is no output {name!r}{hint}")
