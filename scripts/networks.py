"""Residual networks as ONNX graphs, from weights under torchvision's names. BatchNormalization stays unfused."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

Weights = Mapping[str, np.ndarray]


class _Graph:
    def __init__(self, weights: Weights) -> None:
        self.weights = weights
        self.nodes: list[onnx.NodeProto] = []

    def add(self, name: str, operator: str, *inputs: str, **attributes: Any) -> str:
        self.nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def convolve(self, x: str, conv: str, norm: str, stride: int = 1) -> str:
        kernel = self.weights[f"{conv}.weight"].shape[2:]
        window = {"kernel_shape": kernel, "strides": (stride, stride), "pads": [side // 2 for side in kernel] * 2}
        statistics = (f"{norm}.{part}" for part in ("weight", "bias", "running_mean", "running_var"))
        return self.add(norm, "BatchNormalization", self.add(conv, "Conv", x, f"{conv}.weight", **window), *statistics)

    def residual_block(self, x: str, block: str) -> str:
        steps = [step for step in (1, 2, 3) if f"{block}.conv{step}.weight" in self.weights]
        stride = 2 if block.endswith(".0") and block != "layer1.0" else 1
        branch = x
        for step in steps:
            branch = self.convolve(
                branch, f"{block}.conv{step}", f"{block}.bn{step}", stride if step == steps[-2] else 1
            )
            if step != steps[-1]:
                branch = self.add(f"{block}.relu{step}", "Relu", branch)
        if f"{block}.downsample.0.weight" in self.weights:
            x = self.convolve(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        return self.add(f"{block}.relu", "Relu", self.add(f"{block}.add", "Add", branch, x))


def residual_network(name: str, weights: Weights, image_side: int) -> onnx.ModelProto:
    graph = _Graph(weights)
    x = graph.add("relu", "Relu", graph.convolve("image", "conv1", "bn1", stride=2))
    x = graph.add("maxpool", "MaxPool", x, kernel_shape=(3, 3), strides=(2, 2), pads=(1, 1, 1, 1))
    for block in sorted(key.removesuffix(".conv1.weight") for key in weights if key.endswith(".conv1.weight")):
        x = graph.residual_block(x, block)
    features = graph.add("flatten", "Flatten", graph.add("pool", "GlobalAveragePool", x))
    graph.add("logits", "Gemm", features, "fc.weight", "fc.bias", transB=1)

    shapes = {"image": ["batch", 3, image_side, image_side], "logits": ["batch", len(weights["fc.bias"])]}
    image, logits = (helper.make_tensor_value_info(key, onnx.TensorProto.FLOAT, shape) for key, shape in shapes.items())
    used = [numpy_helper.from_array(weights[key], key) for node in graph.nodes for key in node.input if key in weights]
    body = helper.make_graph(graph.nodes, name, [image], [logits], used)
    return helper.make_model(body, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
