"""Running both sides on a plan's input sets, and adding their comparison to the totals."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence

from checkmodel.checking.loop import Ran, placements, run_sides
from checkmodel.checking.plan.plan import Plan
from checkmodel.checking.yardstick import beyond_rounding, rounding
from checkmodel.execution.runner import Outcome, Runner
from checkmodel.tensors.tensor import Values, as_float_type, tensors_in
from checkmodel.tolerance.comparison import Compared, compare_set
from checkmodel.tolerance.totals import Figures, Totals

_PICTURES = 3


def paired_outputs(plan: Plan, expected: Values, actual: Values) -> Values:
    """The test's outputs, under the reference's names and with --cast-io in its types."""
    if plan.model.outline is None or plan.test_model.outline is None:
        # An .mlir library's output names are not an ONNX model's, so there only positions can pair.
        actual = dict(zip([*expected, *list(actual)[len(expected) :]], actual.values(), strict=False))
    is_alike = plan.test_model is plan.model and plan.sides.reference is not None
    if not plan.case.cast_io or is_alike:
        return actual
    # A type that the test model does not declare is a compiler's fault, and stays.
    declared = {port.name: port.element_type for port in plan.test_signature.outputs}
    return actual | {
        name: as_float_type(actual[name], wanted.dtype.code)
        for name in expected.keys() & actual.keys()
        if all(declared.get(name) in (None, own.dtype.code) for own in tensors_in(actual[name]))
        if (wanted := next(tensors_in(expected[name]), None))
    }


def compare_trials(plan: Plan, reference: Sequence[Values], test: Sequence[Values]) -> Iterator[list[Compared]]:
    for trial, (expected, actual) in enumerate(zip(reference, test, strict=True)):
        yield compare_set(expected, paired_outputs(plan, expected, actual), plan.rules_for(trial), trial)


def figures_of(plan: Plan, compared: Sequence[list[Compared]]) -> Figures:
    totals = Totals(plan.rules)
    for outputs in compared:
        totals.add(outputs)
    return totals.figures()


def run_and_compare(plan: Plan, runner: Runner, totals: Totals, pictures: bool, first_trial: int = 0) -> Ran:
    """`first_trial` is the place of the plan's sets in their data set."""
    ran = run_sides(plan, runner)
    plan, reference, test = ran[:3]
    if reference.failure or test.failure:
        return ran
    runner.progress("outputs", "compare")
    results = []
    for trial, outputs in enumerate(_compare_runs(plan, reference, test, totals if pictures else None)):
        results += [compared.result for compared in outputs]
        if plan.feed.names:
            outputs = [own.renamed(trial=first_trial + trial, sample=plan.feed.names[trial]) for own in outputs]
        totals.add(outputs)
    by_elements = [result for result in results if not result.by_measures]
    warnings = list(beyond_rounding.unmeasured_warnings(by_elements, ran.measurement))
    if not first_trial and all(result.passed for result in by_elements):
        sides = zip(reference.outputs, test.outputs, strict=True)
        pairs = [(ours, paired_outputs(plan, ours, theirs)) for ours, theirs in sides]
        measure = functools.partial(rounding.measure, plan, runner, placed=placements(reference, test), only_quick=True)
        warnings += beyond_rounding.beyond_rounding(plan, by_elements, pairs, measure)
    runner.progress("outputs", "")
    return ran._replace(warnings=warnings)


def _compare_runs(plan: Plan, reference: Outcome, test: Outcome, drawn_for: Totals | None) -> Iterator[list[Compared]]:
    """Each later run of one side is compared with the first of the other. An output shows the first run that fails.

    A failure gets a picture if it is the worst that `drawn_for` has seen.
    """
    later = defaultdict(list)
    for trial, run, outputs in test.later:
        later[trial].append((run, reference.outputs[trial], outputs))
    for trial, run, outputs in reference.later:
        later[trial].append((run, outputs, test.outputs[trial]))
    for trial, first in enumerate(zip(reference.outputs, test.outputs, strict=True)):
        found: dict[str, Compared] = {}
        for run, expected, actual in sorted([(0, *first), *later[trial]], key=lambda entry: entry[0]):
            compare = functools.partial(
                compare_set, expected, paired_outputs(plan, expected, actual), plan.rules_for(trial), trial
            )
            results = compare() if trial or plan.feed.names or not drawn_for else compare(_PICTURES)
            if drawn_for and (trial or plan.feed.names) and any(map(drawn_for.is_worst_failure, results)):
                results = compare(_PICTURES)
            for compared in results:
                known = found.setdefault(compared.result.name, compared)
                if known.is_sound and compared.badness[:2] > known.badness[:2]:
                    found[compared.result.name] = compared.renamed(run=run)
        yield list(found.values())
