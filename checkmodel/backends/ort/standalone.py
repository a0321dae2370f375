"""Runs a model on ONNX Runtime alone, and prints how far each output is from the expected one.

Usage: python session.py MODEL SETTINGS, in a folder that has test_data_set_0. It also writes optimised.onnx.
"""

import json
import os
import sys
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime

LEVELS = ("ORT_DISABLE_ALL", "ORT_ENABLE_BASIC", "ORT_ENABLE_EXTENDED", "ORT_ENABLE_ALL")


def read(role: str) -> dict[str, Any]:
    tensors = (onnx.load_tensor(str(path)) for path in Path("test_data_set_0").glob(f"{role}_*.pb"))
    return {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in tensors}


def main(model: str, settings: dict[str, Any]) -> None:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, LEVELS[settings["level"]])
    options.intra_op_num_threads = settings["threads"]
    options.optimized_model_filepath = "optimised.onnx"
    for key, value in settings["config"].items():
        options.add_session_config_entry(key, value)
    provider = settings["provider"].lower().removesuffix("executionprovider") + "executionprovider"
    providers = [name for name in onnxruntime.get_available_providers() if name.lower() == provider]
    session = onnxruntime.InferenceSession(model, options, providers, disabled_optimizers=set(settings["disable"]))
    names = [port.name for port in session.get_outputs()]
    outputs = dict(zip(names, session.run(names, read("input")), strict=True))
    for name, expected in read("output").items():
        if outputs[name].shape != expected.shape:
            print(f"{name} has the shape {outputs[name].shape}, and {expected.shape} is expected")
        else:
            print(f"{name} is off by up to {np.abs(outputs[name].astype(float) - expected).max(initial=0):.3g}")


if __name__ == "__main__":
    main(sys.argv[1], json.loads(sys.argv[2]))
