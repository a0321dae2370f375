"""When the second looks are taken, and what they make of a pass."""

from __future__ import annotations

from dataclasses import replace

from checkmodel.checking.audits.overflow import Probes
from checkmodel.checking.audits.shared_faults import NO_DIAGNOSIS, ThirdOpinion, oracle_for
from checkmodel.checking.plan.plan import Plan
from checkmodel.checking.trials import Ran
from checkmodel.checking.verdict import Demands, verdict
from checkmodel.tolerance.rules import Rules
from checkmodel.values.results import Doubt, Result, SideSummary


class Audit:
    """Of one check. It costs nothing unless that passes, or is of a data set, whose batches cannot be kept."""

    def __init__(self, plan: Plan, rules: Rules, stored: SideSummary | None, probes: Probes, is_wanted: bool) -> None:
        """`stored` says who made the reference's outputs, if they are stored."""
        self._plan, self._rules, self._probes, self._is_wanted = plan, rules, probes, is_wanted
        self._opinion = ThirdOpinion(plan, rules, oracle_for(plan, stored) if is_wanted else None)
        self.no_diagnosis = ""
        self._waiting: list[Ran] = []
        self._overflow: Doubt | None = None

    def see(self, ran: Ran) -> None:
        if ran.failure or not self._is_wanted:
            return
        self._opinion.consider(ran)
        self._waiting.append(ran)
        if ran.batch.samples:
            self._look_for_overflow()

    def conclude(self, result: Result) -> Result:
        if not result.passed:
            return result
        case = self._plan.case
        self._look_for_overflow()
        demands = Demands(fail_on=case.fail_on, allow=case.allow)
        if self._overflow:
            others = [notice for notice in result.warnings if notice.code != self._overflow.code]
            result = verdict(replace(result, warnings=[*others, self._overflow]), demands)
        if result.passed and (dissent := self._opinion.dissent()):
            self.no_diagnosis = NO_DIAGNOSIS
            return verdict(replace(result, failure=dissent.failure, message=dissent.headline), demands)
        return result

    def _look_for_overflow(self) -> None:
        for ran in self._waiting:
            self._overflow = self._overflow or self._probes.hidden_overflow(self._plan, ran, self._rules)
        self._waiting.clear()
