"""Writes a folder of samples for examples/resnet.onnx, and int8.onnx, which is that model quantised on them.

Usage: python examples/quantise.py [NODE...]     (the nodes to leave in float)
"""

import os
import sys
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
from onnxruntime import quantization

IMAGES = np.random.RandomState(0).standard_normal((60, 1, 3, 32, 32)).astype(np.float32)


class Calibration(quantization.CalibrationDataReader):
    def __init__(self) -> None:
        self.pending = iter(IMAGES)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(({"image": image} for image in self.pending), None)


Path("samples").mkdir(exist_ok=True)
for number, image in enumerate(IMAGES):
    np.savez(f"samples/{number}.npz", image=image)
model = Path(__file__).with_name("resnet.onnx")
quantization.quantize_static(model, "int8.onnx", Calibration(), nodes_to_exclude=sys.argv[1:])
