"""A folder that shows one culprit anywhere, checked before it is announced."""

from __future__ import annotations

import itertools
import json
import os
import platform
import re
import shlex
import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from checkmodel.backends.api import Backend
from checkmodel.diagnose.candidates import Build
from checkmodel.diagnose.experiments import Experiments
from checkmodel.diagnose.findings import Finding
from checkmodel.diagnose.problem import Problem
from checkmodel.graph import native, walk
from checkmodel.graph.model import Model
from checkmodel.graph.signature import port_of
from checkmodel.graph.writing import write_copy
from checkmodel.system.files import unique_name
from checkmodel.tensors import external, layout, pb_files
from checkmodel.tensors.tensor import Values
from checkmodel.values import options
from checkmodel.values.case import Case, Flags, PerOutput
from checkmodel.values.errors import UsageError
from checkmodel.values.results import Result
from checkmodel.values.terms import KIND_MEANINGS
from checkmodel.values.text import printable, printable_lines, round_up
from checkmodel.version import VERSION

_DATA = layout.FIRST_DATA_SET
_LARGEST_PRINTED_BYTES = 2**18


def free_paths(folder: Path, stem: str = "", suffix: str = "") -> Iterator[Path]:
    """folder/1, folder/2... or folder/name.json, folder/name-2.json...: nothing that is there is replaced."""
    for number in itertools.count(1):
        name = f"{stem}-{number}" if number > 1 else stem
        yield folder / (name + suffix if stem else str(number))


class _Writer:
    def __init__(self, experiments: Experiments, problem: Problem, finding: Finding, folder: Path) -> None:
        self._plan, self._finding, self._folder = problem.plan, finding, folder
        candidate, swapped = finding.candidate, problem.swapped
        guilty = experiments.suited_to(candidate.suspect.model(), finding.guilt.backend)
        other = experiments.suited_to(candidate.trusted.model(), problem.other) if problem.other else None
        self._reference, self._test = (guilty, other) if swapped and other else (other, guilty)
        self._sides = [side for side in (self._reference, self._test) if side]
        self._copies: dict[str, Path] = {}
        self._builds = (candidate.suspect, candidate.trusted) if swapped else (candidate.trusted, candidate.suspect)
        self._paired = candidate.suspect.model() is not candidate.trusted.model()
        self._names = [
            f"{stem}{'.mlir' if build.model().outline is None else '.onnx'}"
            for stem, build in zip(("model", "test-model"), self._builds, strict=True)
        ]

    def write_files(self) -> None:
        _write_model(self._builds[0].model(), self._folder / self._names[0])
        if self._paired:
            _write_model(self._builds[1].model(), self._folder / self._names[1])
        (self._folder / _DATA).mkdir()
        _write_data(self._folder / _DATA, "input", self._builds[0], self._builds[0].inputs)
        _write_data(self._folder / _DATA, "output", self._builds[0], self._finding.candidate.expected)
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
            lambda path: str(base / self._copies[path] if path in self._copies else Path(path).absolute())
        )

    def case(self, base: Path) -> Case:
        assert self._test
        candidate, original = self._finding.candidate, self._plan.case
        seen = self._finding.observation
        rules = candidate.tight if seen.deviates and not seen.mismatches else candidate.rules
        if seen.explained and seen.deviates:  # the user's tolerance may fail even when the fault is mended
            explained = {name: round_up(seen.explained.tolerance(name).atol) for name in candidate.expected}
            rules = replace(seen.explained, atol=PerOutput(None, explained))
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
            test_compiler=_absolute(self._test.compiler),
            timeout=original.timeout,
            rtol=rtol,
            atol=atol,
            int_atol=rules.int_atol,
            unordered=tuple(group for group in original.unordered if set(group) <= candidate.expected.keys()),
            verify_with_softmax=rules.softmax_axis,
            no_save_ref=True,
        )
        if self._reference is None:
            return replace(case, golden=base / _DATA)
        flags, compiler = self._portable(self._reference, base), _absolute(self._reference.compiler)
        return replace(case, ref=flags, ref_backend=self._reference.name, ref_compiler=compiler, inputs=base / _DATA)

    def write_script(self) -> str:
        command = shlex.join(["checkmodel", *(options.to_arguments(self.case(Path())) or ())])
        variables = {name: os.environ[name] for side in self._sides for name in side.variables if name in os.environ}
        exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())
        script = self._folder / "run.sh"
        script.write_bytes(os.fsencode(f'#!/bin/sh\ncd "$(dirname "$0")" || exit 2\n{exports}exec {command} "$@"\n'))
        script.chmod(0o755)
        return command


def _absolute(compiler: str | None) -> str | None:
    return str(Path(compiler).absolute()) if compiler and os.sep in compiler else compiler


def _write_model(model: Model, path: Path) -> None:
    if model.outline is None:
        shutil.copyfile(model.path, path)
        return
    # Large weights stay out of the text, which would otherwise be useless to read.
    outside = sum(
        external.extent_of(item).length for item in filter(external.is_external, walk.all_tensors(model.proto))
    )
    written = write_copy(walk.copy_of(model.proto), model, path, embed=True)
    text = native.to_text(written.proto if outside <= _LARGEST_PRINTED_BYTES else model.proto)
    path.with_suffix(".onnxtext").write_text(text + "\n", encoding="utf-8")


def _write_data(folder: Path, role: str, build: Build, values: Values) -> None:
    outline = build.model().outline
    declared = [] if outline is None else [port_of(info) for info in getattr(outline.graph, role)]
    optional = {port.name for port in declared if port.containers[:1] == ("optional",)}
    for position, (name, value) in enumerate(values.items()):
        pb_files.write(folder / f"{role}_{position}.pb", name, value, name in optional)


def _code(text: str) -> str:
    """Users' text as Markdown code, whatever backticks it holds."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {printable(text)} {fence}" if "`" in text else f"`{printable(text)}`"


def _summary(finding: Finding, result: Result, command: str) -> str:
    culprit = finding.culprit()
    lines = [f"# Reproducer: {culprit.kind}", "", f"That means that {KIND_MEANINGS[culprit.kind]}.", ""]
    lines.append(f"- Guilty flags or passes: {', '.join(map(_code, culprit.flags)) or 'none'}")
    nodes = [
        _code(f"{name} ({operator})") for name, operator in zip(culprit.nodes[:40], culprit.operators, strict=False)
    ]
    lines.append(f"- Nodes{'' if culprit.minimal else ' (not minimal)'}: {', '.join(nodes) or 'none in particular'}")
    for role, side in (("Reference", result.reference), ("Test", result.test)):
        if side:
            how = " (emulated)" if side.emulated else " (a simulation, not hardware)" if side.simulated else ""
            if side.compiler:
                how += f", {_code(side.compiler)} with SHA-256 {side.compiler_sha256}"
            lines.append(
                f"- {role}: {_code(' '.join([side.backend, side.version, *side.flags, side.arch]).strip())}{how}"
            )
    lines.append(f"- checkmodel {VERSION}, Python {platform.python_version()}")
    seen = printable_lines(result.failure.message) if result.failure else []
    for output in (output for output in result.outputs if not output.passed):
        seen.append(
            printable(f"{output.name}: {output.detail or f'{output.mismatched} of {output.total} elements differ'}")
        )
        seen += [
            printable(f"  at {item.index}: expected {item.reference}, got {item.test}") for item in output.worst[:3]
        ]
    lines += ["", "What happens:", "", *(f"    {line}" for line in [*seen, printable(culprit.evidence)])]
    lines += [
        "",
        f"`./run.sh` exits with {result.exit_code} ({result.status}). It runs:",
        "",
        f"    {printable(command)}",
    ]
    return "\n".join(
        [*lines, "", f"`{_DATA}/` holds the inputs and the expected outputs, in ONNX's test-data layout.", ""]
    )


def write_reproducer(experiments: Experiments, problem: Problem, finding: Finding, root: Path) -> str | None:
    """The new folder under `root`; None if what it holds does not fail the same way."""
    experiments.announce("checking the reproducer")
    root.mkdir(parents=True, exist_ok=True)
    staged = root.absolute() / unique_name(".checkmodel-part-")
    staged.mkdir()
    try:
        writer = _Writer(experiments, problem, finding, staged)
        writer.write_files()
        command, case = writer.write_script(), writer.case(staged)
        failure = finding.observation.failure
        result = experiments.check(case)
        if failure is None:
            same = result.status == "mismatch"
        else:
            again = result.failure
            same = bool(
                again
                and (again.side == "reference") == problem.swapped
                and experiments.signature(again) == finding.observation.signature
            )
        if not same:
            return None
        (staged / "README.md").write_text(_summary(finding, result, command), encoding="utf-8")
        record = json.dumps(replace(result, command="./run.sh").to_json(), indent=2)
        (staged / "result.json").write_text(
            record.replace(json.dumps(f"{staged}/")[1:-1], "").replace(json.dumps(str(staged))[1:-1], ".") + "\n"
        )
        target = next(path for path in free_paths(root) if not os.path.lexists(path))
        staged.rename(target)
        return str(target)
    except UsageError:
        return None
    finally:
        shutil.rmtree(staged, ignore_errors=True)
