"""The backend for onnx.reference, on models that the evaluator alone gets wrong."""

import numpy as np
import onnx
import pytest
from helpers import floats, parse

from checkmodel import check

X = floats(2, 3)


@pytest.mark.parametrize("flags", ["", "--float64"])
@pytest.mark.full
def test_function_overloads(flags):
    functions = "".join(
        f'<domain: "local", overload: "{name}", opset_import: ["" : 17]> F (v) => (r) {{ r = {name}(v) }}'
        for name in ("Neg", "Exp")
    )
    model = parse("(float[2,3] x) => (float[2,3] y) { a = local.F:Neg(x) y = local.F:Exp(a) }", 17, {}, functions, 10)
    assert check(model, backend="reference", test=flags, inputs=[X], golden=[np.exp(-X)], rtol=1e-6, atol=0).passed


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
@pytest.mark.parametrize("in_a_node", [False, True])
@pytest.mark.full
def test_sparse_constants(indices, in_a_node):
    model = parse("(float[2,3] x) => (float[2,3] y) { y = Add(x, w) }")
    parts = onnx.numpy_helper.from_array(np.float32([7, 9]), "w"), onnx.numpy_helper.from_array(np.int64(indices))
    sparse = onnx.helper.make_sparse_tensor(*parts, [2, 3])
    if in_a_node:
        model.graph.node.insert(0, onnx.helper.make_node("Constant", [], ["w"], sparse_value=sparse))
    else:
        model.graph.sparse_initializer.append(sparse)
    assert check(model, backend="reference", inputs=[X], golden=[X + np.float32([[0, 7, 0], [0, 0, 9]])]).passed
