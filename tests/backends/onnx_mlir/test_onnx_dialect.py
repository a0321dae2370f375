"""Reading IR in the ONNX dialect back as a model. The texts are in the form that onnx-mlir cc5be7b94 prints."""

from pathlib import Path

import numpy as np
import pytest
from helpers import floats

from checkmodel import check
from checkmodel.backends.onnx_mlir.onnx_dialect import read_model

X = floats(2, 3)
SCALE = np.float32([0.5, -2, 3])
MATRIX, ROW = "tensor<2x3xf32>", "tensor<3xf32>"


def model_of(body):
    head = f'module attributes {{}} {{\n  func.func @main_graph(%arg0: {MATRIX} {{onnx.name = "x"}}) -> {MATRIX} {{\n'
    Path("ir.mlir").write_text(f"{head}{body}\n    onnx.Return %y : {MATRIX}\n  }}\n}}\n")
    return read_model(Path("ir.mlir"))


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (
            f"""%0 = onnx.Constant dense<"0x{SCALE.astype("<f4").tobytes().hex().upper()}"> : {ROW}
            %y = "onnx.Mul"(%arg0, %0) {{onnx_node_name = "a, (b) = {{c"}} : ({MATRIX}, {ROW}) -> {MATRIX}""",
            X * SCALE,
        ),
        (
            f"""%0 = onnx.Constant dense<[0xFF800000, 5.000000e-01, -1.0]> : {ROW}
            %y = "onnx.Max"(%arg0, %0) : ({MATRIX}, {ROW}) -> {MATRIX}""",
            np.maximum(X, np.float32([-np.inf, 0.5, -1])),
        ),
        (
            f"""%y = "onnx.ReduceMeanV13"(%arg0) <{{axes = [-1], keepdims = 0 : si64}}> : ({MATRIX}) -> {ROW}""",
            X.mean(-1),
        ),
        (
            f"""%0 = onnx.Constant dense<2.000000e+00> : {ROW}
            %1 = "onnx.NoValue"() <{{value}}> : () -> none
            %y, %s = "onnx.RMSLayerNormalization"(%arg0, %0, %1) <{{axis = 1 : si64, epsilon = 2.5E-1 : f32}}>"""
            f" : ({MATRIX}, {ROW}, none) -> ({MATRIX}, none)",
            2 * X / np.sqrt((X * X).mean(-1, keepdims=True) + 0.25),
        ),
    ],
    ids=["raw constant", "infinity", "an older opset", "an operator of its own"],
)
def test_the_model_computes_what_the_ir_says(body, expected):
    assert check(model_of(body), inputs=[X], golden=[expected], backend="ort", rtol=1e-5, atol=1e-6).passed


@pytest.mark.parametrize(
    "body",
    [
        "%y = memref.alloc() : memref<2x3xf32>",
        '%y = "onnx.If"(%arg0) ({\n}) : (tensor<i1>) -> tensor<f32>',
        "%y = onnx.Constant dense<1.0> : tensor<2xbf16>",
    ],
)
def test_ir_that_is_more_than_plain_onnx_is_not_guessed_at(body):
    assert model_of(body) is None
