"""A reproducer's README, which can be pasted into the compiler's tracker."""

from __future__ import annotations

import platform
from collections.abc import Iterator, Sequence

from checkmodel.diagnose.findings import Finding
from checkmodel.diagnose.problem import Problem
from checkmodel.tensors.layout import FIRST_DATA_SET
from checkmodel.values.results import Result, SideSummary
from checkmodel.values.terms import KIND_MEANINGS
from checkmodel.values.text import code_span, printable, printable_lines
from checkmodel.version import VERSION

_MOST_NODES = 40


def summary(
    problem: Problem, finding: Finding, result: Result, command: str, own_commands: Sequence[str], files: Sequence[str]
) -> str:
    """`result` is the reproducer's own, `command` its check, and `own_commands` are the compiler's."""
    kind, evidence = finding.judgement.kind, finding.judgement.evidence
    symptoms = list(_symptoms(result))
    paragraphs = [
        f"# Reproducer: {kind}",
        *_private_data(finding),
        f"In the check that found it, {KIND_MEANINGS[kind]}.",
        "\n".join(f"- {fact}" for fact in _facts(problem, finding, result)),
        "What happens:",
        _block(symptoms if evidence in symptoms else [*symptoms, evidence]),
    ]
    if own_commands:
        paragraphs += ["`./compile.sh` needs no checkmodel. It runs:", _block(own_commands)]
    shown = [name for moment in ("before", "after") for name in files if name.partition(".")[0] == moment]
    if shown:
        paragraphs.append(" ".join(f"`{name}` is the IR {name.partition('.')[0]} the fault." for name in shown))
    paragraphs += [
        f"`./run.sh` exits with {result.exit_code} ({result.status}). It runs:",
        _block([command]),
        f"`{FIRST_DATA_SET}/` holds the inputs and the expected outputs, in ONNX's test-data layout."
        + " Those are of the first step, and `checkmodel.steps` has them all." * bool(result.steps),
    ]
    return "\n\n".join(paragraphs) + "\n"


def _private_data(finding: Finding) -> list[str]:
    if not finding.private_data:
        return []
    warning = "**This folder holds private data**, because no drawn values were found that show the same fault."
    return [f"{warning} Before you post it, be sure that you may share:", _block(finding.private_data)]


def _facts(problem: Problem, finding: Finding, result: Result) -> Iterator[str]:
    culprit, first = finding.culprit(), problem.evidence.result
    yield f"Guilty flags: {', '.join(map(code_span, culprit.flags)) or 'none'}"
    why = f" ({code_span(culprit.pass_evidence)})" if culprit.pass_evidence else ""
    yield f"Guilty pass: {', '.join(map(code_span, culprit.passes)) or 'none was found'}{why}"
    if culprit.cures:
        yield f"Cured by: {', or by '.join(map(code_span, culprit.cures))}"
    nodes = [code_span(f"{node.name} ({node.op_type})") for node in finding.nodes[:_MOST_NODES]]
    yield f"Nodes{'' if culprit.minimal else ' (not minimal)'}: {', '.join(nodes) or 'none in particular'}"
    if culprit.sites:
        yield f"The original model has this fault at {len(culprit.sites)} sites"
    sides = {"reference": result.reference, "test": result.test}
    guilty = sides[result.failure.side if result.failure else "test"]
    for title, side in (
        ("Guilty build", guilty),
        ("Compared with", first.test if problem.swapped else first.reference),
    ):
        if side:
            yield f"{title}: {_side(side)}"
    yield f"checkmodel {VERSION}, Python {platform.python_version()}"


def _side(side: SideSummary) -> str:
    how = " (emulated)" if side.emulated else " (a simulation, not hardware)" if side.simulated else ""
    how += f", on the host {code_span(side.host)}" if side.host else ""
    how += f", on the device {code_span(side.device)}" if side.device else ""
    if side.compiler:
        how += f", {code_span(side.compiler)} with SHA-256 {side.compiler_sha256}"
    return code_span(" ".join(filter(None, [side.backend, side.version, *side.flags, side.arch]))) + how


def _symptoms(result: Result) -> Iterator[str]:
    yield from printable_lines(result.failure.message) if result.failure else ()
    for output in (output for output in result.outputs if not output.passed):
        yield f"{output.name}: {output.detail or f'{output.mismatched} of {output.total} elements differ'}"
        yield from (f"  at {item.index}: expected {item.reference}, got {item.test}" for item in output.worst[:3])


def _block(lines: Sequence[str]) -> str:
    return "\n".join(f"    {printable(line)}" for line in lines)
