"""The test data beside a folder's own model runs after the drawn sets, and the reference has to agree with it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from checkmodel.checking.loop import run_check
from checkmodel.checking.plan.plan import Plan
from checkmodel.checking.sides.side import Side
from checkmodel.checking.sides.stored import ReplayedSide
from checkmodel.checking.sources.first_set import given_start
from checkmodel.checking.sources.generated import GeneratedSource
from checkmodel.checking.sources.samples import in_one_file
from checkmodel.checking.sources.source import GivenSource, Source, describe_inputs
from checkmodel.checking.sources.stored import StoredTrials
from checkmodel.checking.trials import Batch, Ran, Trial, shapes_of
from checkmodel.checking.yardstick.yardstick import Yardstick, rules_of
from checkmodel.execution.requests import Outcome
from checkmodel.inputs.stored_data import open_data
from checkmodel.tensors import layout
from checkmodel.tensors.tensor import Values
from checkmodel.values.case import ONNX_ATOL, ONNX_RTOL, PerOutput
from checkmodel.values.errors import UsageError
from checkmodel.values.results import Doubt, Failure, InputSet, Notice, OutputResult
from checkmodel.values.text import count, listing

FROM_TEST_DATA = "the folder's test data"


def drawn_source(plan: Plan) -> Source:
    """For a case that gives no inputs."""
    case, drawn = plan.case, GeneratedSource(plan)
    if not isinstance(case.model, Path) or case.golden is not None:
        return drawn
    if case.trials != 1 and (sets := layout.own_data_sets(case.model)):
        trials, warnings = _read(plan, sets)
        drawn.warnings += warnings
        return _WithTestData(plan, drawn, sets[0].parent, trials) if trials else drawn
    if layout.has_test_data(plan.model.origin.parent):
        message = f"the test data beside {case.model} is not used; --golden checks against it"
        drawn.warnings.append(Notice("unread-files", message))
    return drawn


def fits_the_hints(plan: Plan, trial: Trial) -> bool:
    """Those of --shape-info, and the shapes that a side's flags fix."""
    sizing, shapes = given_start(plan, trial).guess.sizing, shapes_of(trial.inputs)
    if not (sizing.hints.by_input or sizing.hints.by_symbol or sizing.hints.ranges):
        return True
    return all(sizing.shapes[port.name] == shapes[port.name] for port in sizing.ports if not port.containers)


def _read(plan: Plan, sets: Sequence[Path]) -> tuple[list[Trial], list[Notice]]:
    """A set that is damaged or of another model leaves the others to run, and a doubt."""
    names, faults, unfit, warnings = list[str](), list[str](), list[str](), list[Notice]()

    def usable(path: Path) -> Sequence[Values]:
        try:
            stored = StoredTrials(open_data(path, plan.signature), plan, "output")
            trial, outputs = Trial(path.name, stored.inputs(0)), stored.outputs(0, may_be_none=True)
            if unknown := outputs.keys() - {port.name for port in plan.signature.outputs}:
                raise UsageError(f"{path} has the output {min(unknown)!r}, which the model does not")
        except UsageError as error:
            faults.append(str(error))
            return ()
        warnings.extend(stored.warnings)
        is_fit = fits_the_hints(plan, trial)
        (names if is_fit else unfit).append(path.name)
        return (trial.inputs, outputs) if is_fit else ()

    values = in_one_file(own for path in sets for own in usable(path))
    if faults:
        warnings.append(Doubt("unread-files", f"{count(len(faults), 'set')} of test data could not run: {faults[0]}"))
    if unfit:
        warnings.append(Notice("unread-files", f"test data of other shapes than were asked for: {listing(unfit)}"))
    read = zip(names, values[::2], values[1::2], strict=True)
    return [Trial(name, inputs, {"reference": outputs}) for name, inputs, outputs in read], warnings


class _WithTestData(Source):
    def __init__(self, plan: Plan, drawn: GeneratedSource, folder: Path, trials: list[Trial]) -> None:
        super().__init__(drawn.first)
        self._plan, self._drawn, self._folder, self._trials = plan, drawn, folder, trials
        self._stated = layout.tolerances_for(folder)
        drawn.warnings += self._stated.warnings
        self.is_thorough, self.tries_inputs = drawn.is_thorough, drawn.tries_inputs

    def next_batch(self, reference: Side) -> Batch | None:
        drawn = self._drawn
        if (batch := drawn.next_batch(reference)) is None:
            return None
        self.first, self.origins = drawn.first, drawn.origins
        self.reached, self.not_reached = drawn.reached, drawn.not_reached
        self.warnings = drawn.warnings
        self.input_sets = [
            *(drawn.input_sets or [InputSet("", "drawn", drawn.describe_inputs(), drawn.first.name)]),
            *map(self._described, self._trials),
        ]
        return Batch([*(trial for trial in batch.trials if trial.is_drawn), *self._trials])

    def _described(self, trial: Trial) -> InputSet:
        sizes = str(given_start(self._plan, trial).guess.sizing)
        return InputSet(sizes, FROM_TEST_DATA, describe_inputs(trial.inputs, {}), trial.name)

    def review(self, ran: Ran) -> Ran:
        ran, plan = self._drawn.review(ran), self._plan
        self.no_diagnosis = self._drawn.no_diagnosis
        is_random = plan.random_nodes or plan.draws_seeded_numbers  # whoever made the data drew other numbers
        if ran.reference.failure or is_random or not (wrong := self._contradictions(ran)):
            return ran
        self.no_diagnosis = (
            f"the reference contradicts the test data, so nothing was diagnosed; --golden {self._folder} with "
            "the reference's flags as the test side's looks for the cause"
        )
        failure = Failure("reference", "run", "error", self._message(ran, wrong), trial=wrong[0].trial)
        return ran._replace(reference=replace(ran.reference, failure=failure))

    def _contradictions(self, ran: Ran) -> list[OutputResult]:
        """The stored outputs stand where a test side's would, so that they have no say in the rounding."""
        places = [at for at, trial in enumerate(ran.batch.trials) if trial.stored.get("reference")]
        if not places:
            return []
        computed = [ran.reference.outputs[at] for at in places]
        stored = [own | ran.batch.trials[at].stored["reference"] for at, own in zip(places, computed, strict=True)]
        trials = [replace(ran.batch.trials[at], is_added=not self._stated.by_option) for at in places]
        ours = ReplayedSide("reference", Outcome(computed, accelerator=ran.reference.accelerator))
        result = run_check(GivenSource(trials), ours, ReplayedSide("test", Outcome(stored)), self._yardstick()).result
        return [replace(output, trial=places[output.trial]) for output in result.outputs if not output.passed]

    def _yardstick(self) -> Yardstick:
        """Neither the test side nor what the user allows it has any part in this."""
        plan, reference = self._plan, self._plan.backends.reference
        assert reference
        case = replace(plan.case, rtol=PerOutput(), atol=PerOutput(), require=(), thorough=False, trials=None)
        alone = replace(plan.with_test_backend(reference), test_model=plan.model, case=case)
        stated = self._stated.by_option or {"rtol": PerOutput(ONNX_RTOL), "atol": PerOutput(ONNX_ATOL)}
        return Yardstick(rules_of(alone, stated, is_thorough=False), alone)

    def _message(self, ran: Ran, wrong: list[OutputResult]) -> str:
        first, others = wrong[0], {output.trial for output in wrong[1:]} - {wrong[0].trial}
        if first.reason != "values":
            how = (first.detail or "").replace("the test has", "the test data has")
        else:
            by = "NaN or infinity" if first.max_abs is None else f"up to {first.max_abs:.3g}"
            rule = "" if first.exact else f" (rtol {first.rtol:g}, atol {first.atol:g})"
            how = f"{first.mismatched:,} of {count(first.total, 'element')} differ, by {by}{rule}"
        place = self._folder / ran.batch.trials[first.trial].name
        more = f"; it also contradicts {count(len(others), 'other set')}" if others else ""
        return f"its output {first.name} contradicts the test data in {place}: {how}{more}"
