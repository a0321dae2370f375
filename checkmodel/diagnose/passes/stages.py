"""The first pass after which the compiler's IR is wrong, or the one in which the compiler failed.

IR is judged by running it: as a model on another backend while it is still ONNX, and after that by having a build
that is right on this candidate finish it, or by the backend's interpreter.
"""

from __future__ import annotations

import functools
import shlex
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from checkmodel.backends import choice, registry
from checkmodel.backends.api import Backend
from checkmodel.backends.traces import Snapshot, Trace
from checkmodel.diagnose.experiments.questions import trace_of
from checkmodel.diagnose.experiments.runs import Experiments
from checkmodel.diagnose.findings import Finding, GuiltyPass
from checkmodel.diagnose.passes.cures import without
from checkmodel.diagnose.passes.interpreted import Interpreted, is_the_builds_fault
from checkmodel.diagnose.problem import Problem
from checkmodel.graph.signature import dims_of
from checkmodel.tensors.protos import pb
from checkmodel.tensors.tensor import Tensor, Value
from checkmodel.values.ports import Dim
from checkmodel.values.text import listing

_IsWrong = Callable[[Snapshot], bool | None]  # None if it cannot tell


class _Sound(NamedTuple):
    backend: Backend
    title: str
    is_close: bool  # whether it is the guilty build but for one thing, so that a difference in their IR means something


def _expose_annotated_values(graph: pb.GraphProto) -> dict[str, Sequence[Dim]]:
    """Makes outputs of them, without the shapes that they were said to have. Returns those."""
    shapes = {info.name: dims for info in graph.value_info if (dims := dims_of(info.type)) is not None}
    del graph.value_info[:]
    known = {info.name for info in graph.output}
    graph.output.extend(pb.ValueInfoProto(name=name) for name in shapes if name not in known)
    return dict(shapes)


def _may_have(value: Value, dims: Sequence[Dim]) -> bool:
    if not isinstance(value, Tensor):
        return True
    sizes = zip(dims, value.shape, strict=False)
    return len(dims) == len(value.shape) and all(not isinstance(said, int) or said == size for said, size in sizes)


class StageSearch:
    def __init__(self, experiments: Experiments, problem: Problem, finding: Finding, trace: Trace) -> None:
        assert finding.fails
        self._experiments, self._problem, self._finding, self._fails = experiments, problem, finding, finding.fails
        self._snapshots, self._failed_in = trace
        self._interpreted = Interpreted(experiments, finding, self._fails)
        self._digests = functools.cache(self._trace_digests)
        self._right, self._wrong = -1, len(trace.snapshots)  # the last that is known to be right; the first, wrong

    def find(self) -> GuiltyPass:
        failure = self._finding.observation.failure
        if failure and failure.stage == "compile":
            return self._failing_pass(is_refusal=failure.symptom == "error")
        self._experiments.budget.announce("judging the IR after each pass")
        self._narrow(self._evaluated)
        if self._is_settled:
            return self._settled(f"run on {choice.QUICK_EVALUATOR.backend}")
        sound = next(self._sound_builds(), None)
        if sound:
            self._narrow(lambda snapshot: self._finished(sound.backend, snapshot))
            if self._is_settled:
                return self._settled(f"finished by {sound.title}")
        self._narrow(self._interpreted.is_wrong, is_likely_first=True)
        misuse, is_stray = self._interpreted.misuses.get(self._first_wrong, ("", False))
        if self._is_settled:
            found = self._settled(f"interpreted: it then {misuse}" if misuse else "interpreted")
        else:
            found = (sound and self._first_difference(sound)) or GuiltyPass(None, self._what_is_known())
        return found._replace(stray=misuse if is_stray else "")

    def _failing_pass(self, is_refusal: bool) -> GuiltyPass:
        snapshots, running, backend = self._snapshots, self._failed_in, self._finding.guilt.backend
        if running is None:
            return GuiltyPass(None, "the compiler does not fail inside a pass")
        with registry.calling(type(backend)):
            left = backend.left_unlowered(Trace(snapshots, running)) if is_refusal else None
        if left is None:
            return GuiltyPass(running, f"the compiler fails while {running} runs", snapshots[-1] if snapshots else None)
        after, operation = left
        at = snapshots.index(after)
        evidence = f"{after.after} leaves {operation} in the IR, and the compiler stops later, in {running}"
        return GuiltyPass(after.after, evidence, snapshots[at - 1] if at else None, after)

    def acts_in(self, cure: list[str], guilty: GuiltyPass) -> bool:
        """Whether the cure still works on the guilty pass's input. If not, it only keeps the fault out of reach."""
        cured = without(self._experiments, self._finding.guilt.backend, cure)
        if cured is None or guilty.before is None:
            return False
        if (is_wrong := self._finished(cured, guilty.before)) is not None:
            return not is_wrong
        digests = self._digests(cured)
        return guilty.before.digest in digests and not (guilty.after and guilty.after.digest in digests)

    @property
    def _is_settled(self) -> bool:
        return self._wrong - self._right == 1 and self._wrong < len(self._snapshots)

    @property
    def _first_wrong(self) -> Snapshot | None:
        return self._snapshots[self._wrong] if self._wrong < len(self._snapshots) else None

    def _narrow(self, is_wrong: _IsWrong, is_likely_first: bool = False) -> None:
        """Bisect, and step around what cannot be judged."""
        untried = list(range(self._right + 1, self._wrong))
        while untried:
            index, is_likely_first = untried.pop(0 if is_likely_first else len(untried) // 2), False
            if (verdict := is_wrong(self._snapshots[index])) is not None:
                self._right, self._wrong = (self._right, index) if verdict else (index, self._wrong)
                untried = [other for other in untried if self._right < other < self._wrong]

    def _settled(self, how: str) -> GuiltyPass:
        after = self._snapshots[self._wrong]
        if self._right < 0:
            return GuiltyPass(
                None, f"the IR is wrong as it is imported, before any pass, when it is {how}", None, after
            )
        evidence = f"the IR is right before {after.after} and wrong after it, when it is {how}"
        return GuiltyPass(after.after, evidence, self._snapshots[self._right], after)

    def _evaluated(self, snapshot: Snapshot) -> bool | None:
        experiments, candidate, first = self._experiments, self._finding.candidate, self._finding.observation
        evaluator, backend = experiments.backend(*choice.QUICK_EVALUATOR), self._finding.guilt.backend
        with registry.calling(type(backend)):
            proto = backend.as_onnx(snapshot) if evaluator and (first.failure or first.deviates) else None
        if not evaluator or proto is None or len(proto.graph.input) != len(candidate.suspect.inputs):
            return None
        inputs = dict(zip((info.name for info in proto.graph.input), candidate.suspect.inputs.values(), strict=True))
        names, inferred = [info.name for info in proto.graph.output], _expose_annotated_values(proto.graph)
        outcome = experiments.run(evaluator, experiments.files.write(proto, candidate.suspect.model())(), [inputs])
        if outcome.failure or len(names) != len(candidate.expected):
            return None
        values, ports = outcome.outputs[0], dict(zip(names, candidate.expected, strict=True))
        # The evaluator works shapes out anew, so it mends IR in which the compiler has inferred a wrong one.
        if misshapen := [name for name, dims in inferred.items() if not _may_have(values.get(name), dims)]:
            built = [(first.outputs.get(ports[name]), inferred[name]) for name in misshapen if name in ports]
            return any(value is not None and _may_have(value, dims) for value, dims in built) or None
        return is_the_builds_fault(
            experiments, self._finding, self._fails, {ports[name]: values[name] for name in names}
        )

    def _finished(self, backend: Backend, snapshot: Snapshot) -> bool | None:
        seen = self._experiments.observe(self._finding.candidate, backend, snapshot)
        return True if self._fails(seen) else None if seen.failure or seen.deviates else False

    def _sound_builds(self) -> Iterator[_Sound]:
        for backend, title, is_close in self._other_builds():
            seen = self._experiments.observe(self._finding.candidate, backend) if backend else None
            if backend and seen and not seen.failure and not self._fails(seen):
                yield _Sound(backend, title, is_close)

    def _other_builds(self) -> Iterator[tuple[Backend | None, str, bool]]:
        experiments, guilty, other = self._experiments, self._finding.guilt.backend, self._problem.other
        # IR that one machine has written is never compiled and run on another.
        other = other if other and (other.name, other.far_machine) == (guilty.name, guilty.far_machine) else None
        if other and other.compiler_file != guilty.compiler_file:
            yield experiments.variant(other, guilty.given_flags), "the other compiler", True
        for cure in self._finding.cures or ():
            title = f"the same compiler with {shlex.join(guilty.flags_to_disable(cure))}"
            yield without(experiments, guilty, cure), title, True
        if other:
            yield other, "the other side's build", False
        yield experiments.variant(guilty, guilty.levels[:1]), "the same compiler at its lowest level", False

    def _first_difference(self, sound: _Sound) -> GuiltyPass | None:
        """Among passes whose IR cannot be run, the one at which the guilty build and a sound one part."""
        is_bounded = self._wrong < len(self._snapshots)
        if not (is_bounded or sound.is_close) or not (digests := self._digests(sound.backend)):
            return None
        start = max(self._right, 0)
        suspects = self._snapshots[start : self._wrong + 1]
        index = next((index for index, snapshot in enumerate(suspects) if snapshot.digest not in digests), 0)
        if not index:
            return None
        before, after = suspects[index - 1 : index + 1]
        evidence = f"{after.after} is the first pass whose IR differs from that of {sound.title}"
        if is_bounded:
            evidence += f"; the first IR from there on that can be run, after {suspects[-1].after}, is wrong"
        else:
            evidence += "; that IR cannot be run, so the difference may be an innocent one"
        return GuiltyPass(after.after, evidence, before, after)

    def _trace_digests(self, backend: Backend) -> set[str]:
        trace = trace_of(self._experiments, backend, self._finding.candidate)
        return {snapshot.digest for snapshot in trace.snapshots} if trace else set()

    def _what_is_known(self) -> str:
        suspects: Sequence[Snapshot] = self._snapshots[self._right + 1 : self._wrong + 1]
        if self._wrong < len(self._snapshots):
            names = dict.fromkeys(snapshot.after or "the import" for snapshot in suspects)
            return f"the IR goes wrong in one of {listing(names)}, between which it cannot be run"
        if not suspects and self._snapshots:
            return "the IR is right after every pass that prints it, so the fault comes later"
        if self._right < 0:
            return "its IR cannot be judged, since no build of this compiler is right here"
        last = self._snapshots[self._right].after or "the import"
        following = suspects[0]
        obstacle = self._interpreted.obstacles.get(following)
        return (
            f"the IR is still right after {last}, so the fault is in {following.after} or later, or in the runtime; "
            + (f"the next IR cannot be interpreted, since {obstacle}, and " if obstacle else "")
            + "judging it takes a build of this compiler that is right"
        )
