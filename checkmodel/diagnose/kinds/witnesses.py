"""Which side is wrong, by the word of other evaluations. Any of them can be wrong too, and none judges itself."""

from __future__ import annotations

from collections.abc import Callable

from checkmodel.backends import choice
from checkmodel.backends.choice import ORACLE, ORACLE_TITLE, Choice
from checkmodel.diagnose.experiments.candidates import Candidate
from checkmodel.diagnose.experiments.runs import Experiments
from checkmodel.diagnose.problem import Problem
from checkmodel.graph import walk
from checkmodel.tensors.tensor import Values
from checkmodel.values.terms import Kind, Role

_MOST_NODES_TO_COMPILE = 40
_SHARE_OF_BUDGET = 0.25  # a witness can be slow on a large model

SidesWith = Callable[[Values], Role | None]  # the side that a witness's outputs agree with


def evaluate(experiments: Experiments, candidate: Candidate, oracle: Choice) -> Values | str:
    """The oracle's outputs, or why there are none."""
    backend = experiments.backend(*oracle)
    if backend is None:
        return "it is not available"
    build = candidate.trusted
    outcome = experiments.run(backend, build.model(), [build.inputs], _SHARE_OF_BUDGET * experiments.budget.seconds)
    return outcome.failure.message.splitlines()[0][:200] if outcome.failure else outcome.outputs[0]


def is_misread_by_the_oracle(candidate: Candidate) -> bool:
    outline = candidate.trusted.model().outline
    return outline is not None and choice.oracle_misreads(outline)


class Hearing:
    """Witnesses run the trusted side's model. Each backend has one voice, whatever its flags."""

    def __init__(self, experiments: Experiments, problem: Problem, candidate: Candidate, sides_with: SidesWith) -> None:
        self._experiments, self._candidate, self._sides_with = experiments, candidate, sides_with
        self._reference, self._test = problem.reference_maker, problem.plan.backends.test.name
        self._voices: dict[Role, list[str]] = {"reference": [], "test": []}

    def decide(self, oracle: Values | str) -> tuple[Kind, str]:
        """Given the oracle's outputs: the kind, and the reason in a sentence."""
        outline = self._candidate.trusted.model().outline
        if not isinstance(oracle, str) and not is_misread_by_the_oracle(self._candidate):
            self._count(ORACLE.backend, oracle)
        if not self._is_clear:
            self._hear(choice.QUICK_EVALUATOR)
        is_small = outline is not None and len(list(walk.all_nodes(outline))) <= _MOST_NODES_TO_COMPILE
        if not self._is_clear and is_small and self._reference:
            others = (other for other in choice.TIE_BREAKERS if other.backend not in (self._reference, self._test))
            next(filter(self._hear, others), None)
        return self._kind(), self._reason()

    def _hear(self, witness: Choice) -> bool:
        """Whether it took a side."""
        experiments, own = self._experiments, self._candidate.as_trusted()
        if (backend := experiments.backend(*witness)) is None:
            return False
        with experiments.calling_it_a_hang_after(_SHARE_OF_BUDGET * experiments.budget.seconds):
            seen = experiments.observe(own, backend)
        return not seen.failure and self._count(witness.backend, seen.outputs or own.expected)

    def _count(self, name: str, outputs: Values) -> bool:
        if role := self._sides_with(outputs):
            self._voices[role].append(name)
        return role is not None

    @property
    def _for_the_reference(self) -> set[str]:
        return set(self._voices["reference"]) - {self._reference}

    @property
    def _for_the_test(self) -> set[str]:
        """The test side counts too, if it ran the same model."""
        return set(self._voices["test"]) | (set() if self._candidate.has_two_models else {self._test})

    @property
    def _is_clear(self) -> bool:
        """Whether nothing but the test side is against the reference, and something else is for it."""
        contradicts_itself = self._test in self._voices["reference"]
        return not set(self._voices["test"]) - {self._test} and bool(self._for_the_reference or contradicts_itself)

    def _kind(self) -> Kind:
        if self._is_clear or not self._voices["test"]:
            return "wrong-code"
        if len(self._for_the_test) < 2:
            return "wrong-code" if self._for_the_reference and self._reference else "undetermined"
        return "reference-wrong" if self._reference and not self._for_the_reference else "undetermined"

    def _reason(self) -> str:
        clauses = []
        for role, names in self._voices.items():
            if titles := [ORACLE_TITLE if name == ORACLE.backend else f"unoptimised {name}" for name in names]:
                clauses.append(f"The {role} agrees with {' and '.join(titles)}.")
        if self._voices["test"] and not self._reference:
            clauses.append("So the golden outputs may come from another model than this one, as after a faulty export.")
        elif self._kind() == "undetermined":
            clauses.append("It takes two independent evaluations, and none against them, to call a side wrong.")
        elif not self._is_clear and not self._voices["test"]:
            clauses.append("No other evaluation agrees with the test, and no independent one with the reference.")
        return " ".join(clauses)
