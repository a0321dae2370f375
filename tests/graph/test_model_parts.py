"""The parts of a user's model that a hunt starts from."""

import numpy as np
import pytest
from helpers import floats, parse, save

from checkmodel.hunt.generator.building import build
from checkmodel.hunt.generator.sketch import sketch_of
from checkmodel.hunt.model_parts import windows_of

TRAINED = floats(4, seed=77, scale=40)


def hunted(model):
    for entry in model.opset_import:
        entry.version = 3 if entry.domain == "ai.onnx.ml" else entry.version  # from which trees have inference
    idioms, notes = windows_of(save(model), None)
    assert idioms and not notes
    return [build(sketch_of(idiom.text), 0) for idiom in idioms]


def numbers_in(built):
    found = [tensor.numbers().ravel() for tensor in built.sources.values()]
    found += [entry.floats for node in built.flat.graph.node for entry in node.attribute]
    return np.concatenate([np.array(part, np.float64) for part in found])


def listed(values):
    return ", ".join(f"{value:.6f}" for value in values)


@pytest.mark.parametrize(
    "steps",
    [
        "y = Add(x, w)",
        f"k = Constant <value = float[4] {{{listed(TRAINED)}}}> () y = Mul(x, k)",
        "y = BatchNormalization(x, w, w, w, positive)",
        "q = QuantizeLinear(x, positive, zeros) y = DequantizeLinear(q, positive, zeros)",
        f"""y = ai.onnx.ml.TreeEnsembleRegressor <n_targets = 1, nodes_treeids = [0, 0, 0], nodes_nodeids = [0, 1, 2],
            nodes_modes = ["BRANCH_LEQ", "LEAF", "LEAF"], nodes_featureids = [0, 0, 0], nodes_truenodeids = [1, 0, 0],
            nodes_falsenodeids = [2, 0, 0], nodes_values = [{listed(TRAINED[:3])}], target_treeids = [0, 0],
            target_nodeids = [1, 2], target_ids = [0, 0], target_weights = [{listed(TRAINED[2:])}]> (x)""",
    ],
)
def test_no_part_holds_trained_values(steps):
    weights = {"w": TRAINED, "positive": np.abs(TRAINED), "zeros": np.zeros(4, np.int8)}
    for built in hunted(parse(f"(float[2,4] x) => (y) {{ {steps} }}", weights=weights)):
        assert not np.isclose(np.abs(numbers_in(built))[:, None], np.abs(TRAINED), 1e-5, 0).any()


def test_quantised_weights_are_drawn_too():
    weights = {"w": np.int8([[101, -102], [103, -104]])}
    text = "(float[2,2] x) => (y) <float s = {0.25}> { v = DequantizeLinear(w, s) y = MatMul(x, v) }"
    for built in hunted(parse(text, weights=weights)):
        assert not {101, -102, 103, -104} & set(numbers_in(built))


def test_single_numbers_and_what_steers_a_node_stay():
    text = """(float[1,1,2,2] x) => (y) <float[4] scales = {1, 1, 3, 1.5}, float gain = {0.625}> {
        big = Resize(x, , scales) y = Mul(big, gain) }"""
    whole = max(hunted(parse(text)), key=lambda built: len(built.flat.graph.node))
    assert {3, 1.5, 0.625} <= set(numbers_in(whole))
    assert [dim.dim_value for dim in whole.flat.graph.output[0].type.tensor_type.shape.dim] == [1, 1, 6, 3]


def test_constants_from_which_scales_are_computed_stay():
    text = """(float[1,1,2,2] x) => (y) <float[2] outer = {1, 1}, float[2] inner = {3, 1.5}> {
        scales = Concat <axis = 0> (outer, inner) y = Resize(x, , scales) }"""
    [joining] = [idiom for idiom in windows_of(save(text), None)[0] if idiom.name == "near scales"]
    assert {3, 1.5} <= set(numbers_in(build(sketch_of(joining.text), 0)))
