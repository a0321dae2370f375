"""Cutting, inlining and shape inference, on random graphs, against onnx's own."""

import random

import numpy as np
import onnx
import onnx.inliner
import pytest
from helpers import floats, parse
from onnx.reference import ReferenceEvaluator

from checkmodel.graph.read.value_types import Types
from checkmodel.graph.rewrite.cut import Cutter
from checkmodel.graph.rewrite.inline import without_functions
from checkmodel.graph.signature import dims_of

SEEDS = range(25)
FUNCTIONS = """
<domain: "local", opset_import: ["" : 17]> Leak <slope> (v) => (r) { r = LeakyRelu <alpha: float = @slope> (v) }
<domain: "local", opset_import: ["" : 17, "local" : 1]> Pair <slope> (v, u) => (r, s) {
    t = local.Leak <slope: float = @slope> (v) r = Sub(t, u) s = local.Leak <slope = 0.5> (r) }
<domain: "local", opset_import: ["" : 17]> Choose (v, u) => (r) {
    top = ReduceMax <keepdims = 0> (v) low = ReduceMin <keepdims = 0> (u) c = Greater(top, low)
    r = If(c) <then_branch = a () => (t) { t = Mul(v, u) }, else_branch = b () => (e) { e = Neg(u) }> }
"""
PLAIN = (
    "{0} = Add({1}, {2})",
    "{0} = Tanh({1})",
    "{0} = MatMul({1}, w)",
    "{0}t = Transpose({1}) {0}m = MatMul({0}t, {2}) {0} = MatMul({1}, {0}m)",
    "{0}c = Concat <axis = 1> ({1}, {2}) {0}, {0}rest = Split <axis = 1> ({0}c)",
    "{0}k = Constant <value = float {{0.5}}> () {0} = Mul({1}, {0}k)",
    "{0}r = ReduceMean <axes = [1]> ({1}) {0} = Sub({2}, {0}r)",
    "{0}s = Shape({1}) {0}f = Flatten <axis = 0> ({2}) {0} = Reshape({0}f, {0}s)",
    "{0}s = Shape({1}) {0}i = Gather({0}s, first) {0}j = Concat <axis = 0> ({0}i, four) {0} = Expand(row, {0}j)",
)
CALLS = (
    "{0} = local.Leak <slope = 0.25> ({1})",
    "{0}, {0}other = local.Pair <slope = 2.0> ({1}, {2})",
    "{0}other, {0} = local.Pair <slope = 3.0> ({1}, {1})",
    "{0} = local.Choose({1}, {2})",
)


def random_model(seed, steps=PLAIN, rows="3"):
    """Every step makes a value of `rows` by 4."""
    dice, values, lines = random.Random(seed), ["x"], []
    for number in range(dice.randint(4, 12)):
        lines.append(dice.choice(steps).format(f"v{number}", values[-1], dice.choice(values)))
        values.append(f"v{number}")
    weights = {"w": floats(4, 4), "row": floats(4), "first": np.int64([0]), "four": np.int64([4])}
    text = f"(float[{rows},4] x) => (float[{rows},4] {values[-1]}) {{ {' '.join(lines)} }}"
    return parse(text, weights=weights, functions=FUNCTIONS if "local" in text else "")


def every_value(model, rows=3):
    return ReferenceEvaluator(model).run(None, {"x": floats(rows, 4)}, intermediate=True)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_cut_has_the_nodes_that_onnx_extracts_and_computes_the_same(seed):
    model = onnx.shape_inference.infer_shapes(random_model(seed), data_prop=True)
    values, dice = every_value(model), random.Random(seed)
    steps = [name for name in values if name[1:].isdigit()]
    last = dice.randrange(1, len(steps))
    stops, output = dice.sample(steps[:last], dice.randint(0, last)), steps[last]
    cutter = Cutter(model)
    ours = cutter.cut(cutter.cone([output], stops), [output], cutter.declared.__getitem__, lambda name: None)
    inputs = [info.name for info in ours.graph.input]
    theirs = onnx.utils.Extractor(model).extract_model(inputs, [output])
    onnx.checker.check_model(ours, full_check=True)
    assert set(inputs) <= {"x", *stops} and list(ours.graph.node) == list(theirs.graph.node)
    assert {item.name for item in ours.graph.initializer} == {item.name for item in theirs.graph.initializer}
    (result,) = ReferenceEvaluator(ours).run(None, {name: values[name] for name in inputs})
    assert np.array_equal(result, values[output])


@pytest.mark.parametrize("seed", SEEDS)
def test_inlining_gives_the_operators_and_results_of_onnxs_inliner(seed):
    model = random_model(seed, CALLS + PLAIN[:2])
    ours, theirs = without_functions(model), onnx.inliner.inline_local_functions(model)
    onnx.checker.check_model(ours, full_check=True)
    assert not ours.functions and [node.op_type for node in ours.graph.node] == [n.op_type for n in theirs.graph.node]
    output = model.graph.output[0].name
    assert np.array_equal(every_value(ours)[output], every_value(theirs)[output])


@pytest.mark.parametrize("rows", ["3", "n"])
@pytest.mark.parametrize("seed", SEEDS)
def test_inference_knows_all_that_onnxs_does_and_nothing_false(seed, rows):
    model = random_model(seed, rows=rows)
    ours, values = Types(model), every_value(model)
    inferred = onnx.shape_inference.infer_shapes(model, data_prop=True).graph.value_info
    assert inferred
    for info in inferred:
        dims, actual = ours.dims(info.name), values[info.name].shape
        assert ours.element_type(info.name) == info.type.tensor_type.elem_type
        assert all(size == real for size, real in zip(dims, actual, strict=True) if isinstance(size, int))
        assert all(real == 3 for size, real in zip(dims, actual, strict=True) if size == "n")
        theirs = dims_of(info.type) or ()
        assert all(size == known for size, known in zip(dims, theirs, strict=False) if isinstance(known, int))
