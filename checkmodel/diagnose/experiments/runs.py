"""All that a step may do: run candidates within the budget, and never the same one twice."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import math
import tempfile
import time
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from checkmodel.backends import choice, registry
from checkmodel.backends.api import Backend, Job
from checkmodel.backends.device import NumberFormat
from checkmodel.backends.traces import Snapshot, Trace
from checkmodel.checking.checker import evaluate, run_check
from checkmodel.checking.plan.plan import Plan
from checkmodel.checking.yardstick.rounding import Subject, measure
from checkmodel.diagnose.experiments import format_rules
from checkmodel.diagnose.experiments.candidates import Candidate
from checkmodel.diagnose.experiments.observations import Observation, signature_of
from checkmodel.diagnose.problem import as_of_run
from checkmodel.execution.cache import Cache
from checkmodel.execution.job import Request
from checkmodel.execution.runner import Outcome, Runner
from checkmodel.graph import walk
from checkmodel.graph.model import Model
from checkmodel.graph.names import named_copy
from checkmodel.graph.writing import WeightFile, write_outline
from checkmodel.system.cleanup import scratch_folder
from checkmodel.system.files import value_digest, write_text
from checkmodel.tensors.protos import pb
from checkmodel.tensors.tensor import Tensor, Values, typical_size, values_digest
from checkmodel.tolerance.allowances import Allowance
from checkmodel.tolerance.comparison import Rules, compare_outputs
from checkmodel.values.case import Case, Flags
from checkmodel.values.errors import UsageError
from checkmodel.values.results import Accelerator, Failure, Result


class OutOfTime(Exception):
    """The budget is spent."""


class Unanswered(Exception):
    """A backend failed when it was asked about a candidate, such as for its passes."""


class Experiments:
    def __init__(self, plan: Plan, runner: Runner, folder: Path, repeats: int = 1) -> None:
        """Each input set is run `repeats` times through one loaded build, and its last outputs count."""
        self._plan, self._folder, self.repeats = plan, folder, repeats
        self._runner, self._progress = runner.quiet(), runner.progress
        self._runner.deadline, self._timeout = time.monotonic() + plan.case.budget, plan.case.timeout
        self._weights = WeightFile(folder, "diagnosis.weights")
        self._cache = Cache(folder / "cache")  # candidates would crowd real builds out of the user's cache
        self._runs, self._activity = 0, ""
        self._names: set[str] = set()
        self._seen: dict[Hashable, Observation] = {}
        self._backends: dict[Hashable, Backend | None] = {}
        self._answers: dict[Hashable, Any] = {}
        self._allowances: dict[Hashable, dict[str, Allowance]] = {}
        self.device_format: NumberFormat | None = None  # once it is set, what ran on a device is judged by it
        self.expects_rounded = False  # whether the trusted side has such a device, so that everything is
        for model in {plan.model, plan.test_model}:
            for node in walk.all_nodes(model.outline) if model.outline is not None else ():
                self.learn_names((node.name, *node.input, *node.output))

    # Time and progress.

    @property
    def runs(self) -> int:
        return self._runs

    @property
    def budget(self) -> float:
        return self._plan.case.budget

    @property
    def is_half_spent(self) -> bool:
        return self._runner.deadline - time.monotonic() < self.budget / 2

    def has_time_for(self, seconds: float) -> bool:
        """With room to spare, since a changed build may be slower."""
        return self._runner.deadline - time.monotonic() > 2 * seconds

    def require_time(self) -> None:
        if time.monotonic() >= self._runner.deadline:
            raise OutOfTime

    def announce(self, activity: str) -> None:
        self._activity = activity
        self._progress("diagnosis", activity and f"{activity}, {self._runs} runs so far")

    @contextlib.contextmanager
    def calling_it_a_hang_after(self, seconds: float | None) -> Iterator[None]:
        before = self._timeout
        self._timeout = min(before, seconds or before)
        try:
            yield
        finally:
            self._timeout = before

    def allow_at_least(self, seconds: float) -> None:
        self._runner.deadline = max(self._runner.deadline, time.monotonic() + seconds)

    # Backends.

    def backend(self, name: str, flags: Flags, compiler: str | None = None) -> Backend | None:
        """None if it is not installed, or refuses these flags."""
        if (key := (name, flags, compiler)) not in self._backends:
            self._backends[key] = registry.create_if_usable(name, flags, compiler, self._plan.test_model)
        return self._backends[key]

    def variant(self, like: Backend, flags: Flags) -> Backend | None:
        return like if flags == like.given_flags else self.backend(like.name, flags, like.compiler)

    def suited_to(self, model: Model, backend: Backend) -> Backend:
        """Without flags that fix the whole model's shapes, if this is a part. It has them in its types instead."""
        if self._is_whole(model) or not backend.shape_information:
            return backend
        kept = backend.flags_in_dialect(backend.given_flags).words(lambda flag: not flag.fixes_shapes)
        return self.variant(backend, kept) or backend

    def warm_up_oracle(self) -> None:
        if self.backend(*choice.ORACLE):
            self._runner.processes.warm_up(choice.ORACLE_WORKER)

    # Files. All candidates share one file of weights.

    def adopt(self, model: Model) -> pb.ModelProto:
        """A copy to cut, in which every node has a name and comes after those that it reads."""
        proto = named_copy(model.proto)
        for graph in walk.graphs(proto.graph):
            walk.sort_nodes(graph)
        self._weights.adopt(proto, model)
        return proto

    def constant(self, name: str, value: Tensor) -> pb.TensorProto:
        return self._weights.add(name, value)

    def write(self, proto: pb.ModelProto, like: Model) -> Callable[[], Model]:
        @functools.cache
        def model() -> Model:
            name = hashlib.sha256(proto.SerializeToString()).hexdigest()[:16]
            return write_outline(proto, self._folder / f"{name}.onnx", like)

        return model

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._folder))

    def save_file(self, name: str, text: str) -> Path:
        write_text(path := self._folder / value_digest(text)[:16] / Path(name).name, text)
        return path

    # Running.

    def run(
        self,
        backend: Backend,
        model: Model,
        inputs: list[Values],
        timeout: float | None = None,
        resume: Snapshot | None = None,
    ) -> Outcome:
        request = replace(self._request(backend, model, inputs, timeout), resume=resume, timed_runs=self.repeats)
        self._runs += 1
        self.announce(self._activity)
        try:
            outcome = self._runner.run(request)
        except UsageError as error:  # flags that make no sense apart, or for this part
            return Outcome(failure=Failure("test", "compile", "error", str(error), unsupported=True))
        if outcome.failure and outcome.failure.symptom == "timeout":
            self.require_time()
        return as_of_run(outcome, self.repeats)

    def observe(self, candidate: Candidate, backend: Backend, resume: Snapshot | None = None) -> Observation:
        """What the suspect's form of the candidate does on this backend, or what that makes of some IR of it."""
        if (key := self._key(candidate, backend, resume and resume.digest)) not in self._seen:
            build = candidate.suspect
            self._seen[key] = self.judge(candidate, self.run(backend, build.model(), [build.inputs], resume=resume))
        return self._seen[key]

    def remember(self, candidate: Candidate, backend: Backend, outcome: Outcome) -> Observation:
        observation = self._seen[self._key(candidate, backend)] = self.judge(candidate, outcome)
        return observation

    def judge(self, candidate: Candidate, outcome: Outcome) -> Observation:
        if outcome.failure:
            return Observation(outcome.failure, self.signature(outcome.failure))
        outputs, expected = candidate.convert(outcome.outputs[0]), candidate.expected
        if explained := self._format_rules(candidate, outputs, outcome.accelerator):
            has_no_tolerance = candidate.rules.atol.has_auto and not candidate.rules.measured
            tight = compare_outputs(expected, outputs, explained)
            loose = tight if has_no_tolerance else compare_outputs(expected, outputs, candidate.rules)
        elif measured := self._measured_rules(candidate, outputs):
            loose = tight = compare_outputs(expected, outputs, measured)
        else:
            loose, tight = (compare_outputs(expected, outputs, rules) for rules in (candidate.rules, candidate.tight))
        shares = {
            result.name: (result.max_abs or math.inf) / (typical_size(expected.get(result.name)) or 1e-30)
            for result in loose + tight
            if not result.passed
        }
        is_idle = outcome.accelerator is not None and not outcome.accelerator.nodes_on
        # Outputs hold files open, so only those that a judgement may want are kept.
        return Observation(None, None, loose, tight, outputs if shares else {}, explained, shares, is_idle)

    def _measured_rules(self, candidate: Candidate, outputs: Values) -> Rules | None:
        """Under --atol auto each part gets a tolerance of its own, which is a better judge than any fixed share."""
        plan, rules = self._plan, candidate.rules
        if not rules.atol.has_auto or not plan.allowances or plan.narrow_format:
            return None
        if rules.measured:
            return rules
        if values_digest([outputs]) == values_digest([candidate.expected]):
            return None
        measured = self.measure(candidate, rules)
        return replace(rules, measured=measured) if measured.keys() >= candidate.expected.keys() else None

    def _format_rules(self, candidate: Candidate, outputs: Values, placed: Accelerator | None) -> Rules | None:
        narrow = self.device_format
        if narrow is None or not (self.expects_rounded or (placed and placed.nodes_on)):
            return None
        rules = format_rules.surely_explained(candidate, narrow)
        if all(result.passed for result in compare_outputs(candidate.expected, outputs, rules)):
            return rules
        measured = self.measure(candidate, rules, None if self.expects_rounded else placed)
        return format_rules.explained(candidate, narrow, measured)

    def measure(self, candidate: Candidate, rules: Rules, placed: Accelerator | None = None) -> dict[str, Allowance]:
        """How far rounding moves each output."""
        if (key := (candidate.key, placed and tuple(placed.nodes_on))) not in self._allowances:
            subject = Subject(candidate.trusted.model(), [candidate.trusted.inputs], [candidate.expected], rules)
            found = measure(self._plan, self._runner, subject, [placed] if placed else []).allowances
            self.require_time()
            self._allowances[key] = found[0] if found else {}
        return self._allowances[key]

    def placement(self, backend: Backend, model: Model) -> Accelerator | None:
        """By compiling, without a run."""
        return self._runner.describe(self._request(backend, model, [], None)).accelerator

    def ask(self, backend: Backend, model: Model, inputs: Values, question: Callable[[Backend, Job], Any]) -> Any:
        try:
            outcome = self._runner.ask(self._request(backend, model, [inputs], None), question)
        except UsageError as error:
            raise Unanswered(str(error)) from None
        self.require_time()
        if outcome.failure:
            raise Unanswered(outcome.failure.message.partition("\n")[0])
        return outcome.answer

    def passes_of(self, backend: Backend, candidate: Candidate) -> list[str]:
        return list(self._answer("passes", backend, candidate, lambda own, job: list(map(str, own.list_passes(job)))))

    def trace(self, backend: Backend, candidate: Candidate) -> Trace | None:
        def question(own: Backend, job: Job) -> Trace | None:
            found = own.trace(job, self.new_folder())
            return found and Trace([Snapshot(*snapshot) for snapshot in found.snapshots], found.failed_in)

        trace: Trace | None = self._answer("trace", backend, candidate, question)
        return trace

    def _answer(
        self, topic: str, backend: Backend, candidate: Candidate, question: Callable[[Backend, Job], Any]
    ) -> Any:
        if (key := self._key(candidate, backend, topic)) not in self._answers:
            self._answers[key] = self.ask(backend, candidate.suspect.model(), candidate.suspect.inputs, question)
        return self._answers[key]

    def check(self, case: Case) -> Result:
        """A whole check, uncached, in the time that is left."""
        with scratch_folder() as scratch:
            result = run_check(replace(case, no_cache=True), self._runner, scratch).result
        if result.failure and result.failure.symptom == "timeout":
            self.require_time()
        return result

    def passes(self, plan: Plan) -> bool:
        """Whether a changed form of the check passes on all its input sets, however many they are."""
        self.require_time()
        self._runs += 1
        quiet = replace(plan.case, save_ref=None, fail_on=())
        result = evaluate(replace(plan, case=quiet), self._runner).result
        if result.failure and result.failure.symptom == "timeout":
            self.require_time()
        return result.passed

    def learn_names(self, names: Iterable[str]) -> None:
        """Of nodes and values. Error messages are compared without them."""
        self._names.update(names)

    def signature(self, failure: Failure) -> tuple[str, ...]:
        return signature_of(failure, self._names)

    def _request(self, backend: Backend, model: Model, inputs: list[Values], timeout: float | None) -> Request:
        self.require_time()
        like = self._plan.request("test", inputs)
        return replace(
            like,
            backend=self.suited_to(model, backend),
            model=model,
            timeout=min(timeout or self._timeout, self._plan.case.timeout),
            caches=like.caches._replace(builds=like.caches.main if self._is_whole(model) else self._cache),
        )

    def _is_whole(self, model: Model) -> bool:
        return model is self._plan.model or model is self._plan.test_model

    @staticmethod
    def _key(candidate: Candidate, backend: Backend, detail: str | None = None) -> Hashable:
        return candidate.key, repr(backend.settings()), detail
