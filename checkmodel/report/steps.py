"""What reports say about steps, and about the many outputs that make up a state."""

from __future__ import annotations

from collections.abc import Sequence

from checkmodel.values.results import Choice, InputSummary, OutputResult, Result, StepResult
from checkmodel.values.text import count

_COLUMNS = ("step", "result", "max abs", "KL", "top-1")
_MOST_APART = 2  # outputs or inputs of a state that get a line each


def columns(result: Result) -> Sequence[str]:
    return _COLUMNS if any(step.top1 is not None for step in result.steps) else _COLUMNS[:3]


def rows(result: Result, most: int) -> list[list[str]]:
    """The first few, those around the first failure, and others at even distances."""
    steps, failing = result.steps, result.first_failing_step
    telling = {0, 1, len(steps) - 1, *(() if failing is None else (failing - 1, failing, failing + 1))}
    distance = 1 if len(steps) <= most else -(-len(steps) // (most - len(telling) + 1))
    shown = (step for step in steps if step.index in telling or step.index % distance == 0)
    return [_row(step)[: len(columns(result))] for step in shown]


def _row(step: StepResult) -> list[str]:
    figures = ("-" if value is None else f"{value:.3g}" for value in (step.max_abs, step.kl, step.top1))
    return [str(step.index), "pass" if step.passed else "FAIL", *figures]


def facts(result: Result) -> list[tuple[str, str]]:
    found = []
    if result.first_failing_step is not None:
        failed = sum(not step.passed for step in result.steps)
        alone = ", each judged alone" * any(not own.passed for own in result.measures)
        found.append(
            ("first failing step", f"{result.first_failing_step} ({failed:,} of {len(result.steps):,} fail{alone})")
        )
    if other := result.first_other_token:
        ours, theirs = _choice(other.reference), _choice(other.test)
        place = f"at step {other.step} of {result.input_sets[other.trial].name}"
        found.append(("first other token", f"{place}: the reference prefers {ours}, and the test {theirs}"))
    elif any(step.same_token for step in result.steps):
        found.append(("tokens", "both sides choose the same at every step"))
    return found


def _choice(choice: Choice) -> str:
    token = f"id {choice.id}" if choice.text is None else f"{choice.text!r} (id {choice.id})"
    return token if choice.margin is None else f"{token} by {choice.margin:.3g}"


def texts(result: Result) -> list[tuple[str, str]]:
    found = []
    for own in result.generations:
        sides = (
            [("both", own.test)] if own.reference == own.test else [("reference", own.reference), ("test", own.test)]
        )
        found += [("prompt", own.prompt), *sides]
    return found


def is_one_line(result: Result) -> bool:
    return len(result.state) > _MOST_APART


def state_in_one(result: Result, outputs: Sequence[OutputResult]) -> tuple[str, OutputResult] | None:
    """A title for those of the state, and the one that stands for all: the first that went wrong, or else the worst."""
    state = [own for own in outputs if own.name in result.state] if is_one_line(result) else []
    if not state:
        return None
    order = {name: at for at, name in enumerate(result.state)}
    if wrong := [own for own in state if not own.passed]:
        first = min(wrong, key=lambda own: (own.trial, own.step or 0, order[own.name]))
        return f"{len({own.name for own in wrong})} of {len(order)} of the state, first", first
    return f"all {len(order)} of the state, worst", max(state, key=lambda own: own.max_abs or 0)


def inputs_with_one_state(result: Result, inputs: list[InputSummary]) -> list[InputSummary]:
    fed = set(result.state.values()) if is_one_line(result) else set()
    state = [own for own in inputs if own.name in fed]
    others = [own for own in inputs if own.name not in fed]
    together = [InputSummary(f"{own.name} and {len(state) - 1:,} more", own.type, own.origin) for own in state[:1]]
    return others + together


def extent(result: Result) -> str:
    """For a verdict."""
    return f", with up to {count(len(result.steps), 'step')}" if result.steps else ""
