"""Which yardsticks a candidate's outputs are held against: the user's, and the one for what rounding explains."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterable
from dataclasses import replace

from checkmodel.backends.device import NumberFormat
from checkmodel.checking.loop import replay
from checkmodel.checking.plan.placements import in_reference_names
from checkmodel.checking.plan.plan import Plan
from checkmodel.checking.yardstick import rounding
from checkmodel.checking.yardstick.formats import own_arithmetic
from checkmodel.checking.yardstick.rounding import Subject
from checkmodel.diagnose.experiments import format_rules
from checkmodel.diagnose.experiments.budget import Budget
from checkmodel.diagnose.experiments.candidates import Candidate
from checkmodel.diagnose.experiments.observations import Observation, agree, failure_signature, unexcused_error
from checkmodel.diagnose.problem import MeasuredParts
from checkmodel.execution.requests import Outcome
from checkmodel.graph import walk
from checkmodel.graph.index import Index
from checkmodel.graph.read.output_origins import OutputOrigins
from checkmodel.tensors.magnitudes import typical_size
from checkmodel.tensors.tensor import Values
from checkmodel.tolerance.allowances import Allowance
from checkmodel.tolerance.rules import Rules
from checkmodel.values.results import Accelerator, Failure, OutputResult


class Judge:
    def __init__(self, plan: Plan, budget: Budget, measured_parts: MeasuredParts) -> None:
        self._plan, self._budget, self._measured_parts = plan, budget, measured_parts
        self._allowances: dict[Hashable, dict[str, Allowance]] = {}
        self._names: set[str] = set()
        self.device_format: NumberFormat | None = None  # once it is set, what ran on a device is judged by it
        self.expects_rounded = False  # whether the trusted side has such a device, so that everything is
        for node in (node for outline in plan.outlines for node in walk.all_nodes(outline)):
            self.learn_names((node.name, *node.input, *node.output))

    def __call__(self, candidate: Candidate, outcome: Outcome) -> Observation:
        if outcome.failure:
            return Observation(outcome.failure, self.signature(outcome.failure))
        outputs, expected = candidate.convert(outcome.outputs[0]), candidate.expected
        measured = None
        if explained := self._format_rules(candidate, outputs, outcome.accelerator):
            has_no_tolerance = not (candidate.rules.rounding or candidate.rules.has_tolerance)
            tight = _checked(expected, outputs, explained)
            loose = tight if has_no_tolerance else _checked(expected, outputs, candidate.rules)
        elif measured := self._measured_rules(candidate, outputs):
            loose, tight = (_checked(expected, outputs, rules) for rules in (measured, measured.by_rounding_alone()))
        else:
            loose, tight = (_checked(expected, outputs, rules) for rules in (candidate.rules, candidate.tight))
        shares = {
            result.name: unexcused_error(result) / (typical_size(expected.get(result.name)) or 1e-30)
            for result in loose + tight
            if not result.passed
        }
        is_idle = outcome.accelerator is not None and not outcome.accelerator.nodes_on
        # Outputs hold files open, so only those that a judgement may want are kept.
        kept = outputs if shares else {}
        return Observation(None, None, loose, tight, kept, explained, shares, is_idle, measured is not None)

    def _measured_rules(self, candidate: Candidate, outputs: Values) -> Rules | None:
        """A part's own rounding is a better judge than any fixed share."""
        rules, expected = candidate.rules, candidate.expected
        if self._measured_parts == "none":
            return None
        if not rules.rounding:
            if self._measured_parts == "subtle" and not agree(expected, outputs, candidate.tight):
                return None
            sure = replace(rules, rounding=rounding.sure(OutputOrigins(candidate.trusted.model().proto), expected))
            if agree(expected, outputs, sure.by_rounding_alone()):
                return sure
        measured = self.rounding_of(candidate)
        return measured and replace(rules, rounding=measured.rounding)

    def rounding_of(self, candidate: Candidate, placed: Accelerator | None = None) -> Rules | None:
        """The rules of a check of the candidate without a tolerance. None if its rounding cannot be measured."""
        rules = candidate.rules
        measured = rules.rounding or self.measure(candidate, rules, None if self.expects_rounded else placed)
        if not measured.keys() >= rules.judged(candidate.expected).keys():
            return None
        return replace(rules.by_rounding_alone(), rounding=measured, required=())

    def exceeds_rounding(
        self, candidate: Candidate, seen: Observation, placed: Accelerator | None = None
    ) -> bool | None:
        """Whether such a check would fail on what was seen. None if that is not known."""
        if seen.is_measured:
            return seen.deviates
        rules = self.rounding_of(candidate, placed) if seen.outputs else None
        return None if rules is None else not agree(candidate.expected, seen.outputs, rules)

    def _format_rules(self, candidate: Candidate, outputs: Values, placed: Accelerator | None) -> Rules | None:
        narrow = self.device_format
        if narrow is None or not (self.expects_rounded or (placed and placed.nodes_on)):
            return None
        rules = format_rules.surely_explained(candidate, narrow)
        if agree(candidate.expected, outputs, rules):
            return rules
        measured = self.measure(candidate, rules, None if self.expects_rounded else placed)
        return format_rules.explained(candidate, narrow, measured)

    def measure(self, candidate: Candidate, rules: Rules, placed: Accelerator | None = None) -> dict[str, Allowance]:
        """How far rounding moves each output."""
        if (key := (candidate.key, placed and (*placed.nodes_on, *placed.quantised))) not in self._allowances:
            model, inputs = candidate.trusted.model(), candidate.trusted.inputs
            open_inputs = [name for name in inputs if name in self._beyond_domains]
            subject = Subject(model, [inputs], [candidate.expected], rules, open_inputs)
            if placed and candidate.has_two_models:
                placed = in_reference_names(self._plan, placed)
            found = rounding.measure(self._plan, subject, [placed] if placed else []).allowances
            self._budget.require_time()
            self._allowances[key] = found[0] if found else {}
        return self._allowances[key]

    @functools.cached_property
    def _beyond_domains(self) -> set[str]:
        """The values whose recorded NaN a device need never have seen, since it may lose one on the way."""
        operators, found = own_arithmetic(self._plan).losing_nan, set()
        for outline in self._plan.outlines if operators else ():
            index = Index(outline.graph, nested=True)
            found |= index.downstream(node.output[0] for node in index.nodes if walk.operator(node) in operators)
        return found

    def learn_names(self, names: Iterable[str]) -> None:
        """Of nodes and values. Error messages are compared without them."""
        self._names.update(names)

    def signature(self, failure: Failure) -> tuple[str, ...]:
        return failure_signature(failure, self._names)


def _checked(expected: Values, outputs: Values, rules: Rules) -> list[OutputResult]:
    return replay(Outcome([expected]), Outcome([outputs]), rules).outputs
