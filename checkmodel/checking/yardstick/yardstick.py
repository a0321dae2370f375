"""The one judge of outputs: the user's rule, measured rounding where that is asked for, and the requirements."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import replace

from checkmodel.checking.plan.plan import Plan
from checkmodel.checking.sides.side import Side
from checkmodel.checking.trials import Batch, Ran
from checkmodel.checking.yardstick import beyond_rounding, rounding
from checkmodel.checking.yardstick.rounding import Measurement, Subject
from checkmodel.execution.requests import Outcome, as_of_run
from checkmodel.execution.runner import no_progress
from checkmodel.graph.signature import open_orders
from checkmodel.tolerance.allowances import Allowance
from checkmodel.tolerance.comparison import Compared, compare_set
from checkmodel.tolerance.rules import Rules
from checkmodel.tolerance.totals import Totals
from checkmodel.values.case import AUTO_ATOL, PerOutput
from checkmodel.values.results import Notice

_PICTURES = 3


class Yardstick:
    def __init__(self, rules: Rules, plan: Plan | None = None, pictures: bool = False) -> None:
        """It measures the rounding of the plan's model. Without a plan it has only what was measured before."""
        self.rules, self._plan, self._pictures = rules, plan, pictures
        self.measurement = Measurement()  # of the latest batch
        self._measured: Batch | None = None
        self.warnings: dict[str, Notice] = {}  # the first of each code, since they name the trials of their own batch

    def settled(self) -> Yardstick:
        """The same tolerances for other runs of the latest batch, with no more measuring."""
        other = Yardstick(self.rules)
        other.measurement = self.measurement
        return other

    def rules_for(self, trial: int) -> Rules:
        """A set beyond those that were measured is like the first, and gets its tolerance."""
        allowances = self.measurement.allowances
        if not allowances:
            return self.rules
        if trial < len(allowances):
            return replace(self.rules, measured=allowances[trial])
        return replace(self.rules, measured={name: Allowance(found.atol) for name, found in allowances[0].items()})

    @property
    def looks_ahead(self) -> bool:
        """On a narrow device only the nodes that it took count, and the test side's run says which."""
        plan = self._plan
        return bool(plan and self.rules.atol.has_auto and not plan.case.is_timed and not plan.narrow_format)

    def look_ahead(self, batch: Batch, reference: Outcome) -> None:
        """Measure while the test side is still running, if that can be done."""
        if self.looks_ahead and not reference.failure:
            self._measure(Ran(batch, reference))

    def judge(self, ran: Ran, test: Side, totals: Totals) -> list[list[Compared]]:
        """Compare each trial's outputs, and add them to the totals."""
        batch, plan = ran.batch, self._plan
        progress = plan.runner.progress if plan else no_progress
        if self.rules.atol.has_auto and self._measured is not batch:
            self._measure(ran)
        progress("outputs", "compare")
        compared = []
        for at, trial in enumerate(batch.trials):
            compared.append(outputs := self._compare_runs(ran, test, at, totals))
            if batch.samples:
                outputs = [own.renamed(trial=batch.start + at, sample=trial.name) for own in outputs]
            totals.add(outputs)
        totals.require_applied()
        by_elements = [own.result for outputs in compared for own in outputs if not own.result.by_measures]
        notices = list(beyond_rounding.unmeasured_warnings(by_elements, self.measurement))
        if plan and not batch.start and all(result.passed for result in by_elements):
            notices += beyond_rounding.warnings(plan, self.rules, ran, test, by_elements)
        self.warnings = {notice.code: notice for notice in notices} | self.warnings
        progress("outputs", "")
        return compared

    def _measure(self, ran: Ran) -> None:
        if (plan := self._plan) is None:
            return
        plan.runner.progress("tolerance", "measure")
        subject = Subject(plan.model, ran.batch.inputs, ran.reference.outputs, self.rules)
        try:
            self.measurement, self._measured = rounding.measure(plan, subject, ran.placements), ran.batch
        finally:
            plan.runner.progress("tolerance", "")

    def _compare_runs(self, ran: Ran, test: Side, trial: int, totals: Totals) -> list[Compared]:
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
        is_first = not (trial or ran.batch.samples)
        found: dict[str, Compared] = {}
        for run, ours, theirs in sorted(runs, key=lambda entry: entry[0]):
            compare = functools.partial(compare_set, ours, test.paired(ours, theirs), self.rules_for(trial), trial)
            results = compare(_PICTURES if self._pictures and is_first else 0)
            # Of many failures, only the worst so far is worth a picture.
            if self._pictures and not is_first and any(map(totals.is_worst_failure, results)):
                results = compare(_PICTURES)
            for compared in results:
                known = found.setdefault(compared.result.name, compared)
                if known.is_sound and compared.badness[:2] > known.badness[:2]:
                    found[compared.result.name] = compared.renamed(run=run)
        return list(found.values())


def rules_of(plan: Plan, stated: Mapping[str, PerOutput], is_thorough: bool) -> Rules:
    """`stated` are the tolerances that a golden's folder asks for."""
    rules, outputs = Rules.of(plan.case), [port.name for port in plan.signature.outputs]
    rtol, atol = (stated.get(option, PerOutput()) for option in ("rtol", "atol"))
    rules = replace(rules, rtol=rules.rtol.over(rtol), atol=rules.atol.over(atol))
    if is_thorough and rules.atol.default is None and rules.rtol.default is None:
        # An output with an rtol of its own has been given its tolerance.
        auto = {name: AUTO_ATOL for name in outputs if name not in rules.rtol.by_name}
        rules = replace(rules, atol=rules.atol.over(PerOutput(None, auto) if rules.rtol else PerOutput(AUTO_ATOL)))
    rules.require_names(outputs)
    return rules if plan.model.outline is None else rules.with_orders(open_orders(plan.model.outline.graph))
