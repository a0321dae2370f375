"""Writing a reproducer's files, and checking them before they are announced."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import shlex
import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from checkmodel.backends.api import Backend
from checkmodel.checking.case_files import privacy_of
from checkmodel.checking.checker import check_case
from checkmodel.checking.plan.interface import element_types
from checkmodel.checking.saving import recorded_steps
from checkmodel.checking.sources.steps import StepSource
from checkmodel.checking.steps.chains import Step
from checkmodel.checking.steps.recording import Recorder
from checkmodel.diagnose.experiments.budget import OutOfTime
from checkmodel.diagnose.experiments.candidates import Build
from checkmodel.diagnose.experiments.questions import Unanswered, ask, trace_of
from checkmodel.diagnose.experiments.rechecks import opened
from checkmodel.diagnose.experiments.runs import Experiments
from checkmodel.diagnose.findings import Finding
from checkmodel.diagnose.problem import Problem
from checkmodel.diagnose.reproducer.annotations import without_annotations
from checkmodel.diagnose.reproducer.summary import summary
from checkmodel.execution import digests
from checkmodel.graph import native, walk
from checkmodel.graph.model import Model, load
from checkmodel.graph.signature import port_of, signature_of, type_of
from checkmodel.graph.writing import write_copy
from checkmodel.system.cleanup import scratch_folder
from checkmodel.system.files import unique_name
from checkmodel.system.privacy import give_mode
from checkmodel.tensors import external, layout, pb_files, saved
from checkmodel.tensors.tensor import Values
from checkmodel.tolerance.rules import Rules
from checkmodel.values import options
from checkmodel.values.case import Case, Flags, PerOutput, names_matching
from checkmodel.values.errors import UsageError
from checkmodel.values.text import round_up

_DATA = layout.FIRST_DATA_SET
_LARGEST_PRINTED_BYTES = 2**18


def free_paths(folder: Path, stem: str = "", suffix: str = "") -> Iterator[Path]:
    """folder/1, folder/2... or folder/name.json, folder/name-2.json...: nothing that is there is replaced."""
    for number in itertools.count(1):
        name = f"{stem}-{number}" if number > 1 else stem
        yield folder / (name + suffix if stem else str(number))


class _Writer:
    def __init__(self, experiments: Experiments, problem: Problem, finding: Finding, folder: Path) -> None:
        self._experiments, self._plan, self._finding, self._folder = experiments, problem.plan, finding, folder
        candidate, self._evidence = finding.candidate, problem.evidence
        self._guilty = guilty = experiments.suited_to(candidate.suspect.model(), finding.guilt.backend)
        # Stored outputs are the reference wherever they can be: a compiler could turn out to have the same fault.
        self.is_swapped = problem.swapped and finding.observation.failure is not None
        needs_other = self.is_swapped or not candidate.expected
        other = (
            experiments.suited_to(candidate.trusted.model(), problem.other) if problem.other and needs_other else None
        )
        self._reference, self._test = (guilty, other) if self.is_swapped and other else (other, guilty)
        self._sides = [side for side in (self._reference, self._test) if side]
        self._copies: dict[str, Path] = {}
        builds = (candidate.trusted, candidate.suspect)
        self._builds = builds[::-1] if self.is_swapped else builds
        self._paired = candidate.has_two_models
        self._names = [
            f"{stem}{'.mlir' if build.model().outline is None else '.onnx'}"
            for stem, build in zip(("model", "test-model"), self._builds, strict=True)
        ]

    def write_files(self) -> None:
        first, second = self._builds
        is_whole = self._finding.candidate.is_whole
        # Parts of two models may read different values, and a check gives both the same ones.
        inputs = first.inputs | ({} if is_whole else _without(second.inputs, first.inputs))
        for build, name in zip(self._builds[: 1 + self._paired], self._names, strict=False):
            _write_model(build.model(), self._folder / name, {} if is_whole else _without(inputs, build.inputs))
        (self._folder / _DATA).mkdir()
        if second.step:
            self._write_steps(second.step)
        else:
            _write_data(self._folder / _DATA, "input", first, inputs)
            _write_data(self._folder / _DATA, "output", first, self._finding.candidate.expected)
        for side in self._sides:
            for name in side.flag_dialect.files_beside_model:
                if (source := self._plan.model.origin.with_name(name)).is_file():
                    shutil.copyfile(source, self._folder / name)
            for path in side.flags_in_dialect(side.given_flags).paths:
                if path not in self._copies and Path(path).is_file():
                    self._copies[path] = Path("files", f"{len(self._copies)}-{Path(path).name}")
                    (self._folder / "files").mkdir(exist_ok=True)
                    shutil.copyfile(path, self._folder / self._copies[path])

    def _portable(self, side: Backend, base: Path) -> Flags:
        """The side's flags, naming the copies of their files. A folder stays where it is."""
        flags = side.flags_in_dialect(side.given_flags)
        return flags.with_paths(
            lambda path: str(base / self._copies[path]) if path in self._copies else _absolute(path, side)
        )

    def _write_steps(self, last: Step) -> None:
        """As a saved reference, which a check takes as its golden."""
        plan, source = self._experiments.plan, StepSource(self._plan, [last.chain.up_to(last.run)])
        with scratch_folder() as scratch, opened(plan, "reference", self._evidence) as reference:
            source.recorder = Recorder(scratch / saved.STEPS)
            steps = recorded_steps(plan, source, reference)
            assert steps
            model = self._names[0], digests.of_model(load(self._folder / self._names[0], scratch), plan.cache)
            side, writers = reference.summary(), {saved.STEPS: steps.write}
            saved.save(
                self._folder / _DATA, model, side, plan.signature, [steps.first], writers=writers, steps=steps.facts
            )

    def _rules(self) -> Rules:
        """Those under which it fails now, and passes once the fault is mended. The user's may do neither."""
        candidate, seen = self._finding.candidate, self._finding.observation
        if not seen.deviates:
            return candidate.rules
        if seen.explained and self._experiments.judge.expects_rounded:  # stored outputs do not say what rounded them
            explained = {name: round_up(seen.explained.rounding[name].atol) for name in candidate.expected}
            return replace(seen.explained, rtol=PerOutput(0), atol=PerOutput(None, explained))
        if seen.explained or (seen.is_measured and not seen.mismatches):
            return replace(candidate.rules.by_rounding_alone(), required=())
        return candidate.rules if seen.mismatches else candidate.tight

    def case(self, base: Path) -> Case:
        assert self._test
        candidate, original = self._finding.candidate, self._plan.case
        rules = self._rules()
        rtol, atol = (
            PerOutput(
                limits.default, {name: limits.by_name[name] for name in candidate.expected if name in limits.by_name}
            )
            for limits in (rules.rtol, rules.atol)
        )
        case = Case(
            model=base / self._names[0],
            test_model=base / self._names[1] if self._paired else None,
            test=self._portable(self._test, base),
            test_backend=self._test.name,
            test_compiler=_compiler_of(self._test),
            test_host=_host_of(self._test),
            host_python=original.host_python if any(map(_host_of, self._sides)) else None,
            timeout=original.timeout,
            rtol=rtol,
            atol=atol,
            int_atol=rules.int_atol,
            ignore_output=() if self._finding.observation.failure else candidate.rules.ignored,
            unordered=tuple(group for group in original.unordered if set(group) <= candidate.expected.keys()),
            verify_with_softmax=rules.softmax_axis,
            n_iteration=self._experiments.repeats if self._experiments.repeats > 1 else None,
            require=tuple(
                own for own in rules.required if not own.output or names_matching(own.output, candidate.expected)
            ),
            cast_io=self._paired and (original.cast_io or self._types_differ()),
            check_memory=self._needs_guards(),
            no_save_ref=True,
        )
        if self._reference is None:
            return replace(case, golden=base / _DATA)
        side = self._reference
        case = replace(case, ref_backend=side.name, ref_compiler=_compiler_of(side), ref_host=_host_of(side))
        return replace(case, ref=self._portable(side, base), inputs=base / _DATA)

    def _needs_guards(self) -> bool:
        failure = self._finding.observation.failure
        has_run = failure is not None and failure.stage == "run"
        return has_run and self._experiments.guards is not None and not self._guilty.obstacle_to_guards()

    def _types_differ(self) -> bool:
        """Parts of a converted model take and give its narrow type."""
        outlines = (build.model().outline for build in self._builds)
        return len({str(element_types(signature_of(own.graph))) for own in outlines if own is not None}) > 1

    def write_script(self) -> str:
        command = shlex.join(["checkmodel", *(options.to_arguments(self.case(Path())) or ())])
        self._write_shell("run.sh", self._sides, [f'exec {command} "$@"'])
        return command

    def write_for_the_tracker(self) -> list[str]:
        """What needs no checkmodel: the IR around the guilty pass, and the compiler's commands, which it returns."""
        backend, folder = self._guilty, self._folder
        path = folder / self._names[self._paired and not self.is_swapped]
        try:
            with scratch_folder() as scratch:
                model = load(path, scratch)
                build = Build(lambda: model, self._finding.candidate.suspect.inputs)
                commands = ask(self._experiments, backend, build, lambda own, job: own.standalone(job, folder))
                with contextlib.suppress(Unanswered, OutOfTime):
                    self._write_ir(build)
        except Unanswered:
            return []
        portable = dict(zip(backend.given_flags, self._portable(backend, Path()), strict=True))
        lines = [shlex.join(portable.get(word, word) for word in map(str, command)) for command in commands]
        if lines:
            self._write_shell("compile.sh", [backend], ["set -e", *lines])
        return lines

    def _write_ir(self, written: Build) -> None:
        """It is printed anew, because the diagnosis's own holds the real weights and the model's annotations."""
        guilty = self._finding.guilty_pass
        if guilty is None or not (guilty.before or guilty.after):
            return
        trace = trace_of(self._experiments, self._guilty, replace(self._finding.candidate, suspect=written))
        for name, snapshot in guilty.found_in(trace).items() if trace else ():
            shutil.copyfile(snapshot.path, self._folder / f"{name}{Path(snapshot.path).suffix}")

    def _write_shell(self, name: str, sides: list[Backend], lines: list[str]) -> None:
        variables = {name: os.environ[name] for side in sides for name in side.variables if name in os.environ}
        exports = [f"export {name}={shlex.quote(value)}" for name, value in variables.items()]
        script = self._folder / name
        script.write_bytes(
            os.fsencode("\n".join(["#!/bin/sh", 'cd "$(dirname "$0")" || exit 2', *exports, *lines, ""]))
        )
        script.chmod(0o755)


def _absolute(path: str, side: Backend) -> str:
    return path if side.far_machine else str(Path(path).absolute())


def _compiler_of(side: Backend) -> str | None:
    return _absolute(side.compiler, side) if side.compiler and os.sep in side.compiler else side.compiler


def _host_of(side: Backend) -> str | None:
    return side.far_machine.name if side.far_machine else None


def _without(values: Values, others: Values) -> Values:
    return {name: value for name, value in values.items() if name not in others}


def _write_model(model: Model, path: Path, unread_inputs: Values) -> None:
    if model.outline is None:
        shutil.copyfile(model.path, path)
        return
    # Large weights stay out of the text, which would otherwise be useless to read.
    outside = sum(
        external.extent_of(item).length for item in filter(external.is_external, walk.all_tensors(model.proto))
    )
    proto = without_annotations(model.proto)
    for name, value in unread_inputs.items():
        proto.graph.input.add(name=name, type=type_of(value))
    written = write_copy(proto, model, path, embed=True)
    text = native.to_text(written.proto if outside <= _LARGEST_PRINTED_BYTES else without_annotations(model.proto))
    path.with_suffix(".onnxtext").write_text(text + "\n", encoding="utf-8")


def _write_data(folder: Path, role: str, build: Build, values: Values) -> None:
    outline = build.model().outline
    declared = [] if outline is None else [port_of(info) for info in getattr(outline.graph, role)]
    optional = {port.name for port in declared if port.containers[:1] == ("optional",)}
    for position, (name, value) in enumerate(values.items()):
        pb_files.write(folder / f"{role}_{position}.pb", name, value, name in optional)


def write_reproducer(experiments: Experiments, problem: Problem, finding: Finding, root: Path) -> str | None:
    """The new folder under `root`; None if what it holds does not fail the same way."""
    experiments.budget.announce("checking the reproducer")
    root.mkdir(parents=True, exist_ok=True)
    staged = root.absolute() / unique_name(".checkmodel-part-")
    privacy = privacy_of(problem.plan.case, with_settings=True)
    staged.mkdir()
    try:
        give_mode(staged, privacy)
        writer = _Writer(experiments, problem, finding, staged)
        writer.write_files()
        command, case = writer.write_script(), writer.case(staged)
        failure = finding.observation.failure
        with scratch_folder() as scratch:
            result = check_case(replace(case, no_cache=True), experiments.plan.runner, scratch).result
        experiments.budget.require_own_timeout(result.failure)
        if failure is None:
            same = result.status == "mismatch"
        else:
            again = result.failure
            same = bool(
                again
                and (again.side == "reference") == writer.is_swapped
                and experiments.judge.signature(again) == finding.observation.signature
            )
        if not same:
            return None
        own_commands = writer.write_for_the_tracker()
        text = summary(problem, finding, result, command, own_commands, sorted(path.name for path in staged.iterdir()))
        (staged / "README.md").write_text(text.replace(f"{staged}/", ""), encoding="utf-8")
        record = json.dumps(replace(result, command="./run.sh").to_json(), indent=2)
        (staged / "result.json").write_text(
            record.replace(json.dumps(f"{staged}/")[1:-1], "").replace(json.dumps(str(staged))[1:-1], ".") + "\n"
        )
        for path in staged.rglob("*"):  # each may be copied out alone
            give_mode(path, privacy)
        target = next(path for path in free_paths(root) if not os.path.lexists(path))
        staged.rename(target)
        return str(target)
    except UsageError:
        return None
    finally:
        shutil.rmtree(staged, ignore_errors=True)
