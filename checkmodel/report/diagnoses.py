"""What reports say about a diagnosis: its answer, which comes first, and the grounds for that."""

from __future__ import annotations

from checkmodel.values.results import UNBOUNDED_SHARE, Culprit, Diagnosis, Result
from checkmodel.values.terms import KIND_MEANINGS
from checkmodel.values.text import listing, shortened

NODE_ERRORS = (
    "A node's own error is what it makes of correct inputs, and the accumulated one includes all that came before.",
    "Both are shares of the largest value in the node's output.",
)

Facts = list[tuple[str, str]]


def culprits(result: Result) -> list[Culprit]:
    return result.diagnosis.culprits if result.diagnosis else []


def node_error(value: float | None) -> str:
    return "-" if value is None else "inf" if value == UNBOUNDED_SHARE else f"{value:.3g}"


def meaning(culprit: Culprit) -> str:
    return KIND_MEANINGS.get(culprit.kind, "")


def _nodes(culprit: Culprit) -> list[str]:
    """Of its first site."""
    operators = culprit.operators or [""] * len(culprit.nodes)
    pairs = zip(map(shortened, culprit.sites[0] if culprit.sites else culprit.nodes), operators, strict=False)
    return [f"{name} ({operator})" if operator else name for name, operator in pairs]


def _site(nodes: list[str]) -> str:
    nodes = list(map(shortened, nodes))
    return f"{nodes[0]} to {nodes[-1]}" if len(nodes) > 2 else " with ".join(nodes)


def _passes(culprit: Culprit) -> str:
    """Empty if its flags name them."""
    return "" if set(culprit.passes) <= set(culprit.flags) else ", ".join(culprit.passes)


def _reproducer(culprit: Culprit) -> str:
    private = " (it holds private data)" if culprit.private_data else ""
    return f"{culprit.reproducer}/run.sh{private}" if culprit.reproducer else ""


def _given(facts: Facts) -> Facts:
    return [(title, text) for title, text in facts if text]


def answer(culprit: Culprit) -> Facts:
    level = f" (from {culprit.level} up)" if culprit.level not in (None, *culprit.flags) else ""
    unsure = "this was not narrowed down to the end, so part of it may be innocent"
    others = culprit.sites[1:]
    return _given(
        [
            ("flags", " ".join(culprit.flags) + level if culprit.flags else ""),
            ("pass", _passes(culprit) if culprit.passes or not culprit.pass_evidence else "not found"),
            ("nodes", listing(_nodes(culprit), 12)),
            (f"{len(culprit.sites)} sites", f"also {listing(map(_site, others), 12)}" if others else ""),
            ("not minimal", "" if culprit.minimal else unsure),
            ("inside", " > ".join(map(shortened, culprit.inside))),
            ("reproducer", _reproducer(culprit)),
        ]
    )


def grounds(culprit: Culprit) -> Facts:
    cures = ", or by ".join(culprit.cures) if _passes(culprit) or len(culprit.cures) > 1 else ""
    return _given([("evidence", culprit.evidence), ("on the pass", culprit.pass_evidence), ("cured by", cures)])


def in_one_line(culprit: Culprit, with_reproducer: bool = True) -> str:
    nodes = listing(_nodes(culprit), 4) + (f", and at {len(culprit.sites) - 1:,} more" if culprit.sites else "")
    clauses = [
        culprit.kind + (f" at {nodes}" if nodes else "") + ("" if culprit.minimal else " (not minimal)"),
        culprit.flags and f"flags {' '.join(culprit.flags)}",
        _passes(culprit) and f"pass {_passes(culprit)}",
        with_reproducer and culprit.reproducer and f"reproducer {_reproducer(culprit)}",
    ]
    return "; ".join(clause for clause in clauses if isinstance(clause, str) and clause)


def remedies(diagnosis: Diagnosis | None) -> Facts:
    if diagnosis is None:
        return []
    atol, workaround = diagnosis.justified_atol, diagnosis.workaround
    return _given(
        [
            ("Keep on the CPU", listing(diagnosis.keep_on_cpu, 12)),
            # Whole, and as Python takes it.
            ("Keep in float, verified", repr(diagnosis.keep_in_float) if diagnosis.keep_in_float else ""),
            ("Rounding justifies", "" if atol is None else f"--atol {atol:g}"),
            ("Workaround, verified", f"add {workaround} to the test flags" if workaround else ""),
        ]
    )


def private_data(result: Result) -> list[str]:
    return [f"{own.reproducer} holds {'; '.join(own.private_data)}" for own in culprits(result) if own.private_data]
