"""Which drawn input sets would keep a loop of the reference model from ending."""

from __future__ import annotations

from checkmodel.checking.evaluators import evaluate, evaluators
from checkmodel.checking.plan.setup import Setup
from checkmodel.graph.read import idioms
from checkmodel.graph.read.usage import Usage
from checkmodel.graph.rewrite.bounded_loops import MARK, MOST_ROUNDS, with_bounded_loops
from checkmodel.graph.signature import signature_of
from checkmodel.graph.writing import write_copy
from checkmodel.system.cleanup import scratch_folder
from checkmodel.tensors.tensor import Values

ENDLESS = f"a loop has not ended after {MOST_ROUNDS:,} rounds"


def deciding_inputs(setup: Setup) -> frozenset[str]:
    """Those whose values decide when a loop ends that has no count of rounds to end it."""
    if setup.model.outline is None:
        return frozenset()
    ending = idioms.ending_values(Usage(setup.model, {}))
    return frozenset(port.name for port in signature_of(setup.model.outline.graph).inputs if port.name in ending)


def endless_sets(setup: Setup, sets: list[Values]) -> set[int]:
    """Their places. Without the quick evaluator nothing is known."""
    if (backend := next(evaluators(setup, only_quick=True), None)) is None:
        return set()
    proto = with_bounded_loops(setup.model.proto, Usage(setup.model, {}))
    with scratch_folder() as folder:
        outcome = evaluate(setup, backend, write_copy(proto, setup.model, folder / "bounded.onnx"), sets)
    return {at for at, message in outcome.rejected.items() if MARK in message}
