"""A check of stored data in another form: with open shapes, or with its inputs built in."""

from __future__ import annotations

from dataclasses import replace

from checkmodel.checking.plan.plan import Plan
from checkmodel.checking.sides.other_model import inputs_for_test
from checkmodel.checking.sources.source import GivenSource, Source
from checkmodel.checking.trials import Batch
from checkmodel.graph.model import Model
from checkmodel.graph.rewrite import forms
from checkmodel.graph.signature import signature_of
from checkmodel.tensors.tensor import Values
from checkmodel.values.results import Notice
from checkmodel.values.terms import Role


def in_form(plan: Plan, source: Source) -> tuple[Plan, Source]:
    form, first = plan.case.form, source.first
    if form == "static":
        return plan, source

    def changed(model: Model, values: Values, role: Role) -> Model:
        folder = plan.scratch / role / form
        if form == "constant":
            return forms.with_constant_inputs(model, values, folder)
        return forms.with_open_shapes(model, folder)

    model = test_model = changed(plan.model, first.inputs, "reference")
    if plan.test_model is not plan.model:
        test_model = changed(plan.test_model, inputs_for_test(plan, Batch([first]))[0], "test")
    given = {port.name for port in (*plan.signature.inputs, *plan.test_signature.inputs)}
    plan = replace(plan, model=model, signature=signature_of(model.proto.graph)).with_test_model(test_model)
    if form != "constant":
        return plan, source
    inputs = {port.name: first.inputs[port.name] for port in plan.signature.inputs}
    warnings = list(source.warnings)
    if source.has_several:
        warnings.append(Notice("unread-files", f"{model.label}: the constant form takes only the first data set"))
    return replace(plan, built_in=frozenset(given)), GivenSource([replace(first, inputs=inputs)], warnings)
