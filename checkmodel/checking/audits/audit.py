"""When the second looks are taken, and what they make of a pass."""

from __future__ import annotations

from dataclasses import replace

from checkmodel.checking.audits.overflow import Probes
from checkmodel.checking.audits.shared_faults import ThirdOpinion
from checkmodel.checking.plan.plan import Plan
from checkmodel.checking.trials import Ran
from checkmodel.checking.verdict import Demands, verdict
from checkmodel.tolerance.rules import Rules
from checkmodel.values.results import Doubt, Result, SideSummary


class Audit:
    """Of one check. It costs nothing unless that passes, or is of a data set, whose batches cannot be kept."""

    def __init__(self, plan: Plan, rules: Rules, stored: SideSummary | None, probes: Probes) -> None:
        """`stored` says who made the reference's outputs, if they are stored."""
        self._plan, self._rules, self._probes = plan, rules, probes
        self._opinion = ThirdOpinion(plan, rules, stored)
        self._waiting: list[Ran] = []
        self._overflow: Doubt | None = None

    def see(self, ran: Ran) -> None:
        step = ran.batch.step  # the first two stand for a chain, and sound builds differ where a batch is padded
        if ran.failure or not ran.reference.outputs or (step and (step.run > 1 or step.chain.course.twins)):
            return
        self._opinion.consider(ran)
        self._waiting.append(ran)
        if ran.batch.samples:
            self._look_for_overflow()

    def conclude(self, result: Result) -> Result:
        """Of a pass."""
        case = self._plan.case
        self._look_for_overflow()
        demands = Demands(fail_on=case.fail_on, allow=case.allow)
        if self._overflow:
            result = verdict(replace(result, warnings=[*result.warnings, self._overflow]), demands)
        if result.passed and (dissent := self._opinion.dissent()):
            return verdict(replace(result, failure=dissent.failure, message=dissent.headline), demands)
        return result

    def _look_for_overflow(self) -> None:
        for ran in self._waiting:
            self._overflow = self._overflow or self._probes.hidden_overflow(self._plan, ran, self._rules)
        self._waiting.clear()
