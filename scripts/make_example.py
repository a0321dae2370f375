"""Writes the README's example: a small residual network with seeded, untrained weights.

Usage: python scripts/make_example.py [PATH]     (default examples/resnet.onnx)
"""

from __future__ import annotations

import sys
from pathlib import Path

import numpy as np
import onnx
from networks import residual_network

LAYERS = {  # convolution: its normalisation, and its weights' shape
    "conv1": ("bn1", (8, 3, 3, 3)),
    "layer1.0.conv1": ("layer1.0.bn1", (8, 8, 3, 3)),
    "layer1.0.conv2": ("layer1.0.bn2", (8, 8, 3, 3)),
    "layer2.0.conv1": ("layer2.0.bn1", (16, 8, 3, 3)),
    "layer2.0.conv2": ("layer2.0.bn2", (16, 16, 3, 3)),
    "layer2.0.downsample.0": ("layer2.0.downsample.1", (16, 8, 1, 1)),
}


def example() -> onnx.ModelProto:
    random, weights = np.random.RandomState(0), {}
    for conv, (norm, shape) in LAYERS.items():
        weights[f"{conv}.weight"] = random.normal(0, np.sqrt(2 / np.prod(shape[1:])), shape)
        weights[f"{norm}.weight"] = random.uniform(0.8, 1.2, shape[0])
        weights[f"{norm}.bias"] = random.normal(0, 0.1, shape[0])
        weights[f"{norm}.running_mean"] = random.normal(0, 0.02, shape[0])
        # The first layer brings the default inputs, which are small, up to a usual size.
        weights[f"{norm}.running_var"] = random.uniform(0.8, 1.2, shape[0]) * (0.01 if conv == "conv1" else 1)
    weights["fc.weight"] = random.normal(0, 0.2, (10, 16))
    # As in a trained classifier the logits lie away from zero, where a relative tolerance means something.
    weights["fc.bias"] = random.normal(-6, 0.5, 10)
    return residual_network("resnet", {name: values.astype(np.float32) for name, values in weights.items()}, 32)


if __name__ == "__main__":
    onnx.save(
        example(), sys.argv[1] if len(sys.argv) > 1 else Path(__file__).parent.parent / "examples" / "resnet.onnx"
    )
