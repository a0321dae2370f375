"""The one judge of outputs: the user's rule, rounding, and the requirements. It compares first, and then measures."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from checkmodel.checking.plan.plan import Plan
from checkmodel.checking.sides.side import Side
from checkmodel.checking.steps import feeds
from checkmodel.checking.steps.log import StepLog
from checkmodel.checking.steps.view import StepView
from checkmodel.checking.trials import Ran, Trial, shapes_of
from checkmodel.checking.yardstick.gauge import Gauge
from checkmodel.checking.yardstick.second_look import SecondLook
from checkmodel.checking.yardstick.vacuity import Vacuities
from checkmodel.execution.requests import as_of_run
from checkmodel.execution.runner import no_progress
from checkmodel.graph.signature import open_orders
from checkmodel.tensors.magnitudes import is_finite
from checkmodel.tensors.tensor import Values, tensors_in
from checkmodel.tolerance.comparison import Compared, compare_set
from checkmodel.tolerance.limits import Broken
from checkmodel.tolerance.margins import with_shortcut
from checkmodel.tolerance.rules import Rules
from checkmodel.tolerance.saved_allowances import SavedAllowances
from checkmodel.tolerance.totals import Totals
from checkmodel.values.case import ONNX_ATOL, ONNX_RTOL, PerOutput
from checkmodel.values.results import Notice
from checkmodel.values.text import listing

_PICTURES = 3


class Yardstick:
    def __init__(
        self, rules: Rules, plan: Plan | None = None, pictures: bool = False, saved: SavedAllowances | None = None
    ) -> None:
        """It measures the rounding of the plan's model. Without a plan, the rules say all."""
        if plan:
            rules = replace(rules, narrow_epsilon=plan.narrow_format.usual_epsilon if plan.narrow_format else 0.0)
        self.rules, self._plan, self._pictures = rules, plan, pictures
        self.gauge = Gauge(plan, rules, saved) if plan else None
        self._second_look = SecondLook(self.gauge, rules) if self.gauge else None
        self._vacuities = Vacuities()
        self._unmeasured: dict[str, None] = {}
        self.ignored: dict[str, None] = {}
        self.steps = StepLog()

    def close(self) -> None:
        """End what it keeps loaded for measuring."""
        if self.gauge:
            self.gauge.close()

    def settled(self) -> Yardstick:
        """The same tolerances for other runs, of these input sets or of more."""
        other = Yardstick(self.rules)
        other.gauge = self.gauge
        return other

    def rules_for(self, trial: Trial, expected: Values) -> Rules:
        rules = rules_of_a_step(self.rules, trial)
        if self.gauge is None:
            return replace(rules, is_added=True) if trial.is_added else rules
        rounding = self.gauge.allowances(trial, expected)
        return replace(rules, is_added=trial.is_added, excused_if=_excused_if(trial), rounding=rounding)

    @property
    def method(self) -> str | None:
        return (self.gauge and self.gauge.method) or None

    @property
    def passing_atol(self) -> dict[str, float]:
        return self._second_look.passing_atol if self._second_look else {}

    def warnings(self, reference: Side) -> Iterator[Notice]:
        if self.gauge and self._unmeasured:
            what = f"the tolerance of {listing(self._unmeasured, 3)} goes by its type"
            yield Notice("tolerance-not-measured", f"{what}, because {self.gauge.obstacle}")
        yield from self._second_look.warnings() if self._second_look else ()
        yield from self._vacuities.warnings(reference.is_computed, self._can_vary)

    def _can_vary(self, output: str) -> bool:
        if self._plan is None or self.gauge is None or self._plan.case.golden is not None:
            return False
        return output in self.gauge.origins.can_vary if self.gauge.origins else bool(self._plan.signature.inputs)

    def judge(self, ran: Ran, test: Side, totals: Totals) -> list[list[Compared]]:
        """Compare each trial's outputs, and add them to the totals."""
        batch, progress = ran.batch, self._plan.runner.progress if self._plan else no_progress
        whole, view = ran, StepView(ran) if batch.step else None
        ran = view.of_both_sides() if view else ran
        is_a_repeat = batch.step and self.steps.has_failed_before(batch.step)

        def rules_at(at: int) -> Rules:
            return self.rules_for(batch.trials[at], ran.reference.outputs[at])

        progress("outputs", "compare")
        if self.gauge:
            self.gauge.begin(ran)
        compared = [self._compare_runs(ran, test, at, rules_at(at)) for at in range(len(batch.trials))]
        by_shortcut = [self.gauge is not None and self.gauge.measured(trial) is None for trial in batch.trials]
        shows_all = self.rules.atol.has_auto or self.rules.rtol.has_auto  # whoever asks for it wants to see it
        doubtful = [
            at
            for at, trial in enumerate(batch.trials)
            if shows_all or any(_may_be_excused(own, trial) for own in compared[at])
        ]
        if self.gauge:
            if doubtful and is_a_repeat:
                self.gauge.estimate(ran)
            self.gauge.measure(ran, doubtful)
        for at, trial in enumerate(batch.trials):
            outputs = compared[at]
            if self.gauge and at in doubtful:
                outputs = self._compare_runs(ran, test, at, rules_at(at))
            if self._pictures and not is_a_repeat and any(map(totals.is_worst_failure, outputs)):  # only those get one
                outputs = self._compare_runs(ran, test, at, rules_at(at), _PICTURES)
            if by_shortcut[at]:
                outputs = with_shortcut(outputs, compared[at], is_final=at not in doubtful)
            if view:
                outputs = self.steps.add(whole, list(map(view.in_whole_terms, outputs)))
            compared[at] = [own.renamed(trial=batch.start + at) for own in outputs] if batch.start + at else outputs
            named = [own.renamed(sample=trial.name) for own in compared[at]] if batch.samples else compared[at]
            totals.add(named, trial.is_drawn and not view)
            self._note(trial, outputs, ran.reference.outputs[at] | ran.test.outputs[at])
        totals.require_applied()
        if self._second_look:
            self._second_look.add(
                ran, compared, lambda at: self._compare_runs(ran, test, at, rules_at(at).by_rounding_alone())
            )
        progress("outputs", "")
        return compared

    def _note(self, trial: Trial, outputs: list[Compared], values: Values) -> None:
        self._vacuities.add(trial, outputs)
        self.ignored |= dict.fromkeys(self.rules.for_outputs(values).ignored)
        for result in (own.result for own in outputs if own.is_by_type and not own.result.by_measures):
            self._unmeasured[result.name] = None

    def _compare_runs(self, ran: Ran, test: Side, trial: int, rules: Rules, pictures: int = 0) -> list[Compared]:
        """Each later run of one side is compared with the first of the other. An output shows the first that fails."""
        expected, actual = ran.reference.outputs[trial], ran.test.outputs[trial]
        runs = [
            (0, expected, actual),
            *((later.run, expected, later.outputs) for later in ran.test.later if later.trial == trial),
            *((later.run, later.outputs, actual) for later in ran.reference.later if later.trial == trial),
        ]
        if self._plan and self._plan.draws_seeded_numbers:  # each run draws on, so it is held against its own like
            runs = [
                (run, as_of_run(ran.reference, run).outputs[trial], as_of_run(ran.test, run).outputs[trial])
                for run in {run for run, _, _ in runs}
            ]
        found: dict[str, Compared] = {}
        for run, ours, theirs in sorted(runs, key=lambda entry: entry[0]):
            for compared in compare_set(ours, test.paired(ours, theirs), rules, pictures):
                known = found.setdefault(compared.result.name, compared)
                if known.is_sound and compared.badness[:2] > known.badness[:2]:
                    found[compared.result.name] = compared.renamed(run=run)
        return list(found.values())


def rules_of_a_step(rules: Rules, trial: Trial) -> Rules:
    if not (trial.step and (decoder := (layout := trial.step.chain.layout).decoder) and decoder.logits):
        return rules
    rules = replace(rules, last_positions={decoder.logits: feeds.last_positions(decoder, trial.inputs)})
    return rules.with_state_by_effect(layout.state) if decoder.is_measured_by(rules.required) else rules


def _excused_if(trial: Trial) -> Broken | None:
    """Nothing overflows on an empty input, where an infinity is what ONNX asks of a largest element."""
    if trial.step:  # a decoder is made for any tokens, but drawn frames can drive another state out of range
        return "not finite" if trial.is_added and trial.is_drawn and not trial.step.chain.layout.decoder else None
    tensors = (tensor for tensor in tensors_in(list(trial.inputs.values())) if tensor.dtype.kind == "float")
    is_ordinary = (is_finite(tensor) or bool((tensor.numbers() < np.inf).all()) for tensor in tensors)  # a mask's -inf
    if not (trial.is_added and trial.is_drawn and all(is_ordinary)):
        return None
    return "NaN" if any(0 in shape for shape in shapes_of(trial.inputs).values()) else "not finite"


def _may_be_excused(compared: Compared, trial: Trial) -> bool:
    """Whether it fails, and a measured allowance could change that or its count of mismatches."""
    result = compared.result
    counts_mismatches = result.mismatched and any(own.measure == "mismatched" for own in compared.wanted)
    is_by_elements = not compared.is_sound and (result.reason == "shape" or not result.by_measures)
    return (result.rule != "given" or trial.is_added) and bool(
        counts_mismatches or (is_by_elements and result.reason in ("values", "shape"))
    )


def rules_of(plan: Plan, stated: Mapping[str, PerOutput], is_thorough: bool) -> Rules:
    """`stated` are the tolerances that a golden's folder asks for. `is_thorough` may be a saved reference's."""
    rules, outputs = Rules.of(plan.case), [port.name for port in plan.signature.outputs]
    rules.require_names(outputs)
    rules = rules.for_outputs(outputs)
    if stated:  # a half that the folder leaves out is ONNX's
        rtol, atol = (stated.get(half, PerOutput(own)) for half, own in (("rtol", ONNX_RTOL), ("atol", ONNX_ATOL)))
        rules = replace(rules, rtol=rules.rtol.over(rtol), atol=rules.atol.over(atol))
    rules = replace(rules, holds_in_every_set=rules.holds_in_every_set or is_thorough)
    return rules if plan.model.outline is None else rules.with_orders(open_orders(plan.model.outline.graph))
