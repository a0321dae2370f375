"""A fault that both sides share, by the word of an evaluator that shares no code with them."""

from __future__ import annotations

import time
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from checkmodel.backends import choice, registry
from checkmodel.backends.api import Backend
from checkmodel.checking.audits.hearsay import may_testify
from checkmodel.checking.evaluators import evaluate
from checkmodel.checking.loop import replay, run_check
from checkmodel.checking.plan.plan import Plan
from checkmodel.checking.sides.stored import ReplayedSide
from checkmodel.checking.sources.source import GivenSource
from checkmodel.checking.trials import Ran, Trial, byte_count
from checkmodel.checking.yardstick.yardstick import Yardstick
from checkmodel.execution.builds import tensor_shapes
from checkmodel.execution.requests import Outcome
from checkmodel.graph import walk
from checkmodel.graph.model import Model
from checkmodel.graph.read.usage import Usage
from checkmodel.graph.read.value_types import Types
from checkmodel.graph.read.work import work_of
from checkmodel.graph.rewrite.inline import flattened
from checkmodel.graph.signature import pin_inputs
from checkmodel.graph.writing import write_copy
from checkmodel.system.cleanup import scratch_folder
from checkmodel.tensors.protos import pb
from checkmodel.tensors.tensor import Tensor, Value, Values, describe
from checkmodel.tolerance.rules import Rules
from checkmodel.tolerance.usual import Usual, usual_rules
from checkmodel.values.results import Failure, OutputResult, Result, SideSummary
from checkmodel.values.text import listing

SIDES_AGREE = (
    f"the sides agree, so no flag is at fault. With --ref-backend {choice.ORACLE.backend} and no -r, "
    "a diagnosis finds the node"
)
_MOST_NODES, _MOST_SETS, _MOST_BYTES = 300, 16, 2**24
_WORK_FOR_ONE_SET, _WORK_FOR_ALL = 10**9, 10**8
_SECONDS = 20  # a count cannot tell how often a loop goes round


class Dissent(NamedTuple):
    headline: str
    failure: Failure


class _Question(NamedTuple):
    place: int  # among the check's trials
    trial: Trial
    answer: Outcome  # the reference's, to this trial alone
    is_sample: bool


class ThirdOpinion:
    """It is asked about the reference model, on the first sets that it can afford."""

    def __init__(self, plan: Plan, rules: Rules, stored: SideSummary | None) -> None:
        """A saved reference counts as the side that made it, which `stored` names."""
        self._plan, self._rules = replace(plan, runner=plan.runner.quiet()), rules
        self._makers = {backend.name for backend in plan.backends.by_role().values()}
        self._makers |= {stored.backend} if stored else set()
        is_exempt = plan.case.golden is not None or self._makers & {"golden", choice.ORACLE.backend}
        is_asked = not is_exempt and _is_small(plan.model)
        self._oracle = registry.create_if_usable(*choice.ORACLE, None, plan.model) if is_asked else None
        self._questions: list[_Question] = []
        if self._oracle and not plan.case.is_timed:  # whose times its imports would disturb
            plan.runner.processes.warm_up(choice.ORACLE_WORKER)

    def consider(self, ran: Ran) -> None:
        batch, room = ran.batch, _MOST_SETS - len(self._questions) if self._oracle else 0
        for at, trial in enumerate(batch.trials[:room]):
            answer = Outcome([ran.reference.outputs[at]], accelerator=ran.reference.accelerator)
            self._questions.append(_Question(batch.start + at, trial, answer, bool(batch.samples)))

    def dissent(self) -> Dissent | None:
        if not (self._oracle and (questions := self._affordable())):
            return None
        said = self._ask(self._oracle, self._plan.model, [question.trial.inputs for question in questions])
        for question, outputs in zip(questions, said, strict=True):
            if disputed := self._disputed(self._oracle, question, outputs):
                return _dissent(question, disputed, outputs)
        return None

    def _ask(self, backend: Backend, model: Model, sets: list[Values]) -> list[Values]:
        """A set that it cannot run, or not in time, has no outputs."""
        runner = self._plan.runner.quiet()
        runner.deadline = min(runner.deadline, time.monotonic() + _SECONDS)
        return evaluate(replace(self._plan, runner=runner), backend, model, sets).outputs or [{} for _ in sets]

    def _affordable(self) -> list[_Question]:
        chosen: list[_Question] = []
        usage, spent, works = Usage(self._plan.model, {}), 0, {}
        for question in self._questions:
            shapes = tensor_shapes(question.trial.inputs)
            if (key := repr(shapes)) not in works:
                works[key] = work_of(usage, shapes, choice.oracle_slowness)
            size = byte_count(question.trial.inputs) + byte_count(question.answer.outputs[0])
            if size <= _MOST_BYTES and spent + works[key] <= (_WORK_FOR_ALL if chosen else _WORK_FOR_ONE_SET):
                chosen.append(question)
                spent += works[key]
        return chosen

    def _typed(self, inputs: Values) -> tuple[pb.ModelProto, Types]:
        flat = flattened(self._plan.model.proto)
        walk.sort_nodes(flat.graph)
        pin_inputs(flat.graph, tensor_shapes(inputs))
        return flat, Types(flat)

    def _disputed(self, oracle: Backend, question: _Question, said: Values) -> list[OutputResult]:
        """Where a runtime that has no part in the check agrees with the sides, the oracle is likelier to be wrong."""
        if not (suspects := self._beyond_the_usual(said, question)):
            return []
        inputs, witnessed = question.trial.inputs, self._ask_a_witness(question)
        flat, types = self._typed(inputs)
        values = self._all_values(oracle, flat, inputs)
        suspects = may_testify(suspects, flat, types, values, question.answer.outputs[0], witnessed)
        if not (suspects := self._beyond_all_excuse(suspects, said, question)):
            return []
        seconded = self._beyond_all_excuse(self._beyond_the_usual(witnessed, question), witnessed, question)
        overruled = witnessed.keys() - {output.name for output in seconded}
        return [output for output in suspects if output.name not in overruled]

    def _ask_a_witness(self, question: _Question) -> Values:
        model, witness = self._plan.model, choice.QUICK_EVALUATOR
        if witness.backend in self._makers or not (backend := registry.create_if_usable(*witness, None, model)):
            return {}
        return self._ask(backend, model, [question.trial.inputs])[0]

    def _beyond_all_excuse(self, suspects: list[OutputResult], said: Values, question: _Question) -> list[OutputResult]:
        """Those that differ beyond what the user allows, and beyond measured rounding."""
        rules = self._rules
        measured = replace(rules.by_rounding_alone(), required=())
        for own in (rules, measured) if rules.has_tolerance or rules.required else (measured,):
            if suspects:
                sides = ReplayedSide("reference", Outcome([said])), ReplayedSide("test", question.answer)
                result = run_check(GivenSource([question.trial]), *sides, Yardstick(own, self._plan)).result
                suspects = _wrong(result, [output.name for output in suspects])
        return suspects

    def _beyond_the_usual(self, said: Values, question: _Question) -> list[OutputResult]:
        if all(_is_plainly_close(value, question.answer.outputs[0].get(name)) for name, value in said.items()):
            return []
        usual = usual_rules({name: Usual.of(value) for name, value in said.items()}, self._rules.orders)
        return _wrong(replay(Outcome([said]), question.answer, usual), self._rules.judged(said).keys())

    def _all_values(self, oracle: Backend, flat: pb.ModelProto, inputs: Values) -> Values:
        """Those of the main graph, as the oracle has them."""
        exposed, model = walk.copy_of(flat), self._plan.model
        del exposed.graph.output[:]
        names = (name for node in flat.graph.node for name in node.output if name)
        exposed.graph.output.extend(pb.ValueInfoProto(name=name) for name in names)
        with scratch_folder() as folder:
            computed = self._ask(oracle, write_copy(exposed, model, folder / "exposed.onnx"), [inputs])[0]
        constants = {name: model.read(tensor) for name, tensor in walk.constant_tensors(flat.graph).items()}
        return constants | inputs | computed


def _is_small(model: Model) -> bool:
    if model.outline is None or sum(file.stat().st_size for file in model.files) > choice.LARGEST_FOR_THE_ORACLE:
        return False
    return sum(1 for _ in walk.all_nodes(model.outline)) <= _MOST_NODES


def _is_plainly_close(said: Value, given: Value) -> bool:
    """As most are, and this takes a fraction of a comparison's time."""
    if not (isinstance(said, Tensor) and isinstance(given, Tensor) and said.shape == given.shape):
        return False
    ours, theirs = said.numbers(), given.numbers()
    if np.array_equal(ours, theirs):
        return True
    with np.errstate(all="ignore"):
        is_inexact = said.dtype.inexact and given.dtype.inexact
        return is_inexact and bool(np.abs(ours - theirs).max() <= Usual.of(said).seldom_rounding)


def _wrong(result: Result, names: Collection[str]) -> list[OutputResult]:
    """The oracle is careless with types, so those are no matter of dispute."""
    missed = {measure.output for measure in result.measures if not measure.passed}
    outputs = (output for output in result.outputs if output.name in names)
    return [output for output in outputs if output.reason in ("values", "shape") or output.name in missed]


def _dissent(question: _Question, outputs: list[OutputResult], said: Values) -> Dissent:
    oracle, names = choice.ORACLE_TITLE, listing((output.name for output in outputs), 3)
    where = f"the {'sample' if question.is_sample else 'input set'} {question.trial.name!r}"
    lines = [f"both sides agree with each other, and {oracle} disagrees with them on {names}"]
    for output in outputs[:3]:
        if output.reason == "shape" or not output.worst:
            ours, theirs = (describe(values[output.name]) for values in (question.answer.outputs[0], said))
            other = "other contents" if ours == theirs else theirs
            lines.append(f"{output.name}: the sides give {ours}, and {oracle} gives {other}")
        else:
            worst = output.worst[0]
            lines.append(
                f"{output.name}: {output.mismatched:,} of {output.total:,} elements differ. "
                f"At {worst.index} the sides give {worst.test}, and {oracle} gives {worst.reference}"
            )
    sample = question.trial.name if question.is_sample else None
    failure = Failure("reference", "run", "error", "\n".join(lines), trial=question.place, sample=sample)
    return Dissent(f"{lines[0]}, in {where}", failure)
