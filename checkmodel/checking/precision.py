"""The warnings for a side that computed in other formats than its model asks for."""

from __future__ import annotations

from collections.abc import Iterator

from checkmodel.backends import choice
from checkmodel.tensors import dtypes
from checkmodel.values.results import Notice, SideSummary
from checkmodel.values.terms import Role


def precision_warnings(role: Role, side: SideSummary) -> Iterator[Notice]:
    for declared, used in side.precision.items():
        asked, got = dtypes.BY_NAME.get(declared), dtypes.BY_NAME.get(used)
        if not (asked and got and asked.inexact):
            continue
        what = f"the {role} side computes some or all {declared} nodes in {used}"
        # bfloat16 has the range of float32, so beside float16 it is both wider and narrower.
        if got.bits > asked.bits or (declared, used) == ("float16", "bfloat16"):
            hidden = "overflow and rounding do" if declared == "float16" else "rounding does"
            option = "--ref-backend" if role == "reference" else "--test-backend"
            advice = f"{option} {choice.ORACLE.backend} computes in {declared}"
            yield Notice("precision-widened", f"{what}, so {declared}'s {hidden} not show there; {advice}")
        if got.epsilon > asked.epsilon:
            yield Notice("precision-narrowed", what)
