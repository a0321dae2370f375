"""What release 0.2 would have counted as wrong, so that the failures which it recorded can be recognised."""

from __future__ import annotations

from dataclasses import replace

from checkmodel.checking.loop import Evidence
from checkmodel.checking.sides.side import Side
from checkmodel.execution.requests import as_of_run
from checkmodel.tolerance.comparison import compare_set
from checkmodel.tolerance.rules import Rules
from checkmodel.values.case import AUTO, PerOutput
from checkmodel.values.results import OutputResult, Result

_RTOL, _ATOL = 0.05, 0.01


def with_loose_counts(evidence: Evidence, test: Side) -> Result:
    """Of a data set, only the last batch is still at hand."""
    result, ran, rules = evidence.result, evidence.ran, evidence.yardstick.rules

    def counted(output: OutputResult) -> OutputResult:
        at = output.trial - ran.batch.start
        if output.reason != "values" or output.rule == "given" or output.exact or at < 0 or output.step is not None:
            return output
        ours, theirs = (as_of_run(side, output.run).outputs[at] for side in (ran.reference, ran.test))
        # Outputs whose order is open are aligned together.
        names = {output.name}.union(*(order.names for order in rules.orders if output.name in order.names))
        sides = [{name: side[name] for name in names & side.keys()} for side in (ours, test.paired(ours, theirs))]
        loose = _loose_rules(rules, output, result.thorough)
        found = next(own.result for own in compare_set(sides[0], sides[1], loose) if own.result.name == output.name)
        return replace(output, loosely_mismatched=found.mismatched)

    return replace(result, outputs=list(map(counted, result.outputs)))


def _loose_rules(rules: Rules, output: OutputResult, is_thorough: bool) -> Rules:
    """Where 0.2 measured, it took one number for the whole output."""
    rtol, atol = rules.halves(output.name)
    if rules.atol.of(output.name) == AUTO or (is_thorough and rtol is None and atol is None):
        rtol, atol = rtol or 0.0, output.rounding or 0.0
    halves = PerOutput(_RTOL if rtol is None else rtol), PerOutput(_ATOL if atol is None else atol)
    return Rules(*halves, orders=rules.orders, softmax_axis=rules.softmax_axis)
