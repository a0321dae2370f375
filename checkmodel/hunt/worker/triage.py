"""From an alarm to a suspect: the cheap steps that come before a diagnosis, the cheapest first."""

from __future__ import annotations

import contextlib
from collections.abc import Collection
from dataclasses import replace

from checkmodel.backends import choice
from checkmodel.checking.checker import Checked, check_case
from checkmodel.checking.evaluators import first_line
from checkmodel.diagnose.experiments.budget import Budget
from checkmodel.diagnose.experiments.observations import as_large_as, same_failure_as
from checkmodel.diagnose.experiments.questions import Unanswered
from checkmodel.diagnose.experiments.runs import Experiments
from checkmodel.diagnose.findings import whole_failure
from checkmodel.diagnose.kinds.quantisation import is_quantisation_loss
from checkmodel.diagnose.passes.cures import CureSearch
from checkmodel.diagnose.problem import problem_of
from checkmodel.graph import walk
from checkmodel.hunt.generator.building import Built, types_in
from checkmodel.hunt.generator.drafts import POSITIVE, Draft
from checkmodel.hunt.generator.mutators.nodes import keep_only
from checkmodel.hunt.generator.validity import Invalid, require_valid
from checkmodel.hunt.worker.screening import Screen, Screened
from checkmodel.system.cleanup import scratch_folder
from checkmodel.tensors.tensor import Tensor, Values, to_python
from checkmodel.values.case import AUTO, Case, PerOutput

_SMALLER = 10  # an error that shrinks by more than this is another one
_WITNESS_SLACK = 10  # a witness rounds in its own way

INVALID = "the model is invalid, or ONNX leaves its result open"
NO_WITNESS = "no independent evaluation runs the model"
DISPUTED = "the independent evaluation agrees with neither side"
ROUNDING = "rounding explains it"
UNSTEADY = "a check of the same model did not repeat it"


class Dismissed(Exception):
    """`is_open` means that nothing explains the alarm, so that it may still be a bug."""

    def __init__(self, cause: str, detail: str = "", is_open: bool = False) -> None:
        self.cause, self.detail, self.is_open = cause, detail, is_open


def repeats(screen: Screen, draft: Draft, operators: Collection[str]) -> bool:
    """Whether its nodes of these operators are wrong without the rest. That takes one compile, and a diagnosis 20."""
    with contextlib.suppress(Invalid):
        part = replace(draft, edits=(*draft.edits, keep_only(operators, types_in(draft.build().flat))))
        return (seen := screen.one(part)).ending == "alarm" and not seen.failure
    return False


def least_case(screen: Screen, alarm: Screened) -> Screened:
    """The alarm without the edits that it can do without, once an independent evaluation has backed a side."""
    alarm = _without_needless_edits(screen, alarm)
    try:
        _hear_a_witness(screen, alarm)
    except Invalid as error:
        other = alarm.draft.style != POSITIVE and _like(screen, alarm, replace(alarm.draft, style=POSITIVE))
        if not other:
            raise Dismissed(INVALID, str(error)) from None
        return least_case(screen, other)
    return alarm


def _without_needless_edits(screen: Screen, alarm: Screened) -> Screened:
    """An edit may be needed only to offset another, so each success starts the search again."""
    for position in reversed(range(len(alarm.draft.edits))):
        if fewer := _like(screen, alarm, alarm.draft.without(position)):
            return _without_needless_edits(screen, fewer)
    return alarm


def _like(screen: Screen, alarm: Screened, draft: Draft) -> Screened | None:
    """The draft's own alarm, if that is of the same sort."""
    with contextlib.suppress(Invalid):
        other = screen.one(draft)
        is_alike = (bool(other.failure), bool(other.memory)) == (bool(alarm.failure), bool(alarm.memory))
        if other.ending == "alarm" and is_alike:
            return other if other.error >= alarm.error / _SMALLER else None
    return None


def _hear_a_witness(screen: Screen, alarm: Screened) -> None:
    """It shows every value on the way, so it also shows what ONNX leaves undefined. That raises Invalid."""
    values = _evaluate(screen, alarm.built)
    tensors = {name: value for name, value in values.items() if isinstance(value, Tensor)}
    require_valid(alarm.built.flat, {}, alarm.built.sources | tensors)
    said = {name: values.get(name) for name in alarm.expected}
    sides = [alarm.expected] if alarm.failure else [alarm.expected, alarm.actual]
    if all(screen.differ(alarm.built, side, said, _WITNESS_SLACK) for side in sides):
        raise Dismissed(DISPUTED)


def _evaluate(screen: Screen, built: Built) -> Values:
    """On the first backend that is neither side's and has the operators. If that rejects the model, so be it."""
    exposed, types = walk.copy_of(built.flat), types_in(built.flat)
    del exposed.graph.output[:], exposed.graph.value_info[:]
    for name, kind in types.items():
        exposed.graph.output.add(name=name, type=kind)
    for node in choice.misread_by_the_oracle(exposed):  # it may be right about the last axis, if that is spelt -1
        rank = len(types[node.output[0]].tensor_type.shape.dim) if node.output[0] in types else 0
        for axis in (entry for entry in node.attribute if entry.name == "axis" and entry.i == rank - 1):
            axis.i = -1
    is_misread = choice.oracle_misreads(exposed)
    # The oracle is independent of the test side even where it is the reference.
    taken = {screen.test.name, *({screen.reference.name} - {choice.ORACLE.backend})}
    taken |= {choice.ORACLE.backend} if is_misread else set()
    compilers = choice.TIE_BREAKERS if screen.is_slow else ()  # each takes as long as hundreds of quick models
    failure = None
    for witness in (choice.ORACLE, choice.QUICK_EVALUATOR, *compilers):
        if witness.backend not in taken and (backend := screen.backend(witness)):
            outcome = screen.run(backend, exposed, {})
            if (failure := outcome.failure) is None:
                return outcome.outputs[0]
            if not failure.unsupported:
                break
    if failure is None:
        raise Dismissed(NO_WITNESS, is_open=not is_misread)
    raise Dismissed(NO_WITNESS, first_line(failure.message), is_open=failure.symptom != "error")


def check_of(screen: Screen, alarm: Screened) -> Case:
    inputs = {name: to_python(value) for name, value in alarm.built.inputs.items()}
    case = replace(screen.setup.case, model=alarm.built.proto, inputs=inputs or None, atol=PerOutput(AUTO))
    return replace(case, check_memory=screen.is_guarded and bool(alarm.memory))


def require_failure(checked: Checked) -> None:
    result = checked.result
    if result.status in ("mismatch", "test-failed") and not (result.failure and result.failure.unsupported):
        return
    if result.failure and result.failure.memory:  # the reference has it too
        return
    if any(output.max_abs or output.excused for output in result.outputs):
        raise Dismissed(ROUNDING)
    raise Dismissed(UNSTEADY, result.failure.message if result.failure else "", is_open=True)


def quick_blame(screen: Screen, alarm: Screened) -> tuple[list[str], bool]:
    """Passes whose absence cures it, and whether it is loss by design. A check's measured tolerance comes first."""
    with scratch_folder() as scratch:
        checked = check_case(check_of(screen, alarm), screen.runner, scratch)
        require_failure(checked)
        assert checked.plan and checked.evidence
        problem = problem_of(checked.plan, checked.evidence, swapped=False)
        experiments = Experiments(problem, Budget(screen.runner, checked.plan.case.budget), scratch / "blame")
        seen, cures = whole_failure(experiments, problem).observation, []
        fails = same_failure_as(seen) if seen.failure else as_large_as(seen, same_failure_as(seen))
        with contextlib.suppress(Unanswered):
            cures = CureSearch(experiments, problem.whole, problem.suspect, fails).find(most=1)
        is_loss = not seen.failure and is_quantisation_loss(experiments, problem.whole, seen)
    return next(iter(cures), []), is_loss
