"""Runs a model on OpenVINO alone, and prints how far each output is from the expected one.

Usage: python run_openvino.py MODEL DEVICE PROPERTIES PRECISION, in a folder that has test_data_set_0.
"""

import importlib
import json
import sys
from pathlib import Path
from typing import Any


def import_openvino() -> Any:
    """The one way to import it. Its converter reports each import to Intel, and it runs well without that."""
    for name in ("openvino.tools.ovc", "openvino_telemetry"):
        sys.modules[name] = None  # type: ignore[assignment]  # importing it is then an ImportError
    return importlib.import_module("openvino")


def main(model: str, device: str, properties: dict[str, str], precision: str) -> None:
    import numpy as np
    import onnx

    def read(role: str) -> dict[str, Any]:
        tensors = (onnx.load_tensor(str(path)) for path in Path("test_data_set_0").glob(f"{role}_*.pb"))
        return {tensor.name: onnx.numpy_helper.to_array(tensor).copy() for tensor in tensors}

    compiled = import_openvino().Core().compile_model(model, device, properties)
    # It picks a precision by the processor, and falls back to another where that lacks the one that was asked for.
    if (used := compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()) != precision:
        sys.exit(f"OpenVINO would compute in {used} here, and the fault was found in {precision}")
    outputs = compiled(read("input"))
    for name, expected in read("output").items():
        if outputs[name].shape != expected.shape:
            print(f"{name} has the shape {outputs[name].shape}, and {expected.shape} is expected")
        else:
            print(f"{name} is off by up to {np.abs(outputs[name].astype(float) - expected).max(initial=0):.3g}")


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], json.loads(sys.argv[3]), sys.argv[4])
