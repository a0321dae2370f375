"""Runs a model on TVM alone, and prints how far each output is from the expected one.

Usage: python run_tvm.py MODEL SETTINGS, in a folder that has test_data_set_0.
"""

import importlib
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any


def import_tvm() -> Any:
    # TVM would import PyTorch, which takes seconds, and then start a C++ compiler to build a bridge to it.
    sys.modules.setdefault("torch", None)  # type: ignore[arg-type]
    importlib.import_module("tvm.relax.frontend.onnx")
    return sys.modules["tvm"]


def imported(model: Any, shapes: dict[str, Sequence[int]]) -> Any:
    return import_tvm().relax.frontend.onnx.from_onnx(model, {name: list(shape) for name, shape in shapes.items()})


def build(module: Any, settings: dict[str, Any], instruments: Sequence[Any] = ()) -> Any:
    """Returns the model as a function of TVM's tensors."""
    tvm = import_tvm()

    class Disabling:
        def should_run(self, module: Any, info: Any) -> bool:
            return info.name not in settings["disable"]

    target = dict(settings["target"])
    if target.get("mcpu") == "host":
        target["mcpu"] = tvm.target.codegen.llvm_get_system_cpu()
    target = tvm.target.Target(target)
    disabling = tvm.instrument.pass_instrument(Disabling)()
    with target, tvm.transform.PassContext(opt_level=3, instruments=[*instruments, disabling]):
        for name in [*settings["rewrites"], "DecomposeOpsForInference"]:
            module = getattr(tvm.relax.transform, name)()(module)
        pipeline = tvm.relax.get_default_pipeline(target) if settings["fuses"] else "default"
        return tvm.relax.VirtualMachine(tvm.compile(module, target, relax_pipeline=pipeline), tvm.cpu())["main"]


def main(path: str, settings: dict[str, Any]) -> None:
    import numpy as np
    import onnx

    def read(role: str) -> dict[str, Any]:
        tensors = (onnx.load_tensor(str(path)) for path in Path("test_data_set_0").glob(f"{role}_*.pb"))
        return {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in tensors}

    # TVM takes any name for a processor, and would make generic code.
    tvm, processor = import_tvm(), settings["target"].get("mcpu", "host")
    if processor not in ("host", *map(str, tvm.target.codegen.llvm_get_cpu_archlist(tvm.target.Target("llvm")))):
        sys.exit(f"TVM knows no processor {processor} here")
    model, inputs = onnx.load(path), read("input")
    function = build(imported(model, {name: value.shape for name, value in inputs.items()}), settings)
    results = function(*(tvm.runtime.tensor(inputs[i.name]) for i in model.graph.input if i.name in inputs))
    names = [port.name for port in model.graph.output]
    outputs = dict(zip(names, results if len(names) > 1 else [results], strict=True))
    for name, expected in read("output").items():
        actual = outputs[name].numpy() if hasattr(outputs[name], "numpy") else np.array(outputs[name])
        if actual.shape != expected.shape:
            print(f"{name} has the shape {actual.shape}, and {expected.shape} is expected")
        else:
            print(f"{name} is off by up to {np.abs(actual.astype(float) - expected).max(initial=0):.3g}")


if __name__ == "__main__":
    main(sys.argv[1], json.loads(sys.argv[2]))
