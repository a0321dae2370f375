"""Everything that is settled before a check runs."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from checkmodel.checking.plan.backends import SideFailed, summarise
from checkmodel.checking.plan.interface import element_types, interface_warnings
from checkmodel.checking.plan.setup import Setup
from checkmodel.checking.plan.stored_reference import StoredReference, load_stored
from checkmodel.checking.sides.function import Framework
from checkmodel.checking.sources import choose
from checkmodel.checking.sources.choose import Feed
from checkmodel.checking.yardstick.formats import NarrowFormat, narrow_format
from checkmodel.execution import digests
from checkmodel.execution.job import Request
from checkmodel.execution.runner import Runner
from checkmodel.graph import walk
from checkmodel.graph.model import Model
from checkmodel.graph.rewrite import forms
from checkmodel.graph.signature import open_orders, signature_of
from checkmodel.tensors import layout
from checkmodel.tensors.tensor import Values
from checkmodel.tolerance.allowances import Allowance
from checkmodel.tolerance.comparison import Rules
from checkmodel.values import options
from checkmodel.values.case import AUTO_ATOL, PerOutput
from checkmodel.values.ports import Port, Signature
from checkmodel.values.results import Notice
from checkmodel.values.terms import Role
from checkmodel.values.text import listing


@dataclass(frozen=True)
class Plan(Setup):
    signature: Signature
    test_signature: Signature
    stored: StoredReference | None
    feed: Feed
    rules: Rules
    warnings: list[Notice]
    allowances: Sequence[dict[str, Allowance]] = ()  # what --atol auto measured, by trial
    framework: Framework | None = None

    def rules_for(self, trial: int) -> Rules:
        """A set beyond the plan's own is like the first, and gets its tolerance."""
        if trial < len(self.allowances):
            return replace(self.rules, measured=self.allowances[trial])
        first = self.allowances[0] if self.allowances else {}
        return replace(self.rules, measured={name: Allowance(found.atol) for name, found in first.items()})

    @functools.cached_property
    def test_inputs(self) -> list[Values]:
        label, cast = self.test_model.label, self.case.cast_io
        return choose.feed_for(self.feed, self.signature, self.test_signature, label, cast)

    @functools.cached_property
    def narrow_format(self) -> NarrowFormat | None:
        return narrow_format(self)

    @property
    def is_random(self) -> bool:
        return any(notice.code == "random-operators" for notice in self.warnings)

    @property
    def may_reuse_outputs(self) -> bool:
        return self.outlives_check and not self.is_random and not self.case.is_timed

    def request_of_side(self, role: Role) -> Request:
        """For the run that the verdict is about."""
        is_test = role == "test"
        request = self.request(
            role, self.test_inputs if is_test else self.feed.sets, not is_test and self.may_reuse_outputs
        )
        return replace(request, warmup=self.case.warmup, timed_runs=self.case.n_iteration or 1)


def make_plan(setup: Setup, runner: Runner) -> Plan:
    case, model = setup.case, setup.model
    signature = _signature(setup, runner, "reference" if setup.sides.reference else "test", model)
    test_signature = signature if setup.test_model is model else _signature(setup, runner, "test", setup.test_model)
    stored = load_stored(case, signature, lambda: digests.of_model(model, setup.cache))
    backends = setup.sides.by_role().values()
    fixed_shapes = [backend.shape_information for backend in backends if backend.shape_information]
    feed = choose.choose_inputs(case, model, signature, stored, fixed_shapes)
    warnings = [
        *setup.sides.warnings,
        *(notice for backend in backends for notice in backend.warnings),
        *feed.warnings,
        *(stored.warnings if stored else ()),
        *_model_warnings(setup),
        *interface_warnings(signature, test_signature),
    ]
    if case.cast_io and element_types(signature) == element_types(test_signature) and not options.names_data(case):
        warnings.append(Notice("option-unused", "--cast-io does nothing: both sides take and give the same types"))
    plan = Plan(
        **vars(setup),
        signature=signature,
        test_signature=test_signature,
        stored=stored,
        feed=feed,
        rules=_rules(setup, signature, stored, is_thorough=case.thorough or bool(feed.described)),
        warnings=warnings,
        framework=Framework(case.golden, signature, case.cast_io) if callable(case.golden) else None,
    )
    return plan if case.form == "static" else _in_form(plan)


def _in_form(plan: Plan) -> Plan:
    is_constant = plan.case.form == "constant"

    def changed(model: Model, values: Values, role: Role) -> Model:
        folder = plan.scratch / role / plan.case.form
        return (
            forms.with_constant_inputs(model, values, folder) if is_constant else forms.with_open_shapes(model, folder)
        )

    model = test_model = changed(plan.model, plan.feed.sets[0], "reference")
    if plan.test_model is not plan.model:
        test_model = changed(plan.test_model, plan.test_inputs[0], "test")
    signature, test_signature = signature_of(model.proto.graph), signature_of(test_model.proto.graph)
    plan = replace(plan, model=model, test_model=test_model, signature=signature, test_signature=test_signature)
    if not is_constant:
        return plan
    warnings = list(plan.warnings)
    if len(plan.feed.sets) > 1 or plan.feed.samples:
        warnings.append(Notice("unread-files", f"{model.label}: the constant form takes only the first data set"))
    inputs = {port.name: plan.feed.sets[0][port.name] for port in signature.inputs}
    stored = plan.stored and replace(plan.stored, outputs=plan.stored.outputs[:1])
    return replace(plan, feed=Feed([inputs], {}, 1), stored=stored, warnings=warnings)


def _signature(setup: Setup, runner: Runner, role: Role, model: Model) -> Signature:
    if model.outline is not None:
        return signature_of(model.outline.graph)
    request = replace(setup.request(role, []), model=model)
    outcome = runner.describe(request)
    if outcome.failure:
        raise SideFailed(outcome.failure, summarise(request.backend, outcome, setup.cache))
    return Signature(*(tuple(map(_library_port, outcome.answer[ports])) for ports in ("inputs", "outputs")))


def _library_port(entry: dict[str, object]) -> Port:
    name, element_type, dims = entry["name"], entry["type"], entry["dims"]
    assert isinstance(name, str) and isinstance(element_type, int) and isinstance(dims, list)
    return Port(name, element_type, tuple(None if size < 0 else size for size in dims))


def _rules(setup: Setup, signature: Signature, stored: StoredReference | None, is_thorough: bool) -> Rules:
    rules = Rules.of(setup.case)
    if stored:
        rules = replace(rules, rtol=rules.rtol.over(stored.rtol), atol=rules.atol.over(stored.atol))
    if is_thorough and rules.atol.default is None and rules.rtol.default is None:
        # An output with an rtol of its own has been given its tolerance.
        auto = {port.name: AUTO_ATOL for port in signature.outputs if port.name not in rules.rtol.by_name}
        rules = replace(rules, atol=rules.atol.over(PerOutput(None, auto) if rules.rtol else PerOutput(AUTO_ATOL)))
    rules.require_names([port.name for port in signature.outputs])
    return rules if setup.model.outline is None else rules.with_orders(open_orders(setup.model.outline.graph))


def _model_warnings(setup: Setup) -> Iterator[Notice]:
    case, sides, models = setup.case, setup.sides, dict.fromkeys((setup.model, setup.test_model))
    random = (walk.unseeded_random_nodes(model.outline) for model in models if model.outline is not None)
    if nodes := next(filter(None, random), None):
        names = listing((node.name or node.op_type for node in nodes), most=3)
        message = f"runs differ by chance, because of random operators without a seed ({names}); add --pin-random"
        yield Notice("random-operators", message)
    alike = sides.reference and sides.reference.settings() == sides.test.settings()
    if alike and (len(models) == 1 or len({digests.of_model(model, setup.cache) for model in models}) == 1):
        yield Notice("same-build", "both sides are the same build, so they can hardly differ")
    folder = setup.model.origin.parent
    if isinstance(case.model, Path) and not options.names_data(case) and layout.has_test_data(folder):
        yield Notice("unread-files", f"the test data beside {case.model} is not used; --golden checks against it")
