"""Between the reference's inputs and outputs, and those of a test model that names or types them otherwise."""

from __future__ import annotations

from dataclasses import replace

from checkmodel.checking.plan.plan import Plan
from checkmodel.checking.steps import feeds
from checkmodel.checking.trials import Batch
from checkmodel.inputs import given
from checkmodel.tensors.datasets import Entry
from checkmodel.tensors.tensor import Values, as_float_type, tensors_in
from checkmodel.values.errors import UsageError
from checkmodel.values.results import Failure


def inputs_for_test(plan: Plan, batch: Batch) -> list[Values]:
    """Only a check's first set is refused here for its shapes. A later one is a failure of the test side."""
    signature = plan.test_signature
    if signature.inputs == plan.signature.inputs:
        return batch.inputs
    sets = batch.inputs
    if plan.layout and plan.layout.decoder and plan.test_decoder:
        sets = [feeds.adapted(values, plan.layout.decoder, plan.test_decoder) for values in sets]
    any_shape = replace(signature, inputs=tuple(replace(port, dims=None) for port in signature.inputs))
    return [
        given.match_inputs(
            [Entry(name, value, position=at) for at, (name, value) in enumerate(values.items())],
            any_shape if trial or batch.samples or not batch.is_first else signature,
            f"--test-model {plan.test_model.label}: the reference",
            plan.case.cast_io,
        )
        for trial, values in enumerate(sets)
    ]


def misfit(plan: Plan, sets: list[Values]) -> Failure | None:
    """A build for fixed shapes would not notice that its model declares others."""
    for trial, values in enumerate(sets if plan.test_signature.inputs != plan.signature.inputs else ()):
        for port in plan.test_signature.inputs:
            try:
                given.check_value(port, values[port.name], "this input set")
            except UsageError as error:
                return Failure("test", "run", "error", f"--test-model cannot take {error}", trial=trial)
    return None


def paired_outputs(plan: Plan, expected: Values, actual: Values) -> Values:
    """The test's outputs, under the reference's names and with --cast-io in its types."""
    if plan.model.outline is None or plan.test_model.outline is None:
        # An .mlir library's output names are not an ONNX model's, so there only positions can pair.
        actual = dict(zip([*expected, *list(actual)[len(expected) :]], actual.values(), strict=False))
    is_alike = plan.test_model is plan.model and plan.backends.reference is not None
    if not plan.case.cast_io or is_alike:
        return actual
    # A type that the test model does not declare is a compiler's fault, and stays.
    declared = {port.name: port.element_type for port in plan.test_signature.outputs}
    return actual | {
        name: as_float_type(actual[name], wanted.dtype.code)
        for name in expected.keys() & actual.keys()
        if all(declared.get(name) in (None, own.dtype.code) for own in tensors_in(actual[name]))
        if (wanted := next(tensors_in(expected[name]), None))
    }
