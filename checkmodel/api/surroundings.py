"""Giving each culprit of a diagnosis its place in the user's model, since reports are made from results alone."""

from __future__ import annotations

from dataclasses import replace

from checkmodel.checking.plan.plan import Plan
from checkmodel.graph.model import Model
from checkmodel.graph.read.neighbourhoods import Surroundings
from checkmodel.values.results import Culprit, Diagnosis
from checkmodel.values.terms import Role

_MOST_SITES = 3


def with_neighbourhoods(diagnosis: Diagnosis, plan: Plan, reference_failed: bool) -> Diagnosis:
    """Guilty nodes are the suspect model's, unless the fault is that it lacks one."""
    if not any(culprit.nodes for culprit in diagnosis.culprits):
        return diagnosis
    models: list[tuple[Role | None, Model]] = [(None, plan.model)]
    if plan.case.test_model is not None:
        models = [("test", plan.test_model), ("reference", plan.model)]
    graphs = [Surroundings(model.outline, side) for side, model in models if model.outline is not None]
    graphs = graphs[::-1] if reference_failed else graphs

    def placed(culprit: Culprit) -> Culprit:
        nodes = list(zip(culprit.nodes, culprit.operators, strict=False))
        graph = max(graphs, key=lambda own: sum(own.has(*node) for node in nodes))
        found = (graph.of(site, culprit.nodes) for site in culprit.sites[:_MOST_SITES] or [culprit.nodes])
        return replace(culprit, neighbourhoods=list(filter(None, found)))

    return replace(diagnosis, culprits=list(map(placed, diagnosis.culprits))) if graphs else diagnosis
