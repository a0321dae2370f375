"""The warnings that a pass must not hide."""

from __future__ import annotations

import shlex
from collections.abc import Iterator

from checkmodel.backends import choice
from checkmodel.tensors import dtypes
from checkmodel.values.results import Notice, SideSummary
from checkmodel.values.terms import Role


def side_warnings(role: Role, side: SideSummary) -> Iterator[Notice]:
    if side.simulated and side.emulated:
        name, took = (placed.name, f": it took {placed.share}") if (placed := side.accelerator) else ("accelerator", "")
        what = f"runs the compiler's code on an emulated {name}, whose arithmetic is a model"
        yield Notice("simulated", f"the {role} side {what}, not hardware{took}")
    elif side.simulated and (placed := side.accelerator):
        what = f"a simulation of {placed.name}'s number format"
        yield Notice("simulated", f"the {role} side is {what}, not hardware: it took {placed.share}")
    elif side.simulated:
        yield Notice("simulated", f"the {role} side is a simulation, not hardware")
    yield from _precision_warnings(role, side)
    if side.hidden_flags:
        yield Notice("hidden-flags", f"the {role} side also gets {shlex.join(side.hidden_flags)}")


def _precision_warnings(role: Role, side: SideSummary) -> Iterator[Notice]:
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
