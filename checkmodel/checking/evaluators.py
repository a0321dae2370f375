"""Backends that run the reference model, or a changed copy of it, for a check's own purposes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from checkmodel.backends import choice, registry
from checkmodel.backends.api import Backend, Machine
from checkmodel.checking.plan.setup import Setup
from checkmodel.execution.requests import Outcome, Request, Runs
from checkmodel.graph.model import Model
from checkmodel.tensors.tensor import Values

_SMALL_BYTES = 2**21


def evaluators(setup: Setup, only_quick: bool = False) -> Iterator[Backend]:
    """The best first. The test side's backend yields to the reference's, if that compiles nothing."""
    reference = setup.backends.reference
    choices: list[tuple[choice.Choice, str | None, Machine | None]] = [(choice.QUICK_EVALUATOR, None, None)]
    if reference and not (only_quick and reference.has_builds):
        own = (choice.Choice(reference.name, reference.levels[:1]), reference.compiler, reference.far_machine)
        leads = not (only_quick or reference.has_builds) and setup.backends.test.name == choice.QUICK_EVALUATOR.backend
        is_small = setup.model.data_bytes < _SMALL_BYTES  # or it may take hours
        choices.insert(0 if leads and is_small else 1, own)
    if not only_quick:
        choices.append((choice.ORACLE, None, None))
    for wanted, compiler, machine in dict.fromkeys(choices):
        if backend := registry.create_if_usable(*wanted, compiler, setup.model, machine):
            yield backend


def request_for(setup: Setup, backend: Backend, model: Model) -> Request:
    """It leaves nothing in the user's cache of builds."""
    like = setup.request("test")
    caches = like.caches._replace(builds=setup.temporary_cache)
    return replace(like, side="reference", backend=backend, model=model, caches=caches)


def evaluate(setup: Setup, backend: Backend, model: Model, sets: list[Values], reuse: bool = False) -> Outcome:
    """It goes on past a set that fails."""
    return setup.runner.run(request_for(setup, backend, model), Runs(sets, keep_going=True, reuse_outputs=reuse))


def first_line(message: str) -> str:
    """Of an evaluator's complaint. Runtimes put the node first and the cause last."""
    line = message.strip().partition("\n")[0]
    return line if len(line) <= 240 else f"{line[:120]} ... {line[-115:]}"
